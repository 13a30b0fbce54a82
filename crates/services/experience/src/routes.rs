//! The HTTP routes for knowledge and hints.

use std::collections::BTreeMap;

use axum::Json;
use axum::response::IntoResponse;
use http::{Method, StatusCode};
use jiff::Timestamp;
use pillion_edge::auth::Role;
use pillion_edge::server::{Access, Request, Routes};
use pillion_edge::{Dialect, Failure};
use pillion_journal::Scope;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::required;
use crate::{Curation, Error, Experience, HintRequest, LessonQuery, Neighbors, Verdict};

const BODY_LIMIT: usize = 1 << 20;
const UPLOAD_LIMIT: usize = 64 << 20;

impl Experience {
    /// Adds the routes for hints and knowledge, under `/v1/observations/`.
    pub fn mount(&self, routes: &mut Routes) {
        let [reader, writer, operator, admin] =
            [Role::Reader, Role::Writer, Role::Operator, Role::Admin].map(Access::AnyProject);
        let mut group = routes.group(Dialect::OBSERVATIONS, self.clone());
        group
            .route(Method::POST, "/v1/observations/hints", reader, hints)
            .route(Method::GET, "/v1/observations/knowledge", reader, list)
            .route(Method::GET, "/v1/observations/knowledge/topics", reader, topics)
            .route(Method::GET, "/v1/observations/knowledge/search", reader, search)
            .route(Method::GET, "/v1/observations/knowledge/resolve", reader, resolve)
            .route(Method::GET, "/v1/observations/knowledge/chain", reader, chain)
            .route(Method::GET, "/v1/observations/knowledge/diff", reader, diff)
            .route(
                Method::GET,
                "/v1/observations/knowledge/embeddings/neighbors",
                reader,
                neighbors,
            )
            .route(Method::GET, "/v1/observations/knowledge/embeddings/missing", writer, missing)
            .route(Method::PUT, "/v1/observations/knowledge/embeddings", writer, upload)
            .route(Method::POST, "/v1/observations/knowledge/rebuild", admin, rebuild);
        for (path, verdict) in [
            ("/v1/observations/knowledge/confirm", Verdict::Confirm),
            ("/v1/observations/knowledge/challenge", Verdict::Challenge),
            ("/v1/observations/knowledge/invalidate", Verdict::Invalidate),
            ("/v1/observations/knowledge/promote", Verdict::Promote),
            ("/v1/observations/knowledge/relations/dismiss", Verdict::DismissRelation),
        ] {
            group.route(Method::POST, path, operator, move |all, request| {
                curate(all, request, verdict)
            });
        }
    }
}

async fn hints(all: Experience, mut request: Request) -> Result<impl IntoResponse, Failure> {
    let mut asked: HintRequest = body(&mut request).await?;
    required("project", &asked.project)?;
    request.caller.require_project(&asked.project)?;
    if asked.actor.id.is_empty() {
        asked.actor.id = request.caller.subject.to_string();
    }
    Ok(Json(all.hints(asked).await?))
}

async fn list(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    Parameters::of(&request)?.project()?;
    let query: LessonQuery = request.query()?;
    Ok(Json(all.lessons(query).await?))
}

async fn topics(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    Parameters::of(&request)?.project()?;
    let query: LessonQuery = request.query()?;
    Ok(Json(json!({"topics": all.topics(&query).await?})))
}

async fn search(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let (project, query) = (given.project()?.into(), needed("q", given.q)?);
    let asked = HintRequest { project, query, limit: 20, ..HintRequest::default() };
    Ok(Json(json!({"matches": all.search(&asked).await?})))
}

async fn resolve(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let id = needed("knowledge_id", given.knowledge_id.as_ref())?;
    let project = all.project_of(id, &given.scope(&request)).await?;
    let lesson = all.lesson(&project, id).await?;
    Ok(Json(json!({"knowledge": [lesson], "count": 1, "project": project})))
}

async fn chain(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let id = needed("knowledge_id", given.knowledge_id.as_ref())?;
    Ok(Json(all.chain(given.project()?, id, &request.caller.scope()).await?))
}

async fn diff(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let (from, to) = (needed("from", given.from)?, needed("to", given.to)?);
    Ok(Json(all.diff(given.project()?, from, to).await?))
}

async fn neighbors(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let (id, model) = (given.id.as_deref().unwrap_or_default(), given.model.as_deref());
    required("id", id)?;
    let min_score = given.min_score.unwrap_or(0.35);
    if !(0.0..=1.0).contains(&min_score) {
        return Err(Failure::bad_request("min_score must be from 0 to 1"));
    }
    Ok(Json(match all.project_of(id, &given.scope(&request)).await {
        Err(Error::NotFound(id)) => {
            Neighbors { id, model: model.unwrap_or_default().into(), neighbors: Vec::new() }
        }
        project => all.neighbors(&project?, id, model, min_score).await?,
    }))
}

async fn missing(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let (model, limit) = (needed("model", given.model.as_ref())?, given.limit.unwrap_or(256));
    if !(1..=2048).contains(&limit) {
        return Err(Failure::bad_request("limit must be from 1 to 2048"));
    }
    Ok(Json(json!({"model": model, "gaps": all.gaps(model, limit, &given.scope(&request)).await?})))
}

async fn upload(all: Experience, mut request: Request) -> Result<impl IntoResponse, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Vectors {
        model: String,
        items: BTreeMap<String, Vec<f32>>,
    }
    let scope = Parameters::of(&request)?.scope(&request);
    let Vectors { model, items } = request.json(UPLOAD_LIMIT).await?;
    let dim = items.values().next().map_or(0, Vec::len);
    let stored = all.upload(&model, items, &scope).await?;
    Ok(Json(json!({"stored": stored, "model": model, "dim": dim})))
}

async fn rebuild(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    if request.caller.scope() != Scope::All {
        return Err(Failure::forbidden("rebuilding needs a token for all projects"));
    }
    all.rebuild().await?;
    Ok(Json(json!({"rebuilt": true})))
}

async fn curate(
    all: Experience,
    mut request: Request,
    verdict: Verdict,
) -> Result<impl IntoResponse, Failure> {
    let mut curation: Curation = body(&mut request).await?;
    required("project", &curation.project)?;
    request.caller.require_project(&curation.project)?;
    required("actor.id", &curation.actor.id)?;
    curation.actor.id = request.caller.subject.to_string();
    Ok((StatusCode::CREATED, Json(all.curate(verdict, curation).await?)))
}

/// Reads a body in which clients write `null` for what they do not have.
async fn body<T: DeserializeOwned>(request: &mut Request) -> Result<T, Failure> {
    let mut members: serde_json::Map<String, Value> = request.json(BODY_LIMIT).await?;
    members.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(members))
        .map_err(|error| Failure::bad_request(format!("bad body: {error}")))
}

/// The query parameters of all routes. A project among them is one that the caller may use.
#[derive(Deserialize)]
struct Parameters {
    project: Option<String>,
    knowledge_id: Option<String>,
    id: Option<String>,
    q: Option<String>,
    model: Option<String>,
    min_score: Option<f32>,
    limit: Option<usize>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
}

impl Parameters {
    fn of(request: &Request) -> Result<Self, Failure> {
        let given: Self = request.query()?;
        given.project.iter().try_for_each(|project| request.caller.require_project(project))?;
        Ok(given)
    }

    fn project(&self) -> Result<&str, Failure> {
        needed("project", self.project.as_deref())
    }

    /// The project that is named, or else all of the caller's.
    fn scope(&self, request: &Request) -> Scope {
        self.project
            .clone()
            .map_or_else(|| request.caller.scope(), |one| Scope::Projects(vec![one]))
    }
}

fn needed<T>(name: &str, value: Option<T>) -> Result<T, Failure> {
    value.ok_or_else(|| Failure::bad_request(format!("{name} is required")))
}
