//! Tests of the A2A door and bridge, over real loopback sockets.

mod card;
mod dialects;
mod peer;
mod store;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use pillion_a2a::{Door, Settings};
use pillion_bus::{Bus, Call, Registration, Target};
use pillion_edge::auth::{Auth, StaticTokens};
use pillion_edge::server::{Routes, Server, Serving};
use pillion_edge::{client, sse};
use pillion_journal::Journal;
use pillion_wire::{Error, Name};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

const WREN: &str = "token-of-wren";
const WALT: &str = "token-of-walt";
const OPERATOR: &str = "token-of-olga";

/// A node whose agent `desk` does as it is told: see [`desk`].
struct Node {
    url: String,
    bus: Bus,
    /// A permit lets one waiting call go on.
    go: Arc<Semaphore>,
    _parts: (Serving, Registration),
}

/// A client with a token and a version header, which may be blank.
#[derive(Clone, Copy)]
struct Client<'a>(&'a Node, &'a str, &'a str);

impl Node {
    async fn start() -> Self {
        Self::on(&Journal::in_memory().await.unwrap(), true).await
    }

    async fn on(journal: &Journal, record: bool) -> Self {
        Self::with(journal, record, json!({"files": ["image/*"]})).await
    }

    async fn with(journal: &Journal, record: bool, settings: Value) -> Self {
        let bus = Bus::builder();
        let bus = if record { bus.recorder(journal.recorder("shop")) } else { bus }.memory();
        let go = Arc::new(Semaphore::new(0));
        let permits = go.clone();
        let target = Target::agent("desk").unwrap().description("Helps.");
        let served = bus.serve(target, move |call| desk(call, permits.clone())).await.unwrap();
        let settings: Settings = serde_json::from_value(settings).unwrap();
        let record = record.then(|| (journal.clone(), "shop".into()));
        let door = Door::new(bus.clone(), Name::new("desk").ok(), record, settings);
        let mut routes = Routes::default();
        door.mount(&mut routes, false);
        let (url, serving) = serve(routes).await;
        Self { url, bus, go, _parts: (serving, served) }
    }

    fn wren(&self) -> Client<'_> {
        Client(self, WREN, "1.0")
    }

    fn http(&self, method: Method, path: &str) -> RequestBuilder {
        let url = client::parse_url(&format!("{}{path}", self.url)).unwrap();
        // Tests have runtimes of their own, so they must not share connections.
        client::for_url(&url).unwrap().request(method, url).header("connection", "close")
    }
}

async fn serve(routes: Routes) -> (String, Serving) {
    let tokens = format!("{WREN}:wren:writer:*;{WALT}:walt:writer:*;{OPERATOR}:olga:operator:*");
    let (tokens, journal) = (StaticTokens::parse(&tokens), Journal::in_memory().await);
    let auth = Auth::new("shop", tokens.unwrap(), journal.unwrap()).await.unwrap();
    let server = Server::bind(([127, 0, 0, 1], 0).into(), auth, None).unwrap();
    (format!("http://{}", server.address()), server.serve(routes))
}

/// Text that is JSON is the last frame. Some words have a meaning, and any other is echoed.
async fn desk(call: Call, go: Arc<Semaphore>) -> Result<Value, Error> {
    let asked: Value = call.payload().decode()?;
    let text = asked["text"].as_str().unwrap();
    Ok(match text {
        "wait" | "rethink" => {
            call.delta(json!({"delta": "Hel"})).await?;
            go.acquire().await.unwrap().forget();
            call.delta(json!({"delta": "lo"})).await?;
            json!({"text": if text == "wait" { "Hello!" } else { "Goodbye" }})
        }
        "ask" => json!({"text": "Which one?", "status": "input_required"}),
        "fail" => return Err(Error::unavailable("it broke")),
        "refuse" => return Err(Error::unavailable("no").with_cause("outcome", "refused")),
        _ if text.starts_with("show") => {
            json!({"asked": asked, "session": call.request().session_id})
        }
        _ => serde_json::from_str(text).unwrap_or(json!({"text": text})),
    })
}

impl Client<'_> {
    async fn post(self, method: &str, params: Value) -> reqwest::Response {
        let body = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
        let request = self.0.http(Method::POST, "/a2a").bearer_auth(self.1);
        request.header("a2a-version", self.2).json(&body).send().await.unwrap()
    }

    /// The result, or the error's code.
    async fn call(self, method: &str, params: Value) -> Result<Value, i64> {
        let mut reply: Value = self.post(method, params).await.json().await.unwrap();
        reply["error"]["code"].as_i64().map_or(Ok(reply["result"].take()), Err)
    }

    async fn stream(self, method: &str, params: Value) -> BoxStream<'static, Value> {
        let frames = sse::read(self.post(method, params).await, 1 << 20).map(|event| {
            let mut frame: Value = serde_json::from_str(&event.unwrap().data.unwrap()).unwrap();
            assert_eq!(frame["id"], 7);
            frame["result"].take()
        });
        frames.boxed()
    }

    /// The task that `text` starts, once it is at rest.
    async fn send(self, text: &str) -> Value {
        self.call("SendMessage", say(text)).await.unwrap()["task"].take()
    }

    /// The task that `text` starts, at once.
    async fn begin(self, text: &str) -> Value {
        let mut params = say(text);
        params["configuration"] = json!({"returnImmediately": true});
        self.call("SendMessage", params).await.unwrap()["task"].take()
    }

    async fn follow_up(self, task: &Value, text: &str) -> Result<Value, i64> {
        let mut params = say(text);
        params["message"]["taskId"] = task["id"].clone();
        Ok(self.call("SendMessage", params).await?["task"].take())
    }

    async fn on(self, method: &str, task: &Value) -> Result<Value, i64> {
        self.call(method, json!({"id": task["id"]})).await
    }
}

fn say(text: &str) -> Value {
    json!({"message": {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text}]}})
}

fn state(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap().trim_start_matches("TASK_STATE_")
}

fn answer(task: &Value) -> &Value {
    &task["artifacts"][0]["parts"][0]
}

async fn until(holds: impl AsyncFn() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
