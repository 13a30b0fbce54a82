use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use pillion_bus::{Bus, Call, Intake, Outcome, Target, Topic, is_cancellation};
use pillion_wire::{Code, Envelope, RunId};
use serde_json::json;

use crate::support::{Count, Log, NEVER, Net, Stuck, begin, echo, empty, serve, until};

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

#[tokio::test]
async fn cancel_ends_one_run_even_if_its_handler_hides_that() {
    let (log, run) = (Log::default(), RunId::new("doomed").unwrap());
    let bus = Bus::builder().observer(Arc::new(log.clone())).memory();
    let stuck = Stuck::on(&bus).await;
    let _outer = serve(&bus, "outer", |call| async move {
        Ok(json!(call.bus().invoke("stuck", empty()).await.is_ok()))
    })
    .await;
    let doomed = tokio::spawn(bus.call("outer", empty().run(run.clone())).await.unwrap().invoke());
    let other = begin(&bus, "outer");
    stuck.running.reaches(2).await;
    let listed = &bus.gate().runs()[0];
    assert_eq!((&listed.id, listed.calls, listed.depth), (&run, 2, 1));

    assert_eq!(bus.cancel_run(&run, "too dear").await, Some(2));
    let error = doomed.await.unwrap().unwrap_err();
    assert!(is_cancellation(&error) && error.message.ends_with("too dear") && !error.retryable);
    assert_eq!(log.ended().iter().map(|call| call.1).collect::<Vec<_>>(), [Outcome::Cancelled; 2]);
    assert!(is_cancellation(&bus.invoke("stuck", empty().run(run)).await.unwrap_err()));
    assert!(!other.is_finished());
}

#[tokio::test]
async fn a_lame_duck_is_announced_and_cannot_undo_a_drain() {
    let gate = Bus::memory().gate().clone();
    let mut changes = Box::pin(gate.changes());
    gate.resume();
    assert_eq!(changes.next().now_or_never(), None);
    for lame in [true, false] {
        assert!(gate.set_lame_duck(lame));
        assert_eq!(changes.next().await.unwrap().ready(), !lame);
    }
    gate.drain();
    assert!(!gate.set_lame_duck(false) && !gate.status().ready());
}

#[tokio::test(start_paused = true)]
async fn only_a_drain_with_a_deadline_waits_for_a_dozing_run() {
    for with_deadline in [false, true] {
        let bus = Bus::memory();
        let mut ticket = bus.gate().hold(RunId::new("quiet").unwrap());
        ticket.doze();
        if with_deadline {
            bus.gate().drain_within(Duration::from_secs(3));
            bus.gate().drain_within(NEVER);
        }
        let began = tokio::time::Instant::now();
        assert_eq!(bus.close(NEVER).await, !with_deadline);
        assert!(began.elapsed() < Duration::from_secs(5));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_cannot_keep_another_caller_from_a_full_target() {
    let bus = Bus::memory();
    let _served = bus.serve(Target::agent("echo").unwrap().concurrency(4), echo).await.unwrap();
    let call = async |actor: &str| {
        let mut request = empty();
        request.actor = Some(actor.into());
        bus.call("echo", request).await.unwrap()
    };
    let mut flood = Vec::new();
    for _ in 0..4 {
        flood.push(call("flood").await);
    }
    assert_eq!(call("meek").await.invoke().await.unwrap_err().code, Code::BackpressureDrop);
    flood.remove(0).invoke().await.unwrap();
    assert_eq!(call("flood").await.invoke().await.unwrap_err().code, Code::BackpressureDrop);
    call("meek").await.invoke().await.unwrap();
    call("flood").await.invoke().await.unwrap();
}
