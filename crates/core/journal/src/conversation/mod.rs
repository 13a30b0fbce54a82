//! What a run's model calls mean for it: which tools ran, and when its task is done.
//!
//! This is worked out as records enter the store, because only there do the calls of all processes
//! meet. A tool that a model asks for is held back until its result is seen or the run ends, since
//! until then it may yet cross the bus, and that record is the better one.

pub(crate) mod model;
pub(crate) mod tools;

use serde::{Deserialize, Serialize};

use self::model::{Reply, Turn};
use self::tools::{Ask, Signature, same_tool};
use crate::call::{Call, Outcome, Part};
use crate::derive::{Thread, ToolResult};
use crate::error::Result;
use crate::event::{Event, Provenance, nanos};
use crate::json::Object;
use crate::record::{Entry, Record};
use crate::runs::{Run, RunStatus, StepKind, milliseconds};

/// The most tool calls of one run that are held back. Older ones are recorded with no result.
const MAX_ASKS: usize = 512;

/// How many results are known again when a request is repeated, beyond those of the last round.
const MAX_ANSWERED: usize = 64;

/// Gives the recorded `tool.started` events of the run from a time on.
pub(crate) type BusTools<'a> = &'a dyn Fn(i64) -> Result<Vec<Event>>;

/// The part of a run's tally that follows its conversations.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Conversation {
    /// Whether a call has offered tools. From then on, one that offers none is a side call.
    has_tools: bool,
    /// The turn of each model call that has begun and not ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    turns: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    asks: Vec<Ask>,
    /// Marks of the latest results.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    answered: Vec<u32>,
    /// The bus calls that an ask has been matched to, with their times.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    claimed: Vec<(String, i64)>,
    /// The last final reply, until the program that the run stands for ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<String>,
}

impl Conversation {
    /// The records to store in place of `entry`, if it is not to be stored alone and as it is.
    /// `run` is the summary before it.
    pub fn follow(
        &mut self,
        entry: &Entry,
        run: &Run,
        bus: BusTools<'_>,
    ) -> Result<Option<Vec<Record>>> {
        let mut events = Vec::new();
        let (record, after) = match &entry.record {
            Record::Call(call @ Call { turn: Some(turn), .. }) => {
                self.has_tools |= turn.has_tools && turn.thread != Some(Thread::Aside);
                let number = self.number(call, run);
                if turn.thread.is_some() && !call.root && run.provenance == Provenance::Reported {
                    events.push(call.event(Part::RunStarted, "run.started", call.started));
                }
                self.take_results(call, &entry.results, bus, &mut events)?;
                let after = self.take_reply(call, turn, run, bus, &mut events)?;
                if events.is_empty() && after.is_empty() && number == turn.number {
                    return Ok(None);
                }
                let turn = Some(Turn { number, ..turn.clone() });
                (Record::Call(Call { turn, ..call.clone() }), after)
            }
            Record::Call(call @ Call { root: true, end: Some(_), .. }) => {
                self.give_up(0, bus, &mut events)?;
                let mut call = call.clone();
                if let Some(end) = &mut call.end {
                    end.answer = self.answer.take();
                }
                (Record::Call(call), Vec::new())
            }
            Record::Event(event) if RunStatus::after(&event.r#type).is_some() => {
                // A client's word does not end a run whose end Pillion will see.
                if event.provenance == Provenance::Reported && run.provenance != event.provenance {
                    return Ok(None);
                }
                self.give_up(0, bus, &mut events)?;
                (Record::Event(event.clone()), Vec::new())
            }
            _ => return Ok(None),
        };
        let [before, after] = [events, after].map(|events| events.into_iter().map(Record::Event));
        Ok(Some(before.chain([record]).chain(after).collect()))
    }

    /// Whether a call speaks for the run's task.
    pub fn leads(&self, turn: &Turn) -> bool {
        turn.leads(self.has_tools)
    }

    /// The tools whose results have not been seen.
    pub fn awaited(&self) -> Vec<String> {
        self.asks.iter().map(|ask| ask.call.name.clone()).collect()
    }

    fn number(&mut self, call: &Call, run: &Run) -> u64 {
        let known = self.turns.extract_if(.., |(id, _)| *id == call.id).next();
        let number = known.map_or(run.model_calls + 1, |(_, number)| number);
        if call.end.is_none() {
            self.turns.push((call.id.clone(), number));
        }
        number
    }

    fn take_results(
        &mut self,
        call: &Call,
        results: &[ToolResult],
        bus: BusTools<'_>,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        let (mut done, mut marks) = (Vec::new(), Vec::new());
        let mut signatures: Vec<_> = self.asks.iter().map(Ask::signature).collect();
        for (place, result) in results.iter().enumerate() {
            let seen = tools::redacted(&result.call);
            let mark = tools::mark(&seen, result.reply_id.as_deref());
            let (named, new) = (!seen.name.is_empty(), !self.answered.contains(&mark));
            let signature = named.then(|| Signature::of(&seen));
            let find = |test: &dyn Fn(usize) -> bool| (0..self.asks.len()).position(test);
            let asked = |at: usize| &self.asks[at].call;
            let same_id = |at| asked(at).id == seen.id;
            let same_call = |at: usize| signature.as_ref() == Some(&signatures[at]);
            // A client may edit the arguments, or give ids of its own.
            let loosely = new && (result.latest || !named);
            let found = find(&|at| *asked(at) == seen)
                .or_else(|| find(&|at| same_id(at) && same_call(at)))
                .or_else(|| {
                    find(&|at| loosely && same_id(at) && (!named || asked(at).name == seen.name))
                })
                .or_else(|| find(&|at| loosely && same_call(at)));
            let mut ask = match found {
                Some(found) => {
                    signatures.remove(found);
                    self.asks.remove(found)
                }
                None if new && named && result.latest => {
                    Ask::new(call, format!("r{place}"), seen.clone(), i64::MIN, call.started)
                }
                None => continue,
            };
            if named {
                ask.call.arguments = seen.arguments;
            }
            marks.push(mark);
            done.push((ask, Some(result)));
        }
        let forgotten = self.answered.len().saturating_sub(MAX_ANSWERED);
        if !marks.is_empty() {
            self.answered.drain(..forgotten);
            self.answered.append(&mut marks);
        }
        self.record(done, call.started, bus, events)
    }

    /// Gives the events that follow the call's own.
    fn take_reply(
        &mut self,
        call: &Call,
        turn: &Turn,
        run: &Run,
        bus: BusTools<'_>,
        events: &mut Vec<Event>,
    ) -> Result<Vec<Event>> {
        let Some(end) = &call.end else { return Ok(Vec::new()) };
        let (Outcome::Completed(_), Some(Reply { content, tool_calls, .. })) =
            (&end.outcome, end.reply.as_deref())
        else {
            return Ok(Vec::new());
        };
        let ask = |(place, tool): (usize, &crate::derive::ToolCall)| {
            Ask::new(call, place.to_string(), tool.clone(), call.started, end.at)
        };
        self.asks.extend(tool_calls.iter().enumerate().map(ask));
        self.give_up(MAX_ASKS, bus, events)?;
        if call.root || !tool_calls.is_empty() || !self.leads(turn) {
            return Ok(Vec::new());
        }
        if turn.thread.is_none() {
            self.answer = Some(content.clone());
            return Ok(Vec::new());
        }
        self.give_up(0, bus, events)?;
        let data =
            Object::default().with("turns", run.model_calls + u64::from(call.begin.is_some()));
        let started = call.started.min(nanos(run.started_at));
        let data = data.with("duration_ms", milliseconds(started, end.at)).finish();
        let ended = Event { data, ..call.event(Part::RunEnded, "run.completed", end.at) };
        Ok(vec![call.event(Part::Summary, "agent.summary", end.at), ended])
    }

    /// Records all but the last `keep` asks as begun, with no result.
    fn give_up(&mut self, keep: usize, bus: BusTools<'_>, events: &mut Vec<Event>) -> Result<()> {
        let oldest = self.asks.drain(..self.asks.len().saturating_sub(keep));
        let unanswered = oldest.map(|ask| (ask, None)).collect();
        self.record(unanswered, 0, bus, events)
    }

    /// Makes the events of those `calls` that did not cross the bus. Their results came `at`.
    fn record(
        &mut self,
        mut calls: Vec<(Ask, Option<&ToolResult>)>,
        at: i64,
        bus: BusTools<'_>,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        let Some(since) = calls.iter().map(|(ask, _)| ask.since).min() else { return Ok(()) };
        let crossed = bus(since)?;
        let crossed: Vec<_> =
            crossed.iter().map(|event| (event, Signature::started(event))).collect();
        for exactly in [true, false] {
            calls.retain(|(ask, _)| {
                let asked = (!crossed.is_empty()).then(|| ask.signature());
                let same = crossed.iter().find(|(event, made)| {
                    nanos(event.occurred_at) >= ask.since
                        && asked.as_ref().is_some_and(|asked| same_tool(asked, made, exactly))
                        && !self.claimed.iter().any(|(id, _)| *id == event.event_id)
                });
                let claim =
                    same.map(|(event, _)| (event.event_id.clone(), nanos(event.occurred_at)));
                self.claimed.extend(claim);
                same.is_none()
            });
        }
        let needed = self.asks.iter().map(|ask| ask.since).min().unwrap_or(i64::MAX);
        self.claimed.retain(|(_, at)| *at >= needed);
        for (ask, result) in calls {
            events.extend(ask.events("conversation", result.map(|result| (result, at))));
        }
        Ok(())
    }
}

/// Whether `record` can matter to a run in which no model has been called yet.
pub(crate) fn starts_one(record: &Record) -> bool {
    matches!(record, Record::Call(Call { kind: StepKind::Model, turn: Some(_), .. }))
}
