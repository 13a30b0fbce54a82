use pillion_eval::evidence::Channel;

use super::*;

async fn project(format: &str, items: Value) -> Evidence {
    let rig = Rig::new().await;
    assert_eq!(code(rig.report(format, json!({"items": items})).await), "200 ok");
    let evidence = rig.ended().await;
    assert_eq!(evidence.unseen, [""; 0]);
    evidence.bounded()
}

#[tokio::test]
async fn langgraph_chunks_in_every_wrapping() {
    let says = |text: &str| json!({"n": {"messages": [{"type": "ai", "content": text}]}});
    let chunks = json!([
        says("bare"),
        {"type": "updates", "ns": [], "data": says("wrapped")},
        [["sub:1"], says("subgraph")],
        ["updates", says("mode")],
        [[], "updates", says("both")],
        ["values", says("no")],
        {"type": "custom", "data": says("no")},
        {"n": [says("listed")["n"]], "other": null, "__interrupt__": [{"value": "?"}]},
        7,
    ]);
    let evidence = project("langgraph", chunks).await;
    let expected = ["bare", "wrapped", "subgraph", "mode", "both", "listed"];
    assert_eq!(outline(&evidence), expected.map(|text| format!("message assistant {text}")));
    assert_eq!(evidence.events[2].attributes["namespace"], json!(["sub:1"]));
    assert_eq!(
        (&*evidence.events[0].source, &evidence.events[0].attributes["node"]),
        ("langgraph", &json!("n"))
    );
}

#[tokio::test]
async fn langgraph_messages_in_every_form() {
    let asks = |message: &str, order: u8| {
        let calls = json!([{"id": "c", "name": "find", "args": {"order": order}}]);
        json!({"type": "ai", "id": message, "content": "", "tool_calls": calls})
    };
    let blocks = json!(["a", {"type": "text", "text": "b"}, {"type": "image", "text": "x"}]);
    let function = json!({"name": "pay", "arguments": r#"{"sum":2}"#});
    let messages = json!([
        ["system", "Be kind."],
        {"role": "user", "content": "Hi", "id": "m0"},
        asks("m1", 7),
        {"type": "tool", "id": "m2", "tool_call_id": "c", "content": r#"{"ok":true}"#},
        // A parent graph repeats its subgraph's messages, and a model may reuse a call id.
        {"role": "user", "content": "Hi", "id": "m0"},
        asks("m1", 7),
        asks("m3", 7),
        {"type": "tool", "id": "m2", "tool_call_id": "c", "content": r#"{"ok":true}"#},
        {"type": "tool", "data": {"tool_call_id": "c", "content": "no", "status": "error"}},
        {"role": "assistant", "tool_calls": [{"id": "d", "type": "function", "function": function}]},
        {"lc": 1, "type": "constructor", "id": ["langchain", "AIMessage"], "kwargs": {"content": blocks}},
        {"type": "remove", "id": "m0"},
    ]);
    let expected = [
        "message system Be kind.",
        "message user Hi",
        r#"tool.call c find {"order":7}"#,
        r#"tool.result c find {"ok":true} false success"#,
        r#"tool.call c#1 find {"order":7}"#,
        "tool.result c#1 find no true error",
        r#"tool.call d pay {"sum":2}"#,
        "message assistant ab",
    ];
    let found = outline(&project("langgraph", json!([{"n": {"messages": messages}}])).await);
    assert_eq!(found, expected);
}

#[tokio::test]
async fn codex_notifications() {
    let note = |method: &str, params: Value| json!({"method": method, "params": params});
    let done = |item: Value| note("item/completed", json!({"item": item}));
    let delta = |text: &str| note("item/agentMessage/delta", json!({"itemId": "m", "delta": text}));
    let mcp = json!({"type": "mcpToolCall", "id": "t", "server": "shop", "tool": "find",
        "arguments": {"order": 7}, "status": "failed", "error": {"message": "no"}});
    let notifications = json!([
        {"id": 1, "result": {}},
        note("thread/started", json!({"thread": {"id": "th"}})),
        note("item/started", json!({"item": mcp})),
        done(mcp),
        done(json!({"type": "webSearch", "id": "w", "query": "rust"})),
        done(json!({"type": "collabAgentToolCall", "id": "s", "tool": "spawnAgent", "prompt": "go"})),
        note("item/started", json!({"item": {"type": "commandExecution", "id": "z", "command": "rm a"}})),
        note("item/started", json!({"item": {"type": "commandExecution", "id": "x", "command": "ls"}})),
        done(json!({"type": "commandExecution", "id": "x", "command": "ls", "exitCode": 2})),
        done(json!({"type": "commandExecution", "id": "y"})),
        done(json!({"type": "fileChange", "id": "f", "changes": [{"path": "a"}], "status": "completed"})),
        delta("Do"), delta(""), note("token/count", json!({})), delta("ne."),
        done(json!({"type": "agentMessage", "id": "m", "text": "Done."})),
        note("error", json!({"error": {"message": "quota"}})),
        note("turn/completed", json!({"turn": {"id": "tu", "status": "failed"}})),
    ]);
    let evidence = project("codex", notifications).await;
    let expected = [
        "lifecycle thread.started",
        r#"tool.call t find {"order":7}"#,
        r#"tool.result t find null true failed {"message":"no"}"#,
        r#"tool.call w web_search {"query":"rust"}"#,
        "tool.result w web_search null false",
        r#"tool.call s spawnAgent {"prompt":"go"}"#,
        "tool.result s spawnAgent null false",
        "command.result rm a -1  inProgress",
        "command.result ls 2 ",
        "command.result unknown -1 ",
        r#"file.change a [{"path":"a"}] completed"#,
        "message.delta assistant Done.",
        "message assistant Done.",
        "run.error quota",
        "lifecycle turn.completed failed",
    ];
    assert_eq!(outline(&evidence), expected);
    assert_eq!(evidence.events[1].attributes["server"], "shop");
    assert_eq!(evidence.observed_channels, [Channel::Files, Channel::Messages, Channel::Tools]);
}
