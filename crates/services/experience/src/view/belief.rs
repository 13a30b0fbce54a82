//! The rules by which marks make a lesson. There is no I/O here, and no mark can fail.

use std::sync::Arc;

use jiff::Timestamp;
use pillion_journal::{Actor, Evidence, View};
use serde::{Deserialize, Serialize};

use super::mark::{Change, Mark, Name, Place, Proposal};
use super::rows::{Key, Stored, Table};
use crate::{HistoryEntry, Lesson, Reach, Relationship, State, Usage};

/// A lesson keeps this many of its latest helpful queries as keys.
const KEYS: usize = 16;

/// A key keeps this many characters of its query.
const KEY_CHARS: usize = 600;

/// A lesson lists this much of its latest evidence. Its history has the rest.
const EVIDENCE: usize = 256;

/// All that is known of a lesson but its history.
#[derive(Clone)]
pub struct Standing {
    pub belief: Arc<Belief>,
    pub tally: Tally,
}

impl Standing {
    pub fn read(view: &dyn View, name: &Name) -> Stored<Option<Self>> {
        let Some(belief) = Key::lesson(Table::Beliefs, name).read(view)? else { return Ok(None) };
        let tally = Key::lesson(Table::Tallies, name).read(view)?.unwrap_or_default();
        Ok(Some(Self { belief, tally }))
    }

    /// The lesson that `marks` make, which must be in order.
    pub fn fold(name: &Name, marks: &[Mark]) -> Option<Self> {
        let mut tally = Tally::default();
        marks.iter().filter(|mark| !mark.is_step()).for_each(|mark| tally.add(mark));
        Some(Self { belief: Arc::new(Belief::fold(name, marks)?), tally })
    }

    pub fn updated_at(&self) -> Timestamp {
        self.tally.latest.unwrap_or(Timestamp::MIN).max(self.belief.last.0)
    }

    /// When its latest event arrived.
    pub fn received_at(&self) -> Timestamp {
        self.tally.received.unwrap_or(Timestamp::MIN).max(self.belief.received)
    }

    pub fn lesson(&self, risk_sources: Vec<String>, marks: Vec<Mark>) -> Lesson {
        let history = self.belief.history(marks);
        let belief = Belief::clone(&self.belief);
        Lesson {
            state: belief.state(),
            id: belief.name.id,
            project: belief.name.project,
            proposition: belief.proposal.proposition,
            kind: belief.proposal.kind,
            topics: belief.proposal.topics,
            entities: belief.proposal.entities,
            reach: belief.proposal.reach,
            promoted_at: belief.promotion.as_ref().map(|(_, at)| *at),
            promoted_by: belief.promotion.map(|(actor, _)| actor).unwrap_or_default(),
            created_at: belief.first.0,
            updated_at: self.updated_at(),
            verified_at: belief.verified_at,
            created_by: belief.created_by,
            usage: self.tally.usage,
            helpful_outcomes: belief.helpful,
            harmful_outcomes: belief.harmful,
            relationships: belief.links,
            dismissed_relations: belief.dismissed,
            at_risk: !risk_sources.is_empty(),
            risk_sources,
            replacement_id: belief.replacement,
            evidence: belief.evidence,
            helpful_queries: Vec::new(),
            signatures: Vec::new(),
            history,
        }
    }
}

/// The part of a lesson that depends on the order of its events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Belief {
    pub name: Name,
    /// As first proposed, but with the labels of later proposals and the reach of promotions.
    pub proposal: Proposal,
    pub created_by: Actor,
    pub verified_at: Timestamp,
    pub promotion: Option<(Actor, Timestamp)>,
    pub helpful: u64,
    pub harmful: u64,
    pub links: Vec<Relationship>,
    pub dismissed: Vec<String>,
    pub replacement: Option<String>,
    pub evidence: Vec<Evidence>,
    /// Queries for which it was helpful.
    pub keys: Vec<String>,
    /// The place of its proposal.
    first: Place,
    /// The place of its last step.
    last: Place,
    received: Timestamp,
    /// Each change of state, in order.
    turns: Vec<(Place, State)>,
}

impl Belief {
    /// The first proposal makes the lesson, and steps that sort before it wait for it: clocks
    /// differ, and many clients round their times down to the second.
    pub fn fold(name: &Name, marks: &[Mark]) -> Option<Self> {
        let (first, proposal) = marks.iter().find_map(|mark| match &mark.change {
            Change::Propose(proposal) => Some((mark, proposal.clone())),
            _ => None,
        })?;
        let past = proposal.past.clone().unwrap_or_default();
        let keys = past.helpful_queries.iter().rev().take(KEYS).rev();
        let mut belief = Self {
            name: name.clone(),
            proposal: Proposal { topics: Vec::new(), entities: Vec::new(), past: None, ..proposal },
            created_by: first.actor.clone(),
            verified_at: past.verified_at.unwrap_or(first.place.0),
            promotion: None,
            helpful: past.helpful_outcomes.into(),
            harmful: past.harmful_outcomes.into(),
            links: Vec::new(),
            dismissed: Vec::new(),
            replacement: None,
            evidence: Vec::new(),
            keys: keys.map(|query| key(query)).collect(),
            first: first.place,
            last: first.place,
            received: first.received,
            turns: Vec::new(),
        };
        let others = marks.iter().filter(|mark| mark.is_step() && mark.place != first.place);
        [first].into_iter().chain(others).for_each(|mark| belief.apply(mark));
        Some(belief)
    }

    pub fn state(&self) -> State {
        self.turns.last().map_or(State::Proposed, |(_, state)| *state)
    }

    /// Whether `mark` can be applied without folding again.
    pub fn precedes(&self, mark: &Mark) -> bool {
        self.last < mark.place
    }

    pub fn apply(&mut self, mark: &Mark) {
        self.last = self.last.max(mark.place);
        self.received = self.received.max(mark.received);
        let live = self.state().is_live();
        match &mark.change {
            Change::Propose(again) => {
                merge(&mut self.proposal.topics, &again.topics, String::clone);
                merge(&mut self.proposal.entities, &again.entities, String::clone);
                self.cite(mark);
            }
            Change::Become { state, replacement } if live => {
                self.turn(mark, *state);
                self.replacement = replacement.clone().filter(|_| !state.is_live());
                self.cite(mark);
            }
            Change::Promote(reach) if self.proposal.reach != Reach::Organization => {
                self.proposal.reach = reach.clone();
                self.promotion = Some((mark.actor.clone(), mark.place.0));
            }
            Change::Link { relation, target } => {
                self.dismissed.retain(|other| other != target);
                if !self.links.iter().any(|l| (&l.r#type, &l.target_id) == (relation, target)) {
                    let (r#type, target_id) = (relation.clone(), target.clone());
                    let event_id = mark.event_id.clone();
                    self.links.push(Relationship { r#type, target_id, event_id });
                }
            }
            Change::Dismiss { relation, target } => {
                self.links.retain(|link| {
                    link.target_id != *target
                        || relation.as_ref().is_some_and(|r| *r != link.r#type)
                });
                if !self.dismissed.contains(target) {
                    self.dismissed.push(target.clone());
                }
            }
            Change::Outcome { helpful, query } => self.outcome(mark, *helpful, query.as_ref()),
            _ => {}
        }
    }

    /// `marks`, which must be in order, each with the state that it left.
    pub fn history(&self, mut marks: Vec<Mark>) -> Vec<HistoryEntry> {
        if let Some(proposal) = marks.iter().position(|mark| mark.place == self.first) {
            marks[..=proposal].rotate_right(1);
        }
        let entries = marks.into_iter().map(|mark| {
            let turns = &self.turns[..self.turns.partition_point(|(at, _)| *at <= mark.place)];
            let turn = turns.last().filter(|_| mark.place != self.first);
            mark.into_entry(turn.map_or(State::Proposed, |(_, state)| *state))
        });
        entries.collect()
    }

    fn outcome(&mut self, mark: &Mark, helpful: bool, query: Option<&String>) {
        self.keys.retain(|key| Some(key) != query);
        if helpful {
            self.helpful += 1;
            self.keys.extend(query.cloned());
            keep_last(&mut self.keys, KEYS);
        } else {
            self.harmful += 1;
        }
        let state = match self.state() {
            State::Proposed | State::Confirmed if helpful => State::Confirmed,
            state if helpful || !state.is_live() => return,
            _ if self.harmful >= 2 && self.helpful == 0 => State::Invalidated,
            _ => State::Challenged,
        };
        self.turn(mark, state);
    }

    fn turn(&mut self, mark: &Mark, state: State) {
        if state == State::Confirmed {
            self.verified_at = self.verified_at.max(mark.place.0);
        }
        if state != self.state() {
            self.turns.push((mark.place, state));
        }
    }

    fn cite(&mut self, mark: &Mark) {
        merge(&mut self.evidence, &mark.evidence, |e| (e.r#ref.clone(), e.r#type.clone()));
        keep_last(&mut self.evidence, EVIDENCE);
    }
}

/// The part of a lesson that comes out the same in any order.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub usage: Usage,
    pub latest: Option<Timestamp>,
    received: Option<Timestamp>,
}

impl Tally {
    pub fn add(&mut self, mark: &Mark) {
        let (usage, at) = (&mut self.usage, Some(mark.place.0));
        self.latest = self.latest.max(at);
        self.received = self.received.max(Some(mark.received));
        usage.hint_offers += u64::from(matches!(mark.change, Change::Offer));
        usage.hint_uses += u64::from(matches!(mark.change, Change::Use));
        usage.hint_ignores += u64::from(matches!(mark.change, Change::Ignore));
        if matches!(mark.change, Change::Use | Change::Reuse) {
            usage.reuse_count += 1;
            usage.last_used_at = usage.last_used_at.max(at);
        }
    }
}

/// The key that a helpful query becomes.
pub fn key(query: &str) -> String {
    query.chars().take(KEY_CHARS).collect()
}

/// Adds those of `more` that `all` does not have.
fn merge<T: Clone, K: Ord>(all: &mut Vec<T>, more: &[T], key: impl Fn(&T) -> K) {
    if !more.is_empty() {
        let mut seen: std::collections::BTreeSet<K> = all.iter().map(&key).collect();
        all.extend(more.iter().filter(|item| seen.insert(key(item))).cloned());
    }
}

fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}
