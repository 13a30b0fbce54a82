//! Ceilings: the same messages through the same libraries, with no deadlines, limits, routing,
//! authentication or record. Every message is still parsed.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use async_nats::Client;
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use pillion::{Timestamp, Uuid};
use pillion_journal::Batch;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::net::TcpListener;

use crate::load::{BURST, Load, Work, leak};

pub async fn serve(nats: &str) -> Result<()> {
    let client = async_nats::connect(nats).await?;
    // One subscription keeps the order of arrival, so `received` is answered after its events.
    let mut messages = client.subscribe("acp.v1.>").await?;
    client.flush().await?;
    println!("ready");
    while let Some(message) = messages.next().await {
        let request: Message = serde_json::from_slice(&message.payload)?;
        let Some(inbox) = message.reply else { continue };
        let frames = if message.subject.ends_with("frames") { BURST + 1 } else { 1 };
        for _ in 0..frames {
            let reply = encode("agent.response.final", request.payload)?;
            client.publish(inbox.clone(), reply).await?;
        }
    }
    Ok(())
}

pub async fn call(load: Load) -> Result<()> {
    let client = leak(async_nats::connect(load.nats.as_ref().context("no broker named")?).await?);
    let payload = leak(RawValue::from_string(load.payload.clone())?);
    match load.work {
        Work::Invoke => load.measure(|| invoke(client, payload)).await,
        Work::Stream => {
            let streams = leak(AtomicU64::new(0));
            load.measure(|| stream(client, payload, streams)).await
        }
        Work::Publish => load.measure(|| publish(client, payload)).await,
    }
}

pub async fn http(port: u16) -> Result<()> {
    let echo = |request: Request<Incoming>| async {
        let body = request.into_body().collect().await?.to_bytes();
        serde_json::from_slice::<&RawValue>(&body)?;
        let reply = Response::builder().header("content-type", "application/json");
        anyhow::Ok(reply.body(Full::new(body))?)
    };
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(echo)),
        );
    }
}

/// Makes the data of each batch durable with one write and one sync. Like a write-ahead log, it
/// goes round a small file, so that few syncs have to record a new length.
pub fn sync(file: &Path, data: &str, events: usize) -> Result<()> {
    let (file, batch) = (File::create(file)?, data.repeat(Batch::MAX_EVENTS));
    let start = Instant::now();
    for number in 0..events.div_ceil(Batch::MAX_EVENTS) {
        file.write_all_at(batch.as_bytes(), (number % 100 * batch.len()) as u64)?;
        file.sync_data()?;
    }
    println!("{}", events as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

/// The fields that every envelope must have, and a payload.
#[derive(Serialize, Deserialize)]
struct Message<'a> {
    spec_version: &'a str,
    schema_version: u8,
    event_id: &'a str,
    event_type: &'a str,
    occurred_at: Timestamp,
    #[serde(borrow)]
    payload: &'a RawValue,
}

const REQUEST: &str = "agent.message.received";

pub fn encode(event_type: &str, payload: &RawValue) -> Result<Bytes> {
    let mut id = Uuid::encode_buffer();
    let message = Message {
        spec_version: "acp/1.0",
        schema_version: 1,
        event_id: Uuid::now_v7().hyphenated().encode_lower(&mut id),
        event_type,
        occurred_at: Timestamp::now(),
        payload,
    };
    let mut bytes = Vec::with_capacity(payload.get().len() + 256);
    serde_json::to_writer(&mut bytes, &message)?;
    Ok(bytes.into())
}

fn check(reply: &[u8], payload: &RawValue) -> Result<()> {
    let reply: Message = serde_json::from_slice(reply)?;
    ensure!(reply.payload.get() == payload.get(), "wrong reply: {}", reply.payload);
    Ok(())
}

async fn invoke(client: &Client, payload: &RawValue) -> Result<()> {
    check(&client.request("acp.v1.invoke.echo", encode(REQUEST, payload)?).await?.payload, payload)
}

async fn stream(client: &Client, payload: &RawValue, streams: &AtomicU64) -> Result<()> {
    let inbox = format!("_INBOX.{}", streams.fetch_add(1, Ordering::Relaxed));
    let mut frames = client.subscribe(inbox.clone()).await?;
    client.publish_with_reply("acp.v1.invoke.frames", inbox, encode(REQUEST, payload)?).await?;
    for _ in 0..=BURST {
        check(&frames.next().await.context("the stream was cut")?.payload, payload)?;
    }
    Ok(())
}

async fn publish(client: &Client, payload: &RawValue) -> Result<()> {
    for _ in 0..BURST {
        client.publish("acp.v1.events.tick", encode("tick", payload)?).await?;
    }
    invoke(client, payload).await
}
