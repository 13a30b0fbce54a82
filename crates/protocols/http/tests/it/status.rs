use pillion_bus::Extensions;
use pillion_bus::bridge::{Bridge, Context, Registry};
use pillion_wire::Error;
use serde_json::json;

use crate::{Node, READER, WRITER, answer};

#[tokio::test]
async fn draining_node_is_healthy_but_not_ready() {
    let node = Node::start().await;
    assert_eq!(answer(node.get("/readyz", "")).await.0, 200);
    node.bus.gate().drain();
    assert_eq!(answer(node.get("/readyz", "")).await.0, 503);
    let healthy = json!({"status": "ok", "service": "pillion"});
    assert_eq!(answer(node.get("/healthz", "")).await, (200, healthy));
    for path in ["/v1/agents/echo/invoke", "/v1/events/tick"] {
        let (status, body) = answer(node.post(path, WRITER)).await;
        assert_eq!((status, &body["retryable"]), (502, &json!(true)));
    }
}

#[tokio::test]
async fn targets_and_metrics_show_calls_and_bridges() {
    struct Down;
    impl Bridge for Down {
        async fn start(&mut self, _: &Context) -> Result<(), Error> {
            Err(Error::unavailable(format!("{WRITER} got no answer")))
        }
    }
    let node = Node::start().await;
    let mut registry = Registry::default();
    registry.register("down", |_| Ok(Down));
    let spec = serde_json::from_value(json!({"name": "b", "type": "down"})).unwrap();
    let bridges = vec![registry.build(spec).unwrap()];
    node.bridges.start(&node.bus, bridges, Extensions::new()).await.unwrap();

    let (_, listed) = answer(node.get("/v1/targets", READER)).await;
    let echo = json!({"name": "echo", "kind": "tool", "description": "", "input_schema": null});
    assert_eq!(listed["targets"], json!([echo]));
    let error = listed["bridges"][0]["last_error"].as_str().unwrap();
    assert!(error.contains("no answer") && !error.contains(WRITER));

    for target in ["echo", "echo", "made-up"] {
        answer(node.post(&format!("/v1/agents/{target}/invoke"), WRITER)).await;
    }
    assert_eq!(answer(node.get("/metrics", "")).await.0, 401);
    let text = node.get("/metrics", READER).send().await.unwrap().text().await.unwrap();
    for line in [
        r#"pillion_calls_total{target="echo",kind="tool",outcome="completed"} 2"#,
        r#"pillion_calls_total{target="*",kind="agent",outcome="failed"} 1"#,
        r#"pillion_call_duration_seconds_count{target="echo",kind="tool"} 2"#,
        r#"pillion_calls_in_flight{target="echo",kind="tool"} 0"#,
        r#"pillion_bridge_health{bridge="b",health="healthy"} 0"#,
    ] {
        assert!(text.lines().any(|found| found == line), "{line} is not in {text}");
    }
    assert!(!text.contains("made-up"));
}
