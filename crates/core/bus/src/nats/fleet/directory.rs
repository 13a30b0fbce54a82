//! What this node knows of the others. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use pillion_wire::{Name, Text};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Target;
use crate::nats::signals::SILENCE;

/// What a node says of itself at each beat.
#[derive(Clone, Serialize, Deserialize)]
pub struct Presence {
    pub node: Name,
    /// Rises whenever its targets change.
    pub version: u64,
    pub draining: bool,
    /// How often it has connected.
    pub connects: u64,
}

/// What a node answers when it is asked. The targets are left out if the asker has them.
#[derive(Serialize, Deserialize)]
pub struct Catalogue {
    pub presence: Presence,
    pub targets: Option<Vec<Listed>>,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub target: Arc<Target>,
    pub timeout: Option<Duration>,
    /// Whether the nodes that serve it take turns.
    pub shared: bool,
}

#[derive(Default)]
pub struct Directory {
    members: BTreeMap<Name, Member>,
    /// The targets of the nodes that take new runs.
    pub targets: HashMap<Text, Arc<Target>>,
    /// The shared targets of draining and silent nodes, which the broker may still choose.
    pub leaving: HashSet<Text>,
    /// When a node last died or lost its connection, as far as we know.
    pub disturbed: Option<Instant>,
}

struct Member {
    presence: Presence,
    heard: Instant,
    /// The version that `targets` are of.
    version: u64,
    targets: HashMap<Text, Listed>,
    being_asked: bool,
    voice: Voice,
}

/// A node that is frozen stays in its queue groups for minutes, until the broker gives it up.
#[derive(Clone, Copy, PartialEq)]
enum Voice {
    Heard,
    /// It has left a question unanswered, so others are preferred.
    Late,
    /// It counts as dead, and is remembered only to be avoided.
    Frozen,
}

impl Member {
    fn is_avoided(&self) -> bool {
        self.presence.draining || self.voice != Voice::Heard
    }
}

impl Directory {
    pub fn nodes(&self) -> Vec<Name> {
        self.living().map(|(node, _)| node.clone()).collect()
    }

    /// The version of the targets that we hold of `node`.
    pub fn version(&self, node: &Name) -> u64 {
        self.members.get(node).map_or(0, |member| member.version)
    }

    /// The nodes that serve `target`, and whether each is the last resort.
    pub fn serving(&self, target: &str) -> impl Iterator<Item = (&Name, bool)> {
        let members = self.living().filter(move |(_, it)| it.targets.contains_key(target));
        members.map(|(node, member)| (node, member.is_avoided()))
    }

    /// Takes note of a node's word, and returns whether the list of targets has changed.
    pub fn hear(&mut self, Catalogue { presence, targets }: Catalogue, now: Instant) -> bool {
        let member = self.members.entry(presence.node.clone()).or_insert_with(|| Member {
            presence: presence.clone(),
            heard: now,
            version: 0,
            targets: HashMap::default(),
            being_asked: false,
            voice: Voice::Heard,
        });
        member.heard = now;
        let is_back = std::mem::replace(&mut member.voice, Voice::Heard) != Voice::Heard;
        // An answer and a beat may overtake each other, so nothing here ever goes back.
        let known = &mut member.presence;
        if presence.connects > known.connects {
            (known.connects, self.disturbed) = (presence.connects, Some(now));
        }
        known.version = known.version.max(presence.version);
        let began_to_drain = presence.draining && !std::mem::replace(&mut known.draining, true);
        let Some(targets) = targets.filter(|_| presence.version > member.version) else {
            return (began_to_drain || is_back) && self.index();
        };
        member.version = presence.version;
        member.targets = targets.into_iter().map(Listed::restored).collect();
        self.index()
    }

    /// Forgets a node, and returns whether the list of targets has changed.
    pub fn remove(&mut self, node: &Name) -> bool {
        self.members.remove(node).is_some() && self.index()
    }

    /// The nodes whose targets we lack, or that have said nothing for `quiet`. None is given again
    /// before [`Self::asked`].
    pub fn due(&mut self, now: Instant, quiet: Duration) -> Vec<Name> {
        let due = self.members.iter_mut().filter_map(|(node, it)| {
            let due = it.version < it.presence.version || now - it.heard >= quiet;
            (due && !std::mem::replace(&mut it.being_asked, true)).then(|| node.clone())
        });
        due.collect()
    }

    /// Ends the question that was put to `node` at `then`, and returns whether the list of targets
    /// has changed.
    pub fn asked(&mut self, node: &Name, then: Instant, now: Instant) -> bool {
        let Some(member) = self.members.get_mut(node) else { return false };
        member.being_asked = false;
        if member.heard >= then {
            return false;
        }
        member.voice = if now - member.heard < SILENCE { Voice::Late } else { Voice::Frozen };
        if member.voice == Voice::Frozen {
            self.disturbed = Some(now);
        }
        self.index()
    }

    fn living(&self) -> impl Iterator<Item = (&Name, &Member)> {
        self.members.iter().filter(|(_, member)| member.voice != Voice::Frozen)
    }

    fn index(&mut self) -> bool {
        let before = std::mem::take(&mut self.targets);
        self.leaving.clear();
        for member in self.members.values() {
            for (name, listed) in &member.targets {
                if !member.presence.draining && member.voice != Voice::Frozen {
                    self.targets.entry(name.clone()).or_insert_with(|| listed.target.clone());
                }
                if member.is_avoided() && listed.shared {
                    self.leaving.insert(name.clone());
                }
            }
        }
        let kept = |(name, new)| before.get(name).is_some_and(|old| Arc::ptr_eq(old, new));
        before.len() != self.targets.len() || !self.targets.iter().all(kept)
    }
}

impl Listed {
    /// Fills in what a [`Target`] does not serialise.
    fn restored(mut self) -> (Text, Self) {
        let target = Arc::make_mut(&mut self.target);
        (target.timeout, target.concurrency) = (self.timeout, Target::CONCURRENCY);
        target.queue_group = self.shared.then(|| target.name.clone());
        (target.name.text().clone(), self)
    }
}
