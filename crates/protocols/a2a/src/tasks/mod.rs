//! The task store, which all dialects share.
//!
//! A task is a view of its recorded calls, so every node on a journal knows every task, and
//! answering costs no write but the recorder's own. Memory holds the turns under way here.

mod claim;
mod list;
mod recent;
mod record;
mod task;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_bus::Bus;
use pillion_edge::auth::{Caller, Role};
use pillion_edge::rpc::Fault;
use pillion_edge::server::Shares;
use pillion_journal::Journal;
use pillion_wire::{Name, Text, Timestamp, Uuid};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

pub use self::list::Query;
use self::recent::Recent;
use self::record::Record;
pub use self::task::Task;
pub use self::turns::Sent;
use crate::faults::{NOT_CANCELABLE, NOT_FOUND, internal};
use crate::types::State;

/// A task, and the news of its changes in this process.
pub type Held = watch::Sender<Task>;

/// How often the record is read for a task that another node may move.
const POLL: Duration = Duration::from_millis(250);

/// How long a turn has to stop once it is cancelled.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// The most bytes in the messages of the turns under way. A turn needs no connection to go on, so
/// nothing else holds a caller back.
const UNDER_WAY_LIMIT: usize = 128 << 20;

pub struct Tasks {
    bus: Bus,
    agent: Name,
    record: Option<Record>,
    recent: Mutex<Recent>,
    claims: claim::Claims,
    room: Shares,
}

impl Tasks {
    /// `record` is the journal and the project in which `bus` records its calls, if it does.
    pub fn new(bus: Bus, agent: Name, record: Option<(Journal, String)>) -> Arc<Self> {
        let record =
            record.map(|(journal, project)| Record { journal, project, agent: agent.clone() });
        let (recent, claims) = Default::default();
        let room = Shares::new(UNDER_WAY_LIMIT);
        Arc::new(Self { bus, agent, record, recent, claims, room })
    }

    /// The task as it stands. To a caller who may not see it, it does not exist.
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<Held, Fault> {
        let visible = |task: &Held| only_of(caller).is_none_or(|it| *it == task.borrow().owner);
        let mut found = self.find(id).await?.filter(visible);
        // Another node's recorder may not have committed it yet.
        if found.is_none() && self.record.is_some() && is_new(id) {
            sleep(POLL).await;
            found = self.find(id).await?.filter(visible);
        }
        found.ok_or_else(|| Fault::new(NOT_FOUND, format!("there is no task {id:.64}")))
    }

    /// Waits for news of a task that is not over, and gives where to look for the next. It may
    /// return when nothing has changed.
    pub async fn news(
        &self,
        mut task: watch::Receiver<Task>,
    ) -> Result<watch::Receiver<Task>, Fault> {
        if task.has_changed().unwrap_or(false) {
            return Ok(task);
        }
        let (id, here) = {
            let task = task.borrow();
            (task.id.clone(), task.here)
        };
        // A task that was read from the record has no sender left, and so no news of its own.
        let changed = async {
            if task.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        if timeout(if here { Duration::MAX } else { POLL }, changed).await.is_ok() {
            return Ok(task);
        }
        let gone = || Fault::new(NOT_FOUND, format!("the task {id} is no longer kept"));
        Ok(self.find(&id).await?.ok_or_else(gone)?.subscribe())
    }

    /// Cancels a task wherever it is, and gives it once it is over, which may be for another reason.
    pub async fn cancel(&self, caller: &Caller, mut task: Held) -> Result<Held, Fault> {
        let deadline = Instant::now() + CANCEL_WAIT;
        let id = task.borrow().id.clone();
        loop {
            let mut news = task.subscribe();
            let (state, run) = {
                let task = news.borrow_and_update();
                (task.state(), task.run.clone())
            };
            if state.is_over() {
                return Ok(task);
            }
            if Instant::now() >= deadline {
                let why =
                    "the node that holds this task has not stopped it: cancel it on that node";
                return Err(Fault::new(NOT_CANCELABLE, why));
            }
            if state == State::Working {
                self.bus.cancel_run(&run, "the task was cancelled").await;
            } else if let Some(task) = self.cancel_waiting(caller, &id).await? {
                return Ok(task);
            }
            let _ = timeout(POLL, news.wait_for(|task| task.state() != state)).await;
            task = self.get(caller, &id).await?;
        }
    }

    /// Gives nothing if a follow-up came first.
    async fn cancel_waiting(&self, caller: &Caller, id: &Text) -> Result<Option<Held>, Fault> {
        let Some(claim) = self.claim(id).await? else { return Ok(None) };
        let cancelled = async {
            let task = self.get(caller, id).await?;
            let mut ended = task.borrow().clone();
            if !ended.state().is_waiting() {
                return Ok(None);
            }
            if let Some(record) = &self.record {
                record.note_end(&ended, None).await.map_err(internal)?;
            }
            ended.cancelled(Timestamp::now());
            task.send_replace(ended);
            self.recent.lock().rested(&task);
            Ok(Some(task))
        };
        let cancelled = cancelled.await;
        claim.release().await;
        cancelled
    }

    pub fn is_recorded(&self) -> bool {
        self.record.is_some()
    }

    /// Waits until what has happened to tasks here would outlast a crash.
    pub async fn flush(&self) {
        if let Some(record) = &self.record {
            // The recorder reports a store that fails, and calls go on without it.
            let _ = record.journal.flush().await;
        }
    }

    async fn find(&self, id: &str) -> Result<Option<Held>, Fault> {
        let kept = || self.recent.lock().get(id);
        let is_current = |task: &Task| task.here || task.state().is_over();
        let Some(record) = &self.record else { return Ok(kept()) };
        if let Some(task) = kept() {
            let (here, over, run) = {
                let task = task.borrow();
                (task.here, task.state().is_over(), task.run.clone())
            };
            // What has been erased from the record must not live on here. But a journal in memory
            // drops runs to make room, which must not end a task that waits.
            let is_gone = !here && !record.has(&run).await.unwrap_or(true);
            if is_gone && (over || record.journal.is_durable()) {
                self.recent.lock().forget(id);
            } else if here || over {
                return Ok(Some(task));
            }
        }
        if Uuid::try_parse(id).is_err() {
            return Ok(None);
        }
        let Some(mut task) = record.task(id).await.map_err(internal)? else { return Ok(kept()) };
        record.check_alive(&mut task).await.map_err(internal)?;
        // A task that waits here may have been taken up on another node.
        let is_behind = |kept: &Task| task.turns > kept.turns || task.state().is_over();
        let mut recent = self.recent.lock();
        let kept = recent.get(id).filter(|kept| {
            let kept = kept.borrow();
            is_current(&kept) || !is_behind(&kept)
        });
        if kept.is_none() {
            recent.forget(id);
        }
        Ok(Some(kept.unwrap_or_else(|| Held::new(task))))
    }
}

/// The subject whose tasks alone `caller` may see. An operator sees all.
fn only_of(caller: &Caller) -> Option<&Text> {
    (caller.role < Role::Operator).then_some(&caller.subject)
}

/// Whether the id was made within the last two seconds.
fn is_new(id: &str) -> bool {
    let made = Uuid::try_parse(id).ok().and_then(|id| id.get_timestamp());
    made.is_some_and(|made| {
        made.to_unix().0.abs_diff(Timestamp::now().as_second().unsigned_abs()) <= 2
    })
}
