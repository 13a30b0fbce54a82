//! Publishing and following events.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use pillion_bus::{Events, Intake, Start, Stored, Topic};
use pillion_edge::server::{About, BODY_LIMIT, IntoResponse, Json, Request, Response};
use pillion_edge::{Failure, context};
use pillion_wire::{Code, Envelope, Error, Pattern, Text, event_type};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Door, frames};

/// How many bytes of events may wait for one follower.
const BACKLOG: usize = 16 << 20;

/// What an event is taken to weigh beside its payload.
const ENVELOPE_BYTES: usize = 512;

#[derive(Deserialize, JsonSchema)]
struct Keeping {
    #[serde(default)]
    durable: bool,
}

/// A durable event is on disk.
#[derive(Serialize, JsonSchema)]
struct Published {
    event_id: Text,
    #[serde(flatten)]
    stored: Stored,
}

pub const PUBLISH: About = |op| {
    context::described(op)
        .is("publish", "Publish an event")
        .query::<Keeping>()
        .header("x-event-id", "A durable event is stored once under its id.")
        .may_take::<Value>()
        .gives::<Published>()
        .answers_empty(202)
};

pub async fn publish(door: Arc<Door>, mut request: Request) -> Result<Response, Failure> {
    let Keeping { durable } = request.query()?;
    let payload = request.payload(BODY_LIMIT).await?;
    let context = context::read(&request, Envelope::new(&*request.param()?, payload))?;
    // A run that the drain waits for may still have something to say.
    if context.run.is_none() && door.bus.gate().intake() == Intake::Draining {
        let refusal = Error::unavailable("this node is draining and takes no new events");
        return Err(refusal.retryable(true).into());
    }
    let mut event = context.envelope;
    event.from = Some(door.bus.agent_id().clone());
    event.tenant_id = door.bus.tenant().map(|tenant| tenant.text().clone());
    if let Some(id) = request.head.headers.get("x-event-id").filter(|id| !id.is_empty()) {
        let id = str::from_utf8(id.as_bytes());
        event.event_id = id.map_err(|_| Error::invalid("x-event-id must be UTF-8"))?.into();
    }
    if !durable {
        door.bus.publish(event).await?;
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    let id = event.event_id.clone();
    let stored = door.bus.publish_durable(event).await?;
    Ok(Json(Published { event_id: id, stored }).into_response())
}

#[derive(Deserialize, JsonSchema)]
struct Replay {
    from: Option<Start>,
}

pub const FOLLOW: About = |op| {
    op.is("subscribe", "Follow the events whose type fits a pattern")
        .query::<Replay>()
        .header("last-event-id", "A replay goes on after this event.")
        .streams::<Envelope>()
};

pub async fn follow(door: Arc<Door>, request: Request) -> Result<Response, Failure> {
    if let Replay { from: Some(start) } = request.query()? {
        return replay(&door, request, start).await;
    }
    let events = door.bus.events(Topic::new(&*request.param()?)?).await?;
    let (queue, mut queued) = mpsc::unbounded_channel();
    let ended = request.endless();
    // The response is not polled while its client stalls, so a task keeps the subscription moving.
    tokio::spawn(async move {
        let error = tokio::select! {
            () = queue.closed() => return,
            error = ended => error,
            error = relay(events, &queue) => error,
        };
        queue.send((last(&error), None)).ok();
    });
    let next = move |cx: &mut std::task::Context<'_>| {
        queued.poll_recv(cx).map(|queued| queued.map(|(event, _room)| event))
    };
    Ok(frames::respond(stream::poll_fn(next)))
}

/// The broker holds what a slow client has not read, so this needs no backlog.
async fn replay(door: &Door, request: Request, start: Start) -> Result<Response, Failure> {
    let seen = request.head.headers.get("last-event-id");
    let seen = seen.and_then(|id| id.to_str().ok()?.parse::<u64>().ok());
    let start = seen.map_or(start, |seen| Start::Sequence(seen.saturating_add(1)));
    let events = door.bus.replay(&Pattern::new(&*request.param()?)?, start).await?;
    let ended = stream::once(request.endless()).map(Err);
    let events = stream::unfold(Some(stream::select(events, Box::pin(ended))), |events| async {
        let mut events = events?;
        Some(match events.next().await? {
            Ok(event) => (event, Some(events)),
            Err(error) => (last(&error), None),
        })
    });
    Ok(frames::respond(Box::pin(events.fuse())))
}

fn last(error: &Error) -> Envelope {
    let mut last = Envelope::new(event_type::ERROR, error.to_payload());
    last.is_final = true;
    last
}

async fn relay(
    mut events: Events,
    queue: &mpsc::UnboundedSender<(Envelope, Option<OwnedSemaphorePermit>)>,
) -> Error {
    let backlog = Arc::new(Semaphore::new(BACKLOG));
    while let Some(event) = events.next().await {
        let weight = (event.payload.len() + ENVELOPE_BYTES).min(BACKLOG) as u32;
        let Ok(room) = Arc::clone(&backlog).try_acquire_many_owned(weight) else {
            return Error::new(Code::BackpressureDrop, "the follower fell too far behind");
        };
        queue.send((event, Some(room))).ok();
    }
    Error::transport("the broker ended the subscription")
}
