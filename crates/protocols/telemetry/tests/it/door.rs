use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::rig::*;

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn token_decides_the_project() {
    let node = Node::start().await;
    let body = request(&[span(1, 0, [0, 1], chat(3, 4))]);
    let tokens = [
        ("", 401),
        ("token-of-ray", 403),
        ("token-of-two", 403),
        ("token-of-lee", 200),
        (WRITER, 200),
    ];
    for (token, status) in tokens {
        assert_eq!(node.post(token).json(&body).send().await.unwrap().status(), status, "{token}");
    }
    let mut runs: Vec<_> =
        node.runs().await.into_iter().map(|run| (run.project, run.model_calls)).collect();
    runs.sort();
    assert_eq!(runs, [("lab".into(), 1), ("shop".into(), 1)]);
}

#[tokio::test]
async fn header_names_the_run() {
    let node = Node::start().await;
    let body = request(&[span(1, 0, [0, 1], chat(3, 4))]);
    node.post(WRITER).header("x-run-id", "r7").json(&body).send().await.unwrap();
    assert_eq!(node.only_run().await.run.id, "r7");
}

#[tokio::test]
async fn gzip_is_read_within_the_limit() {
    let node = Node::start().await;
    let send = async |body: Vec<u8>| {
        let post = node.post(WRITER).header("content-type", "Application/JSON; charset=utf-8");
        post.header("content-encoding", "gzip").body(body).send().await.unwrap().status()
    };
    let body = gzip(request(&[span(1, 0, [0, 1], chat(3, 4))]).to_string().as_bytes());
    assert_eq!(send(body[..body.len() / 2].into()).await, 400);
    assert_eq!(send(gzip(&[b' '; 1 << 20]).repeat(33)).await, 413);
    assert_eq!(send(body).await, 200);
    assert_eq!(node.only_run().await.run.total_tokens, Some(7));
}

#[tokio::test]
async fn refusal_names_its_cause_in_the_encoding_of_the_request() {
    let node = Node::start().await;
    for (kind, body, status, reply, says) in [
        ("application/x-protobuf", "\n\x7fshort", 400, "application/x-protobuf", "not an OTLP"),
        ("application/json", r#"{"resourceSpans": 1}"#, 400, "application/json", "line 1"),
        ("application/grpc", "", 415, "application/json", "not gRPC"),
        ("application/x-protobuf", "", 200, "application/x-protobuf", ""),
    ] {
        let response =
            node.post(WRITER).header("content-type", kind).body(body).send().await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["content-type"], reply);
        assert!(response.text().await.unwrap().contains(says), "{kind}");
    }
}

#[tokio::test]
async fn bad_span_is_refused_alone() {
    let node = Node::start().await;
    let bad = |change| with(span(2, 1, [0, 1], chat(1, 1)), change);
    let spans = [
        bad(json!({"spanId": "00"})),
        bad(json!({"endTimeUnixNano": 0})),
        span(3, 1, [0, 1], chat(3, 4)),
    ];
    let response = node.post(WRITER).json(&request(&spans)).send().await.unwrap();
    let reply: Value = response.json().await.unwrap();
    assert_eq!(reply["partialSuccess"]["rejectedSpans"], "2");
    assert_eq!(node.only_run().await.run.total_tokens, Some(7));
}

#[tokio::test]
async fn json_is_read_as_other_writers_write_it() {
    let node = Node::start().await;
    let mut odd = span(1, 0, [0, 1], tool("sh"));
    let deep = format!("{}{}", "[".repeat(110), "]".repeat(110));
    odd["attributes"].as_array_mut().unwrap().extend([
        json!({"key": "empty", "value": {}}),
        json!({"key": "new", "value": {"futureValue": [1]}}),
        json!({"key": "ratio", "value": {"doubleValue": "NaN"}}),
        json!({"key": "gen_ai.tool.call.arguments", "value": {"stringValue": deep}}),
    ]);
    let status = json!({"code": "STATUS_CODE_ERROR", "message": "no such file"});
    let change = json!({"traceId": TRACE.to_uppercase(), "kind": "SPAN_KIND_CLIENT", "events": null, "status": status, "x": 1});
    node.send(&[with(odd, change)]).await;
    let run = node.only_run().await;
    assert_eq!((&*run.run.id, run.run.status.as_str()), (TRACE, "failed"));
    assert_eq!(run.steps[0].error.as_deref(), Some("no such file"));
}

#[tokio::test]
async fn a_value_cut_within_a_character_spoils_nothing() {
    let cut = span(1, 0, [0, 1], with(tool("sh"), json!({"gen_ai.tool.call.result": "ok CUT"})));
    let json = request(&[with(cut, json!({"startTimeUnixNano": 1.767_225_6e18}))]).to_string();
    let field = |tag: u8, body: &[u8]| [&[tag << 3 | 2, body.len() as u8], body].concat();
    let pair = |key: &[u8], text| field(9, &[field(1, key), field(2, &field(1, text))].concat());
    let span = [
        [field(1, &[7; 16]), field(2, &[7; 8])].concat(),
        [0x39, 0x41].map(|tag| [tag, 0, 0, 0, 0, 0, 0, 0, 24]).concat(),
        pair(b"ai.operationId", b"toolCall"),
        pair(b"output.value", b"ok \xf0\x9f"),
    ];
    for (kind, body) in [
        ("application/json", json.replace("CUT", r"\ud83d").into_bytes()),
        ("application/x-protobuf", field(1, &field(2, &field(2, &span.concat())))),
    ] {
        let node = Node::start().await;
        node.post(WRITER).header("content-type", kind).body(body).send().await.unwrap();
        assert!(node.only_run().await.steps[0].result_text().unwrap().starts_with("ok \u{fffd}"));
    }
}

#[tokio::test]
async fn trace_without_genai_leaves_nothing() {
    let node = Node::start().await;
    node.send(&[span(2, 1, [0, 1], json!({"db.system": "sqlite"})), span(1, 0, [0, 2], json!({}))])
        .await;
    assert_eq!(node.runs().await, []);
}
