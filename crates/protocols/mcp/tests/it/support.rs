//! A bus with bridges, and a stdio server whose every line the test writes.

use std::fs::OpenOptions;
use std::time::Duration;

use pillion_bus::bridge::{Built, ConfigError, Registry, Runner};
use pillion_bus::{Bus, Extensions, Request};
use pillion_mcp::McpTool;
use pillion_wire::Error;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;

const PATIENCE: Duration = Duration::from_secs(60);

pub fn build(name: &str, config: Value, mappings: Value) -> Result<Built, ConfigError> {
    let spec = json!({"name": name, "type": "mcp_tool", "config": config, "mappings": mappings});
    let mut registry = Registry::default();
    registry.register(McpTool::TYPE, McpTool::new).build(serde_json::from_value(spec).unwrap())
}

pub struct Node {
    pub bus: Bus,
    pub runner: Runner,
}

impl Node {
    pub fn new() -> Self {
        Self { bus: Bus::memory(), runner: Runner::default() }
    }

    /// Starts a bridge that is patient, and restarts quickly.
    pub async fn add(&self, name: &str, mut config: Value) -> Result<(), Error> {
        config["supervision"] = json!({"base_delay_seconds": 0.02, "max_delay_seconds": 0.1});
        config.as_object_mut().unwrap().entry("timeout").or_insert(PATIENCE.as_secs().into());
        let bridge = build(name, config, json!({})).unwrap();
        self.runner.start(&self.bus, vec![bridge], Extensions::new()).await
    }

    pub fn call(
        &self,
        target: &str,
        request: impl Into<Request>,
    ) -> JoinHandle<Result<Value, Error>> {
        let (bus, target, request) = (self.bus.clone(), target.to_owned(), request.into());
        tokio::spawn(async move { bus.invoke(&target, request).await?.payload.decode() })
    }

    pub fn targets(&self) -> Vec<String> {
        self.bus.targets().iter().map(|target| target.name.to_string()).collect()
    }

    pub fn last_error(&self) -> String {
        self.runner.reports()[0].last_error.clone().unwrap_or_default()
    }
}

/// The far end of a child that only relays its stdin and stdout through named pipes.
pub struct Script {
    pub config: Value,
    requests: Lines<BufReader<pipe::Receiver>>,
    replies: pipe::Sender,
    _folder: TempDir,
}

impl Script {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let open = |name| {
            let path = folder.path().join(name);
            assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
            OpenOptions::new().read(true).write(true).open(path).unwrap()
        };
        let relay = "cat replies & exec cat > requests";
        Self {
            config: json!({"command": "sh", "args": ["-c", relay], "cwd": folder.path()}),
            requests: BufReader::new(pipe::Receiver::from_file(open("requests")).unwrap()).lines(),
            replies: pipe::Sender::from_file(open("replies")).unwrap(),
            _folder: folder,
        }
    }

    /// A node whose bridge `s` has met a server with `tools`.
    pub async fn serving(tools: Value) -> (Node, Self) {
        let (node, mut script) = (Node::new(), Self::new());
        let (started, ()) = tokio::join!(node.add("s", script.config.clone()), async {
            script.greet().await;
            script.answer("tools/list", json!({"tools": tools})).await;
        });
        started.unwrap();
        (node, script)
    }

    pub async fn greet(&mut self) {
        let probe = self.expect("server/discover").await;
        self.send(refusal(&probe, -32601)).await;
        self.answer("initialize", greeting()).await;
        self.expect("notifications/initialized").await;
    }

    pub async fn next(&mut self) -> Value {
        serde_json::from_str(&soon(self.requests.next_line()).await.unwrap().unwrap()).unwrap()
    }

    pub async fn expect(&mut self, method: &str) -> Value {
        let message = self.next().await;
        assert_eq!(message["method"], method, "{message}");
        message
    }

    pub async fn answer(&mut self, method: &str, result: Value) -> Value {
        let request = self.expect(method).await;
        self.send(answer(&request, result)).await;
        request
    }

    pub async fn send(&mut self, line: impl ToString) {
        self.replies.write_all((line.to_string() + "\n").as_bytes()).await.unwrap();
    }
}

pub fn greeting() -> Value {
    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}})
}

pub fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

pub fn text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

pub fn answer(request: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}

pub fn refusal(request: &Value, code: i64) -> Value {
    json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": "no"}})
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

pub async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}
