//! The HTTP routes for knowledge and hints.

use std::collections::BTreeMap;

use http::{Method, StatusCode};
use jiff::Timestamp;
use pillion_edge::auth::Role;
use pillion_edge::server::{About, Access, IntoResponse, Json, Operation, Request, Routes};
use pillion_edge::{Dialect, Failure};
use pillion_journal::Scope;
use schemars::JsonSchema;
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
            .about(HINTS)
            .route(Method::GET, "/v1/observations/knowledge", reader, list)
            .about(LIST)
            .route(Method::GET, "/v1/observations/knowledge/topics", reader, topics)
            .about(TOPICS)
            .route(Method::GET, "/v1/observations/knowledge/search", reader, search)
            .about(SEARCH)
            .route(Method::GET, "/v1/observations/knowledge/resolve", reader, resolve)
            .about(RESOLVE)
            .route(Method::GET, "/v1/observations/knowledge/chain", reader, chain)
            .about(CHAIN)
            .route(Method::GET, "/v1/observations/knowledge/diff", reader, diff)
            .about(DIFF)
            .route(Method::GET, "/v1/observations/knowledge/embeddings/neighbors", reader, near)
            .about(NEIGHBORS)
            .route(Method::GET, "/v1/observations/knowledge/embeddings/missing", writer, missing)
            .about(MISSING)
            .route(Method::PUT, "/v1/observations/knowledge/embeddings", writer, upload)
            .about(UPLOAD)
            .route(Method::POST, "/v1/observations/knowledge/rebuild", admin, rebuild)
            .about(REBUILD);
        let verdicts: [(_, _, About); _] = [
            ("/v1/observations/knowledge/confirm", Verdict::Confirm, |op| {
                curating(op).is("confirmLesson", "Confirm a lesson")
            }),
            ("/v1/observations/knowledge/challenge", Verdict::Challenge, |op| {
                curating(op).is("challengeLesson", "Challenge a lesson")
            }),
            ("/v1/observations/knowledge/invalidate", Verdict::Invalidate, |op| {
                curating(op).is("invalidateLesson", "Invalidate a lesson")
            }),
            ("/v1/observations/knowledge/promote", Verdict::Promote, |op| {
                curating(op).is("promoteLesson", "Share a lesson more widely")
            }),
            ("/v1/observations/knowledge/relations/dismiss", Verdict::DismissRelation, |op| {
                curating(op).is("dismissRelation", "Dismiss a relation of two lessons")
            }),
        ];
        for (path, verdict, about) in verdicts {
            let curate = move |all, request| curate(all, request, verdict);
            group.route(Method::POST, path, operator, curate).about(about);
        }
    }
}

const HINTS: About = |op| {
    op.is("hints", "Ask for the lessons that fit a task")
        .takes::<HintRequest>()
        .gives::<crate::Hints>()
};

async fn hints(all: Experience, mut request: Request) -> Result<impl IntoResponse, Failure> {
    let mut asked: HintRequest = body(&mut request).await?;
    required("project", &asked.project)?;
    request.caller.require_project(&asked.project)?;
    if asked.actor.id.is_empty() {
        asked.actor.id = request.caller.subject.to_string();
    }
    Ok(Json(all.hints(asked).await?))
}

const LIST: About = |op| {
    op.is("listLessons", "List lessons")
        .query::<LessonQuery>()
        .needs(&["project"])
        .gives::<crate::LessonPage>()
};

async fn list(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    Parameters::of(&request)?.project()?;
    let query: LessonQuery = request.query()?;
    Ok(Json(all.lessons(query).await?))
}

const TOPICS: About = |op| {
    op.is("listTopics", "Count lessons by topic")
        .query::<LessonQuery>()
        .needs(&["project"])
        .gives_under::<Vec<crate::topics::Topic>>("topics")
};

async fn topics(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    Parameters::of(&request)?.project()?;
    let query: LessonQuery = request.query()?;
    Ok(Json(json!({"topics": all.topics(&query).await?})))
}

const SEARCH: About = |op| {
    taking(op, &["project", "q"], &[])
        .is("searchLessons", "Match lessons to a text, and offer none")
        .gives_under::<Vec<crate::hints::Match>>("matches")
};

async fn search(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let (project, query) = (given.project()?.into(), needed("q", given.q)?);
    let asked = HintRequest { project, query, limit: 20, ..HintRequest::default() };
    Ok(Json(json!({"matches": all.search(&asked).await?})))
}

const RESOLVE: About = |op| {
    taking(op, &["knowledge_id"], &["project"])
        .is("getLesson", "Find a lesson by its id")
        .gives_under::<Vec<crate::Lesson>>("knowledge")
        .gives_under::<usize>("count")
        .gives_under::<String>("project")
};

async fn resolve(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let id = needed("knowledge_id", given.knowledge_id.as_ref())?;
    let project = all.project_of(id, &given.scope(&request)).await?;
    let lesson = all.lesson(&project, id).await?;
    Ok(Json(json!({"knowledge": [lesson], "count": 1, "project": project})))
}

const CHAIN: About = |op| {
    taking(op, &["project", "knowledge_id"], &[])
        .is("getLessonChain", "List the events behind a lesson")
        .gives::<crate::history::Chain>()
};

async fn chain(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let id = needed("knowledge_id", given.knowledge_id.as_ref())?;
    Ok(Json(all.chain(given.project()?, id, &request.caller.scope()).await?))
}

const DIFF: About = |op| {
    taking(op, &["project", "from", "to"], &[])
        .is("diffLessons", "Compare the lessons at two times")
        .gives::<crate::history::Diff>()
};

async fn diff(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let (from, to) = (needed("from", given.from)?, needed("to", given.to)?);
    Ok(Json(all.diff(given.project()?, from, to).await?))
}

const NEIGHBORS: About = |op| {
    taking(op, &["id"], &["project", "model", "min_score"])
        .is("listNeighbors", "List the lessons near one in meaning")
        .gives::<Neighbors>()
};

async fn near(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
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

const MISSING: About = |op| {
    taking(op, &["model"], &["project", "limit"])
        .is("listMissingEmbeddings", "List the lessons that lack a model's vector")
        .gives_under::<String>("model")
        .gives_under::<Vec<crate::neighbors::Gap>>("gaps")
};

async fn missing(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    let given = Parameters::of(&request)?;
    let (model, limit) = (needed("model", given.model.as_ref())?, given.limit.unwrap_or(256));
    if !(1..=2048).contains(&limit) {
        return Err(Failure::bad_request("limit must be from 1 to 2048"));
    }
    Ok(Json(json!({"model": model, "gaps": all.gaps(model, limit, &given.scope(&request)).await?})))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Vectors {
    model: String,
    items: BTreeMap<String, Vec<f32>>,
}

const UPLOAD: About = |op| {
    op.is("uploadEmbeddings", "Store vectors of lessons")
        .query::<Parameters>()
        .only(&["project"])
        .takes::<Vectors>()
        .gives_under::<usize>("stored")
        .gives_under::<String>("model")
        .gives_under::<usize>("dim")
};

async fn upload(all: Experience, mut request: Request) -> Result<impl IntoResponse, Failure> {
    let scope = Parameters::of(&request)?.scope(&request);
    let Vectors { model, items } = request.json(UPLOAD_LIMIT).await?;
    let dim = items.values().next().map_or(0, Vec::len);
    let stored = all.upload(&model, items, &scope).await?;
    Ok(Json(json!({"stored": stored, "model": model, "dim": dim})))
}

const REBUILD: About = |op| {
    op.is("rebuildKnowledge", "Make the lessons anew from the record")
        .gives_under::<bool>("rebuilt")
};

async fn rebuild(all: Experience, request: Request) -> Result<impl IntoResponse, Failure> {
    if request.caller.scope() != Scope::All {
        return Err(Failure::forbidden("rebuilding needs a token for all projects"));
    }
    all.rebuild().await?;
    Ok(Json(json!({"rebuilt": true})))
}

/// Names the query parameters that a route needs, and those that it may have.
fn taking<'a>(op: &'a mut Operation, needs: &[&str], may: &[&str]) -> &'a mut Operation {
    op.query::<Parameters>().only(&[needs, may].concat()).needs(needs)
}

fn curating(op: &mut Operation) -> &mut Operation {
    op.takes::<Curation>().answers::<pillion_journal::Event>(201)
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
#[derive(Deserialize, JsonSchema)]
struct Parameters {
    project: Option<String>,
    knowledge_id: Option<String>,
    id: Option<String>,
    q: Option<String>,
    model: Option<String>,
    min_score: Option<f32>,
    limit: Option<usize>,
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    from: Option<Timestamp>,
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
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
