use pillion_wire::{Code, Error, Name, Pattern, Payload, RunId, Tenant, TraceParent};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{any_json, seeded};

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_real_nesting_counts_as_depth(value in any_json(), around in 94..=101_usize) {
        let text = format!("{}{value}{}", "[".repeat(around), "]".repeat(around));
        let allowed = around + depth(&value) <= Payload::MAX_DEPTH;
        prop_assert_eq!(Payload::parse(text).is_ok(), allowed);
    }

    #[test]
    fn traceparent_round_trips(trace_id in 1_u128.., span_id in 1_u64.., flags: u8) {
        let parent = TraceParent { trace_id, span_id, flags };
        prop_assert_eq!(TraceParent::parse(&parent.to_string()), Some(parent));
        prop_assert_eq!(RunId::from_trace(trace_id).trace_id(), trace_id);
    }
}

#[test]
fn a_payload_keeps_its_bytes_without_bom_or_padding() {
    let payload = Payload::parse("\u{feff} {\"n\": 1.10e400}\r\n").unwrap();
    assert_eq!(payload.as_str(), r#"{"n": 1.10e400}"#);
    assert!(Payload::parse(" \r\n").unwrap().is_empty());
    assert_eq!(Payload::default().decode::<Value>(), Ok(Value::Null));
}

#[test]
fn a_bad_payload_names_its_fault() {
    let cases: [(&[u8], _); 3] =
        [(b"{'a'}", "not JSON"), (b"1 2", "not JSON"), (b"\"\xff\"", "not UTF-8")];
    for (input, fault) in cases {
        let error = Payload::parse(input).unwrap_err();
        assert!(error.code == Code::InvalidRequest && error.message.contains(fault), "{error}");
    }
}

#[test]
fn names_cannot_change_a_subject() {
    for name in ["", "a b", "a\r\nPUB", "a..b", ".a", "a.", "*", "a.>", &"x".repeat(257)] {
        assert!(Name::new(name).is_err(), "{name:?}");
    }
    for name in ["fs.read_file", "é", "a*b", &"x".repeat(256)] {
        assert!(Name::new(name).is_ok(), "{name:?}");
    }
    assert!(["a.b", "events", "invoke", "dlq", "*"].iter().all(|it| Tenant::new(*it).is_err()));
    assert!(["", " a", "a\nb"].iter().all(|it| RunId::new(*it).is_err()));
    assert!(Pattern::new(">.a").is_err());
}

#[test]
fn patterns_match_whole_words() {
    let matches = |pattern, name| Pattern::new(pattern).unwrap().matches(name);
    for (pattern, name) in [("a", "a"), ("a.*", "a.b"), ("a.>", "a.b.c"), ("*.b", "a.b")] {
        assert!(matches(pattern, name), "{pattern} {name}");
    }
    for (pattern, name) in [("a", "a.b"), ("a.*", "a.b.c"), ("a.>", "a"), ("a*", "ab")] {
        assert!(!matches(pattern, name), "{pattern} {name}");
    }
}

#[test]
fn an_invalid_traceparent_is_ignored() {
    let good = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let bad = [
        good.to_uppercase(),
        format!("{good}-more"),
        good.replacen("00", "ff", 1),
        good.replace("4bf9", "+bf9"),
        good.replace("00f067aa0ba902b7", "0000000000000000"),
        good[..50].to_owned(),
    ];
    assert_eq!(bad.map(|header| TraceParent::parse(&header)), [None; 6]);
    assert!(TraceParent::parse(&format!("{}-more", good.replacen("00", "01", 1))).is_some());
}

#[test]
fn a_peers_error_may_lack_any_part() {
    let read = |body: Value| Error::from_payload(&body.into());
    for body in [json!({}), json!("oops"), json!({"code": "", "cause": {}})] {
        assert_eq!(read(body), Error::unavailable("agent error"));
    }
    let code = read(json!({"code": "INTERNAL_ERROR"})).code;
    assert_eq!((code.as_str(), code.http_status()), ("INTERNAL_ERROR", 500));
    assert_eq!(read(json!({"code": "NO_HANDLER"})).code, Code::NoHandler);
}
