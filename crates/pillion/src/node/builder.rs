use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::bridge::{Bridge, ConfigError, Registry, Runner, Spec};
use pillion_bus::middleware::Middleware;
use pillion_bus::{Builder, Bus, Extensions};
use pillion_chat::derive::{Conversations, Deriver, Linker};
use pillion_control::{Calls, Instance, Monitor};
use pillion_edge::SetupError;
use pillion_edge::auth::{Auth, StaticTokens, admin_token};
use pillion_edge::server::{Server, Tls};
use pillion_eval::replay::Replay;
use pillion_experience::{Experience, Extractor};
use pillion_http::Metrics;
use pillion_journal::Journal;
use tokio_util::task::AbortOnDropHandle;

use super::extraction::Extraction;
use super::knowledge::Knowledge;
use super::store::Store;
use super::{Node, NodeError, Port, advert};
use crate::{Config, bridges, doors};

/// What a [`Node`] needs beyond its [`Config`].
#[must_use]
pub struct NodeBuilder {
    config: Config,
    registry: Registry,
    bus: Builder,
    data: Option<PathBuf>,
    listen: Option<SocketAddr>,
    no_auth: bool,
    advertise: bool,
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
            advertise: true,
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
        Self { advertise: false, ..self }
    }

    /// Whether the node extracts runs. One that is started only to read the record does not.
    pub(crate) fn jobs(self, jobs: bool) -> Self {
        Self { jobs, ..self }
    }

    /// Checks every setting, and only then starts the node. When this returns, its targets can be
    /// called. If it fails, nothing is left running.
    pub async fn start(self) -> Result<Node, NodeError> {
        let wrong = |error: SetupError| NodeError::Config(error.to_string());
        let bridges = self.config.build_bridges(&self.registry)?;
        let tls = self.config.tls.as_ref().map(crate::TlsFiles::load);
        let tls = tls.transpose().map_err(wrong)?;
        let tokens = std::env::var("PILLION_TOKENS").unwrap_or_default();
        let mut tokens = StaticTokens::parse(&tokens).map_err(wrong)?;
        if let Some(address) = self.listen
            && self.no_auth
            && !address.ip().to_canonical().is_loopback()
        {
            let why = format!("--no-auth is accepted on loopback only, and not on {address}");
            return Err(NodeError::Config(why));
        }

        let Self { config, bus, data, listen, no_auth, advertise, drain_timeout, .. } = self;
        let store = Store::of(config.store.as_deref(), data.as_deref())?;
        if let Some(data) = &data {
            tokens = tokens.with_admin(&admin_token(data).map_err(cannot_start)?);
        }
        let journal = store.open().await?;
        let auth = match no_auth {
            true => Auth::disabled(&config.project, journal.clone()),
            false => Auth::new(&config.project, tokens, journal.clone()).await?,
        };
        let servers = bind(listen, tls, &auth).map_err(cannot_start)?;
        let exporter = super::telemetry::exporter(&config, &journal);
        let bus = exporter.iter().fold(bus, |bus, exporter| bus.observer(exporter.observer()));
        let instance = self.instance.or_else(|| {
            let url =
                servers.first().map(|(port, tls)| pillion_control::url(port.address(), *tls))?;
            Some(Instance::node(&url, config.agent.is_some()))
        });
        let bus = instance.iter().fold(bus, |bus, instance| bus.observer(instance.observer()));
        let metrics = Arc::new(Metrics::default());
        let conversations = Arc::new(Conversations::default());
        let bus = bus.observer(metrics.clone()).observer(conversations.clone());
        let experience = Experience::new(journal.clone(), config.knowledge.clone());
        let bus = super::knowledge::injecting(bus, &config, &experience);
        let bus = connect(bus, &config, &journal).await?;
        let extractor = Extractor::new(experience.clone(), &bus, &config.extraction);
        let narration = instance.as_ref().map(|it| tokio::spawn(it.narrate(bus.gate())));
        let mut node = Node {
            instance,
            _narration: narration.map(AbortOnDropHandle::new),
            linker: Linker::new(&bus, &conversations),
            experience,
            extraction: Extraction::new(extractor, self.jobs),
            knowledge: None,
            console: pillion_console::Console::new(&config.project, &auth, &bus, &metrics),
            upkeep: super::upkeep::start(&journal, &store, config.retention.filter(|_| self.jobs)),
            replay: self.replay,
            a2a: super::a2a::door(&config, &bus, &journal),
            target: super::target::door(&config, &bus, &journal),
            config,
            bus,
            journal,
            bridges: Runner::default(),
            metrics,
            exporter,
            drain_timeout,
            ports: Vec::new(),
            advert: None,
        };

        node.knowledge = Some(Knowledge::start(&node, advertise).await?);
        let mut extensions = Extensions::new();
        extensions.insert(node.journal.clone());
        crate::run::redirect_commands(&node, &mut extensions).await;
        let started = node.bridges.start_within(&node.bus, bridges, extensions, self.bridge_wait);
        if let Err(error) = started.await {
            node.shutdown().await?;
            return Err(NodeError::Start(error.message));
        }
        Extraction::start(&mut node, advertise).await;
        for (server, tls) in servers {
            let address = server.address();
            let serving = server.serve(doors::routes(&node, &auth, tls));
            node.ports.push(Port { address, tls, serving });
        }
        if let (Some(data), Some(url), Some(local_url)) = (data, node.url(), node.local_url())
            && advertise
        {
            let (pid, store) = (std::process::id(), store.to_string());
            let advert = advert::Advert { url, local_url, pid, store };
            node.advert = Some(advert.post(data));
        }
        Ok(node)
    }
}

/// The node's port, and whether it has TLS. If it has, a second one on loopback serves this
/// machine's `pillion` commands, since the certificate rarely names the machine as they see it.
fn bind(
    listen: Option<SocketAddr>,
    tls: Option<Tls>,
    auth: &Auth,
) -> Result<Vec<(Server, bool)>, SetupError> {
    let Some(address) = listen else { return Ok(Vec::new()) };
    let secure = tls.is_some();
    let mut servers = vec![(Server::bind(address, auth.clone(), tls)?, secure)];
    if secure {
        servers.push((Server::bind((Ipv4Addr::LOCALHOST, 0).into(), auth.clone(), None)?, false));
    }
    Ok(servers)
}

async fn connect(mut bus: Builder, config: &Config, journal: &Journal) -> Result<Bus, NodeError> {
    if let Some(agent) = &config.agent {
        bus = bus.agent_id(agent.text().clone());
    }
    if config.record {
        bus = bus.recorder(journal.recorder_with(&config.project, Deriver));
    }
    let bus = config.expose.iter().cloned().fold(bus, Builder::expose);
    let bus = match &config.nats {
        Some(nats) => bus.project(&*config.project).nats(nats.clone()).await.map_err(|error| {
            match error.code {
                pillion_wire::Code::InvalidRequest => NodeError::Config(error.message),
                _ => NodeError::Start(error.message),
            }
        })?,
        None => bus.memory(),
    };
    let bus = config.tenant.clone().map_or(bus.clone(), |tenant| bus.for_tenant(tenant));
    bus.discover().await;
    Ok(bus)
}

fn cannot_start(error: SetupError) -> NodeError {
    NodeError::Start(error.to_string())
}
