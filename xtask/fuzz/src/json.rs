//! Readers of raw JSON, with `serde_json` as the judge.

use pillion::{Envelope, Error, Payload};
use pillion_edge::rpc::{self, Message};
use pillion_journal::derive::{self, Fields};
use pillion_journal::redact;
use pillion_mcp::{Origin, from_bus, to_bus};
use serde_json::Value;
use serde_json::value::RawValue;

/// `Payload`, `Fields` and `string` read what `serde_json` reads.
pub fn scanners(input: &[u8]) {
    let payload = Payload::parse(input.to_vec());
    if let Some(payload) = payload.as_ref().ok().filter(|payload| !payload.is_empty()) {
        derive::result_text(payload.decode().unwrap());
        let error = Error::from_payload(payload);
        assert_eq!(Error::from_payload(&error.to_payload()).message, error.message);
    }
    let Ok(value) = serde_json::from_slice::<Value>(input) else { return };
    let Ok(payload) = payload else {
        // A repeated key can hide the deep value from `Value`.
        let opened = input.iter().filter(|byte| b"[{".contains(byte)).count();
        return assert!(opened > Payload::MAX_DEPTH);
    };
    assert!(depth(&value) <= Payload::MAX_DEPTH);
    assert_eq!(derive::string(payload.as_str()).as_deref(), value.as_str());
    let fields = Fields::parse(payload.as_str());
    for (key, member) in value.as_object().into_iter().flatten() {
        let found = fields.get(key).map_or("null", RawValue::get);
        assert_eq!(serde_json::from_str::<Value>(found).unwrap(), *member);
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// An envelope is written as one line, which reads back as the same envelope.
pub fn envelope(input: &[u8]) {
    let Ok(mut first) = Envelope::decode(input.to_vec()) else { return };
    let line = first.encode();
    assert!(!line.iter().any(|byte| b"\n\r\x1e".contains(byte)));
    let mut second = Envelope::decode(line).unwrap();
    assert_eq!(second.payload.as_str(), first.payload.as_str().replace(['\n', '\r'], ""));
    // `serde_json` may move the last digit of a float.
    assert!(first.metadata.iter().map(|it| it.0).eq(second.metadata.iter().map(|it| it.0)));
    (second.payload, second.metadata) = (first.payload.clone(), first.metadata.clone());
    // A last frame without a type is written as `response.final`, and so gains one.
    assert!(first.event_type.is_empty() || second == first);
    first.answer(&second, &"fuzz".into());
    let _ = (first.error(), first.trace(), pillion_chat::reply::Piece::read(&first));
}

/// What is said in answer to a JSON-RPC message is one line of JSON-RPC, with the same id.
pub fn rpc(input: &[u8]) {
    let (id, outcome) = match Message::parse(input.to_vec()) {
        Ok(Message::Request(request)) => (request.id, Ok(request.params)),
        Ok(Message::Response { id, outcome }) => (id, outcome),
        Ok(Message::Notification { .. }) => return,
        Err(fault) => (Payload::default(), Err(fault)),
    };
    let line = rpc::response(&id, &outcome);
    assert!(!line.contains(&b'\n'));
    let Ok(Message::Response { id: back, .. }) = Message::parse(line) else { panic!("no answer") };
    assert!(id.is_empty() || back.as_str() == id.as_str().replace(['\n', '\r'], ""));
    let Ok(result) = outcome else { return };
    for origin in [Origin::Mcp, Origin::Tool, Origin::Agent] {
        if let Ok(written) = from_bus(to_bus(&result, true), origin, false) {
            assert!(Fields::parse(written.as_str()).get("content").is_some());
        }
    }
}

/// Redaction leaves valid JSON, and removes a secret whatever stands beside it.
pub fn redaction(input: &[u8]) {
    const SECRET: &str = "Zq9Zq9Zq9Zq9Zq9Zq9Zq9";
    let Ok(text) = str::from_utf8(input) else { return };
    if text.contains("Zq9") {
        return;
    }
    assert!(!redact::text(&format!("ghp_{SECRET} {text}")).contains(SECRET));
    let json = Payload::parse(text.to_owned()).ok().filter(|json| !json.is_empty());
    let json = json.unwrap_or_else(|| Value::from(text).into());
    let whole = format!(r#"{{"a":{0},"password":"{SECRET}","b":{0}}}"#, json.as_str());
    for json in [Value::from(&*whole).to_string(), whole] {
        let clean = redact::json(&json);
        serde_json::from_str::<&RawValue>(&clean).unwrap();
        assert!(!clean.contains(SECRET), "{clean}");
    }
}
