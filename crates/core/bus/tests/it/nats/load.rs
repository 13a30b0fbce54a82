use std::time::Duration;

use futures_util::StreamExt;
use pillion_bus::{Bus, Topic};
use pillion_wire::{Envelope, event_type};
use serde_json::json;
use tokio::task::JoinSet;

use crate::broker::Broker;
use crate::support::{Count, NEVER, connect, echo, empty, filler, serve, until};

with_broker!(
    a_node_that_leaves_under_load_fails_no_call,
    a_node_that_leaves_while_another_drains_fails_no_call,
    a_burst_of_events_waits_for_its_reader,
    unread_events_are_bounded_in_bytes,
    a_reader_may_stall_for_longer_than_a_peer_may_be_silent,
);

async fn a_node_that_leaves_under_load_fails_no_call(broker: &Broker) {
    let (caller, staying) = (connect(&broker.address).await, connect(&broker.address).await);
    let _served = serve(&staying, "echo", echo).await;
    let (stop, mut callers) = (Count::default(), JoinSet::new());
    for (caller, stop) in std::iter::repeat_n((caller, stop.clone()), 32) {
        callers.spawn(async move {
            while stop.get() == 0 {
                caller.invoke("echo", empty()).await.unwrap();
            }
        });
    }
    for _ in 0..10 {
        let (address, cable) = broker.cable().await;
        let (leaving, answered) = (connect(&address).await, Count::default());
        let count = answered.clone();
        let _served = serve(&leaving, "echo", move |call| {
            count.add();
            echo(call)
        })
        .await;
        until(|| answered.get() >= 20).await;
        assert!(leaving.close(NEVER).await);
        cable.abort();
    }
    stop.add();
    callers.join_all().await;
}

/// While one node drains, callers go to the others by name.
async fn a_node_that_leaves_while_another_drains_fails_no_call(broker: &Broker) {
    let draining = connect(&broker.address).await;
    let _served = serve(&draining, "echo", echo).await;
    draining.gate().drain();
    a_node_that_leaves_under_load_fails_no_call(broker).await;
}

/// Returns once `to` has received all that `from` has sent.
async fn settle(from: &Bus, to: &Bus) {
    let _served = serve(to, "echo", echo).await;
    from.invoke("echo", empty()).await.unwrap();
}

async fn a_burst_of_events_waits_for_its_reader(broker: &Broker) {
    // More than the NATS client's own queue holds.
    const EVENTS: u64 = 70_000;
    let (publisher, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let mut events = server.events(Topic::new("tick").unwrap()).await.unwrap();
    for n in 0..EVENTS {
        publisher.publish(Envelope::new("tick", json!(n))).await.unwrap();
    }
    settle(&publisher, &server).await;
    for n in 0..EVENTS {
        assert_eq!(events.next().await.unwrap().payload.decode(), Ok(n));
    }
}

async fn unread_events_are_bounded_in_bytes(broker: &Broker) {
    let (publisher, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let mut events = server.events(Topic::new("*").unwrap()).await.unwrap();
    let big = filler(1_000_000);
    for _ in 0..80 {
        publisher.publish(Envelope::new("big", big.clone())).await.unwrap();
        settle(&publisher, &server).await;
    }
    events.next().await.unwrap();
    publisher.publish(Envelope::new("end", json!(1))).await.unwrap();
    let waiting = events.take_while(|event| std::future::ready(event.event_type == "big"));
    assert_eq!(waiting.count().await, (64 << 20) / big.len());
}

async fn a_reader_may_stall_for_longer_than_a_peer_may_be_silent(broker: &Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let _served = serve(&server, "flood", |call| async move {
        for _ in 0..300 {
            call.delta(filler(8 << 10)).await?;
        }
        Ok(())
    })
    .await;
    let frames = caller.stream("flood", empty()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(17)).await;
    let frames: Vec<_> = frames.collect().await;
    assert_eq!((frames.len(), &frames[frames.len() - 1].event_type), (301, &event_type::FINAL));
}
