//! Folds records into a run's summary. It does no I/O, reads no clock and cannot fail.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::steps::failed;
use super::{Run, RunStatus, milliseconds, title};
use crate::call::{Call, Outcome};
use crate::conversation::{self, Conversation};
use crate::derive::Thread;
use crate::error::Result;
use crate::event::{Event, Provenance, nanos, timestamp};
use crate::list::{Filter, Position};
use crate::record::{Entry, Record};

/// How long a run with no open call may be silent before it counts as idle.
const IDLE_AFTER: Duration = Duration::from_secs(600);

/// How long an open call counts as running after its node last vouched for it.
pub(crate) const ALIVE_FOR: Duration = Duration::from_secs(15);

/// A run's summary, and what is needed to carry it on.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    pub run: Run,
    /// The time of the latest event.
    last: i64,
    /// When the latest record arrived.
    heard: i64,
    /// Whether an event has ended the run, as opposed to silence.
    ended: bool,
    /// Starts less ends, for model and tool calls. A client may report only one of the two.
    unpaired: [i64; 2],
    /// How many of the run's model and tool calls a client reported.
    #[serde(skip_serializing_if = "is_zero")]
    reported: i64,
    /// Recorded calls that have begun and not ended.
    #[serde(skip_serializing_if = "is_zero")]
    open: i64,
    /// When a node last said that one of them is still going.
    #[serde(skip_serializing_if = "is_zero")]
    vouched: i64,
    /// Whether a recorder has said that it lost a part of the run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    lost: bool,
    /// Whether a task's last model call failed. It stands as failed until it is tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped: Option<RunStatus>,
    /// How good the title is: 0 for a name, 1 for a side call's prompt, 2 for a task's, 3 for a
    /// root agent's or a reported one.
    #[serde(skip_serializing_if = "is_zero")]
    titled: i64,
    /// When the latest tool or agent was called on the bus, other than as the root.
    #[serde(skip_serializing_if = "is_zero")]
    called: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<Box<Conversation>>,
}

impl Tally {
    pub fn new(project: &str, id: &str) -> Self {
        let started_at = timestamp(i64::MAX);
        let aside = id.starts_with(crate::Extraction::RUN_PREFIX);
        let run =
            Run { project: project.into(), id: id.into(), started_at, aside, ..Run::default() };
        Self { run, last: i64::MIN, ..Self::default() }
    }

    /// What to store in place of `entry`, if that is not just the entry. `find` searches the log.
    pub fn follow(
        &mut self,
        entry: &Entry,
        find: impl Fn(Filter) -> Result<Vec<(Position, Event)>>,
    ) -> Result<Option<Vec<Entry>>> {
        let Self { run, called, conversation, .. } = self;
        if conversation::starts_one(&entry.record) {
            conversation.get_or_insert_default();
        }
        let Some(conversation) = conversation else { return Ok(None) };
        let bus = |since: i64| {
            if *called == 0 || *called < since {
                return Ok(Vec::new());
            }
            let found = find(Filter {
                projects: Some(vec![run.project.clone()]),
                run: Some(run.id.clone()),
                types: Some(vec!["tool.started".into(), "agent.started".into()]),
                since: Some(since),
                ..Filter::default()
            })?;
            let events = found.into_iter().map(|(_, event)| event);
            Ok(events.filter(|event| event.provenance == Provenance::Observed).collect())
        };
        let records = conversation.follow(entry, run, &bus)?;
        run.awaited_tools = conversation.awaited();
        Ok(records.map(|records| records.into_iter().map(Entry::new).collect()))
    }

    /// Takes in a record that arrived at `now`.
    pub fn apply(&mut self, record: &Record, now: i64) {
        let mut decides = self.run.provenance == Provenance::Reported;
        match record {
            Record::Event(event) => {
                self.read(event);
                decides |= event.provenance == Provenance::Observed;
            }
            Record::Call(call) => {
                if call.root && decides {
                    (self.run.provenance, self.ended) = (Provenance::Observed, false);
                }
                if call.begin.is_some() && (call.root || self.run.target.is_none()) {
                    self.run.target = Some(call.target.to_string());
                }
                self.entitle(call);
                self.read_turn(call);
                let opened = i64::from(call.begin.is_some()) - i64::from(call.end.is_some());
                self.open = (self.open + opened).max(0);
                if opened > 0 {
                    self.vouched = now;
                }
                decides = call.root;
            }
        }
        let calls = |run: &Run| (run.model_calls + run.tool_calls) as i64;
        let before = calls(&self.run);
        record.outline(|kind, at| self.count(kind, at, decides));
        if matches!(record, Record::Event(event) if event.provenance == Provenance::Reported) {
            self.reported += calls(&self.run) - before;
        }
        self.run.mixed = (1..calls(&self.run)).contains(&self.reported);
        self.heard = now;
        self.settle(now);
    }

    /// Notes that a node still holds one of the run's calls.
    pub fn vouch(&mut self, now: i64) {
        self.vouched = now;
        self.settle(now);
    }

    /// Whether the run is not running, and nothing has arrived for it since `time`.
    pub fn was_over_by(&self, time: i64) -> bool {
        self.run.status != RunStatus::Running && self.heard < time
    }

    /// When the summary will change if nothing more is heard.
    pub fn due(&self) -> Option<i64> {
        let after = |time: i64, wait: Duration| time.saturating_add(wait.as_nanos() as i64);
        let running = self.run.status == RunStatus::Running;
        if self.open > 0 && (running || !self.run.gaps) && self.vouched != 0 {
            return Some(after(self.vouched, ALIVE_FOR));
        }
        running.then(|| after(self.heard, IDLE_AFTER))
    }

    /// Works out what follows from the passing of time. A node that was only paused may come back,
    /// so later records undo it.
    pub fn settle(&mut self, now: i64) {
        let silent = |since: i64, wait: Duration| now - since >= wait.as_nanos() as i64;
        if silent(self.vouched, ALIVE_FOR) {
            self.vouched = 0;
        }
        let cut = self.open > 0 && self.vouched == 0;
        let run = &mut self.run;
        run.gaps = self.lost || cut;
        if !self.ended {
            run.status = if cut && run.provenance == Provenance::Observed {
                RunStatus::Failed
            } else if let Some(status) = self.stopped {
                status
            } else if (self.open == 0 || cut) && silent(self.heard, IDLE_AFTER) {
                RunStatus::Idle
            } else {
                RunStatus::Running
            };
            run.ended_at = (run.status != RunStatus::Running).then(|| timestamp(self.last));
        }
        run.duration_ms = run.ended_at.map(|end| milliseconds(nanos(run.started_at), nanos(end)));
    }

    fn count(&mut self, kind: &str, at: i64, decides: bool) {
        let run = &mut self.run;
        let time = timestamp(at);
        run.started_at = run.started_at.min(time);
        self.last = self.last.max(at);
        if let Some(status) = RunStatus::after(kind)
            && decides
            && !(self.ended && run.ended_at > Some(time))
        {
            (run.status, run.ended_at, self.ended) = (status, Some(time), true);
        }
        run.errors += u64::from(matches!(kind, "tool.failed" | "model.failed" | "agent.failed"));
        let (calls, unpaired, verb) = match kind.split_once('.') {
            Some(("model", verb)) => (&mut run.model_calls, &mut self.unpaired[0], verb),
            Some(("tool", verb)) => (&mut run.tool_calls, &mut self.unpaired[1], verb),
            _ => return,
        };
        let step = match verb {
            "started" => 1,
            "completed" | "failed" => -1,
            _ => return,
        };
        // A start or an end is a new call unless its other half has been counted.
        *calls += u64::from(*unpaired * step >= 0);
        *unpaired += step;
    }

    fn entitle(&mut self, call: &Call) {
        let rank = match &call.turn {
            _ if call.begin.is_none() => return,
            Some(turn) if turn.leads(false) && call.task().is_some() => {
                1 + i64::from(turn.has_tools)
            }
            None if call.root && call.task().is_some() => 3,
            _ => 0,
        };
        if rank > self.titled
            || self.run.title.is_empty()
            || (call.root && self.titled == 0)
            || rank == 3
        {
            (self.run.title, self.titled) = (call.title(), rank);
        }
    }

    fn read_turn(&mut self, call: &Call) {
        let Some(turn) = &call.turn else {
            if !call.root {
                self.called = self.called.max(call.started);
            }
            return;
        };
        self.run.aside |= call.root && turn.thread == Some(Thread::Aside);
        let request = call.begin.as_ref().and_then(|begin| begin.request.as_ref());
        self.lost |= request.is_some_and(|request| request.unread);
        if let Some(reply) = call.end.as_ref().and_then(|end| end.reply.as_ref()) {
            self.add_tokens(reply.tokens());
        }
        if turn.thread.is_some() && self.conversation.as_ref().is_some_and(|all| all.leads(turn)) {
            // A trace may go on after an answer.
            self.ended = false;
            self.stopped =
                call.end.as_ref().filter(|_| !call.root).and_then(|end| match end.outcome {
                    Outcome::Completed(_) => None,
                    Outcome::Failed(_) => Some(RunStatus::Failed),
                    Outcome::Cancelled => Some(RunStatus::Cancelled),
                });
        }
    }

    fn add_tokens(&mut self, tokens: [Option<u64>; 4]) {
        let Run { input_tokens, output_tokens, total_tokens, cached_tokens, .. } = &mut self.run;
        let sums = [input_tokens, output_tokens, total_tokens, cached_tokens];
        for (sum, more) in sums.into_iter().zip(tokens) {
            *sum = more.map(|more| more.saturating_add(sum.unwrap_or(0))).or(*sum);
        }
    }

    /// Takes what the summary needs from an event's data.
    fn read(&mut self, event: &Event) {
        let run = &mut self.run;
        match event.r#type.as_str() {
            "run.gap" if event.provenance == Provenance::Observed => self.lost = true,
            // The model call that follows gives the title.
            "run.started" if event.provenance == Provenance::Observed => {
                (run.provenance, self.ended) = (Provenance::Observed, false);
            }
            "run.started" if run.provenance == Provenance::Reported => {
                let data = event.fields();
                if let Some(task) = data.text("title").or_else(|| data.text("prompt")) {
                    (run.title, self.titled) = (title(&task), 3);
                }
                run.target = data.text("agent_id").map(|agent| title(&agent)).or(run.target.take());
            }
            // Most results have no exit code, and finding that out needs no parse.
            "tool.completed"
                if event.data.as_ref().is_some_and(|d| d.get().contains("exit_code")) =>
            {
                run.errors += u64::from(failed(&event.fields()));
            }
            "model.completed" => {
                let data = event.fields();
                let (input, output) = (data.count("input_tokens"), data.count("output_tokens"));
                let total = data.count("total_tokens").or_else(|| input?.checked_add(output?));
                self.add_tokens([input, output, total, data.count("cached_tokens")]);
            }
            _ => {}
        }
    }
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

#[cfg(test)]
mod tests {
    use pillion_bus::{Bus, Target};
    use pillion_wire::{Error, Payload};

    use super::*;
    use crate::{Journal, RunDetail, Scope, Source, StepStatus};

    /// The newest run, once nothing has been heard for `wait`.
    async fn after(journal: &Journal, wait: Duration) -> RunDetail {
        journal.flush().await.unwrap();
        journal.store.expire_runs(wait).await.unwrap();
        journal.run(None, "last", &Scope::All).await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn call_that_nobody_vouches_for_is_cut_until_its_node_returns() {
        let journal = Journal::in_memory().await.unwrap();
        let bus = Bus::builder().recorder(journal.recorder("shop")).memory();
        let hang = |_| std::future::pending::<std::result::Result<Payload, Error>>();
        let _served = bus.serve(Target::tool("hang").unwrap(), hang).await.unwrap();
        let _frames = bus.stream("hang", Payload::default()).await.unwrap();

        let RunDetail { run, steps, .. } = after(&journal, ALIVE_FOR).await;
        assert_eq!(
            (run.status, run.gaps, steps[0].status),
            (RunStatus::Failed, true, StepStatus::Unknown)
        );
        journal.store.vouch(vec![("shop".into(), run.id.into())]).await.unwrap();
        let run = after(&journal, Duration::ZERO).await.run;
        assert_eq!((run.status, run.gaps, run.ended_at), (RunStatus::Running, false, None));
    }

    /// There are enough events here for the index to be saved between sending and resending.
    #[tokio::test]
    async fn silent_run_goes_idle_and_wakes() {
        let journal = Journal::in_memory().await.unwrap();
        let mut sent = Vec::new();
        for round in 1..=5 {
            let source = Source { id: "bot".into(), integration: "py".into(), ..Source::default() };
            let mut events: Vec<_> = (0..40).map(|_| Event::new(source.clone(), "note")).collect();
            events.iter_mut().for_each(|event| event.context.run = "r".into());
            sent.push(events);
            let mut accepted = 0;
            for batch in sent.clone() {
                accepted += journal.ingest(batch, &Scope::All).await.unwrap().accepted;
            }
            assert_eq!(accepted, 40);
            assert_eq!(after(&journal, IDLE_AFTER / 2).await.run.status, RunStatus::Running);
            let RunDetail { run, events, .. } = after(&journal, IDLE_AFTER).await;
            assert_eq!((run.status, run.gaps, events.len()), (RunStatus::Idle, false, round * 40));
            assert_eq!(run.ended_at, events.last().map(|event| event.occurred_at));
        }
    }
}
