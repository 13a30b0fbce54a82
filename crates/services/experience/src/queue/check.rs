//! Compares each new lesson with the others, and raises a case where two may conflict.

use std::time::{Duration, Instant};

use pillion_journal::{View, ViewAccess};
use serde_json::json;

use super::{SOURCE, VERDICT, case_id, case_key};
use crate::extract::memory::is_by_rule;
use crate::extract::text::{self, Compared};
use crate::report::own_event;
use crate::search::Query;
use crate::view::rows::{Key, Stored, Table, decode};
use crate::view::{Name, Standing};
use crate::{Error, Experience, Result, blocking};

const FAMILY: &str = "knowledge_conflict";

/// Between these cosines, two lessons speak of the same thing and do not say the same.
const CONFLICTING: std::ops::RangeInclusive<f32> = 0.85..=0.97;

/// Lists a lesson as one to check.
pub fn recheck(view: &dyn View, name: &Name) -> Stored<()> {
    Key::lesson(Table::Unchecked, name).write(view, name)
}

impl Experience {
    /// Checks the lessons that have not been checked, and starts on none after `patience`. A lesson
    /// whose vector is still to come waits for it.
    pub async fn check_lessons(&self, patience: Duration) -> Result<()> {
        self.catch_up().await?;
        let (began, mut after) = (Instant::now(), None::<Vec<u8>>);
        loop {
            let next =
                move |view: &dyn View| Key::of(Table::Unchecked).page(view, after.as_deref(), 1);
            let Some((key, row)) = self.read(next).await?.pop() else { return Ok(()) };
            let name: Name = decode(&row)?;
            after = Some(key);
            if self.check(&name).await? {
                let done = move |view: &dyn View| Key::lesson(Table::Unchecked, &name).clear(view);
                self.journal().view(ViewAccess::Derive, done).await?;
            }
            if began.elapsed() >= patience {
                return Ok(());
            }
        }
    }

    /// Says whether the lesson could be checked.
    async fn check(&self, name: &Name) -> Result<bool> {
        let (Name { project, id }, embedder) = (name, &self.0.embedder);
        let shelf = self.shelf(project).await?;
        let lesson = shelf.read().await.catalog.get(id).cloned();
        // The rules find their own contradictions, by what changed.
        let Some(lesson) = lesson.filter(|l| l.belief.state().is_live() && !is_by_rule(&l.belief))
        else {
            return Ok(true);
        };
        let near = match self.neighbors(project, id, None, *CONFLICTING.start()).await {
            Err(Error::NotFound(_)) => return Ok(true),
            near => near?.neighbors,
        };
        let index = shelf.read().await;
        if embedder.name().is_some() && embedder.failure().is_none() && !index.unembedded.is_empty()
        {
            return Ok(false);
        }
        let own = lesson.clone();
        let rivals = blocking(move || {
            let text = &own.belief.proposal.proposition;
            let excluded = vec![own.belief.name.id.clone()];
            let query =
                Query { text: text::line(text, 2048), excluded, limit: 8, ..Query::default() };
            let by_words = index.search(&query, jiff::Timestamp::now()).into_iter();
            let by_words =
                by_words.map(|found| &index.catalog.all()[found.slot]).filter_map(|other| {
                    let theirs = &other.belief.proposal.proposition;
                    let likeness = || text::likeness(&text::terms(text), &text::terms(theirs));
                    (text::compare(text, theirs) == Compared::Opposed)
                        .then(|| (other.clone(), likeness(), "wording"))
                });
            let by_meaning = near.iter().filter(|near| CONFLICTING.contains(&near.score));
            let by_meaning = by_meaning.filter_map(|near| {
                Some((index.catalog.get(&near.id)?.clone(), near.score, "similarity"))
            });
            by_meaning.chain(by_words).collect::<Vec<_>>()
        });
        for (other, score, cause) in rivals.await.into_iter().take(3) {
            self.raise_conflict(project, [&lesson, &other], score, cause).await?;
        }
        Ok(true)
    }

    async fn raise_conflict(
        &self,
        project: &str,
        pair: [&Standing; 2],
        score: f32,
        cause: &str,
    ) -> Result<()> {
        let mut pair = pair.map(|standing| standing.lesson(Vec::new(), Vec::new()));
        pair.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
        let [old, new] = pair;
        let subject = format!("{}~{}", new.id, old.id);
        let key = case_key(FAMILY, &subject);
        let dismissed =
            new.dismissed_relations.contains(&old.id) || old.dismissed_relations.contains(&new.id);
        if dismissed || self.case(project, &key).await?.is_some() {
            return Ok(());
        }
        let data = json!({
            "family": FAMILY,
            "subject": subject,
            "cause": cause,
            "summary": format!("Lessons {} and {} speak of the same thing and differ.", new.id, old.id),
            "recommendation": "Invalidate the one that does not hold, or keep both.",
            "payload": {
                "knowledge_id": new.id, "neighbor_id": old.id, "score": score,
                "new_proposition": new.proposition, "old_proposition": old.proposition,
            },
        });
        let mut event = own_event(SOURCE, project, VERDICT, data);
        // Another process may be checking the same pair. The journal takes one of the two events.
        event.event_id = case_id(project, &key);
        match self.report(&[event]).await {
            Err(_) if self.case(project, &key).await?.is_some() => Ok(()),
            stored => stored,
        }
    }
}
