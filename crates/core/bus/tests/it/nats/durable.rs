//! Durable events.

use std::future::ready;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pillion_bus::{Bus, Call, Delivery, Group, NatsSettings, Registration, Start, Stored, Topic};
use pillion_wire::{Code, Envelope, Error, Name, Pattern, Tenant, Timestamp};
use serde_json::json;

use super::large::numbered;
use crate::broker::Broker;
use crate::support::{Count, NEVER, connect, filler, soon, until};

with_broker!(
    a_replay_begins_at_its_point_and_follows,
    an_unacknowledged_event_comes_again_and_then_is_a_dead_letter,
    a_dead_letter_is_retried_for_its_own_group_only,
    a_slow_handler_keeps_its_event,
    nothing_is_lost_or_doubled_across_a_broker_restart,
    a_full_stream_drops_only_what_is_handled,
    a_large_event_is_kept_whole,
    a_full_stream_keeps_every_part_of_a_large_event,
    a_pull_asks_for_no_more_than_the_broker_can_send,
    a_long_pull_outlives_a_broker_restart,
    tenants_and_patterns_keep_apart,
);

const SECOND: Duration = Duration::from_secs(1);

fn group(name: &str) -> Group {
    Group::new(name, "tick").unwrap()
}

async fn tick(bus: &Bus, n: u64) -> Stored {
    bus.publish_durable(Envelope::new("tick", json!(n))).await.unwrap()
}

async fn next(bus: &Bus, group: &Group) -> Delivery {
    loop {
        if let Some(delivery) = bus.pull(group, 1, SECOND).await.unwrap().pop() {
            return delivery;
        }
    }
}

/// The payloads that a subscription has handled.
async fn collect(bus: &Bus, group: Group) -> (Arc<Mutex<Vec<u64>>>, Registration) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let note = move |call: Call| ready(call.payload().decode().map(|n| noted.lock().push(n)));
    (seen, bus.subscribe_durable(group, note).await.unwrap())
}

async fn caught_up(bus: &Bus) {
    while bus.groups().await.unwrap().iter().any(|it| it.waiting + it.unacknowledged > 0) {}
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn groups_and_replays_keep_within_the_limits_of_the_server() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "jetstream { limits { max_ack_pending: 5, max_request_batch: 2 } }")
        .unwrap();
    let broker = Broker::with_jetstream(&["-c", config.path().to_str().unwrap()]).await;
    let bus = connect(&broker.address).await;
    for n in 1..=3 {
        tick(&bus, n).await;
    }
    assert_eq!(bus.pull(&group("limited"), 100, SECOND).await.unwrap().len(), 2);
    let replay = bus.replay(&Pattern::new("tick").unwrap(), Start::First).await.unwrap();
    assert_eq!(soon(replay.take(3).try_collect::<Vec<_>>()).await.unwrap().len(), 3);
}

async fn a_replay_begins_at_its_point_and_follows(broker: &mut Broker) {
    let (bus, ticks) = (connect(&broker.address).await, Pattern::new("tick").unwrap());
    tick(&bus, 1).await;
    let (then, second) = (Timestamp::now(), Envelope::new("tick", json!(2)));
    for duplicate in [false, true] {
        let stored = bus.publish_durable(second.clone()).await.unwrap();
        assert_eq!((stored.sequence, stored.duplicate), (2, duplicate));
    }
    bus.publish_durable(Envelope::new("other", json!(0))).await.unwrap();
    let mut replays = Vec::new();
    for (start, first) in
        [(Start::First, 1), (Start::Sequence(2), 2), (Start::Time(then), 2), (Start::New, 3)]
    {
        replays.push((bus.replay(&ticks, start).await.unwrap(), first));
    }
    tick(&bus, 3).await;
    broker.kill().await;
    broker.restart().await;
    tick(&bus, 4).await;
    for (replay, first) in replays {
        let numbers = replay.map_ok(|event| event.payload.decode::<u64>().unwrap());
        let numbers: Vec<_> = numbers.take(5 - first as usize).try_collect().await.unwrap();
        assert_eq!(numbers, Vec::from_iter(first..5));
    }
    assert_eq!(
        bus.replay(&ticks, Start::Sequence(9)).await.err().unwrap().code,
        Code::InvalidRequest
    );
}

async fn an_unacknowledged_event_comes_again_and_then_is_a_dead_letter(broker: &Broker) {
    let bus = connect(&broker.address).await;
    let group = group("a.b/c").attempts(2).ack_wait(Duration::from_millis(100));
    tick(&bus, 1).await;
    for attempt in 1..=2 {
        assert_eq!(next(&bus, &group).await.event.metadata.get("acp.attempt").unwrap(), attempt);
    }
    while bus.dead_letters(0, 9).await.unwrap().is_empty() {
        assert!(bus.pull(&group, 9, SECOND / 10).await.unwrap().is_empty());
    }
    assert_eq!(bus.dead_letters(0, 9).await.unwrap()[0].group, "a.b/c");
    assert!(bus.remove_group(&Name::new("a.b/c").unwrap()).await.unwrap());
    assert!(bus.retry_dead_letter(1).await.unwrap_err().message.contains("removed"));
    assert_eq!(
        [bus.discard_dead_letter(1).await, bus.discard_dead_letter(1).await],
        [Ok(true), Ok(false)]
    );
    for receipt in ["", "5", "5$JS.API.STREAM.DELETE.x", "5$JS.ACK.other.c.1.1.1.1.0"] {
        assert_eq!(bus.acknowledge(receipt).await.unwrap_err().code, Code::InvalidRequest);
    }
}

async fn a_dead_letter_is_retried_for_its_own_group_only(broker: &Broker) {
    let (bus, tries) = (connect(&broker.address).await, Count::default());
    let mut plain = bus.events(Topic::dead_letters("tick").unwrap()).await.unwrap();
    let count = tries.clone();
    let shaky =
        move |_| ready(if count.add() <= 2 { Err(Error::unavailable("down")) } else { Ok(()) });
    let _shaky = bus.subscribe_durable(group("shaky").attempts(2), shaky).await.unwrap();
    let (seen, _steady) = collect(&bus, group("steady")).await;
    let event = Envelope::new("tick", json!(1));
    bus.publish_durable(event.clone()).await.unwrap();

    assert_eq!(plain.next().await.unwrap().event_id, event.event_id);
    let [letter] = &bus.dead_letters(0, 9).await.unwrap()[..] else { panic!() };
    assert_eq!((&*letter.group, letter.attempts, &letter.event), ("shaky", 2, &event));
    assert!(
        letter.error.contains("down") && bus.dead_letters(letter.id, 9).await.unwrap().is_empty()
    );
    assert!(bus.retry_dead_letter(letter.id).await.unwrap());
    tries.reaches(3).await;
    caught_up(&bus).await;
    assert!(*seen.lock() == [1]);
    assert!(bus.dead_letters(0, 9).await.unwrap().is_empty());
}

async fn a_slow_handler_keeps_its_event(broker: &Broker) {
    let (bus, begun) = (connect(&broker.address).await, Count::default());
    let count = begun.clone();
    let slow = move |_| {
        count.add();
        async {
            tokio::time::sleep(4 * SECOND).await;
            Ok(())
        }
    };
    let group = group("slow").ack_wait(3 * SECOND).concurrency(2);
    let _slow = bus.subscribe_durable(group, slow).await.unwrap();
    tick(&bus, 1).await;
    begun.reaches(1).await;
    caught_up(&bus).await;
    assert!(bus.close(NEVER).await && begun.get() == 1);
}

async fn nothing_is_lost_or_doubled_across_a_broker_restart(broker: &mut Broker) {
    let (publisher, reader) = (connect(&broker.address).await, connect(&broker.address).await);
    let (seen, _served) = collect(&reader, group("g").ack_wait(SECOND)).await;
    let publish = async {
        for n in 0..600 {
            tick(&publisher, n).await;
        }
    };
    let restart = async {
        until(|| seen.lock().len() >= 100).await;
        broker.kill().await;
        broker.restart().await;
    };
    tokio::join!(publish, restart);
    until(|| seen.lock().len() >= 600).await;
    caught_up(&reader).await;
    seen.lock().sort_unstable();
    assert_eq!(*seen.lock(), Vec::from_iter(0..600));
}

async fn a_full_stream_drops_only_what_is_handled(broker: &Broker) {
    let mut settings = NatsSettings::from(&broker.address);
    settings.durable.max_bytes = NonZero::new(100_000);
    let (bus, group) = (Bus::builder().nats(settings).await.unwrap(), group("late"));
    assert!(bus.pull(&group, 1, Duration::ZERO).await.unwrap().is_empty());
    let publish = || bus.publish_durable(Envelope::new("tick", filler(2000)));
    let mut stored = 0;
    let full = loop {
        match publish().await {
            Ok(_) => stored += 1,
            Err(full) => break full,
        }
    };
    assert!(full.code == Code::BackpressureDrop && full.message.contains("group late"), "{full}");

    let deliveries = bus.pull(&group, 100, SECOND).await.unwrap();
    assert!(deliveries.iter().map(|it| it.sequence).eq(1..=stored));
    for delivery in deliveries {
        bus.acknowledge(&delivery.receipt).await.unwrap();
    }
    caught_up(&bus).await;
    for _ in 0..stored / 2 {
        publish().await.unwrap();
    }
    let gone = bus.replay(&Pattern::new(">").unwrap(), Start::Sequence(1)).await.err().unwrap();
    assert!(gone.message.contains("no longer kept"), "{gone}");
}

async fn a_large_event_is_kept_whole(broker: &Broker) {
    let (bus, group) = (connect(&broker.address).await, group("g").attempts(1));
    let mut plain = bus.events(Topic::new("tick").unwrap()).await.unwrap();
    let event = Envelope::new("tick", numbered(2 << 20));
    bus.publish_durable(event.clone()).await.unwrap();
    assert!(plain.next().await.unwrap() == event);
    let mut replay = bus.replay(&Pattern::new(">").unwrap(), Start::First).await.unwrap();
    assert!(replay.next().await.unwrap().unwrap().payload == event.payload);

    bus.reject(&next(&bus, &group).await.receipt, &Error::unavailable("no")).await.unwrap();
    let letter = bus.dead_letters(0, 9).await.unwrap().remove(0);
    assert!(!bus.discard_dead_letter(letter.id - 1).await.unwrap());
    assert!(bus.retry_dead_letter(letter.id).await.unwrap());
    assert!(next(&bus, &group).await.event.payload == event.payload);
}

async fn a_full_stream_keeps_every_part_of_a_large_event(_: &Broker) {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("nats.conf");
    std::fs::write(&config, "max_payload: 4096").unwrap();
    let broker = Broker::with_jetstream(&["-c", config.to_str().unwrap()]).await;
    let mut settings = NatsSettings::from(&broker.address);
    settings.durable.max_bytes = NonZero::new(100_000);
    let (bus, group) = (Bus::builder().nats(settings).await.unwrap(), group("late"));
    let publish = |size| bus.publish_durable(Envelope::new("tick", filler(size)));

    assert!(bus.pull(&group, 1, Duration::ZERO).await.unwrap().is_empty());
    assert!(publish(150_000).await.unwrap_err().message.contains("larger than the stream"));
    let first = publish(60_000).await.unwrap();
    assert!(publish(60_000).await.unwrap_err().message.contains("group late"));
    assert_eq!(next(&bus, &group).await.sequence, first.sequence);
}

async fn a_pull_asks_for_no_more_than_the_broker_can_send(broker: &Broker) {
    let (bus, group) = (connect(&broker.address).await, group("g"));
    for _ in 0..12 {
        bus.publish_durable(Envelope::new("tick", filler(900_000))).await.unwrap();
    }
    let mut sequences = Vec::new();
    for (most, given) in [(100, 5), (2, 2), (100, 5)] {
        let deliveries = bus.pull(&group, most, SECOND).await.unwrap();
        assert_eq!(deliveries.len(), given);
        sequences.extend(deliveries.iter().map(|it| it.sequence));
    }
    assert_eq!(sequences, Vec::from_iter(1..=12));
}

async fn a_long_pull_outlives_a_broker_restart(broker: &mut Broker) {
    let (bus, group) = (connect(&broker.address).await, group("g"));
    assert!(bus.pull(&group, 1, Duration::ZERO).await.unwrap().is_empty());
    let restart = async {
        // The first pull is the one that waits, once a later one has come and gone.
        assert!(bus.pull(&group, 1, SECOND / 10).await.unwrap().is_empty());
        broker.kill().await;
        broker.restart().await;
        tick(&bus, 1).await;
    };
    assert_eq!(tokio::join!(bus.pull(&group, 1, NEVER), restart).0.unwrap().len(), 1);
}

async fn tenants_and_patterns_keep_apart(broker: &Broker) {
    let bus = connect(&broker.address).await;
    let acme = bus.for_tenant(Tenant::new("acme").unwrap());
    tick(&bus, 1).await;
    tick(&acme, 2).await;
    assert_eq!(next(&acme, &group("g")).await.event.payload.as_str(), "2");
    let own = next(&bus, &group("g")).await;
    assert_eq!(acme.acknowledge(&own.receipt).await.unwrap_err().code, Code::InvalidRequest);
    let other = bus.pull(&Group::new("g", "tock").unwrap(), 1, SECOND).await.unwrap_err();
    assert!(other.message.contains("reads tick, not tock"), "{other}");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn without_jetstream_the_error_says_what_is_missing() {
    let broker = Broker::start(&[]).await;
    for (bus, cause) in [(Bus::memory(), "in memory"), (connect(&broker.address).await, "-js")] {
        let error = bus.publish_durable(Envelope::new("tick", json!(1))).await.unwrap_err();
        assert!(error.message.contains(cause) && !error.retryable, "{error}");
        assert_eq!(bus.pull(&group("g"), 1, SECOND).await.unwrap_err(), error);
    }
}
