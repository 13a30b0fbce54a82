//! A run of the journal, read as evidence.

mod calls;
mod unseen;

use std::collections::{HashMap, HashSet, VecDeque};

use pillion_journal::{Event, Provenance, RunDetail, Step, StepKind, UnobservedKind};
use serde_json::{Map, Value, json};

use self::calls::Calls;
use super::{COMMAND_STARTED, INVOKED, bound, fields, object, report};
use crate::evidence::{Body, Channel, Evidence, Role, Tier};

/// What is known of a run's messages and tool calls, and what is not.
#[derive(Clone, Debug)]
pub struct RunEvidence {
    /// All that was seen or reported, redacted but not cut, so it may be larger than the protocol
    /// allows. Its `case_id` is `case-none` unless the run came through the [`Door`](super::Door).
    pub whole: Evidence,
    /// Why `whole` may lack some of the run's tool use. If there is any reason, a call that it
    /// holds did happen, but one that it lacks may have happened too. Each is also a `lifecycle` event
    /// named `evidence.gap`, with the attribute `detail`.
    pub unseen: Vec<String>,
}

impl RunEvidence {
    /// Reads `run`. A call that was both observed and reported appears once.
    pub fn of(run: &RunDetail) -> Self {
        let mut story = Story { run, entries: Vec::new(), anchors: HashMap::new() };
        story.add_messages();
        let calls = Calls::of(run, &mut story.anchors);
        let unseen = unseen::reasons(run, &calls);
        story.entries.extend(calls.entries());
        story.settle_commands();
        let mut whole = story.finish();
        unseen.iter().for_each(|why| bound::mark_gap(&mut whole, why, Map::new()));
        Self { whole, unseen }
    }

    /// What [`Self::unseen`] would be, for less work.
    pub(super) fn unseen_in(run: &RunDetail) -> Vec<String> {
        unseen::reasons(run, &Calls::of(run, &mut Anchors::new()))
    }

    /// L2 if the run's tool use is known, and otherwise L1.
    pub fn tier(&self) -> Tier {
        if self.unseen.is_empty() { Tier::L2 } else { Tier::L1 }
    }

    /// The document within the protocol's bounds. An event that lost something has the attribute
    /// `truncated`, and if events were left out, a last `evidence.gap` counts them.
    pub fn bounded(&self) -> Evidence {
        bound::document(&self.whole)
    }
}

/// What the model calls of `run` used. A count that may be short is left out, or it would pass a budget.
pub(crate) fn usage(run: &RunDetail) -> Option<Map<String, Value>> {
    let own = root(run).map(|root| &root.id);
    let delegated = unseen::hidden_agents(run).0.iter().any(|agent| own != Some(&agent.id));
    let counted = run.unobserved.iter().all(|part| part.kind != UnobservedKind::Usage);
    let totals = &run.run;
    let counts = [
        ("model_calls", Some(totals.model_calls)),
        ("input_tokens", totals.input_tokens.filter(|_| counted)),
        ("output_tokens", totals.output_tokens.filter(|_| counted)),
        ("total_tokens", totals.total_tokens.filter(|_| counted)),
    ];
    let known = counts.into_iter().filter_map(|(key, count)| Some((key.into(), count?.into())));
    // An agent none of whose model calls was seen has made them elsewhere.
    (totals.model_calls > 0 && !totals.gaps && !delegated).then(|| known.collect())
}

/// An event of the evidence, and the place in the run of the journal's event that it comes from.
struct Entry {
    place: usize,
    body: Body,
    attributes: Map<String, Value>,
}

/// For a reported event, the place of the recorded one that says the same.
type Anchors = HashMap<usize, usize>;

struct Story<'a> {
    run: &'a RunDetail,
    entries: Vec<Entry>,
    anchors: Anchors,
}

impl Story<'_> {
    fn add(&mut self, place: usize, body: Body, attributes: Map<String, Value>) {
        self.entries.push(Entry { place, body, attributes });
    }

    fn add_messages(&mut self) {
        let run = self.run;
        let root = root(run).map(|root| &root.id);
        if let Some(text) = run.task.clone() {
            let place = run.events.iter().position(|event| event.r#type == "run.started");
            self.add(place.unwrap_or(0), Body::Message { role: Role::User, text }, Map::new());
        }
        for (place, event) in run.events.iter().enumerate() {
            let text = |key| fields(event).text(key).map(String::from);
            let model = || object([("model", text("model").into())]);
            let role = Role::Assistant;
            match &*event.r#type {
                "model.completed" if event.provenance == Provenance::Observed => {
                    let Some(text) = text("content") else { continue };
                    self.add(place, Body::Message { role, text }, model());
                }
                "model.failed" => {
                    let (name, status) = (event.r#type.clone(), text("error_type"));
                    self.add(place, Body::Lifecycle { name, status }, model());
                }
                "agent.failed" if root == Some(&event.context.parent_event_id) => {
                    let Some(delta) = text("streamed") else { continue };
                    self.add(place, Body::MessageDelta { role, delta }, Map::new());
                }
                "run.failed" | "run.cancelled" => {
                    let message = text("error").unwrap_or_else(|| event.r#type.replace('.', " "));
                    let attributes = object([("error_type", text("error_type").into())]);
                    self.add(place, Body::RunError { message }, attributes);
                }
                _ => {}
            }
        }
        self.add_notes();
    }

    /// Adds what collectors said apart from tool calls, but no message that was seen as well.
    fn add_notes(&mut self) {
        let words = |body: &Body| match body {
            Body::Message { role, text } => Some((*role as u8, text.trim().to_owned())),
            _ => None,
        };
        let mut seen: HashMap<_, VecDeque<usize>> = HashMap::new();
        for entry in &self.entries {
            if let Some(words) = words(&entry.body) {
                seen.entry(words).or_default().push_back(entry.place);
            }
        }
        for (place, event) in self.run.events.iter().enumerate() {
            let Some((body, attributes)) = report::note(event) else { continue };
            match words(&body).and_then(|words| seen.get_mut(&words)?.pop_front()) {
                // A parent graph may first tell of the task after its subgraph has done it.
                Some(_) if matches!(body, Body::Message { role: Role::User, .. }) => {}
                Some(anchor) => drop(self.anchors.insert(place, anchor)),
                None => self.add(place, body, attributes),
            }
        }
    }

    /// A command is told by its result. One that was interrupted or left running still ran.
    fn settle_commands(&mut self) {
        let is_start = |entry: &Entry| {
            matches!(&entry.body, Body::Lifecycle { name, .. } if name == COMMAND_STARTED)
                && entry.attributes.contains_key("item_id")
        };
        let id = |entry: &Entry| entry.attributes.get("item_id").map(Value::to_string);
        let ended = self.entries.iter().filter(|entry| !is_start(entry));
        let ended: HashSet<_> = ended.map(id).collect();
        self.entries.retain(|entry| !is_start(entry) || !ended.contains(&id(entry)));
        for entry in self.entries.iter_mut().filter(|entry| is_start(entry)) {
            let command = entry.attributes.shift_remove("command").unwrap_or_default();
            entry.body = Body::CommandResult {
                command: command.as_str().filter(|it| !it.is_empty()).unwrap_or("unknown").into(),
                exit_code: -1,
                output: String::new(),
                status: Some("inProgress".into()),
            };
        }
    }

    fn finish(mut self) -> Evidence {
        let RunDetail { run, events, answer, .. } = self.run;
        let slots = self.slots();
        self.entries.sort_by_key(|entry| slots.get(entry.place).copied());

        let invoked = events.iter().find(|event| event.r#type == INVOKED);
        let case = invoked.and_then(|event| fields(event).text("case_id"));
        let last = events.last().map(|event| event.occurred_at);
        let finished = run.ended_at.or(last).unwrap_or_default().max(run.started_at);
        let case = case.as_deref().unwrap_or("case-none");
        let mut whole = Evidence::new(&run.id, case, run.started_at, finished);
        for Entry { place, body, mut attributes } in self.entries {
            let Some(Event { source, provenance, .. }) = events.get(place) else { continue };
            attributes.insert("provenance".into(), json!(provenance));
            whole.push(events[slots[place].0].occurred_at, &source.id, body, attributes);
        }

        let said = whole.events.iter().rev().find_map(|event| match &event.body {
            Body::Message { role: Role::Assistant, text } => Some(text.trim()),
            _ => None,
        });
        let last = match answer.clone().filter(|answer| said != Some(answer.trim())) {
            Some(text) => Some(Body::Message { role: Role::Assistant, text }),
            None if whole.events.is_empty() => Some(Body::Lifecycle {
                name: "run".into(),
                status: Some(run.status.as_str().into()),
            }),
            None => None,
        };
        if let Some(body) = last {
            let attributes = object([("provenance", json!(run.provenance))]);
            whole.push(finished, pillion_journal::RECORDER_SOURCE, body, attributes);
        }
        if whole.events.iter().any(|event| event.body.channel() == Channel::Files) {
            whole.observed_channels.insert(0, Channel::Files);
        }
        whole
    }

    /// Where each event sorts. A report may arrive long after the fact, so what it tells of before
    /// something that was also recorded moves in front of that record.
    fn slots(&self) -> Vec<(usize, bool, usize)> {
        let (events, mut limits) = (&self.run.events, HashMap::new());
        let slot = |place: usize| {
            let limit = limits.entry(&events[place].source.id).or_insert(usize::MAX);
            *limit = self.anchors.get(&place).map_or(*limit, |&anchor| anchor.min(*limit));
            (place.min(*limit), place < *limit, place)
        };
        let mut slots: Vec<_> = (0..events.len()).rev().map(slot).collect();
        slots.reverse();
        slots
    }
}

/// The call to the agent whose run this is.
pub(crate) fn root(run: &RunDetail) -> Option<&Step> {
    let first = run.steps.iter().find(|step| step.provenance == Provenance::Observed);
    first.filter(|step| step.kind == StepKind::Agent)
}
