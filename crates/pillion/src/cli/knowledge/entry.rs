//! A lesson in a file, and the events that make it again.

use anyhow::{Context, anyhow, ensure};
use data_encoding::HEXLOWER;
use jiff::{SignedDuration, Timestamp};
use pillion_experience::{Kind, Lesson, Reach, State};
use pillion_journal::{Actor, Event, Evidence, Source, redact};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::user;

/// An entry keeps this many of its latest changes of state.
const TURNS: usize = 20;

/// A lesson in a file. Other members are ignored, so the lessons of `list --json` are entries too.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(alias = "knowledge_id")]
    pub id: String,
    #[serde(alias = "text")]
    pub proposition: String,
    pub kind: Kind,
    state: Option<State>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entities: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    relationships: Vec<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replacement_id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    evidence: Vec<Evidence>,
    created_at: Option<Timestamp>,
    verified_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_by: Option<Actor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_used_at: Option<Timestamp>,
    helpful_outcomes: u32,
    harmful_outcomes: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    helpful_queries: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    signatures: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dismissed_relations: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope_kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    promoted_by: Option<Actor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    promoted_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    history: Vec<Turn>,
}

/// A change of state. A lesson's `history` entries read as these.
#[derive(Serialize, Deserialize)]
struct Turn {
    state: State,
    at: Option<Timestamp>,
    actor: Option<Actor>,
    reason: Option<String>,
    #[serde(skip_serializing)]
    rule: Option<String>,
    #[serde(skip_serializing)]
    r#type: Option<String>,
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
    /// `knowledge.relation_confirmed` may name any relation.
    #[serde(untagged)]
    Other(String),
}

impl Entry {
    pub fn of(lesson: Lesson) -> anyhow::Result<Self> {
        let mut entry: Self = serde_json::from_value(serde_json::to_value(lesson)?)?;
        entry.condense();
        Ok(entry)
    }

    /// Reads an object whose names, state and kind may be in any letter case.
    fn read(members: Map<String, Value>) -> anyhow::Result<Self> {
        let members = members.into_iter().filter(|(_, value)| !value.is_null());
        let members = members.map(|(name, value)| {
            let name = name.trim().to_lowercase();
            let value = match (&*name, value) {
                ("state" | "kind" | "scope_kind", Value::String(word)) => {
                    word.trim().to_lowercase().into()
                }
                ("id" | "knowledge_id", Value::Number(id)) => id.to_string().into(),
                (_, value) => value,
            };
            (name, value)
        });
        serde_path_to_error::deserialize::<_, Self>(Value::Object(members.collect()))?.completed()
    }

    /// Checks the entry, and gives it an id from its text if it has none.
    pub fn completed(mut self) -> anyhow::Result<Self> {
        ensure!(!self.proposition.trim().is_empty(), "a lesson needs a `proposition`");
        ensure!(self.evidence.iter().all(|e| !e.r#ref.trim().is_empty()), "evidence needs a `ref`");
        let targets = self.relationships.iter().map(|link| &link.target_id);
        let mut targets = targets.chain(&self.dismissed_relations);
        ensure!(targets.all(|id| !id.trim().is_empty()), "a relationship needs a `target_id`");
        let reach = Reach::parse(self.scope_kind.as_deref(), self.scope_id.as_deref());
        ensure!(
            reach.is_some(),
            "`scope_kind` is project, organization, or org_unit with a `scope_id`"
        );
        self.condense();
        let times = [self.created_at, self.verified_at, self.last_used_at, self.promoted_at];
        let mut times = times.iter().chain(self.history.iter().map(|turn| &turn.at)).flatten();
        let latest = Timestamp::now() + SignedDuration::from_hours(24);
        let is_past = |time: &Timestamp| time.as_second() > 0 && *time <= latest;
        ensure!(times.all(is_past), "a time must lie between 1970 and today");
        if self.id.trim().is_empty() {
            let digest = Sha256::digest(redact::text(self.proposition.trim()).as_bytes());
            self.id = format!("manual/{}", HEXLOWER.encode(&digest[..6]));
        }
        Ok(self)
    }

    /// The events that give `project` this lesson, in order.
    pub fn events(&self, project: &str) -> Vec<Event> {
        let created = self.created_at.unwrap_or_else(Timestamp::now);
        let mut events = Vec::new();
        let mut add = |verb: &str, occurred_at, actor: Option<&Actor>, mut data: Value| {
            let source =
                Source { id: "pillion-cli".into(), integration: "cli".into(), ..Source::default() };
            let mut event =
                Event { occurred_at, ..Event::new(source, format!("knowledge.{verb}")) };
            event.context.project = project.into();
            event.context.actor = actor.cloned().unwrap_or_else(user);
            data["knowledge_id"] = self.id.as_str().into();
            event.data = to_raw_value(&data).ok();
            events.push(event);
        };
        let data = json!({
            "proposition": self.proposition, "kind": self.kind, "topics": self.topics,
            "entities": self.entities, "signatures": self.signatures,
            "past": {
                "helpful_outcomes": self.helpful_outcomes, "harmful_outcomes": self.harmful_outcomes,
                "helpful_queries": self.helpful_queries, "verified_at": self.verified_at,
            },
        });
        add("proposed", created, self.created_by.as_ref(), data);
        for target_id in &self.dismissed_relations {
            add("relation_dismissed", created, None, json!({"target_id": target_id}));
        }
        for Link { r#type, target_id } in &self.relationships {
            let is_other = matches!(r#type, Relation::Other(_));
            let verb = if is_other { "relation_confirmed" } else { "linked" };
            add(verb, created, None, json!({"relation": r#type, "target_id": target_id}));
        }
        if let Some(kind) = &self.scope_kind {
            let data = json!({"scope_kind": kind, "scope_id": self.scope_id, "reason": "imported"});
            add("promoted", self.promoted_at.unwrap_or(created), self.promoted_by.as_ref(), data);
        }
        // Without it, a proposal that is in use would be aged as unused.
        if let Some(at) = self.last_used_at {
            add("used", at, None, json!({"reason": "imported"}));
        }
        let mut latest = Timestamp::MIN;
        for Turn { state, at, actor, reason, .. } in &self.history {
            latest = latest.max(at.or(self.verified_at).unwrap_or(created));
            let reason = reason.as_deref().filter(|why| !why.trim().is_empty());
            let replacement = self.replacement_id.as_ref().filter(|_| !state.is_live());
            let data =
                json!({"reason": reason.unwrap_or("imported"), "replacement_id": replacement});
            add(state.as_str(), latest, actor.as_ref(), data);
        }
        events[0].evidence.clone_from(&self.evidence);
        events
    }

    /// Keeps the lesson within its project, and says whether it went further.
    pub fn unshare(&mut self) -> bool {
        (self.scope_id, self.promoted_by, self.promoted_at) = (None, None, None);
        self.scope_kind.take().is_some()
    }

    /// Leaves of the history its changes of state, ending in `state`, which outranks it.
    fn condense(&mut self) {
        let last = self.history.last().map(|turn| turn.state);
        let state = *self.state.get_or_insert(last.unwrap_or(State::Proposed));
        let turns = &mut self.history;
        turns.retain(|turn| turn.state != State::Proposed && state != State::Proposed);
        turns.dedup_by_key(|turn| turn.state);
        let retired = turns.iter().position(|turn| !turn.state.is_live());
        if let Some(at) = retired {
            turns.truncate(at + usize::from(turns[at].state == state));
        }
        if turns.last().map_or(State::Proposed, |turn| turn.state) != state {
            let (at, actor, reason, rule, r#type) = Default::default();
            turns.push(Turn { state, at, actor, reason, rule, r#type });
        }
        turns.drain(..turns.len().saturating_sub(TURNS));
        for turn in turns {
            turn.reason = turn.reason.take().or(turn.rule.take()).or(turn.r#type.take());
        }
        if self.scope_kind.as_deref().is_none_or(|kind| kind == Reach::Project.kind()) {
            self.unshare();
        }
    }
}

/// Reads JSON values one after another. Each is an entry, a list of them or a page of lessons.
pub fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Entry>> {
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
