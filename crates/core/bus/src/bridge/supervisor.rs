//! Keeps one bridge alive.

use std::collections::VecDeque;
use std::time::Duration;

use pillion_wire::{Code, Error};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::absence::Attendance;
use super::registry::Erased;
use super::{Context, Health, Seconds};
use crate::middleware::{backoff, recovering};

/// How long a bridge may take to start. A first start may have to download a server.
const START_WAIT: Duration = Duration::from_secs(300);

/// How long a bridge may take to stop.
const STOP_WAIT: Duration = Duration::from_secs(10);

/// A life this long counts as a success. A bridge that dies sooner each time keeps backing off.
const STEADY: Duration = Duration::from_secs(30);

const BASE_DELAY: Seconds = Seconds::of(2);

/// A bridge's `config.supervision`.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Supervision {
    /// By default there is no limit: a peer that is down for an hour should not need our restart.
    max_restarts: Option<usize>,
    restart_window_seconds: Seconds,
    pub base_delay_seconds: Option<Seconds>,
    max_delay_seconds: Seconds,
    jitter_enabled: bool,
    health_failure_threshold: u32,
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            max_restarts: None,
            restart_window_seconds: Seconds::of(300),
            base_delay_seconds: None,
            max_delay_seconds: Seconds::of(60),
            jitter_enabled: true,
            health_failure_threshold: 3,
        }
    }
}

pub(super) struct Supervisor {
    pub bridge: Box<dyn Erased>,
    pub context: Context,
    pub attendance: Attendance,
    pub settings: Supervision,
    pub restarts: VecDeque<Instant>,
    /// Told how the first start went: `Err` only if there will be no other.
    pub first_start: Option<oneshot::Sender<Result<(), Error>>>,
}

impl Supervisor {
    pub async fn supervise(mut self, stop: CancellationToken) {
        loop {
            let ended = stop.run_until_cancelled(self.live()).await;
            let delay = ended.as_ref().and_then(|error| self.after_failure(error));
            self.stop().await;
            let Some(error) = ended else { return };
            if let Some(first_start) = self.first_start.take() {
                first_start.send(if delay.is_some() { Ok(()) } else { Err(error) }).ok();
            }
            // A bridge that has been given up stays, to tell its callers why.
            let Some(delay) = delay else { return stop.cancelled().await };
            if stop.run_until_cancelled(sleep(delay)).await.is_none() {
                return;
            }
        }
    }

    /// One life, and why it ended.
    async fn live(&mut self) -> Error {
        let Self { bridge, context, attendance, first_start, .. } = self;
        context.report.lock().message = "starting".into();
        match timeout(START_WAIT, recovering(|| bridge.start(context))).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => return error,
            Err(_) => return Error::timeout(format!("it did not start within {START_WAIT:?}")),
        }
        context.report.lock().started();
        attendance.running();
        if let Some(first_start) = first_start.take() {
            first_start.send(Ok(())).ok();
        }
        let steady = async {
            sleep(STEADY).await;
            context.succeeded();
            std::future::pending().await
        };
        let ended: Result<(), Error> = tokio::select! {
            ended = recovering(|| bridge.run(context)) => ended,
            never = steady => never,
        };
        ended.err().unwrap_or_else(|| Error::unavailable("the bridge ended by itself"))
    }

    async fn stop(&mut self) {
        self.context.registrations.lock().clear();
        let stop = recovering(|| async {
            let late = |_| Error::timeout(format!("it took more than {STOP_WAIT:?}"));
            timeout(STOP_WAIT, self.bridge.stop()).await.map_err(late)
        });
        if let Err(error) = stop.await {
            tracing::warn!("bridge {} did not stop cleanly: {}", self.context.name, error.message);
        }
    }

    /// Reports a failure, and gives the wait before the next life if there is to be one.
    fn after_failure(&mut self, error: &Error) -> Option<Duration> {
        self.attendance.failed(error);
        let Self { context, settings, restarts, .. } = self;
        let mut report = context.report.lock();
        report.failed(error, settings.health_failure_threshold);
        restarts.retain(|at| at.elapsed() < settings.restart_window_seconds.0);
        if is_lasting(error) || settings.max_restarts.is_some_and(|max| restarts.len() >= max) {
            report.health = Health::Unhealthy;
            report.given_up = true;
            report.message = "stopped for good".into();
            tracing::error!("bridge {} has stopped for good: {}", context.name, error.message);
            return None;
        }
        restarts.push_back(Instant::now());
        report.restarts_in_window = restarts.len();

        let asked = error.cause.as_ref().and_then(|cause| cause.get("retry_after_ms")?.as_u64());
        let base = settings.base_delay_seconds.unwrap_or(BASE_DELAY).0;
        let max = settings.max_delay_seconds.0;
        let longest = backoff(base, max, report.consecutive_failures);
        let delay = match asked {
            Some(millis) => Duration::from_millis(millis).min(max),
            None if settings.jitter_enabled => longest.mul_f64(fastrand::f64()),
            None => longest,
        };
        report.message = "waiting to restart".into();
        let (name, cause) = (&context.name, &error.message);
        tracing::warn!("bridge {name} failed, and restarts in {delay:.1?}: {cause}");
        Some(delay)
    }
}

fn is_lasting(error: &Error) -> bool {
    matches!(error.code, Code::InvalidRequest | Code::AuthFailure)
}
