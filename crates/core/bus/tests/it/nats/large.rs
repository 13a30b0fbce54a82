//! Messages beyond the broker's limit, between Pillion nodes.

use futures_util::StreamExt;
use pillion_bus::Topic;
use pillion_wire::{Code, Envelope, Name, Payload};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::broker::Broker;
use crate::support::{Count, connect, echo, empty, filler, serve, until};

with_broker!(
    requests_and_replies_cross_whole,
    frames_of_any_size_come_once_and_in_order,
    events_cross_in_order_and_to_one_of_a_queue_group,
    a_stalled_reader_holds_large_frames_back,
);

/// A JSON string of about `bytes` bytes in which no two pieces are alike.
pub fn numbered(bytes: usize) -> Payload {
    let lines = (0..bytes.div_ceil(1000)).map(|line| format!("{line:1000}"));
    json!(lines.collect::<String>()[..bytes]).into()
}

async fn requests_and_replies_cross_whole(broker: &Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let _served = serve(&server, "echo", echo).await;
    for size in [(1 << 20) - 400, 1 << 20, 5 << 20] {
        let payload = numbered(size);
        assert!(caller.invoke("echo", payload.clone()).await.unwrap().payload == payload);
    }
    let beyond = Payload::parse(format!("\"{}\"", "x".repeat(80 << 20))).unwrap();
    let error = caller.invoke("echo", beyond).await.unwrap_err();
    assert_eq!((&error.code, error.retryable), (&Code::TransportFailure, false), "{error}");
}

/// Sizes and pauses decide whether a frame is packed with others, goes alone or goes as a parcel.
async fn frames_of_any_size_come_once_and_in_order(broker: &Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let _served = serve(&server, "play", |call| async move {
        for (size, pause) in call.payload().decode::<Vec<(usize, bool)>>()? {
            call.delta(numbered(size)).await?;
            if pause {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    })
    .await;
    let size =
        prop_oneof![80 => 0..300_usize, 20 => 7000..9000_usize, 1 => 1_048_000..1_049_000_usize];
    let scripts = prop::collection::vec((size, prop::bool::weighted(0.1)), 0..200);
    let mut runner = TestRunner::deterministic();
    for _ in 0..12 {
        let script = scripts.new_tree(&mut runner).unwrap().current();
        let frames: Vec<_> = caller.stream("play", json!(script)).await.unwrap().collect().await;
        assert!(frames.iter().map(|frame| frame.seq).eq(0..=script.len() as u64));
        assert!(script.iter().zip(&frames).all(|(step, frame)| frame.payload == numbered(step.0)));
        assert!(frames[script.len()].is_final && frames[script.len()].error().is_none());
    }
}

async fn events_cross_in_order_and_to_one_of_a_queue_group(broker: &Broker) {
    let (publisher, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let mut events = server.events(Topic::new("*").unwrap()).await.unwrap();
    let shared = Topic::new("*").unwrap().queue_group(Name::new("workers").unwrap());
    let members = [server.events(shared.clone()).await, server.events(shared).await];
    let sent = [3 << 20, 5, 1 << 20, 7].map(|size| Envelope::new("a", numbered(size)));
    for event in &sent {
        publisher.publish(event.clone()).await.unwrap();
    }
    publisher.close(crate::support::NEVER).await;
    for event in &sent {
        assert!(events.next().await.as_ref() == Some(event));
    }
    let members = futures_util::stream::select_all(members.map(Result::unwrap));
    let got: Vec<_> = members.take(sent.len()).collect().await;
    assert!(sent.iter().all(|event| got.contains(event)));
}

async fn a_stalled_reader_holds_large_frames_back(broker: &Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let sent = Count::default();
    let (count, frame) = (sent.clone(), filler(1 << 20));
    let _served = serve(&server, "flood", move |call| {
        let (count, frame) = (count.clone(), frame.clone());
        async move {
            while call.delta(frame.clone()).await.is_ok() {
                count.add();
            }
            Ok(())
        }
    })
    .await;
    let frames = caller.stream("flood", empty()).await.unwrap();
    until(|| sent.get() >= 2).await;
    let mut before = 0;
    while std::mem::replace(&mut before, sent.get()) != sent.get() {
        assert!(sent.get() < 40);
        tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
    }
    drop(frames);
    until(|| server.gate().open_runs() == 0).await;
}
