//! The last hour of a node's traffic, sampled from its counters so that calls pay nothing for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_http::{Metrics, Totals};
use pillion_wire::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

const PERIOD: Duration = Duration::from_secs(5);
const KEPT: usize = 721;

pub struct Traffic {
    metrics: Arc<Metrics>,
    samples: Mutex<VecDeque<Sample>>,
}

/// The calls that had ended by one moment, since the node started.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Sample {
    #[schemars(with = "pillion_wire::Rfc3339")]
    at: Timestamp,
    calls: u64,
    failed: u64,
    milliseconds: f64,
}

impl Traffic {
    /// Takes samples until the result is dropped.
    pub fn follow(metrics: Arc<Metrics>) -> Arc<Self> {
        let samples = Mutex::new([Sample::of(&metrics.totals())].into());
        let traffic = Arc::new(Self { metrics, samples });
        let weak = Arc::downgrade(&traffic);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(PERIOD).await;
                let Some(traffic) = weak.upgrade() else { return };
                let mut samples = traffic.samples.lock();
                if samples.len() == KEPT {
                    samples.pop_front();
                }
                samples.push_back(Sample::of(&traffic.metrics.totals()));
            }
        });
        traffic
    }

    /// The samples up to this moment, and each target's totals.
    pub fn read(&self) -> (VecDeque<Sample>, Vec<Totals>) {
        let mut samples = self.samples.lock().clone();
        let totals = self.metrics.totals();
        samples.push_back(Sample::of(&totals));
        (samples, totals)
    }
}

impl Sample {
    fn of(totals: &[Totals]) -> Self {
        Self {
            at: Timestamp::now(),
            calls: totals.iter().map(|one| one.calls).sum(),
            failed: totals.iter().map(|one| one.failed).sum(),
            milliseconds: totals.iter().map(|one| one.milliseconds).sum(),
        }
    }
}
