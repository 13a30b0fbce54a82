//! Pulling messages from a JetStream consumer.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use pillion_wire::Error;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::Start;
use super::log::{ANSWER_WAIT, Log};
use crate::nats::{failed, silent};

/// About the most bytes that one pull asks for. The broker sends them at once, and closes a
/// connection that has 64 MiB unsent.
const PULL_BYTES: usize = 4 << 20;

/// How long one request waits. A server that dies forgets it without a word.
///
/// Server 2.9 counts an attempt and delivers nothing if a request expires just as an event is due
/// again. So our waits are not whole seconds, which those of users mostly are.
const LONGEST_REQUEST: Duration = Duration::from_millis(1730);

/// A pulled message keeps the subject that it was stored under, so it cannot go to a mailbox.
pub struct Puller {
    log: Arc<Log>,
    pub consumer: String,
    /// The most messages that the broker gives for one request.
    max_batch: usize,
    next: Subject,
    inbox: Subject,
    messages: Subscriber,
}

/// What the reply subject of a pulled message says of it.
pub struct Position<'a> {
    pub stream: &'a str,
    pub consumer: &'a str,
    pub attempt: u64,
    pub sequence: u64,
    /// Counts the consumer's deliveries, from 1.
    pub delivery: u64,
}

impl Puller {
    /// `info` is what the broker says of the consumer.
    pub async fn open(log: Arc<Log>, info: &Value) -> Result<Self, Error> {
        let consumer = info["name"].as_str().unwrap_or_default();
        let max_batch = info["config"]["max_batch"].as_u64().map_or(usize::MAX, |it| it as usize);
        let inbox = Subject::from(log.nats.client.new_inbox());
        let messages = log.nats.client.subscribe(inbox.clone()).await.map_err(failed)?;
        let next = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{consumer}", log.name).into();
        Ok(Self { log, consumer: consumer.into(), max_batch, next, inbox, messages })
    }

    /// Up to `most` messages that are ready. If there is none, it waits up to `wait` for one.
    pub async fn pull(&mut self, most: usize, wait: Duration) -> Result<Vec<Message>, Error> {
        let most = most.min(self.max_batch);
        if most > 1 || wait.is_zero() {
            let bytes = PULL_BYTES + self.log.nats.client.max_payload();
            let asked = json!({"batch": most, "max_bytes": bytes, "no_wait": true});
            let ready = self.request(asked, most, Duration::ZERO).await?;
            if !ready.is_empty() || wait.is_zero() {
                return Ok(ready);
            }
        }
        let began = Instant::now();
        loop {
            let left = wait.saturating_sub(began.elapsed());
            let turn = left.clamp(Duration::from_millis(1), LONGEST_REQUEST);
            let asked = json!({"batch": 1, "expires": turn.as_nanos() as u64});
            let pulled = self.request(asked, 1, turn).await?;
            if !pulled.is_empty() || left <= turn {
                return Ok(pulled);
            }
        }
    }

    async fn request(
        &mut self,
        body: Value,
        most: usize,
        wait: Duration,
    ) -> Result<Vec<Message>, Error> {
        let (nats, body) = (&self.log.nats, Bytes::from(body.to_string()));
        nats.publish(self.next.clone(), Some(self.inbox.clone()), body).await?;
        let (mut pulled, deadline) = (Vec::new(), Instant::now() + wait + ANSWER_WAIT);
        while pulled.len() < most {
            let error = match timeout_at(deadline, self.messages.next()).await.ok().flatten() {
                Some(message @ Message { status: None, .. }) => {
                    pulled.push(message);
                    continue;
                }
                Some(Message {
                    status: Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT), ..
                }) => break,
                Some(end) => match end.description.as_deref() {
                    // It follows the last message of the request before.
                    Some("Batch Completed") => continue,
                    why => failed(why.unwrap_or("the consumer is gone")),
                },
                None => silent(wait + ANSWER_WAIT),
            };
            return if pulled.is_empty() { Err(error) } else { Ok(pulled) };
        }
        Ok(pulled)
    }
}

impl<'a> Position<'a> {
    pub fn read(reply: &'a str) -> Result<Self, Error> {
        let read = || {
            let printable = !reply.contains(|c: char| c.is_whitespace() || c.is_control());
            let words: Vec<_> =
                reply.strip_prefix("$JS.ACK.").filter(|_| printable)?.split('.').collect();
            // The longer form has a domain and an account first.
            let words = if words.len() > 7 { &words[2..] } else { &words[..] };
            let [stream, consumer, attempt, sequence, delivery, _, _, ..] = words else {
                return None;
            };
            let (attempt, sequence) = (attempt.parse().ok()?, sequence.parse().ok()?);
            Some(Self { stream, consumer, attempt, sequence, delivery: delivery.parse().ok()? })
        };
        read().ok_or_else(|| Error::invalid("this is not the receipt of a delivery"))
    }
}

/// The settings that make a consumer begin at `start`.
pub fn starting(start: Start) -> Value {
    match start {
        Start::First | Start::Sequence(0) => json!({"deliver_policy": "all"}),
        Start::New => json!({"deliver_policy": "new"}),
        Start::Sequence(at) => json!({"deliver_policy": "by_start_sequence", "opt_start_seq": at}),
        Start::Time(at) => json!({"deliver_policy": "by_start_time", "opt_start_time": at}),
    }
}
