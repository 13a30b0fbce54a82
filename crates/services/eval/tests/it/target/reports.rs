use super::*;

fn call(id: &str) -> Value {
    json!({"agent": {"messages": [{"type": "ai", "tool_calls": [{"id": id, "name": "find", "args": {}}]}]}})
}

fn result(id: &str) -> Value {
    json!({"tools": {"messages": [{"type": "tool", "tool_call_id": id, "content": "[1]"}]}})
}

fn delta(text: &str) -> Value {
    json!({"type": "message.delta", "data": {"role": "assistant", "delta": text}})
}

#[tokio::test]
async fn report_goes_on_across_requests_nodes_and_resends() {
    let one = Rig::new().await;
    let other = Rig::with(one.journal.clone(), json!({})).await;
    let again = json!({"n": {"messages": {"role": "assistant", "content": "again"}}});
    let items = [call("a"), again.clone(), again, result("a"), call("a"), result("a")];
    for (rig, from, to) in
        [(&one, 0, 2), (&one, 0, 2), (&other, 1, 3), (&one, 2, 4), (&other, 4, 6)]
    {
        let delivery = json!({"offset": from, "items": items[from..to], "more": true});
        assert_eq!(rig.report("langgraph", delivery).await, (200, json!({"next_offset": to})));
    }
    assert!(one.ended().await.unseen[0].contains("has no end"));
    for rig in [&one, &other] {
        assert_eq!(rig.report("langgraph", json!({"offset": 6, "items": []})).await.0, 200);
    }
    assert_eq!(one.report("langgraph", json!({"items": items})).await.0, 200);
    let expected = [
        "tool.call a find {}",
        "message assistant again",
        "message assistant again",
        "tool.result a find [1] false success",
    ];
    assert_eq!(outline(&one.ended().await.whole), expected);
    let run = one.journal.run(None, "run-1", &Scope::All).await.unwrap().unwrap();
    assert_eq!((run.steps.len(), json!(run.steps[0].provenance)), (1, json!("reported")));
}

#[tokio::test]
async fn wrong_delivery_is_refused_whole() {
    let rig = Rig::new().await;
    rig.report("langgraph", json!({"items": [call("a")]})).await;
    let printed = json!({"n": {"messages": ["content='' additional_kwargs={} tool_calls=[..]"]}});
    for (delivery, expected) in [
        (json!({"items": [call("b")]}), "409 report_conflict"),
        (json!({"offset": 2, "items": [call("b")]}), "409 report_conflict"),
        (json!({"offset": 1, "items": [call("b"), printed]}), "400 invalid_report"),
        (json!({"chunks": []}), "400 invalid_request_schema"),
        (json!({"items": [], "source": "pillion"}), "400 invalid_report"),
    ] {
        assert_eq!(code(rig.report("langgraph", delivery).await), expected);
    }
    let (status, reply) =
        rig.report("events", json!({"items": [delta("a"), {"type": "x", "data": {}}]})).await;
    assert!(status == 400 && reply["error"]["message"].as_str().unwrap().starts_with("items[1]"));
    assert_eq!(outline(&rig.ended().await.whole), ["tool.call a find {}"]);
    let reader = rig.anonymous(Method::POST, "/v1/evidence/run-1/events").bearer_auth(READER);
    assert_eq!(answer(reader).await.0, 403);
}

#[tokio::test]
async fn stream_with_no_messages_vouches_for_nothing() {
    let rig = Rig::new().await;
    rig.report("langgraph", json!({"items": [{"plan": {"steps": ["a"]}}]})).await;
    assert!(rig.ended().await.unseen[0].contains("reported no events"));
}

#[tokio::test]
async fn result_without_its_call_is_kept_and_is_a_gap() {
    let rig = Rig::new().await;
    rig.report("langgraph", json!({"items": [result("a"), result("a")]})).await;
    let evidence = rig.ended().await;
    assert_eq!(evidence.unseen, ["only a result of unknown is known"]);
    assert_eq!(evidence.whole.events.len(), 3);
}

#[tokio::test]
async fn secrets_are_gone_even_if_split_between_requests() {
    let rig = Rig::new().await;
    for (offset, piece) in ["the key is sk-abcdefghij", "klmnopqrstuvwxyz"].iter().enumerate() {
        rig.report("events", json!({"offset": offset, "items": [delta(piece)], "more": true}))
            .await;
    }
    let arguments = json!({"APIKey": "hush", "private_key": "hush", "AWS_SECRET_ACCESS_KEY": "hush",
        "credentials": {"a": "hush"}, "run": "PASSWORD=hush ls", "next_page_token": "p2"});
    let data = json!({"call_id": "a", "name": "find", "arguments": arguments});
    rig.report("events", json!({"offset": 2, "items": [{"type": "tool.call", "data": data}]}))
        .await;

    let document = json!(rig.ended().await.bounded());
    assert_eq!(document["events"][0]["data"]["delta"], "the key is <redacted:openai_key>");
    let arguments = &document["events"][1]["data"]["arguments"];
    assert_eq!([&arguments["APIKey"], &arguments["next_page_token"]], ["[redacted]", "p2"]);
    let stored = json!(rig.journal.run(None, "run-1", &Scope::All).await.unwrap()).to_string();
    assert!(!stored.contains("hush") && !stored.contains("abcdefghij"));
}

#[tokio::test]
async fn deltas_that_another_node_holds_are_marked_as_lost() {
    let one = Rig::new().await;
    let other = Rig::with(one.journal.clone(), json!({})).await;
    one.report("events", json!({"items": [delta("a")], "more": true})).await;
    other.report("events", json!({"offset": 1, "items": [delta("b")]})).await;
    let expected = ["lifecycle deltas.lost", "message.delta assistant b"];
    assert_eq!(outline(&one.ended().await.whole), expected);
}
