use pillion_wire::{Code, Envelope, Error, Payload, Text, Uuid, event_type, ordered_id};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{any_json, seeded};

fn wire(envelope: &Envelope) -> Value {
    serde_json::from_slice(&envelope.encode()).unwrap()
}

fn read(value: Value) -> Envelope {
    Envelope::decode(value.to_string()).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn round_trips_on_one_line(
        payload in any_json(),
        note in any_json(),
        session in proptest::option::of("(?s).{1,20}"),
        seq: u64,
        is_final: bool,
    ) {
        let pretty = format!("{payload:#}").replace('\n', "\r\n");
        let mut sent = Envelope::new("a.b", Payload::parse(pretty).unwrap());
        (sent.session_id, sent.seq, sent.is_final) = (session.map(Text::from), seq, is_final);
        sent.metadata.insert("note", note);
        let bytes = sent.encode();
        prop_assert!(!bytes.contains(&b'\n') && !bytes.contains(&b'\r'));

        let mut received = Envelope::decode(bytes).unwrap();
        prop_assert_eq!(received.payload.decode::<Value>().unwrap(), payload);
        received.payload = sent.payload.clone();
        prop_assert_eq!(received, sent);
    }

    #[test]
    fn a_damaged_message_is_refused_or_stays_json(payload in any_json(), at: usize, byte: u8) {
        let mut bytes = Envelope::new("a", payload).encode();
        let at = at % bytes.len();
        prop_assert!(Envelope::decode(bytes[..at].to_vec()).is_err());
        bytes[at] = byte;
        if let Ok(envelope) = Envelope::decode(bytes) {
            prop_assert!(Envelope::decode(envelope.encode()).is_ok());
        }
    }
}

#[test]
fn empty_fields_are_left_out() {
    let mut request = Envelope::new(event_type::REQUEST, Payload::default());
    request.from = Some("".into());
    let expected = json!({
        "spec_version": "acp/1.0",
        "schema_version": 1,
        "event_id": request.event_id,
        "event_type": "agent.message.received",
        "frame_type": "request",
        "occurred_at": request.occurred_at,
    });
    assert_eq!(wire(&request), expected);
    assert!(expected["occurred_at"].as_str().unwrap().ends_with('Z'));
}

#[test]
fn ids_are_version_7_and_call_ids_sort() {
    let event = Envelope::new("a", Payload::default());
    let id = Uuid::parse_str(&event.event_id).unwrap();
    assert_eq!((id.get_version_num(), event.event_id.len()), (7, 36));
    assert_eq!((id.as_u128() >> 80) as i64, event.occurred_at.as_millisecond());
    assert!((0..5000).map(|_| ordered_id().0).is_sorted_by(|a, b| a < b));
}

#[test]
fn what_peers_accept_is_accepted() {
    let envelope = read(json!({
        "frame_type": "response.delta", "occurred_at": "2026-05-02T12:00:00+02:00",
        "seq": 0, "from": "", "to": null, "payload": null, "metadata": null, "new_field": [1],
    }));
    assert_eq!(envelope.event_type, event_type::DELTA);
    assert_eq!(envelope.occurred_at.to_string(), "2026-05-02T10:00:00Z");
    assert_eq!((envelope.from, envelope.to), (None, None));
    assert!(envelope.payload.is_empty() && !envelope.event_id.is_empty());

    let escaped = Envelope::decode(r#"{"frame_type":"response\u002efinal"}"#).unwrap();
    assert_eq!(escaped.event_type, event_type::FINAL);
    let both = read(json!({"event_type": "agent.response.error", "frame_type": "request"}));
    assert_eq!(both.frame_type(), Some("response.error"));
}

#[test]
fn what_is_no_envelope_is_a_codec_failure() {
    let inputs: [&[u8]; 7] =
        [b"", b"[]", b"7", b"{", b"{\"seq\":-1}", b"{\"from\":7}", b"{\"to\":\"\xff\"}"];
    for input in inputs {
        assert_eq!(Envelope::decode(input).unwrap_err().code, Code::CodecFailure);
    }
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    assert!(Envelope::decode(format!(r#"{{"payload":{deep}}}"#)).is_err());
    assert!(Envelope::decode(format!(r#"{{"metadata":{{"a":{deep}}}}}"#)).is_err());
}

#[test]
fn a_reply_repeats_the_context_but_no_runtime_keys() {
    let request = read(json!({
        "event_id": "A", "correlation_id": "older", "reply_to": "_INBOX.k", "from": "ui",
        "session_id": "s", "conversation_id": "c", "tenant_id": "t", "user_id": "u",
        "channel": "web", "trace_id": "1", "span_id": "2", "traceparent": "3",
        "metadata": {"acp.window": 1, "kept": 1, "replaced": 1},
    }));
    let mut reply = Envelope::new(event_type::FINAL, Payload::default());
    reply.metadata.insert("replaced", 2);
    reply.metadata.insert("acp.own", 2);
    reply.answer(&request, &"tts".into());
    let expected = read(json!({
        "event_id": reply.event_id, "occurred_at": reply.occurred_at,
        "event_type": "agent.response.final", "correlation_id": "A", "from": "tts", "to": "ui",
        "session_id": "s", "conversation_id": "c", "tenant_id": "t", "user_id": "u",
        "channel": "web", "trace_id": "1", "span_id": "2", "traceparent": "3",
        "metadata": {"kept": 1, "replaced": 2},
    }));
    assert_eq!(reply, expected);
}

#[test]
fn trace_fields_of_two_spans_are_not_mixed() {
    let mut child = read(json!({"traceparent": "own"}));
    child.inherit(&read(json!({"traceparent": "p", "span_id": "p", "session_id": "s"})));
    assert_eq!((child.traceparent.unwrap(), child.span_id), ("own".into(), None));
    assert_eq!(child.session_id.unwrap(), "s");
}

#[test]
fn a_failure_frame_carries_its_error() {
    let error = Error::timeout("late").with_cause("waited", 3);
    let frame = wire(&Envelope::failure(&read(json!({})), &"a".into(), &error));
    let payload = json!({
        "code": "AGENT_TIMEOUT", "message": "late", "retryable": true, "cause": {"waited": 3},
    });
    assert_eq!((&frame["payload"], &frame["is_final"]), (&payload, &json!(true)));
    assert_eq!(read(frame).error(), Some(error));
}
