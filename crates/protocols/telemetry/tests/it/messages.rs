use serde_json::{Value, json};

use crate::rig::*;

/// The data of the start and of the end that a model's span becomes.
async fn read(more: Value, events: &[(&str, Value)]) -> [Value; 2] {
    let node = Node::start().await;
    let event =
        |(name, of): &(&str, Value)| json!({"name": name, "attributes": attributes(of.clone())});
    let events = json!({"events": events.iter().map(event).collect::<Value>()});
    node.send(&[with(span(1, 0, [0, 1], with(chat(3, 4), more)), events)]).await;
    let run = node.only_run().await;
    ["model.started", "model.completed"].map(|kind| data(&run, kind))
}

#[tokio::test]
async fn every_layout_gives_the_same_messages() {
    let arguments = r#"{"id":7}"#;
    let call = json!({"id": "c1", "type": "function", "function": {"name": "look", "arguments": arguments}});
    let parts = json!({
        "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": "Order 7?"}]}],
        "gen_ai.output.messages": [{"role": "assistant", "parts": [
            {"type": "text", "content": "Wait."},
            {"type": "tool_call", "id": "c1", "name": "look", "arguments": {"id": 7}},
        ]}],
    });
    let numbered = json!({
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Order 7?",
        "gen_ai.completion.0.content": "Wait.",
        "gen_ai.completion.0.tool_calls.0.id": "c1",
        "gen_ai.completion.0.tool_calls.0.name": "look",
        "gen_ai.completion.0.tool_calls.0.arguments": arguments,
    });
    let open_inference = json!({
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.text": "Order 7?",
        "llm.output_messages.0.message.content": "Wait.",
        "llm.output_messages.0.message.tool_calls.0.tool_call.id": "c1",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "look",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": arguments,
    });
    let ai_sdk = json!({
        "ai.prompt.messages": [{"role": "user", "content": [{"type": "text", "text": "Order 7?"}]}],
        "ai.response.text": "Wait.",
        "ai.response.toolCalls": [{"toolCallId": "c1", "toolName": "look", "args": arguments}],
    });
    let said = json!({"content": "Wait.", "tool_calls": [call]});
    let one_each = [
        ("gen_ai.user.message", json!({"content": "Order 7?"})),
        ("gen_ai.choice", json!({"message": said})),
    ];
    let oldest = [
        (
            "gen_ai.content.prompt",
            json!({"gen_ai.prompt": [{"role": "user", "content": "Order 7?"}]}),
        ),
        ("gen_ai.content.completion", json!({"gen_ai.completion": [said]})),
    ];
    let details = [("gen_ai.client.inference.operation.details", parts.clone())];

    let in_attributes =
        [parts.clone(), numbered, open_inference, ai_sdk].map(|more| (more, &[][..]));
    let in_events = [&one_each[..], &oldest, &details].map(|events| (json!({}), events));
    for (more, events) in in_attributes.into_iter().chain(in_events).chain([(parts, &one_each[..])])
    {
        let [begin, end] = read(more, events).await;
        assert_eq!(begin["input"], json!([{"role": "user", "content": "Order 7?"}]));
        assert_eq!(end["content"], "Wait.");
        assert_eq!(
            end["tool_calls"],
            json!([{"id": "c1", "name": "look", "arguments": {"id": 7}}])
        );
        assert!(begin["input_status"].is_null() && end["output_status"].is_null());
    }
}

#[tokio::test]
async fn without_messages_they_are_unavailable() {
    let emptied = [("gen_ai.user.message", json!({})), ("gen_ai.choice", json!({"message": {}}))];
    for events in [&[][..], &emptied] {
        let [begin, end] = read(json!({}), events).await;
        assert_eq!([&begin["input_status"], &end["output_status"]], ["unavailable"; 2]);
        assert!(end["content"].is_null() && end["tool_call_count"].is_null());
    }
}

#[tokio::test]
async fn secret_in_a_message_is_not_stored() {
    let key = format!("sk-{}", "a1B2".repeat(8));
    let [begin, _] = read(json!({"gen_ai.prompt": format!("Use {key}")}), &[]).await;
    assert_eq!(begin["prompt"], "Use <redacted:openai_key>");
}
