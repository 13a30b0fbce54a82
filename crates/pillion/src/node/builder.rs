//! How a node is put together.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::bridge::{Bridge, Built, ConfigError, Registry, Runner, Spec};
use pillion_bus::middleware::Middleware;
use pillion_bus::{Builder, Bus, Extensions};
use pillion_chat::derive::{Conversations, Linker};
use pillion_control::{Calls, Instance, Monitor};
use pillion_edge::auth::{Auth, StaticTokens, admin_token};
use pillion_eval::replay::Replay;
use pillion_experience::{Experience, Extractor};
use pillion_http::Metrics;
use pillion_journal::Journal;

use super::advert::Advert;
use super::extraction::Extraction;
use super::ports::Bound;
use super::store::Store;
use super::{Node, NodeError, bridges, bus, upkeep};
use crate::{Config, TlsFiles};

/// What a [`Node`] needs beyond its [`Config`].
#[must_use]
pub struct NodeBuilder {
    config: Config,
    registry: Registry,
    bus: Builder,
    data: Option<PathBuf>,
    listen: Option<SocketAddr>,
    no_auth: bool,
    /// Whether the node outlasts one command.
    stays: bool,
    jobs: bool,
    replay: Option<Replay>,
    instance: Option<Instance>,
    drain_timeout: Duration,
    bridge_wait: Duration,
}

impl NodeBuilder {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            registry: bridges::built_in(),
            bus: Bus::builder(),
            data: None,
            listen: None,
            no_auth: false,
            stays: true,
            jobs: true,
            replay: None,
            instance: None,
            drain_timeout: Duration::from_secs(25),
            bridge_wait: Duration::MAX,
        }
    }

    /// Keeps the admin token in the folder `data`, and the record too unless the config has a `store`.
    pub fn data(self, data: impl Into<PathBuf>) -> Self {
        Self { data: Some(data.into()), ..self }
    }

    /// Serves the doors on `address`, to the data folder's tokens and those of `PILLION_TOKENS`.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { listen: Some(address), ..self }
    }

    /// Takes every program on this machine for an admin. It is refused off loopback.
    pub fn no_auth(self, no_auth: bool) -> Self {
        Self { no_auth, ..self }
    }

    /// How long a shutdown waits for accepted runs. The default is 25 s.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// How long the start waits for slow bridges. By default it waits for all. See
    /// [`Runner::start_within`].
    pub fn bridge_wait(self, bridge_wait: Duration) -> Self {
        Self { bridge_wait, ..self }
    }

    /// Adds a bridge type that the config may use. See [`Registry::register`].
    pub fn bridge_type<B: Bridge>(
        mut self,
        kind: &str,
        factory: impl Fn(&Spec) -> Result<B, ConfigError> + Send + Sync + 'static,
    ) -> Self {
        self.registry.register(kind, factory);
        self
    }

    /// Wraps every handler of the node. The first one added is the outermost.
    pub fn middleware(self, middleware: impl Middleware) -> Self {
        Self { bus: self.bus.middleware(middleware), ..self }
    }

    /// Has `replay` answer in place of models and tools. It must come before any middleware.
    pub(crate) fn replay(self, replay: Replay) -> Self {
        Self { replay: Some(replay.clone()), ..self }.middleware(replay)
    }

    /// Makes the node a managed agent, whose bridges are of the types in `registry`.
    pub(crate) fn managed(self, monitor: Arc<Monitor>, registry: Registry) -> Self {
        let instance = Some(Instance::Managed(Arc::clone(&monitor)));
        Self { instance, registry, ..self }.middleware(Calls(monitor))
    }

    /// Keeps the node's address out of the data folder: it lives for one command, and is no one
    /// else's to use.
    pub(crate) fn private(self) -> Self {
        Self { stays: false, ..self }
    }

    /// Whether the node extracts runs. One that is started only to read the record does not.
    pub(crate) fn jobs(self, jobs: bool) -> Self {
        Self { jobs, ..self }
    }

    /// Checks every setting, and only then starts the node. When this returns, its targets can be
    /// called. If it fails, nothing is left running.
    pub async fn start(mut self) -> Result<Node, NodeError> {
        let bridges = self.config.build_bridges(&self.registry)?;
        let store = Store::of(self.config.store.as_deref(), self.data.as_deref())?;
        let (journal, bound) = self.open(&store).await?;
        if let Some(bound) = &bound {
            let has_agent = self.config.agent.is_some();
            self.instance.get_or_insert_with(|| Instance::node(&bound.control_url(), has_agent));
        }

        let (stays, wait, data) = (self.stays, self.bridge_wait, self.data.take());
        let mut node = self.assemble(journal, &store).await?;
        if let Err(error) = node.serve_targets(bridges, wait).await {
            node.shutdown().await?;
            return Err(error);
        }
        Extraction::start(&mut node, stays).await;

        node.ports = bound.map(|bound| bound.serve(&node));
        if let (Some(ports), Some(data), true) = (&node.ports, data, stays) {
            node.advert = Some(Advert::of(ports, &node.config, &store).post(data));
        }
        Ok(node)
    }

    /// Opens the record and binds the port, once it is known that callers can be checked.
    async fn open(&self, store: &Store) -> Result<(Journal, Option<Bound>), NodeError> {
        let tls = self.config.tls.as_ref().map(TlsFiles::load).transpose()?;
        let mut tokens = StaticTokens::parse(&std::env::var("PILLION_TOKENS").unwrap_or_default())?;
        if let Some(address) = self.listen.filter(|_| self.no_auth) {
            pillion_edge::server::Server::check_no_auth(address)?;
        }
        if let Some(data) = &self.data {
            tokens = tokens.with_admin(&admin_token(data).map_err(NodeError::start)?);
        }
        let journal = store.open_for(self.data.as_deref()).await?;
        let Some(address) = self.listen else { return Ok((journal, None)) };
        let auth = match self.no_auth {
            true => Auth::disabled(&self.config.project, journal.clone()),
            false => Auth::new(&self.config.project, tokens, journal.clone()).await?,
        };
        Ok((journal, Some(Bound::new(address, tls, auth)?)))
    }

    /// The bus, with all that watches it and the work in the background. It serves nothing yet.
    async fn assemble(self, journal: Journal, store: &Store) -> Result<Node, NodeError> {
        let Self { config, bus, instance, replay, jobs, drain_timeout, .. } = self;
        let exporter = bus::exporter(&config, &journal);
        let (metrics, conversations) = <(Arc<Metrics>, Arc<Conversations>)>::default();
        let bus = exporter.iter().fold(bus, |bus, exporter| bus.observer(exporter.observer()));
        let bus = instance.iter().fold(bus, |bus, instance| bus.observer(instance.observer()));
        let bus = bus.observer(metrics.clone()).observer(conversations.clone());
        let experience = Experience::new(journal.clone(), config.knowledge.clone());
        let bus = bus::connect(bus, &config, &experience).await?;

        let mut tasks = upkeep::start(&journal, store, &config, jobs);
        if let Some(instance) = &instance {
            tasks.spawn(instance.narrate(bus.gate()));
        }
        if self.stays {
            tasks.spawn(experience.clone().follow());
        }
        let extractor = Extractor::new(experience.clone(), &bus, &config.extraction);
        let record = config.record.then(|| (journal.clone(), config.project.clone()));
        Ok(Node {
            a2a: pillion_a2a::Door::new(
                bus.clone(),
                config.agent.clone(),
                record,
                config.a2a.clone(),
            ),
            linker: Linker::new(&bus, &conversations),
            extraction: Extraction::new(extractor, jobs),
            bridges: Runner::default(),
            hints_tool: None,
            ports: None,
            advert: None,
            config,
            bus,
            journal,
            experience,
            metrics,
            instance,
            exporter,
            replay,
            drain_timeout,
            tasks,
        })
    }
}

impl Node {
    /// Serves the node's own tool, and starts the bridges.
    async fn serve_targets(
        &mut self,
        bridges: Vec<Built>,
        wait: Duration,
    ) -> Result<(), NodeError> {
        if self.config.knowledge.tool {
            let served = self.experience.serve_tool(&self.bus, &self.config.project).await;
            let named = |error| NodeError::Start(format!("{}: {error}", Experience::TOOL));
            self.hints_tool = Some(served.map_err(named)?);
        }
        let mut extensions = Extensions::new();
        extensions.insert(self.journal.clone());
        crate::run::redirect_commands(self, &mut extensions).await;
        let started = self.bridges.start_within(&self.bus, bridges, extensions, wait).await;
        started.map_err(|error| NodeError::Start(error.message))
    }
}
