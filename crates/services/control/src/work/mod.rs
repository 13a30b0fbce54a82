//! The run modes: when the agent is given work.

mod reactions;
mod schedule;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::{Bus, Link, Request};
use pillion_edge::agent;
use pillion_journal::Journal;
use pillion_journal::secrets::scrub;
use pillion_wire::RunId;
pub(crate) use reactions::PARALLEL;
pub use reactions::Reactions;
pub(crate) use schedule::next_match;
use serde_json::json;

use crate::settings::ShardTimer;
use crate::watch::given_trace;
use crate::{Ending, Level, Mode, Monitor, ending, millis};

/// Runs in a row without an answer, after which a loop or a schedule gives up.
const MAX_FAILURES: u32 = 5;

/// The least wait of a loop after a failure. It doubles with each further one.
const BACKOFF: Duration = Duration::from_millis(250);

/// Gives a managed agent its work.
pub struct Work {
    /// The agent.
    pub monitor: Arc<Monitor>,
    /// Its node's bus.
    pub bus: Bus,
    /// Its node's record, through which the nodes on one store share a schedule.
    pub journal: Journal,
    /// Its node's project.
    pub project: String,
    /// The changes that start runs in reactive mode.
    pub reactions: Arc<Reactions>,
}

impl Work {
    /// Works as the mode says. A drain ends it as soon as the runs that it has begun are over.
    pub async fn run(&self) -> Ending {
        let settings = self.monitor.settings();
        let flags = &settings.flags;
        let has_timer = flags.interval.is_some() || flags.cron.is_some();
        let is_idle = settings.shard.index != 0 && flags.shard_timer == ShardTimer::Shard0;
        let ending = match settings.mode {
            Mode::Reactive => self.until_spent(self.react()).await,
            // Without a timer of our own, a cron job has started us.
            Mode::Schedule if !has_timer => return self.once().await,
            Mode::Loop | Mode::Schedule if is_idle => {
                self.monitor.events.say(Level::Info, "log", "the timer runs on shard 0 alone");
                self.until_spent(self.idle()).await
            }
            Mode::Loop => self.until_spent(self.repeat(flags.interval.unwrap_or_default())).await,
            Mode::Schedule => self.until_spent(self.follow_schedule()).await,
            Mode::Once | Mode::Workflow => return self.once().await,
        };
        if self.monitor.is_spent() { Ending { code: 0, ..Ending::OUT_OF_TOKENS } } else { ending }
    }

    /// Has a spent lifetime budget start a drain.
    async fn until_spent(&self, work: impl Future<Output = Ending>) -> Ending {
        let spent = async {
            self.monitor.spent().await;
            self.bus.gate().drain();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = spent => never,
            ending = work => ending,
        }
    }

    async fn once(&self) -> Ending {
        self.ask(Some(self.monitor.events.run_id.clone()), None).await
    }

    async fn idle(&self) -> Ending {
        self.bus.gate().draining().await;
        Ending::COMPLETED
    }

    async fn repeat(&self, interval: Duration) -> Ending {
        let armed = json!({"trigger": "loop", "interval_ms": millis(interval)});
        self.monitor.events.emit(Level::Info, "trigger.armed", armed);
        let mut failures = 0;
        loop {
            self.monitor.events.emit(Level::Info, "trigger.fired", json!({"trigger": "loop"}));
            if let Some(ending) = self.judge(self.ask(None, None).await, &mut failures) {
                return ending;
            }
            let backoff =
                if failures == 0 { Duration::ZERO } else { BACKOFF * (1 << (failures - 1)) };
            if !self.wait(interval.max(backoff)).await {
                return Ending::COMPLETED;
            }
        }
    }

    /// How a series of runs ends after this one, if it does.
    fn judge(&self, run: Ending, failures: &mut u32) -> Option<Ending> {
        match run.status {
            _ if run == Ending::DRAINED => return Some(run),
            "completed" => *failures = 0,
            "cancelled" => {}
            _ => *failures += 1,
        }
        if *failures < MAX_FAILURES {
            return None;
        }
        self.monitor.counters.count("restarts_tripped", "");
        let why = format!("{MAX_FAILURES} runs in a row had no answer");
        self.monitor.events.say(Level::Error, "trigger.stopped", &why);
        Some(Ending { code: Ending::CRASHED.code, ..run })
    }

    /// Waits, and says whether there may be another run.
    async fn wait(&self, time: Duration) -> bool {
        tokio::select! {
            biased;
            () = self.bus.gate().draining() => false,
            () = tokio::time::sleep(time) => true,
        }
    }

    /// One run on the instruction, with `material` after it. The answer goes to stdout.
    async fn ask(&self, run: Option<RunId>, material: Option<&str>) -> Ending {
        let Self { monitor, bus, .. } = self;
        let settings = monitor.settings();
        let task: Vec<_> = settings.instruction().into_iter().chain(material).collect();
        let mut request = Request::new(json!({"text": task.join("\n\n")}));
        request.envelope.traceparent = given_trace().map(|parent| parent.to_string().into());
        // The run is named here, or runs that share the given trace would be taken for one.
        let run = run.unwrap_or_else(|| RunId::from_trace(pillion_wire::Uuid::now_v7().as_u128()));
        request.run = Some((run, Link::Root));

        let is_draining = || bus.gate().status().draining;
        let answer = match bus.call(&monitor.agent, request).await {
            Err(_) if is_draining() => return Ending::DRAINED,
            Err(error) => Err(error),
            Ok(call) => call.invoke().await,
        };
        let (ending, text) = match &answer {
            Ok(last) => {
                let whole = |_| last.payload.as_str().into();
                (Ending::COMPLETED, Some(agent::text(&last.payload).unwrap_or_else(whole)))
            }
            Err(error) => match Ending::of(error, monitor.is_spent()) {
                Ending::CANCELLED if is_draining() => (Ending::DRAINED, None),
                ending => {
                    (ending, ending::partial(error).filter(|_| ending.partial).map(String::from))
                }
            },
        };
        if let Some(text) = text.map(|text| scrub(&text).into_owned()) {
            // Nobody may be reading, which is no failure of the run.
            writeln!(std::io::stdout(), "{text}").ok();
            monitor.state.lock().answer = Some(text);
        }
        ending
    }
}
