//! The bus as an MCP server, whatever carries the messages.

mod catalog;
mod http;
mod resources;
mod running;
mod stdio;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use pillion_bus::{Bus, Frames, Link};
use pillion_edge::rpc::{self, Fault};
use pillion_journal::secrets::scrub;
use pillion_wire::{Envelope, Payload, RunId, Text, TraceParent, event_type};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::catalog::Catalog;
pub use self::catalog::Offer;
pub use self::resources::Resources;
use self::resources::Shelf;
use self::running::Running;
use crate::protocol::{self, HANDSHAKE, Meta, STATELESS};
use crate::result::{self, Origin};

/// How long a change of targets may settle before clients hear of it. A bridge brings many at once.
const SETTLE: Duration = Duration::from_millis(50);

/// Offers targets of the bus to MCP clients. Of a session it keeps only its subscriptions to
/// resources. Clones share it.
#[derive(Clone)]
pub struct Server {
    catalog: Arc<Catalog>,
    running: Running,
    others: rpc::Dispatcher,
    shelf: Option<Arc<Shelf>>,
}

impl Server {
    /// A server that offers `offer` from `bus`.
    pub fn new(bus: Bus, offer: Offer) -> Self {
        let catalog = Arc::new(Catalog::new(bus, offer));
        let (running, others) = Default::default();
        Self { catalog, running, others, shelf: None }
    }

    /// Shares the HTTP endpoint with other protocols, which are asked first.
    #[must_use]
    pub fn beside(self, others: rpc::Dispatcher) -> Self {
        Self { others, ..self }
    }

    /// Offers `resources` too, over HTTP, to callers who are operators.
    #[must_use]
    pub fn resources(self, resources: impl Resources) -> Self {
        Self { shelf: Some(Arc::new(Shelf::new(resources))), ..self }
    }

    /// Answers one request. A tool call starts from `context`, which is what the transport knows.
    async fn answer(&self, asked: Asked, context: pillion_bus::Request) -> Answer {
        let stateless = asked.is_stateless();
        let shelf = self.shelf.as_deref().filter(|_| asked.from_operator);
        let about = || {
            let mut about = json!({"tools": {"listChanged": true}});
            if shelf.is_some() {
                about["resources"] = json!({"subscribe": true});
            }
            about
        };
        let result = match &*asked.method {
            "tools/call" => return self.call(asked, context).await,
            "subscriptions/listen" => return self.listen(&asked, shelf),
            "tools/list" => return Answer::now(Ok(self.catalog.list(stateless))),
            "ping" => return Answer::now(Ok(json!({}).into())),
            "initialize" if !stateless => {
                let wanted = asked.params.decode::<Value>().unwrap_or_default();
                let known = HANDSHAKE.into_iter().find(|known| wanted["protocolVersion"] == *known);
                json!({
                    "protocolVersion": known.unwrap_or(HANDSHAKE[0]),
                    "capabilities": about(),
                    "serverInfo": protocol::implementation(),
                })
            }
            "server/discover" => json!({
                "supportedVersions": [STATELESS],
                "capabilities": about(),
                "_meta": {"io.modelcontextprotocol/serverInfo": protocol::implementation()},
            }),
            other => {
                match shelf.map_or_else(|| Err(Fault::no_method(other)), |it| it.answer(&asked)) {
                    Ok(result) => result,
                    Err(fault) => return Answer::now(Err(fault)),
                }
            }
        };
        Answer::now(Ok(finished(result, stateless)))
    }

    async fn call(&self, asked: Asked, mut request: pillion_bus::Request) -> Answer {
        let stateless = asked.is_stateless();
        let Asked { id, name, arguments, meta, .. } = asked;
        let refuse = |why: String| Answer::now(Err(Fault::new(Fault::INVALID_PARAMS, why)));
        let Some(name) = name else { return refuse("`name` must name a tool".into()) };
        let Some(target) = self.catalog.find(&name) else {
            let why = self.catalog.bus.absent_bridge(&name.replace("__", "."));
            let why = why.map(|why| format!("; {}", scrub(&why))).unwrap_or_default();
            return refuse(format!("there is no tool {:?}{why}", crate::excerpt(&name)));
        };
        request.envelope.payload = match arguments.as_str().as_bytes().first() {
            None => json!({}).into(),
            Some(b'{') => arguments,
            Some(_) => return refuse("`arguments` must be an object".into()),
        };
        // A header may be set once for a whole connection, while `_meta` speaks of this call.
        let envelope = &mut request.envelope;
        envelope.session_id = meta.session_id.or(envelope.session_id.take());
        let trace = meta.traceparent.filter(|trace| TraceParent::parse(trace).is_some());
        envelope.traceparent = trace.or(envelope.traceparent.take());
        if let Some(run) = meta.run_id.filter(|_| request.run.is_none()) {
            match RunId::new(run) {
                Ok(run) => request.run = Some((run, Link::Named)),
                Err(error) => return refuse(error.message),
            }
        }

        let origin = catalog::origin(&target);
        let call = match self.catalog.bus.call(&target.name, request).await {
            Ok(call) => call,
            Err(error) => return Answer::now(result::from_bus(Err(error), origin, stateless)),
        };
        let run = call.run().cloned();
        let body = match meta.progress_token {
            Some(token) => {
                Body::Stream(progress(call.stream(), id, token, origin, stateless).boxed())
            }
            None => {
                let end = call.invoke().await.map(|last| last.payload);
                Body::Whole(result::from_bus(end, origin, stateless))
            }
        };
        Answer { run, body }
    }

    fn listen(&self, asked: &Asked, shelf: Option<&Shelf>) -> Answer {
        let params = asked.params.decode::<Value>().unwrap_or_default();
        let wanted = params["notifications"]["toolsListChanged"] == true;
        let id = asked.id.decode::<Value>().unwrap_or_default();
        let tag = json!({"_meta": {"io.modelcontextprotocol/subscriptionId": id}});
        let mut granted = tag.clone();
        granted["notifications"] =
            if wanted { json!({"toolsListChanged": true}) } else { json!({}) };
        let uris = &params["notifications"]["resourceSubscriptions"];
        let (uris, updates) = shelf.map(|shelf| shelf.listen(uris, tag.clone())).unzip();
        if let Some(uris) = uris.filter(|uris| !uris.is_empty()) {
            granted["notifications"]["resourceSubscriptions"] = json!(uris);
        }
        let mut end = tag.clone();
        end["resultType"] = "complete".into();
        let end = rpc::response(&asked.id, &Ok(end.into()));
        let changes = self.changes(tag).filter(move |_| std::future::ready(wanted));
        let changes = stream::select(changes, stream::iter(updates).flatten());
        let first = stream::iter([rpc::notification(protocol::SUBSCRIBED, &granted)]);
        Answer { run: None, body: Body::Endless(first.chain(changes).boxed(), Some(end)) }
    }

    /// A notification with these parameters each time that the targets have changed.
    fn changes(&self, params: Value) -> impl Stream<Item = Vec<u8>> + Send + use<> {
        let notification = rpc::notification(protocol::TOOLS_CHANGED, &params);
        let changes = self.catalog.bus.target_changes().boxed();
        stream::unfold((changes, notification), |(mut changes, notification)| async {
            changes.next().await?;
            tokio::time::sleep(SETTLE).await;
            changes.next().now_or_never();
            Some((notification.clone(), (changes, notification)))
        })
    }
}

/// A request, with the parameters that MCP gives a meaning.
struct Asked {
    id: Payload,
    method: Text,
    params: Payload,
    name: Option<Text>,
    uri: Option<Text>,
    arguments: Payload,
    meta: Meta,
    /// Its session and caller, if it has a session.
    client: Option<String>,
    from_operator: bool,
}

impl Asked {
    fn read(rpc::Request { id, method, params }: rpc::Request) -> Result<Self, Fault> {
        #[derive(Default, Deserialize)]
        #[serde(expecting = "an object of parameters")]
        struct Known<'a> {
            name: Option<Text>,
            uri: Option<Text>,
            #[serde(borrow)]
            arguments: Option<&'a RawValue>,
            #[serde(rename = "_meta")]
            meta: Option<Meta>,
        }
        let invalid = |why: String| Fault::new(Fault::INVALID_PARAMS, why);
        let known: Option<Known> = params.decode().map_err(|error| invalid(error.message))?;
        let Known { name, uri, arguments, meta } = known.unwrap_or_default();
        let arguments = arguments.map(|raw| params.slice(raw)).unwrap_or_default();
        let meta = meta.unwrap_or_default();
        if let Some(version) = &meta.version {
            check_revision(version)?;
            if meta.capabilities.is_none() {
                let key = "io.modelcontextprotocol/clientCapabilities";
                return Err(invalid(format!("`_meta` must hold `{key}`")));
            }
        }
        let (client, from_operator) = Default::default();
        Ok(Self { id, method, params, name, uri, arguments, meta, client, from_operator })
    }

    fn is_stateless(&self) -> bool {
        self.meta.version.as_deref() == Some(STATELESS)
    }
}

fn finished(mut result: Value, stateless: bool) -> Payload {
    if stateless {
        // Targets come and go, and a token decides who sees them.
        result["resultType"] = "complete".into();
        result["ttlMs"] = 0.into();
        result["cacheScope"] = "private".into();
    }
    result.into()
}

fn check_revision(version: &str) -> Result<(), Fault> {
    if version == STATELESS || HANDSHAKE.contains(&version) {
        return Ok(());
    }
    let supported = [&[STATELESS], &HANDSHAKE[..]].concat();
    let fault = Fault::new(protocol::UNSUPPORTED_VERSION, "this revision of MCP is not supported");
    Err(fault.with_data(json!({"supported": supported, "requested": version})))
}

struct Answer {
    /// The run that a tool call is recorded in.
    run: Option<RunId>,
    body: Body,
}

enum Body {
    Whole(Result<Payload, Fault>),
    /// Notifications, and then the response.
    Stream(BoxStream<'static, Vec<u8>>),
    /// Notifications for as long as the client listens, and the response if the server ends them.
    Endless(BoxStream<'static, Vec<u8>>, Option<Vec<u8>>),
}

impl Answer {
    fn now(outcome: Result<Payload, Fault>) -> Self {
        Self { run: None, body: Body::Whole(outcome) }
    }
}

/// A call's delta frames as progress notifications, and its last frame as the response.
fn progress(
    frames: Frames,
    id: Payload,
    token: Value,
    origin: Origin,
    stateless: bool,
) -> impl Stream<Item = Vec<u8>> + Send {
    let mut last = None;
    let wanted = |frame: &Envelope| frame.is_final || frame.event_type == event_type::DELTA;
    frames.filter(move |frame| std::future::ready(wanted(frame))).map(move |frame| {
        if frame.is_final {
            let end = frame.error().map_or(Ok(frame.payload), Err);
            return rpc::response(&id, &result::from_bus(end, origin, stateless));
        }
        let delta = frame.payload.decode::<Value>().unwrap_or_default();
        // MCP demands that progress grows, so a target's own figure stands only if it does.
        let own = Some(&delta["data"]["progress"]).filter(|own| own.as_f64() > last).cloned();
        let progress = own.unwrap_or((last.unwrap_or(0.0) as u64).saturating_add(1).into());
        last = progress.as_f64();
        let mut params = json!({"progressToken": token, "progress": progress});
        if let total @ Value::Number(_) = &delta["data"]["total"] {
            params["total"] = total.clone();
        }
        if let Some(message) = delta["delta"].as_str().filter(|message| !message.is_empty()) {
            params["message"] = message.into();
        }
        rpc::notification(protocol::PROGRESS, &params)
    })
}
