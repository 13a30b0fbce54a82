//! The supervisor queue: what a person should look at. Cases are a view of the journal.

mod check;
mod fold;
mod routes;

use std::collections::BTreeMap;

use jiff::Timestamp;
use pillion_journal::Scope;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::check::recheck;
pub(crate) use self::fold::fold;
pub(crate) use self::routes::mount;
use crate::error::{given, required};
use crate::extract::text::hash;
use crate::report::own_event;
use crate::view::rows::{Key, Table, decode};
use crate::{Error, Experience, Result};

const SOURCE: &str = "pillion-supervisor";
const VERDICT: &str = "supervisor.verdict";
const DECISION: &str = "supervisor.decided";

/// One matter for a person.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    /// Unique across projects.
    pub id: String,
    /// `supervisor-case/FAMILY/SUBJECT`, which is unique within its project.
    pub case_key: String,
    /// `knowledge_conflict`, `knowledge_contradiction` or `knowledge_hygiene`.
    pub family: String,
    /// What raised it.
    pub cause: String,
    /// A lesson's id, or `NEW~OLD` for two.
    pub subject: String,
    /// Its project.
    pub project: String,
    /// What is the matter.
    pub summary: String,
    /// What could be done.
    pub recommendation: String,
    /// The lessons concerned.
    pub payload: Value,
    /// Where it stands.
    pub status: CaseStatus,
    /// How often it has been raised.
    pub occurrences: u64,
    /// When it was first raised.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub first_seen: Timestamp,
    /// When it was last raised.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub last_seen: Timestamp,
    /// The event that last raised it.
    pub last_event_id: String,
    /// Who decided it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<String>,
    /// When they did.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub decided_at: Option<Timestamp>,
    /// What they decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<String>,
}

/// Where a case stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CaseStatus {
    /// It waits for a person.
    #[default]
    Open,
    /// It is only for information.
    Digest,
    /// A person has seen to it. That is final.
    Decided,
}

/// Which cases to list. A blank field counts as absent.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CaseQuery {
    /// By family.
    pub family: String,
    /// By project.
    pub project: String,
    /// `open`, `digest` or `decided`.
    pub status: String,
    /// `true` or `1` lists decided cases too.
    pub show_resolved: String,
    /// From 1 to 200; 50 by default.
    pub limit: Option<usize>,
    /// How many to pass over.
    pub offset: usize,
}

/// One page of cases: open ones first, and then the newest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CasePage {
    /// The cases.
    pub cases: Vec<Case>,
    /// How many this page holds.
    pub count: usize,
    /// How many cases of the family and project are open.
    pub pending: usize,
    /// Counts over all the cases that the caller may see.
    pub facets: CaseFacets,
}

/// Counts of cases.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CaseFacets {
    /// By family.
    pub families: BTreeMap<String, usize>,
    /// By project.
    pub projects: BTreeMap<String, usize>,
    /// When each family was last raised.
    #[schemars(with = "BTreeMap<String, pillion_wire::Rfc3339>")]
    pub family_last_seen: BTreeMap<String, Timestamp>,
}

/// A person's word on a case. It changes no lesson.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Decision {
    /// The case.
    pub case_key: String,
    /// Its project, which is needed only if several have this key.
    pub project: Option<String>,
    /// `acknowledge` by default.
    pub decision: Option<String>,
    /// Why.
    pub comment: Option<String>,
}

impl Experience {
    /// The cases in `scope` that match `query`.
    pub async fn cases(&self, query: &CaseQuery, scope: &Scope) -> Result<CasePage> {
        let status = given(&query.status).map(|status| CaseStatus::deserialize(json!(status)));
        let status = status
            .transpose()
            .map_err(|_| Error::query("status must be open, digest or decided"))?;
        let limit = query.limit.unwrap_or(50).clamp(1, 200);
        let mut cases = self.all_cases(scope).await?;
        let mut facets = CaseFacets::default();
        for case in &cases {
            *facets.families.entry(case.family.clone()).or_default() += 1;
            *facets.projects.entry(case.project.clone()).or_default() += 1;
            let last = facets.family_last_seen.entry(case.family.clone()).or_insert(case.last_seen);
            *last = case.last_seen.max(*last);
        }
        let fits = |wanted: &str, value: &str| given(wanted).is_none_or(|wanted| wanted == value);
        cases.retain(|case| {
            fits(&query.family, &case.family) && fits(&query.project, &case.project)
        });
        let pending = cases.iter().filter(|case| case.status == CaseStatus::Open).count();
        let resolved = matches!(&*query.show_resolved, "true" | "1");
        cases.retain(|case| {
            status.map_or(resolved || case.status != CaseStatus::Decided, |s| s == case.status)
        });
        cases.sort_by_key(|case| {
            (case.status != CaseStatus::Open, std::cmp::Reverse(case.last_seen))
        });
        let cases: Vec<_> = cases.into_iter().skip(query.offset).take(limit).collect();
        Ok(CasePage { count: cases.len(), cases, pending, facets })
    }

    /// Closes a case in `scope` in the name of `actor`, and gives it, if there is one.
    pub async fn decide(&self, said: Decision, actor: &str, scope: &Scope) -> Result<Option<Case>> {
        required("case_key", &said.case_key)?;
        let mut cases = self.all_cases(scope).await?;
        let project = said.project.as_deref().and_then(given);
        cases.retain(|case| {
            case.case_key == said.case_key && project.is_none_or(|p| p == case.project)
        });
        let case = match &cases[..] {
            [] => return Ok(None),
            [case] => case,
            _ => return Err(Error::invalid("several projects have this case: give project")),
        };
        let decision = said.decision.as_deref().and_then(given).unwrap_or("acknowledge");
        let data =
            json!({"case_key": case.case_key, "decision": decision, "comment": said.comment});
        let mut event = own_event(SOURCE, &case.project, DECISION, data);
        // Of two who decide at once, the journal takes only the first event with this id.
        event.event_id = format!("{}/decided", case.id);
        event.context.actor.id = actor.into();
        let decided = || Error::Conflict("the case has been decided".into());
        if case.status == CaseStatus::Decided {
            return Err(decided());
        }
        let stored = self.report(&[event]).await;
        match self.case(&case.project, &case.case_key).await? {
            Some(now) if stored.is_err() && now.status == CaseStatus::Decided => Err(decided()),
            now => stored.map(|()| now),
        }
    }

    async fn case(&self, project: &str, case_key: &str) -> Result<Option<Case>> {
        self.catch_up().await?;
        let key = row(project, case_key);
        self.read(move |view| key.read(view)).await
    }

    async fn all_cases(&self, scope: &Scope) -> Result<Vec<Case>> {
        self.catch_up().await?;
        let mut cases = Vec::new();
        for range in Key::within(Table::Cases, scope) {
            cases = self
                .gather(range, cases, |all, (_, row)| decode(&row).map(|it| all.push(it)))
                .await?;
        }
        Ok(cases)
    }
}

fn case_key(family: &str, subject: &str) -> String {
    format!("supervisor-case/{family}/{subject}")
}

fn case_id(project: &str, case_key: &str) -> String {
    format!("case-{}", hash(&[project, case_key], 24))
}

fn row(project: &str, case_key: &str) -> Key {
    Key::of(Table::Cases).text(project).text(case_key)
}
