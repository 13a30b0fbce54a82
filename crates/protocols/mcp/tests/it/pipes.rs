//! The server over pipes, by way of the sample shop.

use serde_json::{Value, json};

use crate::support::*;

/// What the shop answers to `lines`, by id.
async fn converse(lines: &[String]) -> Vec<Value> {
    let mut output = Vec::new();
    soon(pillion_mcp::sample::serve(lines.join("\r\n").as_bytes(), &mut output)).await.unwrap();
    let answers = str::from_utf8(&output).unwrap().lines().map(serde_json::from_str);
    let mut answers: Vec<Value> = answers.map(Result::unwrap).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    answers
}

fn call(id: u64, name: &str, arguments: Value) -> String {
    let params = json!({"name": name, "arguments": arguments});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).to_string()
}

#[tokio::test]
async fn a_wrong_order_id_gets_advice_and_an_order_is_refunded_once() {
    let order = json!({"order_id": "ORD-1001"});
    let answers = converse(&[
        call(1, "lookup_order", json!({"order_id": "1001"})),
        call(2, "lookup_order", order.clone()),
        call(3, "refund_order", order.clone()),
        call(4, "refund_order", order),
    ])
    .await;
    let failed: Vec<_> = answers.iter().map(|answer| answer["result"]["isError"] == true).collect();
    assert_eq!(failed, [true, false, false, true]);
    assert!(answers[0].to_string().contains("as in ORD-1001"));
    assert_eq!(answers[1]["result"]["structuredContent"]["status"], "delivered");
}

#[tokio::test]
async fn a_bad_line_is_answered_and_the_next_is_served() {
    let answers = converse(&[
        notification("notifications/initialized", json!({})).to_string(),
        "not JSON".into(),
        String::new(),
        call(1, "echo", json!({"text": "two\nlines"})),
    ])
    .await;
    assert_eq!((answers.len(), &answers[0]["error"]["code"]), (2, &json!(-32700)));
    assert_eq!(answers[1]["result"]["content"], text("two\nlines")["content"]);
}

#[tokio::test]
async fn a_cancelled_call_gets_no_answer() {
    let cancel = notification("notifications/cancelled", json!({"requestId": 1})).to_string();
    let echo = |id| call(id, "echo", json!({"text": "a"}));
    let answers = converse(&[echo(1), cancel, echo(2)]).await;
    assert_eq!((answers.len(), &answers[0]["id"]), (1, &json!(2)));
}
