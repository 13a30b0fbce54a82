//! The node that an evaluation runs on, and everyone who takes part.

use anyhow::Context;
use pillion_bus::bridge::{ConfigError, Spec};
use pillion_bus::{Kind, Registration};
use pillion_edge::SetupError;
use pillion_eval::suite::{AgentSpec, JudgeSpec, Program};
use pillion_eval::{Agent, BusAgent, Connector, Controller, Evaluator, Judge, Ledger, Suite};
use pillion_matrix::MatrixEvent;
use pillion_process::CommandAgent;
use pillion_wire::Name;
use serde_json::{Map, Value};

use super::{hints, replay};
use crate::cli::place::Place;
use crate::node::bridges;
use crate::{Config, Node, NodeBuilder};

/// The names under which a suite's own program and provider are served.
const AGENT: &str = "eval-agent";
const JUDGE: &str = "eval-judge";

pub struct Stage {
    pub node: Node,
    pub agent: Box<dyn Agent>,
    pub judge: Option<Judge>,
    pub controller: Option<Controller>,
    pub ledger: Ledger,
    _stand_ins: Vec<Registration>,
}

impl Stage {
    /// Starts what `suite` needs. A wrong setting is found before any call is made.
    pub async fn start(
        suite: &Suite,
        place: &Place,
        replay: &replay::Flags,
        hints: &hints::Flags,
    ) -> anyhow::Result<Self> {
        let mut config = place.config()?;
        let spec = suite.agent.clone().or(config.agent.clone().map(AgentSpec::Target));
        let spec = spec.ok_or_else(|| {
            suite.source.error("agent", "name a `url`, a `target` or a `command`")
        })?;
        let plan = replay.plan(suite, &spec, &mut config)?;
        let arms = hints.plan(&spec, &mut config)?;
        let judge = keep_needed(&mut config, suite, &spec)?;
        let node = match &spec {
            AgentSpec::Command(program) => with_program(config, suite, program)?,
            _ => Node::builder(config),
        };
        let node = plan.iter().fold(node, |node, plan| node.replay(plan.replay.clone()));
        let node = arms.iter().cloned().fold(node, NodeBuilder::middleware);
        let node =
            node.data(&place.data).private().drain_timeout(Default::default()).start().await?;

        // An agent that began before its tools were there would fail for no fault of its own.
        node.bus.wait_for_bridges(">", None).await;
        let target = if let AgentSpec::Target(name) = &spec { Some(name) } else { None };
        let served = [("agent", target, Kind::Agent), ("judge", judge.as_ref(), Kind::Model)];
        for (key, name, kind) in served {
            if let Some(why) = name.and_then(|name| unfit(&node, name, kind)) {
                node.shutdown().await?;
                return Err(suite.source.error(key, why).into());
            }
        }
        let (bus, journal, project) =
            (node.bus.clone(), node.journal.clone(), node.config.project.clone());
        let stand_ins = match &plan {
            Some(plan) => plan.serve(&node, suite).await?,
            None => Vec::new(),
        };
        let mut stage = Self {
            _stand_ins: stand_ins,
            judge: judge.map(|name| Judge::new(&bus, &name)),
            controller: suite.state.clone().map(|spec| Controller::new(spec, &suite.folder)),
            ledger: Ledger::open(&journal, &project),
            agent: match spec {
                AgentSpec::Url(endpoint) => Box::new(Connector::new(endpoint)),
                AgentSpec::Target(target) => Box::new(BusAgent { bus, journal, project, target }),
                AgentSpec::Command(_) => {
                    Box::new(BusAgent { bus, journal, project, target: name(AGENT) })
                }
            },
            node,
        };
        if let Some(plan) = plan {
            stage.agent = plan.replay.wrap(stage.agent);
        }
        if let Some(arms) = arms {
            stage.agent = hints.wrap(&arms, &stage.node, stage.agent);
        }
        Ok(stage)
    }

    pub fn evaluator(&self, learn: bool) -> Evaluator<'_> {
        let (judge, controller) = (self.judge.as_ref(), self.controller.as_ref());
        Evaluator { agent: &*self.agent, judge, controller, ledger: &self.ledger, learn }
    }

    /// When this returns, the results are on disk.
    pub async fn close(self) -> anyhow::Result<()> {
        let stored = self.ledger.close().await;
        self.node.shutdown().await?;
        stored.context("not every result is in the record")
    }
}

/// Leaves the bridges that the suite can call, and gives the judge's name. The others would need
/// their secrets, and a second copy of a bot would answer people.
fn keep_needed(
    config: &mut Config,
    suite: &Suite,
    agent: &AgentSpec,
) -> Result<Option<Name>, SetupError> {
    let named = if let Some(JudgeSpec::Target(name)) = &suite.judge { Some(name) } else { None };
    (config.tls, config.record) = (None, true);
    if matches!(agent, AgentSpec::Target(_)) {
        config.bridges.retain(|spec| spec.kind != MatrixEvent::TYPE);
    } else {
        config.bridges.retain(|spec| Some(&spec.name) == named);
        config.nats.take_if(|_| named.is_none() || !config.bridges.is_empty());
    }
    let Some(JudgeSpec::Provider(settings)) = &suite.judge else { return Ok(named.cloned()) };
    let mut spec = Spec::new(name(JUDGE), "openai_chat");
    spec.config = settings.clone();
    config.bridges.push(spec.clone());
    // Built here too, so that an error names the suite and not the config.
    for (key, setting) in &mut spec.config {
        suite.source.resolve(&format!("judge.{key}"), setting)?;
    }
    bridges::built_in().build(spec).map_err(|why| wrong(suite, "judge", why))?;
    Ok(Some(name(JUDGE)))
}

/// A node with a `command` bridge for the suite's program, which inherits our variables.
fn with_program(
    mut config: Config,
    suite: &Suite,
    program: &Program,
) -> Result<NodeBuilder, SetupError> {
    let ours = std::env::vars_os()
        .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
    let mut spec = Spec::new(name(AGENT), CommandAgent::TYPE);
    config.bridges.push(spec.clone());
    spec.config = Map::from_iter([
        ("command".into(), program.command.clone().into()),
        ("args".into(), program.args.clone().into()),
        ("env".into(), Value::from_iter(ours.chain(program.env.clone()))),
        ("cwd".into(), suite.folder.join(&program.cwd).to_string_lossy().into()),
        ("concurrency".into(), u16::MAX.into()),
    ]);
    CommandAgent::new(&spec).map_err(|why| wrong(suite, "agent", why))?;
    // These settings go round the config, which would look for references in our variables.
    let build =
        move |given: &Spec| CommandAgent::new(if given.name == spec.name { &spec } else { given });
    Ok(Node::builder(config).bridge_type(CommandAgent::TYPE, build))
}

/// Why `name` cannot be called as a `kind`. On NATS, another node may serve it.
fn unfit(node: &Node, name: &Name, kind: Kind) -> Option<String> {
    match node.bus.target(name) {
        Some(target) if target.kind == kind => None,
        Some(target) => Some(format!("`{name}` is a target of kind {}", target.kind.as_str())),
        None if node.config.nats.is_some() || node.bus.absent_bridge(name).is_some() => None,
        None => Some(format!(
            "no bridge of the config serves `{name}`; see `pillion targets` and --config"
        )),
    }
}

fn wrong(suite: &Suite, key: &str, why: ConfigError) -> SetupError {
    suite.source.error(&why.key.replacen("config", key, 1), why.message)
}

fn name(text: &'static str) -> Name {
    Name::new(text).expect("the name is valid")
}
