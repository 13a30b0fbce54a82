use std::sync::Arc;

use futures_util::StreamExt;
use pillion_bus::{Bus, Topic};
use pillion_wire::{Code, Envelope, Name};
use serde_json::json;
use tokio::sync::Barrier;

use crate::support::{Count, Net};

on_both_transports!(
    each_matching_subscriber_hears_in_order,
    a_queue_group_hears_each_event_once,
    a_handler_can_take_several_events_at_once,
    the_longest_name_is_carried,
);

async fn each_matching_subscriber_hears_in_order(net: &Net) {
    let (publisher, server) = net.pair().await;
    let narrow = server.events(Topic::new("order.*").unwrap()).await.unwrap();
    let wide = server.events(Topic::new(">").unwrap()).await.unwrap();
    let sent = ["order.paid", "user.new", "order.sent"].map(|name| Envelope::new(name, json!(1)));
    for event in sent.clone() {
        publisher.publish(event).await.unwrap();
    }
    assert_eq!(wide.take(3).collect::<Vec<_>>().await, sent);
    assert_eq!(narrow.take(2).collect::<Vec<_>>().await, [sent[0].clone(), sent[2].clone()]);
    let wild = publisher.publish(Envelope::new("order.*", json!(1))).await;
    assert_eq!(wild.unwrap_err().code, Code::InvalidRequest);
}

async fn a_queue_group_hears_each_event_once(net: &Net) {
    let (publisher, server) = net.pair().await;
    let topic = Topic::new("job").unwrap().queue_group(Name::new("workers").unwrap());
    let first = server.events(topic.clone()).await.unwrap().map(|event| (0, event));
    let second = server.events(topic).await.unwrap().map(|event| (1, event));
    for n in 0..100 {
        publisher.publish(Envelope::new("job", json!(n))).await.unwrap();
    }
    let heard: Vec<_> = futures_util::stream::select(first, second).take(100).collect().await;
    let mut jobs: Vec<u8> = heard.iter().map(|it| it.1.payload.decode().unwrap()).collect();
    jobs.sort_unstable();
    assert!(jobs.into_iter().eq(0..100));
    assert!([0, 1].iter().all(|member| heard.iter().any(|it| it.0 == *member)));
}

async fn a_handler_can_take_several_events_at_once(net: &Net) {
    let (publisher, server) = net.pair().await;
    let (all_running, done) = (Arc::new(Barrier::new(4)), Count::default());
    let count = done.clone();
    let handler = move |_| {
        let (all_running, count) = (all_running.clone(), count.clone());
        async move {
            all_running.wait().await;
            Ok(json!(count.add()))
        }
    };
    let topic = Topic::new("job").unwrap().concurrency(4);
    let _subscribed = server.subscribe(topic, handler).await.unwrap();
    for n in 0..4 {
        publisher.publish(Envelope::new("job", json!(n))).await.unwrap();
    }
    done.reaches(4).await;
}

async fn the_longest_name_is_carried(net: &Net) {
    let (publisher, server) = net.pair().await;
    let name = "x".repeat(256);
    let mut events = server.events(Topic::new(&*name).unwrap()).await.unwrap();
    publisher.publish(Envelope::new(&*name, json!(1))).await.unwrap();
    assert_eq!(events.next().await.unwrap().event_type, *name);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_subscriber_is_reported_to_the_publisher() {
    let bus = Bus::memory();
    let stuck = bus.events(Topic::new("tick").unwrap()).await.unwrap();
    let tick = || bus.publish(Envelope::new("tick", json!(1)));
    for _ in 0..1024 {
        tick().await.unwrap();
    }
    let mut other = bus.events(Topic::new("tick").unwrap()).await.unwrap();
    assert_eq!(tick().await.unwrap_err().code, Code::BackpressureDrop);
    assert!(other.next().await.is_some());
    drop(stuck);
    tick().await.unwrap();
}
