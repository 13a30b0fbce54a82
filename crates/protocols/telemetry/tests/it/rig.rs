//! A node with an OTLP door, and short ways to write spans.

use std::sync::Arc;

use jiff::Timestamp;
use pillion_bus::{Bus, Call, Observer, Registration, Target};
use pillion_edge::auth::{Auth, StaticTokens};
use pillion_edge::client;
use pillion_edge::server::{Routes, Server, Serving};
use pillion_journal::{Journal, Run, RunDetail, RunQuery, Scope};
use pillion_telemetry::Receiver;
use pillion_wire::Error;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

pub const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
pub const WRITER: &str = "token-of-wren";

/// A node of the project `shop`.
pub struct Node {
    pub url: String,
    pub journal: Journal,
    _serving: Serving,
}

impl Node {
    pub async fn start() -> Self {
        Self::with(Routes::default()).await
    }

    pub async fn with(mut routes: Routes) -> Self {
        let journal = Journal::in_memory().await.unwrap();
        let tokens = format!(
            "{WRITER}:wren:writer:*;token-of-ray:ray:reader:shop;token-of-lee:lee:writer:lab;\
             token-of-two:two:writer:lab,till"
        );
        let tokens = StaticTokens::parse(&tokens).unwrap();
        let auth = Auth::new("shop", tokens, journal.clone()).await.unwrap();
        let server = Server::bind(([127, 0, 0, 1], 0).into(), auth, None).unwrap();
        Receiver::new(journal.clone(), "shop").mount(&mut routes);
        let url = format!("http://{}", server.address());
        Self { url, journal, _serving: server.serve(routes) }
    }

    /// A bus that is recorded here, with the tools `shop.echo` and `shop.fail` and the agent `clerk`.
    pub async fn bus(&self, observer: Option<Arc<dyn Observer>>) -> (Bus, [Registration; 3]) {
        let bus = Bus::builder().recorder(self.journal.recorder("shop"));
        let bus = observer.into_iter().fold(bus, |bus, observer| bus.observer(observer)).memory();
        let echo = |call: Call| async move { Ok(call.payload().clone()) };
        let fail = |_| async { Err::<Value, _>(Error::invalid("no order for Ada")) };
        let clerk = |call: Call| async move {
            call.bus().invoke("shop.echo", call.payload().clone()).await?;
            Ok(json!({"text": "Done."}))
        };
        let served = [
            bus.serve(Target::tool("shop.echo").unwrap(), echo).await.unwrap(),
            bus.serve(Target::tool("shop.fail").unwrap(), fail).await.unwrap(),
            bus.serve(Target::agent("clerk").unwrap(), clerk).await.unwrap(),
        ];
        (bus, served)
    }

    pub fn post(&self, token: &str) -> RequestBuilder {
        let url = client::parse_url(&format!("{}/v1/traces", self.url)).unwrap();
        client::for_url(&url).unwrap().post(url).bearer_auth(token)
    }

    pub async fn send(&self, spans: &[Value]) {
        let response = self.post(WRITER).json(&request(spans)).send().await.unwrap();
        assert_eq!((response.status().as_u16(), &*response.text().await.unwrap()), (200, "{}"));
    }

    pub async fn runs(&self) -> Vec<Run> {
        self.journal.runs(RunQuery::default(), &Scope::All).await.unwrap().runs
    }

    pub async fn only_run(&self) -> RunDetail {
        assert_eq!(self.runs().await.len(), 1);
        self.journal.run(None, "last", &Scope::All).await.unwrap().unwrap()
    }
}

pub fn request(spans: &[Value]) -> Value {
    let resource = json!({"attributes": attributes(json!({"service.name": "bot"}))});
    json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]})
}

/// A span of [`TRACE`] between two seconds of 2026. The parent 0 is none.
pub fn span(id: u64, parent: u64, [start, end]: [u64; 2], of: Value) -> Value {
    let time = |second| format!("{}000000000", 1_767_225_600 + second);
    json!({
        "traceId": TRACE,
        "spanId": format!("{id:016x}"),
        "parentSpanId": (parent != 0).then(|| format!("{parent:016x}")),
        "name": format!("span {id}"),
        "startTimeUnixNano": time(start),
        "endTimeUnixNano": time(end),
        "attributes": attributes(of),
    })
}

/// `span`, but from `start` until now.
pub fn since(start: Timestamp, mut span: Value) -> Value {
    span["startTimeUnixNano"] = start.as_nanosecond().to_string().into();
    span["endTimeUnixNano"] = Timestamp::now().as_nanosecond().to_string().into();
    span
}

pub fn chat(input_tokens: u64, output_tokens: u64) -> Value {
    json!({
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt",
        "gen_ai.usage.input_tokens": input_tokens,
        "gen_ai.usage.output_tokens": output_tokens,
    })
}

pub fn tool(name: &str) -> Value {
    json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name})
}

pub fn with(mut attributes: Value, more: Value) -> Value {
    attributes.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    attributes
}

/// Structure is written as JSON within a string, as most libraries do.
pub fn attributes(of: Value) -> Value {
    let pair = |(key, value): (&String, &Value)| match value {
        Value::Number(number) => json!({"key": key, "value": {"intValue": number}}),
        Value::String(text) => json!({"key": key, "value": {"stringValue": text}}),
        other => json!({"key": key, "value": {"stringValue": other.to_string()}}),
    };
    of.as_object().unwrap().iter().map(pair).collect()
}

/// The data of the first event of this type.
pub fn data(run: &RunDetail, kind: &str) -> Value {
    let event = run.events.iter().find(|event| event.r#type == kind).expect(kind);
    serde_json::from_str(event.data.as_ref().unwrap().get()).unwrap()
}
