//! An agent answers each room: one message at a time, and every room by itself.
//!
//! A message stays in the journal until its answer has been sent. If the node dies in between, the
//! next one finds the answer in the room; failing that, it sends under the same transaction id.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use pillion_bus::{Bus, Intake, Request, Ticket};
use pillion_edge::agent;
use pillion_wire::{Code, Error, Name};
use serde_json::json;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::client::{Client, is_refusal};
use crate::message::{ANSWERS, Event, split};
use crate::state::{State, Waiting};

/// How long an agent that is listed after this bridge gets to start, before it is called anyway.
const AGENT_START: Duration = Duration::from_secs(5);

/// A task for each room. Dropping this ends them.
pub struct Answerers {
    rooms: HashMap<String, mpsc::Sender<Waiting>>,
    _tasks: JoinSet<()>,
}

impl Answerers {
    pub fn start(bus: &Bus, client: &Arc<Client>, state: &State, agent: &Name) -> Self {
        let mut tasks = JoinSet::new();
        let rooms = client.settings.rooms.iter().map(|room| {
            // The queue holds little more than ids, and waiting for one room would stop them all.
            let (sender, queue) = mpsc::channel(Semaphore::MAX_PERMITS);
            let (bus, client, state) = (bus.clone(), client.clone(), state.clone());
            let answerer =
                Answerer { bus, client, state, agent: agent.clone(), room: room.clone() };
            tasks.spawn(answerer.run(queue));
            (room.clone(), sender)
        });
        Self { rooms: rooms.collect(), _tasks: tasks }
    }

    /// Queues a message. One of a room that is no longer configured stays in the journal.
    pub fn push(&self, message: Waiting) {
        if let Some(room) = self.rooms.get(&message.room) {
            room.try_send(message).ok();
        }
    }

    /// How many messages of `room` are queued.
    pub fn backlog(&self, room: &str) -> usize {
        self.rooms.get(room).map_or(0, |queue| queue.max_capacity() - queue.capacity())
    }
}

struct Answerer {
    bus: Bus,
    client: Arc<Client>,
    state: State,
    agent: Name,
    room: String,
}

impl Answerer {
    async fn run(self, mut queue: mpsc::Receiver<Waiting>) {
        let mut changes = std::pin::pin!(self.bus.target_changes());
        let started = async {
            while self.bus.target(&self.agent).is_none() && changes.next().await.is_some() {}
        };
        timeout(AGENT_START, started).await.ok();

        let mut answered = None;
        while let Some(mut waiting) = queue.recv().await {
            let event = match waiting.event.take() {
                Some(event) => Ok(Some(*event)),
                None => self.recover(&waiting.event_id, &mut answered).await,
            };
            let outcome = match event {
                Ok(Some(event)) => self.answer(&event).await,
                Ok(None) => Ok(None),
                Err(error) => Err(error),
            };
            let _open_run = match outcome {
                Ok(ticket) => ticket,
                Err(_) if self.is_stopping() => return,
                Err(Error { message, .. }) => {
                    tracing::error!(
                        "{} of {} has no answer: {message}",
                        waiting.event_id,
                        self.room
                    );
                    None
                }
            };
            self.client.persist(|_| true, || self.state.settle(&waiting)).await.ok();
        }
    }

    /// Fetches a message, unless it has since been deleted or has its answer already.
    async fn recover(
        &self,
        id: &str,
        answered: &mut Option<HashSet<String>>,
    ) -> Result<Option<Event>, Error> {
        let Self { client, room, .. } = self;
        let again = |error: &Error| !is_refusal(error);
        // A server forgets transaction ids after a while, and a new login never knew them.
        if answered.is_none() {
            let ours = client.persist(again, || client.ours(room)).await.unwrap_or_default();
            let ours = ours.chunk.0.iter().filter(|event| event.sender == client.settings.user);
            let ids = ours.filter_map(|event| event.content[ANSWERS].as_str().map(String::from));
            *answered = Some(ids.collect());
        }
        if answered.as_ref().is_some_and(|answered| answered.contains(id)) {
            return Ok(None);
        }
        let event = client.persist(again, || client.event(room, id)).await?;
        Ok(Some(event).filter(|event| event.is_message(&client.settings)))
    }

    /// Asks the agent and sends what it says. The ticket makes a drain wait for all of that.
    async fn answer(&self, event: &Event) -> Result<Option<Ticket>, Error> {
        let Self { client, room, .. } = self;
        let (text, ticket) = client.persist(|_| !self.is_stopping(), || self.ask(event)).await?;
        let mut relation = json!({"m.in_reply_to": {"event_id": event.event_id}});
        if let Some(thread) = event.thread() {
            relation["rel_type"] = "m.thread".into();
            relation["event_id"] = thread.into();
        }
        let parts = split(text.trim_end());
        for (at, part) in parts.iter().enumerate() {
            let content = json!({
                "msgtype": client.settings.msgtype(true),
                "body": part,
                "m.relates_to": relation,
                // With this field present, an `@room` in the text pings nobody.
                "m.mentions": {"user_ids": [event.sender]},
                // Only the last part says that the answer is whole.
                ANSWERS: if at + 1 == parts.len() { &event.event_id } else { "" },
            });
            let cause = ["answer", &event.event_id, &at.to_string()];
            client.persist(|e| !is_refusal(e), || client.send(room, &cause, &content)).await?;
        }
        Ok(Some(ticket))
    }

    /// What to tell the room. An `Err` means that the agent should be asked again.
    async fn ask(&self, event: &Event) -> Result<(String, Ticket), Error> {
        let heard = event.to_envelope(&self.room, &self.client.settings);
        let mut request = Request::new(json!({"text": event.text()}));
        // The trace is not passed on: anyone in the room could name another's run with it.
        request.envelope.session_id = heard.session_id;
        request.envelope.conversation_id = heard.conversation_id;
        request.envelope.metadata = heard.metadata;
        request.envelope.channel = Some("matrix".into());
        request.envelope.user_id = Some(event.sender.as_str().into());
        request.actor.clone_from(&request.envelope.user_id);

        let call = self.bus.call(&self.agent, request).await?;
        let run = call.info().run.clone();
        let ticket = self.bus.gate().hold(run.clone());
        let text = match call.invoke().await {
            Ok(last) if last.payload.is_empty() => String::new(),
            Ok(last) => agent::text(&last.payload).unwrap_or_else(|_| last.payload.as_str().into()),
            Err(error) if never_began(&error) || self.is_stopping() => return Err(error),
            Err(error) => {
                tracing::warn!("{} failed in run {run}: {error}", self.agent);
                // The cause may hold what a room should not see.
                format!("Sorry, I could not answer that ({}, run {run}).", error.code)
            }
        };
        Ok((text, ticket))
    }

    fn is_stopping(&self) -> bool {
        self.bus.gate().intake() == Intake::Draining
    }
}

/// Whether the bus turned the call away. An error from further on has a `cause`.
fn never_began(error: &Error) -> bool {
    matches!(error.code, Code::NoHandler | Code::BackpressureDrop) && error.cause.is_none()
}
