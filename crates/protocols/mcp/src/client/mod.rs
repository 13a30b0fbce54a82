//! An MCP client of both generations, over a child's pipes or Streamable HTTP.

mod asks;
mod greeting;
mod http;
mod resources;
mod stdio;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ::http::HeaderMap;
use bytes::Bytes;
use pillion_bus::Call;
use pillion_edge::rpc::{self, Fault};
use pillion_wire::{Code, Error, Payload};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::{Mutex, Notify, SetOnce};

pub use self::http::Endpoint;
use self::http::Http;
pub use self::stdio::Program;
use self::stdio::Stdio;
use crate::protocol::{self, Meta};

/// The most tools, and pages of tools, that one server may list.
const MAX_TOOLS: usize = 10_000;

/// How often one call may be sent again because the server asks for it.
const MAX_ROUNDS: usize = 16;

/// Where a server is.
pub enum Server {
    Stdio(Program),
    Http(Endpoint),
}

/// A connection to one server. Dropping it kills a child at once; [`Self::close`] is gentler.
pub struct Client {
    link: Link,
    signals: Arc<Signals>,
    last_id: AtomicU64,
    /// What every request says of us, which is nothing after a handshake.
    meta: Meta,
    announces_changes: bool,
    /// Whether the server declares resources and no tools.
    only_resources: bool,
    /// Held during a second handshake, so that calls refused together cause only one.
    renewing: Mutex<()>,
}

impl Client {
    /// Starts the child, if there is one. Nothing is sent before [`Self::greet`].
    pub fn open(server: &Server) -> Result<Self, Error> {
        let signals = Arc::<Signals>::default();
        let link = match server {
            Server::Stdio(program) => Link::Stdio(Stdio::start(program, signals.clone())?),
            Server::Http(endpoint) => Link::Http(Box::new(Http::new(endpoint, signals.clone())?)),
        };
        let (last_id, meta, renewing, announces_changes, only_resources) = Default::default();
        Ok(Self { link, signals, last_id, meta, announces_changes, only_resources, renewing })
    }

    /// Every page of the server's tools.
    pub async fn tools(&self) -> Result<Vec<Payload>, Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "a list of tools")]
        struct Page {
            tools: Vec<Payload>,
            #[serde(default, rename = "nextCursor")]
            next: Value,
        }
        let (mut tools, mut cursors) = (Vec::new(), HashSet::new());
        let mut params = self.params(json!({}));
        loop {
            // An empty cursor is valid, but some servers mean the end by it. Those refuse it, or
            // start again.
            let doubtful = params["cursor"] == "";
            let mut page: Page = match self.request("tools/list", &params).await {
                Err(error) if (self.only_resources || doubtful) && error.cause.is_some() => {
                    return Ok(tools);
                }
                page => page?.decode().map_err(|error| unreadable(&error.message))?,
            };
            if doubtful && page.tools.first() == tools.first() {
                return Ok(tools);
            }
            tools.append(&mut page.tools);
            if tools.len().max(cursors.len()) > MAX_TOOLS {
                return Err(Error::transport(format!("the server lists over {MAX_TOOLS} tools")));
            }
            match page.next.as_str() {
                Some(cursor) if cursors.insert(cursor.to_owned()) => params["cursor"] = page.next,
                Some("") | None => return Ok(tools),
                Some(_) => {
                    let why = "the cursor of the server's tool list never advances";
                    return Err(Error::transport(why));
                }
            }
        }
    }

    /// Calls a tool and gives its result as the server wrote it. Dropping this cancels the call.
    /// `headers` repeat some arguments. `caller` gives the context, and gets the progress as deltas.
    pub async fn call(
        &self,
        name: &str,
        arguments: &Payload,
        mut headers: HeaderMap,
        caller: &Call,
    ) -> Outcome {
        let (request, info) = (caller.request(), caller.info());
        let span = || info.span().to_string().into();
        let meta = Meta {
            session_id: request.session_id.clone(),
            traceparent: Some(request.traceparent.clone().unwrap_or_else(span)),
            run_id: Some(info.run.text().clone()),
            ..self.meta.clone()
        };
        let mut params = CallParams { name, arguments, meta, more: Map::new() };
        let stateless = self.meta.version.is_some();
        if stateless && matches!(self.link, Link::Http(_)) {
            headers.insert(protocol::NAME_HEADER, protocol::encode_header(name));
        }
        for _ in 0..MAX_ROUNDS {
            let id = self.next_id();
            params.meta.progress_token = Some(id.into());
            let request =
                Outbound { headers: headers.clone(), ..Outbound::new(id, "tools/call", &params) };
            let result = self.deliver(request, Some(caller)).await?;
            if !stateless || !asks::wants_input(&result) {
                return Ok(result);
            }
            params.more = asks::give_input(&result.decode()?)?;
        }
        Err(Error::unavailable(format!("the tool still wants input after {MAX_ROUNDS} rounds")))
    }

    /// Resolves when the tools may have changed, if [`Self::watch`] is running.
    pub async fn tools_changed(&self) {
        self.signals.tools_changed.notified().await;
    }

    /// Like [`Self::watch`], for the changes of the tools.
    pub async fn watch_tools(&self) -> Error {
        self.watch(self.announces_changes.then(|| json!({"toolsListChanged": true}))).await
    }

    /// Listens for these `notifications` until the server is lost, and says why it was.
    pub async fn watch(&self, notifications: Option<Value>) -> Error {
        let listening = async {
            if let Some(notifications) = notifications {
                self.listen(notifications).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            why = self.signals.lost.wait() => why.clone(),
            never = listening => never,
        }
    }

    /// Ends the session or the child. Gives what the child last wrote to stderr.
    pub async fn close(&self) -> String {
        match &self.link {
            Link::Stdio(stdio) => stdio.close().await,
            Link::Http(http) => {
                http.close().await;
                String::new()
            }
        }
    }

    async fn listen(&self, notifications: Value) {
        let params = self.params(json!({"notifications": notifications}));
        let request = Outbound::new(self.next_id(), "subscriptions/listen", &params);
        let request = self.meta.version.is_some().then_some(request);
        match (&self.link, request) {
            (Link::Http(http), request) => http.listen(request).await,
            (Link::Stdio(stdio), Some(request)) => drop(stdio.request(request, None).await),
            (Link::Stdio(_), None) => {}
        }
    }

    fn params(&self, mut params: Value) -> Value {
        if self.meta.version.is_some() {
            params["_meta"] = json!(self.meta);
        }
        params
    }

    async fn request(&self, method: &'static str, params: &Value) -> Result<Payload, Error> {
        self.deliver(Outbound::new(self.next_id(), method, params), None).await
    }

    async fn deliver(&self, request: Outbound, progress: Option<&Call>) -> Outcome {
        match &self.link {
            Link::Stdio(stdio) => stdio.request(request, progress).await,
            // Boxed, because this future is large and calls over pipes would carry it too.
            Link::Http(http) => Box::pin(self.post(http, request, progress)).await,
        }
    }

    /// A request that was refused for its session was never run, so it alone is sent again.
    async fn post(&self, http: &Http, request: Outbound, progress: Option<&Call>) -> Outcome {
        let session = http.session();
        match http.request(&session, request.clone(), progress).await {
            Err(error) if session.is_forgotten(&error) => {}
            outcome => return outcome,
        }
        let renewing = self.renewing.lock().await;
        if Arc::ptr_eq(&session, &http.session()) {
            self.handshake().await?;
            self.signals.tools_changed.notify_one();
        }
        drop(renewing);
        http.request(&http.session(), request, progress).await
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }
}

/// Passes on a progress notification. It is a courtesy, so a frame that cannot be sent fails nothing.
async fn report(caller: Option<&Call>, params: &Payload) {
    let Some(caller) = caller else { return };
    let mut data: Map<String, Value> = params.decode().unwrap_or_default();
    let message = data.shift_remove("message").filter(Value::is_string);
    data.retain(|key, _| key == "progress" || key == "total");
    let _ = caller.delta(json!({"delta": message.unwrap_or("".into()), "data": data})).await;
}

type Outcome = Result<Payload, Error>;

enum Link {
    Stdio(Stdio),
    Http(Box<Http>),
}

/// What a link has to tell apart from any request.
#[derive(Default)]
struct Signals {
    tools_changed: Notify,
    updates: resources::Updates,
    lost: SetOnce<Error>,
}

impl Signals {
    fn notified(&self, method: &str, params: &Payload) {
        if method == protocol::RESOURCE_UPDATED {
            self.updates.announced(params);
        }
        // A change made just before a subscription began is announced by nothing else.
        if method == protocol::TOOLS_CHANGED || method == protocol::SUBSCRIBED {
            self.tools_changed.notify_one();
        }
    }
}

#[derive(Clone)]
struct Outbound {
    id: u64,
    method: &'static str,
    body: Bytes,
    /// Sent only to a stateless server over HTTP.
    headers: HeaderMap,
}

impl Outbound {
    fn new(id: u64, method: &'static str, params: &impl Serialize) -> Self {
        Self {
            id,
            method,
            body: rpc::request(id, method, params).into(),
            headers: HeaderMap::new(),
        }
    }

    /// Before a greeting has succeeded, a server expects no notification.
    fn cancellable_id(&self) -> Option<u64> {
        (!matches!(self.method, "initialize" | "server/discover")).then_some(self.id)
    }
}

#[derive(Serialize)]
struct CallParams<'a> {
    name: &'a str,
    arguments: &'a Payload,
    #[serde(rename = "_meta")]
    meta: Meta,
    #[serde(flatten)]
    more: Map<String, Value>,
}

fn cancellation(id: u64) -> Vec<u8> {
    let params = json!({"requestId": id, "reason": "the caller stopped waiting"});
    rpc::notification(protocol::CANCELLED, &params)
}

/// Reads one of our own ids or progress tokens, which some servers give back as strings.
fn own_id(json: &str) -> Option<u64> {
    json.trim_matches('"').parse().ok()
}

/// What a server's JSON-RPC error means on the bus. `cause.rpc` holds it whole.
fn refused(fault: Fault) -> Error {
    let code = match fault.code {
        Fault::INVALID_PARAMS => Code::InvalidRequest,
        Fault::INVALID_REQUEST | Fault::NO_METHOD => Code::AgentUnavailable,
        _ => Code::TransportFailure,
    };
    let message = format!("the server answered error {}: {}", fault.code, fault.message);
    Error::new(code, message).with_cause("rpc", json!(fault))
}

pub fn unreadable(why: &str) -> Error {
    Error::transport(format!("the server's answer cannot be read: {why}")).retryable(false)
}
