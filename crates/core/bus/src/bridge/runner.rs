use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use http::Extensions;
use parking_lot::Mutex;
use pillion_wire::{Error, Name};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::absence::Attendance;
use super::supervisor::Supervisor;
use super::{Built, Context, Health, Report};
use crate::Bus;

/// How long a bridge starts alone. One that takes longer may be hung, so the next begins beside it.
const HEAD_START: Duration = Duration::from_secs(1);

/// Runs a node's bridges. Clones share them; dropping the last one stops them in no set order.
#[derive(Clone, Default)]
pub struct Runner(Arc<Mutex<Vec<Running>>>);

struct Running {
    report: Arc<Mutex<Report>>,
    /// Taken when the bridge is stopped.
    task: Option<(DropGuard, JoinHandle<()>)>,
}

impl Running {
    async fn stop(running: Option<Self>) {
        if let Some((stop, task)) = running.and_then(|running| running.task) {
            drop(stop);
            task.await.ok();
        }
    }
}

impl Runner {
    /// Starts `bridges` in order, each when the one before has started or has had a second, and
    /// waits for them all. `extensions` is what their [`Context`] offers.
    ///
    /// A bridge whose peer is only missing or down is left to its supervisor, and the others start.
    /// If one can never work, all that have begun are stopped in reverse, and its error is returned.
    pub async fn start(
        &self,
        bus: &Bus,
        bridges: Vec<Built>,
        extensions: Extensions,
    ) -> Result<(), Error> {
        self.start_within(bus, bridges, extensions, Duration::MAX).await
    }

    /// Like [`Self::start`], but once all have begun and `patience` has passed, it leaves the slow
    /// ones to finish by themselves. Calls to their targets wait for them. No bridge starts alone
    /// for longer than `patience`.
    pub async fn start_within(
        &self,
        bus: &Bus,
        bridges: Vec<Built>,
        extensions: Extensions,
        patience: Duration,
    ) -> Result<(), Error> {
        let began = Instant::now();
        let mut starts = FuturesUnordered::new();
        let started = async {
            for bridge in bridges {
                let name = bridge.name.clone();
                starts.push(self.begin(bus, bridge, extensions.clone()));
                let its_start = async {
                    while starts.try_next().await?.is_some_and(|started| started != name) {}
                    Ok::<_, Error>(())
                };
                timeout(HEAD_START.min(patience), its_start).await.unwrap_or(Ok(()))?;
            }
            let rest = starts.try_for_each(|_| async { Ok(()) });
            timeout(patience.saturating_sub(began.elapsed()), rest).await.unwrap_or(Ok(()))
        };
        let started = started.await;
        if started.is_err() {
            self.stop().await;
        }
        started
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

    /// Stops the bridge of this name, if there is one, and forgets it.
    #[doc(hidden)]
    pub async fn remove(&self, name: &str) {
        let running = self.take(name);
        Running::stop(running).await;
    }

    /// Starts `bridge`, and then stops any that had its name, so that no call finds nobody. If its
    /// first start fails, the old one stays and the error is returned.
    #[doc(hidden)]
    pub async fn replace(
        &self,
        bus: &Bus,
        bridge: Built,
        extensions: Extensions,
    ) -> Result<(), Error> {
        let (name, trial) = (bridge.name.clone(), Self::default());
        trial.start(bus, vec![bridge], extensions).await?;
        if let Some(why) = trial.reports().pop().and_then(|report| report.last_error) {
            trial.stop().await;
            return Err(Error::unavailable(format!("bridge {name} cannot start: {why}")));
        }
        let new = trial.take(&name);
        let old = {
            let mut all = self.0.lock();
            let at = all.iter().position(|one| one.report.lock().name == name);
            all.extend(new);
            at.map(|at| all.swap_remove(at))
        };
        Running::stop(old).await;
        Ok(())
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

    fn take(&self, name: &str) -> Option<Running> {
        let mut all = self.0.lock();
        let at = all.iter().position(|one| &*one.report.lock().name == name)?;
        Some(all.remove(at))
    }

    /// Puts a bridge under a supervisor. The future gives its name when its first start is over.
    fn begin(
        &self,
        bus: &Bus,
        Built { name, kind, prefix, supervision, bridge }: Built,
        extensions: Extensions,
    ) -> impl Future<Output = Result<Name, Error>> + use<> {
        let report = Arc::new(Mutex::new(Report::new(name.clone(), kind)));
        let context = Context {
            name: name.clone(),
            bus: bus.clone(),
            extensions,
            registrations: Mutex::default(),
            report: report.clone(),
        };
        let (first_start, started) = oneshot::channel();
        let supervisor = Supervisor {
            bridge,
            context,
            attendance: Attendance::starting(bus.clone(), name.clone(), prefix),
            settings: supervision,
            restarts: VecDeque::new(),
            first_start: Some(first_start),
        };
        let stop = CancellationToken::new();
        let task = tokio::spawn(supervisor.supervise(stop.clone()));
        self.0.lock().push(Running { report, task: Some((stop.drop_guard(), task)) });
        async move {
            let stopped = |_| Err(Error::unavailable("it was stopped while it started"));
            started.await.unwrap_or_else(stopped).map_err(|mut error| {
                error.message = format!("bridge {name} cannot start: {}", error.message);
                error
            })?;
            Ok(name)
        }
    }
}
