//! Reporting events to the journal, and reading events and runs back.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::StatusCode;
use pillion_edge::Failure;
use pillion_edge::auth::Role;
use pillion_edge::server::{About, IntoResponse, Json, Request};
use pillion_journal::{
    Batch, Comparison, Event, EventData, EventPage, EventQuery, Ingested, RunDetail, RunPage,
    RunQuery, RunState,
};
use pillion_wire::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Door;

const BODY_LIMIT: usize = 1 << 20;

/// The events that curation writes. Reporting one is curating.
const CURATION: [&str; 9] = [
    "knowledge.challenged",
    "knowledge.promoted",
    "knowledge.invalidated",
    "knowledge.superseded",
    "knowledge.corrected",
    "knowledge.disproved",
    "knowledge.relation_dismissed",
    "supervisor.verdict",
    "supervisor.decided",
];

pub const INGEST: About = |op| {
    op.is("report", "Store events in the record")
        .takes::<Batch>()
        .gives::<Ingested>()
        .answers::<Ingested>(207)
};

pub async fn ingest(door: Arc<Door>, mut request: Request) -> Result<impl IntoResponse, Failure> {
    let _turn = request.ingest_turn().await?;
    let Batch { events } = request.json(BODY_LIMIT).await?;
    let curates = events.iter().position(is_curation);
    if let Some(at) = curates.filter(|_| request.caller.role < Role::Operator) {
        let kind = &events[at].r#type;
        return Err(Failure::forbidden(format!("events[{at}]: {kind} needs the role operator")));
    }
    let ingested = door.journal.ingest(events, &request.caller.scope()).await?;
    let status = if ingested.any_rejected() { StatusCode::MULTI_STATUS } else { StatusCode::OK };
    Ok((status, Json(ingested)))
}

/// Proposing a lesson for more than its project is promoting it.
fn is_curation(event: &Event) -> bool {
    let shared = || EventData::of(event).text("scope_kind").is_some_and(|kind| kind != "project");
    CURATION.contains(&event.r#type.trim()) || (event.r#type == "knowledge.proposed" && shared())
}

pub const EVENTS: About =
    |op| op.is("listEvents", "List recorded events").query::<EventQuery>().gives::<EventPage>();

pub async fn events(door: Arc<Door>, request: Request) -> Result<impl IntoResponse, Failure> {
    Ok(Json(door.journal.events(request.query()?, &request.caller.scope()).await?))
}

pub const EVENT: About =
    |op| op.is("getEvent", "Read one event").query::<Within>().gives_under::<Event>("event");

pub async fn event(door: Arc<Door>, request: Request) -> Result<impl IntoResponse, Failure> {
    let (id, scope) = (request.param()?, request.caller.scope());
    let Within { project, source_id } = request.query()?;
    let event = door.journal.event(&id, project.as_deref(), source_id.as_deref(), &scope).await?;
    let event = event.ok_or_else(|| Failure::not_found(format!("there is no event {id:?}")))?;
    // Not by `json!`, whose values cannot hold all that an event may: huge numbers, half a surrogate.
    Ok(Json(BTreeMap::from([("event", event)])))
}

#[derive(Deserialize, JsonSchema)]
struct Words {
    q: Option<String>,
}

pub const RUNS: About = |op| {
    op.is("listRuns", "List runs, the newest first")
        .query::<RunQuery>()
        .query::<Words>()
        .gives::<RunPage>()
};

pub async fn runs(door: Arc<Door>, request: Request) -> Result<impl IntoResponse, Failure> {
    let (query, Words { q }, scope) = (request.query()?, request.query()?, request.caller.scope());
    Ok(Json(door.journal.search_runs(query, &q.unwrap_or_default(), &scope).await?))
}

pub const RUN: About = |op| {
    op.is("getRun", "Read a run; the id `last` names the newest")
        .query::<Within>()
        .only(&["project"])
        .gives::<RunDetail>()
};

pub async fn run(door: Arc<Door>, request: Request) -> Result<impl IntoResponse, Failure> {
    let (id, Within { project, .. }) = (request.param()?, request.query()?);
    let run = door.journal.run(project.as_deref(), &id, &request.caller.scope()).await?;
    run.map(Json).ok_or_else(|| match &*id {
        "last" => Failure::not_found("there are no runs yet"),
        id => Failure::not_found(format!("there is no run {id:?}")),
    })
}

#[derive(Deserialize, JsonSchema)]
struct Moment {
    project: String,
    run: String,
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    at: Option<Timestamp>,
}

pub const STATE: About = |op| {
    op.is("getRunState", "Read a run's status and main events")
        .query::<Moment>()
        .gives::<RunState>()
};

pub async fn state(door: Arc<Door>, request: Request) -> Result<impl IntoResponse, Failure> {
    let Moment { project, run, at } = request.query()?;
    Ok(Json(door.journal.run_state(&project, &run, at, &request.caller.scope()).await?))
}

#[derive(Deserialize, JsonSchema)]
struct Pair {
    project: String,
    run1: String,
    run2: String,
}

pub const COMPARE: About =
    |op| op.is("compareRuns", "Count what two runs did").query::<Pair>().gives::<Comparison>();

pub async fn compare(door: Arc<Door>, request: Request) -> Result<impl IntoResponse, Failure> {
    let Pair { project, run1, run2 } = request.query()?;
    Ok(Json(door.journal.compare_runs(&project, &run1, &run2, &request.caller.scope()).await?))
}

/// Narrows a lookup by id.
#[derive(Deserialize, JsonSchema)]
struct Within {
    project: Option<String>,
    source_id: Option<String>,
}
