//! Results as events in the journal, written while the suite runs.

use jiff::Timestamp;
use pillion_journal::{Batch, Context, Error, Event, Journal, Scope, Source};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::agent::{Observation, Trial};
use crate::evidence::Body;

/// The source of its events.
pub(crate) const SOURCE: &str = "pillion-eval";

/// Stores events in batches, off the path of the trials.
pub struct Ledger {
    journal: Journal,
    project: String,
    queue: mpsc::Sender<Vec<Event>>,
    writer: JoinHandle<Result<(), Error>>,
}

impl Ledger {
    /// Files events under `project`.
    pub fn open(journal: &Journal, project: &str) -> Self {
        let (queue, queued) = mpsc::channel(Batch::MAX_EVENTS);
        let writer = tokio::spawn(write(journal.clone(), queued));
        Self { journal: journal.clone(), project: project.into(), queue, writer }
    }

    /// Adds an event that belongs to no run.
    pub async fn note(&self, kind: &str, data: Value) {
        self.send(vec![self.event("", kind, Timestamp::now(), &data)]).await;
    }

    /// Adds the `eval.trial` event of a trial, after the run itself if that happened elsewhere.
    pub(crate) async fn trial(&self, trial: &Trial<'_>, seen: &Observation, result: Value) {
        let mut events = Vec::new();
        // A Target may be a node that shares this journal, and then its tools must not count twice.
        let shared = async || {
            let run = self.journal.run(Some(&self.project), &trial.run, &Scope::All).await;
            matches!(run, Ok(Some(_)))
        };
        if !(seen.recorded || (seen.evidence.is_ok() && shared().await)) {
            events = self.run(trial, seen);
        }
        events.push(self.event(&trial.run, "eval.trial", Timestamp::now(), &result));
        self.send(events).await;
    }

    /// Waits until all is on disk. The error is the first that lost an event.
    pub async fn close(self) -> Result<(), Error> {
        drop(self.queue);
        self.writer.await.map_err(|why| Error::Store(why.to_string()))?
    }

    fn run(&self, trial: &Trial, seen: &Observation) -> Vec<Event> {
        let end = Timestamp::now();
        let start = end - seen.elapsed;
        let event = |kind, at, data| self.event(&trial.run, kind, at, &data);
        let mut events = vec![event("run.started", start, json!({"prompt": trial.case.prompt}))];
        let mut at = start;
        for evidence in seen.evidence.iter() {
            for said in &evidence.events {
                // The Target's clock is not ours, and its times need not rise.
                let offset = said.occurred_at.duration_since(evidence.started_at);
                at = start.checked_add(offset).unwrap_or(at).clamp(at, end);
                events.extend(match &said.body {
                    Body::ToolCall { call_id, name, arguments } => {
                        let data = json!({"operation_id": call_id, "tool": name, "arguments": arguments});
                        vec![event("tool.started", at, data)]
                    }
                    Body::ToolResult { call_id, name, result, is_error, error, .. } => {
                        let mut data = json!({"operation_id": call_id, "tool": name, "output": result});
                        if *is_error {
                            data["error"] = error.as_ref().unwrap_or(result).clone();
                        }
                        vec![event(if *is_error { "tool.failed" } else { "tool.completed" }, at, data)]
                    }
                    Body::CommandResult { command, exit_code, output, .. } => {
                        let id = &said.event_id;
                        let call = json!({"operation_id": id, "tool": "command", "arguments": {"command": command}});
                        let result = json!({"operation_id": id, "tool": "command", "output": output, "exit_code": exit_code});
                        vec![event("tool.started", at, call), event("tool.completed", at, result)]
                    }
                    _ => Vec::new(),
                });
            }
        }
        match &seen.answer {
            Ok(answer) => events.extend([
                event("agent.summary", end, json!({"answer": answer})),
                event("run.completed", end, json!({})),
            ]),
            Err(why) => events.push(event("run.failed", end, json!({"error": why}))),
        }
        events
    }

    fn event(&self, run: &str, kind: &str, occurred_at: Timestamp, data: &Value) -> Event {
        let source = Source { id: SOURCE.into(), integration: "eval".into(), ..Source::default() };
        let context =
            Context { project: self.project.clone(), run: run.into(), ..Context::default() };
        Event { context, occurred_at, data: to_raw_value(data).ok(), ..Event::new(source, kind) }
    }

    async fn send(&self, events: Vec<Event>) {
        // The writer ends early only by a panic, which `close` reports.
        self.queue.send(events).await.ok();
    }
}

async fn write(journal: Journal, mut queued: mpsc::Receiver<Vec<Event>>) -> Result<(), Error> {
    let (mut groups, mut result) = (Vec::new(), Ok(()));
    while queued.recv_many(&mut groups, Batch::MAX_EVENTS).await > 0 {
        let mut events = groups.drain(..).flatten().peekable();
        while events.peek().is_some() {
            let batch = events.by_ref().take(Batch::MAX_EVENTS).collect();
            let stored = journal.ingest(batch, &Scope::All).await.and_then(|ingested| {
                let refusal = ingested.results.into_iter().find_map(|result| result.error);
                refusal.map_or(Ok(()), |why| Err(Error::Store(why)))
            });
            result = result.and(stored);
        }
    }
    result
}
