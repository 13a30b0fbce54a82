//! `pillion eval --compare-hints`.

use anyhow::bail;
use clap::Args;
use pillion_agent::AgentBridge;
use pillion_eval::compare::{Arms, Difference};
use pillion_eval::suite::AgentSpec;
use pillion_eval::{Agent, Suite};
use pillion_experience::Injector;
use serde_json::json;

use super::stage::Stage;
use super::{Eval, evaluate};
use crate::cli::signals::Stop;
use crate::cli::{Exit, Usage, output};
use crate::{Config, Node};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Run each trial without hints and with them, and report the difference
    #[arg(long, conflicts_with_all = ["learn", "baseline"])]
    pub compare_hints: bool,
    /// Give no hint but this lesson
    #[arg(long, value_name = "ID", requires = "compare_hints")]
    lesson: Option<String>,
    /// Record a clear difference as the lesson's outcome
    #[arg(long, requires = "lesson")]
    save: bool,
}

impl Flags {
    /// Closes every other way by which a hint could reach a trial.
    pub fn plan(&self, agent: &AgentSpec, config: &mut Config) -> Result<Option<Arms>, Usage> {
        if !self.compare_hints {
            return Ok(None);
        }
        if matches!(agent, AgentSpec::Url(_)) {
            let why = "--compare-hints needs a `command` or a `target`, whose model calls it sees";
            return Err(Usage(why.into()));
        }
        (config.knowledge.inject, config.knowledge.tool) = (false, false);
        Ok(Some(Arms::default()))
    }

    pub fn wrap(&self, arms: &Arms, node: &Node, agent: Box<dyn Agent>) -> Box<dyn Agent> {
        let agents = node.config.bridges.iter().filter(|spec| spec.kind == AgentBridge::TYPE);
        let agents = agents.map(|spec| spec.name.to_string());
        let (experience, project) = (node.experience.clone(), &node.config.project);
        arms.wrap(agent, Injector::giving(self.lesson.clone(), experience, project, agents))
    }
}

pub async fn compare(eval: &Eval, mut suite: Suite) -> anyhow::Result<()> {
    if eval.replay.is_offline() {
        bail!(Usage("a recorded model cannot heed a hint; use `--replay tools`".into()));
    }
    suite.cases = Arms::pair(&suite.cases);
    let stage = Stage::start(&suite, &eval.place, &eval.replay, &eval.hints).await?;
    let compared = measure(eval, &suite, &stage).await;
    stage.close().await?;
    compared
}

async fn measure(eval: &Eval, suite: &Suite, stage: &Stage) -> anyhow::Result<()> {
    let (Flags { lesson, save, .. }, project) = (&eval.hints, &stage.node.config.project);
    if let Some(id) = lesson {
        let found = stage.node.experience.lesson(project, id).await;
        found.map_err(|why| Usage(format!("--lesson: {why}")))?;
    }
    let (report, signal) = evaluate(stage.evaluator(false), suite, &mut Stop::catch()?).await;
    let difference = Difference::of(&report, &stage.node.journal, project).await?;

    // Stopping when the figures look good would make them look better than they are.
    let witness = difference.witness.as_ref().filter(|_| *save && signal.is_none());
    if let Some(hint) = witness {
        let data = json!({"hint_id": hint, "outcome": difference.verdict, "evaluation": report.id});
        stage.ledger.note("hint.outcome", data).await;
    }
    let saved = witness.is_some();
    let mut all =
        json!({"evaluation": report.id, "lesson": lesson, "hints": difference, "saved": saved});
    stage.ledger.note("eval.compared", all.clone()).await;

    eval.write_reports(&report)?;
    if eval.json {
        all["report"] = serde_json::to_value(&report)?;
        output::json(&all)?;
    } else {
        if difference.undecided > 0 {
            output::line(report.to_text(&|run| eval.show_run(run)) + "\n")?;
        }
        output::line(&difference)?;
        if *save {
            let said = if saved { "Saved as the lesson's outcome." } else { "Nothing is saved." };
            output::line(said)?;
        }
    }
    Err(Exit(signal.unwrap_or(difference.outcome().exit_code())).into())
}
