//! What a project's lessons are about.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::catalog::Catalog;
use crate::history::Moment;
use crate::view::Standing;
use crate::{Experience, LessonQuery, Result, blocking};

/// The live lessons about one thing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Topic {
    /// A topic, or an entity of lessons that have no topic.
    pub name: String,
    /// How many there are.
    pub count: usize,
    /// How many are in each state.
    pub states: BTreeMap<&'static str, usize>,
}

impl Experience {
    /// The topics of the query's project at the query's time, the largest first.
    pub(crate) async fn topics(&self, query: &LessonQuery) -> Result<Vec<Topic>> {
        let moment = Moment { as_of: query.as_of, known_at: query.known_at };
        let catalog = self.catalog_at(&query.project, moment).await?;
        Ok(blocking(move || count(&catalog)).await)
    }
}

/// A lesson's topics, or else its entities.
pub(crate) fn of(lesson: &Standing) -> &[String] {
    let proposal = &lesson.belief.proposal;
    if proposal.topics.is_empty() { &proposal.entities } else { &proposal.topics }
}

fn count(catalog: &Catalog) -> Vec<Topic> {
    let mut counts = BTreeMap::<&String, BTreeMap<_, usize>>::new();
    for lesson in catalog.all().iter().filter(|lesson| lesson.belief.state().is_live()) {
        let state = lesson.belief.state().as_str();
        for name in of(lesson) {
            *counts.entry(name).or_default().entry(state).or_default() += 1;
        }
    }
    let topic = |(name, states): (&String, BTreeMap<_, usize>)| Topic {
        name: name.clone(),
        count: states.values().sum(),
        states,
    };
    let mut topics: Vec<_> = counts.into_iter().map(topic).collect();
    topics.sort_by_key(|topic| Reverse(topic.count));
    topics
}
