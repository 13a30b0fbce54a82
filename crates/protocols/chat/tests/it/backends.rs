use futures_util::StreamExt;
use pillion_bus::Request;
use pillion_bus::bridge::Registry;
use pillion_chat::call::Api;
use pillion_wire::{Code, Envelope, Error, event_type};
use serde_json::{Value, json};

use crate::assemble::{delta, events, sse};
use crate::rig::Rig;

/// The payloads of the frames that `target` makes of `body`, or its error.
async fn frames(rig: &Rig, target: &str, body: &str) -> Result<Vec<Value>, Error> {
    let frames = rig.bus.stream(target, json!({"text": "hi"})).await.unwrap();
    rig.asked().await.stream(body).await;
    let frames: Vec<Envelope> = frames.collect().await;
    assert_ne!(frames[0].event_type, event_type::STARTED);
    frames.iter().map(|frame| frame.error().map_or_else(|| frame.payload.decode(), Err)).collect()
}

fn piece(text: &str) -> Value {
    json!({"object": "content", "type": "text", "delta": true, "text": text, "error": null})
}

#[tokio::test]
async fn requests_carry_session_metadata_and_trace() {
    let rig = Rig::start().await;
    let mut request =
        Request::new(json!({"text": "hi", "n": 1, "stream": 0, "input": 0})).session("s");
    for key in ["openclaw.n", "openclaw.m", "openclaw.model", "qwenpaw.channel", "qwenpaw.m", "z"] {
        request.envelope.metadata.insert(key, "meta");
    }
    let _claw = rig.bus.stream("claw", request.clone()).await.unwrap();
    let asked = rig.asked().await;
    assert_eq!(asked.line(), "POST /v1/chat/completions");
    assert_eq!(asked.header("x-openclaw-session-key"), Some("s"));
    assert!(asked.header("traceparent").is_some());
    let expected = json!({"model": "real", "messages": [{"role": "user", "content": "hi"}],
        "stream": true, "user": "s", "n": 1, "m": "meta", "input": 0});
    assert_eq!(asked.json(), expected);

    let _paw = rig.bus.stream("paw", request).await.unwrap();
    let asked = rig.asked().await;
    assert_eq!(
        (asked.line(), asked.header("x-agent-id")),
        ("POST /api/console/chat", Some("default"))
    );
    let expected = json!({"input": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}],
        "user_id": "openagentio-user", "channel": "meta", "session_id": "s",
        "n": 1, "m": "meta", "stream": 0});
    assert_eq!(asked.json(), expected);

    for payload in [json!("hi"), json!({"text": null})] {
        assert_eq!(rig.bus.invoke("paw", payload).await.unwrap_err().code, Code::InvalidRequest);
    }
}

#[tokio::test]
async fn openclaw_gives_text_and_tool_calls() {
    let rig = Rig::start().await;
    let events = events(Api::Chat);
    let body = format!("data: not JSON\n\n{}data: [DONE]\n\n", sse(&events));
    let call = json!({"id": "t1", "name": "add", "arguments": "{\"a\":1}"});
    let last = json!({"text": "Grüße", "raw": events.last(), "tool_calls": [call]});
    let expected = [json!({"delta": "Grü"}), json!({"delta": "ße"}), call, last];
    assert_eq!(frames(&rig, "claw", &body).await.unwrap(), expected);
}

#[tokio::test]
async fn qwenpaw_keeps_repeated_text_once() {
    let rig = Rig::start().await;
    let call = json!({"call_id": "t1", "name": "add", "arguments": "{}"});
    let output = json!([{"role": "assistant", "content": [{"type": "text", "text": "haha!?"}]}]);
    let body = sse(&[
        piece("ha"),
        piece("ha"),
        json!({"object": "message", "type": "plugin_call", "status": "completed",
            "content": [{"type": "data", "data": call}]}),
        piece("!"),
        json!({"object": "response", "status": "completed", "output": output, "error": null}),
        piece("late"),
    ]);
    let frames = frames(&rig, "paw", &body).await.unwrap();
    let deltas: Vec<_> = frames.iter().filter_map(|frame| frame["delta"].as_str()).collect();
    assert_eq!(deltas, ["ha", "ha", "!", "?"]);
    assert_eq!((&frames[2]["name"], &frames[5]["text"]), (&json!("add"), &json!("haha!?")));
}

#[tokio::test]
async fn failures_have_the_codes_of_the_contract() {
    let rig = Rig::start().await;
    for (target, event, code) in [
        ("claw", delta(json!({"content": "cut"})), Code::TransportFailure),
        ("paw", json!({"object": "response", "status": "in_progress"}), Code::TransportFailure),
        ("claw", json!({"error": {"type": "Permission_error"}}), Code::AuthFailure),
        ("claw", json!({"error": {"code": "context_length_exceeded"}}), Code::InvalidRequest),
        ("claw", json!({"error": "down"}), Code::AgentUnavailable),
        ("paw", json!({"error": {"message": "bad schema"}}), Code::InvalidRequest),
        ("paw", json!({"status": "failed", "error": null}), Code::AgentUnavailable),
    ] {
        assert_eq!(frames(&rig, target, &sse(&[event])).await.unwrap_err().code, code);
    }
    for (status, code, retryable) in [
        (403, Code::AuthFailure, false),
        (404, Code::InvalidRequest, false),
        (429, Code::InvalidRequest, true),
        (504, Code::TransportFailure, true),
    ] {
        let provider = async { rig.asked().await.answer(status, "", b"no").await };
        let error = tokio::join!(rig.bus.invoke("claw", json!({"text": "hi"})), provider).0;
        assert_eq!(error.map_err(|error| (error.code, error.retryable)), Err((code, retryable)));
    }
}

#[test]
fn a_wrong_setting_is_named() {
    let mut registry = Registry::default();
    pillion_chat::bridge::register(&mut registry);
    for (key, value) in [
        ("base_url", json!("localhost:1")),
        ("token", json!("two\nlines")),
        ("timeout", json!(0)),
        ("modle", json!("x")),
    ] {
        for kind in ["openai_chat", "anthropic_chat", "openclaw_chat_sse"] {
            let config =
                json!({"base_url": "http://127.0.0.1", "token": "t", "model": "m", key: value});
            let spec = serde_json::from_value(json!({"name": "m", "type": kind, "config": config}));
            let error = registry.build(spec.unwrap()).err().unwrap().to_string();
            assert!(error.contains(key) && !error.contains("lines"), "{error}");
        }
    }
}
