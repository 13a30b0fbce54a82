//! `eval-run`: one case and one Target call, from a registry and a request in AgentBeat's formats.

mod registry;
mod request;
mod score;

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use jiff::Timestamp;
use pillion_edge::SetupError;
use pillion_edge::document::Source;
use pillion_wire::RunId;
use registry::Deployment;
use request::Request;
use score::Scores;
use serde_json::{Value, json};

use crate::agent::{Observation, Trial};
use crate::check::{Outcome, excerpt};
use crate::evaluator::{Evaluator, tier};
use crate::evidence::Tier;
use crate::suite::TIMEOUT;
use crate::{Connector, Controller, Judge, Ledger};

/// A request that agrees with its registry, ready to run.
pub struct EvalRun {
    request: Request,
    run: RunId,
    connector: Connector,
    controller: Option<Controller>,
    /// Why the deployment cannot give the tier that is asked for. A tier is never lowered.
    lacks: Option<&'static str>,
}

impl EvalRun {
    /// Checks `request` against the registry at `registry`, and reads the variables that it names.
    pub fn prepare(registry: &Path, request: &str) -> Result<Self, SetupError> {
        let (source, request) = Source::parse("request", request)?;
        let request = Request::read(&source, request)?;
        let deployment = Deployment::find(registry, &request, &source)?;
        let tier = request.observation_tier;
        let controller = if tier == Tier::L3 { deployment.controller()? } else { None };
        let mut connector = deployment.connector()?;
        let has_evidence = deployment.declares_evidence();
        connector.has_evidence = Some(has_evidence && tier > Tier::L1);
        let lacks = match tier {
            Tier::L2 if !has_evidence => Some("the Target does not declare `messages` and `tools`"),
            Tier::L3 if controller.is_none() => Some("the deployment has no `state_controller`"),
            _ => None,
        };
        let folder = Path::new(".").join(registry.parent().unwrap_or(registry));
        Ok(Self {
            run: RunId::new(request.run_id.clone())
                .map_err(|why| source.error("run_id", why.message))?,
            controller: controller.map(|spec| Controller::new(spec, &folder)),
            request,
            connector,
            lacks,
        })
    }

    /// Runs the case, and gives its outcome and the `eval-run-response-v1` document.
    pub async fn run(&self, judge: Option<&Judge>, ledger: &Ledger) -> (Outcome, Value) {
        let (request, case) = (&self.request, self.request.case.to_case());
        let (started_at, started) = (Timestamp::now(), Instant::now());
        let trial = Trial { case: &case, number: 1, run: self.run.clone(), timeout: TIMEOUT };
        let controller = self.controller.as_ref();
        let evaluator =
            Evaluator { agent: &self.connector, judge, controller, ledger, learn: false };
        let (seen, state) = match self.lacks {
            Some(why) => (Observation::unavailable(why), None),
            None => evaluator.observe(&trial).await,
        };
        let scores = Scores::of(request, &trial, &seen, state.as_ref(), judge).await;
        let observed = tier(&seen, state.as_ref().and_then(|state| state.as_ref().ok()));
        let (outcome, error) = (scores.outcome(), scores.error().map(|why| excerpt(why, 2000)));
        let metrics = scores.metrics(&request.scoring_profile);

        let result = json!({
            "suite": request.case.scenario_id,
            "case_id": case.id,
            "trial": 1,
            "outcome": outcome,
            "tier": observed,
            "checks": scores.findings,
            "error": error,
            "metrics": metrics,
            "learn": false,
        });
        ledger.trial(&trial, &seen, result).await;

        let response = json!({
            "schema_version": "eval-run-response-v1",
            "execution_route": "business_http",
            "target_invocations": self.connector.invocations.load(Relaxed),
            "judge_model_calls": u8::from(scores.judged),
            "eval_run": {
                "run_id": request.run_id,
                "case_id": case.id,
                "status": if outcome == Outcome::Unavailable { "unavailable" } else { "completed" },
                "final_response": seen.answer.as_ref().ok().map(|answer| excerpt(answer, usize::MAX)),
                "error": error.map(|message| json!({"code": "unavailable", "message": message})),
                "timing": {
                    "started_at": started_at,
                    "duration_ms": started.elapsed().as_millis() as u64,
                    "target_ms": seen.elapsed.as_millis() as u64,
                },
            },
            "evaluation": {
                "outcome": outcome,
                "verdict": scores.verdict(),
                "reason": excerpt(&scores.reason, 2000),
                "negotiation": {"requested_tier": request.observation_tier, "observed_tier": observed},
                "metrics": metrics,
                "checks": scores.findings,
                "evidence": coverage(request.observation_tier, &seen, observed),
            },
        });
        (outcome, response)
    }
}

/// Which of the channels of the tier that was asked for were seen.
fn coverage(asked: Tier, seen: &Observation, observed: Option<Tier>) -> Value {
    let evidence = seen.unseen().is_none();
    let all = [
        ("final_response", Tier::L1, seen.answer.is_ok()),
        ("messages", Tier::L2, evidence),
        ("tools", Tier::L2, evidence),
        ("state", Tier::L3, observed == Some(Tier::L3)),
    ];
    let names = |wanted: bool| -> Vec<_> {
        all.iter()
            .filter(|(_, tier, has)| *tier <= asked && *has == wanted)
            .map(|it| it.0)
            .collect()
    };
    let (channels, gaps) = (names(true), names(false));
    let coverage = channels.len() as f64 / (channels.len() + gaps.len()) as f64;
    json!({"channels": channels, "gaps": gaps, "coverage": coverage})
}
