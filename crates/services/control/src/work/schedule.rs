//! Schedule mode. Of the nodes on one store that have the same schedule, one takes each tick.

use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::Offset;
use pillion_journal::Error;
use pillion_wire::Uuid;
use serde_json::json;

use super::Work;
use crate::settings::fnv;
use crate::{Ending, Level};

/// The journal's state space with the last tick that each schedule has finished.
const SPACE: &str = "schedule";

/// How long a tick stays with a node that has stopped renewing it.
const LEASE: Duration = Duration::from_secs(15);

/// How often a node looks whether another has finished a tick, or has let go of it.
const LOOK: Duration = Duration::from_secs(1);

/// The longest sleep. A machine that was suspended, or whose clock was set, notices this soon.
const NAP: Duration = Duration::from_secs(30);

pub fn next_match(cron: &Cron, after: Timestamp) -> Option<Timestamp> {
    let after = Offset::UTC.to_datetime(Timestamp::from_second(after.as_second()).ok()?);
    Offset::UTC.to_timestamp(cron.find_next_occurrence(&after, false).ok()?).ok()
}

impl Work {
    pub(super) async fn follow_schedule(&self) -> Ending {
        let (key, holder, mut failures) = (self.schedule_key(), Uuid::now_v7().to_string(), 0);
        let events = &self.monitor.events;
        // Ticks that pass during a run are left out.
        while let Some(tick) = self.tick_after(Timestamp::now()) {
            events.emit(Level::Info, "trigger.armed", json!({"trigger": "schedule", "at": tick}));
            while let Some(left) = until(tick) {
                if !self.wait(left.min(NAP)).await {
                    return Ending::COMPLETED;
                }
            }
            match self.take(&key, &holder, tick).await {
                Ok(true) => {}
                Ok(false) => continue,
                Err(error) => {
                    events.say(
                        Level::Warn,
                        "trigger.skipped",
                        &format!("the store failed: {error}"),
                    );
                    continue;
                }
            }
            events.emit(Level::Info, "trigger.fired", json!({"trigger": "schedule", "at": tick}));
            let run = tokio::select! {
                run = self.ask(None, None) => run,
                never = self.renew(&key, &holder) => never,
            };
            if let Err(error) =
                self.hand_back(&key, &holder, (run != Ending::DRAINED).then_some(tick)).await
            {
                events.say(
                    Level::Warn,
                    "log",
                    &format!("another node may repeat this tick: {error}"),
                );
            }
            if let Some(ending) = self.judge(run, &mut failures) {
                return ending;
            }
        }
        Ending::COMPLETED
    }

    /// An interval counts from 1970, so that all nodes agree on the ticks.
    fn tick_after(&self, time: Timestamp) -> Option<Timestamp> {
        let flags = &self.monitor.settings().flags;
        if let Some(cron) = &flags.cron {
            return next_match(cron, time);
        }
        let period = i64::try_from(flags.interval?.as_millis()).ok()?;
        Timestamp::from_millisecond((time.as_millisecond() / period + 1) * period).ok()
    }

    /// What the nodes that share a schedule have in common.
    fn schedule_key(&self) -> String {
        let settings = self.monitor.settings();
        let (cron, interval) = (settings.flags.cron.as_ref(), settings.flags.interval);
        let job = json!([settings.instruction, cron.map(Cron::as_str), interval]).to_string();
        let (project, agent, shard) = (&self.project, &self.monitor.agent, settings.shard);
        format!("tick/{project}/{agent}/{shard}/{:016x}", fnv(&job))
    }

    /// Whether `tick` is ours. While another node has it, this waits until the next is due, in case
    /// that node dies.
    async fn take(&self, key: &str, holder: &str, tick: Timestamp) -> Result<bool, Error> {
        let next = self.tick_after(tick);
        loop {
            let held = self.journal.hold_lease(key, holder, LEASE).await?;
            let finished = self.journal.state(SPACE).await?.remove(key);
            if finished.and_then(|time| time.parse().ok()) >= Some(tick) {
                return self.hand_back(key, holder, None).await.map(|()| false);
            }
            if held {
                return Ok(true);
            }
            let Some(left) = next.and_then(until) else { return Ok(false) };
            if !self.wait(LOOK.min(left / 2)).await || left < LOOK / 10 {
                return Ok(false);
            }
        }
    }

    async fn renew(&self, key: &str, holder: &str) -> Ending {
        loop {
            tokio::time::sleep(LEASE / 3).await;
            if !self.journal.hold_lease(key, holder, LEASE).await.unwrap_or(false) {
                self.monitor.events.say(Level::Warn, "log", "another node may repeat this tick");
            }
        }
    }

    async fn hand_back(
        &self,
        key: &str,
        holder: &str,
        done: Option<Timestamp>,
    ) -> Result<(), Error> {
        if let Some(tick) = done {
            self.journal.set_state(SPACE, vec![(key.into(), Some(tick.to_string()))]).await?;
        }
        self.journal.release_lease(key, holder).await
    }
}

/// The time left until `time`, if it lies ahead.
fn until(time: Timestamp) -> Option<Duration> {
    let left = time.as_nanosecond() - Timestamp::now().as_nanosecond();
    u64::try_from(left).ok().filter(|&left| left > 0).map(Duration::from_nanos)
}
