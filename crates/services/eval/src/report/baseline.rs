//! What has changed since an earlier report.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use pillion_edge::SetupError;
use pillion_edge::document::{Source, read_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CaseResult, Report, SCHEMA};
use crate::check::Outcome;

/// The cases that came out differently, matched by id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Baseline")]
pub struct Comparison {
    /// Those that have a worse outcome, pass less often, or fail a check that they did not.
    pub regressed: Vec<Change>,
    /// Those that pass more often.
    pub improved: Vec<Change>,
    /// Those that the baseline lacks.
    pub added: Vec<String>,
    /// Those that only the baseline has.
    pub removed: Vec<String>,
}

/// One case, then and now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// The case's id.
    pub id: String,
    /// Its outcome in the baseline.
    pub before: Outcome,
    /// Its outcome now.
    pub after: Outcome,
    /// Its pass rate then and now.
    pub pass_rate: [f64; 2],
    /// The checks that fail now, and did not then.
    pub checks: Vec<String>,
}

impl Report {
    /// Reads a report that was saved as JSON.
    pub fn load(path: &Path) -> Result<Self, SetupError> {
        let wrong = |line, why: &dyn std::fmt::Display| {
            let source = Source::line(&path.display().to_string(), line);
            source.error("", format!("expected a JSON report of `pillion eval`: {why}"))
        };
        let report: Self = serde_json::from_str(&read_text(path)?)
            .map_err(|why| wrong(why.line() as u64, &why))?;
        if report.schema == SCHEMA { Ok(report) } else { Err(wrong(1, &"it has another `schema`")) }
    }

    /// How this differs from `baseline`.
    pub fn compare(&self, baseline: &Self) -> Comparison {
        let mut earlier: HashMap<_, _> =
            baseline.cases.iter().map(|case| (&case.id, case)).collect();
        let mut comparison = Comparison::default();
        for now in &self.cases {
            let Some(then) = earlier.remove(&now.id) else {
                comparison.added.push(now.id.clone());
                continue;
            };
            let mut known: HashSet<_> = failing(then).collect();
            let checks = failing(now).filter(|check| known.insert(check)).cloned().collect();
            let pass_rate @ [before, after] = [then, now].map(|case| case.pass_rate.estimate);
            let change = Change {
                id: now.id.clone(),
                before: then.outcome,
                after: now.outcome,
                pass_rate,
                checks,
            };
            // A rate does not come back from JSON to its last digit.
            if after < before - 1e-9 || now.outcome > then.outcome || !change.checks.is_empty() {
                comparison.regressed.push(change);
            } else if after > before + 1e-9 {
                comparison.improved.push(change);
            }
        }
        for id in &self.unfinished {
            earlier.remove(id);
        }
        let gone = baseline.cases.iter().filter(|case| earlier.contains_key(&case.id));
        Comparison { removed: gone.map(|case| case.id.clone()).collect(), ..comparison }
    }
}

fn failing(case: &CaseResult) -> impl Iterator<Item = &String> {
    let checks = case.trials.iter().flat_map(|trial| &trial.checks);
    checks.filter(|check| check.outcome == Outcome::Failed).map(|check| &check.check)
}
