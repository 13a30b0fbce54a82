//! A node with a model door, and a provider that each test speaks for, byte by byte.

use std::sync::Arc;

use http::Method;
use pillion_bus::bridge::{Registry, Runner};
use pillion_bus::{Bus, CallInfo, Extensions, Observer, Outcome, Watch};
use pillion_chat::door::Door;
use pillion_chat::reply::Transcript;
use pillion_edge::auth::{Auth, StaticTokens};
use pillion_edge::client;
use pillion_edge::server::{Routes, Server, Serving};
use pillion_journal::Journal;
use pillion_wire::Envelope;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub const TOKEN: &str = "token-of-wren";

pub struct Rig {
    pub bus: Bus,
    /// The provider's address.
    pub upstream: String,
    provider: TcpListener,
    url: String,
    ended: mpsc::UnboundedReceiver<Seen>,
    _running: (Runner, Serving),
}

/// A call as an observer saw it.
pub struct Seen {
    pub call: Arc<CallInfo>,
    pub reply: Transcript,
    pub outcome: Outcome,
}

impl Rig {
    /// Serves the bridges `gpt`, `claude`, `claw` and `paw`.
    pub async fn start() -> Self {
        Self::with(json!({}), |door, _, routes| door.mount(routes)).await
    }

    /// `settings` are added to each bridge's config.
    pub async fn with(settings: Value, mount: impl FnOnce(Door, &str, &mut Routes)) -> Self {
        let provider = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = format!("http://{}", provider.local_addr().unwrap());
        let (tell, ended) = mpsc::unbounded_channel();
        // With so short a default, a call that relied on it could never pass.
        let bus = Bus::builder().timeout(std::time::Duration::from_nanos(1));
        let bus = bus.recorder(Arc::new(Witness(tell))).memory();

        let mut registry = Registry::default();
        pillion_chat::bridge::register(&mut registry);
        let bridges = [
            ("gpt", "openai_chat", "/v1/"),
            ("claude", "anthropic_chat", ""),
            ("claw", "openclaw_chat_sse", "/v1"),
            ("paw", "qwenpaw_chat_sse", ""),
        ];
        let bridges = bridges.map(|(name, kind, path)| {
            let mut config = settings.clone();
            config["base_url"] = json!(format!("{upstream}{path}"));
            config["token"] = json!("key-of-the-node");
            if name != "paw" {
                config["model"] = json!("real");
            }
            let spec = json!({"name": name, "type": kind, "config": config});
            registry.build(serde_json::from_value(spec).unwrap()).unwrap()
        });
        let runner = Runner::default();
        runner.start(&bus, bridges.into(), Extensions::new()).await.unwrap();

        let tokens = StaticTokens::parse(&format!("{TOKEN}:wren:writer:*")).unwrap();
        let auth = Auth::new("default", tokens, Journal::in_memory().await.unwrap()).await.unwrap();
        let server = Server::bind(([127, 0, 0, 1], 0).into(), auth, None).unwrap();
        let mut routes = Routes::default();
        mount(Door::new(bus.clone()), &upstream, &mut routes);
        let url = format!("http://{}", server.address());
        Self { bus, upstream, provider, url, ended, _running: (runner, server.serve(routes)) }
    }

    /// A request to the node, without a token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client = client::for_url(&client::parse_url(&self.url).unwrap()).unwrap();
        // Tests have runtimes of their own, so they must not share connections.
        client.request(method, format!("{}{path}", self.url)).header("connection", "close")
    }

    pub fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.request(Method::POST, path).bearer_auth(TOKEN).body(body)
    }

    /// Sends `request`, and waits until it has reached the provider.
    pub async fn send(&self, request: RequestBuilder) -> (JoinHandle<Response>, Asked) {
        (tokio::spawn(async { request.send().await.unwrap() }), self.asked().await)
    }

    /// The next request that reaches the provider.
    pub async fn asked(&self) -> Asked {
        let mut socket = BufReader::new(self.provider.accept().await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(socket.read_line(&mut head).await.unwrap(), 0);
        }
        let mut asked = Asked { head, body: Vec::new(), socket };
        asked.body = vec![0; asked.header("content-length").map_or(0, |n| n.parse().unwrap())];
        asked.socket.read_exact(&mut asked.body).await.unwrap();
        asked
    }

    /// The next call that ends.
    pub async fn seen(&mut self) -> Seen {
        self.ended.recv().await.unwrap()
    }

    pub fn saw_nothing(&self) -> bool {
        self.ended.is_empty()
    }
}

pub struct Asked {
    pub head: String,
    pub body: Vec<u8>,
    socket: BufReader<TcpStream>,
}

impl Asked {
    pub fn line(&self) -> &str {
        self.head.split(" HTTP/").next().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Answers in one piece. Each of `headers` ends in a line break.
    pub async fn answer(mut self, status: u16, headers: &str, body: &[u8]) {
        let head = format!("{headers}content-length: {}\r\n", body.len());
        self.write(&[start(status, &head).as_bytes(), body].concat()).await;
    }

    pub async fn begin_stream(&mut self) {
        let headers = "content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n";
        self.write(start(200, headers).as_bytes()).await;
    }

    /// An empty chunk ends the body.
    pub async fn chunk(&mut self, bytes: &[u8]) {
        self.write(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()).await;
    }

    pub async fn stream(mut self, body: &str) {
        self.begin_stream().await;
        self.chunk(body.as_bytes()).await;
        // A bridge may hang up at the closing event.
        let _ = self.socket.write_all(b"0\r\n\r\n").await;
    }

    pub async fn hung_up(mut self) {
        assert_eq!(self.socket.read(&mut [0]).await.unwrap_or(0), 0);
    }

    async fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).await.unwrap();
    }
}

fn start(status: u16, headers: &str) -> String {
    format!("HTTP/1.1 {status} Status\r\nconnection: close\r\n{headers}\r\n")
}

struct Witness(mpsc::UnboundedSender<Seen>);

struct Watching(Arc<CallInfo>, Transcript, mpsc::UnboundedSender<Seen>);

impl Observer for Witness {
    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>> {
        Some(Box::new(Watching(call.clone(), Transcript::default(), self.0.clone())))
    }
}

impl Watch for Watching {
    fn frame(&mut self, frame: &Envelope) {
        self.1.push(frame);
    }

    fn end(self: Box<Self>, outcome: Outcome, last: &Envelope) {
        let Self(call, mut reply, tell) = *self;
        reply.push(last);
        tell.send(Seen { call, reply, outcome }).ok();
    }
}
