//! A run's tool calls, each once, however many witnesses it has.

use std::collections::{HashMap, HashSet, VecDeque};

use jiff::SignedDuration;
use pillion_journal::derive::Signature;
use pillion_journal::{Event, Provenance, RunDetail, Step, StepKind, StepStatus};
use serde_json::{Map, Value};

use super::{Anchors, Entry, root};
use crate::evidence::Body;
use crate::target::{arguments, fields, object, report, value};

/// A longer call id is replaced, since cutting it could make two alike.
const LONGEST_ID: usize = 200;

pub(super) struct Calls<'a>(Vec<Call<'a>>);

struct Call<'a> {
    step: &'a Step,
    /// The id that the model or the agent gave it.
    id: String,
    signature: Signature,
    start: Placed<'a>,
    /// With the step that says how it ended, which may be another witness's.
    end: Option<(Placed<'a>, &'a Step)>,
    /// A `command.result`, which stands for both halves.
    command: Option<Body>,
    attributes: Map<String, Value>,
}

#[derive(Clone, Copy)]
struct Placed<'a> {
    place: usize,
    event: &'a Event,
}

impl<'a> Calls<'a> {
    /// The calls to tools and to other agents. Reports that repeat a record go into `anchors`.
    pub fn of(run: &'a RunDetail, anchors: &mut Anchors) -> Self {
        let (mut by_id, mut ends) = (HashMap::new(), HashMap::new());
        for (place, event) in run.events.iter().enumerate() {
            let placed = Placed { place, event };
            let recorded = event.provenance != Provenance::Reported;
            by_id.entry((recorded, &event.event_id, event.occurred_at)).or_insert(placed);
            if event.r#type.ends_with(".completed") || event.r#type.ends_with(".failed") {
                ends.entry((&event.source.id, &event.context.parent_event_id)).or_insert(placed);
            }
        }
        let root = root(run).map(|root| &root.id);
        let is_call = |step: &&Step| match step.kind {
            StepKind::Tool => true,
            StepKind::Agent => step.provenance == Provenance::Observed && root != Some(&step.id),
            StepKind::Model => false,
        };
        let call = |step: &'a Step| {
            let recorded = step.provenance != Provenance::Reported;
            let start = *by_id.get(&(recorded, &step.id, step.started_at))?;
            let named = ends.get(&(&start.event.source.id, &step.id)).copied();
            let ended = matches!(step.status, StepStatus::Completed | StepStatus::Failed);
            let end = ended.then(|| named.unwrap_or_else(|| end_by_time(run, step, start)));
            Some(Call::new(step, start, end))
        };
        let calls = run.steps.iter().filter(is_call).filter_map(call);
        let (mut reported, mut calls): (Vec<_>, Vec<_>) =
            calls.partition(|call| call.step.provenance == Provenance::Reported);

        let mut absorbed = vec![false; calls.len()];
        let tests = [Call::has_id_of, Call::equals, Call::resembles];
        for (same, by_id) in tests.into_iter().zip([true, false, false]) {
            let key = |call: &Call<'_>| by_id.then(|| call.id.clone());
            let mut free = HashMap::<_, VecDeque<usize>>::new();
            for seen in (0..calls.len()).filter(|seen| !absorbed[*seen]) {
                free.entry(key(&calls[seen])).or_default().push_back(seen);
            }
            reported.retain(|told| {
                let Some(free) = free.get_mut(&key(told)) else { return true };
                let found = free.iter().position(|&seen| same(&calls[seen], told));
                let Some(seen) = found.and_then(|at| free.remove(at)) else { return true };
                calls[seen].absorb(told, anchors);
                absorbed[seen] = true;
                false
            });
        }
        calls.append(&mut reported);
        calls.sort_by_key(|call| call.start.place);
        Self(calls)
    }

    /// The tools of which only a result is known.
    pub fn without_start(&self) -> impl Iterator<Item = &str> {
        let lone = |call: &&Call<'_>| call.command.is_none() && call.lacks_start();
        self.0.iter().filter(lone).map(Call::name)
    }

    pub fn entries(self) -> Vec<Entry> {
        let (mut entries, mut taken) = (Vec::new(), HashSet::new());
        for (number, call) in self.0.into_iter().enumerate() {
            let name = call.name().to_owned();
            let Call { step, id: mut call_id, start, end, command, mut attributes, .. } = call;
            if let Some(body) = command {
                entries.push(Entry { place: start.place, body, attributes });
                continue;
            }
            if call_id.is_empty() || call_id.len() > LONGEST_ID {
                call_id = format!("call-{number}");
            }
            while !taken.insert(call_id.clone()) {
                call_id = format!("{call_id}#{number}");
            }
            if step.provenance == Provenance::Reported && step.arguments.is_none() {
                attributes.insert("input_status".into(), "unavailable".into());
            }
            let arguments = arguments(step.arguments.as_deref().map(value).unwrap_or_default());
            let body = Body::ToolCall { call_id: call_id.clone(), name: name.clone(), arguments };
            entries.push(Entry { place: start.place, body, attributes });
            entries.extend(end.map(|(end, step)| result(call_id, name, end, step)));
        }
        entries
    }
}

impl<'a> Call<'a> {
    fn new(step: &'a Step, start: Placed<'a>, end: Option<Placed<'a>>) -> Self {
        let data = fields(start.event);
        let id = data.text("tool_call_id").or_else(|| data.text("operation_id"));
        let mut attributes = report::attributes(start.event);
        if step.kind == StepKind::Agent {
            attributes.insert("kind".into(), "agent".into());
        }
        let given = step.arguments.as_deref().map_or("", |json| json.get());
        Self {
            step,
            id: id.unwrap_or_default().into(),
            signature: Signature::new(&step.name, given),
            start,
            end: end.map(|end| (end, step)),
            command: report::command(start.event),
            attributes,
        }
    }

    fn name(&self) -> &str {
        if self.step.name.is_empty() { "unknown" } else { &self.step.name }
    }

    fn lacks_start(&self) -> bool {
        !self.start.event.r#type.ends_with(".started") && self.step.arguments.is_none()
    }

    /// Ids repeat, so one counts only where there is nothing else to compare.
    fn has_id_of(&self, told: &Self) -> bool {
        let vague = told.command.is_some() || told.lacks_start();
        !self.id.is_empty() && self.id == told.id && (vague || self.resembles(told))
    }

    fn equals(&self, told: &Self) -> bool {
        self.signature == told.signature
    }

    fn resembles(&self, told: &Self) -> bool {
        let (seen, said) = (&self.signature, &told.signature);
        match self.step.provenance {
            Provenance::Inferred => seen.is_carried_out_by(said),
            _ => said.is_carried_out_by(seen),
        }
    }

    /// Takes a report of this call. The record stands, but a conversation does not always show a
    /// result or say whether it is an error, and there the agent knows better.
    fn absorb(&mut self, told: &Self, anchors: &mut Anchors) {
        anchors.insert(told.start.place, self.start.place);
        self.attributes.extend(told.attributes.clone());
        self.attributes.insert("reported_as".into(), told.name().into());
        let Some((end, step)) = told.end else { return };
        let place = self.end.map_or(self.start.place, |(own, _)| own.place);
        if self.end.is_some() {
            anchors.entry(end.place).or_insert(place);
        }
        if self.end.is_none_or(|(own, _)| fields(own.event).get("error_status").is_some()) {
            self.end = Some((Placed { place, ..end }, step));
        }
    }
}

/// Where a call ended whose last event does not name its first.
fn end_by_time<'a>(run: &'a RunDetail, step: &Step, start: Placed<'a>) -> Placed<'a> {
    let took = SignedDuration::from_micros((step.duration_ms.unwrap_or(0.0) * 1000.0) as i64);
    let at = step.started_at.checked_add(took).unwrap_or(step.started_at);
    let place = run.events.partition_point(|event| event.occurred_at < at);
    Placed { place: place.clamp(start.place, run.events.len() - 1), ..start }
}

fn result(call_id: String, name: String, end: Placed<'_>, step: &Step) -> Entry {
    let data = fields(end.event);
    let mut attributes = report::attributes(end.event);
    if let Some(unknown) = data.get("error_status") {
        attributes.extend(object([("error_status", value(unknown))]));
    }
    let body = Body::ToolResult {
        call_id,
        name,
        result: step.result.as_deref().map(value).unwrap_or_default(),
        is_error: step.status == StepStatus::Failed,
        status: data.text("status").map(Into::into),
        error: data.get("error").map(value).or_else(|| step.error.clone().map(Into::into)),
    };
    Entry { place: end.place, body, attributes }
}
