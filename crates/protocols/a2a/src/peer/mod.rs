//! The `a2a_peer` bridge: a remote A2A agent becomes an agent on the bus.

mod client;
mod discover;
mod progress;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use pillion_bus::Call;
use pillion_bus::bridge::{Bridge, ConfigError, Context, Form, Spec};
use pillion_edge::agent;
use pillion_edge::client::{Tls, parse_url};
use pillion_edge::secrets::scrubbed;
use pillion_edge::settings::{NoMappings, Seconds, headers, wrong};
use pillion_wire::{Error, Payload, Text, Timestamp, Uuid};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use self::client::{Client, Results, Way, is_wrong_way};
use self::progress::Progress;
use crate::dialect::{Dialect, Method, old_message};
use crate::turn::{Asked, TASK_KEY};
use crate::types::{Message, Role};

/// How long the start waits for a card, of which it needs only the description.
const CARD_WAIT: Duration = Duration::from_secs(2);

/// How many polls in a row may break before a task is given up.
const POLL_RETRIES: u32 = 5;

/// How many remote tasks that wait for input are remembered.
const MAX_WAITING: usize = 10_000;

/// Serves a remote A2A agent as the agent that has the bridge's name.
pub struct A2aPeer {
    peer: Arc<Peer>,
    description: Option<String>,
    timeout: Seconds,
}

impl A2aPeer {
    /// The bridge's `type` in a config.
    pub const TYPE: &str = "a2a_peer";

    /// The settings that it takes.
    pub const FORM: Form = Form::of::<Config, NoMappings>();

    /// Checks the settings. It starts nothing.
    pub fn new(spec: &Spec) -> Result<Self, ConfigError> {
        let (config, NoMappings {}): (Config, _) = (spec.config()?, spec.mappings()?);
        let url = parse_url(&config.url).map_err(|error| wrong("url", error.message))?;
        let identity = match (config.client_cert, config.client_key) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => return Err(wrong("client_cert", "give `client_cert` and `client_key` together")),
        };
        // YAML reads 1.0 as a number.
        let dialect = config.dialect.map(|name| match name {
            Value::Number(number) => Dialect::deserialize(json!(number.to_string())),
            name => Dialect::deserialize(name),
        });
        let tls = Tls { ca: config.ca, identity, ..Tls::default() };
        let client = Client::new(url, tls, headers(&config.headers, config.token.as_deref())?)?;
        let peer = Peer {
            client,
            dialect: dialect.transpose().map_err(|error| wrong("dialect", error))?,
            way: Mutex::default(),
            waiting: Mutex::default(),
        };
        let timeout = config.timeout.unwrap_or(Seconds::of(600));
        Ok(Self { peer: Arc::new(peer), description: config.description, timeout })
    }
}

impl Bridge for A2aPeer {
    /// A peer that is down does not stop the start: agents that call each other start in any order.
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let mut description = self.description.clone();
        if description.is_none()
            && let Ok(Ok(Some(card))) = timeout(CARD_WAIT, self.peer.client.card()).await
        {
            description = Some(card.description);
        }
        let target = agent::target(context.name(), &description.unwrap_or_default())?;
        let peer = self.peer.clone();
        let handler = move |call| {
            let peer = peer.clone();
            async move { peer.answer(&call).await.map_err(scrubbed) }
        };
        context.serve(target.timeout(self.timeout.0), handler).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    url: String,
    token: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    ca: Option<PathBuf>,
    client_cert: Option<PathBuf>,
    client_key: Option<PathBuf>,
    #[schemars(extend("enum" = ["1.0", "0.3", "contract", 1.0, 0.3, null]))]
    dialect: Option<Value>,
    description: Option<String>,
    timeout: Option<Seconds>,
}

struct Peer {
    client: Client,
    dialect: Option<Dialect>,
    /// The way that last worked.
    way: Mutex<Option<Way>>,
    /// The remote tasks that wait for input, by our own task, or else by session or run.
    waiting: Mutex<HashMap<Text, Waiting>>,
}

struct Waiting {
    task: Text,
    context: Option<Text>,
    since: Timestamp,
}

/// A remote task. Dropped before it is at rest, it is cancelled.
struct Remote<'a> {
    peer: &'a Arc<Peer>,
    progress: Progress,
}

impl Peer {
    async fn answer(self: Arc<Self>, call: &Call) -> Result<Payload, Error> {
        let request = call.request();
        let thread = request.metadata.text(TASK_KEY).map(Text::from).or(request.session_id.clone());
        let thread = thread.unwrap_or_else(|| call.info().run.text().clone());
        let mut message = message(call)?;
        if let Some(waiting) = self.waiting.lock().remove(&thread) {
            (message.task_id, message.context_id) = (Some(waiting.task), waiting.context);
        }
        let mut remote = Remote { peer: &self, progress: Progress::new(message.task_id.clone()) };
        let progress = &mut remote.progress;
        let (way, mut results) = match self.send(call, &message).await {
            Ok(begun) => begun,
            Err(error) => {
                // Unless the peer has refused the follow-up, its task still waits for one.
                let waiting = progress.task.take().filter(|_| !client::is_refusal(&error));
                self.remember(thread, waiting, message.context_id);
                return Err(error);
            }
        };
        while !progress.is_at_rest() {
            match results.next().await {
                Some(Ok(result)) if way.streams => progress.handle(&result, call).await?,
                Some(Ok(result)) => progress.handle_whole(&result, call).await?,
                Some(Err(error)) if progress.task.is_none() || !error.retryable => {
                    return Err(error);
                }
                // The task may outlive its stream.
                Some(Err(_)) | None => break,
            }
        }
        pillion_edge::sse::finish(results);
        self.poll(&way, progress, call).await?;
        if progress.state.is_waiting() {
            self.remember(thread, progress.task.clone(), progress.context.clone());
        }
        progress.finish(call).await
    }

    /// Asks for the task until it is at rest.
    async fn poll(&self, way: &Way, progress: &mut Progress, call: &Call) -> Result<(), Error> {
        let (mut pause, mut failures) = (Duration::from_millis(20), 0);
        while !progress.is_at_rest() {
            let unnamed = || Error::transport("the peer's reply ended before it named a task");
            let params =
                json!({"id": progress.task.as_ref().ok_or_else(unnamed)?, "historyLength": 0});
            sleep(pause).await;
            pause = (2 * pause).min(Duration::from_secs(1));
            match self.client.call(way, Method::Get, params, Some(call)).await {
                Ok(mut results) => {
                    failures = 0;
                    if let Some(result) = results.next().await {
                        progress.handle_whole(&result?, call).await?;
                    }
                }
                Err(error) if error.retryable && failures < POLL_RETRIES => failures += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Another way is tried only when the peer has said that it does not serve this one, so a
    /// message is never acted on twice.
    async fn send(&self, call: &Call, message: &Message) -> Result<(Way, Results), Error> {
        let known = self.way.lock().clone();
        if let Some(way) = known {
            match self.send_by(&way, call, message).await {
                Err(error) if is_wrong_way(&error, &way) => *self.way.lock() = None,
                sent => return Ok((way, sent?)),
            }
        }
        let mut first_error = None;
        for way in self.client.ways(self.dialect).await? {
            match self.send_by(&way, call, message).await {
                Err(error) if is_wrong_way(&error, &way) => drop(first_error.get_or_insert(error)),
                sent => {
                    let results = sent?;
                    *self.way.lock() = Some(way.clone());
                    return Ok((way, results));
                }
            }
        }
        Err(first_error.unwrap_or_else(|| Error::unavailable("the peer does not serve JSON-RPC")))
    }

    async fn send_by(&self, way: &Way, call: &Call, message: &Message) -> Result<Results, Error> {
        let mut params = json!({"message": message});
        if way.dialect == Dialect::Old {
            old_message(&mut params["message"]);
        }
        // Only a task whose id is known can be cancelled. But the contract's gateway answers every
        // poll with its copy of the first reply, so there that reply must be the last.
        params["configuration"] = match way.dialect {
            Dialect::Official => {
                let at_once = !way.streams && message.task_id.is_none();
                json!({"returnImmediately": at_once, "historyLength": 0})
            }
            Dialect::Contract => json!({"returnImmediately": false}),
            Dialect::Old => json!({"blocking": true}),
        };
        let method = if way.streams { Method::Stream } else { Method::Send };
        self.client.call(way, method, params, Some(call)).await
    }

    fn remember(&self, thread: Text, task: Option<Text>, context: Option<Text>) {
        let Some(task) = task else { return };
        let mut waiting = self.waiting.lock();
        if waiting.len() >= MAX_WAITING
            && let Some((oldest, _)) = waiting.iter().min_by_key(|(_, task)| task.since)
        {
            let oldest = oldest.clone();
            waiting.remove(&oldest);
        }
        waiting.insert(thread, Waiting { task, context, since: Timestamp::now() });
    }
}

fn message(call: &Call) -> Result<Message, Error> {
    let payload = call.payload();
    let known = payload.as_str().starts_with('{').then(|| payload.decode::<Asked>().ok()).flatten();
    let mut asked = known.unwrap_or_default();
    if asked.parts.is_empty() && asked.text.is_empty() {
        asked.text = agent::text(payload)?;
    }
    Ok(Message {
        message_id: Uuid::now_v7().to_string().into(),
        context_id: call.request().session_id.clone(),
        task_id: None,
        role: Some(Role::User),
        metadata: asked.metadata.take(),
        parts: asked.into_parts(),
    })
}

impl Drop for Remote<'_> {
    fn drop(&mut self) {
        if !self.progress.is_at_rest()
            && let Some(task) = self.progress.task.take()
            && let Some(way) = self.peer.way.lock().clone()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let peer = self.peer.clone();
            runtime.spawn(async move {
                let params = json!({"id": task});
                let cancelled = peer.client.call(&way, Method::Cancel, params, None);
                if let Ok(Err(error)) = timeout(Duration::from_secs(10), cancelled).await {
                    tracing::debug!("cannot cancel the remote task {task}: {}", scrubbed(error));
                }
            });
        }
    }
}
