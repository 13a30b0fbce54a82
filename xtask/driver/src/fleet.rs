//! The rows of durable events and of several nodes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, stream};
use futures_util::stream::iter;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use pillion::{Bus, Call, Code, Envelope, Group, Payload, Target, Uuid};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use crate::bare::encode;
use crate::load::{Load, leak};

/// How long the limited handler takes: long enough that its limit binds, and not the processors.
const WORK: Duration = Duration::from_millis(100);

/// How many events wait for a group.
const BACKLOG: u32 = 10_000;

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

pub async fn group(load: Load) -> Result<()> {
    let (bus, payload) = connect(&load).await?;
    backlog(&load).await?;
    let (handled, began) = (leak(Semaphore::new(0)), Instant::now());
    let handler = move |event: Call| async move {
        assert_eq!(event.payload(), payload);
        handled.add_permits(1);
        Ok(())
    };
    let group = Group::new("bench", "tick")?.concurrency(load.callers);
    let _reading = bus.subscribe_durable(group, handler).await?;
    let _all = handled.acquire_many(BACKLOG).await?;
    println!("{}", f64::from(BACKLOG) / began.elapsed().as_secs_f64());
    Ok(())
}

pub async fn group_bare(load: Load) -> Result<()> {
    let client = async_nats::connect(load.nats.as_ref().context("no broker named")?).await?;
    backlog(&load).await?;
    let (context, began) = (jetstream::new(client), Instant::now());
    let name = context.stream_by_subject("acp.v1._durable.all.tick").await?;
    let consumer = context.create_consumer_on_stream(pull::Config::default(), name).await?;
    // Like a group, it holds no event but those that it is working on.
    let events = consumer.stream().max_messages_per_batch(load.callers).messages().await?;
    let payload = &load.payload;
    let handle = |event: jetstream::Message| async move {
        ensure!(Envelope::decode(event.payload.clone())?.payload.as_str() == payload);
        event.double_ack().await.map_err(anyhow::Error::from_boxed)
    };
    events.take(BACKLOG as usize).err_into().try_for_each_concurrent(load.callers, handle).await?;
    println!("{}", f64::from(BACKLOG) / began.elapsed().as_secs_f64());
    Ok(())
}

async fn backlog(load: &Load) -> Result<()> {
    let (bus, payload) = connect(load).await?;
    let publish = |_| bus.publish_durable(Envelope::new("tick", payload.clone())).map_ok(drop);
    Ok(iter(0..BACKLOG).map(Ok).try_for_each_concurrent(64, publish).await?)
}

async fn connect(load: &Load) -> Result<(&'static Bus, &'static Payload)> {
    let bus = Bus::builder().nats(load.nats.as_ref().context("no broker named")?).await?;
    Ok((leak(bus), leak(Payload::parse(load.payload.clone())?)))
}
