//! What each extraction does besides learning: it notes which hints were used, and ages lessons.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use pillion_journal::{Event, EventData};
use serde_json::json;

use super::pass::Pass;
use super::text::{self, Terms};
use super::trajectory::Trajectory;
use crate::search::words::each_word;
use crate::{Result, State};

/// The rule of a challenge to a lesson that nobody uses.
pub const AGING: &str = "aging.v1";

const UNUSED_FOR: SignedDuration = SignedDuration::from_hours(14 * 24);
const AGED_AT_ONCE: usize = 10;

/// A hint that the run was offered.
pub struct Offer {
    pub hint_id: String,
    pub knowledge_id: String,
    pub proposition: String,
}

pub fn offers(events: &[Event]) -> Vec<Offer> {
    let offered = events.iter().filter(|event| event.r#type == "hint.offered");
    let offers = offered.map(EventData::of).filter_map(|data| {
        Some(Offer {
            hint_id: data.text("hint_id")?,
            knowledge_id: data.text("knowledge_id")?,
            proposition: data.text("proposition").unwrap_or_default(),
        })
    });
    offers.collect()
}

impl Pass<'_> {
    /// Marks each hint as used or ignored, and gives it the model's outcome. What the client has
    /// said of a hint stands.
    pub fn judge_hints(
        &mut self,
        run: &Trajectory,
        offers: &[Offer],
        outcomes: &[(String, String)],
    ) {
        let judged = |kinds: &[&str]| -> HashSet<_> {
            let events = self.events.iter().filter(|event| kinds.contains(&&*event.r#type));
            events.filter_map(|event| EventData::of(event).text("hint_id")).collect()
        };
        let (marked, rated) = (judged(&["hint.used", "hint.ignored"]), judged(&["hint.outcome"]));
        let mut done = Terms::new();
        if !offers.is_empty() {
            done.extend(run.answer.iter().flat_map(|answer| words(&answer.text)));
            for call in &run.calls {
                done.extend(words(&format!("{} {}", call.tool, text::plain(&call.arguments))));
            }
        }
        // The wording that all lessons of a rule share is no sign of use.
        let done = &done - &words("task failed worked succeeded changing instead once");
        for Offer { hint_id, knowledge_id, proposition } in offers {
            let shared = &words(proposition) & &done;
            let used = shared.len() >= 2 || shared.iter().any(|word| word.chars().count() >= 8);
            let mut data = json!({"hint_id": hint_id, "knowledge_id": knowledge_id});
            if !marked.contains(hint_id) && (used || (run.whole && !proposition.is_empty())) {
                let kind = if used { "hint.used" } else { "hint.ignored" };
                self.add(kind, hint_id, data.clone(), &[]);
            }
            if let Some((_, outcome)) =
                outcomes.iter().find(|(id, _)| id == hint_id && !rated.contains(id))
            {
                data["outcome"] = outcome.as_str().into();
                // One run has one say on a lesson, however often it was offered.
                self.add("hint.outcome", knowledge_id, data, &[]);
            }
        }
    }

    /// Challenges the project's proposals that have gone unused the longest.
    pub async fn age(&mut self) -> Result<()> {
        let index = self.experience.shelf(self.project).await?.read().await;
        let cutoff = Timestamp::now() - UNUSED_FOR;
        let own = index.catalog.all().iter().filter(|it| it.belief.name.project == self.project);
        let proposed = own.filter(|it| it.belief.state() == State::Proposed).map(|it| {
            (it.tally.usage.last_used_at.max(Some(it.belief.verified_at)), &it.belief.name.id)
        });
        let mut unused: Vec<_> = proposed.filter(|(used, _)| *used < Some(cutoff)).collect();
        unused.sort_unstable();
        for (_, id) in unused.into_iter().take(AGED_AT_ONCE) {
            let data = json!({"knowledge_id": id, "rule": AGING, "reason": "unused for 14 days"});
            self.add("knowledge.challenged", id, data, &[]);
        }
        Ok(())
    }
}

fn words(text: &str) -> Terms {
    let mut words = Terms::new();
    each_word(&text[..text.floor_char_boundary(1 << 16)], |word| _ = words.insert(word.into()));
    words
}
