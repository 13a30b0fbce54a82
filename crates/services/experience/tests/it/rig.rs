//! A journal, its knowledge, and short ways to report and ask.

use jiff::Timestamp;
use pillion_experience::{Experience, HintRequest, Hints, Lesson, LessonQuery, Settings};
use pillion_journal::{Event, Journal, Scope};
use serde_json::{Value, json};

pub struct Rig(pub Experience);

impl Rig {
    pub async fn new() -> Self {
        Self::on(Journal::in_memory().await.unwrap())
    }

    pub fn on(journal: Journal) -> Self {
        let units = [("sales".into(), vec!["shop".into(), "till".into()])].into();
        Self(Experience::new(journal, Settings { units, ..Settings::words_only() }))
    }

    pub async fn report(&self, events: impl IntoIterator<Item = Event>) {
        for batch in Vec::from_iter(events).chunks(100) {
            let done = self.0.journal().ingest(batch.to_vec(), &Scope::All).await.unwrap();
            assert!(!done.any_rejected());
        }
    }

    /// The lesson `id` of the project `shop`.
    pub async fn lesson(&self, id: &str) -> Lesson {
        self.0.lesson("shop", id).await.unwrap()
    }

    pub async fn all(&self, project: &str) -> Vec<Lesson> {
        let query = LessonQuery { project: project.into(), ..LessonQuery::default() };
        self.0.lessons(query).await.unwrap().knowledge
    }

    /// Hints for a request, which is in `shop` unless it says otherwise.
    pub async fn ask(&self, mut request: Value) -> Hints {
        request.as_object_mut().unwrap().entry("project").or_insert("shop".into());
        self.0.hints(serde_json::from_value::<HintRequest>(request).unwrap()).await.unwrap()
    }

    pub async fn found(&self, request: Value) -> Vec<String> {
        self.ask(request).await.hints.into_iter().map(|hint| hint.lesson.knowledge_id).collect()
    }
}

/// An event of the project `shop` that happens now.
pub fn event(kind: &str, data: Value) -> Event {
    let source = json!({"id": "bot", "integration": "test"});
    let mut event = Event::new(serde_json::from_value(source).unwrap(), kind);
    event.context.project = "shop".into();
    event.data = Some(serde_json::value::to_raw_value(&data).unwrap());
    event
}

pub fn propose(id: &str, proposition: &str) -> Event {
    event("knowledge.proposed", json!({"knowledge_id": id, "proposition": proposition}))
}

/// `knowledge.VERB` for a lesson.
pub fn turn(verb: &str, id: &str) -> Event {
    event(&format!("knowledge.{verb}"), json!({"knowledge_id": id, "reason": "seen"}))
}

pub fn link(id: &str, relation: &str, target: &str) -> Event {
    event(
        "knowledge.linked",
        json!({"knowledge_id": id, "relation": relation, "target_id": target}),
    )
}

pub fn outcome(hint: &str, outcome: &str) -> Event {
    event("hint.outcome", json!({"hint_id": hint, "outcome": outcome}))
}

/// A time this many seconds into 2026.
pub fn second(second: i64) -> Timestamp {
    Timestamp::from_second(1_767_225_600 + second).unwrap()
}

pub fn at(time: i64, event: Event) -> Event {
    Event { occurred_at: second(time), ..event }
}

pub fn within(project: &str, mut event: Event) -> Event {
    event.context.project = project.into();
    event
}
