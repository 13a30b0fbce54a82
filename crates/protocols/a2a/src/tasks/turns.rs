//! Turns a message into a call of the agent, and that call's frames into changes of the task.

use std::sync::Arc;

use futures_util::FutureExt;
use pillion_bus::{Frames, Intake, Link, Request};
use pillion_edge::agent::ANSWER_LIMIT;
use pillion_edge::auth::Caller;
use pillion_edge::rpc::Fault;
use pillion_journal::TaskTurn;
use pillion_wire::{Error, Payload, RunId, Text, Timestamp, Uuid, event_type};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::task::coop;

use super::{Held, Task, Tasks};
use crate::faults::{UNSUPPORTED, internal, invalid};
use crate::turn::{self, Asked, MESSAGE_KEY, TASK_KEY};
use crate::types::{Message, Role, text_of};

/// Each turn hands the agent all before it, so a task cannot go on for ever.
const MAX_TURNS: usize = 100;
const HISTORY_LIMIT: usize = 4 << 20;

/// A message that has been checked.
pub struct Sent {
    pub message: Message,
    /// All that a reader of text can be told of it.
    pub text: String,
    /// The call's context, from the headers.
    pub request: Request,
}

impl Tasks {
    /// Starts a task, or the next turn of one. The turn goes on if the caller leaves. With the task
    /// comes a copy of it from before the agent has said anything, if `opening` asks for one.
    pub async fn send(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        sent: Sent,
        opening: bool,
    ) -> Result<(Held, Option<Task>), Fault> {
        let run = RunId::from_trace(Uuid::new_v7(uuid::Timestamp::now(uuid::NoContext)).as_u128());
        let Some(id) = sent.message.task_id.clone() else {
            let context = sent.message.context_id.clone();
            let context = context.unwrap_or_else(|| ["ctx-", &run].concat().into());
            let task = Task::new(run.clone(), context, caller.subject.clone());
            return self.begin(caller, None, task, run, sent, opening);
        };
        // First of all, so that nobody can hold up a task that is not theirs.
        self.get(caller, &id).await?;
        let Some(claim) = self.claim(&id).await? else {
            return Err(Fault::new(UNSUPPORTED, "the task is already taking another message"));
        };
        let begun = self.get(caller, &id).await.and_then(|held| {
            let task = held.borrow().clone();
            check_follow_up(&task, &sent.message)?;
            self.begin(caller, Some(held), task, run, sent, opening)
        });
        claim.release().await;
        begun
    }

    /// `held` changes only if the bus does not refuse the call outright, as it does in a drain.
    fn begin(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        held: Option<Held>,
        mut task: Task,
        run: RunId,
        sent: Sent,
        opening: bool,
    ) -> Result<(Held, Option<Task>), Fault> {
        let (request, message) = request(&task, &run, sent);
        let size = request.envelope.payload.len();
        let room = self.room.take(caller, size);
        let room =
            room.map_err(|_| internal("too much work is under way: send this again later"))?;
        task.size += size;
        task.begin(run, message, Timestamp::now());
        task.here = true;

        let tasks = self.clone();
        let mut admission = async move { tasks.bus.call(&tasks.agent, request).await }.boxed();
        let admitted = coop::unconstrained(&mut admission).now_or_never();
        let admitted = admitted.transpose().map_err(|error| internal(error.message))?;
        // A task that has to wait is accepted all the same, so a later drain must let it through.
        let gate = self.bus.gate();
        let accepted = admitted.is_none() && gate.intake() != Intake::Draining;
        let ticket = accepted.then(|| gate.hold(task.run.clone()));

        let (id, opening) = (task.id.clone(), opening.then(|| task.clone()));
        let held = match held {
            Some(held) => {
                held.send_replace(task);
                held
            }
            None => Held::new(task),
        };
        self.recent.lock().keep(id, held.clone());
        let (tasks, task) = (self.clone(), held.clone());
        let frames = admitted.map(|call| call.stream());
        tokio::spawn(async move {
            let frames = match frames {
                Some(frames) => Ok(frames),
                None => admission.await.map(|call| call.stream()),
            };
            drop(ticket);
            match frames {
                Ok(frames) => follow(frames, &task).await,
                Err(error) => Box::pin(tasks.refused(&task, &error)).await,
            }
            drop(room);
            tasks.recent.lock().rested(&task);
        });
        Ok((held, opening))
    }

    /// Ends a task whose call waited at the gate and never began, so that the recorder saw nothing.
    async fn refused(&self, task: &Held, error: &Error) {
        if let Some(record) = &self.record {
            let failure = (!pillion_bus::is_cancellation(error)).then_some(&*error.message);
            let copy = task.borrow().clone();
            if let Err(error) = record.note_end(&copy, failure).await {
                tracing::warn!(%error, "cannot record the end of the task {}", copy.id);
            }
        }
        task.send_modify(|task| task.failed(error, Timestamp::now()));
    }
}

async fn follow(mut frames: Frames, task: &Held) {
    while let Some(frame) = frames.next().await {
        if frame.is_final {
            let at = Timestamp::now();
            return task.send_modify(|task| match frame.error() {
                Some(error) => task.failed(&error, at),
                None => task.answered(&frame.payload, at),
            });
        }
        if frame.event_type == event_type::DELTA
            && let Some(piece) = turn::delta(&frame.payload)
        {
            if task.borrow().streamed.len() + piece.len() > ANSWER_LIMIT {
                let error = Error::unavailable(format!("the answer is over {ANSWER_LIMIT} bytes"));
                return task.send_modify(|task| task.failed(&error, Timestamp::now()));
            }
            task.send_modify(|task| task.streamed += &piece);
        }
    }
    task.send_modify(|task| task.cancelled(Timestamp::now()));
}

fn check_follow_up(task: &Task, message: &Message) -> Result<(), Fault> {
    if message.context_id.as_ref().is_some_and(|context| *context != task.context) {
        return Err(invalid(format!("the task belongs to the context {}", task.context)));
    }
    let history: usize = earlier(task).map(|said| text_of(said.parts.iter()).len()).sum();
    let why = match task.state() {
        state if state.is_over() => "the task is over: leave out `taskId` to start another".into(),
        state if !state.is_waiting() => "the task is working, and has asked for no input".into(),
        _ if task.turns >= MAX_TURNS => format!("a task takes at most {MAX_TURNS} messages"),
        _ if history > HISTORY_LIMIT => format!("the task's history is over {HISTORY_LIMIT} bytes"),
        _ => return Ok(()),
    };
    Err(Fault::new(UNSUPPORTED, why))
}

fn earlier(task: &Task) -> impl Iterator<Item = &Message> {
    task.history.iter().chain(task.status.message.as_deref())
}

/// The call for the next turn of `task`, and the message back.
fn request(task: &Task, run: &RunId, sent: Sent) -> (Request, Message) {
    let Sent { mut message, text, mut request } = sent;
    let earlier = earlier(task).map(|said| {
        let role = if said.role == Some(Role::Agent) { "agent" } else { "user" };
        json!({"role": role, "text": text_of(said.parts.iter())})
    });
    let plain = matches!(&message.parts[..], [only] if only.is_plain());
    let mut asked = Asked {
        text,
        parts: if plain { Vec::new() } else { std::mem::take(&mut message.parts) },
        metadata: message.metadata.take(),
        history: earlier.collect(),
    };
    let envelope = &mut request.envelope;
    envelope.payload = Payload::encode(&asked).expect("a message holds only JSON values");
    message.metadata = asked.metadata.take();
    message.parts = asked.into_parts();
    envelope.session_id = Some(session(task));
    envelope.conversation_id = Some(task.context.clone());
    envelope.metadata.insert(TASK_KEY, &*task.id);
    envelope.metadata.insert(MESSAGE_KEY, &*message.message_id);
    request.run = Some((run.clone(), Link::Root));
    // The record then shows one owner, also where an operator answers another's task.
    request.actor = Some(task.owner.clone());
    let turn = TaskTurn { task: task.id.clone(), message: message.message_id.clone() };
    request.extensions.insert(turn);
    (request, message)
}

/// Agents keep their memory by session, so naming another caller's context must not lead to theirs.
/// A UUID gives a UUID, since some agents take nothing else.
fn session(task: &Task) -> Text {
    let own = [&task.owner, ":", &task.context].concat();
    if Uuid::try_parse(&task.context).is_err() {
        return own.into();
    }
    let hash = *Sha256::digest(own).first_chunk().expect("a hash has 32 bytes");
    uuid::Builder::from_random_bytes(hash).into_uuid().to_string().into()
}
