//! A client's request to extract a run, and its route.

use http::{Method, StatusCode};
use pillion_edge::auth::Role;
use pillion_edge::server::{About, Access, IntoResponse, Json, Request, Routes};
use pillion_edge::{Dialect, Failure};
use pillion_journal::{Line, Scope, View, ViewAccess};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::pass::{FAILED, endings, has_ended};
use super::{Extractor, VERSION, text};
use crate::Result;
use crate::error::given;
use crate::view::rows::{Key, Table};

/// What became of a request to extract.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requested {
    /// The run has been extracted, or will be.
    Accepted,
    /// This source has asked before, and that extraction has not failed.
    Repeated,
    /// The run has not ended.
    Unfinished,
    /// The project has no such run.
    Unknown,
}

impl Extractor {
    /// Asks for a run's extraction on behalf of `source`. A source's first request is accepted even
    /// if the run was extracted unasked, so the answer does not depend on which came first.
    pub async fn request(&self, project: &str, run: &str, source: &str) -> Result<Requested> {
        let journal = self.experience.journal();
        let Some(detail) = journal.run(Some(project), run, &Scope::All).await? else {
            return Ok(Requested::Unknown);
        };
        if !has_ended(&detail) {
            return Ok(Requested::Unfinished);
        }
        let (run, ended) = (&detail.run.id, endings(&detail.events).last());
        let failed = ended.is_some_and(|event| event.r#type == FAILED);
        if failed || ended.is_none() {
            journal.add_job(Line::Quick, project, run).await?;
            self.wake[Line::Quick as usize].notify_one();
        }
        let key = Key::of(Table::Requests)
            .text(project)
            .text(run)
            .text(&text::hash(&[source, VERSION], 32));
        let note = move |view: &dyn View| match key.read::<()>(view)? {
            Some(()) => Ok(false),
            None => key.write(view, &()).map(|()| true),
        };
        let first = journal.view(ViewAccess::Write, note).await?;
        Ok(if first || failed { Requested::Accepted } else { Requested::Repeated })
    }

    /// Adds the routes for extraction and for the supervisor queue.
    pub fn mount(&self, routes: &mut Routes) {
        let (path, writer) = ("/v1/agent/runs/{run}/extract", Access::AnyProject(Role::Writer));
        routes
            .group(Dialect::OBSERVATIONS, self.clone())
            .route(Method::POST, path, writer, extract)
            .about(EXTRACT);
        crate::queue::mount(&self.experience, routes);
    }
}

#[derive(Deserialize, JsonSchema)]
struct Within {
    project: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Requester {
    /// Who asks. A source that asks again for the same run gets 409.
    source_id: String,
}

const EXTRACT: About = |op| {
    op.is("extract", "Draw lessons from a run")
        .query::<Within>()
        .needs(&["project"])
        .may_take::<Requester>()
        .answers_under::<bool>(202, "accepted")
        .answers_under::<String>(202, "run_id")
        .answers_under::<String>(202, "project")
        .answers_under::<String>(202, "detail")
};

async fn extract(
    extractor: Extractor,
    mut request: Request,
) -> std::result::Result<impl IntoResponse, Failure> {
    let (run, Within { project }) = (request.param()?.to_string(), request.query()?);
    let project = project
        .as_deref()
        .and_then(given)
        .ok_or_else(|| Failure::bad_request("project is required"))?;
    request.caller.require_project(project)?;
    let Requester { source_id } = request.json(1 << 20).await.unwrap_or_default();
    let (status, reply) = match extractor.request(project, &run, &source_id).await? {
        Requested::Unknown => {
            return Err(Failure::not_found(format!("there is no run {run:?} in {project:?}")));
        }
        Requested::Unfinished => (StatusCode::CONFLICT, json!({"error": "the run has not ended"})),
        Requested::Repeated => (
            StatusCode::CONFLICT,
            json!({"error": "extraction has already started", "run_id": run}),
        ),
        Requested::Accepted => {
            let detail = "the run's knowledge.extraction.* events give the result";
            let reply =
                json!({"accepted": true, "run_id": run, "project": project, "detail": detail});
            (StatusCode::ACCEPTED, reply)
        }
    };
    Ok((status, Json(reply)))
}
