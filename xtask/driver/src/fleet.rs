//! The rows of durable events and of several nodes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, stream};
use pillion::{Bus, Call, Code, Envelope, Payload, Target, Uuid};
use serde_json::value::RawValue;

use crate::bare::encode;
use crate::load::{Load, leak};

/// How long the limited handler takes: long enough that its limit binds, and not the processors.
const WORK: Duration = Duration::from_millis(100);

pub async fn serve_limited(nats: &str, concurrency: usize) -> Result<()> {
    let bus = Bus::builder().nats(nats).await?;
    let wait = |call: Call| async move {
        tokio::time::sleep(WORK).await;
        Ok(call.payload().clone())
    };
    let _served = bus.serve(Target::agent("limited")?.concurrency(concurrency), wait).await?;
    println!("ready");
    std::future::pending().await
}

pub async fn call_limited(load: Load) -> Result<()> {
    let (bus, payload) = connect(&load).await?;
    bus.discover().await;
    let call = || async {
        loop {
            match bus.invoke("limited", payload.clone()).await {
                Err(full) if full.code == Code::BackpressureDrop => tokio::task::yield_now().await,
                reply => {
                    ensure!(reply?.payload == *payload, "wrong reply");
                    return Ok(());
                }
            }
        }
    };
    load.measure(call).await
}

pub async fn publish(load: Load) -> Result<()> {
    let (bus, payload) = connect(&load).await?;
    let publish = || async {
        let stored = bus.publish_durable(Envelope::new("tick", payload.clone())).await?;
        ensure!(!stored.duplicate, "a new event was taken for a duplicate");
        Ok(())
    };
    load.measure(publish).await
}

/// Publishes the same envelopes to a stream in files, each with an id and each acknowledged.
pub async fn publish_bare(load: Load) -> Result<()> {
    let client = async_nats::connect(load.nats.as_ref().context("no broker named")?).await?;
    let (context, payload) =
        (leak(jetstream::new(client)), leak(RawValue::from_string(load.payload.clone())?));
    let subjects = vec!["acp.v1.events.>".into()];
    context
        .create_stream(stream::Config { name: "bare".into(), subjects, ..Default::default() })
        .await?;
    let publish = || async {
        let message = PublishMessage::build().payload(encode("tick", payload)?);
        let message = message.message_id(Uuid::now_v7().to_string());
        let stored = context.send_publish("acp.v1.events.tick", message).await?.await?;
        ensure!(!stored.duplicate, "a new event was taken for a duplicate");
        Ok(())
    };
    load.measure(publish).await
}

async fn connect(load: &Load) -> Result<(&'static Bus, &'static Payload)> {
    let bus = Bus::builder().nats(load.nats.as_ref().context("no broker named")?).await?;
    Ok((leak(bus), leak(Payload::parse(load.payload.clone())?)))
}
