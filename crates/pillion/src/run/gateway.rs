//! A loopback port of unguessable URLs, each of which stands in for one server that a program calls.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};
use pillion_bus::Registration;
use pillion_chat::door::{Door, Passthrough};
use pillion_edge::auth::{Auth, ExposeSecret, mint};
use pillion_edge::client::Url;
use pillion_edge::context::RUN_ID;
use pillion_edge::server::{Access, Request, Response, Routes, Server, Serving};
use pillion_edge::{Dialect, Failure};
use pillion_journal::secrets;
use pillion_wire::{Name, RunId};

use crate::Node;

/// A shorter key is a placeholder for a local server, such as `none`, and an ordinary word too.
const SHORTEST_KEY: usize = 8;

/// Each key that is scrubbed by value costs time, and a service may be given one by every user.
const MOST_KEYS: usize = 256;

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

struct Shared {
    address: SocketAddr,
    door: Door,
    routes: RwLock<HashMap<String, Arc<Route>>>,
    keys: Mutex<HashSet<String>>,
    model_calls: AtomicU64,
}

struct Route {
    /// The upstream's own path. It is kept in our URL, since clients draw conclusions from it.
    base: String,
    door: Passthrough,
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
        let (routes, keys, model_calls) = Default::default();
        let shared =
            Arc::new(Shared { address: server.address(), door, routes, keys, model_calls });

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

    /// How many model calls have been recorded.
    pub fn model_calls(&self) -> u64 {
        self.shared.model_calls.load(Relaxed)
    }
}

impl Pass {
    /// The base URL to use in place of `upstream`.
    pub fn model_url(&mut self, provider: Provider, upstream: Url) -> String {
        let base = upstream.path().trim_end_matches('/').to_owned();
        let target = Name::new(provider.target()).expect("the name is valid");
        let mut door = Passthrough::new(self.shared.door.clone(), target, upstream);
        if let Some(run) = &self.run {
            door = door.run(run.clone());
        }
        // It has the shape of our tokens, so it is redacted wherever the program repeats it.
        let secret = mint().expose_secret().to_owned();
        let url = format!("http://{}/{secret}{base}", self.shared.address);
        self.shared.routes.write().insert(secret.clone(), Arc::new(Route { base, door }));
        self.secrets.push(secret);
        url
    }

    /// Keeps a provider's key out of the record and the log, wherever it turns up.
    pub fn protect(&self, key: &str) {
        self.shared.protect(key);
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
        for name in ["authorization", "x-api-key", "api-key"] {
            let value = request.head.headers.get(name).and_then(|value| value.to_str().ok());
            value.and_then(|value| value.rsplit(' ').next()).inspect(|key| self.protect(key));
        }
        let response = route.door.answer(path, request).await;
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

    fn protect(&self, key: &str) {
        let mut keys = self.keys.lock();
        if key.len() >= SHORTEST_KEY && keys.len() < MOST_KEYS && !keys.contains(key) {
            secrets::register(key);
            keys.insert(key.to_owned());
        }
    }
}
