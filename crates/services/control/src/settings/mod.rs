//! A managed agent's settings: defaults, then the file, then variables, then flags.

mod bridges;
mod checks;
mod file;
mod flags;
mod shard;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

pub use bridges::{AGENT, SUBSCRIBER};
pub(crate) use bridges::{is_server_bridge, model_target, server_bridge};
pub use checks::{check_bridge, check_node};
pub use file::config_schema;
pub(crate) use flags::ShardTimer;
pub use flags::{Flags, Mode, address};
use pillion_edge::client::Url;
use serde_json::{Value, json};
pub(crate) use shard::{Shard, fnv};

use self::file::{A2aPeer, File, Headers, McpServer, ModelSwap};
use crate::Level;

/// The value of a variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Everything that the flags and the config file say, checked. It holds secrets by reference only.
pub struct Settings {
    /// What was given on the command line and in variables.
    pub flags: Flags,
    /// When the agent works.
    pub mode: Mode,
    /// Where operators and A2A are served.
    pub listener: Option<Listener>,
    pub(crate) instruction: Option<String>,
    pub(crate) endpoints: Vec<Url>,
    pub(crate) model: Option<String>,
    pub(crate) servers: Vec<McpServer>,
    pub(crate) peers: Vec<A2aPeer>,
    pub(crate) subscribe: BTreeSet<String>,
    pub(crate) shard: Shard,
    pub(crate) max_steps: u32,
    pub(crate) max_tokens: u64,
    pub(crate) max_depth: u8,
    pub(crate) deadline: Duration,
    pub(crate) lifetime_tokens: Option<u64>,
    pub(crate) log_level: Level,
    pub(crate) restarts_turns: bool,
    /// Whether anything was set that only the built-in agent can heed.
    pub(crate) steers_steps: bool,
    model_headers: Headers,
    config_version: Option<String>,
}

/// The address of `--serve-mcp`.
#[derive(Clone, Copy, Debug)]
pub struct Listener {
    /// What is bound.
    pub address: SocketAddr,
    /// Whether callers need a certificate. If not, the address is on loopback.
    pub mutual_tls: bool,
}

impl Settings {
    /// Reads the config file and checks the whole. It touches nothing else.
    pub fn load(flags: Flags) -> Result<Self, String> {
        refuse_unbuilt(&flags)?;
        let file = flags.config.as_deref().map(File::load).transpose();
        let file = file.map_err(|error| error.to_string())?.unwrap_or_default();
        let limits = file.limits.unwrap_or_default();
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());

        let mut servers = file.mcp_servers.unwrap_or_default();
        for pair in &flags.mcp {
            let (name, endpoint) = named("--mcp", pair)?;
            servers.push(McpServer { name, endpoint, ..McpServer::default() });
        }
        for (name, tags) in &flags.mcp_tags {
            let server = servers.iter_mut().find(|server| server.name == *name);
            let server = server.ok_or(format!("--mcp-tags: no MCP server is named {name}"))?;
            server.tags.entry("*".into()).or_default().extend(tags);
        }
        let mut peers = file.a2a_peers.unwrap_or_default();
        for pair in &flags.a2a_peer {
            let (name, endpoint) = named("--a2a-peer", pair)?;
            peers.push(A2aPeer { name, endpoint, ..A2aPeer::default() });
        }
        let urls = given(flags.intelligence.clone()).or(file.intelligence).unwrap_or_default();
        let urls = urls.split(',').filter(|url| !url.trim().is_empty());
        let pod = variable("AGENT_POD_NAME");
        let shard = flags.shard.as_ref().map(|text| Shard::parse(text, pod.as_deref()));
        let deadline = flags.deadline.or(limits.deadline_secs.map(Duration::from_secs));
        let deadline = deadline.unwrap_or(Duration::from_secs(600));
        let file_depth = limits.max_depth.map(|depth| depth.try_into().unwrap_or(u8::MAX));
        let subscribe = file.subscribe.into_iter().flatten().chain(flags.subscribe.clone());

        let (max_steps, max_depth) =
            (flags.max_steps.or(limits.max_steps), flags.max_depth.or(file_depth));
        let max_tokens = flags.max_tokens.or(file.max_tokens);
        let restarts_turns = file.model_swap == Some(ModelSwap::RestartTurn);

        let settings = Self {
            mode: flags.mode.unwrap_or(Mode::Once),
            listener: flags.serve_mcp.as_deref().map(|url| listener(url, &flags)).transpose()?,
            instruction: given(flags.instruction.clone()),
            endpoints: urls
                .map(|url| checks::endpoint("INTELLIGENCE", url))
                .collect::<Result<_, _>>()?,
            model: given(flags.model.clone()).or(given(file.model)),
            servers,
            peers,
            subscribe: subscribe.filter(|uri| !uri.trim().is_empty()).collect(),
            shard: shard.transpose()?.unwrap_or(Shard::ALONE),
            max_steps: max_steps.map_or(50, u32::from),
            max_tokens: max_tokens.map_or(200_000, u64::from),
            max_depth: max_depth.unwrap_or(4),
            deadline: if deadline.is_zero() { flags::YEAR } else { deadline.min(flags::YEAR) },
            lifetime_tokens: flags
                .budget_tokens_lifetime
                .or(limits.lifetime_tokens)
                .filter(|&n| n > 0),
            log_level: flags.log_level.or(file.log_level).unwrap_or(Level::Info),
            restarts_turns,
            steers_steps: restarts_turns
                || max_steps.is_some()
                || max_tokens.is_some()
                || max_depth.is_some(),
            model_headers: file.intelligence_headers.unwrap_or_default(),
            config_version: file.config_version,
            flags,
        };
        settings.check().map(|()| settings)
    }

    /// The settings with the file as it is now, if they can replace these without a restart.
    pub fn reload(&self) -> Result<Self, String> {
        let new = Self::load(self.flags.clone())?;
        let fixed = [
            ("intelligence", new.endpoints != self.endpoints),
            ("config_version", new.config_version != self.config_version),
            ("limits.lifetime_tokens", new.lifetime_tokens != self.lifetime_tokens),
        ];
        match fixed.into_iter().find(|(_, has_changed)| *has_changed) {
            Some((key, _)) => Err(format!("changing `{key}` needs a restart")),
            None => Ok(new),
        }
    }

    /// Checks that a mode which starts runs by itself has a task, and someone to give it to.
    pub fn check_work(&self, is_sidecar: bool) -> Result<(), String> {
        let starts_runs = self.mode != Mode::Reactive;
        if starts_runs && self.instruction.is_none() {
            return Err("give the task with --instruction, or use --mode reactive".into());
        }
        if starts_runs && !is_sidecar && self.endpoints.is_empty() {
            let or = "or PILLION_CONFIG to a file that names your own `agent`";
            return Err(format!("set INTELLIGENCE to the model's URL, {or}"));
        }
        Ok(())
    }

    /// The task of each run, and the system prompt of work that is sent.
    pub fn instruction(&self) -> Option<&str> {
        self.instruction.as_deref()
    }

    pub(crate) fn is_trifecta(&self) -> bool {
        checks::is_trifecta(&self.servers)
    }

    /// The servers as a manifest lists them.
    pub(crate) fn servers_outline(&self) -> Value {
        let outline =
            |server: &McpServer| json!({"name": server.name, "tags": checks::tags(server)});
        self.servers.iter().map(outline).collect()
    }

    /// The peers as a manifest lists them.
    pub(crate) fn peers_outline(&self) -> Value {
        let outline = |peer: &A2aPeer| {
            let scheme = Url::parse(&peer.endpoint).map(|url| url.scheme().to_owned());
            json!({"name": peer.name, "transport": scheme.ok()})
        };
        self.peers.iter().map(outline).collect()
    }

    /// The body of `agent://config/effective`, which has no endpoint and no header's value.
    pub(crate) fn effective(&self) -> Value {
        json!({
            "config_version": self.config_version,
            "model": self.model,
            "max_tokens": self.max_tokens,
            "limits": {
                "max_steps": self.max_steps,
                "max_depth": self.max_depth,
                "deadline_secs": self.deadline.as_secs(),
                "lifetime_tokens": self.lifetime_tokens,
            },
            "log_level": self.log_level,
            "subscribe": self.subscribe,
            "mcp_servers": self.servers_outline(),
            "a2a_peers": self.peers_outline(),
            "intelligence_headers": self.model_headers.keys().collect::<Vec<_>>(),
        })
    }

    fn check(&self) -> Result<(), String> {
        let Self { flags, servers, peers, .. } = self;
        checks::headers("intelligence_headers", &self.model_headers)?;
        checks::names("MCP server", servers.iter().map(|server| &server.name))?;
        checks::names("A2A peer", peers.iter().map(|peer| &peer.name))?;
        for McpServer { name, endpoint, headers, .. } in servers {
            let what = format!("MCP server {name}");
            checks::endpoint(&what, endpoint)?;
            checks::headers(&what, headers)?;
        }
        for A2aPeer { name, endpoint, headers, client_cert, client_key } in peers {
            let what = format!("A2A peer {name}");
            // A cluster's gateway is plain HTTP. It is sent no credential.
            let check = if headers.is_empty() { checks::any_endpoint } else { checks::endpoint };
            check(&what, endpoint)?;
            checks::headers(&what, headers)?;
            if client_cert.is_some() != client_key.is_some() {
                return Err(format!(
                    "{what}: give both `client_cert` and `client_key`, or neither"
                ));
            }
        }
        if let Some(provider) = &flags.aauth_provider {
            checks::endpoint("--aauth-provider", provider)?;
        }
        if self.is_trifecta() && !flags.allow_trifecta {
            return Err(
                "the MCP servers together hold the trifecta of untrusted_input, sensitive \
                        and egress (an untagged one counts as untrusted_input), so a planted text \
                        could have private data sent out; split the agent, or pass --allow-trifecta"
                    .into(),
            );
        }
        if flags.pod_grace.is_some_and(|grace| flags.drain_timeout >= grace) {
            return Err("--drain-timeout must be shorter than the pod's grace period".into());
        }
        if flags.cron.is_some() && self.mode != Mode::Schedule {
            return Err("--cron needs --mode schedule".into());
        }
        if self.mode == Mode::Schedule && flags.interval.is_some_and(|time| time.as_millis() == 0) {
            return Err("the --interval of a schedule must be above 0; or use --mode loop".into());
        }
        Ok(())
    }
}

fn refuse_unbuilt(flags: &Flags) -> Result<(), String> {
    if flags.mode == Some(Mode::Workflow) || flags.workflow.is_some() {
        return Err("workflow mode is not supported; use once, loop, reactive or schedule".into());
    }
    if flags.aauth_person_server.is_some() {
        return Err("AAuth's person server is not supported; drop --aauth-person-server".into());
    }
    Ok(())
}

fn named(flag: &str, pair: &str) -> Result<(String, String), String> {
    let (name, url) = pair.split_once('=').ok_or(format!("{flag} takes NAME=URL"))?;
    Ok((name.trim().into(), url.trim().into()))
}

fn listener(url: &str, flags: &Flags) -> Result<Listener, String> {
    let url = checks::any_endpoint("--serve-mcp", url)?;
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
    let address = flags::address(&format!("{host}:{}", port.unwrap_or_default()))
        .map_err(|_| format!("--serve-mcp: {host} is no address of this machine"))?;
    let mutual_tls = url.scheme() == "https";
    let files = [&flags.serve_cert, &flags.serve_key, &flags.serve_client_ca];
    let why = match mutual_tls {
        true if files.iter().any(|file| file.is_none()) => {
            "https:// needs --serve-cert, --serve-key and --serve-client-ca; `pillion certs` makes them"
        }
        false if !address.ip().to_canonical().is_loopback() => {
            "plain http:// is accepted on loopback only; use https://"
        }
        false if files.iter().any(|file| file.is_some()) || !flags.operator.is_empty() => {
            "certificates and --operator need https://"
        }
        _ => return Ok(Listener { address, mutual_tls }),
    };
    Err(format!("--serve-mcp: {why}"))
}
