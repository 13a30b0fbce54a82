//! `pillion eval --replay`.

use std::path::{Path, PathBuf};

use clap::Args;
use pillion_agent::AgentBridge;
use pillion_bus::bridge::Spec;
use pillion_bus::{Registration, Target};
use pillion_chat::call::Dialect;
use pillion_eval::Suite;
use pillion_eval::replay::{Mode, Paths, Replay};
use pillion_eval::suite::{AgentSpec, JudgeSpec};
use pillion_process::CommandAgent;

use crate::cli::Usage;
use crate::{Config, Node};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Answer the agent from each case's recording, and show where it first differs: `all` of it,
    /// offline, or only `tools`
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "all")]
    replay: Option<String>,
    /// Let a replay run the tools that it cannot stand in for
    #[arg(long, requires = "replay")]
    allow_live_tools: bool,
}

/// A replay, and the models that it must serve in place of the config's.
pub struct Plan {
    pub replay: Replay,
    models: Vec<Target>,
}

impl Flags {
    /// Whether no live model is asked.
    pub fn is_offline(&self) -> bool {
        self.replay.as_ref().is_some_and(|what| what != "tools")
    }

    /// In `--replay FILE`, the word after the flag is the suite.
    pub fn suite(&self) -> Option<&Path> {
        self.replay.as_deref().filter(|what| !["all", "tools"].contains(what)).map(Path::new)
    }

    /// Fits the recorded cases of `suite` to this machine.
    pub fn adapt(&self, suite: &mut Suite) {
        let paths = paths(suite);
        for case in suite.cases.iter_mut().filter(|case| case.recording.is_some()) {
            case.prompt = paths.reveal_text(&case.prompt);
        }
        // Only there can a wrap that inherits no variable tell one trial from another.
        if self.replay.is_some() && !cfg!(target_os = "linux") {
            suite.concurrency = 1;
        }
    }

    /// Refuses what cannot be replayed, and takes every bridge out of `config` that must not start.
    pub fn plan(
        &self,
        suite: &Suite,
        agent: &AgentSpec,
        config: &mut Config,
    ) -> anyhow::Result<Option<Plan>> {
        if self.replay.is_none() {
            return Ok(None);
        }
        let mode = if self.is_offline() { Mode::All } else { Mode::Tools };
        let replay = Replay::new(mode, self.allow_live_tools, paths(suite));
        for case in &suite.cases {
            replay.admit(case).map_err(|why| Usage(format!("--replay: {why}")))?;
        }
        let is_root = |spec: &Spec| {
            matches!(agent, AgentSpec::Target(name) if *name == spec.name)
                && [AgentBridge::TYPE, CommandAgent::TYPE].contains(&&*spec.kind)
        };
        if !matches!(agent, AgentSpec::Command(_)) && !config.bridges.iter().any(is_root) {
            let why = "--replay needs a `command`, or a bridge of type `agent` or `command`";
            return Err(suite.source.error("agent", why).into());
        }
        if matches!(agent, AgentSpec::Command(it) if crate::run::needs_own_redirect(&it.command, &it.args))
        {
            let why = "--replay cannot keep this program from its own provider and tools";
            return Err(suite.source.error("agent", why).into());
        }

        let mut models = Vec::new();
        config.nats = None;
        config.bridges.retain(|spec| {
            let dialect = match &*spec.kind {
                "openai_chat" => Dialect::OpenAi,
                "anthropic_chat" => Dialect::Anthropic,
                kind => return kind == AgentBridge::TYPE || is_root(spec),
            };
            let judges =
                matches!(&suite.judge, Some(JudgeSpec::Target(name)) if *name == spec.name);
            let is_live = judges || mode == Mode::Tools;
            models.extend(dialect.target(&spec.name).ok().filter(|_| !is_live));
            is_live
        });
        Ok(Some(Plan { replay, models }))
    }
}

impl Plan {
    /// Serves what a built-in agent looks for on the bus, until the result is dropped.
    pub async fn serve(&self, node: &Node, suite: &Suite) -> anyhow::Result<Vec<Registration>> {
        let mut served = Vec::new();
        if node.config.bridges.iter().all(|spec| spec.kind != AgentBridge::TYPE) {
            return Ok(served);
        }
        let recordings = suite.cases.iter().filter_map(|case| case.recording.as_ref());
        let tools: Vec<_> = recordings.flat_map(|recording| recording.targets()).collect();
        for target in self.models.iter().cloned().chain(tools) {
            if node.bus.target(&target.name).is_none() {
                let replay = self.replay.clone();
                let answer = move |call| {
                    let replay = replay.clone();
                    async move { replay.answer(call).await }
                };
                served.push(node.bus.serve(target, answer).await?);
            }
        }
        Ok(served)
    }
}

fn paths(suite: &Suite) -> Paths {
    Paths::of(&match &suite.agent {
        Some(AgentSpec::Command(program)) => suite.folder.join(&program.cwd),
        _ => PathBuf::from("."),
    })
}
