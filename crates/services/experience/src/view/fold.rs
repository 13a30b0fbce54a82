//! Files events under their lessons.

use std::collections::BTreeMap;

use pillion_journal::{Event, EventData, View};
use serde::{Deserialize, Serialize};

use super::rows::{Key, Stored, Table};
use super::{Belief, Change, Mark, Name, Tally};
use crate::{Reach, Settings};

/// Takes in `events`, and names the lessons that they changed. The result does not depend on how
/// the log is cut into batches.
pub fn fold(
    view: &dyn View,
    settings: &Settings,
    events: impl Iterator<Item = (i64, Event)>,
) -> Stored<Vec<Name>> {
    let mut fold = Fold { view, settings, tallies: BTreeMap::new(), changed: Vec::new() };
    for (seq, event) in events {
        fold.take(seq, &event)?;
    }
    for (name, tally) in fold.tallies {
        Key::lesson(Table::Tallies, &name).write(view, &tally)?;
        fold.changed.push(name);
    }
    fold.changed.sort_unstable();
    fold.changed.dedup();
    Ok(fold.changed)
}

struct Fold<'a> {
    view: &'a dyn View,
    settings: &'a Settings,
    tallies: BTreeMap<Name, Tally>,
    changed: Vec<Name>,
}

#[derive(Serialize, Deserialize)]
struct Offer {
    lesson: Name,
    activation: Option<String>,
}

impl Fold<'_> {
    fn take(&mut self, seq: i64, event: &Event) -> Stored<()> {
        let (project, data) = (&event.context.project, EventData::of(event));
        crate::extract::memory::fold(self.view, seq, event, &data)?;
        crate::queue::fold(self.view, event, &data)?;
        if event.r#type == "hint.query" {
            return Key::of(Table::Queries)
                .text(project)
                .text(&event.event_id)
                .write(self.view, &seq);
        }
        let Some(mut mark) = Mark::of(seq, event, &data) else { return Ok(()) };
        let named = match (data.text("knowledge_id"), &mark.change) {
            (Some(id), Change::Propose(_)) => Some(Name { project: project.clone(), id }),
            (Some(id), _) => Some(self.resolve(project, id)?),
            (None, _) => None,
        };
        let Some(hint) = data.text("hint_id").filter(|_| event.r#type.starts_with("hint.")) else {
            return named.map_or(Ok(()), |name| self.file(name, mark));
        };
        let of_hint = |table| Key::of(table).text(project).text(&hint);
        if let (Change::Offer, Some(name)) = (&mark.change, &named) {
            self.file(name.clone(), mark)?;
            let offer = Offer { lesson: name.clone(), activation: data.text("activation_id") };
            of_hint(Table::Offers).write(self.view, &offer)?;
            return self.release(&of_hint(Table::Waiting));
        }
        let offer: Option<Offer> = of_hint(Table::Offers).read(self.view)?;
        let Some(name) = named.or_else(|| Some(offer.as_ref()?.lesson.clone())) else {
            return of_hint(Table::Waiting).number(seq as u64).write(self.view, &seq);
        };
        // A project's queries stay in it, even when a shared lesson has answered them.
        let own = offer.filter(|offer| offer.lesson == name && name.project == *project);
        let activation = own.and_then(|offer| offer.activation);
        if let (Change::Outcome { query, .. }, Some(activation)) = (&mut mark.change, activation) {
            *query = self.query(project, &activation)?;
        }
        self.file(name, mark)
    }

    /// An id that is not known yet is taken to be the project's own.
    fn resolve(&self, project: &str, id: String) -> Stored<Name> {
        let known = super::resolve(self.view, self.settings, project, &id)?;
        Ok(known.unwrap_or_else(|| Name { project: project.into(), id }))
    }

    /// Takes in the feedback that was waiting for an offer.
    fn release(&mut self, waiting: &Key) -> Stored<()> {
        for seq in waiting.all::<i64>(self.view)? {
            waiting.clone().number(seq as u64).clear(self.view)?;
            if let Some(event) = self.event(seq)? {
                self.take(seq, &event)?;
            }
        }
        Ok(())
    }

    fn query(&self, project: &str, activation: &str) -> Stored<Option<String>> {
        let key = Key::of(Table::Queries).text(project).text(activation);
        let Some(seq) = key.read(self.view)? else { return Ok(None) };
        let query = self.event(seq)?.and_then(|event| EventData::of(&event).text("query"));
        Ok(query.map(|query| super::belief::key(&query)))
    }

    fn event(&self, seq: i64) -> Stored<Option<Event>> {
        Ok(self.view.events(seq - 1, 1)?.pop().filter(|(at, _)| *at == seq).and_then(|(_, e)| e))
    }

    fn file(&mut self, name: Name, mut mark: Mark) -> Stored<()> {
        let (view, key) = (self.view, Key::lesson(Table::Beliefs, &name));
        let old: Option<Belief> = if mark.is_step() { key.read(view)? } else { None };
        // The text that arrived first stays, whatever the clocks say, so that what was confirmed or
        // shared cannot be rewritten.
        if let (Change::Propose(new), Some(old)) = (&mark.change, &old)
            && !old.proposal.says(&new.proposition)
        {
            mark.reason = Some(format!("other text, not taken: {}", new.proposition));
            mark.change = Change::Restate;
        }
        // Every project that sees a lesson sees its history. Feedback tells of the giver's own work.
        let is_feedback = mark.r#type.starts_with("hint.") || mark.r#type == "knowledge.used";
        if is_feedback && mark.project != name.project {
            (mark.reason, mark.evidence) = (None, Vec::new());
        }
        let mark = &mark;
        // Flipping the sign bit makes times before 1970 sort first.
        let time = mark.place.0.as_nanosecond() as u64 ^ (1 << 63);
        let table = if mark.is_step() { Table::Steps } else { Table::Uses };
        Key::lesson(table, &name).number(time).number(mark.place.1 as u64).write(view, mark)?;
        if !mark.is_step() {
            let mut tally = match self.tallies.get(&name) {
                Some(tally) => *tally,
                None => Key::lesson(Table::Tallies, &name).read(view)?.unwrap_or_default(),
            };
            tally.add(mark);
            self.tallies.insert(name, tally);
            return Ok(());
        }

        let old_reach = old.as_ref().map(|belief| belief.proposal.reach.clone());
        let belief = match old {
            Some(mut belief) if belief.precedes(mark) => {
                belief.apply(mark);
                Some(belief)
            }
            None if !matches!(mark.change, Change::Propose(_)) => None,
            _ => Belief::fold(&name, &Key::lesson(Table::Steps, &name).all(view)?),
        };
        let Some(belief) = belief else { return Ok(()) };
        key.write(view, &belief)?;
        if old_reach.is_none() {
            Key::of(Table::Owners).text(&name.id).text(&name.project).write(view, &name.project)?;
        }
        if belief.proposal.reach != old_reach.unwrap_or(Reach::Project) {
            Key::lesson(Table::Shared, &name).write(view, &(&name, &belief.proposal.reach))?;
        }
        self.changed.push(name);
        Ok(())
    }
}
