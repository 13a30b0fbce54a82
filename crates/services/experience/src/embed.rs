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

/// Lessons that are embedded between two writes.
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
        if shelf.read().await.vectors.is_empty() {
            self.restore(shelf, encoder).await?;
        }
        let mut next = 0;
        loop {
            let index = shelf.read().await;
            let slots: Vec<_> =
                index.unembedded.range(next..).take(EMBEDS).map(|it| *it.0).collect();
            let Some(last) = slots.last() else { return Ok(()) };
            next = last + 1;
            let beliefs = slots.iter().map(|slot| Arc::clone(&index.catalog.all()[*slot].belief));
            let beliefs: Vec<_> = beliefs.collect();
            drop(index);
            let directions = self.directions(&beliefs, encoder).await?;

            let mut index = shelf.index.write().await;
            for belief in &beliefs {
                let slot = index.catalog.slot(&belief.name.id);
                let same = |slot: &_| texts(index.catalog.belief(*slot)).eq(texts(belief));
                let Some(slot) = slot.filter(same) else { continue };
                index.embed(slot, &among(&directions, belief, encoder), true);
            }
        }
    }

    /// Reads the project's stored vectors in one pass.
    async fn restore(&self, shelf: &Shelf, encoder: &Arc<Encoder>) -> Result<()> {
        let range = Key::of(Table::Vectors).text(&shelf.project).text(&encoder.id);
        let stored = self.gather(range, Directions::default(), |all, (key, row)| {
            all.insert(key, Direction::from_bytes(row));
            Ok(())
        });
        let (stored, encoder) = (stored.await?, Arc::clone(encoder));
        let mut index = Arc::clone(&shelf.index).write_owned().await;
        let place = move || {
            for slot in Vec::from_iter(index.unembedded.keys().copied()) {
                let found = among(&stored, index.catalog.belief(slot), &encoder);
                index.embed(slot, &found, false);
            }
        };
        blocking(place).await;
        Ok(())
    }

    /// The directions of the lessons' texts. Those that are not stored are made and stored.
    async fn directions(
        &self,
        beliefs: &[Arc<Belief>],
        encoder: &Arc<Encoder>,
    ) -> Result<Directions> {
        let wanted = beliefs.iter().flat_map(|belief| keyed(belief, encoder));
        let wanted: HashMap<_, _> = wanted.map(|(key, text)| (key, text.to_owned())).collect();
        let look_up = move |view: &dyn View| {
            let (mut stored, mut new) = (Directions::default(), Vec::new());
            for (key, text) in wanted {
                match view.get(&key)? {
                    Some(row) => drop(stored.insert(key, Direction::from_bytes(row))),
                    None => new.push((key, text)),
                }
            }
            Stored::Ok((stored, new))
        };
        let ((mut all, new), encoder) = (self.read(look_up).await?, Arc::clone(encoder));
        let embed = move |(key, text): (_, String)| Some((key, encoder.embed(&text)?));
        let made: Vec<(Vec<u8>, _)> =
            blocking(|| new.into_iter().filter_map(embed).collect()).await;
        if !made.is_empty() {
            tracing::debug!(count = made.len(), "embedded");
            let store = move |view: &dyn View| {
                made.iter().try_for_each(|(key, it)| view.put(key, &it.to_bytes())).map(|()| made)
            };
            all.extend(self.journal().view(ViewAccess::Derive, store).await?);
        }
        Ok(all)
    }
}

/// By the keys that they are stored under.
type Directions = HashMap<Vec<u8>, Direction>;

/// Those of `all` that belong to the texts of a lesson, in their order.
fn among<'a>(all: &'a Directions, belief: &Belief, encoder: &Encoder) -> Vec<&'a Direction> {
    keyed(belief, encoder).filter_map(|(key, _)| all.get(&key)).collect()
}

/// The texts of a lesson that `encoder` can read, each after the key of its vector.
fn keyed<'a>(belief: &'a Belief, encoder: &'a Encoder) -> impl Iterator<Item = (Vec<u8>, &'a str)> {
    let owner = Key::of(Table::Vectors).text(&belief.name.project).text(&encoder.id);
    texts(belief)
        .filter(|text| encoder.reads(text))
        .map(move |text| (owner.clone().text(text).as_bytes().to_vec(), text))
}
