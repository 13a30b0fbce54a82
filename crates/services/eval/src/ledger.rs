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
    project: String,
    queue: mpsc::Sender<Entry>,
    writer: JoinHandle<Result<(), Error>>,
}

/// An event, after those of its run.
struct Entry {
    run: Vec<Event>,
    /// A Target with evidence may be a node on this journal, and its tools must not count twice.
    may_be_recorded: bool,
    event: Event,
}

impl Ledger {
    /// Files events under `project`.
    pub fn open(journal: &Journal, project: &str) -> Self {
        let (queue, queued) = mpsc::channel(Batch::MAX_EVENTS);
        let writer = tokio::spawn(write(journal.clone(), queued));
        Self { project: project.into(), queue, writer }
    }

    /// Adds an event that belongs to no run.
    pub async fn note(&self, kind: &str, data: Value) {
        let event = self.event("", kind, Timestamp::now(), &data);
        self.send(Entry { run: Vec::new(), may_be_recorded: false, event }).await;
    }

    /// Adds the `eval.trial` event of a trial, after the run itself if that happened elsewhere.
    pub(crate) async fn trial(&self, trial: &Trial<'_>, seen: &Observation, result: Value) {
        let run = if seen.recorded { Vec::new() } else { self.run(trial, seen) };
        let event = self.event(&trial.run, "eval.trial", Timestamp::now(), &result);
        self.send(Entry { run, may_be_recorded: !seen.recorded && seen.evidence.is_ok(), event })
            .await;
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
        for (evidence, said) in
            seen.evidence.iter().flat_map(|all| all.events.iter().map(move |it| (all, it)))
        {
            // The Target's clock is not ours, and its times need not rise.
            let offset = said.occurred_at.duration_since(evidence.started_at);
            at = start.checked_add(offset).unwrap_or(at).clamp(at, end);
            let mut add = |kind, id: &str, tool: &str, mut data: Value| {
                (data["operation_id"], data["tool"]) = (id.into(), tool.into());
                events.push(event(kind, at, data));
            };
            match &said.body {
                Body::ToolCall { call_id, name, arguments } => {
                    add("tool.started", call_id, name, json!({"arguments": arguments}));
                }
                Body::ToolResult { call_id, name, result, is_error: true, error, .. } => {
                    let data = json!({"output": result, "error": error.as_ref().unwrap_or(result)});
                    add("tool.failed", call_id, name, data);
                }
                Body::ToolResult { call_id, name, result, .. } => {
                    add("tool.completed", call_id, name, json!({"output": result}));
                }
                Body::CommandResult { command, exit_code, output, .. } => {
                    let (id, end) =
                        (&said.event_id, json!({"output": output, "exit_code": exit_code}));
                    add("tool.started", id, "command", json!({"arguments": {"command": command}}));
                    add("tool.completed", id, "command", end);
                }
                _ => {}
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

    async fn send(&self, entry: Entry) {
        // The writer ends early only by a panic, which `close` reports.
        self.queue.send(entry).await.ok();
    }
}

async fn write(journal: Journal, mut queued: mpsc::Receiver<Entry>) -> Result<(), Error> {
    let (mut entries, mut result) = (Vec::new(), Ok(()));
    while queued.recv_many(&mut entries, Batch::MAX_EVENTS).await > 0 {
        let mut events = Vec::new();
        for Entry { mut run, may_be_recorded, event } in entries.drain(..) {
            let Context { project, run: id, .. } = &event.context;
            if may_be_recorded
                && matches!(journal.run(Some(project), id, &Scope::All).await, Ok(Some(_)))
            {
                run.clear();
            }
            events.extend(run.into_iter().chain([event]));
        }
        let mut events = events.into_iter().peekable();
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
