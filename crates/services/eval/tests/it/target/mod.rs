//! The Target side, over real loopback sockets.

mod bounds;
mod door;
mod observed;
mod projections;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use pillion_bus::{Bus, Call, Registration, Reply, Target};
use pillion_chat::call::{Api, Dialect, ModelCall};
use pillion_chat::derive::Deriver;
use pillion_chat::reply::{Head, respond};
use pillion_edge::auth::{Auth, StaticTokens};
use pillion_edge::client;
use pillion_edge::server::{Access, Routes, Server, Serving};
use pillion_eval::evidence::{Evidence, MAX_BYTES};
use pillion_eval::target::{Door, RunEvidence};
use pillion_journal::{Journal, Scope};
use pillion_wire::Error;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

const WRITER: &str = "token-of-wren";
const READER: &str = "token-of-ray";

/// A node of the project `shop` that speaks for the agent `bot`. It has the tool `shop.lookup`, and
/// a model that replies with the `say` of its request.
struct Rig {
    url: String,
    bus: Bus,
    journal: Journal,
    served: Mutex<Vec<Registration>>,
    _serving: Serving,
}

impl Rig {
    async fn new() -> Self {
        Self::with(Journal::in_memory().await.unwrap(), json!({})).await
    }

    async fn with(journal: Journal, settings: Value) -> Self {
        let tokens = format!("{READER}:ray:reader:shop;{WRITER}:wren:writer:shop");
        let tokens = StaticTokens::parse(&tokens).unwrap();
        let auth = Auth::new("shop", tokens, journal.clone()).await.unwrap();
        let bus = Bus::builder().recorder(journal.recorder_with("shop", Deriver)).memory();
        let (agent, settings) = ("bot".parse().ok(), serde_json::from_value(settings).unwrap());
        let door = Door::new(bus.clone(), journal.clone(), "shop", agent, settings);
        let mut routes = Routes::default();
        door.mount(&mut routes);
        let health = async |door: Door, _| Ok(door.health(json!({"status": "ok"})));
        let mut group = routes.group(pillion_edge::Dialect::BUS, door);
        group.route(Method::GET, "/healthz", Access::Open, health);
        let server = Server::bind(([127, 0, 0, 1], 0).into(), auth, None).unwrap();
        let url = format!("http://{}", server.address());
        let rig =
            Self { url, bus, journal, served: Mutex::default(), _serving: server.serve(routes) };

        let lookup = async |_| Ok(json!({"state": "shipped"}));
        rig.serve(Target::tool("shop.lookup").unwrap(), lookup).await;
        let model = async |call: Call| {
            let message = call.payload().decode::<Value>()?["say"].take();
            let reply = json!({
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 100, "completion_tokens": 10},
            });
            let head = Head::new(StatusCode::OK, "application/json");
            respond(&call, &head, reply.to_string().into()).await
        };
        rig.serve(Dialect::OpenAi.target("gpt").unwrap(), model).await;
        rig
    }

    async fn serve<F, R>(&self, target: Target, handler: impl Fn(Call) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<R, Error>> + Send + 'static,
        R: Into<Reply> + 'static,
    {
        let served = self.bus.serve(target, handler).await.unwrap();
        self.served.lock().push(served);
    }

    /// Serves `bot`, which does `work` and then answers "Done."
    async fn bot<F>(&self, work: impl Fn(Bus, Call) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let (bus, work) = (self.bus.clone(), Arc::new(work));
        let handler = move |call| {
            let (bus, work) = (bus.clone(), work.clone());
            async move { work(bus, call).await.map(|()| json!({"text": "Done."})) }
        };
        self.serve(Target::agent("bot").unwrap(), handler).await;
    }

    fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        let url = client::parse_url(&format!("{}{path}", self.url)).unwrap();
        // Tests have runtimes of their own, so they must not share connections.
        client::for_url(&url).unwrap().request(method, url).header("connection", "close")
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(WRITER)
    }

    fn invocation(&self, run: &str) -> RequestBuilder {
        let request = self.request(Method::POST, "/v1/agent/invocations");
        let request = request.header("x-aibeat-run-id", run).header("x-aibeat-case-id", "case-1");
        request.json(&body(run))
    }

    async fn invoke(&self, run: &str) -> (u16, Value) {
        answer(self.invocation(run)).await
    }

    async fn get(&self, path: &str) -> (u16, Value) {
        answer(self.request(Method::GET, path)).await
    }

    /// The document that the door serves, which must be valid.
    async fn document(&self, run: &str) -> Evidence {
        let reply = self.request(Method::GET, &format!("/v1/evidence/{run}")).send().await.unwrap();
        let (status, bytes) = (reply.status(), reply.bytes().await.unwrap());
        assert_eq!(status, 200, "{bytes:?}");
        assert!(bytes.len() <= MAX_BYTES);
        Evidence::parse(&bytes).unwrap()
    }

    async fn report(&self, format: &str, delivery: Value) -> (u16, Value) {
        let path = format!("/v1/evidence/run-1/{format}");
        answer(self.request(Method::POST, &path).json(&delivery)).await
    }

    /// The evidence of `run-1`, after a reported end.
    async fn ended(&self) -> RunEvidence {
        let end = json!({"source": {"id": "test", "integration": "test"}, "type": "run.completed",
            "schema": pillion_journal::SCHEMA, "event_id": "end", "occurred_at": jiff::Timestamp::now(),
            "context": {"project": "shop", "run": "run-1"}});
        let end = serde_json::from_str(&end.to_string()).unwrap();
        self.journal.ingest(vec![end], &Scope::All).await.unwrap();
        let run = self.journal.run(Some("shop"), "run-1", &Scope::All).await.unwrap().unwrap();
        let evidence = RunEvidence::of(&run);
        evidence.bounded().validate().unwrap();
        evidence
    }
}

fn body(run: &str) -> Value {
    json!({"schema_version": "target-invocation-v1", "run_id": run, "case_id": "case-1",
        "input": {"text": "Where is order 7?"}, "metadata": {}})
}

/// The status and body of a reply, which must have the protocol's headers.
async fn answer(request: RequestBuilder) -> (u16, Value) {
    let reply = request.send().await.unwrap();
    let headers = reply.headers();
    assert_eq!(headers["content-type"], "application/json; charset=utf-8");
    assert_eq!(headers["cache-control"], "no-store");
    assert_eq!(headers["x-content-type-options"], "nosniff");
    assert!(headers.contains_key("content-length"));
    (reply.status().as_u16(), reply.json().await.unwrap())
}

fn code((status, body): (u16, Value)) -> String {
    format!("{status} {}", body["error"]["code"].as_str().unwrap_or("ok"))
}

/// One line for each event: its type, and the values of its data without the attributes.
fn outline(evidence: &Evidence) -> Vec<String> {
    let line = |event: &pillion_eval::evidence::Event| {
        let body = json!(event.body);
        let values = [&body["type"]].into_iter().chain(body["data"].as_object().unwrap().values());
        let words = values.map(|value| value.as_str().map_or(value.to_string(), String::from));
        words.collect::<Vec<_>>().join(" ")
    };
    evidence.events.iter().map(line).collect()
}

/// A conversation in which the model asks for `tool`, `run` is awaited, and the model answers.
async fn converse(
    bus: &Bus,
    tool: &str,
    run: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let ask = async |messages: Value, say: &Value| {
        let tools = json!([{"type": "function", "function": {"name": tool}}]);
        let body = json!({"model": "gpt", "messages": messages, "tools": tools, "say": say});
        bus.invoke("gpt", ModelCall::new(Api::Chat, body)).await
    };
    let user = json!({"role": "user", "content": "Where is order 7?"});
    let function = json!({"name": tool, "arguments": r#"{"order":7}"#});
    let calls = json!([{"id": "c1", "type": "function", "function": function}]);
    let asks = json!({"role": "assistant", "content": "Let me look.", "tool_calls": calls});
    ask(json!([user]), &asks).await?;
    run.await?;
    let result = json!({"role": "tool", "tool_call_id": "c1", "content": "shipped"});
    ask(json!([user, asks, result]), &json!({"role": "assistant", "content": "Done."})).await?;
    Ok(())
}

async fn until(holds: impl AsyncFn() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
