//! A loopback port of unguessable URLs, each of which stands in for one server that a program calls.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use pillion_bus::Registration;
use pillion_chat::door::{Door, Guard, Passthrough, keys};
use pillion_edge::auth::{Auth, ExposeSecret, mint};
use pillion_edge::client::Url;
use pillion_edge::context::RUN_ID;
use pillion_edge::server::{Access, Request, Response, Routes, Server, Serving};
use pillion_edge::{Dialect, Failure};
use pillion_wire::{Name, RunId};
use reqwest::header::HeaderMap;

use super::mcp::http::Remote;
use crate::Node;

/// Serves until it is dropped.
pub struct Gateway {
    shared: Arc<Shared>,
    _serving: Serving,
    _served: [Registration; 2],
}

/// One program's URLs. They stop working when this is dropped.
pub struct Pass {
    shared: Arc<Shared>,
    run: Option<RunId>,
    secrets: Vec<String>,
}

/// Whose API a server speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    OpenAi,
    Anthropic,
}

/// Another upstream, for the requests whose headers show that they are meant for it.
pub struct Detour {
    pub url: Url,
    pub applies: Condition,
}

type Condition = Box<dyn Fn(&HeaderMap) -> bool + Send + Sync>;

struct Shared {
    address: SocketAddr,
    door: Door,
    routes: RwLock<HashMap<String, Arc<Route>>>,
    model_calls: AtomicU64,
}

struct Route {
    /// The upstream's own path. It is kept in our URL, since clients draw conclusions from it.
    base: String,
    upstream: Upstream,
}

enum Upstream {
    Model(Passthrough, Vec<(Condition, Passthrough)>),
    Mcp(Remote),
}

impl Gateway {
    /// Model calls will pass the hooks of `door`.
    pub async fn start(node: &Node, door: Door) -> anyhow::Result<Self> {
        let serve =
            |provider: Provider| pillion_chat::bridge::passthrough(&node.bus, provider.target());
        let served = [serve(Provider::OpenAi).await?, serve(Provider::Anthropic).await?];
        // No route here looks at a token.
        let auth = Auth::disabled(&node.config.project, node.journal.clone());
        let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), auth, None)?;
        let (routes, model_calls) = Default::default();
        let shared = Arc::new(Shared { address: server.address(), door, routes, model_calls });

        let mut routes = Routes::default();
        let mut group = routes.group(Dialect::BUS, Arc::clone(&shared));
        for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] {
            group.route(method.parse()?, "/{*path}", Access::Open, Shared::answer);
        }
        Ok(Self { shared, _serving: server.serve(routes), _served: served })
    }

    /// A pass whose calls are filed under `run`. Without one, each call finds its own run.
    pub fn pass(&self, run: Option<RunId>) -> Pass {
        Pass { shared: Arc::clone(&self.shared), run, secrets: Vec::new() }
    }

    /// A base URL at which every request is refused.
    pub fn nowhere(&self) -> String {
        format!("http://{}", self.shared.address)
    }

    /// How many model calls have been recorded.
    pub fn model_calls(&self) -> u64 {
        self.shared.model_calls.load(Relaxed)
    }
}

impl Pass {
    /// The base URL to use in place of `upstream`. A request that takes no detour must pass `guard`.
    pub fn model_url(
        &mut self,
        provider: Provider,
        upstream: Url,
        detours: Vec<Detour>,
        guard: Guard,
    ) -> String {
        let detour = |Detour { url, applies }| (applies, self.door(provider, url));
        let detours = detours.into_iter().map(detour).collect();
        let door = self.door(provider, upstream.clone()).guard(guard);
        self.open(&upstream, Upstream::Model(door, detours))
    }

    /// The URL to use in place of an MCP server's.
    pub fn mcp_url(&mut self, server: Remote) -> String {
        self.open(&server.url.clone(), Upstream::Mcp(server))
    }

    /// Chooses who answers a program's model calls.
    fn door(&self, provider: Provider, upstream: Url) -> Passthrough {
        let target = Name::new(provider.target()).expect("the name is valid");
        let door = Passthrough::new(self.shared.door.clone(), target, upstream);
        match &self.run {
            Some(run) => door.run(run.clone()),
            None => door,
        }
    }

    fn open(&mut self, url: &Url, upstream: Upstream) -> String {
        let base = url.path().trim_end_matches('/').to_owned();
        // It has the shape of our tokens, so it is redacted wherever the program repeats it.
        let secret = mint().expose_secret().to_owned();
        let url = format!("http://{}/{secret}{base}", self.shared.address);
        self.shared.routes.write().insert(secret.clone(), Arc::new(Route { base, upstream }));
        self.secrets.push(secret);
        url
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut routes = self.shared.routes.write();
        for secret in &self.secrets {
            routes.remove(secret);
        }
    }
}

impl Provider {
    fn target(self) -> &'static str {
        match self {
            Self::OpenAi => "upstream.openai",
            Self::Anthropic => "upstream.anthropic",
        }
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, request: Request) -> Result<Response, Failure> {
        let uri = request.head.uri.clone();
        let found = self.find(uri.path());
        let (route, path) =
            found.ok_or_else(|| Failure::not_found("no running agent has this URL"))?;
        keys::of(&request.head.headers).for_each(keys::protect);
        let door = match &route.upstream {
            Upstream::Model(usual, detours) => {
                let taken = detours.iter().find(|(applies, _)| applies(&request.head.headers));
                taken.map_or(usual, |(_, door)| door)
            }
            Upstream::Mcp(server) if path.len() <= 1 => return server.answer(request).await,
            Upstream::Mcp(_) => return Err(Failure::not_found("the MCP server has one URL")),
        };
        let response = door.answer(path, request).await;
        self.model_calls.fetch_add(response.headers().contains_key(RUN_ID).into(), Relaxed);
        Ok(response)
    }

    /// The route that `path` begins with, and the rest of it.
    fn find<'a>(&self, path: &'a str) -> Option<(Arc<Route>, &'a str)> {
        let path = path.strip_prefix('/')?;
        let (secret, path) = path.split_at(path.find('/').unwrap_or(path.len()));
        let route = self.routes.read().get(secret).cloned()?;
        let below = path.strip_prefix(&route.base)?;
        (below.is_empty() || below.starts_with('/')).then_some((route, below))
    }
}
