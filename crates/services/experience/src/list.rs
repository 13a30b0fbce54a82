//! Lists lessons, and finds one by its id.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use data_encoding::BASE64URL_NOPAD;
use jiff::Timestamp;
use pillion_journal::{Scope, View};
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::catalog::{Catalog, Slot};
use crate::history::Moment;
use crate::view::{self, Standing};
use crate::{Error, Experience, Lesson, Result, State, blocking};

/// Which lessons to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LessonQuery {
    /// The project that looks. It sees its own lessons and those shared with it.
    pub project: String,
    /// Only this lesson, which must exist.
    pub knowledge_id: Option<String>,
    /// A state, `alive` or `at_risk`.
    pub state: Option<String>,
    /// `project`, `org_unit` or `organization`.
    pub scope: Option<String>,
    /// Words that must each be part of the text, the id, a topic or an entity.
    pub q: Option<String>,
    /// One of its topics or, if it has none, one of its entities.
    pub topic: Option<String>,
    /// From 1 to 500. Without it, all.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    /// Counts only the events that had occurred by then.
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub as_of: Option<Timestamp>,
    /// Counts only the events that had been received by then.
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub known_at: Option<Timestamp>,
    /// Gives the project's own lessons their `helpful_queries` and `signatures`, as for an export.
    pub whole: bool,
}

/// One page of lessons, the latest to have changed first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LessonPage {
    /// The lessons.
    pub knowledge: Vec<Lesson>,
    /// How many this page holds.
    pub count: usize,
    /// How many all pages hold.
    pub total: usize,
    /// Where the next page begins, or blank at the end.
    pub next_cursor: String,
    /// What other filters would find.
    pub facets: Facets,
}

/// Counts of lessons. Each ignores the query's filter of its own kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Facets {
    /// By state, and `at_risk`.
    pub states: BTreeMap<String, usize>,
    /// By `scope_kind`.
    pub scopes: BTreeMap<String, usize>,
}

impl Experience {
    /// One page of the lessons that match `query`.
    pub async fn lessons(&self, query: LessonQuery) -> Result<LessonPage> {
        let after = query.check()?;
        let moment = Moment { as_of: query.as_of, known_at: query.known_at };
        let catalog = match query.knowledge_id.as_ref().filter(|_| moment == Moment::default()) {
            Some(id) => self.catalog_around(&query.project, id).await?,
            None => self.catalog_at(&query.project, moment).await?,
        };
        let whole_in = query.whole.then(|| query.project.clone());
        let (chosen, page) = blocking(move || query.select(&catalog, after)).await?;
        let beliefs: Vec<_> = chosen.iter().map(|(lesson, _)| lesson.belief.clone()).collect();
        let mut knowledge = self.with_history(chosen, moment).await?;
        for (lesson, belief) in knowledge.iter_mut().zip(beliefs) {
            if whole_in.as_ref() == Some(&lesson.project) {
                lesson.helpful_queries.clone_from(&belief.keys);
                lesson.signatures.clone_from(&belief.proposal.signatures);
            }
        }
        Ok(LessonPage { knowledge, ..page })
    }

    /// The lesson that `id` means in `project`.
    pub async fn lesson(&self, project: &str, id: &str) -> Result<Lesson> {
        let (project, knowledge_id) = (project.into(), Some(id.into()));
        let query = LessonQuery { project, knowledge_id, ..LessonQuery::default() };
        let found = self.lessons(query).await?.knowledge.pop();
        found.ok_or_else(|| Error::NotFound(id.into()))
    }

    /// A project within `scope` that sees a lesson with this id: the lesson's own, if possible.
    pub async fn project_of(&self, id: &str, scope: &Scope) -> Result<String> {
        self.catch_up().await?;
        let (wanted, scope, settings) = (id.to_owned(), scope.clone(), self.0.settings.clone());
        let find = move |view: &dyn View| {
            let owners = view::owners(view, &wanted)?;
            let Scope::Projects(mut own) = scope else { return Ok(owners.into_iter().min()) };
            own.sort_by_key(|project| !owners.contains(project));
            for project in own {
                if view::resolve(view, &settings, &project, &wanted)?.is_some() {
                    return Ok(Some(project));
                }
            }
            Ok(None)
        };
        self.read(find).await?.ok_or_else(|| Error::NotFound(id.into()))
    }
}

/// A lesson and its risk sources.
pub type Summary = (Standing, Vec<String>);

pub fn summary(catalog: &Catalog, slot: Slot) -> Summary {
    (catalog.all()[slot].clone(), catalog.risk_sources(slot))
}

/// The time and id of the last lesson of a page.
type Cursor = (Timestamp, String);

impl LessonQuery {
    fn check(&self) -> Result<Option<Cursor>> {
        let is_state = |name: &str| {
            matches!(name, "alive" | "at_risk")
                || serde_json::from_value::<State>(name.into()).is_ok()
        };
        let is_scope = |name: &str| matches!(name, "project" | "org_unit" | "organization");
        if self.project.trim().is_empty() {
            return Err(Error::query("project is required"));
        }
        if self.q.as_ref().is_some_and(|words| words.chars().count() > 4096) {
            return Err(Error::query("q may have 4096 characters"));
        }
        if self.limit.is_some_and(|limit| !(1..=500).contains(&limit)) {
            return Err(Error::query("limit must be from 1 to 500"));
        }
        if !self.state.as_deref().is_none_or(is_state) {
            let states = "proposed, confirmed, challenged, corrected, superseded, invalidated";
            return Err(Error::query(format!("state must be {states}, alive or at_risk")));
        }
        if !self.scope.as_deref().is_none_or(is_scope) {
            return Err(Error::query("scope must be project, org_unit or organization"));
        }
        let cursor = self.cursor.as_ref().filter(|cursor| !cursor.is_empty()).map(|cursor| {
            serde_json::from_slice(&BASE64URL_NOPAD.decode(cursor.as_bytes()).unwrap_or_default())
                .map_err(|_| Error::query("cursor must be the next_cursor of a page"))
        });
        cursor.transpose()
    }

    /// The lessons of the page, and the page without them.
    fn select(
        &self,
        catalog: &Catalog,
        after: Option<Cursor>,
    ) -> Result<(Vec<Summary>, LessonPage)> {
        let slots = match &self.knowledge_id {
            Some(id) => {
                catalog.slot(id).map(|slot| slot..slot + 1).ok_or(Error::NotFound(id.clone()))?
            }
            None => 0..catalog.all().len(),
        };
        let words = self.q.as_deref().unwrap_or_default().split_whitespace();
        let words =
            words.map(|it| RegexBuilder::new(&regex::escape(it)).case_insensitive(true).build());
        let words = words.collect::<std::result::Result<Vec<_>, _>>();
        let words = words.map_err(|why| Error::query(format!("q: {why}")))?;
        let at_risk = catalog.at_risk();
        let (mut states, mut scopes, mut found) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let fits = |lesson: &Standing| {
            has_words(lesson, &words)
                && self.topic.as_ref().is_none_or(|topic| crate::topics::of(lesson).contains(topic))
        };
        for slot in slots.filter(|slot| fits(&catalog.all()[*slot])) {
            let lesson = &catalog.all()[slot];
            let (state, scope) = (lesson.belief.state(), lesson.belief.proposal.reach.kind());
            let in_scope = self.scope.as_ref().is_none_or(|wanted| wanted == scope);
            let in_state = self.state.as_deref().is_none_or(|wanted| match wanted {
                "alive" => state.is_live(),
                "at_risk" => at_risk.contains(&slot),
                _ => wanted == state.as_str(),
            });
            if in_scope {
                let risk = at_risk.contains(&slot).then_some("at_risk");
                risk.into_iter()
                    .chain([state.as_str()])
                    .for_each(|s| *states.entry(s).or_insert(0) += 1);
            }
            if in_state {
                *scopes.entry(scope).or_insert(0) += 1;
            }
            if in_scope && in_state {
                found.push((Reverse(lesson.updated_at()), &lesson.belief.name.id, slot));
            }
        }

        let total = found.len();
        if let Some((time, id)) = &after {
            found.retain(|found| (found.0, found.1) > (Reverse(*time), id));
        }
        let mut next_cursor = String::new();
        if let Some(limit) = self.limit.filter(|limit| *limit < found.len()) {
            let (_, (Reverse(time), id, _), _) = found.select_nth_unstable(limit - 1);
            next_cursor = BASE64URL_NOPAD.encode(json!([time, id]).to_string().as_bytes());
            found.truncate(limit);
        }
        found.sort_unstable();
        let owned =
            |counts: BTreeMap<&str, _>| counts.into_iter().map(|(k, n)| (k.into(), n)).collect();
        let facets = Facets { states: owned(states), scopes: owned(scopes) };
        let page =
            LessonPage { knowledge: Vec::new(), count: found.len(), total, next_cursor, facets };
        Ok((found.into_iter().map(|(.., slot)| summary(catalog, slot)).collect(), page))
    }
}

fn has_words(lesson: &Standing, words: &[Regex]) -> bool {
    let proposal = &lesson.belief.proposal;
    let texts = [&proposal.proposition, &lesson.belief.name.id].into_iter();
    let texts = texts.chain(&proposal.topics).chain(&proposal.entities);
    words.iter().all(|word| texts.clone().any(|text| word.is_match(text)))
}
