use futures_util::StreamExt;
use pillion_wire::{Code, Envelope, Payload};
use serde_json::{Value, json};

use crate::{Node, READER, WRITER, answer, envelopes};

#[tokio::test]
async fn follower_gets_matching_events_until_the_node_stops() {
    let node = Node::start().await;
    let mut events = envelopes(node.get("/v1/events/order.%3E", READER).send().await.unwrap());
    for name in ["user.joined", "order.eu.paid"] {
        let request = node.post(&format!("/v1/events/{name}"), WRITER).body("7");
        let request = request.header("x-session-id", "s").header("x-tenant-id", "other");
        assert_eq!(answer(request).await, (202, Value::Null));
    }
    let event = events.next().await.unwrap();
    assert_eq!((&*event.event_type, event.payload.as_str()), ("order.eu.paid", "7"));
    assert_eq!((event.session_id, event.tenant_id), (Some("s".into()), Some("acme".into())));

    node.serving.shutdown().await;
    let last = events.next().await.unwrap();
    assert!(last.is_final && last.error().unwrap().message.contains("stopping"));
    assert!(events.next().await.is_none());
}

#[tokio::test]
async fn stalled_follower_is_cut_off_and_holds_nobody_up() {
    let node = Node::start().await;
    let stalled = node.get("/v1/events/*", READER).send().await.unwrap();
    let payload = Payload::from(json!("x".repeat(50_000)));
    for _ in 0..5000 {
        node.bus.publish(Envelope::new("tick", payload.clone())).await.unwrap();
    }
    let last = envelopes(stalled).fold(None, async |_, event| event.error()).await;
    assert_eq!(last.unwrap().code, Code::BackpressureDrop);
}
