//! Moves lessons into and out of a project.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use pillion_experience::{Lesson, LessonQuery};
use pillion_journal::{Batch, Ingested, redact};
use serde_json::json;

use super::Library;
use super::entry::{Entry, parse};
use crate::cli::Usage;
use crate::cli::client::{fetch, unreachable};

/// What one request to ingest may hold, with room for the rest of the body.
const BATCH_BYTES: usize = 1_000_000;

/// Up to this many entries are looked up one by one, which does not load the whole project.
const LOOKED_UP: usize = 100;

/// Batches that are sent together share a commit.
const AT_ONCE: usize = 8;

impl Library {
    pub async fn add(&self, entry: Entry) -> anyhow::Result<()> {
        let entry = entry.completed().map_err(|error| Usage(error.to_string()))?;
        let id = entry.id.clone();
        let added = self.store(vec![entry]).await? == 1;
        if !added && !self.json {
            eprintln!("This lesson is there already.");
        }
        self.say(&json!({"id": id, "knowledge_id": id, "added": added}), &id)
    }

    pub async fn import(&self, file: &Path, share: bool) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        let read = match file.to_str() {
            Some("-") => io::stdin().read_to_end(&mut bytes),
            _ => File::open(file).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        let entries = read.map_err(Into::into).and_then(|_| parse(&bytes));
        let mut entries =
            entries.map_err(|error| Usage(format!("{}: {error:#}", file.display())))?;
        let total = entries.len();
        // A file from elsewhere must not reach other projects unasked.
        let kept_back: usize =
            entries.iter_mut().map(|entry| usize::from(!share && entry.unshare())).sum();
        let added = self.store(entries).await?;
        let known = total - added;
        if kept_back > 0 && added > 0 {
            eprintln!(
                "{kept_back} had been shared, and are not here: see `promote` and `--share`."
            );
        }
        let words = format!("added {added}; {known} already there");
        self.say(&json!({"added": added, "known": known}), &words)
    }

    pub async fn export(&self, file: Option<PathBuf>) -> anyhow::Result<()> {
        // In pages, a lesson that changed meanwhile would move to one that has been read.
        let mut lessons = self.page(&LessonQuery { whole: true, ..self.query() }).await?.knowledge;
        lessons.retain(|lesson| lesson.project == self.project);
        lessons.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match file {
            Some(file) if file != Path::new("-") => Box::new(
                File::create(&file).with_context(|| format!("cannot write {}", file.display()))?,
            ),
            _ => Box::new(io::stdout()),
        });
        for lesson in lessons {
            writeln!(out, "{}", serde_json::to_string(&Entry::of(lesson)?)?)?;
        }
        Ok(out.flush()?)
    }

    /// At least those lessons that have the ids of `entries`.
    async fn known(&self, entries: &[Entry]) -> anyhow::Result<Vec<Lesson>> {
        if entries.len() > LOOKED_UP {
            return Ok(self.page(&self.query()).await?.knowledge);
        }
        let mut known = Vec::new();
        for entry in entries {
            let query = LessonQuery { knowledge_id: Some(entry.id.clone()), ..self.query() };
            if self.request(&query)?.send().await.map_err(unreachable)?.status() != 404 {
                known.extend(self.page(&query).await?.knowledge);
            }
        }
        Ok(known)
    }

    /// Reports the entries that are new, and counts them. Nothing is sent if one is wrong, and each
    /// goes whole, so an import that was cut short can be repeated.
    async fn store(&self, entries: Vec<Entry>) -> anyhow::Result<usize> {
        let known = self.known(&entries).await?.into_iter();
        let own = known.filter(|lesson| lesson.project == self.project);
        let mut texts: HashMap<_, _> = own.map(|lesson| (lesson.id, lesson.proposition)).collect();
        let (mut batches, mut size, mut added) = (Vec::<Batch>::new(), 0, 0);
        for entry in entries {
            let (id, text) = (&entry.id, redact::text(&entry.proposition));
            if let Some(old) = texts.insert(id.clone(), text.to_string()) {
                let same = old.trim() == text.trim();
                ensure!(same, "the id {id:?} is taken by another text; nothing was added");
                continue;
            }
            let events = entry.events(&self.project);
            let bytes = serde_json::to_vec(&events)?.len();
            let fits = |more_bytes, more_events| {
                bytes + more_bytes <= BATCH_BYTES && events.len() + more_events <= Batch::MAX_EVENTS
            };
            ensure!(fits(0, 0), "{id:?} is over 1 MB or has too many links; nothing was added");
            match batches.last_mut().filter(|batch| fits(size, batch.events.len())) {
                Some(batch) => {
                    batch.events.extend(events);
                    size += bytes;
                }
                None => {
                    batches.push(Batch { events });
                    size = bytes;
                }
            }
            added += 1;
        }
        let send = async |batch: Batch| {
            let request = self.api.post(&["v1", "observations", "events"])?.json(&batch);
            let refusal =
                fetch::<Ingested>(request).await?.results.into_iter().find_map(|it| it.error);
            refusal.map_or(Ok(()), |why| Err(anyhow!(why)))
        };
        stream::iter(batches).map(send).buffered(AT_ONCE).try_collect::<()>().await?;
        Ok(added)
    }
}
