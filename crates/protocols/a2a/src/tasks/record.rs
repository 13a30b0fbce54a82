//! Reads tasks from the journal: from the calls that are their turns, and the notes between those.

use pillion_journal::{
    Actor, Context, Error, Event, EventPage, EventQuery, Journal, RECORDER_SOURCE, RunStatus, Scope,
};
use pillion_wire::{Name, Payload, RunId, Text, Timestamp};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Task;
use crate::turn::Asked;
use crate::types::{Message, State};

const TYPES: &str = "agent.started,agent.completed,agent.failed,task.cancelled,task.failed";

/// The tasks of one agent in one project.
pub struct Record {
    pub journal: Journal,
    pub project: String,
    pub agent: Name,
}

/// One of a task's events, with its data read.
pub struct Entry {
    pub event: Event,
    data: Data,
}

/// Where a page ends, if another follows.
pub struct Next {
    pub cursor: String,
    pub at: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    agent: Text,
    message_id: Text,
    conversation_id: Text,
    input: Payload,
    output: Payload,
    streamed: Option<String>,
    error_type: Text,
    detail: String,
    cause: Option<Box<Map<String, Value>>>,
}

impl Record {
    pub async fn task(&self, id: &str) -> Result<Option<Task>, Error> {
        let mut task = None;
        let mut query = EventQuery { task: Some(id.into()), ..EventQuery::default() };
        loop {
            let (entries, next) = self.page(&query).await?;
            entries.into_iter().for_each(|entry| entry.apply(&mut task));
            let Some(next) = next else { return Ok(task) };
            query.cursor = Some(next.cursor);
        }
    }

    /// Whether `run` is still in the record.
    pub async fn has(&self, run: &RunId) -> Result<bool, Error> {
        let (project, run) = (Some(self.project.clone()), Some(run.to_string()));
        // What is learnt from a run names it too, and may arrive after it has been erased.
        let types = Some(format!("{TYPES},run.gap"));
        let query = EventQuery { project, run, types, limit: Some(1), ..EventQuery::default() };
        Ok(self.journal.events(query, &Scope::All).await?.count > 0)
    }

    /// Fails `task` if it was left working by a node that has died.
    pub async fn check_alive(&self, task: &mut Task) -> Result<(), Error> {
        if task.state() != State::Working {
            return Ok(());
        }
        let found = self.journal.run(Some(&self.project), &task.run, &Scope::All).await?;
        if found.is_some_and(|found| found.run.status == RunStatus::Failed && found.run.gaps) {
            let died = pillion_wire::Error::unavailable("the node that held this task has stopped");
            task.failed(&died, task.status.timestamp);
        }
        Ok(())
    }

    /// The task events among the next events that match `query`.
    pub async fn page(&self, query: &EventQuery) -> Result<(Vec<Entry>, Option<Next>), Error> {
        let query = EventQuery {
            project: Some(self.project.clone()),
            source_id: Some(RECORDER_SOURCE.into()),
            types: Some(TYPES.into()),
            limit: Some(500),
            ..query.clone()
        };
        let EventPage { events, next_cursor, .. } = self.journal.events(query, &Scope::All).await?;
        let last = events.last().filter(|_| !next_cursor.is_empty());
        let next = last.map(|last| Next { cursor: next_cursor, at: last.occurred_at });
        let read = |mut event: Event| {
            let data: Data = serde_json::from_str(event.data.take()?.get()).ok()?;
            (data.agent == *self.agent.text()).then_some(Entry { event, data })
        };
        let of_tasks = events.into_iter().filter(|event| !event.context.task.is_empty());
        Ok((of_tasks.filter_map(read).collect(), next))
    }

    /// Records an end of `task` that no call shows: a cancellation, or else `error`.
    pub async fn note_end(&self, task: &Task, error: Option<&str>) -> Result<(), Error> {
        let context = Context {
            project: self.project.clone(),
            task: task.id.to_string(),
            actor: Actor { id: task.owner.to_string(), ..Actor::default() },
            ..Context::default()
        };
        let mut data = json!({"agent": self.agent, "conversation_id": task.context});
        if let Some(error) = error {
            data["detail"] = error.into();
        }
        let kind = if error.is_some() { "task.failed" } else { "task.cancelled" };
        self.journal.note_task(kind, context, &data).await
    }
}

impl Entry {
    /// Whether it is the start of a task's first turn.
    pub fn opens(&self) -> bool {
        self.event.r#type == "agent.started" && self.event.context.run == self.event.context.task
    }

    pub fn size(&self) -> usize {
        self.data.input.len() + self.data.output.len()
    }

    /// Moves `task`, or makes it. Events must come in order.
    pub fn apply(self, task: &mut Option<Task>) {
        let Self { event: Event { context, r#type, occurred_at, .. }, data } = self;
        let Ok(id) = RunId::new(context.task) else { return };
        let named = data.conversation_id.clone();
        let task = task.get_or_insert_with(|| Task::new(id, named, context.actor.id.into()));
        if !task.state().is_over() {
            data.apply(&r#type, context.run, occurred_at, task);
        }
    }
}

impl Data {
    fn apply(self, kind: &str, run: String, at: Timestamp, task: &mut Task) {
        match kind {
            "agent.started" => {
                let Ok(run) = RunId::new(run) else { return };
                let mut asked: Asked = self.input.decode().unwrap_or_default();
                let (message_id, metadata) = (self.message_id, asked.metadata.take());
                let parts = asked.into_parts();
                task.size += self.input.len();
                task.begin(run, Message { message_id, parts, metadata, ..Message::default() }, at);
            }
            "agent.completed" => {
                task.streamed = self.streamed.unwrap_or_default();
                task.answered(&self.output, at);
            }
            _ if kind == "task.cancelled" || self.error_type == "cancelled" => task.cancelled(at),
            _ => {
                let mut error = pillion_wire::Error::unavailable(self.detail);
                error.cause = self.cause;
                task.failed(&error, at);
            }
        }
    }
}
