//! All that is checked before anything starts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pillion_control::{
    Flags, Mode, Monitor, Reactions, address, check_bridge, check_node, variable,
};
use pillion_edge::auth::StaticTokens;
use pillion_edge::document::{Source, read_text};
use pillion_edge::server::Tls;
use pillion_edge::{SetupError, aauth, client, secrets};
use pillion_journal::Postgres;

use super::wiring::Wiring;
use crate::{Config, Node, NodeBuilder};

/// How long a reactive agent's ports stay shut for slow bridges.
const BRIDGE_WAIT: Duration = Duration::from_secs(5);

pub struct Plan {
    pub node: NodeBuilder,
    pub wiring: Wiring,
    pub reactions: Arc<Reactions>,
    /// The listener's certificates.
    pub tls: Option<Tls>,
    pub aauth: Option<aauth::Settings>,
}

/// What `PILLION_CONFIG` and the other variables of a node say. No file is looked for by default.
pub fn node_config() -> Result<Config, String> {
    let config = variable("PILLION_CONFIG").map(|path| read_config(&path)).transpose();
    let mut config = config?.unwrap_or_default();
    if let Some(urls) = variable("PILLION_NATS") {
        config.nats.get_or_insert_default().servers = crate::NatsSettings::from(urls).servers;
    }
    config.store = variable("PILLION_STORE").or(config.store);
    config.bridges.iter().try_for_each(check_bridge)?;
    Ok(config)
}

fn read_config(path: &str) -> Result<Config, String> {
    let text = read_text(path.as_ref()).map_err(|error| error.to_string())?;
    let (_, written) = Source::parse(path, &text).map_err(|error| error.to_string())?;
    check_node(&written).map_err(|why| format!("{path}: {why}"))?;
    Config::parse(path, &text).map_err(|error| error.to_string())
}

impl Plan {
    /// Reads every secret and certificate, and builds every bridge. It changes nothing outside.
    pub fn check(mut config: Config, monitor: &Arc<Monitor>) -> Result<Self, String> {
        let (settings, text) = (monitor.settings(), |error: SetupError| error.to_string());
        let flags = &settings.flags;
        flags.tls_ca.as_deref().map(client::trust).transpose().map_err(text)?;
        let tls = listener_tls(flags).map_err(text)?;
        let aauth = enrolment(flags)?;
        let listen = variable("PILLION_LISTEN").map(|at| address(&at)).transpose();
        let listen: Option<SocketAddr> = listen.map_err(|why| format!("PILLION_LISTEN: {why}"))?;
        StaticTokens::parse(&variable("PILLION_TOKENS").unwrap_or_default()).map_err(text)?;
        config.tls.as_ref().map(crate::TlsFiles::load).transpose().map_err(text)?;
        let store = config.store.as_deref().map(Postgres::parse).transpose();
        store.map_err(|why| format!("store: {why}"))?;
        if let Some(own) = config.agent.as_ref().filter(|_| config.nats.is_none())
            && !config.bridges.iter().chain(&settings.bridges(false)).any(|it| it.name == *own)
        {
            return Err(format!("PILLION_CONFIG: `agent` is {own}, and no bridge has that name"));
        }

        let reactions = Reactions::new(Arc::clone(monitor));
        let mut wiring = Wiring::new(&config, monitor, &reactions);
        config.build_bridges(wiring.registry()).map_err(text)?;
        config.bridges.extend(wiring.first(&settings)?);
        config.agent = Some(monitor.agent().clone());

        let data = variable("PILLION_DATA").map(PathBuf::from);
        // Lessons that would vanish with the process are not worth the embedding model.
        let learns = data.is_some() || config.store.is_some() || config.knowledge.inject;
        let mut node = Node::builder(config)
            .managed(Arc::clone(monitor), wiring.registry().clone())
            .drain_timeout(flags.drain_timeout);
        if !learns {
            node = node.private().jobs(false);
        }
        if settings.mode == Mode::Reactive {
            node = node.bridge_wait(BRIDGE_WAIT);
        }
        node = data.into_iter().fold(node, NodeBuilder::data);
        node = listen.into_iter().fold(node, NodeBuilder::listen);
        Ok(Self { node, wiring, reactions, tls, aauth })
    }
}

fn listener_tls(flags: &Flags) -> Result<Option<Tls>, SetupError> {
    let (Some(cert), Some(key), Some(ca)) =
        (&flags.serve_cert, &flags.serve_key, &flags.serve_client_ca)
    else {
        return Ok(None);
    };
    let operators: Vec<_> = flags.operator.iter().map(|name| name.trim().to_owned()).collect();
    Tls::mutual(cert, key, ca, Some(operators).filter(|names| !names.is_empty())).map(Some)
}

fn enrolment(flags: &Flags) -> Result<Option<aauth::Settings>, String> {
    let (Some(provider), Some(key_file)) = (&flags.aauth_provider, &flags.aauth_key_file) else {
        return Ok(None);
    };
    let token = flags.aauth_enroll_token.as_deref().map(|token| secrets::expand(token, "token"));
    let token = token.transpose().map_err(|why| format!("--aauth-enroll-token: {why}"))?;
    let settings = aauth::Settings {
        provider: client::parse_url(provider).map_err(|error| error.message)?,
        key_file: key_file.clone(),
        enroll_token: token.map(Into::into),
        assertion_file: flags.aauth_enroll_assertion_file.clone(),
    };
    settings.check().map_err(|error| error.to_string())?;
    Ok(Some(settings))
}
