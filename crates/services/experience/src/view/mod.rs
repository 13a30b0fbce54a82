//! The knowledge view: the fold of `knowledge.*` and `hint.*` events, kept in the store.
//!
//! Each event is filed as a [`Mark`] under its lesson. Marks whose order matters make up the
//! lesson's [`Belief`], which is folded again from them if one arrives late. Offers and uses, which
//! are many, only add to a [`Tally`]. Whichever process reads next takes in the new events, in a
//! transaction that also moves the cursor, so each is counted once.

mod belief;
mod fold;
mod mark;
pub mod rows;

use std::sync::Arc;

use pillion_journal::{View, ViewAccess, ViewRow};
use serde::{Deserialize, Serialize};

pub use self::belief::{Belief, Standing, Tally};
pub use self::mark::{Change, Mark, Name};
use self::rows::{Key, Stored, Table};
use crate::{Experience, Reach, Result, Settings, blocking};

/// Events in one transaction, which other users of the store wait for.
const BATCH: usize = 500;

/// Rows that are read in one transaction.
pub const PAGE: usize = 2000;

/// How many revisions keep their list of changes. A reader further behind loads everything again.
const REVISIONS_KEPT: u64 = 1024;

impl Experience {
    /// Drops the view and folds it again from the log. Vectors are kept.
    pub async fn rebuild(&self) -> Result<()> {
        let reset = |view: &dyn View| {
            let revision = Head::read(view)?.revision + 1;
            Table::DERIVED.iter().try_for_each(|table| Key::of(*table).clear(view))?;
            Key::of(Table::Head).write(view, &Head { cursor: 0, revision })
        };
        self.journal().view(ViewAccess::Derive, reset).await?;
        self.catch_up().await.map(drop)
    }

    /// Drops all that was worked out from events of `project` that have been erased. Vectors that
    /// clients uploaded for its lessons go too if the `whole` project has.
    pub async fn forget(&self, project: &str, whole: bool) -> Result<()> {
        // Only once no process knows an erased lesson will none embed it again.
        self.rebuild().await?;
        let tables = [Table::Vectors, Table::Requests].into_iter();
        let keys = tables.chain(whole.then_some(Table::Uploads));
        let keys: Vec<_> = keys.map(|table| Key::of(table).text(project)).collect();
        let clear = move |view: &dyn View| keys.iter().try_for_each(|key| key.clear(view));
        self.journal().view(ViewAccess::Write, clear).await?;
        // Until the view was made again, notes could still be made from an erased lesson.
        Ok(self.journal().note_erasure().await?)
    }

    /// Takes in every event that has been acknowledged, and gives the view's revision.
    pub(crate) async fn catch_up(&self) -> Result<u64> {
        let (mut head, last) =
            self.read(|view| Ok((Head::read(view)?, view.last_event()?))).await?;
        while head.cursor < last {
            let settings = Arc::clone(&self.0.settings);
            let work = move |view: &dyn View| advance(view, &settings, last);
            head = self.journal().view(ViewAccess::Derive, work).await?;
        }
        Ok(head.revision)
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn View) -> Stored<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.journal().view(ViewAccess::Read, work).await?)
    }

    /// Adds each row of `range` to `all`. One page is read while the one before it is added.
    pub(crate) async fn gather<T: Send + 'static>(
        &self,
        range: Key,
        mut all: T,
        add: fn(&mut T, ViewRow) -> Stored<()>,
    ) -> Result<T> {
        let page = |after: Option<Vec<u8>>| {
            let range = range.clone();
            self.read(move |view| range.page(view, after.as_deref(), PAGE))
        };
        let mut rows = page(None).await?;
        while let Some((last, _)) = rows.last() {
            let next = page(Some(last.clone()));
            let work =
                move || rows.into_iter().try_for_each(|row| add(&mut all, row)).map(|()| all);
            let (next, added) = tokio::join!(next, blocking(work));
            (rows, all) = (next?, added?);
        }
        Ok(all)
    }
}

/// The lessons that changed after `revision`, up to `until`, unless that is no longer known.
pub fn changes(view: &dyn View, revision: u64, until: u64) -> Stored<Option<Vec<Name>>> {
    let mut names = Vec::new();
    for revision in revision + 1..=until {
        let Some(more) = Key::of(Table::Changes).number(revision).read::<Vec<Name>>(view)? else {
            return Ok(None);
        };
        names.extend(more);
    }
    names.sort_unstable();
    names.dedup();
    Ok(Some(names))
}

/// Tells every process that the rows of these lessons have changed.
pub fn announce(view: &dyn View, names: &[Name]) -> Stored<()> {
    Head::read(view)?.publish(view, names).map(drop)
}

/// The projects that have a lesson with this id.
pub fn owners(view: &dyn View, id: &str) -> Stored<Vec<String>> {
    Key::of(Table::Owners).text(id).all(view)
}

/// The lesson that `id` means in `project`: its own, or else one that is shared with it.
pub fn resolve(
    view: &dyn View,
    settings: &Settings,
    project: &str,
    id: &str,
) -> Stored<Option<Name>> {
    let name = |project: &str| Name { project: project.into(), id: id.into() };
    let mut owners = owners(view, id)?;
    if owners.iter().any(|owner| owner == project) {
        return Ok(Some(name(project)));
    }
    owners.sort_unstable();
    for name in owners.iter().map(|owner| name(owner)) {
        let reach: Option<(Name, Reach)> = Key::lesson(Table::Shared, &name).read(view)?;
        if reach.is_some_and(|(_, reach)| settings.shares(&reach, project)) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// All of a lesson's steps and its `uses` latest uses, in order.
pub fn marks(view: &dyn View, name: &Name, uses: usize) -> Stored<Vec<Mark>> {
    let mut marks: Vec<Mark> = Key::lesson(Table::Steps, name).all(view)?;
    if uses > 0 {
        marks.extend(Key::lesson(Table::Uses, name).latest::<Mark>(view, uses)?);
    }
    marks.sort_by_key(|mark| mark.place);
    Ok(marks)
}

/// A lesson's `count` latest marks, in order.
pub fn latest_marks(view: &dyn View, name: &Name, count: usize) -> Stored<Vec<Mark>> {
    let mut marks: Vec<Mark> = Key::lesson(Table::Steps, name).latest(view, count)?;
    marks.extend(Key::lesson(Table::Uses, name).latest::<Mark>(view, count)?);
    marks.sort_by_key(|mark| mark.place);
    Ok(marks.split_off(marks.len().saturating_sub(count)))
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Head {
    /// The place in the log of the last event taken in.
    cursor: i64,
    /// Rises with each transaction that changes the view.
    revision: u64,
}

impl Head {
    fn read(view: &dyn View) -> Stored<Self> {
        Ok(Key::of(Table::Head).read(view)?.unwrap_or_default())
    }

    fn publish(mut self, view: &dyn View, names: &[Name]) -> Stored<Self> {
        self.revision += 1;
        Key::of(Table::Changes).number(self.revision).write(view, &names)?;
        if let Some(old) = self.revision.checked_sub(REVISIONS_KEPT) {
            Key::of(Table::Changes).number(old).clear(view)?;
        }
        Key::of(Table::Head).write(view, &self).map(|()| self)
    }
}

/// Takes in one batch of events, unless another reader has already got as far as `goal`.
fn advance(view: &dyn View, settings: &Settings, goal: i64) -> Stored<Head> {
    let head = Head::read(view)?;
    if head.cursor >= goal {
        return Ok(head);
    }
    let events = view.events(head.cursor, BATCH)?;
    let cursor = events.last().map_or(goal, |(seq, _)| *seq);
    let readable = events.into_iter().filter_map(|(seq, event)| Some((seq, event?)));
    Head { cursor, ..head }.publish(view, &fold::fold(view, settings, readable)?)
}
