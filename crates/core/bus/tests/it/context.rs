//! What passes to nested calls, and what tenants keep apart.

use std::sync::Arc;

use pillion_bus::middleware::{DeadLetter, Next, Recover, Retry, Trace};
use pillion_bus::{Bus, Call, Link, Topic};
use pillion_wire::{Code, Envelope, Error, RunId, Tenant};
use serde_json::{Value, json};

use crate::support::{Count, Log, Net, echo, empty, serve};

on_both_transports!(
    nested_calls_keep_run_session_and_trace,
    a_root_call_keeps_its_run,
    endless_nesting_is_stopped,
    tenants_are_apart,
    a_handler_stays_in_its_tenant,
);

const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

async fn describe(call: Call) -> Result<Value, Error> {
    let (info, request) = (call.info(), call.request());
    Ok(json!({
        "run": info.run, "link": info.link, "depth": info.depth,
        "parent": info.parent.map(|id| id.to_string()),
        "session": request.session_id, "trace": request.traceparent, "user": request.user_id,
    }))
}

async fn nested_calls_keep_run_session_and_trace(net: &Net) {
    let (caller, server) = net.pair().await;
    let _inner = serve(&caller, "inner", describe).await;
    let _outer = serve(&server, "outer", |call| async move {
        let bus = call.bus().clone();
        let spawned = tokio::spawn(call.scope(async move { bus.invoke("inner", empty()).await }));
        let direct = call.bus().invoke("inner", empty()).await?.payload;
        assert_eq!(spawned.await.unwrap()?.payload, direct);
        Ok(direct)
    })
    .await;

    let mut request = empty().session("s").run(RunId::new("run-1").unwrap());
    request.envelope.traceparent = Some(TRACEPARENT.into());
    request.envelope.user_id = Some("ann".into());
    let call = caller.call("outer", request).await.unwrap();
    let expected = json!({
        "run": "run-1", "link": "nested", "depth": 1, "parent": call.info().id.to_string(),
        "session": "s", "trace": TRACEPARENT, "user": null,
    });
    assert_eq!(call.invoke().await.unwrap().payload.decode::<Value>().unwrap(), expected);
}

async fn a_root_call_keeps_its_run(net: &Net) {
    let (caller, server) = net.pair().await;
    let _served = serve(&server, "describe", describe).await;
    for run in [None, Some((RunId::new("chosen").unwrap(), Link::Root))] {
        let mut request = empty();
        request.run = run;
        let call = caller.call("describe", request).await.unwrap();
        let run = json!(call.info().run);
        let seen: Value = call.invoke().await.unwrap().payload.decode().unwrap();
        assert_eq!((&seen["run"], &seen["link"]), (&run, &json!("root")));
    }
}

async fn endless_nesting_is_stopped(net: &Net) {
    let layered = Bus::builder().middleware(Trace).middleware(DeadLetter);
    let layered = layered.middleware(Retry::new(2)).middleware(Recover);
    let (caller, server) = net.pair_with(layered).await;
    let (calls, mut served) = (Count::default(), Vec::new());
    for (bus, own, other) in [(&server, "ping", "pong"), (&caller, "pong", "ping")] {
        let calls = calls.clone();
        let handler = move |call: Call| {
            calls.add();
            async move { call.bus().invoke(other, empty()).await }
        };
        served.push(serve(bus, own, handler).await);
    }
    let error = caller.invoke("ping", empty()).await.unwrap_err();
    assert!(error.message.contains("nested more than 16 deep"), "{error}");
    assert_eq!(calls.get(), 16);
}

async fn tenants_are_apart(net: &Net) {
    let (caller, server) = net.pair().await;
    let tenant = |bus: &Bus, name| bus.for_tenant(Tenant::new(name).unwrap());
    let _served = serve(&tenant(&server, "a"), "echo", echo).await;
    let reply = tenant(&caller, "a").invoke("echo", empty()).await.unwrap();
    assert_eq!(reply.tenant_id.unwrap(), "a");
    for outsider in [caller.clone(), tenant(&caller, "b")] {
        assert_eq!(outsider.invoke("echo", empty()).await.unwrap_err().code, Code::NoHandler);
    }
    let mut wild = empty();
    wild.envelope.tenant_id = Some("*".into());
    assert_eq!(caller.invoke("echo", wild).await.unwrap_err().code, Code::InvalidRequest);

    let mut heard = server.events(Topic::new(">").unwrap()).await.unwrap();
    tenant(&caller, "a").publish(Envelope::new("theirs", json!(1))).await.unwrap();
    caller.publish(Envelope::new("ours", json!(1))).await.unwrap();
    assert_eq!(heard.next().await.unwrap().event_type, "ours");
}

async fn a_handler_stays_in_its_tenant(net: &Net) {
    let (caller, server) = net.pair().await;
    let server = server.for_tenant(Tenant::new("a").unwrap());
    let _served =
        serve(&server, "where", |call| async move { Ok(json!(call.bus().tenant())) }).await;
    let mut request = empty();
    request.envelope.tenant_id = Some("a".into());
    assert_eq!(caller.invoke("where", request).await.unwrap().payload.as_str(), r#""a""#);
}

#[tokio::test]
async fn a_call_by_middleware_is_nested() {
    let guard = |call: Call, next: Next| async move {
        if &*call.info().target == "work" {
            call.bus().invoke("check", empty()).await?;
        }
        next.run(call).await
    };
    let log = Log::default();
    let bus = Bus::builder().middleware(guard).recorder(Arc::new(log.clone())).memory();
    let _served = (serve(&bus, "work", echo).await, serve(&bus, "check", echo).await);
    bus.invoke("work", empty()).await.unwrap();
    let [(check, ..), (work, ..)] = &log.ended()[..] else { panic!("expected two calls") };
    assert_eq!((&check.run, check.parent), (&work.run, Some(work.id)));
}

#[tokio::test]
async fn a_traceparent_leads_back_to_the_open_run() {
    let bus = Bus::memory();
    let open = bus.call("a", empty().run(RunId::new("named").unwrap())).await.unwrap();
    let mut back = empty();
    back.envelope.traceparent = Some(open.info().span().to_string().into());
    let joined = bus.call("b", back).await.unwrap();
    assert_eq!((&*joined.info().run, joined.info().link), ("named", Link::Trace));
}
