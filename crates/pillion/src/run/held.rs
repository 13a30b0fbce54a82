//! A call on the bus for work that another process does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_bus::{Bus, Call, Frames, Request, Target};
use pillion_wire::{Error, Payload, RunId};
use tokio::sync::oneshot;

/// How long to wait is for the program to say, and not for us.
const NO_DEADLINE: Duration = Duration::from_secs(700 * 86_400);

/// An open call. Dropping it records the call as cancelled.
pub struct Held {
    frames: Frames,
    result: oneshot::Sender<End>,
}

/// The other half of a [`Held`]. It travels with the call, so handlers of one name can swap.
#[derive(Clone)]
struct Awaited(Arc<Mutex<Option<oneshot::Receiver<End>>>>);

type End = Result<Payload, Error>;

impl Held {
    /// Returns once the bus has admitted the call.
    pub async fn begin(bus: &Bus, target: Target, mut request: Request) -> Result<Self, Error> {
        let name = target.name.clone();
        let (result, awaited) = oneshot::channel();
        request.extensions.insert(Awaited(Arc::new(Mutex::new(Some(awaited)))));
        let _served = bus.serve(target.timeout(NO_DEADLINE), answer).await?;
        Ok(Self { frames: bus.stream(&name, request).await?, result })
    }

    pub fn run(&self) -> &RunId {
        &self.frames.info().run
    }

    /// How the call ends when middleware answers it, and no other process has to.
    pub async fn intercepted(mut self) -> End {
        let last = self.frames.next().await.ok_or_else(|| Error::unavailable("no reply came"))?;
        last.error().map_or(Ok(last.payload), Err)
    }

    /// Ends the call, and waits until the recorder has it.
    pub async fn end(mut self, result: End) {
        self.result.send(result).ok();
        while self.frames.next().await.is_some() {}
    }
}

async fn answer(call: Call) -> Result<Payload, Error> {
    let awaited = call.info().extensions.get().and_then(|Awaited(awaited)| awaited.lock().take());
    let awaited = awaited.ok_or_else(|| Error::invalid("only its own agent can call this"))?;
    match awaited.await {
        Ok(result) => result,
        // The caller has gone too, and the bus is about to see that.
        Err(_) => std::future::pending().await,
    }
}
