//! A door that stands in for one provider, for an agent that does not know of Pillion.

use futures_util::TryStreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT, HOST};
use http::{HeaderMap, Method};
use pillion_edge::client::{Url, network_error};
use pillion_edge::server::{Request, Response};
use pillion_edge::{Failure, context};
use pillion_wire::{Error, Name, RunId};
use serde_json::json;

use super::{Door, envelope, errors, keys, parse, read, refuse_websocket, response};
use crate::body::{RequestBody, UNREAD};
use crate::bridge::passthrough::Original;
use crate::call::{Api, Dialect};
use crate::reply::{Head, is_hop_by_hop};
use crate::upstream::{TIMEOUT, Upstream, join};

/// Sends every request to one base URL, with the client's own key, headers and body. Model calls
/// cross the bus on their way, whatever model they name. The rest goes straight through.
pub struct Passthrough {
    door: Door,
    target: Name,
    upstream: Url,
    run: Option<RunId>,
    guard: Guard,
}

/// Says by a request's headers whether it may go upstream.
pub type Guard = fn(&HeaderMap) -> Result<(), Error>;

impl Passthrough {
    /// Model calls pass the hooks of `door` and go to `target`, which as a rule is served by
    /// [`bridge::passthrough`](crate::bridge::passthrough()).
    pub fn new(door: Door, target: Name, upstream: Url) -> Self {
        Self { door, target, upstream, run: None, guard: |_| Ok(()) }
    }

    /// Sends on only the requests that `guard` allows. A model call that it refuses is recorded.
    #[must_use]
    pub fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    /// Files every model call under `run`, whatever its headers say.
    #[must_use]
    pub fn run(self, run: RunId) -> Self {
        Self { run: Some(run), ..self }
    }

    /// Answers `request`, whose path below the base URL is `path`, still percent-encoded. No token
    /// is asked for, so the route that leads here must be unguessable.
    pub async fn answer(&self, path: &str, request: Request) -> Response {
        let anthropic = request.head.headers.contains_key("anthropic-version");
        let dialect = if anthropic { Dialect::Anthropic } else { Dialect::OpenAi };
        let answered = self.pass(path.trim_start_matches('/'), request).await;
        answered.unwrap_or_else(|failure| errors::shape(dialect).respond(failure))
    }

    async fn pass(&self, path: &str, mut request: Request) -> Result<Response, Failure> {
        refuse_websocket(&request)?;
        let url = join(&self.upstream, path, request.head.uri.query());
        let (method, mut headers) =
            (request.head.method.clone(), end_to_end(&request.head.headers));
        let allowed = (self.guard)(&headers);
        let Some(api) = api_at(path).filter(|_| method == Method::POST) else {
            allowed?;
            return relay(method, url, headers, reqwest::Body::wrap(request.body)).await;
        };
        let (coding, sent) = read(&mut request).await?;
        // It is for the provider to say what is wrong with a body, so it gets that as it came.
        let body = parse(coding.as_ref(), sent.clone())
            .or_else(|error| RequestBody::new(json!({UNREAD: error.message}).into()))?;
        keys::of(&headers).for_each(keys::protect);
        // The query may hold a key, so it stays out of the envelope.
        let envelope = envelope(api, None, &request, &body);
        // A header that we cannot read may well be meant for the provider.
        let mut call =
            context::read(&request, envelope.clone()).unwrap_or_else(|_| envelope.into());
        if let Some(run) = &self.run {
            call = call.run(run.clone());
        }
        // An uncompressed reply can be read as it streams, whichever codings the client knows.
        headers.remove(ACCEPT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        let json = body.json.clone();
        call.extensions.insert(Original { url, headers, body: sent, json, allowed });
        call.extensions.insert(body);
        self.door.call(api, &self.target, call).await
    }
}

/// The API at `path`, which may begin with a version or a deployment. `threads/…/messages` is none.
fn api_at(path: &str) -> Option<Api> {
    let path = path.trim_end_matches('/');
    Api::ALL.into_iter().find(|api| match (path.strip_suffix(api.path()), api) {
        (None, _) => false,
        (Some(""), _) => true,
        (Some(above), Api::Messages) => above.ends_with("v1/"),
        (Some(above), _) => above.ends_with('/'),
    })
}

async fn relay(
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: reqwest::Body,
) -> Result<Response, Failure> {
    let reply = Upstream::send(method, url, headers, body, TIMEOUT).await?.response;
    let head = Head { status: reply.status(), headers: end_to_end(reply.headers()) };
    let chunks = reply.bytes_stream().map_err(|error| network_error(&error));
    Ok(response::with_head(head, response::streamed(chunks)))
}

/// The headers that a proxy passes on.
pub fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let kept =
        headers.iter().filter(|(name, _)| !is_hop_by_hop(name) && ![HOST, EXPECT].contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
