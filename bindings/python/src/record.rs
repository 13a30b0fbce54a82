//! Events, runs and hints: of a node in this process, or of one that is reached over HTTP.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pillion::cli::Api;
use pillion::{Error, Payload};
use pillion_edge::client::{network_error, success};
use pillion_experience::{self as experience, Experience, HintRequest};
use pillion_journal::{self as journal, Batch, Context, Event, Ingested, Scope, Source};
use pyo3::prelude::*;
use reqwest::RequestBuilder;
use serde::Deserialize;
use tokio::sync::OnceCell;

use crate::convert::{Json, duration, raise, read};
use crate::operation::Operation;
use crate::runtime::{Held, apart};

/// How long a node may take to answer, beyond the `wait` that a request for hints allows it.
const PATIENCE: Duration = Duration::from_secs(60);

#[pyclass(frozen, module = "pillion._native")]
pub struct Record(Held<Arc<Place>>);

enum Place {
    Embedded(Experience, String),
    Remote(Remote),
}

struct Remote {
    url: Option<String>,
    token: Option<String>,
    data: PathBuf,
    project: OnceCell<String>,
}

impl Place {
    async fn project(&self) -> Result<String, Error> {
        match self {
            Self::Embedded(_, project) => Ok(project.clone()),
            Self::Remote(node) => {
                node.project.get_or_try_init(|| node.own_project()).await.cloned()
            }
        }
    }
}

impl Remote {
    /// The node is looked for at each request, since it may have restarted on another port.
    fn api(&self) -> Result<Api, Error> {
        let Self { url, token, data, .. } = self;
        let token = token.as_deref().map(|token| token.trim().into());
        Api::find(url.as_deref(), token, data).map_err(invalid)?.ok_or_else(|| {
            let data = data.display();
            Error::unavailable(format!(
                "no node runs on {data}: start `pillion serve`, or give a url"
            ))
        })
    }

    /// The node's project, or else the only one that the token opens.
    async fn own_project(&self) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Caller {
            node_project: Option<String>,
            projects: Vec<String>,
        }
        let request = self.api()?.get(&["v1", "console", "session"]).map_err(invalid)?;
        let Caller { node_project, projects } = send(request, Duration::ZERO).await?.decode()?;
        match (node_project, &*projects) {
            (Some(own), _) => Ok(own),
            (None, [only]) => Ok(only.clone()),
            _ => Err(invalid(format!("give `project`: this token opens {}", projects.join(", ")))),
        }
    }
}

#[pyfunction]
pub fn find(
    url: Option<String>,
    token: Option<String>,
    data: PathBuf,
    project: Option<String>,
) -> Record {
    let remote = Remote { url, token, data, project: OnceCell::new_with(project) };
    Record(Held::new(Arc::new(Place::Remote(remote))))
}

impl Record {
    pub fn embedded(experience: Experience, project: String) -> Self {
        Self(Held::new(Arc::new(Place::Embedded(experience, project))))
    }
}

#[pymethods]
impl Record {
    fn report(
        &self,
        kind: String,
        data: &Bound<'_, PyAny>,
        run: String,
        source: String,
    ) -> PyResult<Operation> {
        let source = Source { id: source, integration: "python".into(), ..Source::default() };
        let event = Event { data: read(data)?, ..Event::new(source, kind) };
        let (place, id) = (self.0.clone(), event.event_id.clone());
        Ok(Operation::new(apart(async move {
            let context = Context { project: place.project().await?, run, ..Context::default() };
            let events = vec![Event { context, ..event }];
            let ingested: Ingested = match &*place {
                Place::Embedded(experience, _) => {
                    experience.journal().ingest(events, &Scope::All).await.map_err(of_journal)?
                }
                Place::Remote(remote) => {
                    let request = remote.api()?.post(&["v1", "observations", "events"]);
                    let request = request.map_err(invalid)?.json(&Batch { events });
                    send(request, Duration::ZERO).await?.decode()?
                }
            };
            let rejected = ingested.results.into_iter().find_map(|result| result.error);
            rejected.map_or(Ok(id), |why| Err(Error::unavailable(why)))
        })))
    }

    fn hints(&self, request: &Bound<'_, PyAny>) -> PyResult<Operation> {
        let mut asked: HintRequest = read(request)?;
        let wait = duration(asked.wait.unwrap_or_default()).map_err(raise)?;
        let place = self.0.clone();
        Ok(Operation::new(apart(async move {
            if asked.project.is_empty() {
                asked.project = place.project().await?;
            }
            match &*place {
                Place::Embedded(experience, _) => {
                    Json::of(&experience.hints(asked).await.map_err(of_experience)?)
                }
                Place::Remote(remote) => {
                    let request = remote.api()?.post(&["v1", "observations", "hints"]);
                    send(request.map_err(invalid)?.json(&asked), wait).await.map(Json)
                }
            }
        })))
    }

    fn run(&self, id: String) -> Operation {
        let place = self.0.clone();
        Operation::new(apart(async move {
            let project = place.project().await?;
            match &*place {
                Place::Embedded(experience, _) => {
                    let run = experience.journal().run(Some(&project), &id, &Scope::All).await;
                    let missing = || invalid(format!("there is no run {id:?}"));
                    Json::of(&run.map_err(of_journal)?.ok_or_else(missing)?)
                }
                Place::Remote(remote) => {
                    let request = remote.api()?.get(&["v1", "runs", &id]).map_err(invalid)?;
                    send(request.query(&[("project", project)]), Duration::ZERO).await.map(Json)
                }
            }
        }))
    }
}

async fn send(request: RequestBuilder, wait: Duration) -> Result<Payload, Error> {
    let sent = request.timeout(PATIENCE.saturating_add(wait)).send().await;
    let response = success(sent.map_err(|error| network_error(&error))?).await?;
    // Not `Payload::parse`: a run holds payloads, and so may nest deeper than one.
    let body: Box<serde_json::value::RawValue> =
        response.json().await.map_err(|error| network_error(&error))?;
    Ok(body.into())
}

fn invalid(why: impl Display) -> Error {
    Error::invalid(why.to_string())
}

fn of_journal(error: journal::Error) -> Error {
    match error {
        journal::Error::Invalid(why) => invalid(why),
        other => Error::unavailable(other.to_string()),
    }
}

fn of_experience(error: experience::Error) -> Error {
    match error {
        experience::Error::Journal(error) => of_journal(error),
        other => Error::unavailable(other.to_string()),
    }
}
