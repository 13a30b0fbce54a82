//! A bridge that follows resources of one server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::bridge::{Bridge, ConfigError, Context, Spec};
use pillion_edge::settings::wrong;
use pillion_wire::Error;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use super::config::Settings;
use super::passing;
use crate::client::Client;

/// The wait before a resource is asked for again, when its server announced it and then declined.
const RETRY: Duration = Duration::from_secs(2);

/// A resource as it has just been read.
#[derive(Debug)]
pub struct Reading {
    /// The URI that was subscribed to.
    pub uri: String,
    /// Its text.
    pub text: String,
    /// Whether the server said that it changed. If not, it was read in case a change was missed.
    pub announced: bool,
}

/// Reads resources when it connects and whenever they change. Its settings are those of
/// [`McpTool`](super::McpTool), and the list `uris`. A URI that the server lacks is passed over.
pub struct Subscriber {
    settings: Settings,
    uris: Vec<String>,
    reader: Arc<dyn Fn(Reading) + Send + Sync>,
    client: Option<Client>,
}

impl Subscriber {
    /// Checks the settings. It starts nothing.
    pub fn new(
        spec: &Spec,
        reader: Arc<dyn Fn(Reading) + Send + Sync>,
    ) -> Result<Self, ConfigError> {
        let mut spec = spec.clone();
        let uris = spec.config.shift_remove("uris").unwrap_or_default();
        let uris = serde_json::from_value(uris).map_err(|error| wrong("uris", error))?;
        Ok(Self { settings: Settings::read(&spec)?, uris, reader, client: None })
    }

    async fn catch_up(&self, client: &Client) -> Result<(), Error> {
        for uri in &self.uris {
            self.ask(client.subscribe(uri)).await?;
            self.read(client, uri, false).await?;
        }
        Ok(())
    }

    /// Whether the server gave the resource.
    async fn read(&self, client: &Client, uri: &str, announced: bool) -> Result<bool, Error> {
        let Some(text) = self.ask(client.read(uri)).await? else { return Ok(false) };
        (self.reader)(Reading { uri: uri.into(), text, announced });
        Ok(true)
    }

    /// `None` if the server declines. Any other failure calls for a new connection.
    async fn ask<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, Error> {
        let declines = |error: &Error| {
            let cause = |key| error.cause.as_ref().and_then(|cause| cause.get(key));
            let status = cause("status").and_then(|status| status.as_u64());
            cause("rpc").is_some() || matches!(status, Some(400 | 404))
        };
        match timeout(self.settings.start_timeout, request).await {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(error)) if declines(&error) => Ok(None),
            Ok(Err(error)) => Err(passing(error)),
            Err(_) => Err(Error::timeout("the server did not answer about a resource")),
        }
    }

    async fn follow(&self, client: &Client) -> Result<(), Error> {
        // A change is announced only once, so one that could not be read must not be forgotten.
        let (mut owed, mut due) = (BTreeSet::new(), Instant::now());
        loop {
            tokio::select! {
                uri = client.updated() => {
                    if self.read(client, &uri, true).await? {
                        owed.remove(&uri);
                    } else if owed.insert(uri.clone()) {
                        tracing::warn!("{uri} has changed and cannot be read; it is tried again");
                    }
                }
                () = sleep_until(due), if !owed.is_empty() => {
                    for uri in owed.clone() {
                        if self.read(client, &uri, true).await? {
                            owed.remove(&uri);
                        }
                    }
                    due = Instant::now() + RETRY;
                }
                // This also says that a stream or a session is new.
                () = client.tools_changed() => self.catch_up(client).await?,
            }
        }
    }
}

impl Bridge for Subscriber {
    async fn start(&mut self, _: &Context) -> Result<(), Error> {
        let mut client = Client::open(&self.settings.server).map_err(passing)?;
        let greeted = timeout(self.settings.start_timeout, client.greet(&self.settings.server));
        let late = |_| Err(Error::timeout("the server did not answer a greeting"));
        greeted.await.unwrap_or_else(late).map_err(passing)?;
        let caught_up = self.catch_up(&client).await;
        self.client = Some(client);
        caught_up
    }

    async fn run(&mut self, _: &Context) -> Result<(), Error> {
        let client = self.client.as_ref().expect("`run` follows a `start` that succeeded");
        tokio::select! {
            error = client.watch(Some(json!({"resourceSubscriptions": self.uris}))) => Err(passing(error)),
            ended = self.follow(client) => ended,
        }
    }

    async fn stop(&mut self) {
        if let Some(client) = self.client.take() {
            client.close().await;
        }
    }
}
