//! Runs the trials of a suite, and decides each one.

use std::pin::pin;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use pillion_wire::{RunId, ordered_id};
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::agent::{Agent, Observation, Trial};
use crate::check::{Finding, Outcome, excerpt};
use crate::evidence::Tier;
use crate::judge::Judge;
use crate::ledger::Ledger;
use crate::report::{Report, TrialResult};
use crate::state::{Controller, Verified};
use crate::suite::Suite;

/// What the id of each trial's run begins with. No lesson is drawn from such a run unasked.
const RUN_PREFIX: &str = "run-eval-";

/// Everyone who takes part in an evaluation.
#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    /// Who is asked.
    pub agent: &'a dyn Agent,
    /// Who grades rubrics.
    pub judge: Option<&'a Judge>,
    /// Who resets and verifies the environment.
    pub controller: Option<&'a Controller>,
    /// Where results go.
    pub ledger: &'a Ledger,
    /// Whether lessons may be drawn from the trials.
    pub learn: bool,
}

impl Evaluator<'_> {
    /// Runs `suite`, and shows `progress` each trial as it ends. When `stop` is ready, the trials
    /// under way are cancelled, and the report holds the cases that were finished.
    pub async fn run(
        self,
        suite: &Suite,
        stop: impl Future<Output = ()>,
        mut progress: impl FnMut(&TrialResult),
    ) -> Report {
        let (id, started) = (format!("eval-{}", ordered_id().0.simple()), Instant::now());
        let (started_at, cases, trials) = (Timestamp::now(), suite.cases.len(), suite.trials);
        let plan = json!({"evaluation": id, "suite": suite.name, "cases": cases, "trials": trials});
        self.ledger.note("eval.started", plan).await;

        let evaluation = &*id;
        let each = trials as usize;
        let tries = stream::iter(0..cases * each).map(|index| async move {
            let (at, number) = (index / each, (index % each) as u32 + 1);
            let case = &suite.cases[at];
            let run = RunId::new(format!("{RUN_PREFIX}{}", ordered_id().0.simple()));
            let timeout = case.timeout.map_or(suite.timeout, |seconds| seconds.0);
            let trial = Trial { case, number, run: run.expect("the id is valid"), timeout };
            let (seen, result) = self.decide(&trial).await;
            let data = json!({
                "evaluation": evaluation,
                "suite": suite.name,
                "case_id": case.id,
                "trial": number,
                "outcome": result.outcome,
                "tier": result.tier,
                "checks": result.checks,
                "error": result.error,
                "duration_ms": result.duration_ms,
                "tokens": result.tokens,
                "learn": self.learn,
            });
            self.ledger.trial(&trial, &seen, data).await;
            (at, result)
        });
        let at_once = if self.controller.is_some() { 1 } else { suite.concurrency.max(1) };
        let mut results = vec![Vec::new(); cases];
        {
            let mut ended = pin!(tries.buffer_unordered(at_once).boxed().take_until(stop));
            while let Some((case, result)) = ended.next().await {
                progress(&result);
                results[case].push(result);
            }
        }

        let results = suite.cases.iter().map(|case| case.id.clone()).zip(results);
        let report = Report::of(id, &suite.name, trials, started_at, started.elapsed(), results);
        let totals = json!({
            "evaluation": report.id,
            "suite": report.suite,
            "outcome": report.outcome,
            "summary": report.summary,
            "pass_k": report.pass_k,
            "duration_ms": report.duration_ms,
        });
        self.ledger.note("eval.completed", totals).await;
        report
    }

    /// Asks the agent, and the state controller if there is one.
    pub(crate) async fn observe(
        self,
        trial: &Trial<'_>,
    ) -> (Observation, Option<Result<Verified, String>>) {
        match self.controller {
            Some(controller) => {
                let (seen, verified) = controller.supervise(self.agent, trial).await;
                (seen, Some(verified))
            }
            None => (self.agent.attempt(trial).await, None),
        }
    }

    async fn decide(self, trial: &Trial<'_>) -> (Observation, TrialResult) {
        let (mut seen, state) = self.observe(trial).await;
        let verified = state.as_ref().and_then(|state| state.as_ref().ok());
        let mut checks = std::mem::take(&mut seen.findings);
        checks.extend(state.as_ref().map(|state| Verified::finding(state, &seen)));
        // Here, checking a long answer would hold up the other trials, and count towards their time.
        let own = trial.case.checks.clone();
        let apply = move || {
            let found: Vec<_> = own.iter().map(|check| check.apply(&seen)).collect();
            let shown =
                seen.answer.as_ref().map(|it| excerpt(it, 2000)).map_err(|it| excerpt(it, 2000));
            (seen, found, shown)
        };
        let (seen, found, shown) = spawn_blocking(apply).await.expect("no check panics");
        for (check, found) in trial.case.checks.iter().zip(found) {
            checks.push(match (check.rubric(), self.judge) {
                (Some(rubric), Some(judge)) => {
                    let (outcome, detail) = judge.rubric(rubric, trial, &seen, verified).await;
                    Finding::new(&check.to_string(), outcome, &detail)
                }
                _ => found,
            });
        }
        let unanswered = seen.answer.is_err().then_some(Outcome::Unavailable);
        let worst = checks.iter().map(|finding| finding.outcome).chain(unanswered).max();
        let result = TrialResult {
            number: trial.number,
            run: trial.run.to_string(),
            outcome: worst.unwrap_or(Outcome::Unavailable),
            tier: tier(&seen, verified),
            duration_ms: seen.elapsed.as_micros() as f64 / 1000.0,
            tokens: seen.tokens,
            answer: shown.clone().ok(),
            error: shown.err(),
            checks,
        };
        (seen, result)
    }
}

/// The highest tier that something is known at.
pub(crate) fn tier(seen: &Observation, verified: Option<&Verified>) -> Option<Tier> {
    let tiers = [
        (verified.is_some(), Tier::L3),
        (seen.unseen().is_none(), Tier::L2),
        (seen.answer.is_ok(), Tier::L1),
    ];
    tiers.into_iter().find_map(|(reached, tier)| reached.then_some(tier))
}
