//! Records a program that does not know of Pillion.
//!
//! A [`Session`] is one such program from its start to its exit. The [`gateway`] stands in for its
//! providers, and [`variables`] point the program there; [`agents`] does that for the programs that
//! variables do not move. [`mcp`] stands between the program and its tool servers.

mod agents;
mod child;
mod commands;
mod dotenv;
mod gateway;
mod held;
mod launch;
mod mcp;
mod operate;
mod variables;
mod witness;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use agents::Agent;
pub use child::Ending;
use child::Signals;
pub use commands::redirect_commands;
use gateway::Gateway;
use held::Held;
use launch::Launch;
use mcp::Tools;
pub use mcp::config::Servers;
use mcp::hub::Hub;
pub use mcp::hub::VARIABLE as SOCKET_VARIABLE;
pub use mcp::wrap::Wrap;
pub use operate::Port;
use pillion_bus::{Request, Target};
use pillion_chat::door::Door;
use pillion_journal::{EventQuery, Run, RunQuery, Scope, redact};
use pillion_wire::{Error, Payload, RunId, alias};
use serde_json::json;
use variables::Dotenv;

use crate::{Config, Node};

/// A program to run, and how to record it.
pub struct Session {
    /// The program, then its arguments.
    pub command: Vec<OsString>,
    /// Whether each task is a run of its own.
    pub service: bool,
    /// The MCP servers that it should reach through us.
    pub servers: Option<Servers>,
}

/// What a session came to.
pub struct Report {
    pub ending: Ending,
    /// The one run, unless each task was its own.
    pub run: Option<Run>,
    pub model_calls: u64,
    /// Those that went to MCP servers.
    pub tool_calls: u64,
    /// How many hints the one run was offered, if they go into the prompt.
    pub hints: Option<u64>,
}

/// The program could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {cause}")]
pub struct NotStarted {
    program: String,
    cause: io::Error,
}

impl NotStarted {
    fn new(command: &[OsString], cause: io::Error) -> Self {
        Self { program: command[0].to_string_lossy().into_owned(), cause }
    }

    /// The exit code that a shell would give.
    pub fn code(&self) -> u8 {
        if self.cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl Session {
    /// Runs the program to its end. When this returns, the record is on disk.
    pub async fn run(self, config: Config, data: &Path) -> anyhow::Result<Report> {
        let node = start_node(config, data).await?;
        let unreachable =
            |error: &_| tracing::warn!("`pillion ctl` cannot reach this run: {error}");
        let port = Port::open(&node, data).await.inspect_err(unreachable);
        let report = self.record(&node).await;
        if let Ok(port) = port {
            port.close().await;
        }
        stop_node(node).await;
        report
    }

    async fn record(mut self, node: &Node) -> anyhow::Result<Report> {
        let mut launch = Launch::new(self.command.clone());
        let agent = Agent::of(&launch);
        self.service |= agent.is_some_and(|agent| agent.is_interactive(&launch));
        let gateway =
            Gateway::start(node, Door::new(node.bus.clone()).hook(node.linker.service())).await?;
        let root = match self.service {
            true => None,
            false => Some(Held::begin(&node.bus, self.target()?, self.request()).await?),
        };
        let run = root.as_ref().map(|root| root.run().clone());

        let mut pass = gateway.pass(run.clone());
        let tools = Tools::new(node).under(run.clone());
        let hub = Hub::start(tools.clone())?;
        launch.variables.insert(SOCKET_VARIABLE.into(), hub.socket().into());
        match agent {
            Some(agent) => agent.redirect(&mut launch, &mut pass, hub.folder()),
            None => {
                let dotenv = Dotenv::find(&self.command);
                launch.set(variables::redirect(&mut pass, variables::ours, &dotenv));
            }
        }
        if let Some(servers) = self.servers.take() {
            servers.hand_over(&mut launch, &hub, &mut pass, &tools)?;
        }

        let signals = Signals::catch(Some(hub.folder())).await?;
        let ending = operate::supervise(signals, launch.into_command(), node.bus.gate()).await;
        // A run that a drain has cut short is cancelled, and the drain itself has succeeded.
        let root = root.filter(|_| !matches!(ending, Ok(None)));
        let ending = ending.map(|ending| ending.unwrap_or(Ending::Exited(0)));
        let ending = ending.map_err(|cause| NotStarted::new(&self.command, cause));
        drop((pass, hub));
        if let Some(root) = root {
            self.conclude(root, &ending).await;
        }
        let model_calls = gateway.model_calls();
        drop(gateway);
        node.linker.release();
        // Calls that the program left unfinished are ended before they are counted.
        node.bus.close(Duration::from_millis(100)).await;
        let (run, hints) = match run {
            Some(id) => (summary(node, &id).await, hints(node, &id).await),
            None => (None, None),
        };
        Ok(Report { ending: ending?, run, model_calls, tool_calls: tools.count(), hints })
    }

    async fn conclude(&self, root: Held, ending: &Result<Ending, NotStarted>) {
        let failed = |how| Error::unavailable(format!("{} {how}", self.program()));
        let result = match ending {
            Ok(Ending::Exited(0)) => Ok(Payload::default()),
            Ok(ending) if ending.was_asked_for() => return,
            Ok(ending @ Ending::Exited(code)) => Err(failed(ending).with_cause("exit_code", *code)),
            Ok(ending @ Ending::Killed(signal)) => {
                Err(failed(ending).with_cause("signal", signal.as_str()))
            }
            Err(error) => Err(Error::unavailable(error.to_string())),
        };
        root.end(result).await;
    }

    fn program(&self) -> String {
        self.command[0].to_string_lossy().into_owned()
    }

    fn target(&self) -> Result<Target, Error> {
        let name = Path::new(&self.command[0]).file_name().and_then(|name| name.to_str());
        let name = name.unwrap_or("agent");
        Target::agent(name).or_else(|_| Target::agent(&*alias(name)))
    }

    fn request(&self) -> Request {
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let mut request = json!({"command": words.join(" ")});
        // A case needs the words apart again, and to know whether we chose the program's servers.
        if words.iter().any(|word| word.is_empty() || word.contains(' ')) {
            // Some secrets are known only by the word before them.
            let safe = words.iter().enumerate().map(|(at, word)| {
                let (alone, context) =
                    (redact::text(word), words[at.saturating_sub(2)..=at].join(" "));
                if redact::text(&context).ends_with(&*alone) {
                    alone
                } else {
                    "<redacted:word>".into()
                }
            });
            request["words"] = safe.collect();
        }
        if self.servers.is_some() {
            request["mcp"] = true.into();
        }
        request.into()
    }
}

/// Whether `program` is one whose own settings may outrank the variables that redirect its calls.
pub fn needs_own_redirect(program: &str, args: &[String]) -> bool {
    let words = [program.into()].into_iter().chain(args.iter().map(Into::into));
    Agent::of(&Launch::new(words.collect())).is_some()
}

/// A node that only records. The program has no way to call the config's bridges, and a second
/// copy of a bot or a queue member would take work from the node that the config is meant for.
async fn start_node(mut config: Config, data: &Path) -> Result<Node, crate::NodeError> {
    config.bridges.clear();
    (config.nats, config.tls, config.record) = (None, None, true);
    Node::builder(config).data(data).private().drain_timeout(Duration::ZERO).start().await
}

/// The exit code is the program's, whatever has become of the record.
async fn stop_node(node: Node) {
    if let Err(error) = node.shutdown().await {
        tracing::error!("the record is not complete: {error}");
    }
}

async fn hints(node: &Node, id: &RunId) -> Option<u64> {
    let project = Some(node.config.knowledge.inject.then(|| node.config.project.clone())?);
    let (run, r#type) = (Some(id.to_string()), Some("hint.offered".into()));
    let query = EventQuery { project, run, r#type, limit: Some(500), ..EventQuery::default() };
    Some(node.journal.events(query, &Scope::All).await.ok()?.events.len() as u64)
}

/// The run's totals, without reading its events.
async fn summary(node: &Node, id: &RunId) -> Option<Run> {
    let mut query = RunQuery { project: Some(node.config.project.clone()), ..RunQuery::default() };
    loop {
        let page = node.journal.runs(query.clone(), &Scope::All).await.ok()?;
        let found = page.runs.into_iter().find(|run| run.id == **id);
        if found.is_some() || page.next_cursor.is_empty() {
            return found;
        }
        query.cursor = Some(page.next_cursor);
    }
}
