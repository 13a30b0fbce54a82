//! The door: a node's agent, served over JSON-RPC.

mod card;
mod message;
mod methods;
mod show;
mod stream;

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use pillion_bus::Bus;
use pillion_edge::Failure;
use pillion_edge::rpc::{self, Fault, Message, Methods, whole};
use pillion_edge::server::{About, Access, IntoResponse, Operation, Request, Response, Routes};
use pillion_journal::Journal;
use pillion_wire::{Name, Pattern, Payload};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::dialect::{Dialect, Method, VERSION_HEADER};
use crate::faults::{self, named};
use crate::tasks::Tasks;

/// The most bytes in a request's body.
const BODY_LIMIT: usize = 8 << 20;

/// Serves one agent over A2A. Clones share their tasks.
///
/// [`Self::mount`] adds its own routes. As [`Methods`], it also answers on an endpoint that it
/// shares, where it leaves the names of 0.3 alone: MCP uses some of them.
#[derive(Clone)]
pub struct Door(Arc<Shared>);

struct Shared {
    bus: Bus,
    settings: Settings,
    /// Nothing, on a node that speaks for no agent.
    served: Option<(Name, Arc<Tasks>)>,
    /// What the card last said to a known caller and to anyone: a hash, and since when.
    editions: parking_lot::Mutex<[(u64, SystemTime); 2]>,
}

/// The `a2a` key of a config.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[schemars(rename = "A2aSettings")]
pub struct Settings {
    /// The URL of `/a2a` for the card to give, where a request's headers do not show it.
    #[serde(deserialize_with = "card::url")]
    pub url: Option<String>,
    /// The targets that the card shows to anyone, as skills beside the agent. Without it, only a
    /// caller who may list the targets is shown them.
    pub skills: Option<Vec<Pattern>>,
    /// The media types of the files that the agent reads from `parts`, such as `image/*`.
    pub files: Vec<String>,
    /// Turns A2A 0.3 off, and takes its fields out of the card.
    pub without_0_3: bool,
}

impl Door {
    /// A door to `agent`. `record` is the journal and the project in which `bus` records its calls.
    /// Without one, tasks are kept only in memory.
    pub fn new(
        bus: Bus,
        agent: Option<Name>,
        record: Option<(Journal, String)>,
        settings: Settings,
    ) -> Self {
        let served = agent.map(|agent| (agent.clone(), Tasks::new(bus.clone(), agent, record)));
        let editions = [(0, SystemTime::now()); 2].into();
        Self(Arc::new(Shared { bus, settings, served, editions }))
    }

    /// Adds `/a2a` and the agent card, for a port that has `tls` or not.
    pub fn mount(&self, routes: &mut Routes, tls: bool) {
        let mut group = routes.group(rpc::DIALECT, self.clone());
        for (path, about) in [("/a2a", CALL), ("/a2a/", Operation::unlisted)] {
            group.route(http::Method::POST, path, Access::Work, Self::post).about(about);
        }
        routes
            .group(pillion_edge::Dialect::BUS, self.clone())
            .route(
                http::Method::GET,
                card::PATH,
                Access::Optional,
                move |door: Self, request| async move { door.card(&request, tls) },
            )
            .about(CARD);
    }

    async fn post(self, mut http: Request) -> Result<Response, Failure> {
        let refuse = |status, fault| whole(status, &Payload::default(), &Err(named(fault)));
        let kind = http.head.headers.get(CONTENT_TYPE).map(|kind| kind.to_str().unwrap_or(""));
        let kind = kind.and_then(|kind| kind.split(';').next()).map(str::to_ascii_lowercase);
        if kind.is_some_and(|kind| !kind.trim().ends_with("json")) {
            let fault = Fault::new(faults::CONTENT_TYPE, "send Content-Type: application/json");
            return Ok(refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, fault));
        }
        Ok(match Message::parse(http.bytes(BODY_LIMIT).await?) {
            Ok(Message::Request(call)) => self.respond(call, &http).await,
            Ok(_) => StatusCode::ACCEPTED.into_response(),
            Err(fault) => refuse(StatusCode::BAD_REQUEST, fault),
        })
    }

    async fn respond(&self, call: rpc::Request, http: &Request) -> Response {
        let (dialect, method) = match choose(&call.method, http) {
            Ok(chosen) => chosen,
            Err(fault) => return whole(StatusCode::OK, &call.id, &Err(named(fault))),
        };
        let answer = async {
            if dialect == Dialect::Old && self.0.settings.without_0_3 {
                return Err(Fault::new(faults::VERSION, "A2A 0.3 is not served: ask for 1.0"));
            }
            let (_, tasks) = self.0.served.as_ref().ok_or_else(|| faults::internal(NO_AGENT))?;
            let settings = &self.0.settings;
            methods::Exchange { tasks, settings, dialect, call: &call, http }.answer(method).await
        };
        answer.await.unwrap_or_else(|fault| {
            let fault = if dialect == Dialect::Official { named(fault) } else { fault };
            whole(StatusCode::OK, &call.id, &Err(fault))
        })
    }
}

const NO_AGENT: &str = "this node speaks for no agent: set `agent` in its config";

impl Methods for Door {
    fn serves(&self, call: &rpc::Request) -> bool {
        [Dialect::Contract, Dialect::Official].iter().any(|by| by.method(&call.method).is_some())
    }

    fn answer<'a>(&'a self, call: rpc::Request, http: &'a Request) -> BoxFuture<'a, Response> {
        Box::pin(self.respond(call, http))
    }
}

/// The version may also be given in the query. Without one, a method's name shows its dialect.
fn choose(name: &str, http: &Request) -> Result<(Dialect, Method), Fault> {
    let header = http.head.headers.get(VERSION_HEADER).map(|value| value.to_str().unwrap_or("?"));
    let mut pairs = http.head.uri.query().into_iter().flat_map(|query| query.split('&'));
    let version = header.or_else(|| pairs.find_map(|pair| pair.strip_prefix("A2A-Version=")));
    let dialect = match version.filter(|version| !version.is_empty()) {
        Some(version) => Dialect::of_version(version).ok_or_else(|| {
            let why = format!("A2A {version:.20} is not served: ask for 1.0 or 0.3");
            Fault::new(faults::VERSION, why)
        })?,
        None if name.contains('/') => Dialect::Old,
        None => Dialect::Contract,
    };
    Ok((dialect, dialect.method(name).ok_or_else(|| Fault::no_method(name))?))
}

const SPECIFICATION: &str = "https://a2a-protocol.org/latest/specification/";

const CALL: About = |op| {
    op.is("callA2a", "Call the node's agent over A2A").follows(SPECIFICATION);
    op.header("a2a-version", "The version of A2A that the caller speaks.");
    op.takes::<serde_json::Value>().gives::<serde_json::Value>().streams::<serde_json::Value>()
};

const CARD: About = |op| {
    op.is("getAgentCard", "Read the agent card").follows(SPECIFICATION);
    op.gives::<serde_json::Value>().answers_empty(304)
};
