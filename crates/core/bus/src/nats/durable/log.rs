//! One JetStream stream: of a tenant's durable events, or of their dead letters.
//!
//! The broker repeats what is stored under `all` on the plain subjects, after it has dropped the
//! duplicates. So a plain subscriber gets a durable event once, however often it was published.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, Subject};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pillion_wire::{Code, Envelope, Error, Name, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Stored;
use crate::nats::parcel::{MAX_MESSAGE, within_limit};
use crate::nats::{Content, Nats, Retention, failed};

/// How long an operation is tried again while the broker is away or elects a leader.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long one try waits for its answer.
pub const ANSWER_WAIT: Duration = Duration::from_secs(3);

/// Room for our headers, which count towards the broker's limit.
const HEADER_ROOM: usize = 1024;

const PARTS: &str = "Acp-Parts";

/// How many servers of a cluster keep a stream, unless a setting says otherwise.
const REPLICAS: u64 = 3;

/// JetStream's error codes.
pub mod code {
    pub const INCOMPLETE: u64 = 10004;
    pub const NO_PEERS: u64 = 10005;
    pub const UNAVAILABLE: u64 = 10008;
    pub const NOT_LEADER: u64 = 10009;
    pub const NO_CONSUMER: u64 = 10014;
    pub const NO_MESSAGE: u64 = 10037;
    pub const NOT_FOR_ACCOUNT: u64 = 10039;
    pub const STREAM_EXISTS: u64 = 10058;
    pub const NO_STREAM: u64 = 10059;
    pub const NO_CLUSTER: u64 = 10074;
    pub const NOT_STORED: u64 = 10077;
    pub const STREAM_OFFLINE: u64 = 10118;
    pub const CONSUMER_OFFLINE: u64 = 10119;
    pub const TOO_MANY_UNACKNOWLEDGED: u64 = 10121;
    pub const ID_UNDER_WAY: u64 = 10158;
    pub const TOO_MANY_REQUESTS: u64 = 10167;
}

pub struct Log {
    pub(super) nats: Arc<Nats>,
    pub(super) name: String,
    /// The start of its subjects, and of the plain ones, each with the dot.
    pub(super) root: String,
    plain: String,
    /// Whether the stream is known to exist.
    ready: AtomicBool,
    /// Held while the stream is made or trimmed.
    upkeep: Mutex<()>,
}

/// Where the pieces of an event that is too large for one message are stored.
pub struct Parts {
    pub size: usize,
    pub(super) sequences: Vec<u64>,
}

/// A stored message.
pub(super) struct Entry {
    pub sequence: u64,
    pub time: Timestamp,
    pub subject: String,
    pub parts: Option<Parts>,
    pub body: Bytes,
}

impl Entry {
    /// The sequence number of its first part, or else its own.
    fn begins(&self) -> u64 {
        self.parts.as_ref().and_then(Parts::first).unwrap_or(self.sequence)
    }
}

impl Parts {
    fn first(&self) -> Option<u64> {
        self.sequences.first().copied()
    }

    pub fn read(headers: &HeaderMap) -> Option<Self> {
        Self::parse(headers.get(PARTS)?.as_str())
    }

    fn parse(header: &str) -> Option<Self> {
        let (size, sequences) = serde_json::from_str(header).ok()?;
        (size <= MAX_MESSAGE).then_some(Self { size, sequences })
    }
}

impl Log {
    pub(super) fn new(nats: Arc<Nats>, root: String, plain: String) -> Self {
        let name = format!("pillion_{}", escape(root.trim_end_matches('.')));
        Self { nats, name, root, plain, ready: false.into(), upkeep: Mutex::default() }
    }

    /// Tries `work` until it succeeds, fails for good or runs out of patience. The stream exists
    /// when it runs.
    pub(super) async fn persist<T, F>(&self, mut work: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut began = None;
        loop {
            let done = async {
                if !self.ready.load(Ordering::Relaxed) {
                    Box::pin(self.prepare()).await?;
                }
                work().await
            };
            match done.await {
                Err(error) if error.code == Code::TransportFailure && error.retryable => {
                    self.ready.store(false, Ordering::Relaxed);
                    if began.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                        return Err(error);
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                done => return done,
            }
        }
    }

    /// Calls JetStream's `operation` on this stream, or on its consumer.
    pub(super) async fn call(
        &self,
        operation: &str,
        consumer: Option<&str>,
        body: Value,
    ) -> Result<Value, Error> {
        self.persist(|| self.call_once(operation, consumer, &body)).await
    }

    /// Stores `event` under `{section}.{its type}`. A second one with the same `id` is a duplicate.
    pub(super) async fn store(
        &self,
        section: &str,
        event: &Envelope,
        id: &str,
        mut headers: HeaderMap,
    ) -> Result<Stored, Error> {
        let name = Name::new(event.event_type.clone())?;
        let (mut payload, mut first_part) = (Bytes::from(event.encode()), None);
        if !self.nats.fits(payload.len() + HEADER_ROOM) {
            let parts = Box::pin(self.store_parts(&payload)).await?;
            headers.insert(PARTS, json!([parts.size, parts.sequences]).to_string());
            first_part = parts.first();
            payload = self.nats.stand_in(event, payload.len() + HEADER_ROOM);
        }
        headers.insert(NATS_MESSAGE_ID, id);
        let subject = [&*self.root, section, ".", &*name].concat();
        self.append(subject.into(), Content { headers: Some(headers), payload }, first_part).await
    }

    /// The message at `sequence`, or with a `filter` the first one from there that matches.
    pub(super) async fn entry(
        &self,
        sequence: u64,
        filter: Option<&str>,
    ) -> Result<Option<Entry>, Error> {
        #[derive(Deserialize)]
        struct Raw {
            seq: u64,
            time: Timestamp,
            subject: String,
            #[serde(default)]
            hdrs: String,
            #[serde(default)]
            data: String,
        }
        let mut asked = json!({"seq": sequence});
        if let Some(filter) = filter {
            asked["next_by_subj"] = format!("{}{filter}", self.root).into();
        }
        let found = self.call("STREAM.MSG.GET", None, asked).await;
        let Some(mut found) = unless(code::NO_MESSAGE, found)? else { return Ok(None) };
        let raw: Raw = serde_json::from_value(found["message"].take()).map_err(failed)?;
        let headers = BASE64_STANDARD.decode(raw.hdrs).map_err(failed)?;
        let headers = String::from_utf8_lossy(&headers);
        let parts = headers.lines().find_map(|line| line.strip_prefix(PARTS)?.strip_prefix(':'));
        Ok(Some(Entry {
            sequence: raw.seq,
            time: raw.time,
            subject: raw.subject,
            parts: parts.and_then(Parts::parse),
            body: BASE64_STANDARD.decode(raw.data).map_err(failed)?.into(),
        }))
    }

    /// The event that a message holds or stands in for.
    pub(super) async fn event(
        &self,
        parts: Option<&Parts>,
        body: Bytes,
    ) -> Result<Envelope, Error> {
        Envelope::decode(match parts {
            Some(parts) => Box::pin(self.join(parts)).await?,
            None => body,
        })
    }

    pub async fn join(&self, parts: &Parts) -> Result<Bytes, Error> {
        let mut whole = Vec::with_capacity(parts.size);
        for &sequence in &parts.sequences {
            match self.entry(sequence, None).await? {
                Some(part) if whole.len() < parts.size => whole.extend_from_slice(&part.body),
                _ => return Err(Error::new(Code::CodecFailure, "a part of the event is gone")),
            }
        }
        Ok(whole.into())
    }

    async fn store_parts(&self, whole: &Bytes) -> Result<Parts, Error> {
        within_limit(whole.len())?;
        let (subject, mut sequences) = (Subject::from(format!("{}part", self.root)), Vec::new());
        for part in whole.chunks(self.nats.piece_size()) {
            let (part, first) = (whole.slice_ref(part).into(), sequences.first().copied());
            sequences.push(self.append(subject.clone(), part, first).await?.sequence);
        }
        Ok(Parts { size: whole.len(), sequences })
    }

    /// Stores one message. `first_part` is where the event that it belongs to begins.
    async fn append(
        &self,
        subject: Subject,
        content: Content,
        first_part: Option<u64>,
    ) -> Result<Stored, Error> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(default)]
            seq: u64,
            #[serde(default)]
            duplicate: bool,
            error: Option<Refusal>,
        }
        let once = || async {
            let answer = self.ask(subject.clone(), content.clone()).await?;
            match serde_json::from_slice(&answer).map_err(failed)? {
                Answer { error: Some(refusal), .. } => Err(refusal.into()),
                // A cluster knows an id before it has stored the event, and may yet fail to.
                Answer { seq: 0, .. } => Err(Error::transport("JetStream has not stored it yet")),
                Answer { seq, duplicate, .. } => Ok(Stored { sequence: seq, duplicate }),
            }
        };
        loop {
            match self.persist(once).await {
                Err(error)
                    if is(code::NOT_STORED, &error) && error.message.contains("maximum bytes") =>
                {
                    let _upkeep = self.upkeep.lock().await;
                    // Whoever held the lock before may have made room.
                    if let Ok(stored) = Box::pin(once()).await {
                        return Ok(stored);
                    }
                    Box::pin(self.make_room(first_part)).await?;
                }
                stored => return stored,
            }
        }
    }

    /// Drops the oldest tenth of a full stream, if every group has handled it, but nothing from
    /// `keep` on.
    async fn make_room(&self, keep: Option<u64>) -> Result<(), Error> {
        let full = |why: String| {
            let message = format!("{why}, or raise `nats.durable.max_bytes`");
            Err(Error::new(Code::BackpressureDrop, message))
        };
        if self.root.ends_with("._dead.") {
            return full("the dead letters have filled their stream; retry or discard some".into());
        }
        let state = self.call_once("STREAM.INFO", None, &Value::Null).await?["state"].take();
        let [first, count] = ["first_seq", "messages"].map(|key| state[key].as_u64().unwrap_or(0));
        let keep = keep.unwrap_or(u64::MAX);
        if count == 0 || keep <= first {
            return full("the event is larger than the stream; send a smaller one".into());
        }
        // The second tenth is a margin: the parts of a later event may lie among these.
        let tenth = count.div_ceil(10);
        let needed = (first + 2 * tenth).min(first + count) - 1;
        for group in self.groups_once().await?.iter().filter(|group| !group.is_idle()) {
            let next =
                self.entry(group.handled_to + 1, Some(&format!("*.{}", group.pattern))).await?;
            if next.is_some_and(|next| next.begins() <= needed) {
                let name = &group.name;
                return full(format!(
                    "the stream is full of events that group {name} has not handled; let it catch \
                     up, remove it"
                ));
            }
        }
        let purge = json!({"seq": keep.min(first + tenth)});
        self.call_once("STREAM.PURGE", None, &purge).await.map(drop)
    }

    /// Makes the stream, or gives one that exists the limits that are set.
    async fn prepare(&self) -> Result<(), Error> {
        let Retention { max_bytes, replicas, duplicate_window_seconds: window } =
            self.nats.retention;
        let found = self.call_once("STREAM.INFO", None, &Value::Null).await;
        let found = unless(code::NO_STREAM, found)?.map(|mut found| found["config"].take());
        let mut config = found.clone().unwrap_or_else(|| {
            json!({
                "name": self.name,
                "subjects": [format!("{}>", self.root)],
                "republish": {"src": format!("{}all.>", self.root), "dest": format!("{}>", self.plain)},
                "storage": "file",
                "max_bytes": 1 << 30,
                // The broker would drop old events whether or not they were handled.
                "discard": "new",
            })
        });
        for (key, value) in [
            ("max_bytes", max_bytes.map(u64::from)),
            ("num_replicas", replicas.map(|replicas| replicas.get().into())),
            ("duplicate_window", window.map(|window| window.0.as_nanos() as u64)),
        ] {
            if let Some(value) = value {
                config[key] = value.into();
            }
        }
        let made = match &found {
            None if replicas.is_none() => self.create_replicated(config.clone()).await,
            None => self.call_once("STREAM.CREATE", None, &config).await,
            Some(found) if *found != config => self.call_once("STREAM.UPDATE", None, &config).await,
            Some(_) => Ok(Value::Null),
        };
        unless(code::STREAM_EXISTS, made).map_err(|mut error| {
            error.message += &format!("; check `nats.durable` for the stream {}", self.name);
            error
        })?;
        if replicas.is_none() && config["num_replicas"] == REPLICAS - 1 {
            // It was made while a server was away. If that still is so, the next start tries again.
            config["num_replicas"] = REPLICAS.into();
            self.call_once("STREAM.UPDATE", None, &config).await.ok();
        }
        self.ready.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Makes the stream so that no one server of a cluster holds the only copy of an event.
    async fn create_replicated(&self, mut config: Value) -> Result<Value, Error> {
        let mut replicas = REPLICAS;
        loop {
            config["num_replicas"] = replicas.into();
            replicas = match self.call_once("STREAM.CREATE", None, &config).await {
                Err(error) if is(code::NO_CLUSTER, &error) && replicas > 1 => 1,
                Err(error) if is(code::NO_PEERS, &error) && replicas == REPLICAS => {
                    tracing::warn!("{} is kept on two servers at most: {error}", self.name);
                    REPLICAS - 1
                }
                made => return made,
            };
        }
    }

    pub(super) async fn call_once(
        &self,
        operation: &str,
        consumer: Option<&str>,
        body: &Value,
    ) -> Result<Value, Error> {
        let words = ["$JS.API", operation, &self.name].into_iter().chain(consumer);
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let answer = self.ask(words.collect::<Vec<_>>().join(".").into(), body.into()).await?;
        let answer: Value = serde_json::from_slice(&answer).map_err(failed)?;
        Refusal::deserialize(&answer["error"]).map_or(Ok(answer), |refusal| Err(refusal.into()))
    }

    pub(super) async fn ask(&self, subject: Subject, content: Content) -> Result<Bytes, Error> {
        match self.nats.ask(subject, content, ANSWER_WAIT).await? {
            Some(answer) => Ok(answer.payload),
            None if self.nats.client.server_info().jetstream => {
                Err(Error::transport("JetStream does not answer"))
            }
            None => Err(Error::unavailable(
                "durable events need JetStream, and this NATS server has none; start it with -js",
            )),
        }
    }
}

#[derive(Deserialize)]
struct Refusal {
    err_code: u64,
    description: String,
}

impl From<Refusal> for Error {
    fn from(Refusal { err_code, description }: Refusal) -> Self {
        use code::*;
        let message = format!("JetStream: {description}");
        let error = match err_code {
            INCOMPLETE | NO_PEERS | UNAVAILABLE | NOT_LEADER | NO_STREAM | STREAM_OFFLINE
            | CONSUMER_OFFLINE | ID_UNDER_WAY | TOO_MANY_REQUESTS => Self::transport(message),
            NOT_FOR_ACCOUNT => Self::unavailable(format!("{message}; durable events need it")),
            _ => Self::unavailable(message),
        };
        error.with_cause("jetstream", err_code)
    }
}

fn is(code: u64, error: &Error) -> bool {
    error.cause.as_ref().and_then(|cause| cause.get("jetstream")).is_some_and(|it| *it == code)
}

/// Whether a failure to read an event lies with the broker, and not with what is stored.
pub fn is_the_brokers(error: &Error) -> bool {
    matches!(error.code, Code::TransportFailure | Code::AgentUnavailable)
}

/// Turns JetStream's error `code` into `None`.
pub fn unless<T>(code: u64, result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if is(code, &error) => Ok(None),
        result => result.map(Some),
    }
}

/// `name` as the name of a stream or a consumer, which holds no dot or slash. No two give the same.
pub fn escape(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-');
    // The words that we add begin with `_`, and no tenant is named like one.
    let name = name.replace("._durable", "..events").replace("._dead", "..dead");
    utf8_percent_encode(&name, ESCAPED).to_string().replace('.', "_").replace('%', "=")
}
