//! What an agent says of its own run.

use pillion::target::{Format, ReportError};
use pillion::{Collector, Payload};
use pyo3::prelude::*;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::convert::{Json, read, tree};
use crate::operation::Operation;
use crate::runtime::Held;

/// The most items in one commit.
const BATCH: usize = 100;

/// How deep an item may nest, so that it stays within what an event may hold.
pub const DEPTH: usize = 64;

/// The JSON Schema of an agent's payload.
#[pyfunction]
pub fn agent_schema() -> Json {
    Json(pillion_edge::agent::schema().into())
}

/// Takes items from any thread without waiting, and stores them in order. Unless it is finished,
/// with every item stored, the run's tool use counts as unknown.
#[pyclass(frozen, module = "pillion._native")]
pub struct Report(Held<mpsc::UnboundedSender<Part>>);

enum Part {
    Item(Format, Value),
    /// Dropping the sender says that the report has been dealt with.
    End(oneshot::Sender<()>),
}

impl Report {
    pub fn start(collector: Collector) -> Self {
        let (sender, parts) = mpsc::unbounded_channel();
        tokio::spawn(store(collector, parts));
        Self(Held::new(sender))
    }
}

/// What has arrived while the last items were stored goes into one commit.
async fn store(mut collector: Collector, mut parts: mpsc::UnboundedReceiver<Part>) {
    let warn = |error: &ReportError| tracing::warn!("a run's evidence is incomplete: {error}");
    let (mut whole, mut next) = (true, parts.recv().await);
    while let Some(Part::Item(format, item)) = next {
        let mut items = vec![item];
        next = loop {
            match parts.try_recv().ok() {
                Some(Part::Item(same, item)) if same == format => items.push(item),
                other => break other,
            }
            if items.len() == BATCH {
                break None;
            }
        };
        match collector.extend(format, &items).await {
            // One item that cannot be read must not take the others with it.
            Err(ReportError::Invalid(_)) => {
                for item in items {
                    whole &= collector.append(format, item).await.inspect_err(warn).is_ok();
                }
            }
            stored => whole &= stored.inspect_err(warn).is_ok(),
        }
        if next.is_none() {
            next = parts.recv().await;
        }
    }
    if let (Some(Part::End(_done)), true) = (&next, whole) {
        collector.finish().await.inspect_err(warn).ok();
    }
}

#[pymethods]
impl Report {
    fn add(&self, format: &Bound<'_, PyAny>, item: &Bound<'_, PyAny>) -> PyResult<()> {
        let item = tree(item, Payload::MAX_DEPTH - DEPTH)?;
        if self.0.send(Part::Item(read(format)?, item)).is_err() {
            tracing::warn!("an agent reported an event after its answer, which is too late");
        }
        Ok(())
    }

    fn finish(&self) -> Operation {
        let (done, stored) = oneshot::channel();
        self.0.send(Part::End(done)).ok();
        Operation::new(async {
            stored.await.ok();
            Ok(())
        })
    }
}
