//! Whatever is being evaluated, behind one interface.

use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use pillion_bus::{Bus, Link, Request};
use pillion_journal::{Journal, RunDetail, Scope};
use pillion_wire::{Name, RunId};
use serde_json::json;

use crate::evidence::{Body, Evidence};
use crate::target::{RunEvidence, usage};
use crate::{Case, Finding};

/// Something that can be given a task. One may wrap another, to change what a trial meets.
pub trait Agent: Send + Sync {
    /// Runs one trial, within its timeout. Dropping the future cancels it.
    fn attempt<'a>(&'a self, trial: &'a Trial<'a>) -> BoxFuture<'a, Observation>;

    /// Waits until no earlier trial can still act on the environment, or says why one can.
    fn settle(&self, _timeout: Duration) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async { Ok(()) })
    }
}

/// One try at one case.
#[derive(Clone, Debug)]
pub struct Trial<'a> {
    /// The case. The agent must see nothing of it but its prompt and its id.
    pub case: &'a Case,
    /// Which try this is, from 1.
    pub number: u32,
    /// The run that it is recorded as.
    pub run: RunId,
    /// How long the agent may take.
    pub timeout: Duration,
}

/// What was seen of a trial.
#[derive(Clone, Debug)]
pub struct Observation {
    /// The final answer, or why there is none.
    pub answer: Result<String, String>,
    /// What the agent did, or why that is not known. A run that failed may have evidence too.
    pub evidence: Result<Evidence, String>,
    /// How long the agent took.
    pub elapsed: Duration,
    /// How many model calls it made, if that is known.
    pub model_calls: Option<u64>,
    /// How many tokens they used, if that is known of them all.
    pub tokens: Option<u64>,
    /// Whether the journal has recorded the run. If not, the evaluator reports it.
    pub recorded: bool,
    /// What a wrapping agent has found, beside the checks of the case.
    pub findings: Vec<Finding>,
}

/// An agent on a bus that records. Its evidence is the journal's view of each run.
pub struct BusAgent {
    /// The bus.
    pub bus: Bus,
    /// Where the bus records.
    pub journal: Journal,
    /// The project that it records under.
    pub project: String,
    /// The agent's name.
    pub target: Name,
}

impl Observation {
    /// A trial of which nothing is known but why.
    pub fn unavailable(why: impl ToString) -> Self {
        Self::answered(Err(why.to_string()), Duration::ZERO)
    }

    /// A trial of which only the answer is known.
    pub fn answered(answer: Result<String, String>, elapsed: Duration) -> Self {
        let evidence = Err("the agent's tool calls were not seen".into());
        let (model_calls, tokens) = (None, None);
        Self {
            answer,
            evidence,
            elapsed,
            model_calls,
            tokens,
            recorded: false,
            findings: Vec::new(),
        }
    }

    /// Why the evidence may lack something that happened.
    pub fn gap(&self) -> Option<&str> {
        self.unseen().or(self.answer.is_err().then_some("the run did not finish"))
    }

    /// Why the agent's tool use is not wholly known, as far as the run went.
    pub(crate) fn unseen(&self) -> Option<&str> {
        let events = match &self.evidence {
            Ok(evidence) => &evidence.events,
            Err(why) => return Some(why),
        };
        events.iter().find_map(|event| match &event.body {
            Body::Lifecycle { name, .. } if name == "evidence.gap" => {
                Some(event.attributes.get("detail").and_then(|why| why.as_str()).unwrap_or("a gap"))
            }
            _ => None,
        })
    }

    fn add_record(&mut self, trial: &Trial, detail: &RunDetail) {
        self.recorded = true;
        self.evidence =
            Ok(Evidence { case_id: trial.case.protocol_id(), ..RunEvidence::of(detail).whole });
        let usage = usage(detail).unwrap_or_default();
        let used = |key| usage.get(key)?.as_u64();
        (self.model_calls, self.tokens) = (used("model_calls"), used("total_tokens"));
    }
}

impl Agent for BusAgent {
    fn attempt<'a>(&'a self, trial: &'a Trial<'a>) -> BoxFuture<'a, Observation> {
        Box::pin(async move {
            let mut request =
                Request::new(json!({"text": trial.case.prompt})).timeout(trial.timeout);
            request.run = Some((trial.run.clone(), Link::Root));
            let started = Instant::now();
            let answer = match self.bus.invoke(&self.target, request).await {
                Ok(reply) => match pillion_edge::agent::text(&reply.payload) {
                    Ok(text) if text.trim().is_empty() => Err("the answer is blank".into()),
                    Ok(text) => Ok(text),
                    Err(_) => Err("the reply has no `text`".into()),
                },
                Err(error) => Err(error.message),
            };
            let mut seen = Observation::answered(answer, started.elapsed());
            match self.journal.run(Some(&self.project), &trial.run, &Scope::All).await {
                Ok(Some(detail)) => seen.add_record(trial, &detail),
                Ok(None) => {}
                Err(error) => seen.evidence = Err(format!("cannot read the run: {error}")),
            }
            seen
        })
    }
}
