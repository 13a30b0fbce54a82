//! Sets a candidate against what is believed: it is new, or repeats a lesson, or contradicts one.

use std::sync::Arc;

use pillion_journal::{Event, EventData, View};
use serde_json::json;

use super::pass::Pass;
use super::procedure::AFTER_TASK;
use super::text::{self, Compared};
use super::{Candidate, Origin};
use crate::view::rows::{Key, Stored, Table};
use crate::view::{Belief, Standing};
use crate::{HintRequest, Match, Result, State};

/// The rule of a challenge to a lesson that a run has contradicted.
pub const CONTRADICTION: &str = "extraction-contradiction.v1";

const PROCEDURE: &str = "procedure.v1";

/// How many lessons with one signature are compared.
const NAMESAKES: usize = 256;

/// Files a lesson that a rule has proposed, here or before an import, under its signatures.
pub fn fold(view: &dyn View, seq: i64, event: &Event, data: &EventData<'_>) -> Stored<()> {
    if event.r#type != "knowledge.proposed" {
        return Ok(());
    }
    let Some(id) = data.text("knowledge_id") else { return Ok(()) };
    let file = |signature: &String| {
        signed(&event.context.project, signature).number(seq as u64).write(view, &id)
    };
    data.texts("signatures").iter().try_for_each(file)
}

/// Whether a rule wrote this lesson. All such are worded alike, so words cannot compare them.
pub fn is_by_rule(belief: &Belief) -> bool {
    let text = &belief.proposal.proposition;
    belief.name.id.starts_with("ext/")
        && (text.contains(AFTER_TASK) || text.contains("\". It worked after "))
}

fn signed(project: &str, signature: &str) -> Key {
    Key::of(Table::Signatures).text(project).text(signature)
}

enum Found {
    New,
    Again(Arc<Belief>),
    /// Too like a lesson to be added, and not enough like it to support it.
    Variant,
}

impl Pass<'_> {
    /// Stores what `candidate` means, so that the next one is set against it too.
    pub(super) async fn learn(&mut self, mut candidate: Candidate) -> Result<()> {
        candidate.proposition = text::without_secrets(&candidate.proposition);
        let id = format!("ext/{}", text::hash(&[self.project, &candidate.proposition], 24));
        let (found, opposed) = self.recognise(&candidate, &id).await?;
        let Candidate { proposition, kind, evidence, topics, entities, confidence, origin } =
            candidate;
        let id = match found {
            Found::New => {
                let (rule, signatures) = match origin {
                    Origin::Recovery { signatures, fixes, .. } => {
                        ("recovery.v1", [signatures, fixes].concat())
                    }
                    Origin::Procedure { task, steps } => (PROCEDURE, [vec![task], steps].concat()),
                    Origin::Model { .. } => ("model.v1", Vec::new()),
                };
                let data = json!({
                    "knowledge_id": id, "proposition": proposition, "kind": kind, "topics": topics,
                    "entities": entities, "confidence": confidence, "rule": rule,
                    "signatures": signatures, "extraction_id": self.id,
                });
                self.add("knowledge.proposed", &id, data, &evidence);
                id
            }
            // A run supports a lesson once, and a retired lesson stays retired.
            Found::Again(known) if known.state().is_live() && !self.supports(&known.name.id) => {
                let (kind, rule) = match known.state() {
                    State::Confirmed => ("knowledge.used", "extraction-reuse.v1"),
                    _ => ("knowledge.confirmed", "extraction-reverification.v1"),
                };
                let id = known.name.id.clone();
                self.add(kind, &id, json!({"knowledge_id": id, "rule": rule}), &evidence);
                id
            }
            Found::Again(known) if self.supports(&known.name.id) => return Ok(()),
            Found::Again(_) | Found::Variant => {
                self.duplicates += 1;
                return Ok(());
            }
        };
        if let Some(old) = opposed.filter(|old| old.name.id != id) {
            self.challenge(&old, Some(&id), "a later run found the opposite", &evidence);
        }
        self.store().await
    }

    /// Challenges the procedure that this run gave, now that the run is known to have failed.
    pub async fn retract(&mut self, verdict: &String) -> Result<()> {
        let own = self
            .own("knowledge.proposed")
            .filter(|data| data.text("rule").as_deref() == Some(PROCEDURE));
        for id in own.filter_map(|data| data.text("knowledge_id")).collect::<Vec<_>>() {
            if let Some(lesson) = self.belief(&id).await? {
                let reason = "the run that it came from has been found to have failed";
                self.challenge(&lesson, None, reason, std::slice::from_ref(verdict));
            }
        }
        Ok(())
    }

    /// Up to twelve live lessons that the run may bear on: its own, and the best for its task.
    pub async fn known(&self, task: &str) -> Result<Vec<(String, String)>> {
        let named =
            self.events.iter().filter_map(|event| EventData::of(event).text("knowledge_id"));
        let mut ids: Vec<_> = named.collect();
        ids.extend(self.search(task).await?.into_iter().map(|found| found.knowledge_id));
        let mut known: Vec<(String, String)> = Vec::new();
        for id in ids {
            if known.len() < 12
                && known.iter().all(|(other, _)| *other != id)
                && let Some(lesson) = self.belief(&id).await?.filter(|b| b.state().is_live())
            {
                known.push((id, lesson.proposal.proposition.clone()));
            }
        }
        Ok(known)
    }

    /// A lesson that another project has shared is not this run's to challenge.
    fn challenge(&mut self, old: &Belief, by: Option<&str>, reason: &str, evidence: &[String]) {
        if old.state().is_live() && old.name.project == self.project {
            let id = &old.name.id;
            let data = json!({"knowledge_id": id, "rule": CONTRADICTION, "contradicted_by": by, "reason": reason});
            self.add("knowledge.challenged", id, data, evidence);
        }
    }

    /// What the candidate is, and the lesson that it contradicts.
    async fn recognise(&self, new: &Candidate, id: &str) -> Result<(Found, Option<Arc<Belief>>)> {
        let opposed = match &new.origin {
            Origin::Recovery { undoes, .. } => {
                self.signed(new, undoes).await?.into_iter().find(|old| !self.supports(&old.name.id))
            }
            Origin::Model { contradicts: Some(old), .. } => self.belief(old).await?,
            _ => None,
        };
        let is_other = |old: &Arc<Belief>| opposed.as_ref().is_none_or(|o| o.name != old.name);
        let found = match (&new.origin, self.belief(id).await?) {
            (_, Some(same)) => Found::Again(same),
            (Origin::Recovery { signatures, .. }, _) => {
                let same = self.signed(new, signatures).await?.into_iter().find(is_other);
                same.map_or(Found::New, Found::Again)
            }
            (Origin::Procedure { task, steps }, _) => self.procedure(new, task, steps).await?,
            (Origin::Model { repeats, .. }, _) => {
                let alike = self.worded_like(&new.proposition, repeats.clone()).await?;
                let alike = alike.into_iter().filter(|(old, _)| is_other(old));
                match alike.max_by_key(|(_, same)| *same) {
                    Some((old, true)) => Found::Again(old),
                    Some(_) if opposed.is_none() => Found::Variant,
                    _ => Found::New,
                }
            }
        };
        Ok((found, opposed))
    }

    /// The lessons that are near copies of `new`, each with whether it surely says the same. The
    /// model's word that `new` repeats one is taken, unless the two are plainly opposed.
    async fn worded_like(
        &self,
        new: &str,
        repeats: Option<String>,
    ) -> Result<Vec<(Arc<Belief>, bool)>> {
        let (index, new) =
            (self.experience.shelf(self.project).await?.read().await, new.to_owned());
        let scan = move || {
            let stems = text::gist(&new);
            let alike = index.catalog.all().iter().filter_map(|Standing { belief, .. }| {
                let (named, old) =
                    (Some(&belief.name.id) == repeats.as_ref(), &belief.proposal.proposition);
                // Stemming every lesson would be slow, and most share too little to need it.
                let lower = old.to_lowercase();
                let near =
                    2 * stems.iter().filter(|stem| lower.contains(*stem)).count() >= stems.len();
                let same = match (named || near).then(|| text::compare(&new, old))? {
                    Compared::Same => true,
                    Compared::Near => named,
                    Compared::Different if named => true,
                    Compared::Different | Compared::Opposed => return None,
                };
                Some((Arc::clone(belief), same))
            });
            alike.collect()
        };
        Ok(crate::blocking(scan).await)
    }

    /// The same steps for a like task are the same procedure. So is one for the same task whose
    /// steps this run took too, among others.
    async fn procedure(&self, new: &Candidate, task: &str, steps: &[String]) -> Result<Found> {
        let gist = |text: &str| {
            text::gist(
                text.split(AFTER_TASK).next().unwrap_or_default().trim_start_matches("The task"),
            )
        };
        let asked = gist(&new.proposition);
        let alike = self.signed(new, steps).await?.into_iter();
        let alike =
            alike.map(|old| (text::likeness(&asked, &gist(&old.proposal.proposition)), old));
        if let Some((_, old)) =
            alike.filter(|(likeness, _)| *likeness >= 0.25).max_by(|a, b| a.0.total_cmp(&b.0))
        {
            return Ok(Found::Again(old));
        }
        let named = |tools: &[String]| -> text::Terms {
            tools.iter().map(|tool| text::own_name(tool).into()).collect()
        };
        let tools = named(&new.entities);
        let mut found = Found::New;
        for old in self.signed(new, &[task.into()]).await? {
            let theirs = named(&old.proposal.entities);
            if theirs.is_subset(&tools) && theirs != tools {
                return Ok(Found::Again(old));
            } else if !theirs.is_disjoint(&tools) && old.state().is_live() {
                found = Found::Variant;
            }
        }
        Ok(found)
    }

    /// The lessons that have one of these signatures, unless they are about another server's tools.
    async fn signed(&self, new: &Candidate, signatures: &[String]) -> Result<Vec<Arc<Belief>>> {
        let shelf = self.experience.shelf(self.project).await?;
        let keys: Vec<_> =
            signatures.iter().map(|signature| signed(self.project, signature)).collect();
        let read = move |view: &dyn View| -> Stored<Vec<Vec<String>>> {
            keys.iter().map(|key| key.latest(view, NAMESAKES)).collect()
        };
        let (ids, index) = (self.experience.read(read).await?.concat(), shelf.read().await);
        let found = ids.iter().filter_map(|id| Some(Arc::clone(&index.catalog.get(id)?.belief)));
        let is_elsewhere = |old: &Belief| {
            let theirs = &old.proposal.entities;
            let has_namesake = |own: &String| theirs.iter().any(|it| text::are_namesakes(own, it));
            new.entities.iter().all(|own| has_namesake(own) && !theirs.contains(own))
        };
        Ok(found.filter(|old| !is_elsewhere(old)).collect())
    }

    async fn belief(&self, id: &str) -> Result<Option<Arc<Belief>>> {
        let index = self.experience.shelf(self.project).await?.read().await;
        Ok(index.catalog.get(id).map(|lesson| Arc::clone(&lesson.belief)))
    }

    async fn search(&self, text: &str) -> Result<Vec<Match>> {
        let (project, query) = (self.project.into(), text::line(text, 2048));
        if query.is_empty() {
            return Ok(Vec::new());
        }
        self.experience.search(&HintRequest { project, query, ..HintRequest::default() }).await
    }

    fn supports(&self, id: &str) -> bool {
        let kinds = ["knowledge.proposed", "knowledge.confirmed", "knowledge.used"];
        kinds
            .iter()
            .flat_map(|kind| self.own(kind))
            .any(|data| data.text("knowledge_id").as_deref() == Some(id))
    }
}
