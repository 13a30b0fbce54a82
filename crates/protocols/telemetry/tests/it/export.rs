use std::sync::Arc;

use http::{Method, StatusCode};
use pillion_edge::Dialect;
use pillion_edge::server::{Access, Request, Routes};
use pillion_journal::{Provenance, Scope};
use pillion_telemetry::{Exporter, Settings};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::rig::*;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";
const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";
const CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

fn settings(variables: &[(&str, &str)]) -> Result<Option<Settings>, String> {
    Settings::read(|name| variables.iter().rfind(|set| set.0 == name).map(|set| set.1.into()))
}

/// Makes three calls on `from`, and exports them to `url`.
async fn export(from: &Node, url: &str, more: &[(&str, &str)]) -> Exporter {
    let header = format!("authorization=Bearer%20{WRITER}");
    let settings = settings(&[&[(ENDPOINT, url), (HEADERS, &header)], more].concat());
    let exporter = Exporter::start(settings.unwrap().unwrap(), from.journal.clone());
    let (bus, _served) = from.bus(Some(exporter.observer())).await;
    bus.invoke("clerk", json!({"text": "Find Ada", "password": "hunter22"})).await.unwrap();
    bus.invoke("shop.fail", json!({})).await.unwrap_err();
    exporter
}

/// A collector at `/otel` that answers with `status`, and the bodies that it gets.
async fn collector(status: StatusCode) -> (Node, mpsc::UnboundedReceiver<Value>) {
    let (mut routes, (bodies, received)) = (Routes::default(), mpsc::unbounded_channel());
    let keep = move |bodies: Arc<mpsc::UnboundedSender<Value>>, mut request: Request| async move {
        bodies.send(request.json(1 << 20).await?).unwrap();
        Ok((status, [("retry-after", "0")]))
    };
    let mut group = routes.group(Dialect::BUS, Arc::new(bodies));
    group.route(Method::POST, "/otel/v1/traces", Access::Open, keep);
    (Node::with(routes).await, received)
}

async fn exported(more: &[(&str, &str)]) -> (Node, Value) {
    let (node, mut received) = collector(StatusCode::OK).await;
    let more = [&[(PROTOCOL, "http/json")], more].concat();
    export(&node, &format!("{}/otel/", node.url), &more).await.close().await;
    (node, received.recv().await.unwrap()["resourceSpans"][0].take())
}

#[test]
fn nothing_is_sent_unless_asked_for() {
    let on = (ENDPOINT, "http://collector.test");
    let off: [&[_]; 5] = [
        &[],
        &[(ENDPOINT, " ")],
        &[("OTEL_SERVICE_NAME", "bot"), (PROTOCOL, "grpc")],
        &[on, ("OTEL_SDK_DISABLED", "TRUE")],
        &[on, ("OTEL_TRACES_EXPORTER", "none")],
    ];
    assert!(off.iter().all(|variables| settings(variables).unwrap().is_none()));
    let zeros = [on, ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"), ("OTEL_BSP_SCHEDULE_DELAY", "0")];
    assert!(settings(&[on]).unwrap().is_some() && settings(&zeros).unwrap().is_some());
}

#[test]
fn wrong_variable_is_named_without_its_secret() {
    for wrong in [
        (PROTOCOL, "grpc"),
        (HEADERS, "hunter22"),
        (HEADERS, "a b=hunter22"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "ada:hunter22@collector.test"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
    ] {
        let error = settings(&[(ENDPOINT, "http://collector.test"), wrong]).err().unwrap();
        assert!(error.starts_with(wrong.0) && !error.contains("hunter22"), "{error}");
    }
}

#[tokio::test]
async fn calls_are_flushed_as_a_tree_with_no_content() {
    let resource = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=other, team=a%2Cb");
    let (node, sent) = exported(&[("OTEL_SERVICE_NAME", "till"), resource]).await;
    assert_eq!(
        sent["resource"]["attributes"],
        attributes(json!({"service.name": "till", "team": "a,b"}))
    );
    let [echo, clerk, fail] = &sent["scopeSpans"][0]["spans"].as_array().unwrap()[..] else {
        panic!("{sent}")
    };
    assert_eq!([&echo["name"], &clerk["name"]], ["execute_tool shop.echo", "invoke_agent clerk"]);
    assert_eq!((&echo["parentSpanId"], &echo["traceId"]), (&clerk["spanId"], &clerk["traceId"]));
    let run = node.runs().await.pop().unwrap().id;
    assert_eq!((&clerk["traceId"], &clerk["spanId"]), (&json!(run), &json!(run[16..])));
    assert_eq!([&fail["status"]["code"], &echo["kind"], &clerk["kind"]], [2, 1, 3]);
    assert!(!sent.to_string().contains("Ada"));
}

#[tokio::test]
async fn content_is_sent_redacted_when_asked_for() {
    let sent = exported(&[(CONTENT, "true")]).await.1.to_string();
    for content in ["Find Ada", "Done.", "no order for Ada", "<redacted:"] {
        assert!(sent.contains(content), "{content}");
    }
    assert!(!sent.contains("hunter22"));
}

#[tokio::test]
async fn busy_collector_is_asked_again() {
    let (node, mut received) = collector(StatusCode::SERVICE_UNAVAILABLE).await;
    let more = [(PROTOCOL, "http/json"), ("OTEL_BSP_SCHEDULE_DELAY", "1")];
    let exporter = export(&node, &format!("{}/otel", node.url), &more).await;
    assert_eq!(received.recv().await, received.recv().await);
    exporter.close().await;
}

#[tokio::test]
async fn own_spans_that_come_back_add_nothing() {
    let node = Node::start().await;
    export(&node, &node.url, &[]).await.close().await;
    let events = node.journal.events(Default::default(), &Scope::All).await.unwrap().events;
    assert!(events.iter().all(|event| event.provenance == Provenance::Observed));
    assert_eq!(node.runs().await.len(), 2);
}

#[tokio::test]
async fn another_node_gets_the_same_runs() {
    let (from, to) = (Node::start().await, Node::start().await);
    export(&from, &to.url, &[(CONTENT, "span_only")]).await.close().await;
    let outline = async |node: &Node| {
        let runs = node.runs().await.into_iter();
        Vec::from_iter(runs.map(|run| (run.id, run.status, run.tool_calls, run.errors)))
    };
    assert_eq!(outline(&to).await, outline(&from).await);
}
