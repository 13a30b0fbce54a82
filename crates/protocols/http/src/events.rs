//! Publishing and following events.

use std::sync::Arc;

use futures_util::stream;
use http::StatusCode;
use pillion_bus::{Events, Intake, Topic};
use pillion_edge::server::{BODY_LIMIT, Request, Response};
use pillion_edge::{Failure, context};
use pillion_wire::{Code, Envelope, Error, event_type};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Door, frames};

/// How many bytes of events may wait for one follower.
const BACKLOG: usize = 16 << 20;

/// What an event is taken to weigh beside its payload.
const ENVELOPE_BYTES: usize = 512;

pub async fn publish(door: Arc<Door>, mut request: Request) -> Result<StatusCode, Failure> {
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
    door.bus.publish(event).await?;
    Ok(StatusCode::ACCEPTED)
}

pub async fn follow(door: Arc<Door>, request: Request) -> Result<Response, Failure> {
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
        let mut last = Envelope::new(event_type::ERROR, error.to_payload());
        last.is_final = true;
        queue.send((last, None)).ok();
    });
    let next = move |cx: &mut std::task::Context<'_>| {
        queued.poll_recv(cx).map(|queued| queued.map(|(event, _room)| event))
    };
    Ok(frames::respond(stream::poll_fn(next)))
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
