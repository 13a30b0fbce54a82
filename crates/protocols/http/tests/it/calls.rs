use futures_util::StreamExt;
use pillion_bus::{Call, Target};
use pillion_wire::{Code, Error, Payload};
use serde_json::{Value, json};

use crate::{LAB, Node, READER, WRITER, answer, envelopes, until};

async fn never(_: Call) -> Result<(), Error> {
    std::future::pending().await
}

#[tokio::test]
async fn invoke_gives_the_payload_untouched() {
    let node = Node::start().await;
    let large = json!({"text": "é".repeat(2_000_000)}).to_string();
    for body in [r#"{"b": 1.50, "a": [12345678901234567890123]}"#, "null", &large] {
        let request = node.post("/v1/agents/%65cho/invoke", WRITER).body(body.to_owned());
        let reply = request.send().await.unwrap();
        assert_eq!(reply.headers()["content-type"], "application/json");
        assert!(reply.text().await.unwrap() == body);
    }
    assert_eq!(answer(node.post("/v1/agents/echo/invoke", WRITER)).await, (204, Value::Null));
}

#[tokio::test]
async fn calling_needs_a_writer_of_the_nodes_project() {
    let node = Node::start().await;
    for path in ["/v1/agents/echo/invoke", "/v1/agents/echo/stream", "/v1/events/a"] {
        for (token, expected) in [("unknown", 401), (READER, 403), (LAB, 403)] {
            let (status, body) = answer(node.post(path, token)).await;
            assert_eq!((status, &body["code"]), (expected, &json!("AUTH_FAILURE")));
        }
    }
}

#[tokio::test]
async fn bad_requests_get_the_contracts_error() {
    let node = Node::start().await;
    let invoke = || node.post("/v1/agents/echo/invoke", WRITER);
    for (request, cause) in [
        (invoke().body("{"), "not JSON"),
        (invoke().body(&b"\"\xff\""[..]), "not UTF-8"),
        (invoke().body("[".repeat(500_000) + &"]".repeat(500_000)), "nests deeper"),
        (invoke().body(" ".repeat((4 << 20) + 1)), "over 4194304 bytes"),
        (invoke().header("content-encoding", "gzip"), "compressed"),
        (invoke().header("x-timeout", "NaN"), "x-timeout"),
        (invoke().header("x-run-id", "r".repeat(300)), "run id"),
        (node.post("/v1/agents/a%20b/invoke", WRITER), "white space"),
        (node.post("/v1/agents/%ff/stream", WRITER), "not UTF-8"),
        (node.post("/v1/events/a.*", WRITER), "wildcard"),
    ] {
        let (status, body) = answer(request).await;
        assert_eq!((status, &body["code"]), (400, &json!("INVALID_REQUEST")), "{cause}");
        assert!(body["message"].as_str().unwrap().contains(cause), "{body}");
    }
    assert_eq!(answer(invoke().body("1")).await, (200, json!(1)));
}

#[tokio::test]
async fn headers_give_the_context_but_not_actor_or_tenant() {
    let node = Node::start().await;
    let tell = |call: Call| async move {
        let request: Value = serde_json::from_slice(&call.request().encode()).unwrap();
        Ok(json!({"actor": call.info().actor, "request": request}))
    };
    let _served = node.bus.serve(Target::agent("tell").unwrap(), tell).await.unwrap();
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let fields = ["trace_id", "session_id", "conversation_id", "user_id", "channel"];
    let mut request = node.post("/v1/agents/tell/invoke", WRITER).header("x-tenant-id", "other");
    for field in fields {
        request = request.header(format!("x-{}", field.replace('_', "-")), field);
    }
    let (_, told) = answer(request.header("traceparent", trace).header("x-traceparent", "?")).await;
    for field in fields {
        assert_eq!(told["request"][field], field);
    }
    assert_eq!(told["request"]["traceparent"], trace);
    assert_eq!((&told["actor"], &told["request"]["tenant_id"]), (&json!("wren"), &json!("acme")));
}

#[tokio::test]
async fn failures_keep_their_code_and_name_their_run() {
    let node = Node::start().await;
    let _slow = node.bus.serve(Target::agent("slow").unwrap(), never).await.unwrap();
    let _full = node.bus.serve(Target::agent("full").unwrap().concurrency(0), never).await.unwrap();
    for (path, status, code) in [
        ("slow/invoke", 504, "AGENT_TIMEOUT"),
        ("nobody/invoke", 404, "NO_HANDLER"),
        ("nobody/stream", 404, "NO_HANDLER"),
        ("full/stream", 429, "BACKPRESSURE_DROP"),
    ] {
        let request = node.post(&format!("/v1/agents/{path}"), WRITER).header("x-timeout", "0.01");
        let reply = request.header("x-run-id", "my run").send().await.unwrap();
        assert_eq!(reply.status(), status);
        assert_eq!(reply.headers()["x-run-id"], "my run");
        assert_eq!(reply.json::<Value>().await.unwrap()["code"], code);
    }
}

#[tokio::test]
async fn errors_hold_no_known_secret() {
    let node = Node::start().await;
    let leak = |_| async { Err::<(), _>(Error::unavailable(READER).with_cause("sent", READER)) };
    let _served = node.bus.serve(Target::agent("leak").unwrap(), leak).await.unwrap();
    for (path, status) in [("/v1/agents/leak/invoke", 502), ("/v1/agents/leak/stream", 200)] {
        let reply = node.post(path, WRITER).send().await.unwrap();
        assert_eq!(reply.status(), status);
        let text = reply.text().await.unwrap();
        assert!(text.contains("AGENT_UNAVAILABLE") && !text.contains(READER), "{text}");
    }
}

#[tokio::test]
async fn stream_gives_every_frame_and_invoke_the_last() {
    let node = Node::start().await;
    let count = |call: Call| async move {
        call.started(json!({})).await?;
        for n in 1..1000 {
            call.delta(Payload::parse(format!("[\r\n{n}\n]"))?).await?;
        }
        Ok(json!("done"))
    };
    let _served = node.bus.serve(Target::agent("count").unwrap(), count).await.unwrap();
    let reply = node.post("/v1/agents/count/stream", WRITER).send().await.unwrap();
    assert!(reply.headers().contains_key("x-run-id"));
    let frames: Vec<_> = envelopes(reply).collect().await;
    assert!(
        frames
            .iter()
            .map(|frame| (frame.seq, frame.is_final))
            .eq((0..=1000).map(|n| (n, n == 1000)))
    );
    assert_eq!(frames[7].payload.as_str(), "[7]");
    assert_eq!(answer(node.post("/v1/agents/count/invoke", WRITER)).await, (200, json!("done")));
}

#[tokio::test]
async fn silent_stream_ends_in_a_timeout_frame() {
    let node = Node::start().await;
    let _served = node.bus.serve(Target::agent("slow").unwrap(), never).await.unwrap();
    let request = node.post("/v1/agents/slow/stream", WRITER).header("x-idle-timeout", "0.4");
    let frames: Vec<_> = envelopes(request.send().await.unwrap()).collect().await;
    assert!(matches!(&frames[..], [last] if last.error().unwrap().code == Code::AgentTimeout));
}

#[tokio::test]
async fn disconnecting_cancels_the_call() {
    let node = Node::start().await;
    let _served = node.bus.serve(Target::agent("slow").unwrap(), never).await.unwrap();
    for path in ["/v1/agents/slow/invoke", "/v1/agents/slow/stream"] {
        let request = node.post(path, WRITER).header("x-timeout", "86400").body("{}");
        tokio::select! {
            _ = async { request.send().await?.text().await } => panic!("the call ended"),
            () = until(|| node.bus.gate().open_runs() == 1) => {}
        }
        until(|| node.bus.gate().open_runs() == 0).await;
    }
}
