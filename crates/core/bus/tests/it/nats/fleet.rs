//! What nodes know of each other, and do for each other.

use std::sync::Arc;

use futures_util::StreamExt;
use pillion_bus::{Bus, Kind, Request, Target, is_cancellation};
use pillion_wire::{Code, RunId, Tenant};
use serde_json::json;

use crate::broker::Broker;
use crate::support::{Log, NEVER, Stuck, begin, connect, echo, empty, serve, until};

with_broker!(
    five_hundred_tools_are_listed_until_their_node_dies,
    the_list_follows_changes_and_drains_within_a_tenant,
    a_draining_node_serves_only_the_runs_that_it_holds,
    a_full_node_passes_a_call_to_another,
    a_cancel_reaches_the_nodes_of_its_project,
    a_pause_holds_calls_from_other_nodes,
);

fn in_run(run: &str) -> Request {
    empty().run(RunId::new(run).unwrap())
}

async fn five_hundred_tools_are_listed_until_their_node_dies(broker: &Broker) {
    let (address, cable) = broker.cable().await;
    let (server, mut served) = (connect(&address).await, Vec::new());
    // Together they are more than one message holds.
    let schema = json!({"type": "object", "description": "x".repeat(3000)});
    for n in 0..500 {
        let tool = Target::tool(format!("t.{n}")).unwrap().description("Does it.");
        served.push(server.serve(tool.input_schema(schema.clone()), echo).await.unwrap());
    }
    let log = Log::default();
    let caller = Bus::builder().observer(Arc::new(log.clone()));
    let caller = caller.nats(&broker.address).await.unwrap();
    until(|| caller.targets().len() == 500).await;
    let tool = caller.target("t.7").unwrap();
    assert_eq!((&*tool.description, &tool.input_schema), ("Does it.", &Some(schema)));
    caller.invoke("t.7", empty()).await.unwrap();
    assert_eq!(log.ended()[0].0.kind, Kind::Tool);

    let mut changes = Box::pin(caller.target_changes());
    cable.abort();
    changes.next().await;
    assert!(caller.targets().is_empty());
}

async fn the_list_follows_changes_and_drains_within_a_tenant(broker: &Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let names = |bus: &Bus| bus.targets().iter().map(|it| it.name.to_string()).collect::<Vec<_>>();
    let acme = |bus: &Bus| bus.for_tenant(Tenant::new("acme").unwrap());
    let (_a, b) = (serve(&server, "a", echo).await, serve(&server, "b", echo).await);
    let (_own, _c) = (serve(&caller, "a", echo).await, serve(&acme(&server), "c", echo).await);
    caller.discover().await;
    acme(&caller).discover().await;
    assert_eq!(
        (names(&caller), names(&acme(&caller))),
        (vec!["a".into(), "b".into()], vec!["c".into()])
    );
    drop(b);
    until(|| names(&caller) == ["a"]).await;
    server.gate().drain();
    until(|| names(&acme(&caller)).is_empty()).await;
}

async fn a_draining_node_serves_only_the_runs_that_it_holds(broker: &Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let _served = serve(&server, "echo", echo).await;
    caller.discover().await;
    let _open = server.gate().hold(RunId::new("open").unwrap());
    server.gate().drain();
    let refusal = loop {
        caller.invoke("echo", in_run("open")).await.unwrap();
        if let Err(refusal) = caller.invoke("echo", in_run("new")).await {
            break refusal;
        }
    };
    assert!(refusal.retryable && refusal.message.contains("draining"), "{refusal}");
    caller.invoke("echo", in_run("open")).await.unwrap();
}

async fn a_full_node_passes_a_call_to_another(broker: &Broker) {
    let (caller, mut nodes) = (connect(&broker.address).await, Vec::new());
    for _ in 0..3 {
        nodes.push(Stuck::with(&connect(&broker.address).await, |it| it.concurrency(4)).await);
    }
    caller.discover().await;
    let _calls: Vec<_> = (0..12).map(|_| begin(&caller, "stuck")).collect();
    for node in &nodes {
        node.running.reaches(4).await;
    }
    assert_eq!(caller.invoke("stuck", empty()).await.unwrap_err().code, Code::BackpressureDrop);
}

async fn a_cancel_reaches_the_nodes_of_its_project(broker: &Broker) {
    let at = &broker.address;
    let [operator, holder, worker] = [connect(at).await, connect(at).await, connect(at).await];
    let stranger = Bus::builder().project("other").timeout(NEVER).nats(at).await.unwrap();
    let (stuck, run) = (Stuck::on(&worker).await, RunId::new("r").unwrap());
    let _same_name = stranger.gate().hold(run.clone());
    stranger.discover().await;
    assert_eq!(operator.cancel_run(&run, "early").await, None);

    let mut frames = holder.stream("stuck", in_run("r")).await.unwrap();
    stuck.running.reaches(1).await;
    holder.discover().await;
    assert!(operator.cancel_run(&run, "enough").await.is_some());
    assert!(is_cancellation(&frames.next().await.unwrap().error().unwrap()));
    stuck.running.reaches(0).await;
    assert!(is_cancellation(&operator.invoke("stuck", in_run("r")).await.unwrap_err()));
    assert!(!stranger.gate().is_cancelled(&run));
}

async fn a_pause_holds_calls_from_other_nodes(broker: &Broker) {
    let (caller, server) = (connect(&broker.address).await, connect(&broker.address).await);
    let _served = serve(&server, "echo", echo).await;
    server.gate().pause();
    let call = begin(&caller, "echo");
    until(|| server.gate().runs().iter().any(|run| run.held == 1)).await;
    assert!(!call.is_finished());
    server.gate().resume();
    call.await.unwrap().unwrap();
}
