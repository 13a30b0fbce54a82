//! A recorded call as it is stored, and the events that it reads back as.

use std::borrow::Cow;

use pillion_bus::Link;
use pillion_wire::Text;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::event::{Actor, Context, Event, Provenance, SCHEMA, Source, timestamp};
use crate::json::{self, Fields, Json, Object};
use crate::runs::{StepKind, milliseconds};

/// A short call is one of these with both `begin` and `end`. A long one is two, with one each.
#[derive(Serialize, Deserialize)]
pub(crate) struct Call {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    pub project: Text,
    pub run: Text,
    /// Whether the run begins and ends with this call.
    pub root: bool,
    pub kind: StepKind,
    pub target: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<Text>,
    pub started: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begin: Option<Begin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Begin {
    pub input: Json,
    /// How the call was found to belong to its run.
    pub link: Link,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Text>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct End {
    pub at: i64,
    pub outcome: Outcome,
    /// The text of the deltas, joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streamed: Option<Json>,
    /// The frames that were not text, as an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames: Option<Json>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Completed(Json),
    /// With the payload of the error frame.
    Failed(Json),
    Cancelled,
}

/// The events of a call, in order.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    RunStarted,
    Started,
    Ended,
    Summary,
    RunEnded,
}

impl Call {
    /// Each event that this record holds, with its type and time.
    pub fn outline(&self) -> impl Iterator<Item = (Part, &'static str, i64)> {
        let [started, completed, failed] = match self.kind {
            StepKind::Tool => ["tool.started", "tool.completed", "tool.failed"],
            StepKind::Model => ["model.started", "model.completed", "model.failed"],
            StepKind::Agent => ["agent.started", "agent.completed", "agent.failed"],
        };
        let begin = self.begin.as_ref().map(|_| {
            let run = (Part::RunStarted, "run.started", self.started);
            [self.root.then_some(run), Some((Part::Started, started, self.started))]
        });
        let end = self.end.as_ref().map(|end| {
            let (step, run) = match end.outcome {
                Outcome::Completed(_) => (completed, "run.completed"),
                Outcome::Failed(_) => (failed, "run.failed"),
                Outcome::Cancelled => (failed, "run.cancelled"),
            };
            let answered = self.root && step == "agent.completed";
            [
                Some((Part::Ended, step, end.at)),
                answered.then_some((Part::Summary, "agent.summary", end.at)),
                self.root.then_some((Part::RunEnded, run, end.at)),
            ]
        });
        begin.into_iter().flatten().chain(end.into_iter().flatten()).flatten()
    }

    pub fn events(&self) -> Vec<Event> {
        let event = |(part, kind, at): (Part, &str, i64)| Event {
            schema: SCHEMA.into(),
            event_id: event_id(&self.id, part),
            occurred_at: timestamp(at),
            source: Source::recorder(),
            context: self.context(part),
            r#type: kind.into(),
            data: self.data(part).and_then(Object::finish),
            provenance: Provenance::Observed,
            ..Event::default()
        };
        self.outline().map(event).collect()
    }

    pub fn context(&self, part: Part) -> Context {
        let parent = match (part, &self.parent) {
            (Part::RunStarted, _) => None,
            (Part::Started, Some(parent)) => Some(event_id(parent, Part::Started)),
            (Part::Started, None) => self.root.then(|| event_id(&self.id, Part::RunStarted)),
            (Part::Ended, _) => Some(event_id(&self.id, Part::Started)),
            (Part::Summary | Part::RunEnded, _) => Some(event_id(&self.id, Part::RunStarted)),
        };
        let actor = self.actor.as_deref().unwrap_or_default().into();
        Context {
            project: self.project.to_string(),
            run: self.run.to_string(),
            task: String::new(),
            actor: Actor { id: actor, r#type: String::new() },
            parent_event_id: parent.unwrap_or_default(),
        }
    }

    /// An agent's task, or else the target's name.
    pub fn title(&self) -> String {
        let agent = self.begin.as_ref().filter(|_| self.kind == StepKind::Agent);
        let task = agent.and_then(|begin| Fields::of(Some(&begin.input)).text("text"));
        crate::runs::title(task.as_deref().unwrap_or(&self.target))
    }

    fn data(&self, part: Part) -> Option<Object> {
        let data = Object::default();
        let step = || {
            let data = Object::default().with("operation_id", &self.id);
            data.with(self.kind.name(), &self.target)
        };
        Some(match part {
            Part::RunStarted => {
                let agent = self.begin.as_ref().filter(|_| self.kind == StepKind::Agent);
                data.with("title", self.title())
                    .maybe("prompt", agent.map(|begin| words(&begin.input)))
                    .maybe("agent_id", agent.map(|_| &self.target))
                    .with("target", &self.target)
            }
            Part::Started => {
                let begin = self.begin.as_ref()?;
                let data = if self.kind == StepKind::Tool {
                    let digest = Sha256::digest(begin.input.get());
                    let hash: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
                    step().with("arguments", &begin.input).with("arguments_hash", hash)
                } else {
                    step().with("input", &begin.input)
                };
                data.with("link", begin.link)
                    .maybe("session_id", begin.session.as_ref())
                    .maybe("conversation_id", begin.conversation.as_ref())
                    .maybe("trace_id", begin.trace.as_ref())
            }
            Part::Ended => {
                let end = self.end.as_ref()?;
                let data = match &end.outcome {
                    Outcome::Completed(output) => step().with("output", output),
                    failure => failure.explain(step(), "detail"),
                };
                data.maybe("streamed", end.streamed.as_ref())
                    .maybe("frames", end.frames.as_ref())
                    .with("duration_ms", milliseconds(self.started, end.at))
            }
            Part::Summary => {
                let end = self.end.as_ref()?;
                let Outcome::Completed(output) = &end.outcome else { return None };
                let said = Fields::of(Some(output)).text("text");
                let answer = said.or_else(|| end.streamed.as_deref().map(json::display));
                data.with("answer", answer.unwrap_or_else(|| words(output)))
            }
            Part::RunEnded => {
                let end = self.end.as_ref()?;
                let data = end.outcome.explain(data, "error");
                data.with("duration_ms", milliseconds(self.started, end.at))
            }
        })
    }
}

impl Outcome {
    /// Adds what went wrong, if anything, with the message under `key`.
    fn explain(&self, data: Object, key: &str) -> Object {
        match self {
            Self::Completed(_) => data,
            Self::Failed(payload) => {
                let error = Fields::of(Some(payload));
                data.maybe("error_type", error.get("code"))
                    .with(key, error.text("message").unwrap_or_else(|| json::display(payload)))
                    .maybe("cause", error.get("cause"))
            }
            Self::Cancelled => {
                data.with("error_type", "cancelled").with(key, "the call was cancelled")
            }
        }
    }
}

fn event_id(call: &str, part: Part) -> String {
    let suffix = match part {
        Part::RunStarted => "run.started",
        Part::Started => "started",
        Part::Ended => "ended",
        Part::Summary => "summary",
        Part::RunEnded => "run.ended",
    };
    format!("{call}/{suffix}")
}

/// What an agent was asked or answered: its `text`, or else the whole payload.
fn words(payload: &RawValue) -> Cow<'_, str> {
    match payload.get() {
        "null" => Cow::Borrowed(""),
        _ => Fields::of(Some(payload)).text("text").unwrap_or_else(|| json::display(payload)),
    }
}
