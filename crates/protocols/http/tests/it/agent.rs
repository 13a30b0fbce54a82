//! The `http_agent` bridge, against a service that replies as it is told.

use axum::Router;
use axum::body::Body;
use axum::extract::Request as Received;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{Response, StatusCode};
use pillion_bus::bridge::{Built, ConfigError, Registry, Runner};
use pillion_bus::{Bus, Extensions, Request};
use pillion_edge::agent;
use pillion_http::HttpAgent;
use pillion_wire::{Code, Error};
use serde_json::{Value, json};
use tokio::sync::mpsc;

const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";

fn build(config: Value, mappings: Value) -> Result<Built, ConfigError> {
    let spec = json!({"name": "web", "type": "http_agent", "config": config, "mappings": mappings});
    let spec = serde_json::from_value(spec).unwrap();
    Registry::default().register(HttpAgent::TYPE, HttpAgent::new).build(spec)
}

struct Rig {
    bus: Bus,
    received: mpsc::UnboundedReceiver<(Parts, String)>,
    _runner: Runner,
}

impl Rig {
    /// `config.url` is a path. The reply is sent byte by byte.
    async fn new(mut config: Value, mappings: Value, reply: (u16, &'static str, &[u8])) -> Self {
        let (tell, received) = mpsc::unbounded_channel();
        let (status, kind, bytes) =
            (StatusCode::from_u16(reply.0).unwrap(), reply.1, reply.2.to_vec());
        let service = Router::new().fallback(move |request: Received| async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            tell.send((head, String::from_utf8(body.into()).unwrap())).ok();
            let body =
                Body::from_stream(stream::iter(bytes).map(|byte| Ok::<_, Error>(vec![byte])));
            Response::builder().status(status).header("content-type", kind).body(body).unwrap()
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let path = config["url"].as_str().unwrap_or("/");
        config["url"] = format!("http://{}{path}", listener.local_addr().unwrap()).into();
        tokio::spawn(async { axum::serve(listener, service).await });
        let (bus, runner) = (Bus::memory(), Runner::default());
        runner
            .start(&bus, vec![build(config, mappings).unwrap()], Extensions::new())
            .await
            .unwrap();
        Self { bus, received, _runner: runner }
    }
}

/// What the service receives for `text`.
async fn sent(config: Value, mappings: Value, text: &str) -> Result<(Parts, String), Error> {
    let mut rig = Rig::new(config, mappings, (200, "text/plain", b"ok")).await;
    rig.bus.invoke("web", Request::new(json!({"text": text})).run("r7".parse()?)).await?;
    Ok(rig.received.recv().await.unwrap())
}

/// The answer in a reply. Its deltas must add up to it.
async fn answer(config: Value, reply: (u16, &'static str, &[u8])) -> Result<String, Error> {
    let rig = Rig::new(config, json!({}), reply).await;
    let mut frames: Vec<_> = rig.bus.stream("web", json!({"text": "hi"})).await?.collect().await;
    let last = frames.pop().unwrap();
    let text = last.error().map_or_else(|| agent::text(&last.payload), Err)?;
    let deltas = frames.iter().map(|frame| frame.payload.decode::<Value>().unwrap());
    assert_eq!(deltas.map(|d| d["delta"].as_str().unwrap().to_owned()).collect::<String>(), text);
    Ok(text)
}

#[tokio::test]
async fn the_default_request_carries_text_session_run_and_trace() {
    let (head, body) =
        sent(json!({"token": "t0ken-1"}), json!({"text_field": "q"}), "hi").await.unwrap();
    assert_eq!(body, r#"{"q":"hi","session_id":"r7"}"#);
    assert_eq!(head.method, "POST");
    assert_eq!(head.headers["content-type"], JSON);
    assert_eq!(head.headers["authorization"], "Bearer t0ken-1");
    assert_eq!(head.headers["x-run-id"], "r7");
    let trace = pillion_wire::TraceParent::parse(head.headers["traceparent"].to_str().unwrap());
    assert_eq!(trace.unwrap().trace_id, "r7".parse::<pillion_wire::RunId>().unwrap().trace_id());
}

#[tokio::test]
async fn text_stays_text_everywhere() {
    let (text, escaped) = ("\"/&é\r\n{{run_id}}", "%22%2F%26%C3%A9%0D%0A%7B%7Brun_id%7D%7D");
    let template = json!({"in": [{"say": "Q: {{ text }}"}], "n": 1});
    for body in [template.to_string().into(), template] {
        let config =
            json!({"url": "/a/{{text}}?q={{text}}", "headers": {"x-q": "{{text}}"}, "body": body});
        let (head, body) = sent(config, json!({}), text).await.unwrap();
        assert_eq!(head.uri, *format!("/a/{escaped}?q={escaped}"));
        assert_eq!(head.headers["x-q"], escaped);
        assert_eq!(body, json!({"in": [{"say": format!("Q: {text}")}], "n": 1}).to_string());
    }
    let form = sent(json!({"form": {"q": "{{text}}"}}), json!({}), text).await.unwrap();
    assert_eq!(form.1, format!("q={escaped}"));
    assert_eq!(sent(json!({"body": "{{text}}"}), json!({}), text).await.unwrap().1, text);
    let climbing = sent(json!({"url": "/a/{{text}}/b", "method": "get"}), json!({}), "..").await;
    assert_eq!(climbing.unwrap_err().code, Code::InvalidRequest);
}

#[tokio::test]
async fn the_answer_is_found_in_each_kind_of_reply() {
    for (config, kind, body) in [
        (json!({}), JSON, "\u{feff}{\"text\": \"é 42\"}"),
        (json!({}), JSON, "\"é 42\""),
        (json!({"answer": "m[-1].c"}), "text/plain", r#"{"m": [{"c": "q"}, {"c": "é 42"}]}"#),
        (json!({}), "text/plain", "é 42\n"),
        (
            json!({}),
            SSE,
            "data: é \r\n\r\nevent: ping\ndata: now\n\ndata: 42\n\ndata: [DONE]\n\ndata: x\n\n",
        ),
        (
            json!({}),
            SSE,
            "data: {\"delta\":\"é 42\",\"error\":null}\n\ndata: {\"text\":\"é 42\"}\n\n",
        ),
        (
            json!({"delta": "c.0"}),
            SSE,
            "data: {\"c\":[\"é\"]}\n\ndata: {\"c\":[]}\n\ndata: {\"c\":[\" 42\"]}\n\n",
        ),
        (
            json!({"event": "data"}),
            SSE,
            "event: meta\ndata: {\"delta\":\"x\"}\n\nevent: data\ndata: \"é 42\"\n\n",
        ),
        (json!({"answer": "out"}), SSE, "data: {\"out\":\"é\"}\n\ndata: {\"out\":\"é 42\"}\n\n"),
    ] {
        assert_eq!(answer(config, (200, kind, body.as_bytes())).await.unwrap(), "é 42", "{body}");
    }
    let latin = answer(json!({}), (200, "text/plain; charset=ISO-8859-1", b"\xe9")).await;
    assert_eq!(latin.unwrap(), "é");
}

#[tokio::test]
async fn a_reply_without_an_answer_is_an_error_that_says_why() {
    for (status, kind, body, cause) in [
        (200, JSON, r#"{"output": "x"}"#, "[\"output\"]"),
        (200, JSON, r#"{"error": {"message": "no quota"}}"#, "no quota"),
        (200, JSON, "{\"text\":", "not JSON"),
        (200, SSE, "data: so far\n\nevent: error\ndata: broke\n\n", "broke"),
        (200, SSE, "data: {\"text\":\"a\"}\n\ndata: {\"text\":\"b\"}\n\n", "delta: text"),
        (200, SSE, "data: {\"token\":\"a\"}\n\n", "[\"token\"]"),
        (500, "text/plain", "bad key-of-the-service", "500"),
    ] {
        let config = json!({"token": "key-of-the-service"});
        let said = answer(config, (status, kind, body.as_bytes())).await.unwrap_err().message;
        assert!(said.contains(cause) && !said.contains("key-of"), "{said}");
    }
}

#[test]
fn wrong_settings_are_named() {
    for (mut config, key) in [
        (json!({"url": "http://{{text}}.test/"}), "config.url"),
        (json!({"method": "GET"}), "config.url"),
        (json!({"method": "FETCH"}), "config.method"),
        (json!({"body": {"q": "{{txt}}"}}), "config.body"),
        (json!({"body": {"q": "fixed"}}), "config.body"),
        (json!({"body": "{\"q\": {{text}}}", "headers": {"Content-Type": JSON}}), "config.body"),
        (json!({"headers": {"a": "b\nc"}}), "config.headers.a"),
    ] {
        config.as_object_mut().unwrap().entry("url").or_insert("http://127.0.0.1/".into());
        assert_eq!(build(config, json!({})).err().unwrap().key, key);
    }
}
