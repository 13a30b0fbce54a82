//! One extraction of one run.
//!
//! Each event's id follows from the run and from what the event says, and an event that the run
//! already has is not written. So a pass that was cut short can simply be made again.

use std::time::Instant;

use pillion_journal::{Event, EventData, Evidence, Line, RunDetail, RunStatus, Scope};
use serde_json::{Value, json};

use super::memory::CONTRADICTION;
use super::model::{Material, Reading};
use super::trajectory::Trajectory;
use super::upkeep::{self, AGING};
use super::{Extractor, SOURCE, VERSION, procedure, recovery, text};
use crate::report::own_event;
use crate::{Experience, Result, blocking};

const STARTED: &str = "knowledge.extraction.started";
const COMPLETED: &str = "knowledge.extraction.completed";
pub const FAILED: &str = "knowledge.extraction.failed";

/// A model reads a run this often at most, however often its outcome changes.
const READINGS: usize = 3;

pub struct Pass<'a> {
    pub experience: &'a Experience,
    pub project: &'a str,
    run: &'a str,
    /// The extraction's id.
    pub id: String,
    /// The run's events, and then those that this pass has added.
    pub events: Vec<Event>,
    /// How many of them are stored.
    stored: usize,
    pub duplicates: usize,
}

pub fn has_ended(detail: &RunDetail) -> bool {
    !matches!(detail.run.status, RunStatus::Running | RunStatus::Idle)
}

/// The events with which the run's extractions ended, in order.
pub fn endings(events: &[Event]) -> impl Iterator<Item = &Event> {
    events.iter().filter(|e| e.source.id == SOURCE && [COMPLETED, FAILED].contains(&&*e.r#type))
}

impl Extractor {
    /// Learns from the run by the rules. If there is a model, the quick line leaves the rest to the
    /// slow one. An error means that the store has failed, and the job is still to do.
    pub(super) async fn extract(&self, line: Line, project: &str, id: &str) -> Result<()> {
        let (began, journal) = (Instant::now(), self.experience.journal());
        let detail = journal.run(Some(project), id, &Scope::All).await?;
        let Some(detail) = detail.filter(|d| d.run.id == id && has_ended(d)) else { return Ok(()) };
        // Whatever changes this may change what the run teaches.
        let calls = detail.steps.iter().filter(|step| step.duration_ms.is_some()).count();
        let basis = format!("{}/{calls}", detail.steps.len());
        let (run, events, candidates) = blocking(move || {
            let run = Trajectory::of(&detail);
            let mut found = Vec::new();
            if run.barred.is_none() {
                found.extend(recovery::find(&run).into_iter().chain(procedure::find(&run)));
            }
            (run, detail.events, found)
        })
        .await;
        let basis = format!("{}/{basis}/{}", run.outcome(), run.barred.is_none());
        let last = endings(&events).last().map(EventData::of);
        if last.is_some_and(|last| last.text("basis").as_ref() == Some(&basis)) {
            return Ok(());
        }

        let mut pass = Pass::begin(&self.experience, project, id, events);
        let mut count = candidates.len();
        for candidate in candidates {
            pass.learn(candidate).await?;
        }
        if let Some((false, verdict)) = &run.verdict {
            pass.retract(verdict).await?;
        }
        let offers = upkeep::offers(&pass.events);
        let is_blank = run.calls.is_empty() && run.answer.is_none();
        let wanted = run.barred.is_none() && !is_blank && pass.own(COMPLETED).count() < READINGS;
        let reader = self.reader.as_ref().filter(|_| wanted);
        let mut reading = Reading::default();
        if let Some(reader) = reader {
            pass.store().await?;
            if line == Line::Quick {
                journal.add_job(Line::Slow, project, id).await?;
                self.wake[Line::Slow as usize].notify_one();
                return Ok(());
            }
            let known = pass.known(run.task_text()).await?;
            let lived = pass.events.iter().filter(|event| event.source.id != SOURCE);
            let events = lived.map(|event| &*event.event_id).collect();
            let read = reader
                .read(project, id, &Material { run: &run, events, known, offers: &offers })
                .await;
            reading = match read {
                Ok(reading) => reading,
                Err(error) => return pass.fail(&error).await,
            };
        }
        count += reading.candidates.len();
        for candidate in reading.candidates {
            pass.learn(candidate).await?;
        }
        if run.barred.is_none() {
            pass.judge_hints(&run, &offers, &reading.outcomes);
            pass.store_if_used().await?;
            pass.age().await?;
        }

        let challenges = |rule| {
            pass.own("knowledge.challenged")
                .filter(|d| d.text("rule").as_deref() == Some(rule))
                .count()
        };
        let summary = json!({
            "candidates_count": count,
            "proposed": pass.own("knowledge.proposed").count(),
            "strengthened": pass.own("knowledge.confirmed").chain(pass.own("knowledge.used")).count(),
            "challenged": challenges(CONTRADICTION),
            "aged": challenges(AGING),
            "duplicates_skipped": pass.duplicates,
            "invalid_skipped": reading.invalid,
            "duration_ms": began.elapsed().as_millis() as u64,
            "model": reader.map_or("", |reader| &reader.name),
            "outcome": run.outcome(),
            "skipped": run.barred,
            "basis": basis,
        });
        pass.mark(COMPLETED, summary);
        pass.store().await
    }

    /// Notes that the run's extraction broke down.
    pub(super) async fn give_up(&self, project: &str, id: &str, why: &str) -> Result<()> {
        let detail = self.experience.journal().run(Some(project), id, &Scope::All).await?;
        let events = detail.map(|detail| detail.events).unwrap_or_default();
        Pass::begin(&self.experience, project, id, events).fail(why).await
    }
}

impl<'a> Pass<'a> {
    fn begin(
        experience: &'a Experience,
        project: &'a str,
        run: &'a str,
        events: Vec<Event>,
    ) -> Self {
        let id = format!("extraction-{}", text::hash(&[run, VERSION], 12));
        let mut pass =
            Self { experience, project, run, id, stored: events.len(), events, duplicates: 0 };
        pass.mark(STARTED, json!({}));
        pass
    }

    /// Adds an event, unless the run has one of this type about this subject.
    pub fn add(&mut self, kind: &str, subject: &str, data: Value, evidence: &[String]) {
        let mut event = own_event(SOURCE, self.project, kind, data);
        event.event_id =
            format!("{}/{}", self.id, text::hash(&[self.project, self.run, kind, subject], 24));
        if self.events.iter().all(|old| old.event_id != event.event_id || old.source.id != SOURCE) {
            event.context.run = self.run.into();
            (event.context.actor.id, event.context.actor.r#type) = (SOURCE.into(), "system".into());
            let cite = |id: &String| Evidence { r#ref: id.clone(), r#type: "event".into() };
            event.evidence = evidence.iter().map(cite).collect();
            event.evidence.dedup();
            self.events.push(event);
        }
    }

    /// The data of the events of this type that extraction has given the run.
    pub fn own(&self, kind: &'static str) -> impl Iterator<Item = EventData<'_>> {
        let own = self.events.iter().filter(move |e| e.r#type == kind && e.source.id == SOURCE);
        own.map(EventData::of)
    }

    /// A run that has been erased since it was read teaches nothing.
    pub async fn store(&mut self) -> Result<()> {
        if let Some(first) = self.events[..self.stored].first() {
            let (journal, source) = (self.experience.journal(), Some(&*first.source.id));
            let found = journal.event(&first.event_id, Some(self.project), source, &Scope::All);
            if found.await?.is_none() {
                self.events.truncate(self.stored);
            }
        }
        self.experience.report(&self.events[self.stored..]).await?;
        self.stored = self.events.len();
        Ok(())
    }

    /// A lesson that this run has used must not be aged as unused.
    async fn store_if_used(&mut self) -> Result<()> {
        let used = self.events[self.stored..].iter().any(|event| event.r#type.starts_with("hint."));
        if used { self.store().await } else { Ok(()) }
    }

    async fn fail(mut self, why: &str) -> Result<()> {
        tracing::warn!(project = self.project, run = self.run, "extraction failed: {why}");
        self.mark(FAILED, json!({"error": text::line(why, 1000)}));
        self.store().await
    }

    fn mark(&mut self, kind: &str, mut data: Value) {
        (data["extraction_id"], data["extractor_version"]) =
            (self.id.as_str().into(), VERSION.into());
        let attempt = endings(&self.events).count().to_string();
        self.add(kind, &attempt, data, &[]);
    }
}
