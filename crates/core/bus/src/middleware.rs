//! Behaviour around handlers. A usual order is [`Trace`], [`DeadLetter`], [`Retry`], [`Recover`].

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pillion_wire::Error;
use tracing::Instrument;

use crate::call::Handler;
use crate::nats::durable::ATTEMPT;
use crate::{Call, Reply};

/// Wraps the handlers of a bus. A closure `|call: Call, next: Next| async { … }` is one.
pub trait Middleware: Send + Sync + 'static {
    /// Handles `call`, usually by passing it to `next`.
    fn handle(&self, call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>>;
}

impl<F, Fut> Middleware for F
where
    F: Fn(Call, Next) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Reply, Error>> + Send + 'static,
{
    fn handle(&self, call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        Box::pin(self(call, next))
    }
}

/// The middleware further in, and the handler.
#[derive(Clone)]
pub struct Next(Handler);

impl Next {
    /// Runs them. It may be called more than once.
    pub fn run(&self, call: Call) -> BoxFuture<'static, Result<Reply, Error>> {
        self.0(call)
    }
}

/// Turns a panic into an error that the middleware further out can retry or dead-letter. Without
/// it, a panic still fails only its own call.
#[derive(Clone, Copy, Debug)]
pub struct Recover;

impl Middleware for Recover {
    fn handle(&self, call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        Box::pin(recovering(move || next.run(call)))
    }
}

/// Runs a handler again when it fails, and tells it which try this is in `acp.retry.attempt`.
/// Once a frame has been sent there is no further try, since the caller would get it twice.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    attempts: u32,
    base: Duration,
    max: Duration,
    when: fn(&Error) -> bool,
}

impl Retry {
    /// Up to `attempts` tries in all, for retryable errors, from 100 ms to 5 s apart.
    pub fn new(attempts: u32) -> Self {
        let (base, max) = (Duration::from_millis(100), Duration::from_secs(5));
        Self { attempts, base, max, when: |error| error.retryable }
    }

    /// Waits `base` after the first failure and twice as long after each further one, up to `max`.
    #[must_use]
    pub fn backoff(self, base: Duration, max: Duration) -> Self {
        Self { base, max, ..self }
    }

    /// Chooses the errors that are worth another try.
    #[must_use]
    pub fn when(self, when: fn(&Error) -> bool) -> Self {
        Self { when, ..self }
    }
}

impl Middleware for Retry {
    fn handle(&self, mut call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        let Self { attempts, base, max, when } = *self;
        Box::pin(async move {
            let mut attempt = 1;
            loop {
                call.request_mut().metadata.insert("acp.retry.attempt", attempt);
                match next.run(call.clone()).await {
                    Err(error) if attempt < attempts && call.frames_sent() == 0 && when(&error) => {
                        tokio::time::sleep(backoff(base, max, attempt)).await;
                    }
                    result => return result,
                }
                attempt += 1;
            }
        })
    }
}

/// Publishes a copy of each message whose handler fails, and then still fails. Read the copies with
/// [`Topic::dead_letters`](crate::Topic::dead_letters). Place it outside [`Retry`].
#[derive(Clone, Copy, Debug)]
pub struct DeadLetter;

pub(crate) const LAST_ERROR: &str = "acp.dlq.last_error";
pub(crate) const ORIGINAL_TYPE: &str = "acp.dlq.original_event_type";

impl Middleware for DeadLetter {
    fn handle(&self, call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        Box::pin(async move {
            let has = |key| call.request().metadata.get(key).is_some();
            let mut error = match next.run(call.clone()).await {
                Ok(reply) => return Ok(reply),
                // A reader of dead letters that fails would otherwise feed itself without end, and a
                // group makes its own once it has used up its attempts.
                Err(error) if has(LAST_ERROR) || has(ATTEMPT) => {
                    return Err(error);
                }
                Err(error) => error,
            };
            let mut letter = call.request().clone();
            letter.reply_to = None;
            letter.metadata = letter.metadata.without_runtime_keys();
            letter.metadata.insert(ORIGINAL_TYPE, letter.event_type.as_str());
            letter.metadata.insert(LAST_ERROR, error.to_string());
            let section = if call.exchange.is_event { "dlq" } else { "dlq.invoke" };
            let subject = call.bus().subject(None, section, &call.info().target)?;
            if let Err(sink) = call.bus().publish_on(subject, letter).await {
                error.message += &format!("; its dead letter was lost too: {sink}");
            }
            Err(error)
        })
    }
}

/// Runs each handler in a `tracing` span with OpenTelemetry's messaging attributes, and makes that
/// span the `traceparent` of its nested calls. A message with no trace starts one.
#[derive(Clone, Copy, Debug)]
pub struct Trace;

impl Middleware for Trace {
    fn handle(&self, mut call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        let own = call.info().span();
        let request = call.request_mut();
        request.traceparent = Some(own.to_string().into());
        request.trace_id = Some(format!("{:032x}", own.trace_id).into());
        request.span_id = Some(format!("{:016x}", own.span_id).into());
        let span = tracing::info_span!(
            "acp.handle",
            otel.name = format!("acp.handle.{}", request.event_type),
            otel.kind = "consumer",
            traceparent = %own,
            messaging.system = "acp",
            messaging.destination.name = request.event_type.as_str(),
            messaging.message.id = request.event_id.as_str(),
            acp.event_type = request.event_type.as_str(),
            acp.tenant_id = request.tenant_id.as_deref(),
            acp.session_id = request.session_id.as_deref(),
            acp.conversation_id = request.conversation_id.as_deref(),
        );
        Box::pin(async move { next.run(call).await }.instrument(span))
    }
}

pub(crate) fn stack(layers: &[Arc<dyn Middleware>], handler: Handler) -> Handler {
    layers.iter().cloned().rfold(handler, |inner, layer| {
        // The calls that middleware makes are nested calls too.
        Arc::new(move |call: Call| {
            Box::pin(call.clone().scope(layer.handle(call, Next(inner.clone()))))
        })
    })
}

/// Starts and awaits `work`, giving a panic in either as an error.
pub(crate) async fn recovering<T, Fut>(work: impl FnOnce() -> Fut) -> Result<T, Error>
where
    Fut: Future<Output = Result<T, Error>>,
{
    AssertUnwindSafe(async { work().await }).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Error::unavailable(format!("handler panic: {}", text.unwrap_or("no message"))))
    })
}

/// The wait after `failures` failures in a row.
pub(crate) fn backoff(base: Duration, max: Duration, failures: u32) -> Duration {
    base.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(max)
}
