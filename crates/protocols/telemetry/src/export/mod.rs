//! Sends recorded calls to a collector.

mod sender;
mod settings;
mod span;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use pillion_bus::{CallInfo, Observer, Outcome, Watch};
use pillion_journal::Journal;
use pillion_wire::Envelope;
use sender::Sender;
pub use settings::Settings;
use span::Finished;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// How many calls may wait to be sent. One holds no payload, and takes about 200 bytes.
const QUEUE: usize = 16_384;

/// How long a shutdown waits for the collector.
const FLUSH_WAIT: Duration = Duration::from_secs(5);

/// Exports the calls of a bus as spans. It never slows a call: a span that finds no room is
/// dropped, with a warning. Dropping it loses what has not been sent.
pub struct Exporter {
    queue: Arc<Queue>,
    closing: CancellationToken,
    sending: AbortOnDropHandle<()>,
}

impl Exporter {
    /// Starts the task that sends. Usage and content come from `journal`, already redacted, so the
    /// bus must be recorded there.
    pub fn start(settings: Settings, journal: Journal) -> Self {
        let (calls, waiting) = mpsc::channel(QUEUE);
        let (dropped, closing) = (Arc::<AtomicU64>::default(), CancellationToken::new());
        let sender =
            Sender { settings, journal, dropped: dropped.clone(), closing: closing.clone() };
        let sending = AbortOnDropHandle::new(tokio::spawn(sender.run(waiting)));
        Self { queue: Arc::new(Queue { calls, dropped }), closing, sending }
    }

    /// What the bus must be built with.
    pub fn observer(&self) -> Arc<dyn Observer> {
        Arc::new(Tap(self.queue.clone()))
    }

    /// Sends what is left. Call it after the bus has closed, and before the journal does.
    pub async fn close(self) {
        self.closing.cancel();
        if tokio::time::timeout(FLUSH_WAIT, self.sending).await.is_err() {
            tracing::warn!("the last spans were not exported within {FLUSH_WAIT:?}");
        }
    }
}

struct Queue {
    calls: mpsc::Sender<Finished>,
    dropped: Arc<AtomicU64>,
}

struct Tap(Arc<Queue>);

struct Open(Arc<Queue>, Arc<CallInfo>);

impl Observer for Tap {
    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>> {
        let sampled = call.span().flags & 1 == 1;
        sampled.then(|| Box::new(Open(self.0.clone(), call.clone())) as _)
    }
}

impl Watch for Open {
    fn end(self: Box<Self>, outcome: Outcome, last: &Envelope) {
        let Self(queue, call) = *self;
        if queue.calls.try_send(Finished::new(&call, outcome, last, Timestamp::now())).is_err() {
            queue.dropped.fetch_add(1, Relaxed);
        }
    }
}
