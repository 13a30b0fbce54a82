//! Admits an invocation, runs the agent and answers.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use pillion_bus::{Intake, Link};
use pillion_edge::server::{About, Request, Response};
use pillion_edge::{Failure, agent, context};
use pillion_journal::{Context, Event, EventQuery, IngestStatus, Scope, Source};
use pillion_wire::{Code, Envelope, Error, Name, RunId, event_type};
use serde_json::{Value, json};

use super::reply::{self, DIALECT, internal, refusal};
use super::{Shared, not_found, request};
use crate::evidence::Tier;
use crate::invocation::{self, Completed, Invocation};
use crate::target::{INVOKED, RunEvidence, object, usage};

const TIMEOUT: Duration = Duration::from_secs(600);

/// The source of the events that spend run ids.
const SOURCE: &str = "pillion-target";

pub const INVOKE: About = |op| {
    op.is("invokeTarget", "Give the node's agent one task of an evaluation")
        .header(invocation::RUN_HEADER, "The body's `run_id`.")
        .header(invocation::CASE_HEADER, "The body's `case_id`.")
        .needs(&[invocation::RUN_HEADER, invocation::CASE_HEADER])
        .header("x-timeout", "Seconds for the run.")
        .takes::<Invocation>()
        .gives::<Completed>()
};

pub async fn invoke(door: Arc<Shared>, mut request: Request) -> Result<Response, Failure> {
    let agent = door.agent.as_ref().ok_or_else(|| not_found("this node has no `agent`"))?;
    let asked = request::read(&mut request).await?;
    let run = RunId::new(&*asked.run_id).map_err(internal)?;
    let given = context::read(&request, Envelope::new(event_type::REQUEST, Value::Null))?;

    let (slot, open) =
        (Slot::take(&door.active, door.concurrency(agent)), door.bus.gate().intake());
    let slot = slot.filter(|_| open == Intake::Open);
    // From here on, a drain waits for the run.
    let _ticket = slot.as_ref().map(|_| door.bus.gate().hold(run.clone()));
    if door.is_spent(&run).await? {
        return Err(reused());
    }
    let Some(slot) = slot else {
        return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, "target_busy", "no slot is free"));
    };
    door.spend(&asked, &given.envelope).await?;

    // The run gets a trace and a session of its own: callbacks could not tell apart two runs that
    // shared the caller's.
    let mut call = pillion_bus::Request::new(json!({"text": asked.input.text}));
    let own = door.bus.target(agent).and_then(|target| target.timeout);
    let limit = door.settings.timeout.map(|limit| limit.0).or(own).unwrap_or(TIMEOUT);
    call.timeout = Some(given.timeout.map_or(limit, |asked| asked.min(limit)));
    (call.run, call.actor) = (Some((run.clone(), Link::Root)), given.actor);
    let (recorded, answer) = match door.bus.call(agent, call).await {
        Ok(call) => (call.run().is_some(), call.invoke().await.and_then(|last| answer(&last))),
        Err(error) => (false, Err(error)),
    };
    drop(slot);

    // The evidence of a failed run is on disk before its reply, too.
    let stored = recorded && door.journal.flush().await.is_ok();
    let response = match answer {
        Ok(answer) => reply::json(&door.completed(agent, asked, answer, stored).await),
        Err(error) => {
            tracing::info!("{run} failed: {}", pillion_journal::redact::text(&error.to_string()));
            let message = match error.code {
                Code::AgentTimeout => "the agent did not answer in time",
                _ => "the agent gave no answer",
            };
            DIALECT.respond(refusal(StatusCode::BAD_GATEWAY, "target_execution_failed", message))
        }
    };
    Ok(context::name_run(response, recorded.then_some(&run)))
}

impl Shared {
    /// Whether the journal has anything under this id. Joining such a run would mix two.
    async fn is_spent(&self, run: &str) -> Result<bool, Failure> {
        let (project, run) = (Some(self.project.clone()), Some(run.into()));
        let query = EventQuery { project, run, limit: Some(1), ..EventQuery::default() };
        Ok(self.journal.events(query, &Scope::All).await.map_err(internal)?.count > 0)
    }

    /// The store takes one event under an id, so of all who try, in any process, one succeeds.
    async fn spend(&self, asked: &Invocation, given: &Envelope) -> Result<(), Failure> {
        let Invocation { run_id, case_id, metadata, .. } = asked;
        let source =
            Source { id: SOURCE.into(), integration: invocation::SCHEMA.into(), ..<_>::default() };
        let data = json!({
            "case_id": case_id,
            "task_id": invocation::task_id(run_id, case_id),
            "metadata": metadata,
            "traceparent": given.traceparent,
        });
        let event = Event {
            event_id: format!("{}/{run_id}", self.project),
            context: Context {
                project: self.project.clone(),
                run: run_id.clone(),
                ..<_>::default()
            },
            data: serde_json::value::to_raw_value(&data).ok(),
            ..Event::new(source, INVOKED)
        };
        let mut results =
            self.journal.ingest(vec![event], &Scope::All).await.map_err(internal)?.results;
        match results.pop() {
            Some(result) if result.status == IngestStatus::Accepted => Ok(()),
            _ if self.is_spent(run_id).await? => Err(reused()),
            result => Err(internal(result.and_then(|result| result.error).unwrap_or_default())),
        }
    }

    async fn completed(
        &self,
        agent: &Name,
        asked: Invocation,
        final_response: String,
        stored: bool,
    ) -> Completed {
        let Invocation { schema_version, run_id, case_id, .. } = asked;
        let run = self.journal.run(Some(&self.project), &run_id, &Scope::All).await;
        let run = run.ok().flatten().filter(|_| stored);
        let unseen = match &run {
            _ if self.settings.evidence == Some(Tier::L1) => {
                vec!["evidence is switched off".into()]
            }
            Some(run) => RunEvidence::unseen_in(run),
            None => vec!["the run was not recorded".into()],
        };
        let has_evidence = unseen.is_empty();
        self.gives_evidence.store(has_evidence, Relaxed);
        let mut metadata = object([
            ("target_id", self.target_id(agent).into()),
            ("connector_id", invocation::CONNECTOR.into()),
            ("evidence_level", json!(if has_evidence { Tier::L2 } else { Tier::L1 })),
        ]);
        if !has_evidence {
            metadata.insert("unseen".into(), unseen.into());
        }
        Completed {
            task_id: Some(invocation::task_id(&run_id, &case_id)),
            evidence_ref: has_evidence.then(|| format!("{}{run_id}", invocation::EVIDENCE_PATH)),
            status: "completed".into(),
            metadata: Some(metadata),
            usage: run.as_ref().and_then(usage),
            schema_version,
            run_id,
            case_id,
            final_response,
        }
    }
}

fn answer(last: &Envelope) -> Result<String, Error> {
    let text = agent::text(&last.payload).ok().filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| Error::unavailable("the agent's reply has no `text`"))
}

fn reused() -> Failure {
    refusal(StatusCode::CONFLICT, "run_id_reused", "this run id has been used")
}

/// One of the runs that may go on at once.
struct Slot<'a>(&'a AtomicUsize);

impl<'a> Slot<'a> {
    fn take(active: &'a AtomicUsize, most: usize) -> Option<Self> {
        let taken = active.fetch_update(Relaxed, Relaxed, |now| (now < most).then_some(now + 1));
        taken.ok().map(|_| Self(active))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
