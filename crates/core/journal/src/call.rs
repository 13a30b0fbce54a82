//! A recorded call as it is stored, and the events that it reads back as.

use std::borrow::Cow;

use pillion_bus::Link;
use pillion_wire::Text;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::conversation::model::{Reply, Request, Turn};
use crate::event::{Actor, Context, Event, Provenance, SCHEMA, Source, timestamp};
use crate::json::{self, Fields, Json, Object};
use crate::runs::{StepKind, milliseconds};

/// A short call is one of these with both `begin` and `end`. A long one is two, with one each.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    pub project: Text,
    pub run: Text,
    /// The task that the call is a turn of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Text>,
    /// Whether the run begins with this call. It ends with it too, unless a model asks for tools.
    pub root: bool,
    pub kind: StepKind,
    pub target: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<Text>,
    pub started: i64,
    /// Set on a model call that a deriver has read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begin: Option<Begin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Begin {
    /// Null where there is a `request`.
    pub input: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<Request>>,
    /// How the call was found to belong to its run.
    pub link: Link,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Text>,
    /// The caller's id for the message that began a task's turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Text>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct End {
    pub at: i64,
    pub outcome: Outcome,
    /// The text of the deltas, joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streamed: Option<Json>,
    /// The frames that were not text, as an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<Box<Reply>>,
    /// On a root call, the last thing that a model answered within it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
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
            let asks = end.reply.as_ref().is_some_and(|reply| !reply.tool_calls.is_empty());
            let ends_run = self.root && !(asks && step == completed);
            let answers = match &end.outcome {
                Outcome::Completed(_) if end.reply.is_some() => true,
                Outcome::Completed(output) if self.kind == StepKind::Agent => {
                    output.get() != "null" || end.streamed.is_some() || end.answer.is_some()
                }
                _ => false,
            };
            [
                Some((Part::Ended, step, end.at)),
                (ends_run && answers).then_some((Part::Summary, "agent.summary", end.at)),
                ends_run.then_some((Part::RunEnded, run, end.at)),
            ]
        });
        begin.into_iter().flatten().chain(end.into_iter().flatten()).flatten()
    }

    pub fn events(&self) -> Vec<Event> {
        self.outline().map(|(part, kind, at)| self.event(part, kind, at)).collect()
    }

    pub fn event(&self, part: Part, kind: &str, at: i64) -> Event {
        Event {
            schema: SCHEMA.into(),
            event_id: event_id(&self.id, part),
            occurred_at: timestamp(at),
            source: Source::recorder(),
            context: self.context(part),
            r#type: kind.into(),
            data: self.data(part).and_then(Object::finish),
            provenance: Provenance::Observed,
            ..Event::default()
        }
    }

    pub fn context(&self, part: Part) -> Context {
        let parent = match (part, &self.parent) {
            (Part::RunStarted, _) => None,
            (Part::Started, Some(parent)) => Some(event_id(parent, Part::Started)),
            (Part::Started, None) => self.root.then(|| event_id(&self.id, Part::RunStarted)),
            (Part::Ended, _) => Some(event_id(&self.id, Part::Started)),
            (Part::Summary | Part::RunEnded, _) if self.root => {
                Some(event_id(&self.id, Part::RunStarted))
            }
            (Part::Summary | Part::RunEnded, _) => Some(event_id(&self.id, Part::Ended)),
        };
        let actor = self.actor.as_deref().unwrap_or_default().into();
        Context {
            project: self.project.to_string(),
            run: self.run.to_string(),
            task: self.task_id.as_deref().unwrap_or_default().into(),
            actor: Actor { id: actor, r#type: String::new() },
            parent_event_id: parent.unwrap_or_default(),
        }
    }

    /// What an agent or a model was asked to do.
    pub fn task(&self) -> Option<Cow<'_, str>> {
        match &self.begin.as_ref()?.request {
            Some(request) => request.prompt.as_deref().map(Cow::Borrowed),
            None => self.agent_input("text"),
        }
    }

    /// The task, or else a wrapped program's command, or else the target's name.
    pub fn title(&self) -> String {
        let task = self.task().or_else(|| self.agent_input("command"));
        crate::runs::title(task.as_deref().unwrap_or(&self.target))
    }

    fn agent_input(&self, key: &str) -> Option<Cow<'_, str>> {
        let begin = self.begin.as_ref().filter(|_| self.kind == StepKind::Agent)?;
        Fields::of(Some(&begin.input)).text(key)
    }

    fn data(&self, part: Part) -> Option<Object> {
        let data = Object::default();
        let step = || {
            let data = Object::default().with("operation_id", &self.id);
            match &self.turn {
                Some(turn) => turn.describe(data, &self.target),
                None => data.with(self.kind.name(), &self.target),
            }
        };
        Some(match part {
            Part::RunStarted => {
                let agent = self.begin.as_ref().filter(|_| self.kind == StepKind::Agent);
                let input = agent.filter(|_| self.agent_input("command").is_none());
                data.with("title", self.title())
                    .maybe("prompt", self.task().or_else(|| Some(words(&input?.input))))
                    .maybe("agent_id", agent.map(|_| &self.target))
                    .with("target", &self.target)
            }
            Part::Started => {
                let begin = self.begin.as_ref()?;
                let data = match &begin.request {
                    Some(request) => request.describe(step()),
                    None if self.kind == StepKind::Tool => describe_arguments(step(), &begin.input),
                    None => step().with("input", &begin.input),
                };
                data.with("link", begin.link)
                    .maybe("session_id", begin.session.as_ref())
                    .maybe("conversation_id", begin.conversation.as_ref())
                    .maybe("trace_id", begin.trace.as_ref())
                    .maybe("message_id", begin.message.as_ref())
            }
            Part::Ended => {
                let end = self.end.as_ref()?;
                let data = match (&end.outcome, &end.reply) {
                    (outcome, Some(reply)) => outcome.explain(reply.describe(step()), "detail"),
                    (Outcome::Completed(output), None) => step().with("output", output),
                    (failure, None) => failure.explain(step(), "detail"),
                };
                data.maybe("streamed", end.streamed.as_ref())
                    .maybe("frames", end.frames.as_ref())
                    .with("duration_ms", milliseconds(self.started, end.at))
            }
            Part::Summary => {
                let end = self.end.as_ref()?;
                let Outcome::Completed(output) = &end.outcome else { return None };
                let said = Fields::of(Some(output)).text("text");
                let said = said.or_else(|| end.streamed.as_deref().map(json::display));
                let by_model =
                    end.reply.as_ref().map(|reply| &reply.content).or(end.answer.as_ref());
                let answer = said.or(by_model.filter(|_| output.get() == "null").map(Into::into));
                data.with("answer", answer.unwrap_or_else(|| words(output)))
            }
            Part::RunEnded => {
                let end = self.end.as_ref()?;
                let data = end.outcome.explain(data, "error");
                data.maybe("turns", self.turn.as_ref().map(|turn| turn.number))
                    .with("duration_ms", milliseconds(self.started, end.at))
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

pub(crate) fn describe_arguments(data: Object, arguments: &RawValue) -> Object {
    let digest = Sha256::digest(arguments.get());
    let hash: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    data.with("arguments", arguments).with("arguments_hash", hash)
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
