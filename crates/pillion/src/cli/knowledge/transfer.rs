//! Moves lessons into and out of a project.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use pillion_experience::LessonQuery;
use pillion_journal::{Batch, Ingested, redact};
use serde_json::json;

use super::Library;
use super::entry::{Entry, parse};
use crate::cli::Usage;
use crate::cli::client::fetch;

/// What one request to ingest may hold, with room for the rest of the body.
const BATCH_BYTES: usize = 1_000_000;

impl Library {
    pub async fn add(&self, entry: Entry) -> anyhow::Result<()> {
        let entry = entry.completed().map_err(|error| Usage(error.to_string()))?;
        let id = entry.id.clone();
        let alike = LessonQuery { q: Some(id.clone()), ..self.query() };
        let added = self.store(vec![entry], alike).await? == 1;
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
        let added = self.store(entries, self.query()).await?;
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

    /// Reports the entries that are not among the lessons of `known`, and counts them. Nothing is
    /// sent if one is wrong, and each goes whole, so an import that was cut short can be repeated.
    async fn store(&self, entries: Vec<Entry>, known: LessonQuery) -> anyhow::Result<usize> {
        let known = self.page(&known).await?.knowledge.into_iter();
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
        for batch in batches {
            let request = self.api.post(&["v1", "observations", "events"])?.json(&batch);
            let done: Ingested = fetch(request).await?;
            if let Some(error) = done.results.into_iter().find_map(|result| result.error) {
                bail!(error);
            }
        }
        Ok(added)
    }
}
