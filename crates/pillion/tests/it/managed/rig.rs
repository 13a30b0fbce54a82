//! A scripted model and an MCP server on one port, and a managed agent to use them.

use std::collections::BTreeMap;
use std::process::{Command, Output};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::{Mutex, MutexGuard};
use pillion::journal::Journal;
use pillion::{Bus, Call, Registration, Target};
use pillion_edge::Dialect;
use pillion_edge::auth::Auth;
use pillion_edge::server::{Access, Json, Request, Routes, Server, Serving};
use pillion_mcp::{Offer, Resources};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::broadcast;

use crate::support::{Background, Folder, eventually};

type Script = dyn Fn(&Value) -> Value + Send + Sync;

pub struct World {
    pub folder: Folder,
    pub url: String,
    pub runtime: Runtime,
    /// Each request to the model, with its `path` and `authorization` added.
    asked: Arc<Mutex<Vec<Value>>>,
    notes: Notes,
    _served: (Serving, Registration),
}

#[derive(Clone)]
struct Notes(Arc<Mutex<BTreeMap<String, Value>>>, broadcast::Sender<String>);

impl Resources for Notes {
    fn list(&self) -> Vec<(String, &'static str)> {
        self.0.lock().keys().map(|uri| (uri.clone(), "A note")).collect()
    }

    fn read(&self, uri: &str) -> Option<Value> {
        self.0.lock().get(uri).cloned()
    }

    fn changes(&self) -> BoxStream<'static, String> {
        stream::unfold(self.1.subscribe(), |mut uris| async {
            Some((uris.recv().await.ok()?, uris))
        })
        .boxed()
    }
}

impl World {
    /// `script` gives the model's reply to a request. A number is an HTTP error.
    pub fn new(script: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let (asked, script): (Arc<Mutex<Vec<Value>>>, Arc<Script>) =
            (Arc::default(), Arc::new(script));
        let notes = Notes(Arc::default(), broadcast::Sender::new(64));
        let (url, _served) = runtime.block_on(async {
            let (bus, mut routes) = (Bus::memory(), Routes::default());
            let echo = |call: Call| async move { Ok(call.payload().clone()) };
            let tool = bus.serve(Target::tool("echo").unwrap(), echo).await.unwrap();
            pillion_mcp::Server::new(bus, Offer::All).resources(notes.clone()).mount(&mut routes);
            let model = |(asked, script): (Arc<Mutex<Vec<Value>>>, Arc<Script>),
                         mut request: Request| async move {
                let mut body: Value = request.json(1 << 20).await?;
                body["path"] = request.head.uri.path().into();
                let key = request.head.headers.get("authorization");
                body["authorization"] = key.map(|key| key.to_str().unwrap()).into();
                asked.lock().push(body.clone());
                let reply = script(&body);
                Ok((
                    StatusCode::from_u16(reply.as_u64().unwrap_or(200) as u16).unwrap(),
                    Json(reply),
                ))
            };
            routes.group(Dialect::BUS, (asked.clone(), script)).route(
                Method::POST,
                "/model/{*rest}",
                Access::Open,
                model,
            );
            let auth = Auth::disabled("default", Journal::in_memory().await.unwrap());
            let server = Server::bind(([127, 0, 0, 1], 0).into(), auth, None).unwrap();
            (format!("http://{}", server.address()), (server.serve(routes), tool))
        });
        Self { folder: Folder::empty(), url, runtime, asked, notes, _served }
    }

    pub fn asked(&self) -> Vec<Value> {
        self.asked.lock().clone()
    }

    pub fn set_note(&self, uri: &str, note: Value) {
        self.notes().insert(uri.into(), note);
        self.announce(uri);
    }

    /// The notes, to be changed without a word.
    pub fn notes(&self) -> MutexGuard<'_, BTreeMap<String, Value>> {
        self.notes.0.lock()
    }

    pub fn announce(&self, uri: &str) {
        self.notes.1.send(uri.into()).ok();
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        std::fs::write(self.folder.path(name), content.to_string()).unwrap();
    }

    /// `args` are split at spaces, and `@` in them stands for our URL.
    pub fn command(&self, args: &str) -> Command {
        let args = args.replace('@', &self.url);
        let mut command = self.folder.command(&args.split(' ').collect::<Vec<_>>());
        command.env("INTELLIGENCE", format!("{}/model/v1", self.url));
        command.env("PILLION_EMBEDDING_MODEL", "none");
        command
    }

    /// What a bounded agent printed, and its report.
    pub fn finish(&self, mut command: Command) -> (Output, Value) {
        let output = command.env("AGENT_REPORT_FILE", "report.json").output().unwrap();
        assert!(self.folder.path("report.json").exists(), "{}", crate::support::stderr(&output));
        (output, serde_json::from_str(&self.folder.read("report.json")).unwrap())
    }

    /// Starts an agent with both of its ports.
    pub fn start(&self, name: &'static str, mut command: Command) -> Agent<'_> {
        command.args(["--serve-mcp", "http://127.0.0.1:0", "--metrics-addr", "127.0.0.1:0"]);
        Agent { process: self.folder.background(name, command, "proc.ready"), world: self, name }
    }
}

pub struct Agent<'a> {
    pub process: Background,
    world: &'a World,
    name: &'static str,
}

impl Agent<'_> {
    /// Its whole lines on stderr with this `event`.
    pub fn events(&self, event: &str) -> Vec<Value> {
        let log = self.world.folder.read(&format!("{}.err", self.name));
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let lines = lines.map(|line| serde_json::from_str::<Value>(line).expect(line));
        lines.filter(|line| line["event"] == event).collect()
    }

    pub fn wait_for(&self, event: &str, count: usize) {
        eventually(|| self.events(event).len() >= count);
    }

    pub fn port(&self, which: &str) -> String {
        self.events("proc.ready")[0][which].as_str().unwrap().into()
    }

    pub fn call(&self, method: &str, params: Value) -> Value {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let request = client().post(format!("{}/mcp", self.port("management"))).json(&body);
        self.world.runtime.block_on(async { request.send().await?.json().await }).unwrap()
    }

    pub fn read(&self, uri: &str) -> Value {
        let reply = self.call("resources/read", json!({"uri": uri}));
        serde_json::from_str(reply["result"]["contents"][0]["text"].as_str().expect(uri)).unwrap()
    }

    /// Sends a task, and gives it when it has ended.
    pub fn send(&self, text: &str) -> Value {
        let reply = self.call("SendMessage", json!({"message": {"parts": [{"text": text}]}}));
        reply["result"]["task"].clone()
    }

    pub fn probe(&self, path: &str) -> (StatusCode, String) {
        let request = client().get(format!("http://{}{path}", self.port("metrics")));
        self.world.runtime.block_on(async {
            let response = request.send().await.unwrap();
            (response.status(), response.text().await.unwrap())
        })
    }

    pub fn has_metric(&self, line: &str) -> bool {
        self.probe("/metrics").1.lines().any(|found| found == line)
    }
}

/// A client of its own, whose connections do not outlive one test's runtime.
pub fn client() -> reqwest::Client {
    let url = "http://127.0.0.1".parse().unwrap();
    pillion_edge::client::Tls::default().client(&url).unwrap()
}

/// A reply that costs 110 tokens.
fn reply(message: Value, finish_reason: &str) -> Value {
    json!({
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    })
}

pub fn says(text: &str, finish_reason: &str) -> Value {
    reply(json!({"role": "assistant", "content": text}), finish_reason)
}

pub fn calls(tool: &str, arguments: Value) -> Value {
    let function = json!({"name": tool, "arguments": arguments.to_string()});
    let call = json!({"id": "c", "type": "function", "function": function});
    reply(json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
}

pub fn messages(request: &Value) -> Vec<&str> {
    let messages = request["messages"].as_array().unwrap().iter();
    messages.map(|message| message["content"].as_str().unwrap_or_default()).collect()
}
