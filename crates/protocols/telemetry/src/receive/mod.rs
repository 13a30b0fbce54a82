//! The OTLP door.

mod events;
mod known;
mod messages;
mod recorded;
mod size;
mod span;
mod traces;

use std::io::Read;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use pillion_edge::auth::{Projects, Role};
use pillion_edge::server::{About, Access, IntoResponse, Request, Response, Routes};
use pillion_edge::{Dialect, Failure, context, secrets};
use pillion_journal::Journal;
use pillion_wire::RunId;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::otlp::{Encoding, ExportResponse, PartialSuccess, Refusal};
use span::Batch;
use traces::{Sender, Traces};

/// The most bytes in a request, before and after it is inflated.
const BODY_LIMIT: usize = 32 << 20;

/// A place for each request that is being decoded, which takes many times its size in memory.
static DECODING: Semaphore = Semaphore::const_new(4);

/// `POST /v1/traces`, which files GenAI spans as reported events.
pub struct Receiver {
    project: String,
    traces: Traces,
}

impl Receiver {
    /// Spans go to `project`, unless the token that sends them opens only one other.
    pub fn new(journal: Journal, project: &str) -> Self {
        Self { project: project.into(), traces: Traces::new(journal) }
    }

    /// Adds the route, which takes a writer's token.
    pub fn mount(self, routes: &mut Routes) {
        let dialect =
            Dialect { error_body: |error| json!({"message": error.message}), ..Dialect::BUS };
        let access = Access::AnyProject(Role::Writer);
        routes
            .group(dialect, Arc::new(self))
            .route(Method::POST, "/v1/traces", access, Self::answer)
            .about(TRACES);
    }

    /// A reply is written in the encoding of its request, a refusal too.
    async fn answer(self: Arc<Self>, request: Request) -> Result<Response, Failure> {
        let encoding = encoding(&request)?;
        let (status, body) = match self.receive(encoding, request).await {
            Ok(response) => (StatusCode::OK, encoding.encode(&response)),
            Err(Failure { status, error }) => {
                (status, encoding.encode(&Refusal { message: secrets::scrubbed(error).message }))
            }
        };
        Ok((status, [(CONTENT_TYPE, encoding.media_type())], body).into_response())
    }

    async fn receive(
        &self,
        encoding: Encoding,
        mut request: Request,
    ) -> Result<ExportResponse, Failure> {
        let sender = self.sender(&request)?;
        let _turn = request.ingest_turn().await?;
        let gzip = is_gzip(request.head.headers.remove(CONTENT_ENCODING))?;
        let body = request.bytes(BODY_LIMIT).await?;
        let decoding = DECODING.acquire().await;
        let read = move || {
            let _decoding = decoding;
            let body = if gzip { inflate(&body)?.into() } else { body };
            if size::is_too_large(encoding, &body) {
                let most = size::MAX_PARTS;
                let why = format!("over {most} spans, attributes and values; send smaller batches");
                return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
            let wrong = |why| Failure::bad_request(format!("not an OTLP trace request: {why}"));
            encoding.decode(&body).map(Batch::read).map_err(wrong)
        };
        let failed = |_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "cannot read the spans");
        let Batch { spans, rejected } =
            tokio::task::spawn_blocking(read).await.map_err(failed)??;
        self.traces.file(&sender, spans).await?;
        let partial_success = rejected.first().map(|why| PartialSuccess {
            rejected_spans: rejected.len() as u64,
            error_message: (*why).into(),
        });
        Ok(ExportResponse { partial_success })
    }

    fn sender(&self, request: &Request) -> Result<Sender, Failure> {
        let project = match &request.caller.projects {
            Projects::Only(projects) if projects.len() == 1 => &projects[0],
            _ => &self.project,
        };
        request.caller.require_project(project)?;
        let run = request.head.headers.get(context::RUN_ID).filter(|run| !run.is_empty());
        let run = run.map(|run| RunId::new(String::from_utf8_lossy(run.as_bytes()).into_owned()));
        let (project, actor) = (project.clone(), request.caller.subject.to_string());
        Ok(Sender { project, actor, run: run.transpose()?.map(|run| run.to_string()) })
    }
}

fn encoding(request: &Request) -> Result<Encoding, Failure> {
    let given = request.head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let given = given.and_then(|value| value.split(';').next()).unwrap_or_default().trim();
    let mut known = [Encoding::Protobuf, Encoding::Json].into_iter();
    known.find(|encoding| encoding.media_type().eq_ignore_ascii_case(given)).ok_or_else(|| {
        unsupported("this is OTLP/HTTP, not gRPC: send application/x-protobuf or application/json")
    })
}

fn is_gzip(coding: Option<HeaderValue>) -> Result<bool, Failure> {
    match coding.map(|coding| coding.as_bytes().to_ascii_lowercase()).as_deref() {
        None | Some(b"" | b"identity") => Ok(false),
        Some(b"gzip") => Ok(true),
        Some(_) => Err(unsupported("the only compression that this route takes is gzip")),
    }
}

fn inflate(body: &[u8]) -> Result<Vec<u8>, Failure> {
    let mut plain = Vec::new();
    let read = MultiGzDecoder::new(body).take(BODY_LIMIT as u64 + 1).read_to_end(&mut plain);
    if read.map_err(|why| Failure::bad_request(format!("cannot inflate the body: {why}")))?
        > BODY_LIMIT
    {
        let message = format!("the body inflates to over {BODY_LIMIT} bytes");
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(plain)
}

fn unsupported(message: &str) -> Failure {
    Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}

const TRACES: About = |op| {
    let protobuf = "application/x-protobuf";
    op.is("exportTraces", "Record OpenTelemetry spans")
        .follows("https://opentelemetry.io/docs/specs/otlp/");
    op.takes::<serde_json::Value>()
        .takes_raw(protobuf)
        .gives::<serde_json::Value>()
        .gives_raw(protobuf)
};
