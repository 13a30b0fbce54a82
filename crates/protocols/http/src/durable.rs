//! The groups that read durable events, and their dead letters.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use pillion_bus::{Delivery, Group, GroupStatus, Intake, Letter, Start};
use pillion_edge::Failure;
use pillion_edge::server::{About, IntoResponse, Json, Request, Response};
use pillion_journal::secrets::scrub;
use pillion_wire::{Envelope, Error, Name, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::Door;

const SETTLE_LIMIT: usize = 64 << 10;

/// The most seconds that a pull waits.
const LONGEST_WAIT: u64 = 60;

pub const GROUPS: About = |op| {
    op.is("listGroups", "List the groups that read durable events")
        .gives_under::<Vec<GroupStatus>>("groups")
};

pub async fn groups(door: Arc<Door>, _: Request) -> Result<impl IntoResponse, Failure> {
    Ok(Json(json!({"groups": door.bus.groups().await?})))
}

pub const REMOVE_GROUP: About = |op| op.is("removeGroup", "Remove a group").answers_empty(204);

pub async fn remove_group(door: Arc<Door>, request: Request) -> Result<StatusCode, Failure> {
    let name = Name::new(&*request.param()?)?;
    found(door.bus.remove_group(&name).await?, format_args!("group {name}"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Pull {
    pattern: String,
    from: Option<Start>,
    attempts: Option<u32>,
    ack_wait: Option<u64>,
    limit: Option<usize>,
    wait: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Delivery")]
struct Given {
    receipt: String,
    sequence: u64,
    #[schemars(with = "Envelope")]
    event: Box<RawValue>,
}

#[derive(Serialize, JsonSchema)]
struct Deliveries {
    deliveries: Vec<Given>,
}

pub const PULL: About =
    |op| op.is("pull", "Take durable events for a group").query::<Pull>().gives::<Deliveries>();

pub async fn pull(door: Arc<Door>, request: Request) -> Result<Response, Failure> {
    let Pull { pattern, from, attempts, ack_wait, limit, wait } = request.query()?;
    let mut group = Group::new(&*request.param()?, pattern)?;
    group = from.into_iter().fold(group, Group::start);
    group = attempts.into_iter().fold(group, Group::attempts);
    group = ack_wait.map(Duration::from_secs).into_iter().fold(group, Group::ack_wait);
    let wait = Duration::from_secs(wait.unwrap_or(0).min(LONGEST_WAIT));

    let gate = door.bus.gate();
    let deliveries = match gate.intake() {
        Intake::Open => tokio::select! {
            pulled = door.bus.pull(&group, limit.unwrap_or(1), wait) => pulled?,
            () = gate.draining() => Vec::new(),
        },
        Intake::Paused => {
            tokio::time::timeout(wait, gate.unpaused()).await.ok();
            Vec::new()
        }
        Intake::Draining => {
            let refusal = Error::unavailable("this node is draining and gives out no events");
            return Err(refusal.retryable(true).into());
        }
    };
    let given =
        |Delivery { receipt, sequence, event, .. }| Given { receipt, sequence, event: raw(&event) };
    Ok(Json(Deliveries { deliveries: deliveries.into_iter().map(given).collect() }).into_response())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settlement {
    receipt: String,
    error: Option<String>,
}

pub const SETTLE: About = |op| {
    op.is("settle", "Acknowledge a delivery, or reject it with an error")
        .takes::<Settlement>()
        .answers_empty(204)
};

pub async fn settle(door: Arc<Door>, mut request: Request) -> Result<StatusCode, Failure> {
    match request.json(SETTLE_LIMIT).await? {
        Settlement { receipt, error: None } => door.bus.acknowledge(&receipt).await?,
        Settlement { receipt, error: Some(error) } => {
            door.bus.reject(&receipt, &Error::unavailable(scrub(&error))).await?;
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
struct Page {
    after: Option<u64>,
    limit: Option<usize>,
}

/// An event that a group could not handle.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DeadLetter {
    /// Rises with each letter.
    pub id: u64,
    /// When the group gave up.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub at: Timestamp,
    /// The group's name.
    pub group: String,
    /// How often it tried.
    pub attempts: u64,
    /// Why the last attempt failed.
    pub error: String,
    /// The event as it was published.
    #[schemars(with = "Envelope")]
    pub event: Box<RawValue>,
}

/// One page of dead letters.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DeadLetters {
    /// Oldest first. Only an empty page is the last.
    pub letters: Vec<DeadLetter>,
}

pub const LETTERS: About =
    |op| op.is("listDeadLetters", "List the dead letters").query::<Page>().gives::<DeadLetters>();

pub async fn letters(door: Arc<Door>, request: Request) -> Result<Response, Failure> {
    let Page { after, limit } = request.query()?;
    let letters = door.bus.dead_letters(after.unwrap_or(0), limit.unwrap_or(100).min(1000)).await?;
    let shown = |Letter { id, at, group, attempts, error, event, .. }| DeadLetter {
        id,
        at,
        group,
        attempts,
        error: scrub(&error).into_owned(),
        event: raw(&event),
    };
    Ok(Json(DeadLetters { letters: letters.into_iter().map(shown).collect() }).into_response())
}

pub const RETRY: About =
    |op| op.is("retryDeadLetter", "Deliver a dead letter again").answers_empty(204);

pub async fn retry(door: Arc<Door>, request: Request) -> Result<StatusCode, Failure> {
    let id = letter_id(&request)?;
    found(door.bus.retry_dead_letter(id).await?, format_args!("dead letter {id}"))
}

pub const DISCARD: About =
    |op| op.is("discardDeadLetter", "Discard a dead letter").answers_empty(204);

pub async fn discard(door: Arc<Door>, request: Request) -> Result<StatusCode, Failure> {
    let id = letter_id(&request)?;
    found(door.bus.discard_dead_letter(id).await?, format_args!("dead letter {id}"))
}

fn letter_id(request: &Request) -> Result<u64, Failure> {
    request.param()?.parse().map_err(|_| Failure::bad_request("a dead letter's id is a number"))
}

fn found(found: bool, what: std::fmt::Arguments<'_>) -> Result<StatusCode, Failure> {
    if found {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(Failure::not_found(format!("there is no {what}")))
    }
}

fn raw(event: &Envelope) -> Box<RawValue> {
    serde_json::from_slice(&event.encode()).expect("an envelope is JSON")
}
