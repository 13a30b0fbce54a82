//! Moves lessons into and out of a project.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use pillion_experience::{Kind, LessonQuery, State};
use pillion_journal::{Batch, Event, Evidence, Ingested, Source, redact};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{Library, user};
use crate::cli::Usage;
use crate::cli::client::fetch;

/// What one request to ingest may hold, with room for the rest of the body.
const BATCH_BYTES: usize = 1_000_000;

/// A lesson in a file. Other members are ignored, so the lessons of `list --json` are entries too.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(alias = "knowledge_id")]
    id: String,
    #[serde(alias = "text")]
    proposition: String,
    kind: Kind,
    state: Option<State>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    topics: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    entities: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    relationships: Vec<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replacement_id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    evidence: Vec<Evidence>,
    created_at: Option<Timestamp>,
    verified_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Link {
    r#type: Relation,
    target_id: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Relation {
    Supports,
    Contradicts,
    DerivedFrom,
    DependsOn,
    Supersedes,
    RelatedTo,
}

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

    pub async fn import(&self, file: &Path) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        let read = match file.to_str() {
            Some("-") => io::stdin().read_to_end(&mut bytes),
            _ => File::open(file).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        let entries = read.map_err(Into::into).and_then(|_| parse(&bytes));
        let entries = entries.map_err(|error| Usage(format!("{}: {error:#}", file.display())))?;
        let total = entries.len();
        let added = self.store(entries, self.query()).await?;
        let known = total - added;
        let words = format!("added {added}; {known} already there");
        self.say(&json!({"added": added, "known": known}), &words)
    }

    pub async fn export(&self, file: Option<PathBuf>) -> anyhow::Result<()> {
        // In pages, a lesson that changed meanwhile would move to one that has been read.
        let mut lessons = self.page(&self.query()).await?.knowledge;
        lessons.retain(|lesson| lesson.project == self.project);
        lessons.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match file {
            Some(file) if file != Path::new("-") => Box::new(
                File::create(&file).with_context(|| format!("cannot write {}", file.display()))?,
            ),
            _ => Box::new(io::stdout()),
        });
        for lesson in lessons {
            let entry: Entry = serde_json::from_value(serde_json::to_value(lesson)?)?;
            writeln!(out, "{}", serde_json::to_string(&entry)?)?;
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
            let events = entry.events(&self.project)?;
            let bytes = serde_json::to_vec(&events)?.len();
            let fits = |more_bytes, more_events| {
                bytes + more_bytes <= BATCH_BYTES && events.len() + more_events <= Batch::MAX_EVENTS
            };
            ensure!(fits(0, 0), "{id:?} is over 1 MB or has over 97 links; nothing was added");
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

impl Entry {
    pub fn new(
        id: Option<String>,
        proposition: String,
        kind: Kind,
        topics: Vec<String>,
        entities: Vec<String>,
    ) -> Self {
        Self { id: id.unwrap_or_default(), proposition, kind, topics, entities, ..Self::default() }
    }

    /// Reads an object whose names, state and kind may be in any letter case.
    fn read(members: Map<String, Value>) -> anyhow::Result<Self> {
        let members = members.into_iter().filter(|(_, value)| !value.is_null());
        let members = members.map(|(name, value)| {
            let name = name.trim().to_lowercase();
            let value = match (&*name, value) {
                ("state" | "kind", Value::String(word)) => word.trim().to_lowercase().into(),
                ("id" | "knowledge_id", Value::Number(id)) => id.to_string().into(),
                (_, value) => value,
            };
            (name, value)
        });
        serde_path_to_error::deserialize::<_, Self>(Value::Object(members.collect()))?.completed()
    }

    /// Checks the entry, and gives it an id from its text if it has none.
    fn completed(mut self) -> anyhow::Result<Self> {
        ensure!(!self.proposition.trim().is_empty(), "a lesson needs a `proposition`");
        ensure!(self.evidence.iter().all(|e| !e.r#ref.trim().is_empty()), "evidence needs a `ref`");
        let mut targets = self.relationships.iter().map(|link| link.target_id.trim());
        ensure!(targets.all(|id| !id.is_empty()), "a relationship needs a `target_id`");
        let mut times = self.created_at.iter().chain(&self.verified_at);
        let latest = Timestamp::now() + SignedDuration::from_hours(24);
        let is_past = |time: &Timestamp| time.as_second() > 0 && *time <= latest;
        ensure!(times.all(is_past), "a time must lie between 1970 and today");
        if self.id.trim().is_empty() {
            let digest = Sha256::digest(redact::text(self.proposition.trim()).as_bytes());
            let digits: String = digest[..6].iter().map(|byte| format!("{byte:02x}")).collect();
            self.id = format!("manual/{digits}");
        }
        Ok(self)
    }

    fn events(&self, project: &str) -> anyhow::Result<Vec<Event>> {
        let created = self.created_at.unwrap_or_else(Timestamp::now);
        let event = |verb: &str, occurred_at, mut data: Value| {
            let source =
                Source { id: "pillion-cli".into(), integration: "cli".into(), ..Source::default() };
            let mut event =
                Event { occurred_at, ..Event::new(source, format!("knowledge.{verb}")) };
            (event.context.project, event.context.actor) = (project.into(), user());
            data["knowledge_id"] = self.id.as_str().into();
            event.data = Some(to_raw_value(&data)?);
            anyhow::Ok(event)
        };
        let Self { proposition, kind, topics, entities, .. } = self;
        let data = json!({"proposition": proposition, "kind": kind, "topics": topics, "entities": entities});
        let mut events =
            vec![Event { evidence: self.evidence.clone(), ..event("proposed", created, data)? }];
        for Link { r#type, target_id } in &self.relationships {
            events.push(event(
                "linked",
                created,
                json!({"relation": r#type, "target_id": target_id}),
            )?);
        }
        if let Some(state) = self.state.filter(|state| *state != State::Proposed) {
            let data = json!({"reason": "imported", "replacement_id": self.replacement_id});
            events.push(event(state.as_str(), self.verified_at.unwrap_or(created), data)?);
        }
        Ok(events)
    }
}

/// Reads JSON values one after another. Each is an entry, a list of them or a page of lessons.
fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Entry>> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!damaged && !text.contains('\0'), "this is not UTF-8 text; save it as UTF-8");
    let mut entries = Vec::new();
    for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
        let value = value.context("expected JSON objects, one a line")?.get();
        #[derive(Deserialize)]
        struct Page<'a> {
            #[serde(borrow)]
            knowledge: Vec<&'a RawValue>,
        }
        let list = serde_json::from_str::<Vec<&RawValue>>(value);
        let list =
            list.or_else(|_| serde_json::from_str(value).map(|page: Page<'_>| page.knowledge));
        for item in
            list.map_or_else(|_| vec![value], |list| list.into_iter().map(RawValue::get).collect())
        {
            let members = serde_json::from_str(item).map_err(|_| anyhow!("expected an object"));
            entries.push(members.and_then(Entry::read).with_context(|| {
                let before = &text[..item.as_ptr().addr() - text.as_ptr().addr()];
                format!("line {}", before.matches('\n').count() + 1)
            })?);
        }
    }
    Ok(entries)
}
