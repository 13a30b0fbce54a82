//! The rules that a reported event must meet.

use jiff::Timestamp;
use pillion_wire::Payload;

use crate::event::{Event, RECORDER_SOURCE, SCHEMA, nanos};
use crate::json::Fields;

type Checked = Result<(), String>;

/// Names the first rule that `event` breaks.
pub(crate) fn check(event: &Event) -> Checked {
    if event.schema != SCHEMA {
        return Err(format!("schema must be {SCHEMA:?}"));
    }
    required("event_id", &event.event_id)?;
    if event.occurred_at == Timestamp::UNIX_EPOCH {
        return Err("occurred_at is required".into());
    }
    if matches!(nanos(event.occurred_at), i64::MIN | i64::MAX) {
        return Err("occurred_at must lie in the years 1678 to 2261".into());
    }
    required("source.id", &event.source.id)?;
    if event.source.id == RECORDER_SOURCE {
        return Err(format!("source.id {RECORDER_SOURCE:?} is kept for what Pillion records"));
    }
    required("source.integration", &event.source.integration)?;
    required("type", &event.r#type)?;
    event.evidence.iter().try_for_each(|evidence| required("evidence[].ref", &evidence.r#ref))?;
    if let Some(data) = event.data.as_ref().map(|data| data.get()) {
        if !data.starts_with('{') {
            return Err("data must be an object".into());
        }
        if memchr::memchr2_iter(b'[', b'{', data.as_bytes()).nth(Payload::MAX_DEPTH).is_some() {
            Payload::parse(data.to_owned()).map_err(|error| format!("data: {}", error.message))?;
        }
    }
    experience(event)
}

const RELATIONS: [&str; 6] =
    ["supports", "contradicts", "derived_from", "depends_on", "supersedes", "related_to"];

fn experience(event: &Event) -> Checked {
    let kind = event.r#type.as_str();
    let needs: &[&str] = match kind.split_once('.') {
        Some(("knowledge", verb)) => match verb {
            "proposed" => &["knowledge_id", "proposition"],
            "used" | "confirmed" | "challenged" | "corrected" | "superseded" => &["knowledge_id"],
            "invalidated" | "disproved" | "promoted" => &["knowledge_id", "reason"],
            "linked" => &["knowledge_id", "target_id", "relation"],
            "relation_confirmed" | "relation_dismissed" => &["knowledge_id", "target_id"],
            "extraction.started" | "extraction.completed" | "extraction.failed" => &[],
            _ => return Err(format!("{kind:?} is not a knowledge event type")),
        },
        Some(("hint", "offered")) => &["hint_id", "knowledge_id"],
        Some(("hint", "used" | "ignored")) => &["hint_id"],
        Some(("hint", "outcome")) => &["hint_id", "outcome"],
        _ => return Ok(()),
    };
    required("context.project", &event.context.project)?;
    let data = event.fields();
    if let Some(key) = needs.iter().find(|key| data.text(key).is_none()) {
        return Err(format!("{kind} needs a non-blank string in data.{key}"));
    }
    match kind {
        "knowledge.proposed" => one_of(&data, "kind", &["claim", "observation"]).and(scope(&data)),
        "knowledge.promoted" if data.text("scope_kind").is_none_or(|scope| scope == "project") => {
            Err(format!("{kind} needs data.scope_kind org_unit or organization"))
        }
        "knowledge.promoted" => scope(&data),
        "knowledge.linked" => one_of(&data, "relation", &RELATIONS),
        "knowledge.disproved" if event.evidence.is_empty() => Err(format!("{kind} needs evidence")),
        _ => Ok(()),
    }
}

fn scope(data: &Fields<'_>) -> Checked {
    one_of(data, "scope_kind", &["project", "org_unit", "organization"])?;
    let unit = data.text("scope_kind").is_some_and(|kind| kind == "org_unit");
    if unit != data.text("scope_id").is_some() {
        return Err("data.scope_id is required with scope_kind org_unit, and only then".into());
    }
    Ok(())
}

fn one_of(data: &Fields<'_>, key: &str, allowed: &[&str]) -> Checked {
    match data.text(key) {
        Some(value) if !allowed.contains(&&*value) => {
            Err(format!("data.{key} must be one of {}", allowed.join(", ")))
        }
        _ => Ok(()),
    }
}

fn required(name: &str, value: &str) -> Checked {
    if value.trim().is_empty() { Err(format!("{name} is required")) } else { Ok(()) }
}
