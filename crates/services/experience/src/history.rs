//! What was believed at an earlier time, and how it came to be.

use std::ops::Deref;

use jiff::Timestamp;
use pillion_journal::{Json, Scope, View};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedRwLockReadGuard;

use crate::catalog::Catalog;
use crate::list::{Summary, summary};
use crate::view::rows::Stored;
use crate::view::{self, Change, Mark, Name, Standing};
use crate::{Error, Experience, Lesson, Result};

/// A lesson's history holds this many of its latest offers and uses. Its chain has them all.
const USES_SHOWN: usize = 200;

/// Lessons whose marks are read in one transaction.
const PAGE: usize = 256;

/// The life of a lesson, event by event.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Chain {
    /// The lesson.
    pub knowledge_id: String,
    /// The project that looks.
    pub project: String,
    /// How many events there are.
    pub count: usize,
    /// The events, oldest first.
    pub chain: Vec<ChainLink>,
}

/// One event of a [`Chain`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChainLink {
    /// `appeared`, `recalled`, `injected`, `outcome` or `lifecycle`.
    pub r#type: String,
    /// The event's id.
    pub event_id: String,
    /// The event's own type.
    pub event_type: String,
    /// When it occurred.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub at: Timestamp,
    /// The event's data, unless it belongs to a project that the caller may not read.
    pub details: Option<Json>,
}

/// How a project's knowledge differs between two times. An empty list is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// The project that looks.
    pub project: String,
    /// The earlier time.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub from: Timestamp,
    /// The later time.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub to: Timestamp,
    /// The lessons that it saw only at `to`.
    pub added: Option<Vec<Lesson>>,
    /// The lessons that it saw only at `from`.
    pub removed: Option<Vec<Lesson>>,
    /// The lessons whose state, reach or risk has changed, as they were at `to`.
    pub changed: Option<Vec<Lesson>>,
    /// How many each list holds.
    pub count: DiffCount,
}

/// The sizes of the lists of a [`Diff`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiffCount {
    /// Of `added`.
    pub added: usize,
    /// Of `removed`.
    pub removed: usize,
    /// Of `changed`.
    pub changed: usize,
}

impl Experience {
    /// Every event of the lesson that `id` means in `project`, with the data of those in `scope`.
    pub async fn chain(&self, project: &str, id: &str, scope: &Scope) -> Result<Chain> {
        let name = self.name_of(project, id).await?;
        let mut marks = self.read(move |view| view::marks(view, &name, usize::MAX)).await?;
        let proposal = marks.iter().position(|mark| matches!(mark.change, Change::Propose(_)));
        proposal.inspect(|proposal| marks[..=*proposal].rotate_right(1));
        let mut chain = Vec::with_capacity(marks.len());
        for Mark { place, event_id, source_id, r#type: event_type, change, .. } in marks {
            let r#type = match change {
                Change::Propose(_) if chain.is_empty() => "appeared",
                Change::Offer => "recalled",
                Change::Use => "injected",
                Change::Outcome { .. } | Change::Remark | Change::Ignore => "outcome",
                _ => "lifecycle",
            };
            let event = self.journal().event(&event_id, None, Some(&source_id), scope).await?;
            let (r#type, details) = (r#type.into(), event.and_then(|event| event.data));
            chain.push(ChainLink { r#type, event_id, event_type, at: place.0, details });
        }
        Ok(Chain { knowledge_id: id.into(), project: project.into(), count: chain.len(), chain })
    }

    /// What changed for `project` through the events that occurred after `from`, up to `to`.
    pub async fn diff(&self, project: &str, from: Timestamp, to: Timestamp) -> Result<Diff> {
        if from >= to {
            return Err(Error::query("from must be before to"));
        }
        let [then, later] = [from, to].map(|time| Moment { as_of: Some(time), known_at: None });
        let (before, after) =
            (self.catalog_at(project, then).await?, self.catalog_at(project, later).await?);
        let (before, after): (&Catalog, &Catalog) = (&before, &after);
        let only_in = |one: &Catalog, other: &Catalog| {
            let slots = 0..one.all().len();
            let slots = slots.filter(|slot| other.slot(&one.belief(*slot).name.id).is_none());
            slots.map(|slot| summary(one, slot)).collect()
        };
        let risks = [before.at_risk(), after.at_risk()];
        let changed = after.all().iter().enumerate().filter_map(|(slot, new)| {
            let old_slot = before.slot(&new.belief.name.id)?;
            let (old, new) = (before.belief(old_slot), &new.belief);
            let same = (old.state(), &old.proposal.reach, risks[0].contains(&old_slot))
                == (new.state(), &new.proposal.reach, risks[1].contains(&slot));
            (!same).then(|| summary(after, slot))
        });
        let changed = changed.collect();
        let list = async |mut lessons: Vec<Summary>, moment| {
            lessons.sort_by(|a, b| a.0.belief.name.cmp(&b.0.belief.name));
            let lessons = self.with_history(lessons, moment).await?;
            Result::Ok((lessons.len(), Some(lessons).filter(|lessons| !lessons.is_empty())))
        };
        let added = list(only_in(after, before), later).await?;
        let removed = list(only_in(before, after), then).await?;
        let changed = list(changed, later).await?;
        let count = DiffCount { added: added.0, removed: removed.0, changed: changed.0 };
        let (added, removed, changed) = (added.1, removed.1, changed.1);
        Ok(Diff { project: project.into(), from, to, added, removed, changed, count })
    }

    /// The name of the lesson that `id` means in `project`.
    pub(crate) async fn name_of(&self, project: &str, id: &str) -> Result<Name> {
        self.catch_up().await?;
        let (settings, asked) = (self.0.settings.clone(), (project.to_owned(), id.to_owned()));
        let name =
            self.read(move |view| view::resolve(view, &settings, &asked.0, &asked.1)).await?;
        name.ok_or_else(|| Error::NotFound(id.into()))
    }

    /// What `project` saw at `moment`. Only lessons that have changed since are folded again.
    pub(crate) async fn catalog_at(&self, project: &str, moment: Moment) -> Result<Snapshot> {
        let index = self.shelf(project).await?.read().await;
        if moment == Moment::default() {
            return Ok(Box::new(OwnedRwLockReadGuard::map(index, |index| &index.catalog)));
        }
        let is_same =
            |lesson: &Standing| moment.includes(lesson.updated_at(), lesson.received_at());
        let (same, changed): (Vec<_>, _) = index.catalog.all().iter().cloned().partition(is_same);
        drop(index);
        let mut catalog = Catalog::default();
        same.into_iter().for_each(|lesson| _ = catalog.put(lesson));
        for lessons in changed.chunks(PAGE) {
            let names: Vec<_> = lessons.iter().map(|lesson| lesson.belief.name.clone()).collect();
            let fold = move |view: &dyn View| {
                let folded =
                    names.iter().map(|name| Ok(Standing::fold(name, &moment.marks(view, name)?)));
                folded.collect::<Stored<Vec<_>>>()
            };
            for lesson in self.read(fold).await?.into_iter().flatten() {
                let (owner, reach) = (&lesson.belief.name.project, &lesson.belief.proposal.reach);
                if owner == project || self.0.settings.shares(reach, project) {
                    catalog.put(lesson);
                }
            }
        }
        Ok(Box::new(Box::new(catalog)))
    }

    /// The lesson that `id` means in `project` and all that it rests on, without loading the rest.
    pub(crate) async fn catalog_around(&self, project: &str, id: &str) -> Result<Snapshot> {
        self.catch_up().await?;
        let (settings, project) = (self.0.settings.clone(), project.to_owned());
        let (mut catalog, mut open) = (Catalog::default(), vec![id.to_owned()]);
        let read = move |view: &dyn View| {
            while let Some(id) = open.pop() {
                if catalog.slot(&id).is_none()
                    && let Some(name) = view::resolve(view, &settings, &project, &id)?
                    && let Some(lesson) = Standing::read(view, &name)?
                {
                    let links = lesson.belief.links.iter().filter(|link| link.is_dependence());
                    open.extend(links.map(|link| link.target_id.clone()));
                    catalog.put(lesson);
                }
            }
            Ok(Box::new(catalog))
        };
        Ok(Box::new(self.read(read).await?))
    }

    pub(crate) async fn with_history(
        &self,
        all: Vec<Summary>,
        moment: Moment,
    ) -> Result<Vec<Lesson>> {
        let mut lessons = Vec::with_capacity(all.len());
        for page in all.chunks(PAGE).map(<[_]>::to_vec) {
            let read = move |view: &dyn View| {
                let lessons = page.into_iter().map(|(lesson, risk_sources)| {
                    Ok(lesson.lesson(risk_sources, moment.history(view, &lesson)?))
                });
                lessons.collect::<Stored<Vec<_>>>()
            };
            lessons.extend(self.read(read).await?);
        }
        Ok(lessons)
    }
}

/// A point on both axes of time. The default is the present.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Moment {
    pub as_of: Option<Timestamp>,
    pub known_at: Option<Timestamp>,
}

impl Moment {
    fn includes(self, occurred: Timestamp, received: Timestamp) -> bool {
        self.as_of.is_none_or(|t| occurred <= t) && self.known_at.is_none_or(|t| received <= t)
    }

    fn marks(self, view: &dyn View, name: &Name) -> Stored<Vec<Mark>> {
        let mut marks = view::marks(view, name, usize::MAX)?;
        marks.retain(|mark| self.includes(mark.place.0, mark.received));
        Ok(marks)
    }

    fn history(self, view: &dyn View, lesson: &Standing) -> Stored<Vec<Mark>> {
        let name = &lesson.belief.name;
        if self == Self::default() {
            return view::marks(view, name, lesson.tally.latest.map_or(0, |_| USES_SHOWN));
        }
        let mut marks = self.marks(view, name)?;
        let mut uses = marks.iter().filter(|mark| !mark.is_step()).count() + 1;
        marks.retain(|mark| {
            uses -= usize::from(!mark.is_step());
            mark.is_step() || uses <= USES_SHOWN
        });
        Ok(marks)
    }
}

pub type Snapshot = Box<dyn Deref<Target = Catalog> + Send + Sync>;
