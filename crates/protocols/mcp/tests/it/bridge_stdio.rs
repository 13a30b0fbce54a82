use std::time::Duration;

use pillion_bus::Request;
use pillion_wire::{Code, Payload, RunId};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn context_reaches_the_tool_and_its_result_comes_back() {
    let (node, mut script) = Script::serving(json!([tool("t")])).await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";
    let pretty = Payload::parse("{\r\n \"n\": 1\n}").unwrap();
    let mut request = Request::new(pretty).session("s1").run(RunId::new("r1").unwrap());
    request.envelope.traceparent = Some(trace.into());
    let call = node.call("s.t", request);
    let asked = script.answer("tools/call", text("ok")).await;
    let meta = json!({
        "progressToken": asked["id"], "session_id": "s1", "traceparent": trace, "agent/run_id": "r1",
    });
    assert_eq!(asked["params"], json!({"name": "t", "arguments": {"n": 1}, "_meta": meta}));
    let expected = json!({"content": [{"type": "text", "text": "ok"}], "text": "ok"});
    assert_eq!(call.await.unwrap().unwrap(), expected);
}

#[tokio::test]
async fn every_kind_of_content_is_kept() {
    let (node, mut script) = Script::serving(json!([tool("t")])).await;
    let call = node.call("s.t", Payload::default());
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AA=="});
    let resource = json!({"type": "resource", "resource": {"uri": "a:b", "text": "c"}});
    let audio = json!({"type": "audio", "mimeType": "audio/wav", "data": "AA=="});
    let result = json!({"content": [image, resource, audio], "structuredContent": {"a": 1}, "_meta": {"b": 2}});
    assert_eq!(script.answer("tools/call", result).await["params"]["arguments"], json!({}));
    let content = json!([image, resource, {"type": "audio", "data": audio}]);
    let expected = json!({"content": content, "structuredContent": {"a": 1}, "meta": {"b": 2}});
    assert_eq!(call.await.unwrap().unwrap(), expected);
}

#[tokio::test]
async fn failures_say_whose_they_are() {
    let schema = json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let (node, mut script) = Script::serving(json!([{"name": "t", "inputSchema": schema}])).await;
    for (arguments, said) in [
        (json!({"n": "x"}), "`n` is not of type"),
        (json!({}), "\"n\" is a required"),
        (json!([]), "object"),
    ] {
        let error = node.call("s.t", arguments).await.unwrap().unwrap_err();
        assert!(error.message.contains(said), "{error}");
        assert_eq!(
            (error.code, &error.cause.unwrap()["source"]),
            (Code::InvalidRequest, &json!("caller"))
        );
    }

    let call = node.call("s.t", json!({"n": 1}));
    let failed = json!({"isError": true, "content": [{"type": "text", "text": "é".repeat(600)}]});
    script.answer("tools/call", failed.clone()).await;
    let error = call.await.unwrap().unwrap_err();
    assert_eq!((error.code, error.message), (Code::InvalidRequest, "é".repeat(500)));
    assert_eq!(json!(error.cause), json!({"source": "tool", "result": failed}));

    for (rpc, code) in [
        (-32602, Code::InvalidRequest),
        (-32601, Code::AgentUnavailable),
        (-32600, Code::AgentUnavailable),
        (-32603, Code::TransportFailure),
    ] {
        let call = node.call("s.t", json!({"n": 1}));
        let asked = script.expect("tools/call").await;
        script.send(refusal(&asked, rpc)).await;
        let error = call.await.unwrap().unwrap_err();
        assert_eq!((error.code, &error.cause.unwrap()["source"]), (code, &json!("server")));
    }
}

#[tokio::test]
async fn odd_names_and_schemas_lose_no_tool() {
    let remote = json!({"name": "remote", "inputSchema": {"$ref": "http://127.0.0.1:1/schema"}});
    let broken = json!({"name": "broken", "inputSchema": {"type": 7}});
    let (node, mut script) =
        Script::serving(json!([remote, broken, tool("a b"), tool("a b"), {}])).await;
    let targets = node.targets();
    assert_eq!(targets.len(), 3);
    for (target, name) in targets.iter().zip(["a b", "broken", "remote"]) {
        let call = node.call(target, json!({}));
        assert_eq!(script.answer("tools/call", text("ok")).await["params"]["name"], name);
        call.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn an_empty_cursor_is_followed_even_though_some_servers_mean_the_end() {
    for (next, targets) in
        [(Some("b"), &["s.a", "s.b"][..]), (Some("a"), &["s.a"]), (None, &["s.a"])]
    {
        let (node, mut script) = (Node::new(), Script::new());
        let page = |name| json!({"tools": [tool(name)], "nextCursor": ""});
        let (started, ()) = tokio::join!(node.add("s", script.config.clone()), async {
            script.greet().await;
            script.answer("tools/list", page("a")).await;
            let asked = script.expect("tools/list").await;
            assert_eq!(asked["params"]["cursor"], "");
            script
                .send(next.map_or(refusal(&asked, -32602), |name| answer(&asked, page(name))))
                .await;
        });
        started.unwrap();
        assert_eq!(node.targets(), targets);
    }
}

#[tokio::test]
async fn every_page_is_read_and_a_stuck_cursor_is_an_error() {
    for last_cursor in [Value::Null, json!("2")] {
        let (node, mut script) = (Node::new(), Script::new());
        let (started, ()) = tokio::join!(node.add("s", script.config.clone()), async {
            script.greet().await;
            script.answer("tools/list", json!({"tools": [tool("a")], "nextCursor": "2"})).await;
            let page = json!({"tools": [tool("b")], "nextCursor": last_cursor});
            assert_eq!(script.answer("tools/list", page).await["params"]["cursor"], "2");
        });
        started.unwrap();
        match last_cursor {
            Value::Null => assert_eq!(node.targets(), ["s.a", "s.b"]),
            _ => assert!(node.last_error().contains("never advances"), "{}", node.last_error()),
        }
    }
}

#[tokio::test]
async fn calls_overlap_and_chatter_is_skipped() {
    let (node, mut script) = Script::serving(json!([tool("t")])).await;
    let slow = node.call("s.t", json!({}));
    let first = script.expect("tools/call").await;
    script.send(format!("debug: {}\r\n\n{{\"level\":30}}", answer(&first, text("wrong")))).await;
    let quick = node.call("s.t", json!({}));
    script.answer("tools/call", text("quick")).await;
    assert_eq!(quick.await.unwrap().unwrap()["text"], "quick");
    script.send(answer(&first, text("slow"))).await;
    assert_eq!(slow.await.unwrap().unwrap()["text"], "slow");
}

#[tokio::test]
async fn progress_becomes_deltas_and_leaving_cancels() {
    let (node, mut script) = Script::serving(json!([tool("t")])).await;
    let mut frames = node.bus.stream("s.t", json!({})).await.unwrap();
    let asked = script.expect("tools/call").await;
    let token = &asked["params"]["_meta"]["progressToken"];
    let progress = json!({"progressToken": token, "progress": 1, "total": 2, "message": "half"});
    script.send(notification("notifications/progress", progress)).await;
    let delta: Value = frames.next().await.unwrap().payload.decode().unwrap();
    assert_eq!(delta, json!({"delta": "half", "data": {"progress": 1, "total": 2}}));
    drop(frames);
    assert_eq!(script.expect("notifications/cancelled").await["params"]["requestId"], asked["id"]);
}

#[tokio::test]
async fn a_timeout_cancels() {
    let (node, mut script) = Script::serving(json!([tool("t")])).await;
    let call = node.call("s.t", Request::new(json!({})).timeout(Duration::from_millis(20)));
    assert_eq!(call.await.unwrap().unwrap_err().code, Code::AgentTimeout);
    let asked = script.expect("tools/call").await;
    assert_eq!(script.expect("notifications/cancelled").await["params"]["requestId"], asked["id"]);
}

#[tokio::test]
async fn a_changed_list_changes_the_targets() {
    let (node, mut script) = Script::serving(json!([tool("kept"), tool("old")])).await;
    script.send(notification("notifications/tools/list_changed", json!({}))).await;
    script.answer("tools/list", json!({"tools": [tool("kept"), tool("new")]})).await;
    until(|| node.targets() == ["s.kept", "s.new"]).await;
}

#[tokio::test]
async fn the_servers_own_requests_are_answered() {
    let (_node, mut script) = Script::serving(json!([])).await;
    for (method, pointer, expected) in [
        ("ping", "/result", json!({})),
        ("roots/list", "/result", json!({"roots": []})),
        ("sampling/createMessage", "/error/code", json!(-32601)),
    ] {
        script.send(json!({"jsonrpc": "2.0", "id": "x", "method": method})).await;
        let reply = script.next().await;
        assert_eq!((&reply["id"], reply.pointer(pointer)), (&json!("x"), Some(&expected)));
    }
}

#[tokio::test]
async fn an_unreadable_answer_fails_only_its_call() {
    let (node, mut script) = Script::serving(json!([tool("t")])).await;
    let huge = format!(
        r#"{{"content":[{{"id":999,"text":"{}"}}]}}"#,
        "x".repeat(pillion_mcp::MAX_MESSAGE)
    );
    let deep = "[".repeat(200) + &"]".repeat(200);
    for (line, said) in [
        (format!(r#"{{"result":{huge},"jsonrpc":"2.0","id":ID}}"#), "bytes"),
        (format!(r#"{{"jsonrpc": "2.0", "id": ID, "result": {deep}}}"#), "deeper"),
        (r#"{"jsonrpc":"2.0","id":ID,"result":{"n":NaN}}"#.into(), "not JSON"),
    ] {
        let call = node.call("s.t", json!({}));
        let id = script.expect("tools/call").await["id"].to_string();
        script.send(line.replace("ID", &id)).await;
        let error = call.await.unwrap().unwrap_err();
        assert!(error.code == Code::TransportFailure && error.message.contains(said), "{error}");
    }
}

#[tokio::test]
async fn a_server_without_a_handshake_is_spoken_to_statelessly() {
    let (node, mut script) = (Node::new(), Script::new());
    let (started, ()) = tokio::join!(node.add("s", script.config.clone()), async {
        script.answer("server/discover", json!({"supportedVersions": ["2026-07-28"]})).await;
        script.answer("tools/list", json!({"tools": [tool("t")]})).await;
    });
    started.unwrap();
    let call = node.call("s.t", json!({}));
    let wants = json!({"r": {"method": "roots/list"}});
    let pause =
        json!({"resultType": "input_required", "requestState": "s", "inputRequests": wants});
    script.answer("tools/call", pause).await;
    let again = &script.answer("tools/call", text("ok")).await["params"];
    assert_eq!(again["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
    assert_eq!(again["requestState"], "s");
    assert_eq!(again["inputResponses"], json!({"r": {"roots": []}}));
    assert_eq!(call.await.unwrap().unwrap()["text"], "ok");
}

#[tokio::test]
async fn a_server_that_ignores_an_unknown_first_message_gets_the_handshake() {
    let (node, mut script) = (Node::new(), Script::new());
    let (started, ()) = tokio::join!(node.add("s", script.config.clone()), async {
        script.expect("server/discover").await;
        script.answer("initialize", greeting()).await;
        script.expect("notifications/initialized").await;
        script.answer("tools/list", json!({"tools": [tool("t")]})).await;
    });
    started.unwrap();
    assert_eq!(node.targets(), ["s.t"]);
}
