//! The four endpoints of the client-server API that the bridge uses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http::header::AUTHORIZATION;
use pillion_edge::client::{for_url, network_error, read_body, retry_after, status_error};
use pillion_edge::secrets::scrubbed;
use pillion_wire::{Code, Error};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::config::Settings;
use crate::digest;
use crate::message::Event;

/// How our transaction ids begin.
pub const TRANSACTION: &str = "openagentio-";

/// How many events are asked for at once.
const PAGE: usize = 100;
const REPLY_LIMIT: usize = 256 << 20;
/// What a request may take beyond the time that the server is asked to wait.
const SLACK: Duration = Duration::from_secs(10);
pub const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// Naming more rooms than this in a filter would make a URL that proxies refuse.
const FILTERED_ROOMS: usize = 40;

/// Codes that turn down the account for a time, and say nothing about the request.
const ACCOUNT_BLOCKED: [&str; 5] = [
    "M_CONSENT_NOT_GIVEN",
    "M_RESOURCE_LIMIT_EXCEEDED",
    "M_USER_LOCKED",
    "M_USER_SUSPENDED",
    "ORG_MATRIX_EXPIRED_ACCOUNT",
];

pub struct Client {
    pub settings: Arc<Settings>,
    http: &'static reqwest::Client,
}

#[derive(Deserialize)]
pub struct Synced {
    pub next_batch: String,
    #[serde(default)]
    pub rooms: Rooms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rooms {
    pub join: BTreeMap<String, Room>,
    pub leave: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Room {
    pub timeline: Timeline,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Timeline {
    pub events: Events,
    pub limited: bool,
    pub prev_batch: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Page {
    pub chunk: Events,
    pub end: Option<String>,
}

/// Anyone in a room can send any JSON, so an event that cannot be read is left out and spoils no other.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<Box<RawValue>>")]
pub struct Events(pub Vec<Event>);

impl From<Vec<Box<RawValue>>> for Events {
    fn from(raw: Vec<Box<RawValue>>) -> Self {
        Self(raw.iter().filter_map(|event| serde_json::from_str(event.get()).ok()).collect())
    }
}

impl Client {
    pub fn new(settings: Arc<Settings>) -> Result<Self, Error> {
        Ok(Self { http: for_url(&settings.homeserver)?, settings })
    }

    /// What has happened after `since`. It waits for something to happen.
    pub async fn sync(&self, since: Option<&str>) -> Result<Synced, Error> {
        let Settings { rooms, sync_timeout, .. } = &*self.settings;
        // The timeline is not filtered by type: a server leaves out a room whose latest events are
        // all filtered away, and with it the news that there is a gap.
        let none = json!({"not_types": ["*"]});
        let timeline = json!({"limit": PAGE});
        let mut room =
            json!({"timeline": timeline, "state": none, "ephemeral": none, "account_data": none});
        if rooms.len() <= FILTERED_ROOMS {
            room["rooms"] = json!(rooms);
        }
        let filter = json!({"room": room, "presence": none, "account_data": none}).to_string();
        let request = self
            .request(Method::GET, &["sync"])
            .query(&[("timeout", sync_timeout.as_millis().max(1) as u64)])
            .query(&[
                ("set_presence", Some("offline")),
                ("since", since),
                ("filter", Some(&filter)),
            ]);
        read(request, *sync_timeout).await
    }

    /// The first events between two tokens, oldest first.
    pub async fn between(&self, room: &str, from: &str, to: &str) -> Result<Page, Error> {
        read(self.messages(room).query(&[("dir", "f"), ("from", from), ("to", to)]), SLACK).await
    }

    /// Our own latest events.
    pub async fn ours(&self, room: &str) -> Result<Page, Error> {
        let filter = json!({"senders": [self.settings.user]}).to_string();
        read(self.messages(room).query(&[("dir", "b"), ("filter", &filter)]), SLACK).await
    }

    pub async fn event(&self, room: &str, id: &str) -> Result<Event, Error> {
        read(self.request(Method::GET, &["rooms", room, "event", id]), SLACK).await
    }

    /// Sends a message. The server takes only the first of those that have the same `cause`.
    pub async fn send(&self, room: &str, cause: &[&str], content: &Value) -> Result<(), Error> {
        let bridge = digest(&[&self.settings.name, &self.settings.user, room]);
        let transaction = format!("{TRANSACTION}{}-{}", &bridge[..12], digest(cause));
        let path = ["rooms", room, "send", "m.room.message", &transaction];
        read::<IgnoredAny>(self.request(Method::PUT, &path).json(content), SLACK).await.map(drop)
    }

    /// Repeats `attempt` while `again` holds for its error, as slowly as the server asks.
    pub async fn persist<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut again: impl FnMut(&Error) -> bool,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let mut delay = self.settings.retry_delay;
        loop {
            let error = match attempt().await {
                Err(error) if again(&error) => error,
                done => return done,
            };
            let wait = cause(&error, "retry_after_ms").map_or(delay, Duration::from_millis);
            tracing::warn!("{} tries again in {wait:.1?}: {}", self.settings.name, error.message);
            tokio::time::sleep(wait).await;
            delay = (delay * 2).min(LONGEST_DELAY);
        }
    }

    fn messages(&self, room: &str) -> RequestBuilder {
        self.request(Method::GET, &["rooms", room, "messages"]).query(&[("limit", PAGE)])
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.settings.homeserver.clone();
        let mut segments = url.path_segments_mut().expect("an HTTP URL has a path");
        segments.pop_if_empty().extend(["_matrix", "client", "v3"]).extend(path);
        drop(segments);
        self.http.request(method, url).header(AUTHORIZATION, &self.settings.authorization)
    }
}

/// Whether the server has turned down this very request, and would do so again. A token that it
/// does not know says nothing about the request.
pub fn is_refusal(error: &Error) -> bool {
    error.code == Code::InvalidRequest
        || error.code == Code::AuthFailure && cause(error, "status") == Some(403)
}

pub fn is_throttled(error: &Error) -> bool {
    cause(error, "status") == Some(429)
}

pub fn cause(error: &Error, key: &str) -> Option<u64> {
    error.cause.as_ref()?.get(key)?.as_u64()
}

async fn read<T: DeserializeOwned>(request: RequestBuilder, wait: Duration) -> Result<T, Error> {
    let unreachable = |mut error: Error| {
        if error.code == Code::TransportFailure {
            error.code = Code::AgentUnavailable;
        }
        error
    };
    let response = request.timeout(wait + SLACK).send().await;
    let response = response.map_err(|error| unreachable(network_error(&error)))?;
    let status = response.status();
    let asked = retry_after(response.headers());
    let body = read_body(response, REPLY_LIMIT).await.map_err(unreachable)?;
    if status.is_success() {
        let strange = |error| Error::transport(format!("the reply is not a homeserver's: {error}"));
        return serde_json::from_slice(&body).map_err(strange);
    }
    let mut error = scrubbed(status_error(status, &String::from_utf8_lossy(&body)));
    let said: Value = serde_json::from_slice(&body).unwrap_or_default();
    error.code = match (status.as_u16(), said["errcode"].as_str()) {
        (429 | 500.., _) => Code::TransportFailure,
        // A homeserver always gives a code. This is a proxy that has lost its route to it.
        (404, None) => Code::AgentUnavailable,
        (_, Some(code)) if ACCOUNT_BLOCKED.contains(&code) => Code::AgentUnavailable,
        _ => error.code,
    };
    // The field is the older form, but the more exact one.
    let millis = said["retry_after_ms"].as_u64().or(asked.map(|wait| wait.as_millis() as u64));
    Err(match millis {
        Some(millis) => error.with_cause("retry_after_ms", millis.clamp(1, 3_600_000)),
        None => error,
    })
}
