//! The bus rows, on the library's public API.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use pillion::{Bus, Call, Envelope, Payload, Registration, Target, Topic, event_type};
use serde_json::Value;
use tokio::sync::watch;

use crate::load::{BURST, Load, Work, leak};

pub async fn serve(nats: &str) -> Result<()> {
    let _served = register(&Bus::builder().agent_id("responder").nats(nats).await?).await?;
    println!("ready");
    std::future::pending().await
}

pub async fn call(load: Load) -> Result<()> {
    let caller = Bus::builder().agent_id("caller");
    let (bus, _served) = match &load.nats {
        Some(nats) => (leak(caller.nats(nats).await?), None),
        None => {
            let bus = leak(caller.memory());
            (bus, Some(register(bus).await?))
        }
    };
    let payload = leak(Payload::parse(load.payload.clone())?);
    match load.work {
        Work::Invoke => load.measure(|| invoke(bus, payload)).await,
        Work::Stream => load.measure(|| stream(bus, payload)).await,
        Work::Publish => {
            let sent = leak(AtomicU64::new(0));
            load.measure(|| publish(bus, payload, sent)).await
        }
    }
}

async fn register(bus: &Bus) -> Result<[Registration; 4]> {
    let echo = |call: Call| async move { Ok(call.payload().clone()) };
    let frames = |call: Call| async move {
        for _ in 0..BURST {
            call.delta(call.payload().clone()).await?;
        }
        Ok(Payload::default())
    };
    let arrived = leak(watch::Sender::new(0_u64));
    let count = |_: Call| async {
        arrived.send_modify(|count| *count += 1);
        Ok(Payload::default())
    };
    let received = move |call: Call| async move {
        let wanted: u64 = call.payload().decode()?;
        arrived.subscribe().wait_for(|count| *count >= wanted).await.ok();
        Ok(call.payload().clone())
    };
    Ok([
        bus.serve(Target::agent("echo")?, echo).await?,
        bus.serve(Target::agent("frames")?.concurrency(usize::MAX), frames).await?,
        bus.subscribe(Topic::new("tick")?, count).await?,
        bus.serve(Target::agent("received")?, received).await?,
    ])
}

async fn invoke(bus: &Bus, payload: &Payload) -> Result<()> {
    let reply = bus.invoke("echo", payload.clone()).await?;
    ensure!(reply.payload.as_str() == payload.as_str(), "wrong reply: {reply:?}");
    Ok(())
}

async fn stream(bus: &Bus, payload: &Payload) -> Result<()> {
    let mut frames = bus.stream("frames", payload.clone()).await?;
    for _ in 0..BURST {
        let delta = frames.next().await;
        let right = delta.as_ref().is_some_and(|delta| delta.payload.as_str() == payload.as_str());
        ensure!(right, "wrong delta: {delta:?}");
    }
    let last = frames.next().await.map(|last| last.event_type);
    ensure!(last == Some(event_type::FINAL), "wrong last frame: {last:?}");
    Ok(())
}

async fn publish(bus: &Bus, payload: &Payload, sent: &AtomicU64) -> Result<()> {
    for _ in 0..BURST {
        bus.publish(Envelope::new("tick", payload.clone())).await?;
    }
    let total = sent.fetch_add(BURST, Ordering::Relaxed) + BURST;
    bus.invoke("received", Value::from(total)).await?;
    Ok(())
}
