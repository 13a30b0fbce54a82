use std::future::ready;

use pillion_bus::{Bus, Call, Target, Topic};
use pillion_wire::{Code, Envelope, Error, Pattern};
use serde_json::json;

use crate::broker::Broker;
use crate::support::{Stuck, begin, connect, echo, empty, serve, until};

with_broker!(
    a_handler_that_dies_mid_call_is_an_error,
    a_handler_that_dies_as_the_request_comes_is_an_error,
    a_request_that_is_lost_with_one_of_two_nodes_is_an_error,
    a_caller_that_dies_cancels_the_call,
    a_broker_restart_fails_open_calls_and_then_heals,
    models_are_served_only_if_exposed,
);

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

async fn a_request_that_is_lost_with_one_of_two_nodes_is_an_error(broker: &Broker) {
    let (address, cable) = broker.cable().await;
    let [caller, staying] = [connect(&broker.address).await, connect(&broker.address).await];
    let dying = connect(&address).await;
    let _staying = serve(&staying, "brittle", echo).await;
    let _dying = serve(&dying, "brittle", move |_| {
        cable.abort();
        ready(Ok(()))
    })
    .await;
    caller.discover().await;
    let error = loop {
        if let Err(error) = caller.invoke("brittle", empty()).await {
            break error;
        }
    };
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
    caller.discover().await;
    assert_eq!((caller.targets().len(), caller.target("own").is_none()), (1, true));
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
