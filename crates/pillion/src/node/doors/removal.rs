//! The routes that prune and erase the record.

use pillion_edge::auth::Role;
use pillion_edge::server::{About, Access, Json, Request, Routes};
use pillion_edge::{Dialect, Failure};
use pillion_experience::Experience;
use pillion_journal::{Prune, Removed};
use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Age;

const BODY_LIMIT: usize = 64 << 10;

pub fn mount(experience: &Experience, routes: &mut Routes) {
    let admin = Access::AnyProject(Role::Admin);
    routes
        .group(Dialect::BUS, experience.clone())
        .route(Method::POST, "/v1/journal/prune", admin, prune)
        .about(PRUNE)
        .route(Method::POST, "/v1/journal/erase", admin, erase)
        .about(ERASE);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Pruning {
    older_than: Age,
    project: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

const PRUNE: About =
    |op| op.is("prune", "Remove old finished runs").takes::<Pruning>().gives::<Removed>();

async fn prune(experience: Experience, mut request: Request) -> Result<Json<Removed>, Failure> {
    let Pruning { older_than, project, dry_run } = request.json(BODY_LIMIT).await?;
    let prune = Prune { before: older_than.began(), project, dry_run };
    Ok(Json(experience.journal().prune(prune, &request.caller.scope()).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Erasure {
    project: String,
    run: Option<String>,
    #[serde(default)]
    all: bool,
}

const ERASE: About =
    |op| op.is("erase", "Erase a run or a project for good").takes::<Erasure>().gives::<Removed>();

async fn erase(experience: Experience, mut request: Request) -> Result<Json<Removed>, Failure> {
    let Erasure { project, run, all } = request.json(BODY_LIMIT).await?;
    if run.is_some() == all {
        return Err(Failure::bad_request(
            "give either `run`, or `all: true` for the whole project",
        ));
    }
    // A client that goes away must not leave it half done.
    let erasing = tokio::spawn(async move {
        let (journal, caller) = (experience.journal(), request.caller);
        let removed = journal.erase(&project, run.as_deref(), &caller.scope()).await?;
        experience.forget(&project, all).await?;
        journal.scrub().await?;
        let (by, Removed { runs, events }) = (&*caller.subject, removed);
        tracing::info!(by, project, run, runs, events, "erased");
        Ok(Json(removed))
    });
    erasing.await.map_err(|error| pillion_journal::Error::Store(error.to_string()))?
}
