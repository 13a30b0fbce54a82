//! Follows a task as a stream. A reader is sent what has changed since it last read, so a slow one
//! holds up nobody, and costs no queue.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use pillion_edge::rpc::response;
use pillion_wire::Payload;
use tokio::sync::watch::Receiver;

use super::show::{Outcome, Shown, artifacts};
use crate::dialect::{Dialect, old_result};
use crate::tasks::{Task, Tasks};
use crate::types::{Artifact, Part, State, Status};

/// What one reader has been sent.
pub struct Follower {
    dialect: Dialect,
    /// Whether the stream ends when the task stops to wait, and not only when it is over.
    one_turn: bool,
    turns: usize,
    state: State,
    /// Bytes of this turn's deltas.
    sent: usize,
    artifacts: Vec<Artifact>,
    done: bool,
}

impl Follower {
    /// A reader of `task`, and its first frames.
    pub fn open(
        dialect: Dialect,
        task: &Task,
        history: Option<usize>,
        one_turn: bool,
    ) -> (Self, Vec<Payload>) {
        let (turns, state) = (task.turns, task.state());
        let mut reader =
            Self { dialect, one_turn, turns, state, sent: 0, artifacts: Vec::new(), done: false };
        let first = match dialect {
            Dialect::Contract if state.is_over() => {
                reader.state = State::Working;
                reader.changes(task)
            }
            Dialect::Contract => vec![reader.status(task, &task.status)],
            _ => {
                reader.artifacts.clone_from(&task.artifacts);
                vec![reader.write(&Outcome::Task(Shown::new(task, dialect, history)))]
            }
        };
        (reader, first)
    }

    /// `first` and all that follows, as answers to the request `id`.
    pub fn stream(
        self,
        first: Vec<Payload>,
        tasks: Arc<Tasks>,
        task: Receiver<Task>,
        id: Payload,
    ) -> impl Stream<Item = Vec<u8>> + Send + use<> {
        let rest = stream::unfold(Some((self, tasks, task)), |following| async {
            let (mut reader, tasks, mut task) = following.filter(|(reader, ..)| !reader.done)?;
            loop {
                let frames = reader.changes(&task.borrow_and_update());
                if !frames.is_empty() {
                    if reader.state.is_waiting() {
                        tasks.flush().await;
                    }
                    let frames: Vec<_> = frames.into_iter().map(Ok).collect();
                    return Some((frames, Some((reader, tasks, task))));
                }
                task = match tasks.news(task).await {
                    Ok(task) => task,
                    Err(fault) => return Some((vec![Err(fault)], None)),
                };
            }
        });
        let first = stream::iter(first).map(Ok);
        first.chain(rest.flat_map(stream::iter)).map(move |frame| response(&id, &frame))
    }

    fn changes(&mut self, task: &Task) -> Vec<Payload> {
        let mut frames = Vec::new();
        if task.turns != self.turns {
            (self.turns, self.state, self.sent) = (task.turns, State::Working, 0);
            let working = Status { state: State::Working, message: None, ..task.status };
            frames.push(self.status(task, &working));
        }
        if let Some(piece) = task.streamed.get(self.sent..).filter(|piece| !piece.is_empty())
            && self.dialect != Dialect::Contract
        {
            frames.push(self.piece(task, piece, false));
            self.sent = task.streamed.len();
        }
        if task.state() == self.state {
            return frames;
        }
        let answer = task.answer_id();
        let all = artifacts(task, self.dialect);
        for artifact in all.iter().filter(|artifact| !self.artifacts.contains(artifact)) {
            // Where the deltas were not the start of the answer, the whole of it replaces them.
            let begun = self.sent > 0 && task.as_streamed && artifact.artifact_id == answer;
            let text = artifact.parts.first().and_then(Part::as_text).filter(|_| begun);
            frames.push(match text.and_then(|text| text.get(self.sent..)) {
                Some(rest) => self.piece(task, rest, true),
                None => self.artifact(task, artifact, false, true),
            });
        }
        frames.push(self.status(task, &task.status));
        self.state = task.state();
        self.done = self.state.is_over() || (self.one_turn && self.state.is_waiting());
        if !self.done {
            self.artifacts = all.into_owned();
        }
        frames
    }

    fn piece(&self, task: &Task, text: &str, last: bool) -> Payload {
        let (artifact_id, parts) = (task.answer_id(), vec![Part::text(text)]);
        let piece = Artifact { artifact_id, parts, ..Artifact::default() };
        self.artifact(task, &piece, self.sent > 0, last)
    }

    fn artifact(
        &self,
        task: &Task,
        artifact: &Artifact,
        append: bool,
        last_chunk: bool,
    ) -> Payload {
        let (task_id, context_id) = (&task.id, &task.context);
        self.write(&Outcome::ArtifactUpdate { task_id, context_id, artifact, append, last_chunk })
    }

    fn status(&self, task: &Task, status: &Status) -> Payload {
        self.write(&Outcome::StatusUpdate { task_id: &task.id, context_id: &task.context, status })
    }

    fn write(&self, frame: &Outcome<'_>) -> Payload {
        self.dialect.write(frame, old_result)
    }
}
