//! An evaluation read back from the journal, beside the one before it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pillion_journal::{Error, Event, EventQuery, Journal, Scope};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::{Finding, Outcome};
use crate::evidence::Tier;
use crate::ledger::SOURCE;
use crate::report::{Report, TrialResult};

/// The report of the evaluation `id`. Its baseline is the suite's last evaluation before it.
pub async fn evaluation(
    journal: &Journal,
    id: &str,
    project: Option<String>,
    scope: &Scope,
) -> Result<Option<Evaluation>, Error> {
    let (mut ends, mut hints) = (BTreeMap::new(), None);
    let (mut wanted, mut previous) = (None::<Plan>, None);
    let types = Some("eval.started,eval.completed,eval.compared".into());
    let query = EventQuery { project, types, order: Some("desc".into()), ..EventQuery::default() };
    visit(journal, query, scope, |event, note: Note| {
        match &*event.r#type {
            "eval.completed" => drop(ends.insert(note.evaluation, event.occurred_at)),
            "eval.compared" if note.evaluation == id => hints = note.hints,
            "eval.started" => {
                let (project, began) = (event.context.project.clone(), event.occurred_at);
                let plan = Plan { ended: ends.remove(&note.evaluation), note, project, began };
                match &wanted {
                    None if plan.note.evaluation == id => wanted = Some(plan),
                    Some(wanted) if wanted.follows(&plan) => previous = Some(plan),
                    _ => {}
                }
            }
            _ => {}
        }
        previous.is_none()
    })
    .await?;

    let Some(wanted) = wanted else { return Ok(None) };
    let mut report = wanted.report(journal, scope).await?;
    if let Some(previous) = &previous {
        report.baseline = Some(report.compare(&previous.report(journal, scope).await?));
    }
    // A case that no trial was heard of has no id here.
    report.summary.unfinished = wanted.note.cases.saturating_sub(report.cases.len());
    if report.summary.unfinished > 0 {
        report.outcome = report.outcome.max(Outcome::Unavailable);
    }
    let (ended, previous) = (wanted.ended.is_some(), previous.map(|plan| plan.note.evaluation));
    Ok(Some(Evaluation { report, project: wanted.project, ended, previous, hints }))
}

/// An evaluation, as the record has it.
#[derive(Serialize, JsonSchema)]
pub struct Evaluation {
    report: Report,
    project: String,
    ended: bool,
    /// The suite's evaluation before this one, which is its baseline.
    previous: Option<String>,
    /// How it came out with hints and without, if that was compared.
    hints: Option<Value>,
}

/// The `data` of the events about an evaluation as a whole.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Note {
    evaluation: String,
    suite: String,
    cases: usize,
    trials: u32,
    hints: Option<Value>,
}

/// The `data` of an `eval.trial` event.
#[derive(Deserialize)]
struct Tried {
    evaluation: String,
    case_id: String,
    trial: u32,
    outcome: Outcome,
    tier: Option<Tier>,
    checks: Vec<Finding>,
    error: Option<String>,
    #[serde(default)]
    duration_ms: f64,
    tokens: Option<u64>,
}

struct Plan {
    note: Note,
    project: String,
    began: Timestamp,
    ended: Option<Timestamp>,
}

impl Plan {
    fn follows(&self, other: &Self) -> bool {
        other.ended.is_some()
            && (&other.project, &other.note.suite) == (&self.project, &self.note.suite)
    }

    async fn report(&self, journal: &Journal, scope: &Scope) -> Result<Report, Error> {
        let query = EventQuery {
            project: Some(self.project.clone()),
            r#type: Some("eval.trial".into()),
            since: Some(self.began),
            until: self.ended,
            ..EventQuery::default()
        };
        let (mut cases, mut latest) = (BTreeMap::<_, Vec<_>>::new(), self.began);
        visit(journal, query, scope, |event, tried: Tried| {
            if tried.evaluation == self.note.evaluation {
                latest = event.occurred_at;
                cases.entry(tried.case_id).or_default().push(TrialResult {
                    number: tried.trial,
                    run: event.context.run.clone(),
                    outcome: tried.outcome,
                    tier: tried.tier,
                    duration_ms: tried.duration_ms,
                    tokens: tried.tokens,
                    answer: None,
                    error: tried.error,
                    checks: tried.checks,
                });
            }
            true
        })
        .await?;
        let Note { evaluation, suite, trials, .. } = &self.note;
        let elapsed = self.ended.unwrap_or(latest).duration_since(self.began).unsigned_abs();
        // Any writer can report these events, so the number may be one that no suite allows.
        let trials = (*trials).clamp(1, 1000);
        Ok(Report::of(evaluation.clone(), suite, trials, self.began, elapsed, cases))
    }
}

/// Shows `more` each of the ledger's events that fits `query`, until it answers `false`.
async fn visit<T: DeserializeOwned>(
    journal: &Journal,
    query: EventQuery,
    scope: &Scope,
    mut more: impl FnMut(&Event, T) -> bool,
) -> Result<(), Error> {
    let mut query = EventQuery { source_id: Some(SOURCE.into()), limit: Some(500), ..query };
    loop {
        let page = journal.events(query.clone(), scope).await?;
        let mut readable = page.events.iter().filter_map(|event| {
            Some((event, serde_json::from_str(event.data.as_ref()?.get()).ok()?))
        });
        if !readable.all(|(event, data)| more(event, data)) || page.next_cursor.is_empty() {
            return Ok(());
        }
        query.cursor = Some(page.next_cursor);
    }
}
