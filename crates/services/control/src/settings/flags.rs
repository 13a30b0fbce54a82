//! The command line and the variables of a managed agent.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum};
use croner::Cron;
use pillion_wire::RunId;
use serde::Serialize;

use super::file::Tag;
use crate::Level;

/// Runs one agent under the Agent Control Contract.
#[derive(Clone, Parser)]
#[command(name = "pillion", version, args_override_self = true)]
#[non_exhaustive]
pub struct Flags {
    /// When the agent works [default: once]
    #[arg(long, env = "AGENT_MODE", ignore_case = true)]
    pub mode: Option<Mode>,
    /// The task; for work that is sent to the agent, the system prompt
    #[arg(long, value_name = "TEXT", env = "AGENT_INSTRUCTION", allow_hyphen_values = true)]
    pub instruction: Option<String>,
    /// The model's URL; with commas, several that are tried in turn
    #[arg(long, value_name = "URL", env = "INTELLIGENCE")]
    pub intelligence: Option<String>,
    /// The provider's name for the model
    #[arg(long, value_name = "ID", env = "AGENT_MODEL")]
    pub model: Option<String>,
    /// An MCP server whose tools the model may call
    #[arg(long, value_name = "NAME=URL")]
    pub mcp: Vec<String>,
    /// What a server's tools do: untrusted_input, sensitive, egress
    #[arg(long, value_name = "NAME=TAG,TAG", value_parser = tags)]
    pub(super) mcp_tags: Vec<(String, Vec<Tag>)>,
    /// Accept servers that together have all three tags
    #[arg(long)]
    pub allow_trifecta: bool,
    /// An A2A agent that the model may hand work to
    #[arg(long, value_name = "NAME=URL")]
    pub a2a_peer: Vec<String>,
    /// In reactive mode, start a run whenever this MCP resource changes
    #[arg(long, value_name = "URI")]
    pub subscribe: Vec<String>,
    /// The wait between runs of a loop, or the period of a schedule
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub interval: Option<Duration>,
    /// The times of a schedule: five fields, in UTC
    #[arg(long, value_name = "FIELDS", value_parser = cron, conflicts_with = "interval")]
    pub cron: Option<Cron>,
    /// This instance's share of a fleet's work: K/N, or auto/N
    #[arg(long, value_name = "K/N", env = "AGENT_SHARD")]
    pub shard: Option<String>,
    /// Which shards run a loop or a schedule
    #[arg(long, env = "AGENT_SHARD_TIMER", default_value = "shard0", ignore_case = true)]
    pub(crate) shard_timer: ShardTimer,

    /// Model replies in one run [default: 50]
    #[arg(long, value_name = "N", env = "AGENT_MAX_STEPS")]
    pub max_steps: Option<NonZeroU32>,
    /// Tokens in one run [default: 200000]
    #[arg(long, value_name = "N", env = "AGENT_MAX_TOKENS")]
    pub max_tokens: Option<NonZeroU64>,
    /// A run this deep among agents is offered no peers [default: 4]
    #[arg(long, value_name = "N")]
    pub max_depth: Option<u8>,
    /// The time for one run; 0 is no limit [default: 600s]
    #[arg(long, value_name = "TIME", env = "AGENT_DEADLINE", value_parser = duration)]
    pub deadline: Option<Duration>,
    /// Tokens in all runs together; 0 is no limit
    #[arg(long, value_name = "N", env = "AGENT_BUDGET_TOKENS")]
    pub budget_tokens_lifetime: Option<u64>,
    /// Exit with this code in place of 3 and 7
    #[arg(long, value_name = "CODE")]
    pub budget_exit_code: Option<u8>,
    /// The time from a drain to the exit
    #[arg(long, value_name = "TIME", env = "AGENT_DRAIN_TIMEOUT", value_parser = duration)]
    #[arg(default_value = "25s")]
    pub drain_timeout: Duration,
    /// The pod's grace period, which must be longer than that
    #[arg(long, value_name = "TIME", env = "AGENT_POD_GRACE_SECONDS", value_parser = duration)]
    pub pod_grace: Option<Duration>,

    /// Serve operators and A2A here: https://HOST:PORT, or http:// on loopback
    #[arg(long, value_name = "URL", env = "AGENT_SERVE_MCP")]
    pub serve_mcp: Option<String>,
    /// The listener's certificate chain (PEM)
    #[arg(long, value_name = "FILE")]
    pub serve_cert: Option<PathBuf>,
    /// The certificate's key (PEM)
    #[arg(long, value_name = "FILE")]
    pub serve_key: Option<PathBuf>,
    /// The CA whose certificates may call (PEM)
    #[arg(long, value_name = "FILE")]
    pub serve_client_ca: Option<PathBuf>,
    /// Only a certificate with this common name is an operator; others may only send work
    #[arg(long, value_name = "SUBJECT", env = "AGENT_OPERATORS", value_delimiter = ',')]
    pub operator: Vec<String>,
    /// A further CA to trust in outbound calls (PEM)
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Serve /metrics, /readyz and /healthz here, to anyone
    #[arg(long, value_name = "ADDR", env = "AGENT_METRICS_ADDR", value_parser = address)]
    pub metrics_addr: Option<SocketAddr>,
    /// Write the report here at the end
    #[arg(long, value_name = "FILE", env = "AGENT_REPORT_FILE")]
    pub report_file: Option<PathBuf>,
    /// This instance's id in events and the report [default: a new one]
    #[arg(long, value_name = "ID", env = "AGENT_RUN_ID")]
    pub run_id: Option<RunId>,
    /// The least severe events that are logged [default: info]
    #[arg(long, value_name = "LEVEL", env = "AGENT_LOG_LEVEL", ignore_case = true)]
    pub log_level: Option<Level>,
    /// How many events agent://events keeps
    #[arg(long, value_name = "N", env = "AGENT_EVENTS_RING", default_value = "1024")]
    pub events_ring: NonZeroU32,

    /// Enrol with this AAuth provider, and sign model and MCP requests
    #[arg(long, value_name = "URL", env = "AGENT_AAUTH_PROVIDER", requires = "aauth_key_file")]
    pub aauth_provider: Option<String>,
    /// The agent's key, which is made if it is not there
    #[arg(long, value_name = "FILE", env = "AGENT_AAUTH_KEY_FILE")]
    pub aauth_key_file: Option<PathBuf>,
    /// A token for the enrolment, or a reference to one
    #[arg(long, value_name = "TOKEN", env = "AGENT_AAUTH_ENROLL_TOKEN")]
    pub aauth_enroll_token: Option<String>,
    /// A file with an assertion for the enrolment
    #[arg(long, value_name = "FILE", env = "AGENT_AAUTH_ENROLL_ASSERTION_FILE")]
    pub aauth_enroll_assertion_file: Option<PathBuf>,
    #[arg(long, hide = true, env = "AGENT_AAUTH_PERSON_SERVER")]
    pub(super) aauth_person_server: Option<String>,
    #[arg(long, hide = true)]
    pub(super) workflow: Option<PathBuf>,

    /// The contract's config file, which SIGHUP reads again
    #[arg(long, value_name = "FILE", env = "AGENT_CONFIG")]
    pub config: Option<PathBuf>,
    /// Print the manifest and exit
    #[arg(long, group = "only")]
    pub capabilities: bool,
    /// Check all settings and exit
    #[arg(long, group = "only")]
    pub validate_config: bool,
    /// Print the config file's JSON Schema and exit
    #[arg(long, group = "only")]
    pub config_schema: bool,
}

impl Flags {
    /// Reads a command line and this process's variables, and exits with 2 if they are wrong.
    pub fn read(arguments: Vec<std::ffi::OsString>) -> Self {
        let command = Self::command().mut_args(|arg| {
            let name = arg.get_env().and_then(|name| name.to_str());
            let is_empty = name.is_some_and(|name| super::variable(name).is_none());
            if is_empty && std::env::var_os(name.unwrap_or_default()).is_some() {
                arg.env(None)
            } else {
                arg.hide_env_values(true)
            }
        });
        Self::from_arg_matches(&command.get_matches_from(arguments))
            .unwrap_or_else(|error| error.exit())
    }
}

/// When an agent works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// One run, and exit
    Once,
    /// One run after another
    Loop,
    /// When it is sent work, or a subscribed resource changes
    Reactive,
    /// At set times
    Schedule,
    /// The contract has it, and Pillion refuses it.
    #[value(hide = true)]
    Workflow,
}

/// Which members of a sharded fleet follow a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ShardTimer {
    /// The first
    Shard0,
    /// All
    Keyed,
}

/// The longest time that a setting may give.
pub const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let units = [("ms", 0.001), ("s", 1.), ("m", 60.), ("h", 3600.), ("", 1.)];
    let seconds = units.iter().find_map(|(unit, scale)| {
        Some(text.strip_suffix(unit)?.trim_end().parse::<f64>().ok()? * scale)
    });
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| *time <= YEAR)
        .ok_or("expected a time such as 500ms, 30s, 5m or 2h, up to a year")
}

fn cron(text: &str) -> Result<Cron, String> {
    if text.split_whitespace().count() != 5 {
        return Err("expected five fields: minute, hour, day, month and weekday".into());
    }
    let cron: Cron = text.parse().map_err(|error| format!("{error}"))?;
    let comes = crate::work::next_match(&cron, jiff::Timestamp::now());
    comes.map(|_| cron).ok_or_else(|| "that time never comes".into())
}

/// Reads `HOST:PORT`, where no host means every interface.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let any = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let found = format!("{any}{}", text.trim()).to_socket_addrs().ok().and_then(Iterator::min);
    found.ok_or("expected HOST:PORT, such as 0.0.0.0:9090")
}

fn tags(text: &str) -> Result<(String, Vec<Tag>), String> {
    let (name, tags) = text.split_once('=').ok_or("expected NAME=TAG,TAG")?;
    let tags = tags.split(',').map(str::trim).filter(|tag| !tag.is_empty());
    let unknown = |_| "the tags are untrusted_input, sensitive and egress";
    let tags: Result<_, _> = tags.map(|tag| Tag::from_str(tag, true).map_err(unknown)).collect();
    Ok((name.trim().into(), tags?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_each_unit() {
        for (text, millis) in [("250ms", 250), ("3", 3000), (" 1.5S", 1500), ("2m", 120_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "-1", "5d", "nan", "inf", "1e30h", "ms"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn cron_has_five_fields_and_comes() {
        let noon = "2027-01-04T12:00:00Z".parse().unwrap();
        let next = crate::work::next_match(&cron("*/15 * * * *").unwrap(), noon);
        assert_eq!(next.unwrap().to_string(), "2027-01-04T12:15:00Z");
        for text in ["* * * * * *", "61 * * * *", "0 0 30 2 *"] {
            assert!(cron(text).is_err(), "{text}");
        }
    }
}
