use std::time::Duration;

use futures_util::FutureExt;
use pillion_bus::{Bus, Call, Intake, Topic};
use pillion_wire::{Code, Envelope, RunId};
use serde_json::json;

use crate::support::{Count, NEVER, Net, Stuck, begin, echo, empty, serve, until};

on_both_transports!(
    a_pause_holds_calls_until_resumed_or_late,
    a_drain_serves_the_runs_it_has,
    close_ends_what_outlasts_the_grace,
    close_handles_the_events_it_has,
);

async fn a_pause_holds_calls_until_resumed_or_late(net: &Net) {
    let (caller, server) = net.pair().await;
    let _served = serve(&server, "echo", echo).await;
    server.gate().pause();
    assert_eq!(server.gate().intake(), Intake::Paused);
    let held = begin(&caller, "echo");
    let late = caller.invoke("echo", empty().timeout(Duration::from_millis(50))).await;
    assert_eq!(late.unwrap_err().code, Code::AgentTimeout);
    assert!(!held.is_finished());
    server.gate().resume();
    held.await.unwrap().unwrap();
}

async fn a_drain_serves_the_runs_it_has(net: &Net) {
    let (caller, server) = net.pair().await;
    let _inner = serve(&server, "echo", echo).await;
    let _outer = serve(&server, "outer", |call| async move {
        call.bus().gate().draining().await;
        call.bus().invoke("echo", json!("nested")).await
    })
    .await;
    let accepted = begin(&caller, "outer");
    until(|| server.gate().open_runs() == 1).await;
    assert!(server.close(NEVER).await);
    assert_eq!(accepted.await.unwrap().unwrap().payload.as_str(), r#""nested""#);
    assert!(server.invoke("echo", empty()).await.unwrap_err().retryable);
}

async fn close_ends_what_outlasts_the_grace(net: &Net) {
    let (caller, server) = net.pair().await;
    let stuck = Stuck::on(&server).await;
    let call = begin(&caller, "stuck");
    stuck.running.reaches(1).await;
    assert!(!server.close(Duration::from_millis(10)).await);
    let error = call.await.unwrap().unwrap_err();
    assert!(error.message.contains("the node stopped"), "{error}");
    assert_eq!((stuck.running.get(), server.gate().open_runs()), (0, 0));
}

async fn close_handles_the_events_it_has(net: &Net) {
    let (_, bus) = net.pair().await;
    let done = Count::default();
    let count = done.clone();
    let _served = serve(&bus, "count", move |_| std::future::ready(Ok(json!(count.add())))).await;
    let handler = |call: Call| async move { call.bus().invoke("count", empty()).await };
    let _subscribed = bus.subscribe(Topic::new("job").unwrap(), handler).await.unwrap();
    for n in 0..100 {
        bus.publish(Envelope::new("job", json!(n))).await.unwrap();
    }
    assert!(bus.close(NEVER).await);
    assert_eq!(done.get(), 100);
}

#[tokio::test]
async fn a_held_run_outlives_a_drain() {
    let (bus, run) = (Bus::memory(), RunId::new("open").unwrap());
    let _served = serve(&bus, "echo", echo).await;
    let ticket = bus.gate().hold(run.clone());
    bus.gate().pause();
    bus.gate().drain();
    bus.invoke("echo", empty().run(run)).await.unwrap();
    assert_eq!(bus.invoke("echo", empty()).await.unwrap_err().code, Code::AgentUnavailable);
    assert_eq!(bus.gate().drained().now_or_never(), None);
    drop(ticket);
    assert_eq!(bus.gate().drained().now_or_never(), Some(()));
}

#[tokio::test]
async fn a_pause_holds_only_so_many_calls() {
    let bus = Bus::memory();
    bus.gate().pause();
    let mut calls = tokio::task::JoinSet::new();
    for bus in std::iter::repeat_n(bus, 16_385) {
        calls.spawn(async move { bus.call("a", empty()).await.err() });
    }
    assert_eq!(calls.join_next().await.unwrap().unwrap().unwrap().code, Code::BackpressureDrop);
    assert!(calls.try_join_next().is_none());
}
