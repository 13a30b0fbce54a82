//! The task that takes the recorder's queue to the store.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use pillion_wire::Timestamp;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout};

use super::notes::Name;
use super::seen::{Seen, Sighting, gap};
use super::{Signal, State};
use crate::content::Packer;
use crate::error::{Error, Result};
use crate::record::Entry;
use crate::runs::ALIVE_FOR;
use crate::store::Store;

/// How long calls gather before they share a commit.
const GATHER: Duration = Duration::from_millis(20);

/// A call that has been open this long has its start stored, so other processes see it run.
const LONG: Duration = Duration::from_millis(100);

/// How often to try a store that is failing.
const RETRY: Duration = Duration::from_secs(1);

/// The most runs whose gaps are remembered while the store is failing.
pub(super) const MAX_GAPS: usize = 200_000;

pub(super) async fn run(
    store: Store,
    state: Arc<Mutex<State>>,
    mut signals: UnboundedReceiver<Signal>,
) {
    let (gaps, packer) = Default::default();
    let mut writer = Writer { store, state, gaps, packer, vouched: Instant::now() };
    let mut open = true;
    while open {
        let first = match writer.patience() {
            Some(wait) => timeout(wait, signals.recv()).await.unwrap_or(Some(Signal::Hurry)),
            None => signals.recv().await,
        };
        if matches!(first, Some(Signal::Wake)) {
            continue;
        }
        open = first.is_some();
        let (mut young, mut replies) = (false, Vec::new());
        for signal in first.into_iter().chain(std::iter::from_fn(|| signals.try_recv().ok())) {
            if let Signal::Flush(with_young, reply) = signal {
                young |= with_young;
                replies.push(reply);
            }
        }
        let written = writer.write(young).await;
        replies.into_iter().for_each(|reply| drop(reply.send(written.clone())));
        writer.vouch().await;
    }
}

struct Writer {
    store: Store,
    state: Arc<Mutex<State>>,
    /// The runs that have lost records and are not yet marked, by project and id.
    gaps: HashMap<Name, Timestamp>,
    packer: Packer,
    vouched: Instant,
}

impl Writer {
    /// How long to wait before the next write, if one is needed at all.
    fn patience(&self) -> Option<Duration> {
        let mut state = self.state.lock();
        let busy = !state.ready.is_empty() || !state.young.is_empty();
        state.awake = busy || !self.gaps.is_empty();
        if busy {
            return Some(if state.bytes > super::BACKLOG / 2 { Duration::ZERO } else { GATHER });
        }
        (state.awake || !state.long.is_empty()).then_some(RETRY)
    }

    async fn write(&mut self, young: bool) -> Result<()> {
        let (group, bytes) = {
            let state = &mut *self.state.lock();
            let cutoff = Timestamp::now() - LONG;
            let mut group = Vec::with_capacity(state.ready.len());
            let old = state.young.extract_if(|_, call| young || call.info.started < cutoff);
            let mut old: Vec<_> = old.collect();
            old.sort_unstable_by_key(|(number, _)| *number);
            let mut requests = Vec::new();
            for (number, call) in old {
                state.long.insert(number, call.clone());
                // A model's request answers the reply before it, which must be stored first.
                if call.derived.is_some() { &mut requests } else { &mut group }
                    .push(Sighting::Begin(call));
            }
            group.extend(state.ready.drain(..).chain(requests));
            (group, state.bytes)
        };
        if group.is_empty() && self.gaps.is_empty() {
            return Ok(());
        }
        let runs: Vec<_> =
            group.iter().map(|seen| (seen.call().run(), seen.call().info.started)).collect();
        let mut packer = std::mem::take(&mut self.packer).since(self.store.sweeps());
        let entries = move || {
            let mut entries = Vec::with_capacity(group.len());
            group.into_iter().for_each(|seen| seen.store(&mut packer, &mut entries));
            (entries, packer)
        };
        let written = match tokio::task::spawn_blocking(entries).await {
            Ok((entries, packer)) => self.append(entries).await.map(|()| self.packer = packer),
            Err(error) => Err(Error::store(error)),
        };
        {
            let State { bytes: unwritten, notes, young, ready, .. } = &mut *self.state.lock();
            *unwritten -= bytes;
            if let Some(notes) = notes.as_mut().filter(|_| written.is_ok() && self.gaps.is_empty())
            {
                let _ = notes.keep(young.values().chain(ready.iter().map(Sighting::call)));
            }
        }
        if let Err(error) = &written {
            if self.gaps.is_empty() {
                tracing::error!(%error, "calls are not being recorded; their runs will show gaps");
            }
            let room = MAX_GAPS - self.gaps.len();
            if room > 0 && runs.len() >= room {
                tracing::error!("too many runs have gaps; further ones will not be marked");
            }
            for (run, at) in runs.into_iter().take(room) {
                self.gaps.entry(run).or_insert(at);
            }
        }
        written
    }

    async fn append(&mut self, mut entries: Vec<Entry>) -> Result<()> {
        let mark = |((project, run), at): (&Name, &Timestamp)| Entry::new(gap(project, run, *at));
        entries.extend(self.gaps.iter().next().map(mark));
        // One mark finds out whether the store is back, before all the others are made.
        self.store.append(entries).await?;
        if let Some(marked) = self.gaps.keys().next().cloned() {
            self.gaps.remove(&marked);
            if let Err(error) = self.store.append(self.gaps.iter().map(mark).collect()).await {
                tracing::warn!(%error, "cannot mark the runs that have gaps yet");
                return Ok(());
            }
            self.gaps = HashMap::default();
            tracing::info!("calls are being recorded again");
        }
        Ok(())
    }

    /// Tells the store which runs still have an open call here. Should this process die, the
    /// silence lets any other see that those calls were cut.
    async fn vouch(&mut self) {
        if self.vouched.elapsed() < ALIVE_FOR / 4 {
            return;
        }
        self.vouched = Instant::now();
        let runs: HashSet<_> = self.state.lock().long.values().map(Seen::run).collect();
        if !runs.is_empty()
            && let Err(error) = self.store.vouch(runs.into_iter().collect()).await
        {
            tracing::debug!(%error, "cannot note that calls are still running");
        }
    }
}
