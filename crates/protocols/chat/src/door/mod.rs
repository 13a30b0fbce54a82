//! The model door: the providers' own HTTP APIs, answered by the bus's models.

pub mod keys;

mod errors;
mod models;
mod passthrough;
mod response;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_ENCODING, UPGRADE};
use http::{HeaderValue, Method, StatusCode};
pub use passthrough::{Guard, Passthrough, end_to_end};
use pillion_bus::{BoxFuture, Bus, CallInfo, Kind};
use pillion_edge::auth::Role;
use pillion_edge::server::{About, Access, Operation, Request, Response, Routes};
use pillion_edge::{Failure, context};
use pillion_wire::{Code, Envelope, Error, event_type};

use crate::body::RequestBody;
use crate::call::{self, Api, Dialect};
use crate::{BODY_LIMIT, encoding};

/// `/v1/chat/completions`, `/v1/responses`, `/v1/messages` and `/v1/models`. A request's `model`
/// names a target, and none of its credentials goes any further.
#[derive(Clone)]
pub struct Door {
    bus: Bus,
    hooks: Vec<Arc<dyn Hook>>,
}

/// Sees each model call that comes through a door, before the bus does.
pub trait Hook: Send + Sync + 'static {
    /// May set the request's `run`, or replace its payload. The provider and the record both get
    /// the body as it is left. [`Api::of`] the envelope says how to read it.
    fn prepare<'a>(
        &'a self,
        target: &'a str,
        request: &'a mut pillion_bus::Request,
    ) -> BoxFuture<'a, ()>;
}

/// Whether `call` came through a door, and so is an outside agent's own.
pub fn came_through(call: &CallInfo) -> bool {
    call.extensions.get::<RequestBody>().is_some()
}

impl Door {
    /// A door to the models of `bus`.
    pub fn new(bus: Bus) -> Self {
        Self { bus, hooks: Vec::new() }
    }

    /// Adds a hook. They run in the order given.
    #[must_use]
    pub fn hook(mut self, hook: Arc<dyn Hook>) -> Self {
        self.hooks.push(hook);
        self
    }

    /// Adds the routes. Calling a model takes a writer's token, and listing them a reader's.
    pub fn mount(self, routes: &mut Routes) {
        let door = Arc::new(self);
        let (reader, writer) = (Access::Node(Role::Reader), Access::Node(Role::Writer));
        let paths = ["/v1/chat/completions", "/v1/responses", "/v1/messages"];
        for ((api, path), about) in Api::ALL.into_iter().zip(paths).zip(ASKING) {
            let mut group = routes.group(errors::shape(api.dialect()), Arc::clone(&door));
            group
                .route(Method::POST, path, writer, move |door, request| door.answer(api, request))
                .about(about);
        }
        routes
            .group(errors::shape(Dialect::OpenAi), door)
            .route(Method::GET, "/v1/responses", writer, |_, request| async move {
                refuse_websocket(&request)?;
                let failure = Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes POST");
                Ok(([(ALLOW, "POST")], errors::shape(Dialect::OpenAi).respond(failure)))
            })
            .about(Operation::unlisted)
            .route(Method::GET, "/v1/models", reader, models::list)
            .about(models::LIST)
            .route(Method::GET, "/v1/models/{*name}", reader, models::one)
            .about(models::ONE);
    }

    async fn answer(self: Arc<Self>, api: Api, mut request: Request) -> Result<Response, Failure> {
        let (coding, body) = read(&mut request).await?;
        let body = parse(coding.as_ref(), body)?;
        let name = body.model()?;
        // A name that is not served here may be a model that another node exposes.
        if let Some(target) = self.bus.target(&name) {
            if target.kind != Kind::Model {
                let kind = target.kind.as_str();
                return Err(Failure::bad_request(format!("{name} is of kind {kind}, not a model")));
            }
            Dialect::of(&target).map_or(Ok(()), |dialect| dialect.accept(api, &name))?;
        }
        let envelope = envelope(api, request.head.uri.query(), &request, &body);
        let mut call = context::read(&request, envelope)?;
        call.extensions.insert(body);
        self.call(api, &name, call).await
    }

    async fn call(
        &self,
        api: Api,
        target: &str,
        mut request: pillion_bus::Request,
    ) -> Result<Response, Failure> {
        for hook in &self.hooks {
            hook.prepare(target, &mut request).await;
        }
        let call = self.bus.call(target, request).await?;
        let run = call.run().cloned();
        let response = response::of(call).await.unwrap_or_else(|error| {
            let unknown = error.code == Code::NoHandler;
            let error = if unknown { models::unknown(&self.bus, target) } else { error };
            errors::shape(api.dialect()).respond(error.into())
        });
        Ok(context::name_run(response, run.as_ref()))
    }
}

/// The body as it was sent, and its `Content-Encoding`.
async fn read(request: &mut Request) -> Result<(Option<HeaderValue>, Bytes), Failure> {
    let coding = request.head.headers.remove(CONTENT_ENCODING);
    Ok((coding, request.bytes(BODY_LIMIT).await?))
}

fn parse(coding: Option<&HeaderValue>, body: Bytes) -> Result<RequestBody, Error> {
    let (body, decoded) = encoding::decode(coding, body);
    decoded.and_then(|()| RequestBody::parse(body))
}

fn envelope(api: Api, query: Option<&str>, request: &Request, body: &RequestBody) -> Envelope {
    let mut envelope = Envelope::new(event_type::REQUEST, body.json.clone());
    envelope.metadata = call::metadata(api, query, &request.head.headers);
    envelope
}

/// On 426 alone does Codex turn to HTTP at once. After any other refusal it first tries again.
fn refuse_websocket(request: &Request) -> Result<(), Failure> {
    match request.head.headers.get(UPGRADE) {
        Some(protocol) if protocol.as_bytes().eq_ignore_ascii_case(b"websocket") => {
            Err(Failure::new(StatusCode::UPGRADE_REQUIRED, "WebSockets are not served: use HTTP"))
        }
        _ => Ok(()),
    }
}

/// The routes of [`Api::ALL`].
const ASKING: [About; 3] = [
    |op| asking(op, OPENAI).is("createChatCompletion", "Ask a model, with OpenAI's chat API"),
    |op| asking(op, OPENAI).is("createResponse", "Ask a model, with OpenAI's responses API"),
    |op| asking(op, ANTHROPIC).is("createMessage", "Ask a model, with Anthropic's API"),
];
const OPENAI: &str = "https://platform.openai.com/docs/api-reference";
const ANTHROPIC: &str = "https://docs.anthropic.com/en/api/messages";

fn asking<'a>(op: &'a mut Operation, reference: &str) -> &'a mut Operation {
    use serde_json::Value;
    context::described(op).follows(reference).takes::<Value>().gives::<Value>().streams::<Value>()
}
