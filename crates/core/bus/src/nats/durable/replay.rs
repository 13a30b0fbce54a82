//! Reading the stored events from a point on. The broker keeps no position for the reader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use futures_util::stream::{self, BoxStream};
use pillion_wire::{Envelope, Error, Pattern};
use serde_json::{Value, json};

use super::consumer::{Position, Puller, starting};
use super::log::{Log, Parts, is_the_brokers};
use super::{SEQUENCE, Start};
use crate::Bus;

/// How many events are read ahead.
const BATCH: usize = 64;

/// How long the broker keeps the consumer of a reader that has stopped.
const ABANDONED: Duration = Duration::from_secs(10);

/// Stored events in order, each once, and then the new ones. It ends only after an error.
pub type Replay = BoxStream<'static, Result<Envelope, Error>>;

struct Reader {
    log: Arc<Log>,
    filter: String,
    /// Where the events that have not been given out begin.
    start: Start,
    /// The consumer, and how many messages it has delivered. After any doubt another is made.
    consumer: Option<(Puller, u64)>,
    ready: VecDeque<Message>,
}

impl Bus {
    /// The durable events that match `pattern`, from `start` on. Each has its place in the stream
    /// as `acp.sequence` in its metadata. A slow reader misses nothing, unless the stream fills up
    /// and drops what it has not read, which is an error.
    pub async fn replay(&self, pattern: &Pattern, start: Start) -> Result<Replay, Error> {
        let log = self.log()?;
        let filter = format!("{}all.{pattern}", log.root);
        let mut reader = Reader { log, filter, start, consumer: None, ready: VecDeque::new() };
        reader.consumer = Some(reader.open().await?);
        Ok(Box::pin(stream::try_unfold(reader, |mut reader| async move {
            Ok(Some((reader.next().await?, reader)))
        })))
    }
}

impl Reader {
    async fn next(&mut self) -> Result<Envelope, Error> {
        loop {
            let Some(message) = self.ready.pop_front() else {
                self.fill().await?;
                continue;
            };
            let at = Position::read(message.reply.as_deref().unwrap_or_default())?;
            match &mut self.consumer {
                Some((_, delivered)) if at.delivery == *delivered + 1 => *delivered += 1,
                // A message was lost on its way.
                _ => {
                    (self.consumer, self.ready) = Default::default();
                    continue;
                }
            }
            self.start = Start::Sequence(at.sequence + 1);
            let parts = message.headers.as_ref().and_then(Parts::read);
            match self.log.event(parts.as_ref(), message.payload).await {
                Ok(mut event) => {
                    event.metadata.insert(SEQUENCE, at.sequence);
                    return Ok(event);
                }
                Err(error) if is_the_brokers(&error) => return Err(error),
                Err(error) => tracing::warn!("skipped durable event {}: {error}", at.sequence),
            }
        }
    }

    async fn fill(&mut self) -> Result<(), Error> {
        let (mut puller, delivered) = match self.consumer.take() {
            Some(consumer) => consumer,
            None => self.open().await?,
        };
        let Ok(pulled) = puller.pull(BATCH, Duration::from_secs(2)).await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            return Ok(());
        };
        // A consumer steps over dropped events without a word.
        let first = pulled.first().and_then(|first| Position::read(first.reply.as_deref()?).ok());
        if let (Start::Sequence(next), Some(first)) = (self.start, first)
            && first.sequence > next
        {
            self.bounds().await?;
        }
        if pulled.is_empty() {
            // Nothing is lost if the stream drops what did not match, so our place moves on.
            let info =
                self.log.call_once("CONSUMER.INFO", Some(&puller.consumer), &Value::Null).await;
            let Some(at) = info.ok().map(|mut info| info["delivered"].take()) else {
                return Ok(());
            };
            if at["consumer_seq"] != delivered {
                return Ok(());
            }
            if let (Start::Sequence(next), Some(passed)) = (self.start, at["stream_seq"].as_u64()) {
                self.start = Start::Sequence(next.max(passed + 1));
            }
        }
        (self.consumer, self.ready) = (Some((puller, delivered)), pulled.into());
        Ok(())
    }

    async fn open(&mut self) -> Result<(Puller, u64), Error> {
        let last = self.bounds().await?;
        if self.start == Start::New {
            self.start = Start::Sequence(last + 1);
        }
        let mut config = starting(self.start);
        config["filter_subject"] = self.filter.clone().into();
        config["ack_policy"] = "none".into();
        config["mem_storage"] = true.into();
        config["num_replicas"] = 1.into();
        config["inactive_threshold"] = (ABANDONED.as_nanos() as u64).into();
        let request = json!({"stream_name": self.log.name, "config": config});
        let made = self.log.call("CONSUMER.CREATE", None, request).await?;
        Ok((Puller::open(self.log.clone(), &made).await?, 0))
    }

    /// The last sequence number. It fails if our place is not within the stream.
    async fn bounds(&self) -> Result<u64, Error> {
        let state = self.log.call("STREAM.INFO", None, Value::Null).await?["state"].take();
        let [first, last] = ["first_seq", "last_seq"].map(|key| state[key].as_u64().unwrap_or(0));
        match self.start {
            Start::Sequence(next @ 1..) if next < first => Err(Error::invalid(format!(
                "the events from {next} to {} are no longer kept; start from `first`",
                first - 1
            ))),
            Start::Sequence(next) if next > last + 1 => {
                Err(Error::invalid(format!("there is no event {next} yet; the last is {last}")))
            }
            _ => Ok(last),
        }
    }
}
