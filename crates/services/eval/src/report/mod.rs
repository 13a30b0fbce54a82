//! What an evaluation found. As JSON it is the report file, and a later run's baseline.

mod baseline;
mod junit;
mod stats;
mod terminal;

use std::time::Duration;

pub use baseline::{Change, Comparison};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use stats::{Estimate, PassK};

use crate::check::{Finding, Outcome};
use crate::evidence::Tier;

/// The value of [`Report::schema`].
pub const SCHEMA: &str = "pillion.eval/1";

/// The results of one suite.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// Always [`SCHEMA`].
    pub schema: String,
    /// The `evaluation` of its events in the journal.
    pub id: String,
    /// The suite's name.
    pub suite: String,
    /// When it began.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub started_at: Timestamp,
    /// How long it took.
    pub duration_ms: f64,
    /// How often each case was to be tried.
    pub trials: u32,
    /// That of its worst case. An unfinished case counts as unavailable.
    pub outcome: Outcome,
    /// How many cases came out in each way.
    pub summary: Summary,
    /// For each k up to `trials`, the chance that k trials of a case all pass.
    pub pass_k: Vec<PassK>,
    /// The cases that were finished, in the suite's order.
    pub cases: Vec<CaseResult>,
    /// The ids of the cases that an interruption left undecided.
    pub unfinished: Vec<String>,
    /// How it differs from an earlier report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
}

/// Counts of cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// Every trial passed.
    pub passed: usize,
    /// Some trial failed.
    pub failed: usize,
    /// None failed, and some were unavailable.
    pub unavailable: usize,
    /// The evaluation was stopped first.
    pub unfinished: usize,
}

/// The trials of one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    /// The case's id.
    pub id: String,
    /// That of its worst trial.
    pub outcome: Outcome,
    /// The share of its trials that passed.
    pub pass_rate: Estimate,
    /// Its trials, in order.
    pub trials: Vec<TrialResult>,
}

/// One try at one case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TrialResult {
    /// Which try it was, from 1.
    pub number: u32,
    /// Its run in the journal.
    pub run: String,
    /// That of its worst check.
    pub outcome: Outcome,
    /// How much of it was seen.
    pub tier: Option<Tier>,
    /// How long the agent took.
    pub duration_ms: f64,
    /// The tokens that it used, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// The start of its answer. The run has all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// Why there is no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What became of each check.
    pub checks: Vec<Finding>,
}

impl Report {
    /// `results` holds each case's id and the trials that have ended, of the `planned` number.
    pub(crate) fn of(
        id: String,
        suite: &str,
        planned: u32,
        started_at: Timestamp,
        elapsed: Duration,
        results: impl IntoIterator<Item = (String, Vec<TrialResult>)>,
    ) -> Self {
        let (mut cases, mut unfinished) = (Vec::new(), Vec::new());
        for (case, mut trials) in results {
            trials.sort_by_key(|trial| trial.number);
            // One failure decides a case, whatever its other trials would have shown.
            match trials.iter().map(|trial| trial.outcome).max() {
                Some(outcome) if outcome == Outcome::Failed || trials.len() == planned as usize => {
                    let share = passes(&trials) as f64 / trials.len() as f64;
                    let pass_rate = Estimate::of(share, trials.len());
                    cases.push(CaseResult { id: case, outcome, pass_rate, trials });
                }
                _ => unfinished.push(case),
            }
        }
        let count = |outcome| cases.iter().filter(|case| case.outcome == outcome).count();
        let summary = Summary {
            passed: count(Outcome::Passed),
            failed: count(Outcome::Failed),
            unavailable: count(Outcome::Unavailable),
            unfinished: unfinished.len(),
        };
        let undecided = (!unfinished.is_empty()).then_some(Outcome::Unavailable);
        let worst = cases.iter().map(|case| case.outcome).chain(undecided).max();
        let passed: Vec<_> = cases.iter().map(|case| passes(&case.trials)).collect();
        Self {
            schema: SCHEMA.into(),
            id,
            suite: suite.into(),
            started_at,
            duration_ms: elapsed.as_micros() as f64 / 1000.0,
            trials: planned,
            outcome: worst.unwrap_or(Outcome::Unavailable),
            summary,
            pass_k: stats::pass_k(&passed, planned),
            cases,
            unfinished,
            baseline: None,
        }
    }
}

impl CaseResult {
    /// For each trial that did not pass, why, and then the command that shows its run.
    fn explain(&self, show_run: &dyn Fn(&str) -> String) -> Vec<String> {
        let mut lines = Vec::new();
        for trial in self.trials.iter().filter(|trial| trial.outcome != Outcome::Passed) {
            let indent = if self.trials.len() > 1 { "  " } else { "" };
            if self.trials.len() > 1 {
                lines.push(format!("trial {}:", trial.number));
            }
            let reasons = trial.reasons().chain([format!("see: {}", show_run(&trial.run))]);
            for reason in reasons {
                let (first, rest) = reason.split_once('\n').unwrap_or((&reason, ""));
                lines.push(format!("{indent}{first}"));
                // Lines of other people's text are set in, so that none can pass for one of ours.
                lines.extend(rest.lines().map(|line| format!("{indent}  | {line}")));
            }
        }
        lines
    }
}

impl TrialResult {
    /// Why it did not pass, failures first.
    fn reasons(&self) -> impl Iterator<Item = String> {
        let with = |outcome| self.checks.iter().filter(move |check| check.outcome == outcome);
        // Without an answer, it goes without saying that the other checks are unavailable.
        let checks = with(Outcome::Failed)
            .chain(with(Outcome::Unavailable).filter(|_| self.error.is_none()));
        let checks =
            checks.map(|it| format!("{} {}: {}", it.check, it.outcome.as_str(), it.detail));
        checks.chain(self.error.iter().map(|why| format!("no answer: {why}")))
    }
}

fn passes(trials: &[TrialResult]) -> usize {
    trials.iter().filter(|trial| trial.outcome == Outcome::Passed).count()
}
