//! A task, and what its turns do to it. A live call and a recorded one move it in the same way.

use pillion_wire::{Error, Payload, RunId, Text, Timestamp};
use serde_json::Value;

use crate::turn::Answered;
use crate::types::{Artifact, Message, Part, Role, State, Status};

#[derive(Clone)]
pub struct Task {
    pub id: Text,
    pub context: Text,
    pub owner: Text,
    pub status: Status,
    pub artifacts: Vec<Artifact>,
    pub history: Vec<Message>,
    /// How many turns have begun, and the run of the latest.
    pub turns: usize,
    pub run: RunId,
    /// Whether this process holds the turn under way.
    pub here: bool,
    /// The deltas of the turn under way.
    pub streamed: String,
    /// Whether the latest answer is one text that begins with its deltas.
    pub as_streamed: bool,
    /// Whether the agent gave its answer as a message.
    pub direct: bool,
    /// About how many bytes it holds.
    pub size: usize,
}

impl Task {
    /// A task before its first turn. It has the id of that turn's run.
    pub fn new(run: RunId, context: Text, owner: Text) -> Self {
        Self {
            id: run.text().clone(),
            context,
            owner,
            status: Status::default(),
            artifacts: Vec::new(),
            history: Vec::new(),
            turns: 0,
            run,
            here: false,
            streamed: String::new(),
            as_streamed: false,
            direct: false,
            size: 0,
        }
    }

    pub fn state(&self) -> State {
        self.status.state
    }

    /// The id of the artifact that holds the answer.
    pub fn answer_id(&self) -> Text {
        [&self.id, ".distillate"].concat().into()
    }

    pub fn answer(&self) -> Option<&Artifact> {
        let is_answer = |id: &str| id.strip_prefix(&*self.id) == Some(".distillate");
        self.artifacts.iter().find(|artifact| is_answer(&artifact.artifact_id))
    }

    pub fn begin(&mut self, run: RunId, message: Message, at: Timestamp) {
        self.history.extend(self.status.message.take().map(|question| *question));
        self.history.reserve_exact(1);
        self.history.push(self.message(Role::User, message));
        self.status = Status { state: State::Working, message: None, timestamp: at };
        (self.turns, self.run) = (self.turns + 1, run);
    }

    /// Ends the turn with the agent's last frame.
    pub fn answered(&mut self, last: &Payload, at: Timestamp) {
        let said = Answered::read(last, &self.streamed);
        let (state, mut parts) = (said.state(), said.parts);
        self.size += last.len() + self.streamed.len();
        self.direct = said.direct && self.turns == 1 && state == State::Completed;
        self.as_streamed = matches!(&parts[..], [only]
            if only.as_text().is_some_and(|text| text.starts_with(&self.streamed)));
        if state == State::Completed && !parts.is_empty() {
            let (artifact_id, parts) = (self.answer_id(), std::mem::take(&mut parts));
            self.artifacts.insert(0, Artifact { artifact_id, parts, ..Artifact::default() });
        }
        for (place, mut artifact) in said.artifacts.into_iter().enumerate() {
            if artifact.artifact_id.is_empty() {
                artifact.artifact_id = format!("{}.{}.{place}", self.id, self.turns).into();
            }
            self.artifacts.retain(|earlier| earlier.artifact_id != artifact.artifact_id);
            self.artifacts.push(artifact);
        }
        self.artifacts.retain(|artifact| !artifact.parts.is_empty());
        self.rest(state, parts, at);
    }

    pub fn failed(&mut self, error: &Error, at: Timestamp) {
        let outcome = error.cause.as_ref().and_then(|cause| cause.get("outcome"));
        match outcome.and_then(Value::as_str) {
            Some("refused") => self.rest(State::Rejected, vec![Part::text(&error.message)], at),
            _ if pillion_bus::is_cancellation(error) => self.cancelled(at),
            _ => self.rest(State::Failed, vec![Part::text(&error.message)], at),
        }
    }

    pub fn cancelled(&mut self, at: Timestamp) {
        self.rest(State::Canceled, Vec::new(), at);
    }

    /// What the agent says in the latest turn.
    pub fn reply(&self, parts: Vec<Part>) -> Message {
        let message_id = format!("{}.reply", self.run).into();
        self.message(Role::Agent, Message { message_id, parts, ..Message::default() })
    }

    fn rest(&mut self, state: State, said: Vec<Part>, at: Timestamp) {
        self.history.extend(self.status.message.take().map(|question| *question));
        let message = (!said.is_empty()).then(|| Box::new(self.reply(said)));
        self.status = Status { state, message, timestamp: at };
        (self.here, self.streamed) = (false, String::new());
    }

    fn message(&self, role: Role, message: Message) -> Message {
        let (task_id, context_id) = (Some(self.id.clone()), Some(self.context.clone()));
        Message { role: Some(role), task_id, context_id, ..message }
    }
}
