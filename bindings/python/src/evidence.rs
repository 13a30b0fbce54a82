//! What an agent says of its own run.

use pillion::target::{Collector, Format, ReportError};
use pyo3::prelude::*;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::convert::{Json, read};
use crate::operation::Operation;
use crate::runtime::Held;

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

async fn store(mut collector: Collector, mut parts: mpsc::UnboundedReceiver<Part>) {
    let warn = |error: &ReportError| tracing::warn!("a run's evidence is incomplete: {error}");
    let mut whole = true;
    while let Some(part) = parts.recv().await {
        match part {
            Part::Item(format, item) => {
                whole &= collector.append(format, item).await.inspect_err(warn).is_ok();
            }
            Part::End(_done) => {
                if whole {
                    collector.finish().await.inspect_err(warn).ok();
                }
                return;
            }
        }
    }
}

#[pymethods]
impl Report {
    fn add(&self, format: &Bound<'_, PyAny>, item: &Bound<'_, PyAny>) -> PyResult<()> {
        if self.0.send(Part::Item(read(format)?, read(item)?)).is_err() {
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
