use std::io::Write;

use bytes::Bytes;
use http::StatusCode;
use pillion_chat::assemble::{Assembler, Completion, ToolCall, Usage};
use pillion_chat::call::Api;
use pillion_chat::reply::Head;
use serde_json::{Value, json};

pub fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn delta(delta: Value) -> Value {
    json!({"id": "c1", "choices": [{"index": 0, "delta": delta}]})
}

/// The events of a reply that says "Grüße", calls `add` and costs 10 and 5 tokens.
pub fn events(api: Api) -> Vec<Value> {
    let call = |part: Value| delta(json!({"tool_calls": [part]}));
    let block = |index: u8, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let start = |index: u8, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let item = |index: u8, item: Value| json!({"type": "response.output_item.done", "output_index": index, "item": item});
    match api {
        Api::Chat => vec![
            delta(json!({"role": "assistant", "content": "Grü"})),
            delta(json!({"content": "ße", "tool_calls": null})),
            call(
                json!({"index": 0, "id": "t1", "function": {"name": "add", "arguments": "{\"a\""}}),
            ),
            call(json!({"index": 0, "id": "", "function": {"name": null, "arguments": ":1}"}})),
            json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}], "error": null}),
            json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}),
        ],
        Api::Messages => vec![
            json!({"type": "message_start", "message": {"content": [],
                "usage": {"input_tokens": 4, "cache_creation_input_tokens": 6, "output_tokens": 1}}}),
            start(0, json!({"type": "text", "text": ""})),
            block(0, json!({"text": "Grü"})),
            json!({"type": "ping"}),
            block(0, json!({"text": "ße"})),
            start(1, json!({"type": "tool_use", "id": "t1", "name": "add", "input": {}})),
            block(1, json!({"partial_json": "{\"a\""})),
            block(1, json!({"partial_json": ":1}"})),
            json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"},
                "usage": {"input_tokens": null, "output_tokens": 5}}),
            json!({"type": "message_stop"}),
        ],
        Api::Responses => vec![
            json!({"type": "response.created", "response": {"output": [], "error": null}}),
            json!({"type": "response.output_text.delta", "output_index": 0, "delta": "Grü"}),
            json!({"type": "response.output_text.delta", "output_index": 0, "delta": "ße"}),
            item(0, json!({"type": "message", "content": [{"text": "Grüße"}]})),
            item(
                1,
                json!({"type": "function_call", "call_id": "t1", "name": "add",
                "arguments": "{\"a\":1}"}),
            ),
            json!({"type": "response.completed", "response": {"status": "completed", "output": [],
                "usage": {"input_tokens": 10, "output_tokens": 5}}}),
        ],
    }
}

fn fold(api: Api, head: &Head, body: &[u8], size: usize) -> (String, Completion) {
    let mut assembler = Assembler::new(api, head);
    let told = body.chunks(size).map(|part| assembler.push(Bytes::copy_from_slice(part))).collect();
    (told, assembler.finish())
}

fn read(api: Api, body: &str) -> Completion {
    fold(api, &Head::default(), body.as_bytes(), usize::MAX).1
}

#[test]
fn a_stream_folds_the_same_however_it_is_split() {
    for api in Api::ALL {
        let clean = sse(&events(api));
        let odd = format!("\u{feff}: hello\r\n\r\n{}", clean.replace('\n', "\r\n").trim_end());
        for (body, size) in [(&clean, 1), (&clean, 7), (&clean, 9999), (&odd, 1), (&odd, 9999)] {
            let (told, completion) = fold(api, &Head::default(), body.as_bytes(), size);
            assert_eq!(completion.failure, None, "{api:?}");
            assert_eq!((told.as_str(), completion.text.as_str()), ("Grüße", "Grüße"));
            let call =
                ToolCall { id: "t1".into(), name: "add".into(), arguments: "{\"a\":1}".into() };
            assert_eq!(completion.tool_calls, [call]);
            let usage = Usage { input_tokens: 10, output_tokens: 5, cached_tokens: None };
            assert_eq!(completion.usage, Some(usage));
            assert_eq!(read(api, &completion.body.to_string()), completion);
        }
    }
}

#[test]
fn a_cut_stream_fails_and_keeps_its_text() {
    for api in Api::ALL {
        let whole = sse(&events(api));
        let completion = read(api, &whole[..whole.find("ße").unwrap()]);
        assert_eq!(completion.text, "Grü");
        assert!(completion.failure.unwrap().message.contains("ended before"), "{api:?}");
    }
}

#[test]
fn an_error_or_bad_data_after_status_200_fails() {
    let faults = [
        (r#"{"error":{"message":"overloaded"}}"#, "overloaded"),
        (r#"{"type":"error","message":"overloaded"}"#, "overloaded"),
        ("{oops", "malformed"),
        ("7", "malformed"),
    ];
    for api in Api::ALL {
        for (data, why) in faults {
            let completion = read(api, &format!("data: {data}\n\n{}", sse(&events(api))));
            assert!(completion.failure.unwrap().message.contains(why), "{api:?} {data}");
            assert_eq!(completion.text, "Grüße");
        }
        for body in ["", "<html>", "{}", "[1]", "{"] {
            assert!(read(api, body).failure.is_some(), "{api:?} {body}");
        }
    }
    let failed = json!({"type": "response.failed", "response": {"error": {"message": "quota"}}});
    assert!(read(Api::Responses, &sse(&[failed])).failure.unwrap().message.contains("quota"));
}

#[test]
fn absent_usage_is_unknown() {
    let completion =
        read(Api::Chat, &(sse(&[delta(json!({"content": "a"}))]) + "data: [DONE]\n\n"));
    assert_eq!((completion.usage, completion.failure), (None, None));
}

#[test]
fn tool_calls_that_share_an_index_stay_apart() {
    let call = |id: &str| {
        let call = json!({"index": 0, "id": id, "function": {"name": "f", "arguments": "{}"}});
        delta(json!({"tool_calls": [call]}))
    };
    let calls = read(Api::Chat, &sse(&[call("a"), call("b")])).tool_calls;
    let seen: Vec<_> = calls.iter().map(|call| (&*call.id, &*call.arguments)).collect();
    assert_eq!(seen, [("a", "{}"), ("b", "{}")]);
}

#[test]
fn a_block_that_is_withdrawn_is_no_call() {
    let mut events = events(Api::Messages);
    events.insert(7, json!({"type": "content_block_stop", "index": 1, "incomplete": true}));
    events.remove(8);
    let completion = read(Api::Messages, &sse(&events));
    assert_eq!((&*completion.text, completion.tool_calls), ("Grüße", vec![]));
}

#[test]
fn a_compressed_stream_is_read() {
    let mut head = Head::default();
    head.headers.insert("content-encoding", "GZip".parse().unwrap());
    let body = sse(&events(Api::Chat));
    assert_eq!(fold(Api::Chat, &head, &gzip(body.as_bytes()), 9).1, read(Api::Chat, &body));
}

#[test]
fn a_provider_error_keeps_its_status() {
    let head = Head::new(StatusCode::TOO_MANY_REQUESTS, "text/plain");
    let failure = fold(Api::Chat, &head, b"slow down", 3).1.failure.unwrap();
    assert!(failure.retryable && failure.message.contains("slow down"));
    assert_eq!(failure.cause.unwrap()["status"], 429);
}

#[test]
fn a_field_of_the_wrong_type_loses_no_other_event() {
    fn pointers(value: &Value, at: &str) -> Vec<String> {
        let children: Vec<(String, &Value)> = match value {
            Value::Object(map) => map.iter().map(|(k, v)| (format!("{at}/{k}"), v)).collect(),
            Value::Array(list) => list.iter().take(1).map(|v| (format!("{at}/0"), v)).collect(),
            _ => Vec::new(),
        };
        children.into_iter().flat_map(|(at, v)| pointers(v, &at).into_iter().chain([at])).collect()
    }
    for api in Api::ALL {
        let good = events(api);
        for (place, event) in good.iter().enumerate() {
            for pointer in pointers(event, "") {
                for wrong in [json!(null), json!(u64::MAX), json!("x"), json!([[]]), json!({})] {
                    let mut bad = good.clone();
                    *bad[place].pointer_mut(&pointer).unwrap() = wrong;
                    let (told, _) = fold(api, &Head::default(), sse(&bad).as_bytes(), 9999);
                    assert!(told.contains("Grü") || told.contains("ße"), "{api:?} {pointer}");
                }
            }
        }
    }
}
