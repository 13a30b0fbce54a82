//! Counts of calls, in Prometheus's text format.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use http::header::CONTENT_TYPE;
use parking_lot::RwLock;
use pillion_bus::bridge::{Health, Report};
use pillion_bus::{CallInfo, Kind, Observer, Outcome, Watch};
use pillion_edge::Failure;
use pillion_edge::server::{About, IntoResponse, Request};
use pillion_wire::{Envelope, Text};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use schemars::JsonSchema;
use tokio::runtime::Handle;

use crate::Door;

/// Counts every call on a bus. Give it to the bus as an observer, and to the [`Door`].
///
/// Only a target that this node serves is a label. Any other name is a caller's word, and is
/// counted under `*`, which no target can be called.
pub struct Metrics {
    calls: Family<Labels, Counter>,
    duration: Family<Labels, Histogram, fn() -> Histogram>,
    in_flight: Family<Labels, Gauge>,
    /// Each target's place in the families, so that a call builds no labels.
    targets: RwLock<HashMap<(Text, Kind), Arc<Series>>>,
    others: Arc<Series>,
}

/// The calls to one target since the node started.
#[derive(Clone, Debug, serde::Serialize, JsonSchema)]
pub struct Totals {
    /// Its name, or `*` for those that are not counted apart.
    pub target: Text,
    /// How many have ended.
    pub calls: u64,
    /// How many of those failed.
    pub failed: u64,
    /// How long they took together.
    pub milliseconds: f64,
}

impl Default for Metrics {
    fn default() -> Self {
        let (calls, in_flight) = Default::default();
        let duration = Family::new_with_constructor((|| Histogram::new(SECONDS)) as fn() -> _);
        let others = Series::new("*", Kind::Agent, &calls, &duration, &in_flight);
        Self { calls, duration, in_flight, targets: RwLock::default(), others }
    }
}

impl Observer for Metrics {
    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>> {
        let series = self.series(call);
        series.in_flight.inc();
        Some(Box::new(Running { series, began: Instant::now() }))
    }
}

pub const SCRAPE: About =
    |op| op.is("getMetrics", "Read the metrics, for Prometheus").gives_raw("text/plain");

pub(crate) async fn scrape(door: Arc<Door>, _: Request) -> Result<impl IntoResponse, Failure> {
    let text = door.metrics.render(&door.bridges.reports());
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

/// A bridge's peer chooses its targets' names, so their number has a bound too.
const MAX_TARGETS: usize = 2000;

const SECONDS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1., 2.5, 10., 30., 120., 600.];

type Labels = Vec<(&'static str, String)>;

impl Metrics {
    /// The totals of each target that has been called.
    pub fn totals(&self) -> Vec<Totals> {
        let totals = |target: Text, series: &Series| Totals {
            target,
            calls: series.completed.get() + series.failed.get() + series.cancelled.get(),
            failed: series.failed.get(),
            milliseconds: series.microseconds.get() as f64 / 1000.0,
        };
        let targets = self.targets.read();
        let named = targets.iter().map(|((name, _), series)| totals(name.clone(), series));
        named.chain([totals("*".into(), &self.others)]).collect()
    }

    fn series(&self, call: &CallInfo) -> Arc<Series> {
        if !call.local {
            return Arc::clone(&self.others);
        }
        let key = (call.target.text().clone(), call.kind);
        if let Some(series) = self.targets.read().get(&key) {
            return Arc::clone(series);
        }
        let mut targets = self.targets.write();
        if targets.len() >= MAX_TARGETS {
            return Arc::clone(&self.others);
        }
        let Self { calls, duration, in_flight, .. } = self;
        let new = || Series::new(&call.target, call.kind, calls, duration, in_flight);
        Arc::clone(targets.entry(key).or_insert_with(new))
    }

    fn render(&self, bridges: &[Report]) -> String {
        let health = Family::<Labels, Gauge>::default();
        for bridge in bridges {
            for state in [Health::Unknown, Health::Healthy, Health::Degraded, Health::Unhealthy] {
                let labels =
                    vec![("bridge", bridge.name.to_string()), ("health", state.as_str().into())];
                health.get_or_create(&labels).set((bridge.health == state).into());
            }
        }
        let mut registry = Registry::with_prefix("pillion");
        registry.register("calls", "Calls that have ended", self.calls.clone());
        registry.register("call_duration_seconds", "How long calls took", self.duration.clone());
        registry.register("calls_in_flight", "Calls under way", self.in_flight.clone());
        registry.register("bridge_health", "1 for the health that a bridge is in", health);
        let tasks = ConstGauge::new(Handle::current().metrics().num_alive_tasks() as u64);
        registry.register("tasks", "Asynchronous tasks that are alive", tasks);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

struct Series {
    completed: Counter,
    failed: Counter,
    cancelled: Counter,
    duration: Histogram,
    /// The sum of `duration`, which a histogram does not give back.
    microseconds: Counter,
    in_flight: Gauge,
}

impl Series {
    fn new(
        target: &str,
        kind: Kind,
        calls: &Family<Labels, Counter>,
        duration: &Family<Labels, Histogram, fn() -> Histogram>,
        in_flight: &Family<Labels, Gauge>,
    ) -> Arc<Self> {
        let labels = vec![("target", target.to_owned()), ("kind", kind.as_str().to_owned())];
        let [completed, failed, cancelled] = ["completed", "failed", "cancelled"].map(|outcome| {
            calls.get_or_create_owned(&[&labels[..], &[("outcome", outcome.into())]].concat())
        });
        let duration = duration.get_or_create_owned(&labels);
        let in_flight = in_flight.get_or_create_owned(&labels);
        let microseconds = Counter::default();
        Arc::new(Self { completed, failed, cancelled, duration, microseconds, in_flight })
    }
}

struct Running {
    series: Arc<Series>,
    began: Instant,
}

impl Watch for Running {
    fn end(self: Box<Self>, outcome: Outcome, _: &Envelope) {
        let Self { series, began } = *self;
        match outcome {
            Outcome::Completed => series.completed.inc(),
            Outcome::Failed => series.failed.inc(),
            Outcome::Cancelled => series.cancelled.inc(),
        };
        let elapsed = began.elapsed();
        series.duration.observe(elapsed.as_secs_f64());
        series.microseconds.inc_by(elapsed.as_micros() as u64);
        series.in_flight.dec();
    }
}
