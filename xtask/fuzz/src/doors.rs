//! Requests to a whole node on loopback. None may panic, hang or be answered with status 500.
//!
//! The node has the agent `echo`, the model `gpt`, which replies with the `reply` in its request,
//! and a bridge of each type that reads a backend's stream.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use pillion::{Call, Config, Node, Registration, Target};
use pillion_chat::reply::{self, Head};
use pillion_edge::auth::Auth;
use pillion_edge::server::{Access, Routes, Server, Serving};
use pillion_edge::{Dialect, Failure};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::block_on;

/// How many inputs share a node. A start costs as much as many requests.
const USES: usize = 200;
const BACKENDS: [&str; 3] = ["http_agent", "openclaw_chat_sse", "qwenpaw_chat_sse"];

/// A line `/PATH` is a GET, `/PATH BODY` is a POST, and `@NAME VALUE` is a header of those after it.
/// `RUN` and `TRACE` stand for ids that no other input has.
pub fn requests(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    with_rig(async |rig| {
        let mut headers = content_type("application/json");
        let text = text.replace("RUN", &format!("run-{}", rig.uses));
        for line in text.replace("TRACE", &format!("{:032x}", rig.uses)).lines() {
            let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
            if first.starts_with('/') {
                rig.send(first, &headers, rest.into()).await;
            } else if let Some(Ok(name)) = first.strip_prefix('@').map(str::parse::<HeaderName>)
                && let Ok(value) = HeaderValue::from_bytes(rest.as_bytes())
                && name != "content-length"
            {
                headers.insert(name, value);
            }
        }
    });
}

/// What a cursor holds, for each kind of list.
pub fn cursor(input: &[u8]) {
    let cursor = BASE64_URL_SAFE_NO_PAD.encode(input);
    let lists = ["runs?", "observations/events?", "observations/events?order=desc&"];
    let lists = lists.into_iter().chain(["observations/knowledge?", "workspace/supervisor/queue?"]);
    let paths = lists.map(|list| format!("/v1/{list}project=default&cursor={cursor}\n"));
    requests(("/v1/agents/echo/invoke 7\n".to_owned() + &paths.collect::<String>()).as_bytes());
}

/// Spans as protobuf. The input is hex, and an unknown field makes the body large enough to be counted.
pub fn protobuf(input: &[u8]) {
    let digit = |byte: u8| char::from(byte).to_digit(16).map_or(byte, |digit| digit as u8);
    let mut body = vec![0x7a, 0x80, 0x80, 0x80, 0x01];
    body.resize(body.len() + (1 << 21), 0);
    body.extend(input.as_chunks().0.iter().map(|&[high, low]| digit(high) << 4 | digit(low)));
    let headers = content_type("application/x-protobuf");
    with_rig(async |rig| rig.send("/v1/traces", &headers, body).await);
}

/// The event stream with which a backend answers a bridge.
pub fn backends(input: &[u8]) {
    with_rig(async |rig| {
        *rig.stream.lock().await = input.into();
        for name in BACKENDS {
            let _ = rig.node.bus().invoke(name, pillion::Request::new(json!({"text": "hi"}))).await;
        }
    });
}

fn content_type(kind: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))])
}

fn with_rig(work: impl AsyncFnOnce(&Rig)) {
    static KEPT: Mutex<Option<Rig>> = Mutex::const_new(None);
    block_on(async {
        let mut kept = KEPT.lock().await;
        let mut rig = match kept.take() {
            Some(rig) => rig,
            None => Rig::start().await,
        };
        rig.uses += 1;
        work(&rig).await;
        rig.node.journal().flush().await.unwrap();
        if rig.uses < USES && rig.node.bus().gate().status().ready() {
            *kept = Some(rig);
        } else {
            rig.node.shutdown().await.unwrap();
            rig.backend.shutdown().await;
        }
    });
}

struct Rig {
    node: Node,
    client: reqwest::Client,
    uses: usize,
    stream: Arc<Mutex<Vec<u8>>>,
    backend: Serving,
    _model: Registration,
}

impl Rig {
    async fn start() -> Self {
        let (stream, mut routes) = (Arc::<Mutex<Vec<u8>>>::default(), Routes::default());
        let answer = |stream: Arc<Mutex<Vec<u8>>>, _| async move {
            Ok::<_, Failure>((content_type("text/event-stream"), stream.lock().await.clone()))
        };
        let mut group = routes.group(Dialect::BUS, stream.clone());
        group.route(Method::POST, "/{*path}", Access::Open, answer);
        let loopback = ([127, 0, 0, 1], 0).into();
        let auth = Auth::disabled("default", pillion_journal::Journal::in_memory().await.unwrap());
        let backend = Server::bind(loopback, auth, None).unwrap();
        let url = format!("http://{}/v1", backend.address());
        let backend = backend.serve(routes);

        let bridges = BACKENDS.map(|name| {
            let config = match name {
                "http_agent" => json!({"url": url}),
                "qwenpaw_chat_sse" => json!({"base_url": url}),
                _ => json!({"base_url": url, "model": "m", "token": "no-secret"}),
            };
            json!({"name": name, "type": name, "config": config})
        });
        let bridges = [&bridges[..], &[json!({"name": "echo", "type": "echo"})]].concat();
        let knowledge = json!({"embedding_model": "none", "inject": true});
        let config = json!({"agent": "echo", "bridges": bridges, "knowledge": knowledge});
        let node = Node::builder(Config::parse("fuzz", &config.to_string()).unwrap());
        let node = node.listen(loopback).no_auth(true).drain_timeout(Duration::ZERO);
        let node = node.start().await.unwrap();
        let model = node.bus().serve(Target::model("gpt").unwrap(), |call: Call| async move {
            let body = match &call.payload().decode::<Value>()?["reply"] {
                Value::String(stream) => stream.clone(),
                whole => whole.to_string(),
            };
            reply::respond(&call, &Head::default(), body.into()).await
        });
        let model = model.await.unwrap();
        let client =
            pillion_edge::client::without_redirects(&url.parse().unwrap()).unwrap().clone();
        Self { node, client, uses: 0, stream, backend, _model: model }
    }

    async fn send(&self, path: &str, headers: &HeaderMap, body: Vec<u8>) {
        // A paused node holds a call until it resumes.
        if !self.node.bus().gate().status().ready() {
            return;
        }
        let method = if body.is_empty() { Method::GET } else { Method::POST };
        let request = self.client.request(method, self.node.url().unwrap() + path);
        let Ok(response) = request.headers(headers.clone()).body(body).send().await else { return };
        let status = response.status();
        let kind = response.headers().get(CONTENT_TYPE);
        // Some streams have no end.
        let endless = kind.is_some_and(|kind| kind == "text/event-stream");
        let patience = if endless { Duration::from_millis(50) } else { Duration::MAX };
        if let Ok(Ok(body)) = tokio::time::timeout(patience, response.text()).await {
            if std::env::var_os("FUZZ_SHOW").is_some() {
                println!("{status} {path} {body:.200}");
            }
            assert_ne!(status, StatusCode::INTERNAL_SERVER_ERROR, "{path}: {body}");
        }
    }
}
