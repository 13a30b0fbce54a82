//! A lesson, as clients see it.

use jiff::Timestamp;
use pillion_journal::{Actor, Evidence};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that is believed, with its standing and its history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lesson {
    /// Unique within its project.
    pub id: String,
    /// What is believed.
    pub proposition: String,
    /// Whether it generalises or only reports.
    pub kind: Kind,
    /// What it is about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,
    /// The things that it names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entities: Vec<String>,
    /// How far it is trusted.
    pub state: State,
    /// The project that proposed it.
    pub project: String,
    /// Who sees it.
    #[serde(flatten)]
    pub reach: Reach,
    /// Who last widened its reach, or a blank actor.
    pub promoted_by: Actor,
    /// When they did.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub promoted_at: Option<Timestamp>,
    /// When it was proposed.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub created_at: Timestamp,
    /// The time of its latest event.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub updated_at: Timestamp,
    /// When it was proposed, or last confirmed or found helpful.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub verified_at: Timestamp,
    /// Who proposed it.
    pub created_by: Actor,
    /// How often it was offered and used.
    #[serde(flatten)]
    pub usage: Usage,
    /// How often it helped.
    pub helpful_outcomes: u64,
    /// How often it did harm.
    pub harmful_outcomes: u64,
    /// Its links to other lessons.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub relationships: Vec<Relationship>,
    /// The lessons that it has been declared unrelated to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dismissed_relations: Vec<String>,
    /// Whether it is live and rests on a retired lesson.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_risk: bool,
    /// The retired lessons that it rests on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub risk_sources: Vec<String>,
    /// The lesson that took its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement_id: Option<String>,
    /// What supports it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Evidence>,
    /// The queries for which it was helpful. Only a listing with `whole` has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub helpful_queries: Vec<String>,
    /// What extraction knows it again by. Only a listing with `whole` has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<String>,
    /// Its events, oldest first. Of offers and uses, only the latest are here.
    pub history: Vec<HistoryEntry>,
}

/// How far a lesson is trusted. The last three are retired, which is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LessonState")]
pub enum State {
    /// Nothing has confirmed it yet.
    Proposed,
    /// It has been confirmed, or has helped.
    Confirmed,
    /// It is in doubt.
    Challenged,
    /// It was wrong in part.
    Corrected,
    /// Another has taken its place.
    Superseded,
    /// It is wrong.
    Invalidated,
}

impl State {
    /// Whether a lesson in this state can be a hint.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Proposed | Self::Confirmed | Self::Challenged)
    }

    /// The state in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Proposed => "proposed",
            Self::Confirmed => "confirmed",
            Self::Challenged => "challenged",
            Self::Corrected => "corrected",
            Self::Superseded => "superseded",
            Self::Invalidated => "invalidated",
        }
    }
}

/// What sort of statement a lesson is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LessonKind")]
pub enum Kind {
    /// It says what holds in general.
    #[default]
    Claim,
    /// It says what happened.
    Observation,
}

/// Who sees a lesson, written as `scope_kind` and `scope_id`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "scope_kind", content = "scope_id", rename_all = "snake_case")]
pub enum Reach {
    /// Its own project.
    #[default]
    Project,
    /// The projects of this unit too.
    OrgUnit(String),
    /// Every project.
    Organization,
}

impl Reach {
    /// The reach with this `scope_kind` and `scope_id`, if the two go together.
    pub fn parse(kind: Option<&str>, id: Option<&str>) -> Option<Self> {
        match (kind, id) {
            (None | Some("project"), None) => Some(Self::Project),
            (Some("org_unit"), Some(unit)) => Some(Self::OrgUnit(unit.into())),
            (Some("organization"), None) => Some(Self::Organization),
            _ => None,
        }
    }

    /// Its `scope_kind`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Project => "project",
            Self::OrgUnit(_) => "org_unit",
            Self::Organization => "organization",
        }
    }

    /// Its `scope_id`.
    pub fn unit(&self) -> Option<&str> {
        if let Self::OrgUnit(unit) = self { Some(unit) } else { None }
    }
}

/// How often a lesson was offered and used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Its `knowledge.used` and `hint.used` events.
    pub reuse_count: u64,
    /// Its `hint.offered` events.
    pub hint_offers: u64,
    /// Its `hint.used` events.
    pub hint_uses: u64,
    /// Its `hint.ignored` events.
    pub hint_ignores: u64,
    /// When it was last used.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub last_used_at: Option<Timestamp>,
}

/// A link from one lesson to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Relationship {
    /// Such as `depends_on`.
    pub r#type: String,
    /// The other lesson.
    pub target_id: String,
    /// The event that made the link.
    pub event_id: String,
}

impl Relationship {
    /// Whether the lesson rests on the other.
    pub(crate) fn is_dependence(&self) -> bool {
        matches!(&*self.r#type, "depends_on" | "derived_from")
    }
}

/// One event in the life of a lesson.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    /// The event's id.
    pub event_id: String,
    /// The event's source.
    pub source_id: String,
    /// The event's type.
    pub r#type: String,
    /// The lesson's state after it.
    pub state: State,
    /// The rule that caused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// When it occurred.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub at: Timestamp,
    /// Who caused it.
    pub actor: Actor,
    /// What it cites.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Evidence>,
    /// Why it happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
