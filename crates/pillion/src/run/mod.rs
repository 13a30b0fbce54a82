//! Records a program that does not know of Pillion.
//!
//! A [`Session`] is one such program from its start to its exit. The [`gateway`] stands in for its
//! providers, and [`variables`] point the program there.

mod child;
mod gateway;
mod held;
mod variables;
mod witness;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub use child::Ending;
use child::Signals;
use gateway::Gateway;
use held::Held;
use pillion_bus::{Request, Target};
use pillion_chat::door::Door;
use pillion_journal::{Run, RunQuery, Scope, redact};
use pillion_wire::{Error, Payload, RunId, alias};
use serde_json::json;

use crate::{Config, Node};

/// A program to run, and how to record it.
pub struct Session {
    /// The program, then its arguments.
    pub command: Vec<OsString>,
    /// Whether each task is a run of its own.
    pub service: bool,
}

/// What a session came to.
pub struct Report {
    pub ending: Ending,
    /// The one run, unless each task was its own.
    pub run: Option<Run>,
    pub model_calls: u64,
}

/// The program could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {cause}")]
pub struct NotStarted {
    program: String,
    cause: io::Error,
}

impl NotStarted {
    /// The exit code that a shell would give.
    pub fn code(&self) -> u8 {
        if self.cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl Session {
    /// Runs the program to its end. When this returns, the record is on disk.
    pub async fn run(self, config: Config, data: &Path) -> anyhow::Result<Report> {
        let node = start_node(config, data).await?;
        let report = self.record(&node).await;
        // The exit code is the program's, whatever has become of the record.
        if let Err(error) = node.shutdown().await {
            tracing::error!("the record is not complete: {error}");
        }
        report
    }

    async fn record(self, node: &Node) -> anyhow::Result<Report> {
        let signals = Signals::catch().await?;
        let gateway = Gateway::start(node, Door::new(node.bus.clone())).await?;
        let root = match self.service {
            true => None,
            false => Some(Held::begin(&node.bus, self.target()?, self.request()).await?),
        };
        let run = root.as_ref().map(|root| root.run().clone());

        let mut pass = gateway.pass(run.clone());
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        command.envs(variables::redirect(&mut pass, |name| std::env::var(name).ok()));

        let ending = signals.supervise(command).await;
        let ending = ending.map_err(|cause| NotStarted { program: self.program(), cause });
        drop(pass);
        if let Some(root) = root {
            self.conclude(root, &ending).await;
        }
        let model_calls = gateway.model_calls();
        drop(gateway);
        // Calls that the program left unfinished are ended before they are counted.
        node.bus.close(Duration::from_millis(100)).await;
        let run = match run {
            Some(id) => summary(node, &id).await,
            None => None,
        };
        Ok(Report { ending: ending?, run, model_calls })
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
        let mut is_secret = false;
        let words = self.command.iter().map(|word| {
            let word = word.to_string_lossy();
            let shown = if is_secret { "<redacted:secret>".into() } else { word.clone() };
            is_secret =
                word.starts_with("--") && !word.contains('=') && redact::names_a_secret(&word);
            shown
        });
        json!({"command": words.collect::<Vec<_>>().join(" ")}).into()
    }
}

/// A node that only records. The program has no way to call the config's bridges, and a second
/// copy of a bot or a queue member would take work from the node that the config is meant for.
async fn start_node(mut config: Config, data: &Path) -> Result<Node, crate::NodeError> {
    config.bridges.clear();
    (config.nats, config.tls, config.record) = (None, None, true);
    Node::builder(config).data(data).private().drain_timeout(Duration::ZERO).start().await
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
