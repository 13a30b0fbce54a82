use serde_json::{Value, json};

use crate::{ADMIN, LAB, Node, READER, WRITER, answer};

const EVENTS: &str = "/v1/observations/events";

fn event(id: &str, kind: &str, data: Value) -> Value {
    json!({
        "schema": "temporality.event/1", "event_id": id, "occurred_at": "2026-01-05T10:00:00Z",
        "source": {"id": "bot", "integration": "test"},
        "context": {"project": "shop", "run": "r7"}, "type": kind, "data": data,
    })
}

async fn report(node: &Node, token: &str, events: &[Value]) -> (u16, Value) {
    answer(node.post(EVENTS, token).json(&json!({"events": events}))).await
}

#[tokio::test]
async fn reported_events_read_back() {
    let node = Node::start().await;
    let events = [
        event("bot/r7/1", "run.started", json!({})),
        event("bot/r7/2", "tool.started", json!({"tool": "sh"})),
        event("bot/r7/3", "run.completed", json!({})),
    ];
    assert_eq!(report(&node, WRITER, &events).await.1["accepted"], 3);
    let again = [events[0].clone(), event("bot/r7/2", "changed", json!({}))];
    let (status, body) = report(&node, WRITER, &again).await;
    assert_eq!((status, &body["repeated"]), (207, &json!(1)));

    for (path, pointer, expected) in [
        ("events?run=r7&limit=2&cursor=&order=", "/count", json!(2)),
        ("events/bot/r7/2?", "/event/data/tool", json!("sh")),
        ("events/bot%2Fr7%2F2?project=shop", "/event/type", json!("tool.started")),
        ("runs/state?project=shop&run=r7", "/status", json!("completed")),
        ("runs/compare?project=shop&run1=r7&run2=r8", "/run1/tool_calls", json!(1)),
    ] {
        let (_, body) =
            answer(node.get(&format!("/v1/observations/{path}&token={READER}"), "")).await;
        assert_eq!(body.pointer(pointer), Some(&expected), "{path}: {body}");
    }
}

#[tokio::test]
async fn refusals_have_the_contracts_status_and_shape() {
    let node = Node::start().await;
    let good = json!({"events": [event("1", "note", json!({}))]});
    let post = |body: String| node.post(EVENTS, WRITER).body(body);
    let get = |path: &str, token| node.get(&format!("/v1/observations/{path}"), token);
    let deep = "[".repeat(200) + &"]".repeat(200);
    for (request, expected) in [
        (post("{".into()), 400),
        (post(String::new()), 400),
        (post(good.to_string().replace("\"data\"", "\"extra\"")), 400),
        (post(good.to_string().replace("{}", &format!("{{\"a\":{deep}}}"))), 400),
        (post(good.to_string() + &" ".repeat(1 << 20)), 400),
        (post(r#"{"events":[]}"#.into()), 422),
        (post(good.to_string().replace("note", " ")), 422),
        (node.post(EVENTS, "unknown").json(&good), 401),
        (node.post(EVENTS, READER).json(&good), 403),
        (node.post(EVENTS, LAB).json(&good), 403),
        (get("events?limit=many", READER), 400),
        (get("events?project=shop", LAB), 403),
        (get("events/none", READER), 404),
        (get("runs/state?project=shop&run=", READER), 400),
        (get("runs/compare?project=shop&run1=a&run2=b", LAB), 403),
    ] {
        let (status, body) = answer(request).await;
        assert_eq!(status, expected, "{body}");
        assert!(body["error"].is_string() && body.as_object().unwrap().len() == 1, "{body}");
    }
    assert_eq!(answer(get("events", ADMIN)).await.1["count"], 0);
}

#[tokio::test]
async fn writer_cannot_curate_by_reporting() {
    let node = Node::start().await;
    let data = json!({"knowledge_id": "k", "reason": "wrong"});
    let events = [event("1", "note", json!({})), event("2", "knowledge.invalidated", data)];
    assert_eq!(report(&node, WRITER, &events).await.0, 403);
    assert_eq!(report(&node, ADMIN, &events).await.1["accepted"], 2);
}

#[tokio::test]
async fn call_reads_back_as_the_last_run_of_its_project_only() {
    let node = Node::start().await;
    assert_eq!(answer(node.get("/v1/runs/last", READER)).await.0, 404);
    let reply = node.post("/v1/agents/echo/invoke", WRITER).body(r#"{"say":"hello"}"#);
    let reply = reply.send().await.unwrap();
    let id = reply.headers()["x-run-id"].to_str().unwrap();
    for path in ["/v1/runs/last".to_owned(), format!("/v1/runs/{id}")] {
        let run = answer(node.get(&path, READER)).await.1.to_string();
        assert!(run.contains(id) && run.contains("hello") && run.contains("wren"), "{run}");
        assert_eq!(answer(node.get(&path, LAB)).await.0, 404);
    }
    assert_eq!(answer(node.get("/v1/runs?limit=5", READER)).await.1["count"], 1);
    assert_eq!(answer(node.get("/v1/runs", LAB)).await.1["count"], 0);
}

#[tokio::test]
async fn an_event_reads_back_by_id_exactly_as_it_was_sent() {
    let node = Node::start().await;
    let data = r#"{"cut":"\ud83d","wei":12345678901234567890123,"far":1e999}"#;
    let batch = json!({"events": [event("e", "note", json!("DATA"))]}).to_string();
    let sent = node.post(EVENTS, WRITER).body(batch.replace(r#""DATA""#, data));
    assert_eq!(answer(sent).await.0, 200);
    let read = node.get(&format!("{EVENTS}/e"), READER).send().await.unwrap().text().await.unwrap();
    assert!(read.starts_with(r#"{"event":{"#) && read.contains(data), "{read}");
}

#[tokio::test]
async fn an_empty_body_is_called_empty() {
    let node = Node::start().await;
    let refusal = json!({"error": "the body is empty, and this route takes JSON"});
    assert_eq!(answer(node.post(EVENTS, WRITER)).await, (400, refusal));
}

#[tokio::test]
async fn a_search_gives_each_matching_run_once() {
    let node = Node::start().await;
    let started = |number: usize| {
        let task =
            if number.is_multiple_of(3) { "Refund the Öl order" } else { "Track the order" };
        let mut event = event(&number.to_string(), "run.started", json!({"prompt": task}));
        event["context"]["run"] = format!("r{number}").into();
        event
    };
    report(&node, WRITER, &Vec::from_iter((0..40).map(started))).await;

    let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let path = format!("/v1/runs?q=öl+REFUND&limit=4&cursor={after}");
        let (_, page) = answer(node.get(&path, READER)).await;
        let runs = page["runs"].as_array().unwrap();
        assert!(runs.len() <= 4);
        found.extend(runs.iter().map(|run| run["id"].clone()));
        cursor = page["next_cursor"].as_str().filter(|next| !next.is_empty()).map(Into::into);
    }
    assert_eq!(found, Vec::from_iter((0..40).step_by(3).rev().map(|n| format!("r{n}"))));
    assert_eq!(answer(node.get("/v1/runs?q=refund", LAB)).await.1["count"], 0);
    assert_eq!(answer(node.get("/v1/runs?q=refund&limit=0", READER)).await.0, 400);
}
