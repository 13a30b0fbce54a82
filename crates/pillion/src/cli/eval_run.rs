//! `pillion eval-run`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use pillion_bus::bridge::Spec;
use pillion_edge::secrets::expand;
use pillion_eval::{Judge, Ledger, contract};
use pillion_wire::Name;
use tokio::io::AsyncReadExt;

use super::place::Place;
use super::signals::Stop;
use super::{Exit, Usage, output};
use crate::Node;

/// A prompt at its limit fits, even if all of it is escaped.
const REQUEST_LIMIT: usize = 8 << 20;
const JUDGE: &str = "eval-judge";

#[derive(Args)]
pub struct EvalRun {
    /// The registry of Targets
    #[arg(long, value_name = "FILE", env = "AIBEAT_AGENT_TARGET_REGISTRY")]
    registry: PathBuf,
    /// Print JSON, as it does without this too
    #[arg(long = "json")]
    _json: bool,
    #[command(flatten)]
    place: Place,
}

impl EvalRun {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut request = String::new();
        let read =
            tokio::io::stdin().take(REQUEST_LIMIT as u64 + 1).read_to_string(&mut request).await;
        if read.map_err(|why| Usage(format!("cannot read the request: {why}")))? > REQUEST_LIMIT {
            return Err(Usage(format!("the request is over {REQUEST_LIMIT} bytes")).into());
        }
        let run = contract::EvalRun::prepare(&self.registry, &request)?;
        let mut config = self.place.config()?;
        (config.bridges, config.nats, config.tls) = (Vec::from_iter(judge()?), None, None);
        let node = Node::builder(config).data(&self.place.data).private();
        let node = node.drain_timeout(Default::default()).start().await?;

        let judge = node.bus.target(JUDGE).map(|_| Judge::new(&node.bus, JUDGE));
        let ledger = Ledger::open(&node.journal, &node.config.project);
        let mut stop = Stop::catch()?;
        let result = tokio::select! {
            result = run.run(judge.as_ref(), &ledger) => Ok(result),
            code = stop.next() => Err(Exit(code)),
        };
        let stored = ledger.close().await;
        let stopped = node.shutdown().await;
        let (outcome, response) = result?;
        output::json(&response).ok();
        stopped?;
        stored.context("the result is not in the record")?;
        Err(Exit(outcome.exit_code()).into())
    }
}

/// The bridge to the judge that the environment names, if it names one.
fn judge() -> anyhow::Result<Option<Spec>> {
    let is_set = |name: &str| std::env::var(name).is_ok_and(|value| !value.trim().is_empty());
    if !is_set("AIBEAT_JUDGE_BASE_URL") && !is_set("AIBEAT_JUDGE_MODEL") {
        return Ok(None);
    }
    let mut spec = Spec::new(Name::new(JUDGE)?, "openai_chat");
    let key =
        is_set("AIBEAT_JUDGE_API_KEY").then_some(("token", "{{secret:AIBEAT_JUDGE_API_KEY}}"));
    let needed = [("base_url", "${AIBEAT_JUDGE_BASE_URL}"), ("model", "${AIBEAT_JUDGE_MODEL}")];
    for (setting, reference) in needed.into_iter().chain(key) {
        // Tried here, so that an error does not blame the config file.
        expand(reference, setting)?;
        spec.config.insert(setting.into(), reference.into());
    }
    Ok(Some(spec))
}
