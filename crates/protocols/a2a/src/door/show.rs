//! What a caller is shown of a task.

use std::borrow::Cow;

use pillion_wire::Text;
use serde::Serialize;

use crate::dialect::Dialect;
use crate::tasks::Task;
use crate::types::{Artifact, Message, Part, State, Status, text_of};

/// A result, or a frame of a stream.
#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Outcome<'a> {
    Task(Shown<'a>),
    Message(Message),
    StatusUpdate {
        task_id: &'a Text,
        context_id: &'a Text,
        status: &'a Status,
    },
    ArtifactUpdate {
        task_id: &'a Text,
        context_id: &'a Text,
        artifact: &'a Artifact,
        append: bool,
        last_chunk: bool,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown<'a> {
    id: &'a Text,
    context_id: &'a Text,
    status: &'a Status,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    artifacts: Cow<'a, [Artifact]>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    history: &'a [Message],
}

impl<'a> Outcome<'a> {
    /// The answer to a caller who has waited for `task`.
    pub fn of(task: &'a Task, dialect: Dialect, history: Option<usize>) -> Self {
        match task.answer() {
            Some(answer) if task.direct && dialect != Dialect::Contract => {
                Self::Message(Message { task_id: None, ..task.reply(answer.parts.clone()) })
            }
            _ => Self::Task(Shown::new(task, dialect, history)),
        }
    }
}

impl<'a> Shown<'a> {
    /// `task` with the last `history` of its messages, or all.
    pub fn new(task: &'a Task, dialect: Dialect, history: Option<usize>) -> Self {
        let kept = if dialect == Dialect::Contract { 0 } else { history.unwrap_or(usize::MAX) };
        Self {
            id: &task.id,
            context_id: &task.context,
            status: &task.status,
            artifacts: artifacts(task, dialect),
            history: &task.history[task.history.len().saturating_sub(kept)..],
        }
    }

    pub fn without_artifacts(self) -> Self {
        Self { artifacts: Cow::default(), ..self }
    }
}

/// The contract allows one artifact of one text, and only on a task that has completed.
pub fn artifacts(task: &Task, dialect: Dialect) -> Cow<'_, [Artifact]> {
    if dialect != Dialect::Contract {
        return Cow::Borrowed(&task.artifacts);
    }
    if task.state() != State::Completed {
        return Cow::default();
    }
    let source = task.answer().map_or(&task.artifacts[..], std::slice::from_ref);
    let parts = vec![Part::text(text_of(source.iter().flat_map(|artifact| &artifact.parts)))];
    vec![Artifact { artifact_id: task.answer_id(), parts, ..Artifact::default() }].into()
}
