//! Keeps in memory the lessons of each project that is in use, in step with the stored view.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use pillion_journal::View;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::embed::Progress;
use crate::search::Index;
use crate::view::rows::{Key, Stored, Table, decode};
use crate::view::{self, Name, PAGE, Standing, Tally};
use crate::{Experience, Reach, Result, Settings};

/// A project's lessons leave memory when they have not been asked for in this time.
const IDLE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Shelves(Mutex<HashMap<String, (Arc<Shelf>, Instant)>>);

pub struct Shelf {
    pub project: String,
    pub index: Arc<RwLock<Index>>,
    pub embedding: Mutex<Progress>,
    /// The revision of the view that the index has reached. It is locked during an update.
    pub revision: tokio::sync::Mutex<Option<u64>>,
}

impl Shelf {
    pub async fn read(&self) -> OwnedRwLockReadGuard<Index> {
        Arc::clone(&self.index).read_owned().await
    }
}

impl Experience {
    /// The lessons that `project` sees now.
    pub(crate) async fn shelf(&self, project: &str) -> Result<Arc<Shelf>> {
        let shelf = {
            let mut shelves = self.0.shelves.0.lock();
            let (shelf, used) = shelves.entry(project.into()).or_insert_with(|| {
                let (index, embedding, revision) = Default::default();
                let shelf = Shelf { project: project.into(), index, embedding, revision };
                (Arc::new(shelf), Instant::now())
            });
            *used = Instant::now();
            Arc::clone(shelf)
        };
        let revision = self.catch_up().await?;
        self.update(&shelf, revision).await?;
        Ok(shelf)
    }

    pub(crate) async fn tend_shelves(&self) -> Result<()> {
        let erased = self.journal().last_erasure().await?;
        *self.0.erased.lock() = erased;
        let revision = self.catch_up().await?;
        let shelves: Vec<_> = {
            let mut shelves = self.0.shelves.0.lock();
            shelves.retain(|_, (shelf, used)| {
                let empty =
                    shelf.index.try_read().is_ok_and(|index| index.catalog.all().is_empty());
                Arc::strong_count(shelf) > 1 || (!empty && used.elapsed() < IDLE)
            });
            shelves.values().map(|(shelf, _)| Arc::clone(shelf)).collect()
        };
        for shelf in shelves {
            self.update(&shelf, revision).await?;
            if self.0.embedder.loaded().is_some() {
                self.embed_lessons(&shelf, Some(Duration::ZERO)).await;
            }
        }
        Ok(())
    }

    /// Rows are read as they are now, which may be later than `revision`. Reading them again for
    /// that later revision does no harm.
    async fn update(&self, shelf: &Shelf, revision: u64) -> Result<()> {
        let mut reached = shelf.revision.lock().await;
        if *reached >= Some(revision) {
            return Ok(());
        }
        if !self.apply_changes(shelf, *reached, revision).await? {
            let index = self.load(&shelf.project).await?;
            *shelf.index.write().await = index;
        }
        *reached = Some(revision);
        Ok(())
    }

    /// Says whether the changes were enough to bring the shelf up to date.
    async fn apply_changes(&self, shelf: &Shelf, from: Option<u64>, to: u64) -> Result<bool> {
        let Some(from) = from else { return Ok(false) };
        let Some(names) = self.read(move |view| view::changes(view, from, to)).await? else {
            return Ok(false);
        };
        let uploads: Arc<[_]> = shelf.read().await.uploaded.keys().cloned().collect();
        for names in names.chunks(PAGE) {
            let (names, uploads) = (names.to_vec(), Arc::clone(&uploads));
            let (settings, project) = (Arc::clone(&self.0.settings), shelf.project.clone());
            let read = move |view: &dyn View| {
                let changed = names.into_iter().map(|name| {
                    let lesson = visible(view, &settings, &project, &name)?;
                    let vectors = uploads.iter().map(|model| {
                        Ok((model.clone(), crate::neighbors::uploaded(view, &name, model)?))
                    });
                    Ok((vectors.collect::<Stored<Vec<_>>>()?, name, lesson))
                });
                changed.collect::<Stored<Vec<_>>>()
            };
            let changed = self.read(read).await?;
            let mut index = shelf.index.write().await;
            for (vectors, name, lesson) in changed {
                match lesson {
                    Some(lesson) => {
                        let slot = index.put(lesson);
                        for (model, vector) in vectors {
                            index.uploaded.entry(model).or_default().set(slot, vector);
                        }
                    }
                    // A lesson that has moved to another unit is too rare to deserve a quick way.
                    None if index.catalog.get(&name.id).is_some_and(|l| l.belief.name == name) => {
                        return Ok(false);
                    }
                    None => {}
                }
            }
        }
        Ok(true)
    }

    async fn load(&self, project: &str) -> Result<Index> {
        // A lesson's tally and its belief have the same key, but for the table.
        let [tallies, beliefs] =
            [Table::Tallies, Table::Beliefs].map(|it| Key::of(it).text(project));
        let tallies = self.gather(tallies, HashMap::<_, Tally>::default(), |all, (key, row)| {
            decode(&row).map(|tally| _ = all.insert(key[1..].to_vec(), tally))
        });
        let all = (Index::default(), tallies.await?);
        let loaded = self.gather(beliefs, all, |(index, tallies), (key, row)| {
            let tally = tallies.remove(&key[1..]).unwrap_or_default();
            decode(&row).map(|belief| _ = index.put(Standing { belief, tally }))
        });
        let (mut index, _) = loaded.await?;

        let (settings, project) = (Arc::clone(&self.0.settings), project.to_owned());
        let shared = move |view: &dyn View| {
            let shared = Key::of(Table::Shared).all::<(Name, Reach)>(view)?.into_iter();
            let foreign = shared.filter(|(name, _)| name.project != project);
            let seen = foreign.map(|(name, _)| visible(view, &settings, &project, &name));
            seen.filter_map(Stored::transpose).collect::<Stored<Vec<_>>>()
        };
        for lesson in self.read(shared).await? {
            index.put(lesson);
        }
        Ok(index)
    }
}

/// The lesson, if it is the one that its id means in `project`.
fn visible(
    view: &dyn View,
    settings: &Settings,
    project: &str,
    name: &Name,
) -> Stored<Option<Standing>> {
    let meant = name.project == project
        || view::resolve(view, settings, project, &name.id)?.as_ref() == Some(name);
    if meant { Standing::read(view, name) } else { Ok(None) }
}
