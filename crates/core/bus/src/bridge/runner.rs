use std::collections::VecDeque;
use std::sync::Arc;

use http::Extensions;
use parking_lot::Mutex;
use pillion_wire::Error;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::supervisor::Supervisor;
use super::{Built, Context, Health, Report};
use crate::Bus;

/// Runs a node's bridges. Clones share them; dropping the last one stops them in no set order.
#[derive(Clone, Default)]
pub struct Runner(Arc<Mutex<Vec<Running>>>);

struct Running {
    report: Arc<Mutex<Report>>,
    /// Taken when the bridge is stopped.
    task: Option<(DropGuard, JoinHandle<()>)>,
}

impl Runner {
    /// Starts `bridges` one after another. `extensions` is what their [`Context`] offers.
    ///
    /// A bridge whose peer is only missing or down is left to its supervisor, and the others start.
    /// If one can never work, all that have begun are stopped in reverse, and its error is returned.
    pub async fn start(
        &self,
        bus: &Bus,
        bridges: Vec<Built>,
        extensions: Extensions,
    ) -> Result<(), Error> {
        for Built { name, kind, supervision, bridge } in bridges {
            let report = Arc::new(Mutex::new(Report::new(name.clone(), kind)));
            let context = Context {
                name: name.clone(),
                bus: bus.clone(),
                extensions: extensions.clone(),
                registrations: Mutex::default(),
                report: report.clone(),
            };
            let (first_start, started) = oneshot::channel();
            let supervisor = Supervisor {
                bridge,
                context,
                settings: supervision,
                restarts: VecDeque::new(),
                first_start: Some(first_start),
            };
            let stop = CancellationToken::new();
            let task = tokio::spawn(supervisor.supervise(stop.clone()));
            self.0.lock().push(Running { report, task: Some((stop.drop_guard(), task)) });

            let stopped = |_| Err(Error::unavailable("it was stopped while it started"));
            if let Err(mut error) = started.await.unwrap_or_else(stopped) {
                self.stop().await;
                error.message = format!("bridge {name} cannot start: {}", error.message);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Stops the bridges in reverse order, each within 10 s.
    pub async fn stop(&self) {
        let last = || {
            let mut all = self.0.lock();
            all.iter_mut().rev().find_map(|one| Some((one.task.take()?, one.report.clone())))
        };
        while let Some(((stop, task), report)) = last() {
            drop(stop);
            task.await.ok();
            let mut report = report.lock();
            report.health = Health::Unknown;
            report.message = "stopped".into();
        }
    }

    /// A snapshot of each bridge, in the order of their start.
    pub fn reports(&self) -> Vec<Report> {
        self.0.lock().iter().map(|running| running.report.lock().clone()).collect()
    }

    /// The worst health of any bridge.
    pub fn health(&self) -> Health {
        let all = self.0.lock();
        all.iter().map(|running| running.report.lock().health).max().unwrap_or(Health::Unknown)
    }
}
