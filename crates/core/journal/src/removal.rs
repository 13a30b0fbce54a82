//! Prunes and erases. Both go along the log in short transactions, so recording goes on meanwhile,
//! and what an interrupted pass leaves is removed by the next.
//!
//! Each stretch is read with no lock. Writers do not queue for SQLite's, but look in every 100 ms,
//! so a pass that held it nearly always would starve the other processes.

use foldhash::HashSet;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Error, Result};
use crate::event::{nanos, timestamp};
use crate::jobs::Extraction;
use crate::list::{Filter, Page};
use crate::record::Record;
use crate::store::tables::{Access, LogRow, Only, Tables};
use crate::store::{Store, ask};
use crate::{Journal, RECORDER_SOURCE, Scope};

/// The space of the state that has the time of the last erasure.
const ERASED: &str = "erased";

/// What to prune.
#[derive(Clone, Debug, Default)]
pub struct Prune {
    /// Runs go that are not running, and of which nothing has been received since this time. So do
    /// the events of no run that were received before it.
    pub before: Timestamp,
    /// Without it, every project of the scope.
    pub project: Option<String>,
    /// Only count.
    pub dry_run: bool,
}

/// What has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// Runs.
    pub runs: u64,
    /// Events.
    pub events: u64,
}

impl Journal {
    /// Removes old runs and events. Knowledge stays, and so do the events that it cites.
    #[doc(hidden)]
    pub async fn prune(&self, prune: Prune, scope: &Scope) -> Result<Removed> {
        let projects = scope.narrow(prune.project.as_deref())?;
        self.settle().await;
        let mut pass = Pass::new(projects, Rule::Old(nanos(prune.before)));
        pass.dry_run = prune.dry_run;
        Ok(self.advance(pass, self.reached().await?).await?.removed)
    }

    /// If a SQLite store uses more than `bytes`, prunes the oldest runs until a quarter is free.
    #[doc(hidden)]
    pub async fn prune_to_size(&self, bytes: u64) -> Result<Removed> {
        let Store::Sqlite(thread) = &self.store else { return Ok(Removed::default()) };
        let size = || thread.run(|db| db.size());
        let mut pass = Pass::new(None, Rule::Old(i64::MAX));
        if size().await? > bytes {
            self.settle().await;
            let end = self.reached().await?;
            while pass.after < end && size().await? > bytes / 4 * 3 {
                let first = move |tables: &mut dyn Tables| tables.log(pass.after, Only::All);
                let next = self.store.tables(Access::Read, first).await?;
                let start = next.first().map_or(end, |row| row.seq).min(end);
                pass = self.advance(pass, start + (end - start) / 8).await?;
            }
        }
        Ok(pass.removed)
    }

    /// Removes every event of a run, or without one of the whole project, knowledge too, and the
    /// content that nothing else uses. A run that began an A2A task takes its later turns with it.
    /// The view of knowledge must then be made again, and after that
    /// [`Self::scrub`] takes the bytes off the disk.
    #[doc(hidden)]
    pub async fn erase(&self, project: &str, run: Option<&str>, scope: &Scope) -> Result<Removed> {
        if run == Some("") {
            return Err(Error::Invalid("the run's id is blank".into()));
        }
        let projects = scope.narrow(Some(project))?;
        self.flush().await?;
        let mut runs = run.map(|run| HashSet::from_iter([run.to_owned()]));
        if let Some(runs) = &mut runs {
            let (source, task) = (Some(RECORDER_SOURCE.into()), run.map(Into::into));
            let turns = Filter { projects: projects.clone(), source, task, ..Filter::default() };
            let turns = self.store.events(turns, Page::ALL).await?.into_iter();
            runs.extend(turns.map(|(_, event)| event.context.run).filter(|run| !run.is_empty()));
            runs.extend(runs.iter().map(|run| Extraction::prefix_for(run)).collect::<Vec<_>>());
        }
        let mut pass = Pass::new(projects, Rule::Erase(runs));
        // An earlier pass may have been interrupted before its sweep.
        pass.freed_content = true;
        let removed = self.advance(pass, self.reached().await?).await?.removed;
        self.note_erasure().await.map(|()| removed)
    }

    /// Tells every process to drop its copies of what has been erased.
    #[doc(hidden)]
    pub async fn note_erasure(&self) -> Result<()> {
        let now = self.store.now().await?.to_string();
        self.set_state(ERASED, vec![("last".into(), Some(now))]).await
    }

    /// When [`Self::note_erasure`] was last called, by any process.
    #[doc(hidden)]
    pub async fn last_erasure(&self) -> Result<Option<Timestamp>> {
        let time = self.state(ERASED).await?.remove("last");
        Ok(time.and_then(|time| time.parse().ok()).map(timestamp))
    }

    /// Rewrites the store, so that its files keep no trace of what was removed. Every node waits.
    #[doc(hidden)]
    pub async fn scrub(&self) -> Result<()> {
        ask!(self.store, |db| db.scrub())
    }

    async fn reached(&self) -> Result<i64> {
        self.store.tables(Access::Read, |tables| tables.reached()).await
    }

    /// Takes `pass` up to the place `end`.
    async fn advance(&self, mut pass: Pass, end: i64) -> Result<Pass> {
        let mut reading = matches!(pass.rule, Rule::Old(_));
        while reading {
            let read = move |tables: &mut dyn Tables| Ok((pass.cited.read(tables)?, pass));
            (reading, pass) = self.store.tables(Access::Read, read).await?;
            reading &= pass.cited.after < end;
        }
        let access = if pass.dry_run { Access::Read } else { Access::Write };
        while pass.after < end {
            let (from, found);
            let find =
                move |tables: &mut dyn Tables| Ok((pass.after, pass.find(tables, end)?, pass));
            (from, found, pass) = self.store.tables(Access::Read, find).await?;
            if !found.is_empty() {
                let remove =
                    move |all: &mut dyn Tables| pass.remove(all, from, found).map(|()| pass);
                pass = self.store.tables(access, remove).await?;
            }
        }
        if std::mem::take(&mut pass.freed_content) {
            self.sweep().await?;
        }
        Ok(pass)
    }
}

enum Rule {
    /// What was over by this time.
    Old(i64),
    /// These runs, or all. An [`Extraction::prefix_for`] stands for every run that begins with it.
    Erase(Option<HashSet<String>>),
}

struct Pass {
    projects: Option<Vec<String>>,
    rule: Rule,
    dry_run: bool,
    /// The place in the log up to which it has come.
    after: i64,
    cited: Cited,
    removed: Removed,
    freed_content: bool,
}

impl Pass {
    fn new(projects: Option<Vec<String>>, rule: Rule) -> Self {
        let (dry_run, after, cited, removed, freed_content) = Default::default();
        Self { projects, rule, dry_run, after, cited, removed, freed_content }
    }

    /// The records of the next stretch that may have to go.
    fn find(&mut self, tables: &dyn Tables, end: i64) -> Result<Vec<(LogRow, Record)>> {
        let before = if let Rule::Old(before) = self.rule { before } else { i64::MAX };
        let mut rows = tables.log(self.after, Only::All)?;
        // Times of receipt never fall along the log.
        let due = rows.partition_point(|row| row.seq <= end && row.received < before);
        self.after = rows.last().filter(|_| due == rows.len()).map_or(end, |last| last.seq);
        rows.truncate(due);

        let records = rows.into_iter().filter_map(|row| row.record().map(|record| (row, record)));
        Ok(records.filter(|(_, record)| self.concerns(record)).collect())
    }

    /// Removes those of `gone`, which lie after the place `from`, that nothing needs.
    fn remove(
        &mut self,
        tables: &mut dyn Tables,
        from: i64,
        mut gone: Vec<(LogRow, Record)>,
    ) -> Result<()> {
        let names = gone.iter().map(|(_, record)| name(record));
        let mut runs = tables.runs(&names.filter(|(_, run)| !run.is_empty()).collect())?;
        if let Rule::Old(before) = self.rule {
            while self.cited.read(tables)? {}
            let live: Vec<_> = runs.extract_if(.., |row| !row.tally.was_over_by(before)).collect();
            let live = live.iter().map(|row| (&*row.tally.run.project, &*row.tally.run.id));
            let live: HashSet<_> = live.collect();
            gone.retain(|(_, record)| !live.contains(&name(record)) && !self.cited.holds(record));
        }
        // A dry run meets a run again in each stretch that holds a part of it.
        self.removed.runs +=
            runs.iter().filter(|row| !self.dry_run || row.seq > from).count() as u64;
        for (_, record) in &gone {
            record.outline(|_, _| self.removed.events += 1);
        }
        if self.dry_run || (gone.is_empty() && runs.is_empty()) {
            return Ok(());
        }
        self.freed_content |= gone.iter().any(|(_, record)| !record.trees().is_empty());
        tables.remove(&gone, &runs)
    }

    fn concerns(&self, record: &Record) -> bool {
        let (project, run) = name(record);
        let named = self.projects.as_ref().is_none_or(|all| all.iter().any(|one| one == project));
        named
            && match (&self.rule, record) {
                (Rule::Erase(only), _) => only.as_ref().is_none_or(|only| {
                    let read = run.rfind('-').filter(|_| run.starts_with(Extraction::RUN_PREFIX));
                    only.contains(run)
                        || read.is_some_and(|end| only.contains(&run[..=end]))
                        || task(record).is_some_and(|task| only.contains(task))
                }),
                // These say only that a run has been read.
                (_, Record::Event(event)) if event.r#type.starts_with("knowledge.extraction.") => {
                    true
                }
                _ => !record.is_about_knowledge(),
            }
    }
}

/// The A2A task that it is a part of. A task has the id of its first turn's run.
fn task(record: &Record) -> Option<&str> {
    let labels = record.labels();
    (labels.source == RECORDER_SOURCE && !labels.task.is_empty()).then_some(labels.task)
}

fn name(record: &Record) -> (&str, &str) {
    let labels = record.labels();
    (labels.project, labels.run)
}

/// Hashes of the ids that knowledge up to the place `after` gives as evidence.
#[derive(Default)]
struct Cited {
    after: i64,
    ids: HashSet<u64>,
}

impl Cited {
    /// Takes in the next stretch, and says whether there was one.
    fn read(&mut self, tables: &dyn Tables) -> Result<bool> {
        let rows = tables.log(self.after, Only::Knowledge)?;
        for row in &rows {
            self.after = row.seq;
            let Some(Record::Event(event)) = row.record() else { continue };
            for id in event.evidence.iter().map(|evidence| evidence.r#ref.trim()) {
                self.ids.insert(Self::hash(id, false));
                self.ids.extend(id.rsplit_once('/').map(|(call, _)| Self::hash(call, true)));
            }
        }
        Ok(!rows.is_empty())
    }

    fn holds(&self, record: &Record) -> bool {
        self.ids.contains(&Self::hash(record.labels().id.trim(), matches!(record, Record::Call(_))))
    }

    fn hash(id: &str, of_call: bool) -> u64 {
        xxh3_64_with_seed(id.as_bytes(), of_call.into())
    }
}
