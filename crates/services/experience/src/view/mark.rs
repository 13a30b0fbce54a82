//! What one event means for one lesson.

use jiff::Timestamp;
use pillion_journal::{Actor, Event, EventData, Evidence};
use serde::{Deserialize, Serialize};

use crate::{HistoryEntry, Kind, Reach, State};

/// Names a lesson.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub project: String,
    pub id: String,
}

/// A place in the listing order: when an event occurred, and then where it is in the log.
pub type Place = (Timestamp, i64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub place: Place,
    pub received: Timestamp,
    /// The event's project, which for a shared lesson may not be the lesson's.
    pub project: String,
    pub event_id: String,
    pub source_id: String,
    pub r#type: String,
    pub actor: Actor,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Evidence>,
    pub change: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Propose(Proposal),
    /// A proposal whose id had already been given to other words.
    Restate,
    Become {
        state: State,
        replacement: Option<String>,
    },
    Promote(Reach),
    Link {
        relation: String,
        target: String,
    },
    Dismiss {
        relation: Option<String>,
        target: String,
    },
    Outcome {
        helpful: bool,
        query: Option<String>,
    },
    Offer,
    Use,
    Reuse,
    Ignore,
    /// An outcome that is neither helpful nor harmful.
    Remark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub proposition: String,
    pub kind: Kind,
    pub topics: Vec<String>,
    pub entities: Vec<String>,
    pub reach: Reach,
    pub run: String,
    /// What extraction knows it again by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past: Option<Box<Past>>,
}

/// What an imported lesson had earned where it came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    pub helpful_outcomes: u32,
    pub harmful_outcomes: u32,
    pub helpful_queries: Vec<String>,
    pub verified_at: Option<Timestamp>,
}

impl Proposal {
    /// Whether `text` is its own.
    pub fn says(&self, text: &str) -> bool {
        self.proposition.trim() == text.trim()
    }
}

impl Past {
    fn of(event: &Event) -> Option<Box<Self>> {
        #[derive(Deserialize)]
        struct Data {
            past: Option<Box<Past>>,
        }
        serde_json::from_str::<Data>(event.data.as_ref()?.get()).ok()?.past
    }
}

impl Mark {
    /// The mark that `event` leaves, if it is about one lesson.
    pub fn of(seq: i64, event: &Event, data: &EventData<'_>) -> Option<Self> {
        Some(Self {
            change: Change::of(event, data)?,
            place: (event.occurred_at, seq),
            received: event.received_at.unwrap_or(event.occurred_at),
            project: event.context.project.clone(),
            event_id: event.event_id.clone(),
            source_id: event.source.id.clone(),
            r#type: event.r#type.clone(),
            actor: event.context.actor.clone(),
            rule: data.text("rule"),
            reason: data.text("reason"),
            evidence: event.evidence.clone(),
        })
    }

    /// Whether its effect depends on the marks before it.
    pub fn is_step(&self) -> bool {
        use Change::{Ignore, Offer, Remark, Reuse, Use};
        !matches!(self.change, Offer | Use | Reuse | Ignore | Remark)
    }

    pub fn into_entry(self, state: State) -> HistoryEntry {
        let Self { event_id, source_id, r#type, rule, actor, evidence, reason, place, .. } = self;
        let at = place.0;
        HistoryEntry { event_id, source_id, r#type, state, rule, at, actor, evidence, reason }
    }
}

impl Change {
    fn of(event: &Event, data: &EventData<'_>) -> Option<Self> {
        let reach =
            || Reach::parse(data.text("scope_kind").as_deref(), data.text("scope_id").as_deref());
        let enter = |state| Self::Become { state, replacement: data.text("replacement_id") };
        let labels = |key| {
            let labels = data.texts(key).into_iter().map(|label| label.trim().to_owned());
            labels.filter(|label| !label.is_empty()).collect()
        };
        Some(match event.r#type.as_str() {
            "knowledge.proposed" => Self::Propose(Proposal {
                proposition: data.text("proposition")?,
                kind: match data.text("kind").as_deref() {
                    Some("observation") => Kind::Observation,
                    _ => Kind::Claim,
                },
                topics: labels("topics"),
                entities: labels("entities"),
                reach: reach().unwrap_or_default(),
                run: event.context.run.clone(),
                signatures: data.texts("signatures"),
                past: Past::of(event),
            }),
            "knowledge.confirmed" => enter(State::Confirmed),
            "knowledge.challenged" => enter(State::Challenged),
            "knowledge.corrected" => enter(State::Corrected),
            "knowledge.superseded" => enter(State::Superseded),
            "knowledge.invalidated" | "knowledge.disproved" => enter(State::Invalidated),
            "knowledge.promoted" => Self::Promote(reach()?),
            "knowledge.linked" | "knowledge.relation_confirmed" => Self::Link {
                relation: data.text("relation").unwrap_or_else(|| "related_to".into()),
                target: data.text("target_id")?,
            },
            "knowledge.relation_dismissed" => {
                Self::Dismiss { relation: data.text("relation"), target: data.text("target_id")? }
            }
            "knowledge.used" => Self::Reuse,
            "hint.offered" => Self::Offer,
            "hint.used" => Self::Use,
            "hint.ignored" => Self::Ignore,
            "hint.outcome" => match data.text("outcome")?.trim().to_lowercase().as_str() {
                "helpful" => Self::Outcome { helpful: true, query: None },
                "harmful" => Self::Outcome { helpful: false, query: None },
                _ => Self::Remark,
            },
            _ => return None,
        })
    }
}
