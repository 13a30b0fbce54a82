//! The lessons that one project sees, and the links among them.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::Relationship;
use crate::view::{Belief, Standing};

/// A lesson's position in a [`Catalog`], which never changes.
pub type Slot = usize;

#[derive(Default)]
pub struct Catalog {
    lessons: Vec<Standing>,
    slots: HashMap<String, Slot>,
    /// For each id, the lessons that have ever linked to it.
    linked_from: HashMap<String, BTreeSet<Slot>>,
}

impl Catalog {
    /// Adds a lesson, or replaces the one with its id.
    pub fn put(&mut self, lesson: Standing) -> Slot {
        let slot = *self.slots.entry(lesson.belief.name.id.clone()).or_insert(self.lessons.len());
        for link in &lesson.belief.links {
            self.linked_from.entry(link.target_id.clone()).or_default().insert(slot);
        }
        match self.lessons.get_mut(slot) {
            Some(old) => *old = lesson,
            None => self.lessons.push(lesson),
        }
        slot
    }

    pub fn all(&self) -> &[Standing] {
        &self.lessons
    }

    pub fn slot(&self, id: &str) -> Option<Slot> {
        self.slots.get(id).copied()
    }

    pub fn get(&self, id: &str) -> Option<&Standing> {
        Some(&self.lessons[self.slot(id)?])
    }

    pub fn belief(&self, slot: Slot) -> &Belief {
        &self.lessons[slot].belief
    }

    /// The lessons that one link joins to this one, either way, unless either has dismissed it.
    pub fn linked(&self, slot: Slot) -> impl Iterator<Item = (Slot, &Relationship)> {
        let dismisses = |a, b| self.belief(a).dismissed.contains(&self.belief(b).name.id);
        let links = self.links_from(slot).chain(self.links_to(slot));
        links.filter(move |(other, _)| !dismisses(slot, *other) && !dismisses(*other, slot))
    }

    /// The live lesson at the end of a retired one's chain of replacements.
    pub fn replacement(&self, mut slot: Slot) -> Option<Slot> {
        let mut seen = BTreeSet::new();
        while !self.belief(slot).state().is_live() {
            slot = self.slot(self.belief(slot).replacement.as_ref()?)?;
            seen.insert(slot).then_some(())?;
        }
        Some(slot)
    }

    /// The retired lessons that a live one rests on, at any depth.
    pub fn risk_sources(&self, slot: Slot) -> Vec<String> {
        let start = self.belief(slot).state().is_live().then_some(slot);
        let reached = reach(start, |slot| self.links_from(slot));
        let reached = reached.into_iter().map(|slot| self.belief(slot));
        let retired = reached.filter(|belief| !belief.state().is_live());
        let mut ids: Vec<_> = retired.map(|belief| belief.name.id.clone()).collect();
        ids.sort_unstable();
        ids
    }

    /// Every live lesson that has a risk source.
    pub fn at_risk(&self) -> BTreeSet<Slot> {
        let live = |slot: &Slot| self.belief(*slot).state().is_live();
        let targets = self.linked_from.keys().filter_map(|id| self.slot(id));
        let retired = targets.filter(|slot| !live(slot));
        reach(retired, |slot| self.links_to(slot)).into_iter().filter(live).collect()
    }

    fn links_from(&self, slot: Slot) -> impl Iterator<Item = (Slot, &Relationship)> {
        self.belief(slot).links.iter().filter_map(|link| Some((self.slot(&link.target_id)?, link)))
    }

    fn links_to(&self, slot: Slot) -> impl Iterator<Item = (Slot, &Relationship)> {
        let id = &self.belief(slot).name.id;
        self.linked_from.get(id).into_iter().flatten().flat_map(move |&from| {
            let links = self.belief(from).links.iter();
            links.filter(move |link| link.target_id == *id).map(move |link| (from, link))
        })
    }
}

/// The lessons that links of dependence lead to from `start`.
fn reach<'a, L: Iterator<Item = (Slot, &'a Relationship)>>(
    start: impl IntoIterator<Item = Slot>,
    links: impl Fn(Slot) -> L,
) -> BTreeSet<Slot> {
    let (mut reached, mut open) = (BTreeSet::new(), Vec::from_iter(start));
    while let Some(slot) = open.pop() {
        let depends = links(slot).filter(|(_, link)| link.is_dependence());
        open.extend(depends.map(|(next, _)| next).filter(|next| reached.insert(*next)));
    }
    reached
}
