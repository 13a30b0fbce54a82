//! Gives each lesson on a shelf its vector, in the background. A text is embedded once: its vector
//! is stored, for later starts and for other processes.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use pillion_journal::{View, ViewAccess};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::model::Encoder;
use crate::search::texts;
use crate::search::vectors::Direction;
use crate::shelf::Shelf;
use crate::view::Belief;
use crate::view::rows::{Key, Stored, Table};
use crate::{Experience, Result, blocking};

/// Requests wait for a stretch of embedding only this far into it. So a new lesson is found at
/// once, while a slow download or a large import delays only the first few requests.
const PATIENCE: Duration = Duration::from_secs(5);

/// Lessons that are looked up together.
const LOOKUPS: usize = 1024;

/// Texts that are embedded between two writes.
const EMBEDS: usize = 64;

/// When the latest stretch of embedding began, and a channel that closes when it ends.
#[derive(Default)]
pub struct Progress(Option<(Instant, watch::Receiver<()>)>);

impl Experience {
    /// Starts embedding what is new on `shelf`, and waits up to `wait` for the end of that.
    pub(crate) async fn embed_lessons(&self, shelf: &Arc<Shelf>, wait: Option<Duration>) {
        let embedder = &self.0.embedder;
        let wait = wait.or(embedder.failure().map(|_| Duration::ZERO));
        let deadline = wait.map(|wait| Instant::now() + wait);
        // A stretch that was just ending may have missed the newest lessons.
        for _ in 0..2 {
            if embedder.name().is_none() || shelf.index.read().await.unembedded.is_empty() {
                return;
            }
            let (began, mut running) = self.stretch(shelf);
            let deadline = deadline.unwrap_or(began + PATIENCE);
            if tokio::time::timeout_at(deadline, running.changed()).await.is_err() {
                return;
            }
        }
    }

    fn stretch(&self, shelf: &Arc<Shelf>) -> (Instant, watch::Receiver<()>) {
        let Progress(latest) = &mut *shelf.embedding.lock();
        latest.take_if(|(_, running)| running.has_changed().is_err());
        let start = || {
            let (running, watcher) = watch::channel(());
            let (experience, shelf) = (self.clone(), Arc::clone(shelf));
            tokio::spawn(async move {
                let _running = running;
                if let Some(encoder) = experience.0.embedder.load().await
                    && let Err(error) = experience.fill(&shelf, &encoder).await
                {
                    tracing::warn!(%error, "cannot store the vectors of lessons");
                }
            });
            (Instant::now(), watcher)
        };
        latest.get_or_insert_with(start).clone()
    }

    /// Stored vectors come first, so that a backlog of new texts does not hold up the old ones.
    async fn fill(&self, shelf: &Shelf, encoder: &Arc<Encoder>) -> Result<()> {
        for embed in [false, true] {
            let mut next = 0;
            loop {
                let index = shelf.read().await;
                let slots = index.unembedded.range(next..).map(|(slot, _)| *slot);
                let slots: Vec<_> = slots.take(if embed { EMBEDS } else { LOOKUPS }).collect();
                let Some(last) = slots.last() else { break };
                next = last + 1;
                let beliefs =
                    slots.iter().map(|slot| Arc::clone(&index.catalog.all()[*slot].belief));
                let beliefs: Vec<_> = beliefs.collect();
                drop(index);
                let directions = self.directions(&beliefs, encoder, embed).await?;

                let mut index = shelf.index.write().await;
                for (belief, directions) in beliefs.iter().zip(directions) {
                    let slot = index.catalog.slot(&belief.name.id);
                    let same = |slot: &_| texts(index.catalog.belief(*slot)).eq(texts(belief));
                    let Some(slot) = slot.filter(same) else { continue };
                    if !directions.is_empty() {
                        index.vectors.set(slot, &Direction::middle(&directions));
                    }
                    match texts(belief).count() - directions.len() {
                        missing @ 1.. if !embed => index.unembedded.insert(slot, missing),
                        _ => index.unembedded.remove(&slot),
                    };
                }
            }
        }
        Ok(())
    }

    /// The directions of each lesson's texts. Those that are not stored are left out, unless `embed`.
    async fn directions(
        &self,
        beliefs: &[Arc<Belief>],
        encoder: &Arc<Encoder>,
        embed: bool,
    ) -> Result<Vec<Vec<Direction>>> {
        let (beliefs, encoder) = (beliefs.to_vec(), Arc::clone(encoder));
        let model = encoder.id.clone();
        let look_up = move |view: &dyn View| {
            let lessons = beliefs.into_iter().map(|belief| {
                let owner = Key::of(Table::Vectors).text(&belief.name.project).text(&model);
                let found = texts(&belief).map(|text| {
                    let key = owner.clone().text(text);
                    let stored = view.get(key.as_bytes())?.map(Direction::from_bytes);
                    Ok(stored.ok_or_else(|| (key, text.to_owned())))
                });
                found.collect::<Stored<Vec<_>>>()
            });
            lessons.collect::<Stored<Vec<_>>>()
        };
        let lessons = self.read(look_up).await?;
        let complete = move || {
            let mut new = HashMap::default();
            let mut make = |(key, text): (Key, String)| {
                let made = new.entry(key.as_bytes().to_vec());
                made.or_insert_with(|| encoder.embed(&text)).clone()
            };
            let lessons = lessons.into_iter().map(|found| {
                let found = found.into_iter().filter(|found| embed || found.is_ok());
                found.filter_map(|found| found.map_or_else(&mut make, Some)).collect()
            });
            (lessons.collect(), new)
        };
        let (lessons, new) = blocking(complete).await;
        if !new.is_empty() {
            tracing::debug!(count = new.len(), "embedded");
            let store = move |view: &dyn View| {
                let mut made = new.iter().filter_map(|(key, made)| Some((key, made.as_ref()?)));
                made.try_for_each(|(key, direction)| view.put(key, &direction.to_bytes()))
            };
            self.journal().view(ViewAccess::Derive, store).await?;
        }
        Ok(lessons)
    }
}
