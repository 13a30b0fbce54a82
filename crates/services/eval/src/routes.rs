//! The HTTP routes that read evaluations and cases out of the record.

use std::path::Path;

use http::Method;
use pillion_edge::auth::Role;
use pillion_edge::server::{About, Access, Json, Request, Routes};
use pillion_edge::{Dialect, Failure};
use pillion_journal::Journal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::replay::{Draft, Paths};
use crate::{Suite, history};

/// Adds `GET /v1/evaluations/{id}` and `GET /v1/cases/{run}`.
pub fn mount(journal: &Journal, routes: &mut Routes) {
    let reader = Access::AnyProject(Role::Reader);
    routes
        .group(Dialect::BUS, journal.clone())
        .route(Method::GET, "/v1/evaluations/{id}", reader, evaluation)
        .about(EVALUATION)
        .route(Method::GET, "/v1/cases/{*run}", reader, case)
        .about(CASE);
}

#[derive(Deserialize, JsonSchema)]
struct Within {
    project: Option<String>,
}

const EVALUATION: About = |op| {
    op.is("getEvaluation", "Read an evaluation's report")
        .query::<Within>()
        .gives::<history::Evaluation>()
};

async fn evaluation(
    journal: Journal,
    request: Request,
) -> Result<Json<history::Evaluation>, Failure> {
    let (id, Within { project }) = (request.param()?, request.query()?);
    let found = history::evaluation(&journal, &id, project, &request.caller.scope()).await?;
    found.map(Json).ok_or_else(|| Failure::not_found(format!("there is no evaluation {id:?}")))
}

const CASE: About =
    |op| op.is("getCase", "Make a case of a run").query::<Within>().gives::<CaseFile>();

/// The file that `pillion case add` would write under `cases/`, in the node's working folder.
async fn case(journal: Journal, request: Request) -> Result<Json<CaseFile>, Failure> {
    let (id, Within { project }) = (request.param()?, request.query()?);
    let scope = request.caller.scope();
    let run = journal.run(project.as_deref(), &id, &scope).await?;
    let run = run.ok_or_else(|| Failure::not_found(format!("there is no run {id:?}")))?;
    let exchanges = journal.exchanges(&run, &scope).await?;
    let refused = |why| Failure::unprocessable(format!("this run cannot be a case: {why}"));
    let draft = Draft::of(&run, &exchanges, None, &Paths::of(Path::new("."))).map_err(refused)?;
    let (file, text) = (format!("{}.yaml", draft.id), draft.to_yaml(Path::new("..")));
    Suite::parse(Path::new(&file), &text).map_err(|why| refused(why.to_string()))?;
    let Draft { id, calls, live_tools, agent, .. } = draft;
    Ok(Json(CaseFile { id, file, text, calls, live_tools, has_agent: agent.is_some() }))
}

#[derive(Serialize, JsonSchema)]
struct CaseFile {
    id: String,
    file: String,
    text: String,
    calls: usize,
    live_tools: Vec<String>,
    has_agent: bool,
}
