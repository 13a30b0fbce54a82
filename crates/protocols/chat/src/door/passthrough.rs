//! A door that stands in for one provider, for an agent that does not know of Pillion.

use std::sync::Arc;

use futures_util::TryStreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT, HOST};
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use pillion_edge::client::{Url, network_error};
use pillion_edge::server::{Access, Request, Response, Routes};
use pillion_edge::{Failure, context};
use pillion_journal::secrets;
use pillion_wire::{Error, Name, RunId};
use serde_json::json;

use super::{Door, envelope, errors, parse, read, refuse_websocket, response};
use crate::body::{RequestBody, UNREAD};
use crate::bridge::passthrough::Original;
use crate::call::{Api, Dialect};
use crate::reply::{Head, is_hop_by_hop};
use crate::upstream::{TIMEOUT, Upstream, join};

/// Sends every request below a prefix to one base URL, with the client's own key, headers and body.
/// Model calls cross the bus on their way, whatever model they name. The rest goes straight through.
///
/// ```no_run
/// use pillion_chat::door::{Door, Passthrough};
///
/// # async fn mount(bus: pillion_bus::Bus, routes: &mut pillion_edge::server::Routes, secret: &str)
/// # -> Result<(), pillion_wire::Error> {
/// let _served = pillion_chat::bridge::passthrough(&bus, "openai").await?;
/// let upstream = pillion_edge::client::parse_url("https://api.openai.com/v1")?;
/// let door = Passthrough::new(Door::new(bus), "openai".parse()?, upstream);
/// door.run("run-7".parse()?).mount(routes, &format!("/r/{secret}/openai"));
/// # Ok(()) }
/// ```
pub struct Passthrough {
    door: Door,
    target: Name,
    upstream: Url,
    run: Option<RunId>,
    guard: Guard,
    /// The credentials that have been made known secrets.
    hidden: Mutex<Vec<HeaderValue>>,
}

/// Says by a request's headers whether it may go upstream.
pub type Guard = fn(&HeaderMap) -> Result<(), Error>;

impl Passthrough {
    /// Model calls pass the hooks of `door` and go to `target`, which as a rule is served by
    /// [`bridge::passthrough`](crate::bridge::passthrough()).
    pub fn new(door: Door, target: Name, upstream: Url) -> Self {
        Self { door, target, upstream, run: None, guard: |_| Ok(()), hidden: Mutex::default() }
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

    /// Serves everything below `prefix`, which the client takes for the upstream's base URL. No
    /// token is asked for, so `prefix` must be unguessable.
    pub fn mount(self, routes: &mut Routes, prefix: &str) {
        // Routes last as long as their server, and name their paths for good.
        let path = format!("{prefix}/{{*path}}").leak();
        let below = prefix.len() + 1;
        let mut group = routes.group(errors::shape(Dialect::OpenAi), Arc::new(self));
        for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] {
            let method = method.parse().expect("a standard method");
            group.route(method, path, Access::Open, move |door, request| async move {
                let path = request.head.uri.path()[below..].to_owned();
                Ok(door.answer(&path, request).await)
            });
        }
    }

    /// Answers `request`, whose path below the base URL is `path`, still percent-encoded. This is
    /// for a server that finds a request's run by itself.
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
        self.hide_keys(&headers);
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
        call.extensions.insert(Original { url, headers, body: sent, json: body.json, allowed });
        self.door.call(api, &self.target, call).await
    }

    /// Keeps the client's key out of the record where a provider's error or a tool repeats it. A
    /// short key is a placeholder such as `ollama`, and each known secret slows every scan a little.
    fn hide_keys(&self, headers: &HeaderMap) {
        let mut hidden = self.hidden.lock();
        for value in ["authorization", "x-api-key", "api-key"].map(|name| headers.get(name)) {
            if let Some(value) = value.filter(|value| !hidden.contains(value))
                && let Some(key) = value.to_str().ok().and_then(|text| text.rsplit(' ').next())
                && key.len() >= 12
                && hidden.len() < 256
            {
                secrets::register(key);
                hidden.push(value.clone());
            }
        }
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
