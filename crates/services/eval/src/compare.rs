//! Whether hints help: each trial is run without them and with them, and the pairs are compared.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pillion_bus::middleware::{Middleware, Next};
use pillion_bus::{Call, Reply};
use pillion_journal::{EventQuery, Journal, Scope};
use pillion_wire::Error;
use serde::Serialize;
use serde_json::Value;

use crate::report::Estimate;
use crate::{Agent, Case, Observation, Outcome, Report, Trial};

const WITHOUT: &str = " (without hints)";
const WITH: &str = " (with hints)";

/// With fewer pairs that differ, even all in one direction could be chance more than once in twenty.
const FEWEST_CHANGES: usize = 6;

/// Middleware that lets hints reach only the trials that are meant to have them.
#[derive(Clone, Default)]
pub struct Arms(Arc<Shared>);

#[derive(Default)]
struct Shared {
    injector: OnceLock<Box<dyn Middleware>>,
    hinted: Mutex<HashSet<String>>,
}

/// What hints did to the pass rate.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// The pairs that count: both trials were decided, and one was given a hint.
    pub pairs: usize,
    /// The pairs that were left out because no hint fitted their task.
    pub unhinted: usize,
    /// The pairs that were left out because a trial was unavailable or unfinished.
    pub undecided: usize,
    /// How many passed without hints.
    pub passed_without: usize,
    /// How many passed with them.
    pub passed_with: usize,
    /// The pass rate with hints less that without, from -1 to 1, if any pair counts.
    pub difference: Option<Estimate>,
    /// What that amounts to.
    pub verdict: Verdict,
    /// The cases where some pair came out differently.
    pub changes: Vec<Change>,
    /// A hint whose pair went the way of a clear verdict, to file that verdict under.
    #[serde(skip)]
    pub witness: Option<String>,
}

/// Whether a difference is clear, and in which direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// More trials pass with hints.
    Helpful,
    /// Fewer do.
    Harmful,
    /// Chance could explain it.
    Unclear,
}

/// The pairs of one case that came out differently.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// The case's id.
    pub id: String,
    /// How many passed only with hints.
    pub better: usize,
    /// How many passed only without.
    pub worse: usize,
}

impl Arms {
    /// Each case twice, side by side, so that a drift in the provider meets both alike.
    pub fn pair(cases: &[Case]) -> Vec<Case> {
        let arm = |case: &Case, arm| Case { id: format!("{}{arm}", case.id), ..case.clone() };
        cases.iter().flat_map(|case| [arm(case, WITHOUT), arm(case, WITH)]).collect()
    }

    /// `agent`, whose hinted trials pass through `injector`.
    pub fn wrap(&self, agent: Box<dyn Agent>, injector: impl Middleware) -> Box<dyn Agent> {
        self.0.injector.get_or_init(|| Box::new(injector));
        Box::new(Sorted { arms: self.clone(), agent })
    }
}

impl Middleware for Arms {
    fn handle(&self, call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        let hinted = self.0.hinted.lock().contains(&*call.info().run);
        match self.0.injector.get().filter(|_| hinted) {
            Some(injector) => injector.handle(call, next),
            None => next.run(call),
        }
    }
}

struct Sorted {
    arms: Arms,
    agent: Box<dyn Agent>,
}

impl Agent for Sorted {
    fn attempt<'a>(&'a self, trial: &'a Trial<'a>) -> BoxFuture<'a, Observation> {
        if trial.case.id.ends_with(WITH) {
            self.arms.0.hinted.lock().insert(trial.run.to_string());
        }
        self.agent.attempt(trial)
    }
}

impl Difference {
    /// Reads the `report` of cases that [`Arms::pair`] made. The record says which runs got a hint.
    pub async fn of(
        report: &Report,
        journal: &Journal,
        project: &str,
    ) -> Result<Self, pillion_journal::Error> {
        let trials = report.cases.iter().flat_map(|case| {
            let decided = case.trials.iter().filter(|trial| trial.outcome != Outcome::Unavailable);
            decided.map(move |trial| ((&*case.id, trial.number), trial))
        });
        let trials: HashMap<_, _> = trials.collect();
        let (mut outcomes, mut changes, mut unhinted) = (Vec::new(), Vec::new(), 0);
        for case in &report.cases {
            let Some(id) = case.id.strip_suffix(WITH) else { continue };
            let (other, before) = (format!("{id}{WITHOUT}"), outcomes.len());
            for number in 1..=report.trials {
                let arms = [&other, &case.id].map(|id| trials.get(&(&**id, number)).copied());
                let [Some(without), Some(with)] = arms else { continue };
                let passed = [without, with].map(|trial| trial.outcome == Outcome::Passed);
                match hint_given(journal, project, &with.run).await? {
                    Some(hint) => outcomes.push((passed, hint)),
                    None => unhinted += 1,
                }
            }
            let [better, worse] = [BETTER, WORSE].map(|way| count(&outcomes[before..], way));
            changes.extend((better + worse > 0).then(|| Change { id: id.into(), better, worse }));
        }

        let [better, worse, both] = [BETTER, WORSE, [true; 2]].map(|way| count(&outcomes, way));
        let (pairs, cases) = (outcomes.len(), (report.cases.len() + report.unfinished.len()) / 2);
        let (difference, verdict) = weigh(better, worse, pairs);
        let way = if verdict == Verdict::Helpful { BETTER } else { WORSE };
        let witness = outcomes.into_iter().find(|it| it.0 == way && verdict != Verdict::Unclear);
        Ok(Self {
            pairs,
            unhinted,
            undecided: cases * report.trials as usize - pairs - unhinted,
            passed_without: both + worse,
            passed_with: both + better,
            difference,
            verdict,
            changes,
            witness: witness.map(|(_, hint)| hint),
        })
    }

    /// Failed if hints clearly do harm, and unavailable if no pair counts.
    pub fn outcome(&self) -> Outcome {
        match (self.verdict, self.pairs) {
            (Verdict::Harmful, _) => Outcome::Failed,
            (_, 0) => Outcome::Unavailable,
            _ => Outcome::Passed,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pairs, unhinted, undecided, passed_without, passed_with, .. } = self;
        for Change { id, better, worse } in &self.changes {
            writeln!(f, "{id}: {better} better with hints, {worse} worse")?;
        }
        for (left_out, why) in [(unhinted, "no hint fitted"), (undecided, "a trial was undecided")]
        {
            if *left_out > 0 {
                writeln!(f, "pairs left out because {why}: {left_out}")?;
            }
        }
        let Some(Estimate { estimate, low, high }) = self.difference else {
            return write!(f, "there is no pair to compare");
        };
        writeln!(f, "without hints: {passed_without} of {pairs} passed")?;
        writeln!(f, "with hints:    {passed_with} of {pairs} passed")?;
        let [estimate, low, high] = [estimate, low, high].map(|share| 100.0 * share);
        let verdict = match self.verdict {
            Verdict::Helpful => "helpful",
            Verdict::Harmful => "harmful",
            Verdict::Unclear => "not clear; more cases or --trials may tell",
        };
        write!(
            f,
            "difference:    {estimate:+.1} points (95% interval {low:+.1} to {high:+.1}): {verdict}"
        )
    }
}

/// Whether a pair passed without hints, and with them.
type Passed = [bool; 2];

const BETTER: Passed = [false, true];
const WORSE: Passed = [true, false];

fn count(outcomes: &[(Passed, String)], way: Passed) -> usize {
    outcomes.iter().filter(|(passed, _)| *passed == way).count()
}

/// Bonett and Price's interval for paired shares, which adds one pair in each direction.
fn weigh(better: usize, worse: usize, pairs: usize) -> (Option<Estimate>, Verdict) {
    if pairs == 0 {
        return (None, Verdict::Unclear);
    }
    let n = pairs as f64 + 2.0;
    let [up, down] = [better, worse].map(|count| (count as f64 + 1.0) / n);
    let reach = 1.959_964 * ((up + down - (up - down).powi(2)) / n).sqrt();
    let estimate = (better as f64 - worse as f64) / pairs as f64;
    let low = (up - down - reach).clamp(-1.0, estimate);
    let high = (up - down + reach).clamp(estimate, 1.0);
    let verdict = match better + worse >= FEWEST_CHANGES {
        true if low > 0.0 => Verdict::Helpful,
        true if high < 0.0 => Verdict::Harmful,
        _ => Verdict::Unclear,
    };
    (Some(Estimate { estimate, low, high }), verdict)
}

async fn hint_given(
    journal: &Journal,
    project: &str,
    run: &str,
) -> Result<Option<String>, pillion_journal::Error> {
    let query = EventQuery {
        project: Some(project.into()),
        run: Some(run.into()),
        r#type: Some("hint.injected".into()),
        ..EventQuery::default()
    };
    Ok(journal.events(query, &Scope::All).await?.events.into_iter().find_map(|event| {
        let data: Value = serde_json::from_str(event.data?.get()).ok()?;
        data["hint_ids"][0].as_str().map(String::from)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_difference_beyond_chance_is_clear() {
        let verdict = |better, worse, pairs| weigh(better, worse, pairs).1;
        assert_eq!(verdict(5, 0, 5), Verdict::Unclear);
        assert_eq!(verdict(6, 0, 6), Verdict::Helpful);
        assert_eq!(verdict(1, 12, 40), Verdict::Harmful);
        assert_eq!(verdict(12, 8, 40), Verdict::Unclear);
    }

    #[test]
    fn equal_arms_still_have_an_interval() {
        let Estimate { estimate, low, high } = weigh(0, 0, 8).0.unwrap();
        assert_eq!((estimate, low), (0.0, -high));
        assert!((high - 0.277).abs() < 0.001, "{high}");
    }
}
