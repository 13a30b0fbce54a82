//! Following the rooms: each new message is published, and queued for the agent.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hashlink::LruCache;
use pillion_bus::Bus;
use pillion_journal::Journal;
use pillion_wire::{Code, Error};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::answer::Answerers;
use crate::client::{Client, LONGEST_DELAY, Rooms, Synced, Timeline, is_refusal, is_throttled};
use crate::config::FirstSync;
use crate::message::Event;
use crate::state::{Behind, State, Waiting};

/// How many event ids are remembered, in case the server repeats one.
const REMEMBERED: usize = 1000;

/// How many of a room's waiting messages are held in memory. The others are fetched in their turn.
const HELD: usize = 16;

/// The least time that a sync without news takes, in case a proxy or server does not hold it.
const IDLE_SYNC: Duration = Duration::from_millis(100);

pub struct Follower {
    bus: Bus,
    client: Arc<Client>,
    state: State,
    cursor: Option<String>,
    behind: Behind,
    /// When the rooms that are behind are tried again, and the wait that led up to that.
    retry: (Instant, Duration),
    answerers: Option<Answerers>,
    next_place: u64,
    /// A batch that fails halfway is read again, so these two can differ.
    published: Mutex<LruCache<String, ()>>,
    queued: LruCache<String, ()>,
}

impl Follower {
    /// Takes up where the journal says that this bridge left off.
    pub async fn resume(bus: &Bus, client: Arc<Client>, journal: Journal) -> Result<Self, Error> {
        let state = State::new(journal, &client.settings);
        let (cursor, mut behind, waiting) = state.load().await?;
        behind.retain(|room, _| client.settings.rooms.contains(room));
        let agent = client.settings.agent.as_ref();
        let mut follower = Self {
            answerers: agent.map(|agent| Answerers::start(bus, &client, &state, agent)),
            bus: bus.clone(),
            client,
            state,
            cursor,
            behind,
            retry: (Instant::now(), Duration::ZERO),
            next_place: waiting.last().map_or(0, |last| last.place + 1),
            published: LruCache::new(REMEMBERED).into(),
            queued: LruCache::new(REMEMBERED),
        };
        follower.hand_over(waiting);
        Ok(follower)
    }

    /// Whether the next sync only finds out where the rooms stand.
    pub fn skips_next(&self) -> bool {
        self.cursor.is_none() && self.client.settings.first_sync == FirstSync::Skip
    }

    /// Waits for one batch and deals with it. If this fails or is dropped, the cursor stays.
    pub async fn step(&mut self) -> Result<(), Error> {
        let began = Instant::now();
        let Synced { next_batch, rooms } = tokio::select! {
            biased;
            // What comes from now on is for the node that starts next.
            () = self.bus.gate().draining() => std::future::pending().await,
            synced = self.client.sync(self.cursor.as_deref()) => synced?,
            () = sleep_until(self.retry.0), if !self.behind.is_empty() => {
                Synced { next_batch: self.cursor.clone().unwrap_or_default(), rooms: Rooms::default() }
            }
        };
        let settings = &self.client.settings;
        for room in &settings.rooms {
            let absent = self.cursor.is_none() && !rooms.join.contains_key(room);
            if absent || rooms.leave.contains_key(room) {
                tracing::warn!(
                    "{} is not in {room}, and hears nothing until it joins",
                    settings.user
                );
            }
        }
        let ours = rooms.join.into_iter().filter(|(room, _)| settings.rooms.contains(room));
        let ours = ours.filter(|(room, _)| !self.skips_next() && !self.behind.contains_key(room));
        let read = ours.map(|(id, room)| (id, room.timeline));
        // All that a room has missed is one gap, which reaches up to the new cursor.
        let due = self.retry.0 <= Instant::now();
        let missed = self.behind.keys().filter(|_| due).map(|room| {
            let prev_batch = Some(next_batch.clone());
            (room.clone(), Timeline { limited: true, prev_batch, ..Timeline::default() })
        });
        let read = join_all(read.chain(missed).map(|(id, timeline)| self.read(id, timeline))).await;
        let (mut waiting, mut behind) = (Vec::new(), self.behind.clone());
        for batch in read {
            let batch = batch?;
            waiting.extend(batch.waiting);
            behind.remove(&batch.room);
            behind.extend(batch.stuck_at.map(|token| (batch.room, token)));
        }
        if behind.is_empty() {
            self.retry.1 = Duration::ZERO;
        } else if due {
            let wait = (self.retry.1 * 2).max(settings.retry_delay).min(LONGEST_DELAY);
            self.retry = (Instant::now() + wait, wait);
        }
        for message in &mut waiting {
            message.place = self.next_place;
            self.next_place += 1;
        }
        if waiting.is_empty() && self.cursor.as_ref() == Some(&next_batch) && behind == self.behind
        {
            sleep_until(began + IDLE_SYNC).await;
            return Ok(());
        }
        self.state.advance(&next_batch, &behind, &waiting).await?;
        (self.cursor, self.behind) = (Some(next_batch), behind);
        self.hand_over(waiting);
        Ok(())
    }

    fn hand_over(&mut self, waiting: Vec<Waiting>) {
        let Some(answerers) = &self.answerers else { return };
        for message in waiting {
            self.queued.insert(message.event_id.clone(), ());
            answerers.push(message);
        }
    }

    /// Publishes one room's part of a batch, and gives the messages that await an answer.
    async fn read(&self, room: String, timeline: Timeline) -> Result<Batch, Error> {
        let from = self.behind.get(&room).or(self.cursor.as_ref());
        let mut batch = Batch { room, ..Batch::default() };
        let events = timeline.events.0;
        let is_new = events.iter().any(|event| event.is_entry_of(&self.client.settings.user));
        if timeline.limited
            && !is_new
            && let (Some(from), Some(to)) = (from, &timeline.prev_batch)
        {
            self.backfill(&mut batch, from.clone(), to).await?;
        }
        if batch.stuck_at.is_none() {
            self.take(&mut batch, events).await?;
        }
        Ok(batch)
    }

    async fn backfill(&self, batch: &mut Batch, mut from: String, to: &str) -> Result<(), Error> {
        loop {
            // Reading the whole batch again would run into the same rate limit again.
            let page =
                self.client.persist(is_throttled, || self.client.between(&batch.room, &from, to));
            let page = match page.await {
                Err(error) if is_refusal(&error) => {
                    tracing::error!("a gap in {} cannot be read: {}", batch.room, error.message);
                    return Ok(());
                }
                Err(error) => {
                    tracing::warn!("a gap in {} cannot be read yet: {}", batch.room, error.message);
                    batch.stuck_at = Some(from);
                    return Ok(());
                }
                Ok(page) => page,
            };
            self.take(batch, page.chunk.0).await?;
            // An empty page is not the end: its events may only be hidden from us.
            match page.end {
                Some(end) if end != from && end != to => from = end,
                _ => return Ok(()),
            }
        }
    }

    async fn take(&self, batch: &mut Batch, mut events: Vec<Event>) -> Result<(), Error> {
        let (room, settings) = (&*batch.room, &self.client.settings);
        // A room that has just been joined comes with its history, which was not said to us.
        if let Some(entry) = events.iter().rposition(|event| event.is_entry_of(&settings.user)) {
            events.drain(..entry);
            batch.waiting.clear();
        }
        if events.iter().any(|event| event.kind == "m.room.encrypted") {
            tracing::warn!("{} cannot read the encrypted messages of {room}", settings.name);
        }
        for event in events.into_iter().filter(|event| event.is_message(settings)) {
            let event_id = event.event_id.clone();
            if !self.published.lock().await.contains_key(&event_id) {
                match self.bus.publish(event.to_envelope(room, settings)).await {
                    Err(error) if error.code == Code::TransportFailure && error.retryable => {
                        return Err(error);
                    }
                    // One stuck subscriber, or one event that cannot be carried, stops no room.
                    Err(error) => tracing::warn!("{event_id} of {room}: {}", error.message),
                    Ok(()) => {}
                }
                self.published.lock().await.insert(event_id.clone(), ());
            }
            if let Some(answerers) = &self.answerers
                && !self.queued.contains_key(&event_id)
                && batch.ids.insert(event_id.clone())
            {
                let held = answerers.backlog(room) + batch.waiting.len() < HELD;
                let event = held.then(|| Box::new(event));
                batch.waiting.push(Waiting { place: 0, room: room.into(), event_id, event });
            }
        }
        Ok(())
    }
}

/// What one room has in one batch.
#[derive(Default)]
struct Batch {
    room: String,
    /// The token from which its gap could not be read.
    stuck_at: Option<String>,
    ids: HashSet<String>,
    waiting: Vec<Waiting>,
}
