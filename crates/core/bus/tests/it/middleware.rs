use std::time::Duration;

use futures_util::StreamExt;
use pillion_bus::middleware::{DeadLetter, Recover, Retry, Trace};
use pillion_bus::{Bus, Call, Topic};
use pillion_wire::{Code, Envelope, Error, Tenant, TraceParent};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::{Count, NEVER, Net, echo, empty, serve};

on_both_transports!(
    a_panic_fails_only_its_call,
    retry_mends_a_recovered_panic,
    retry_never_replays_frames,
    dead_letters_stay_in_their_tenant,
    a_dead_letter_is_not_lettered_again,
    trace_makes_each_handler_the_parent_of_its_calls,
);

fn retry() -> Retry {
    Retry::new(3).backoff(Duration::ZERO, Duration::ZERO).when(|_| true)
}

async fn fail(_: Call) -> Result<(), Error> {
    Err(Error::transport("down"))
}

async fn a_panic_fails_only_its_call(net: &Net) {
    let (caller, server) = net.pair().await;
    let _served = serve(&server, "fragile", |call| {
        assert!(!call.payload().is_empty(), "no payload");
        echo(call)
    })
    .await;
    let error = caller.invoke("fragile", empty()).await.unwrap_err();
    assert_eq!(error, Error::unavailable("handler panic: no payload"));
    caller.invoke("fragile", json!(1)).await.unwrap();
}

async fn retry_mends_a_recovered_panic(net: &Net) {
    let (caller, server) =
        net.pair_with(Bus::builder().middleware(retry()).middleware(Recover)).await;
    let _served = serve(&server, "third", |call| async move {
        let attempt = call.request().metadata.get("acp.retry.attempt").unwrap().clone();
        assert_eq!(attempt, 3);
        Ok(attempt)
    })
    .await;
    let reply = caller.invoke("third", empty()).await.unwrap();
    assert_eq!((reply.payload.as_str(), reply.metadata.is_empty()), ("3", true));
}

async fn retry_never_replays_frames(net: &Net) {
    let (caller, server) = net.pair_with(Bus::builder().middleware(retry())).await;
    let _served = serve(&server, "half", |call| async move {
        call.delta(json!("he")).await?;
        fail(call).await
    })
    .await;
    let frames = caller.stream("half", empty()).await.unwrap().map(|frame| frame.error());
    assert_eq!(frames.collect::<Vec<_>>().await, [None, Some(Error::transport("down"))]);
}

async fn dead_letters_stay_in_their_tenant(net: &Net) {
    let (caller, server) =
        net.pair_with(Bus::builder().middleware(DeadLetter).middleware(retry())).await;
    let [caller, server] = [caller, server].map(|bus| bus.for_tenant(Tenant::new("a").unwrap()));
    let _served = serve(&server, "fail", fail).await;
    let _subscribed = server.subscribe(Topic::new("job").unwrap(), fail).await.unwrap();
    let mut of_calls = caller.events(Topic::dead_letters("invoke.fail").unwrap()).await.unwrap();
    let mut of_events = caller.events(Topic::dead_letters("job").unwrap()).await.unwrap();

    let (request, event) = (empty().envelope, Envelope::new("job", json!(1)));
    assert_eq!(caller.invoke("fail", request.clone()).await, Err(Error::transport("down")));
    caller.publish(event.clone()).await.unwrap();
    for (letters, sent) in [(&mut of_calls, request), (&mut of_events, event)] {
        let letter = letters.next().await.unwrap();
        assert_eq!((letter.event_id, letter.reply_to), (sent.event_id, None));
        assert_eq!(letter.metadata.text("acp.dlq.original_event_type"), Some(&*sent.event_type));
        assert_eq!(letter.metadata.text("acp.dlq.last_error"), Some("TRANSPORT_FAILURE: down"));
    }
}

async fn a_dead_letter_is_not_lettered_again(net: &Net) {
    let (caller, server) = net.pair_with(Bus::builder().middleware(DeadLetter)).await;
    let letters = Count::default();
    let count = letters.clone();
    let reader = move |call| {
        count.add();
        fail(call)
    };
    let _reader = server.subscribe(Topic::dead_letters(">").unwrap(), reader).await.unwrap();
    let _served = serve(&server, "fail", fail).await;
    caller.invoke("fail", empty()).await.unwrap_err();
    assert!(server.close(NEVER).await);
    assert_eq!(letters.get(), 1);
}

async fn trace_makes_each_handler_the_parent_of_its_calls(net: &Net) {
    let (caller, server) = net.pair_with(Bus::builder().middleware(Trace)).await;
    let _inner =
        serve(&caller, "inner", |call| async move { Ok(json!(call.info().request.traceparent)) })
            .await;
    let _outer = serve(&server, "outer", |call| async move {
        Ok(call.bus().invoke("inner", empty()).await?.payload)
    })
    .await;
    let call = caller.call("outer", empty()).await.unwrap();
    let span = call.info().span();
    let seen: Value = call.invoke().await.unwrap().payload.decode().unwrap();
    assert_eq!(TraceParent::parse(seen.as_str().unwrap()), Some(span));
}

#[tokio::test(start_paused = true)]
async fn retry_backs_off_and_only_for_retryable_errors() {
    let retry = Retry::new(4).backoff(Duration::from_secs(1), Duration::from_secs(3));
    let bus = Bus::builder().middleware(retry).memory();
    let _down = serve(&bus, "down", fail).await;
    let _wrong = serve(&bus, "wrong", |_| async { Err::<(), _>(Error::invalid("no")) }).await;
    let began = Instant::now();
    assert_eq!(bus.invoke("wrong", empty()).await.unwrap_err().code, Code::InvalidRequest);
    assert_eq!(bus.invoke("down", empty()).await.unwrap_err().code, Code::TransportFailure);
    assert_eq!(began.elapsed().as_secs(), 1 + 2 + 3);
}
