//! Lets a person correct what is believed. Each action is one event.

use pillion_journal::{Actor, Event, Evidence, Scope};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{given, required};
use crate::report::own_event;
use crate::{Error, Experience, Lesson, Reach, Result};

const SOURCE: &str = "temporality-manual";

/// What a curator says of a lesson.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It holds.
    Confirm,
    /// It is in doubt.
    Challenge,
    /// It is wrong, or `replacement_id` takes its place.
    Invalidate,
    /// More projects should see it, as `scope_kind` and `scope_id` say.
    Promote,
    /// It has nothing to do with `target_id`.
    DismissRelation,
}

/// The details of a [`Verdict`].
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Curation {
    /// The lesson.
    pub knowledge_id: String,
    /// A project that sees it.
    pub project: String,
    /// Who decides. Over HTTP, the token's subject replaces its id.
    pub actor: Actor,
    /// Why.
    pub reason: String,
    /// The run that showed it.
    pub run: String,
    /// What supports the verdict.
    pub evidence: Vec<Evidence>,
    /// The live lesson that takes its place.
    pub replacement_id: String,
    /// `org_unit` or `organization`.
    pub scope_kind: String,
    /// The unit, for `org_unit`.
    pub scope_id: String,
    /// The other lesson of a dismissed relation.
    pub target_id: String,
}

impl Experience {
    /// Records a verdict, and gives its event as it was stored.
    pub async fn curate(&self, verdict: Verdict, curation: Curation) -> Result<Event> {
        let Curation { knowledge_id: id, project, .. } = &curation;
        required("knowledge_id", id)?;
        required("project", project)?;
        required("actor.id", &curation.actor.id)?;
        let mut data = json!({"knowledge_id": id, "method": "manual"});
        let (kind, reason) = match verdict {
            Verdict::Confirm => self.live(project, id).await.map(|_| ("confirmed", "confirmed"))?,
            Verdict::Challenge => {
                self.live(project, id).await.map(|_| ("challenged", "challenged"))?
            }
            Verdict::Invalidate => match given(&curation.replacement_id) {
                Some(replacement) if replacement == id => {
                    return Err(Error::invalid("a lesson cannot replace itself"));
                }
                Some(replacement) => {
                    self.live(project, id).await?;
                    self.live(project, replacement).await?;
                    data["replacement_id"] = replacement.into();
                    ("superseded", "replaced")
                }
                None => self.live(project, id).await.map(|_| ("invalidated", "invalidated"))?,
            },
            Verdict::Promote => {
                let to = self.wider_reach(&curation)?;
                let from = self.live(project, id).await?.reach;
                if from == to || from == Reach::Organization {
                    let scope = from.kind();
                    return Err(Error::Conflict(format!("{id:?} already has the scope {scope}")));
                }
                (data["scope_kind"], data["scope_id"]) = (to.kind().into(), to.unit().into());
                data["from_scope_kind"] = from.kind().into();
                data["from_scope_id"] = from.unit().unwrap_or_default().into();
                ("promoted", "promoted")
            }
            Verdict::DismissRelation => {
                required("target_id", &curation.target_id)?;
                if curation.target_id == *id {
                    return Err(Error::invalid("target_id must be another lesson"));
                }
                self.name_of(project, id).await?;
                self.name_of(project, &curation.target_id).await?;
                data["target_id"] = curation.target_id.as_str().into();
                ("relation_dismissed", "relation dismissed")
            }
        };
        data["reason"] =
            given(&curation.reason).map_or(format!("{reason} by hand"), Into::into).into();

        let mut event = own_event(SOURCE, project, &format!("knowledge.{kind}"), data);
        (event.context.actor, event.context.run) = (curation.actor, curation.run);
        event.evidence = curation.evidence;
        self.report(std::slice::from_ref(&event)).await?;
        let stored = self.journal().event(&event.event_id, None, Some(SOURCE), &Scope::All).await?;
        stored.ok_or(Error::NotFound(curation.knowledge_id))
    }

    async fn live(&self, project: &str, id: &str) -> Result<Lesson> {
        let lesson = self.lesson(project, id).await?;
        let state = lesson.state;
        let retired = || Error::Conflict(format!("{id:?} is {}, which is final", state.as_str()));
        state.is_live().then_some(lesson).ok_or_else(retired)
    }

    fn wider_reach(&self, curation: &Curation) -> Result<Reach> {
        match Reach::parse(given(&curation.scope_kind), given(&curation.scope_id)) {
            None | Some(Reach::Project) => Err(Error::invalid(
                "scope_kind must be organization, or org_unit together with a scope_id",
            )),
            Some(Reach::OrgUnit(unit)) if !self.0.settings.units.contains_key(&unit) => {
                Err(Error::invalid(format!("there is no unit {unit:?} under knowledge.units")))
            }
            Some(reach) => Ok(reach),
        }
    }
}
