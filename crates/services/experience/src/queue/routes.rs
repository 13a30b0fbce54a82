//! The HTTP routes of the supervisor queue.

use http::Method;
use pillion_edge::auth::Role;
use pillion_edge::server::{About, Access, IntoResponse, Json, Request, Routes};
use pillion_edge::{Dialect, Failure};

use super::{Case, CasePage, CaseQuery, Decision};
use crate::Experience;
use crate::error::given;

pub fn mount(experience: &Experience, routes: &mut Routes) {
    let operator = Access::AnyProject(Role::Operator);
    routes
        .group(Dialect::OBSERVATIONS, experience.clone())
        .route(Method::GET, "/v1/workspace/supervisor/queue", operator, list)
        .about(LIST)
        .route(Method::POST, "/v1/workspace/supervisor/queue/decide", operator, decide)
        .about(DECIDE);
}

const LIST: About =
    |op| op.is("listQueue", "List the supervisor's queue").query::<CaseQuery>().gives::<CasePage>();

async fn list(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let query: CaseQuery = request.query()?;
    given(&query.project).map(|project| request.caller.require_project(project)).transpose()?;
    Ok(Json(all.cases(&query, &request.caller.scope()).await?))
}

const DECIDE: About =
    |op| op.is("decide", "Decide a case of the queue").takes::<Decision>().gives::<Case>();

async fn decide(all: Experience, mut request: Request) -> Result<impl IntoResponse, Failure> {
    let said: Decision = request.json(1 << 20).await?;
    let missing = Failure::not_found(format!("there is no case {:?}", said.case_key));
    let case = all.decide(said, &request.caller.subject, &request.caller.scope()).await?;
    case.map(Json).ok_or(missing)
}
