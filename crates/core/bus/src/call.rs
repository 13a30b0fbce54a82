use std::sync::Arc;

use futures_util::future::BoxFuture;
use pillion_wire::{Envelope, Error, Payload, event_type};
use serde_json::Value;

use crate::exchange::Exchange;
use crate::{Bus, CallInfo};

tokio::task_local! {
    static CURRENT: Call;
}

/// A handler's side of one call, or of one event. Clones speak for the same call.
#[derive(Clone)]
pub struct Call {
    pub(crate) exchange: Arc<Exchange>,
    /// The request as middleware has changed it.
    edited: Option<Arc<Envelope>>,
}

/// What a handler returns: a JSON value, a [`Payload`], `()` for no payload, or an [`Envelope`] of
/// its own, whose empty fields the bus fills in.
#[derive(Debug)]
pub struct Reply(pub(crate) Box<Envelope>);

/// A handler with its types erased.
pub(crate) type Handler =
    Arc<dyn Fn(Call) -> BoxFuture<'static, Result<Reply, Error>> + Send + Sync>;

impl Call {
    /// The call whose handler is running on this task.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// The request's payload.
    pub fn payload(&self) -> &Payload {
        &self.request().payload
    }

    /// The request.
    pub fn request(&self) -> &Envelope {
        self.edited.as_deref().unwrap_or(&self.info().request)
    }

    /// Changes the request for the handlers within. The record keeps what the caller sent.
    pub fn request_mut(&mut self) -> &mut Envelope {
        let original = &self.exchange.info.request;
        Arc::make_mut(self.edited.get_or_insert_with(|| Arc::new(original.clone())))
    }

    /// The call's id, run, target and caller.
    pub fn info(&self) -> &CallInfo {
        &self.exchange.info
    }

    /// The bus that the call came by.
    pub fn bus(&self) -> &Bus {
        &self.exchange.bus
    }

    /// Sends the optional first frame.
    pub async fn started(&self, payload: impl Into<Payload>) -> Result<(), Error> {
        if self.frames_sent() > 0 {
            return Err(Error::unavailable("`started` can only be the first frame of a reply"));
        }
        self.send(Envelope::new(event_type::STARTED, payload)).await
    }

    /// Sends a piece of the reply.
    pub async fn delta(&self, payload: impl Into<Payload>) -> Result<(), Error> {
        self.send(Envelope::new(event_type::DELTA, payload)).await
    }

    /// Sends any frame but the last. It waits while the caller is behind. A frame that fails, as one
    /// too large for the broker does, leaves no gap, so the reply can go on.
    pub async fn send(&self, frame: Envelope) -> Result<(), Error> {
        self.exchange.send(frame).await
    }

    /// How many frames have been sent.
    #[doc(hidden)]
    pub fn frames_sent(&self) -> u64 {
        self.exchange.sent()
    }

    /// Makes the calls within `work` nested calls of this one. A handler's own future already is;
    /// this is for what it spawns.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    pub(crate) fn new(exchange: Arc<Exchange>) -> Self {
        Self { exchange, edited: None }
    }
}

pub(crate) fn erase<F, Fut, R>(handler: F) -> Handler
where
    F: Fn(Call) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, Error>> + Send + 'static,
    R: Into<Reply> + 'static,
{
    use futures_util::TryFutureExt;
    Arc::new(move |call| Box::pin(CURRENT.scope(call.clone(), handler(call).map_ok(R::into))))
}

impl Reply {
    /// The payload of the last frame, for middleware that looks at it.
    pub fn payload(&self) -> &Payload {
        &self.0.payload
    }
}

impl From<Envelope> for Reply {
    fn from(envelope: Envelope) -> Self {
        Self(Box::new(envelope))
    }
}

impl From<Payload> for Reply {
    fn from(payload: Payload) -> Self {
        Envelope::new(event_type::FINAL, payload).into()
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        Payload::from(value).into()
    }
}

impl From<()> for Reply {
    fn from((): ()) -> Self {
        Payload::default().into()
    }
}
