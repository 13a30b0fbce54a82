//! Raises and closes cases as events arrive.

use pillion_journal::{Event, EventData, View};
use serde_json::{Value, json};

use super::{Case, CaseStatus, DECISION, VERDICT, case_id, case_key, recheck, row};
use crate::extract::memory::CONTRADICTION;
use crate::extract::upkeep::AGING;
use crate::view::rows::{Key, Stored, Table};
use crate::view::{Belief, Name};

pub fn fold(view: &dyn View, event: &Event, data: &EventData<'_>) -> Stored<()> {
    let project = &event.context.project;
    let name = |id: &str| Name { project: project.clone(), id: id.into() };
    let contradiction = |old: String, new: Option<String>, cause: &str| -> Stored<Case> {
        let text = |id: &String| -> Stored<Option<String>> {
            let belief: Option<Belief> = Key::lesson(Table::Beliefs, &name(id)).read(view)?;
            Ok(belief.map(|belief| belief.proposal.proposition))
        };
        Ok(Case {
            family: "knowledge_contradiction".into(),
            cause: cause.into(),
            summary: format!(
                "Lesson {old} is contradicted by {}.",
                new.as_deref().unwrap_or("its own run")
            ),
            recommendation: "Confirm the lesson that holds, and invalidate the other.".into(),
            payload: json!({
                "knowledge_id": old, "contradicted_by": new, "old_proposition": text(&old)?,
                "new_proposition": new.as_ref().map(text).transpose()?,
            }),
            subject: old,
            ..Case::default()
        })
    };
    let raised = match &*event.r#type {
        "knowledge.proposed" => {
            let Some(id) = data.text("knowledge_id") else { return Ok(()) };
            let new = data.text("proposition").unwrap_or_default();
            let old: Option<Belief> = Key::lesson(Table::Beliefs, &name(&id)).read(view)?;
            let Some(old) = old.filter(|old| !old.proposal.says(&new)) else {
                return recheck(view, &name(&id));
            };
            Case {
                family: "knowledge_conflict".into(),
                cause: "reused_id".into(),
                subject: format!("{id}~{id}"),
                summary: format!(
                    "Lesson {id} was proposed again with other text, and kept its own."
                ),
                recommendation: "If the new text holds, add it under a new id as a replacement."
                    .into(),
                payload: json!({
                    "knowledge_id": id, "neighbor_id": id, "score": 0,
                    "new_proposition": new, "old_proposition": old.proposal.proposition,
                }),
                ..Case::default()
            }
        }
        "knowledge.challenged" => match (data.text("knowledge_id"), data.text("rule").as_deref()) {
            (Some(id), Some(CONTRADICTION)) => {
                contradiction(id, data.text("contradicted_by"), CONTRADICTION)?
            }
            (Some(id), Some(AGING)) => Case {
                family: "knowledge_hygiene".into(),
                cause: AGING.into(),
                summary: format!("Lesson {id} has not been used for 14 days."),
                recommendation: "Confirm it if it holds, and invalidate it if not.".into(),
                payload: json!({"knowledge_id": id}),
                subject: id,
                ..Case::default()
            },
            _ => return Ok(()),
        },
        "knowledge.linked" if data.text("relation").as_deref() == Some("contradicts") => {
            let Some(old) = data.text("target_id") else { return Ok(()) };
            contradiction(old, data.text("knowledge_id"), "link")?
        }
        VERDICT => {
            let [family, subject, cause, summary, recommendation] =
                ["family", "subject", "cause", "summary", "recommendation"]
                    .map(|key| data.text(key).unwrap_or_default());
            let body =
                event.data.as_ref().and_then(|data| serde_json::from_str::<Value>(data.get()).ok());
            let payload =
                body.and_then(|body| body.get("payload").cloned()).unwrap_or_else(|| json!({}));
            Case { family, subject, cause, summary, recommendation, payload, ..Case::default() }
        }
        DECISION => return decide(view, event, data),
        _ => return Ok(()),
    };
    raise(view, event, raised)
}

/// A repeat is counted, and never opens a case again.
fn raise(view: &dyn View, event: &Event, new: Case) -> Stored<()> {
    let (project, at) = (&event.context.project, event.occurred_at);
    if [project, &new.family, &new.subject].iter().any(|part| part.is_empty()) {
        return Ok(());
    }
    let case_key = case_key(&new.family, &new.subject);
    let key = row(project, &case_key);
    let status =
        if new.family == "knowledge_hygiene" { CaseStatus::Digest } else { CaseStatus::Open };
    let mut case = match key.read(view)? {
        Some(old) => Case { summary: new.summary, payload: new.payload, ..old },
        None => {
            let (id, project) = (case_id(project, &case_key), project.clone());
            Case { id, case_key, project, status, first_seen: at, last_seen: at, ..new }
        }
    };
    case.occurrences += 1;
    (case.first_seen, case.last_seen) = (case.first_seen.min(at), case.last_seen.max(at));
    case.last_event_id.clone_from(&event.event_id);
    key.write(view, &case)
}

fn decide(view: &dyn View, event: &Event, data: &EventData<'_>) -> Stored<()> {
    let key = row(&event.context.project, &data.text("case_key").unwrap_or_default());
    let undecided = key.read::<Case>(view)?.filter(|case| case.status != CaseStatus::Decided);
    let Some(mut case) = undecided else { return Ok(()) };
    (case.status, case.decision) = (CaseStatus::Decided, data.text("decision"));
    case.decided_by = Some(event.context.actor.id.clone());
    case.decided_at = Some(event.occurred_at);
    key.write(view, &case)
}
