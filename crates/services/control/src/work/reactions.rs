//! Reactive mode: a run for each change of a subscribed resource.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use pillion_mcp::Reading;
use serde_json::json;
use tokio::sync::Notify;

use super::Work;
use crate::settings::fnv;
use crate::{Ending, Level, Mode, Monitor};

/// How many reactions run at once.
pub const PARALLEL: usize = 4;

/// How often changes that are held back are looked at again.
const LOOK: Duration = Duration::from_millis(250);

/// The wait before a change is tried again, when its run found the model or a server down.
const RETRY: Duration = Duration::from_secs(10);

/// The changes that wait for a run. A resource has one run at a time, and only its latest text waits.
pub struct Reactions {
    monitor: Arc<Monitor>,
    resources: Mutex<BTreeMap<String, Resource>>,
    arrived: Notify,
}

#[derive(Default)]
struct Resource {
    /// A hash of the text that was read last.
    seen: Option<u64>,
    /// Its text, and from when it is due.
    pending: Option<(String, Instant)>,
    running: bool,
}

pub(crate) struct Backlog {
    pub subscribed: usize,
    pub pending: usize,
    pub running: usize,
    pub lag: Duration,
}

impl Reactions {
    /// With nothing waiting.
    pub fn new(monitor: Arc<Monitor>) -> Arc<Self> {
        Arc::new(Self { monitor, resources: Mutex::default(), arrived: Notify::new() })
    }

    /// Takes a resource that has been read.
    pub fn offer(&self, Reading { uri, text, announced }: Reading) {
        let Monitor { events, counters, .. } = &*self.monitor;
        let (hash, fields) = (fnv(&text), json!({"resource_uri": uri}));
        let is_ours = self.monitor.settings().shard.owns(&uri);
        let mut resources = self.resources.lock();
        let resource = resources.entry(uri).or_default();
        match resource.seen.replace(hash) {
            None => events.emit(Level::Info, "subscribe", fields),
            Some(seen) if seen == hash && !announced => return,
            Some(_) => events.emit(Level::Info, "resource.updated", fields),
        }
        if !is_ours {
            return counters.count("shard_skipped", "");
        }
        let since = resource.pending.take().map_or_else(Instant::now, |(_, since)| since);
        resource.pending = Some((text, since.min(Instant::now())));
        self.arrived.notify_one();
    }

    /// Forgets what is no longer subscribed to, and warns of what no server has given.
    pub fn reconcile(&self) {
        let (settings, events) = (self.monitor.settings(), &self.monitor.events);
        let mut resources = self.resources.lock();
        self.arrived.notify_one();
        for (uri, _) in resources.extract_if(.., |uri, _| !settings.subscribe.contains(uri)) {
            events.emit(Level::Info, "unsubscribe", json!({"resource_uri": uri}));
        }
        let wanted = settings.subscribe.iter().filter(|_| settings.mode == Mode::Reactive);
        for uri in wanted.filter(|uri| !resources.contains_key(*uri)) {
            events.say(Level::Warn, "log", &format!("no MCP server has given {uri} so far"));
        }
    }

    pub(crate) fn backlog(&self) -> Backlog {
        let resources = self.resources.lock();
        let waiting = || resources.values().filter_map(|resource| resource.pending.as_ref());
        Backlog {
            subscribed: resources.len(),
            pending: waiting().count(),
            running: resources.values().filter(|resource| resource.running).count(),
            lag: waiting().map(|(_, since)| since.elapsed()).max().unwrap_or_default(),
        }
    }

    /// The URI and text that have waited longest, of those that may run.
    fn next(&self) -> Option<(String, String)> {
        let (settings, mut resources) = (self.monitor.settings(), self.resources.lock());
        let free = resources
            .iter_mut()
            .filter(|(uri, it)| !it.running && settings.subscribe.contains(*uri));
        let waiting = free.filter_map(|(uri, it)| Some((it.pending.as_ref()?.1, uri, it)));
        let (_, uri, resource) =
            waiting.filter(|(due, ..)| *due <= Instant::now()).min_by_key(|(due, ..)| *due)?;
        resource.running = true;
        Some((uri.clone(), resource.pending.take()?.0))
    }

    /// Ends a reaction. A text to `retry` waits again, unless a newer one has come.
    fn finish(&self, uri: &str, retry: Option<String>) {
        if let Some(resource) = self.resources.lock().get_mut(uri) {
            resource.running = false;
            let again = retry.map(|text| (text, Instant::now() + RETRY));
            resource.pending = resource.pending.take().or(again);
        }
    }
}

impl Work {
    pub(super) async fn react(&self) -> Ending {
        let Self { monitor, reactions, bus, .. } = self;
        monitor.events.emit(Level::Info, "trigger.armed", json!({"trigger": "reactive"}));
        reactions.reconcile();
        let mut running = FuturesUnordered::new();
        loop {
            // A change that waits here can still be replaced by a newer one.
            let may_start = || !bus.gate().status().paused && monitor.server_down().is_none();
            while running.len() < PARALLEL
                && may_start()
                && let Some((uri, text)) = reactions.next()
            {
                running.push(self.react_to(uri, text));
            }
            tokio::select! {
                biased;
                () = bus.gate().draining() => break,
                Some(()) = running.next() => {}
                () = reactions.arrived.notified() => {}
                () = tokio::time::sleep(LOOK), if reactions.backlog().pending > 0 => {}
            }
        }
        running.count().await;
        Ending::COMPLETED
    }

    async fn react_to(&self, uri: String, text: String) {
        self.monitor.counters.count("reactions", "");
        let fields = json!({"trigger": "reactive", "resource_uri": uri});
        self.monitor.events.emit(Level::Info, "trigger.fired", fields);
        let material = format!("The resource {uri} now holds:\n\n{text}");
        let ending = self.ask(None, Some(&material)).await;
        // After any other failure, the same text would fail the same way.
        let was_down = ending == Ending::SERVER_DOWN
            || ending.code == 4 && self.monitor.model_is_up() != Some(true);
        self.reactions.finish(&uri, was_down.then_some(text));
    }
}
