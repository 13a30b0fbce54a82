use std::future::ready;

use futures_util::StreamExt;
use pillion_bus::{Bus, Call, Target, Topic};
use pillion_wire::{Code, Envelope, Error, Pattern, event_type};
use serde_json::json;

use crate::broker::Broker;
use crate::support::{Stuck, begin, connect, echo, empty, filler, serve, until};

with_broker!(
    an_oversized_message_is_an_error_with_both_sizes,
    a_handler_that_dies_mid_call_is_an_error,
    a_handler_that_dies_as_the_request_comes_is_an_error,
    a_caller_that_dies_cancels_the_call,
    a_broker_restart_fails_open_calls_and_then_heals,
    models_are_served_only_if_exposed,
);

const MAX_PAYLOAD: usize = 1 << 20;

fn assert_oversized(error: &Error) {
    let cause = error.cause.as_ref().unwrap_or_else(|| panic!("{error}"));
    assert!(cause["size"].as_u64().unwrap() > MAX_PAYLOAD as u64 && !error.retryable);
    assert_eq!(cause["max_payload"], MAX_PAYLOAD);
    assert!(cause.values().all(|size| error.message.contains(&size.to_string())), "{error}");
}

async fn an_oversized_message_is_an_error_with_both_sizes(broker: &Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let _served = serve(&server, "big", |call| async move {
        assert_oversized(&call.delta(filler(MAX_PAYLOAD)).await.unwrap_err());
        call.delta(filler(MAX_PAYLOAD - 1000)).await?;
        Ok(filler(MAX_PAYLOAD))
    })
    .await;
    assert_oversized(&caller.invoke("big", filler(MAX_PAYLOAD)).await.unwrap_err());
    assert_oversized(&caller.publish(Envelope::new("a", filler(MAX_PAYLOAD))).await.unwrap_err());

    let frames: Vec<_> = caller.stream("big", empty()).await.unwrap().collect().await;
    let [delta, last] = &frames[..] else { panic!("{} frames", frames.len()) };
    assert_eq!((&delta.event_type, delta.seq, last.seq), (&event_type::DELTA, 0, 1));
    assert_oversized(&last.error().unwrap());
}

async fn a_handler_that_dies_mid_call_is_an_error(broker: &Broker) {
    let (address, cable) = broker.cable().await;
    let (caller, server) = (connect(&broker.address).await, connect(&address).await);
    let _served = serve(&server, "slow", |call| async move {
        call.started(json!({})).await?;
        std::future::pending::<Result<(), _>>().await
    })
    .await;
    let mut frames = caller.stream("slow", empty()).await.unwrap();
    frames.next().await.unwrap();
    cable.abort();
    let error = frames.next().await.unwrap().error().unwrap();
    assert_eq!(error, Error::unavailable("the handler of slow went away mid-call"));
    until(|| server.gate().open_runs() == 0).await;
}

async fn a_handler_that_dies_as_the_request_comes_is_an_error(broker: &Broker) {
    let (address, cable) = broker.cable().await;
    let (caller, server) = (connect(&broker.address).await, connect(&address).await);
    let _served = serve(&server, "brittle", move |call: Call| {
        if call.payload().is_empty() {
            cable.abort();
        }
        ready(Ok(()))
    })
    .await;
    caller.invoke("brittle", json!("lives")).await.unwrap();
    let error = caller.invoke("brittle", empty()).await.unwrap_err();
    assert_eq!(error, Error::unavailable("the handler of brittle went away mid-call"));
}

async fn a_caller_that_dies_cancels_the_call(broker: &Broker) {
    let (address, cable) = broker.cable().await;
    let (caller, server) = (connect(&address).await, connect(&broker.address).await);
    let stuck = Stuck::on(&server).await;
    let call = begin(&caller, "stuck");
    stuck.running.reaches(1).await;
    cable.abort();
    stuck.running.reaches(0).await;
    assert_eq!(call.await.unwrap().unwrap_err().code, Code::TransportFailure);
}

async fn a_broker_restart_fails_open_calls_and_then_heals(broker: &mut Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let mut events = server.events(Topic::new("tick").unwrap()).await.unwrap();
    let (stuck, _served) = (Stuck::on(&server).await, serve(&server, "echo", echo).await);
    let open = begin(&caller, "stuck");
    stuck.running.reaches(1).await;

    broker.kill().await;
    assert_eq!(open.await.unwrap().unwrap_err().code, Code::TransportFailure);
    stuck.running.reaches(0).await;
    assert!(!caller.is_connected());
    assert_eq!(caller.invoke("echo", empty()).await.unwrap_err().code, Code::TransportFailure);

    broker.restart().await;
    until(|| caller.is_connected() && server.is_connected()).await;
    // A new subscription is confirmed only after the old ones are back.
    drop(server.events(Topic::new("other").unwrap()).await.unwrap());
    caller.invoke("echo", empty()).await.unwrap();
    caller.publish(Envelope::new("tick", json!(1))).await.unwrap();
    assert!(events.next().await.is_some());
}

async fn models_are_served_only_if_exposed(broker: &Broker) {
    let server = Bus::builder().expose(Pattern::new("open").unwrap());
    let server = server.nats(&broker.address).await.unwrap();
    let _open = server.serve(Target::model("open").unwrap(), echo).await.unwrap();
    let _own = server.serve(Target::model("own").unwrap(), echo).await.unwrap();
    let caller = connect(&broker.address).await;
    caller.invoke("open", empty()).await.unwrap();
    assert_eq!(caller.invoke("own", empty()).await.unwrap_err().code, Code::NoHandler);
    server.invoke("own", empty()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn credentials_in_the_url_work_and_are_never_repeated() {
    let by_password = Broker::start(&["--user", "ann", "--pass", "p@ss/word"]).await;
    let by_token = Broker::start(&["--auth", "token"]).await;
    connect(&format!("nats://ann:p%40ss%2Fword@{}", by_password.address)).await;
    connect(&format!("nats://token@{}", by_token.address)).await;

    let at = &by_password.address;
    for url in [
        format!("nats://ann:hunter2@{at}"),
        format!("hunter2@{at}"),
        format!("nats://hunter2/x@{at}"),
        format!("nats://ann:hunter2#@{at}"),
        format!("http://ann:hunter2@{at}"),
        format!("nats://ann:hunter2@{at}x"),
    ] {
        let error = Bus::builder().nats(&url).await.err().unwrap();
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}
