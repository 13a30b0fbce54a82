//! Subscribing to a server's resources, and reading them.

use std::collections::HashMap;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use pillion_wire::{Error, Payload};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Client, Outbound};
use crate::protocol;

/// How long a resource must stay unchanged for a burst of changes to count as over.
const QUIET: Duration = Duration::from_millis(250);

/// A resource that never stays unchanged is read this often.
const LONGEST_BURST: Duration = Duration::from_secs(2);

/// The changes that a server has announced.
#[derive(Default)]
pub(super) struct Updates {
    /// Each subscribed URI, with the first and the latest change of its burst.
    bursts: Mutex<HashMap<String, Option<(Instant, Instant)>>>,
    arrived: Notify,
}

impl Updates {
    pub fn announced(&self, params: &Payload) {
        let params: Value = params.decode().unwrap_or_default();
        let (changed, now) = (params["uri"].as_str().unwrap_or_default(), Instant::now());
        for (uri, burst) in self.bursts.lock().iter_mut() {
            // A server may name a part of what was subscribed to.
            let rest = changed.strip_prefix(uri.trim_end_matches('/'));
            if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) {
                *burst = Some((burst.map_or(now, |(first, _)| first), now));
                self.arrived.notify_one();
            }
        }
    }

    /// A URI whose burst is over, or else when to look again.
    fn settled(&self) -> Result<String, Option<Instant>> {
        let mut bursts = self.bursts.lock();
        let ends = bursts.iter_mut().filter_map(|(uri, burst)| {
            let (first, latest) = (*burst)?;
            Some(((latest + QUIET).min(first + LONGEST_BURST), uri, burst))
        });
        match ends.min_by_key(|(end, ..)| *end) {
            Some((end, uri, burst)) if end <= Instant::now() => {
                *burst = None;
                Ok(uri.clone())
            }
            later => Err(later.map(|(end, ..)| end)),
        }
    }
}

impl Client {
    /// Asks to hear of changes to `uri`. A stateless server is asked by [`Self::watch`].
    pub async fn subscribe(&self, uri: &str) -> Result<(), Error> {
        self.signals.updates.bursts.lock().entry(uri.into()).or_default();
        if self.meta.version.is_none() {
            self.request("resources/subscribe", &json!({"uri": uri})).await?;
        }
        Ok(())
    }

    /// The text of a resource.
    pub async fn read(&self, uri: &str) -> Result<String, Error> {
        let headers = HeaderMap::from_iter([(protocol::NAME_HEADER, protocol::encode_header(uri))]);
        let params = self.params(json!({"uri": uri}));
        let request =
            Outbound { headers, ..Outbound::new(self.next_id(), "resources/read", &params) };
        let result: Value = self.deliver(request, None).await?.decode()?;
        let contents = result["contents"].as_array().into_iter().flatten();
        let texts = contents.map(|item| item["text"].as_str().unwrap_or("[binary, not shown]"));
        Ok(texts.collect::<Vec<_>>().join("\n"))
    }

    /// The next subscribed resource that has changed, once for each burst. Cancelling loses none.
    pub async fn updated(&self) -> String {
        let updates = &self.signals.updates;
        loop {
            match updates.settled() {
                Ok(uri) => return uri,
                Err(Some(end)) => drop(timeout_at(end, updates.arrived.notified()).await),
                Err(None) => updates.arrived.notified().await,
            }
        }
    }
}
