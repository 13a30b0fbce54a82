//! A server reached over Streamable HTTP.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use pillion_bus::Call;
use pillion_edge::aauth;
use pillion_edge::client::{self, Response, Url};
use pillion_edge::rpc::{Fault, Message};
use pillion_edge::sse::{self, is_stream};
use pillion_wire::{Code, Error};
use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::asks::reply_to;
use super::greeting::agreed_revision;
use super::{Outbound, Outcome, Signals, cancellation, own_id, refused, report, unreadable};
use crate::MAX_MESSAGE;
use crate::protocol::{METHOD_HEADER, PROGRESS, SESSION_HEADER, STATELESS, VERSION_HEADER};

/// How long we wait for what no caller needs, such as the end of a session.
const COURTESY: Duration = Duration::from_secs(2);

/// The first and the longest pause before a stream is opened again.
const RECONNECT: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

/// Where a server is, and the headers that it wants.
pub struct Endpoint {
    pub url: Url,
    pub headers: HeaderMap,
}

pub struct Http {
    client: &'static client::Client,
    url: Url,
    /// The headers from before any revision or session was agreed.
    base: HeaderMap,
    session: Mutex<Arc<Session>>,
    signals: Arc<Signals>,
}

/// The headers of every request.
pub struct Session(HeaderMap);

impl Session {
    /// Whether `error` says that the server does not know this session. The protocol asks for 404;
    /// servers built from the reference examples answer 400.
    pub fn is_forgotten(&self, error: &Error) -> bool {
        let status = error.cause.as_ref().and_then(|cause| cause.get("status")?.as_u64());
        let names_session = || error.message.to_lowercase().contains("session id");
        self.0.contains_key(SESSION_HEADER)
            && (status == Some(404) || status == Some(400) && names_session())
    }

    fn is_stateless(&self) -> bool {
        self.0.get(VERSION_HEADER).is_some_and(|version| version == STATELESS)
    }
}

impl Http {
    pub(super) fn new(endpoint: &Endpoint, signals: Arc<Signals>) -> Result<Self, Error> {
        let mut base = endpoint.headers.clone();
        base.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        base.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let session = Mutex::new(Arc::new(Session(base.clone())));
        let url = endpoint.url.clone();
        Ok(Self { client: client::for_url(&url)?, url, base, session, signals })
    }

    pub fn session(&self) -> Arc<Session> {
        self.session.lock().clone()
    }

    /// Uses `revision` from now on, without a session.
    pub fn speak(&self, revision: &'static str) {
        let mut headers = self.base.clone();
        headers.insert(VERSION_HEADER, HeaderValue::from_static(revision));
        *self.session.lock() = Arc::new(Session(headers));
    }

    /// Opens a session. Other requests see it only when it is ready for them.
    pub(super) async fn handshake(&self, hello: Outbound, done: Vec<u8>) -> Result<Value, Error> {
        let mut session = Session(self.base.clone());
        let response = self.send(self.build(Method::POST, &session).body(hello.body)).await?;
        if let Some(id) = response.headers().get(SESSION_HEADER) {
            session.0.insert(SESSION_HEADER, id.clone());
        }
        let greeting = self.read_answer(&session, response, hello.id, None).await?.decode()?;
        session.0.insert(VERSION_HEADER, HeaderValue::from_static(agreed_revision(&greeting)?));
        self.send(self.build(Method::POST, &session).body(done)).await?;
        *self.session.lock() = Arc::new(session);
        Ok(greeting)
    }

    pub(super) async fn request(
        &self,
        session: &Session,
        request: Outbound,
        progress: Option<&Call>,
    ) -> Outcome {
        // A stateless server takes the closed connection as the cancellation.
        let cancel = request.cancellable_id().filter(|_| !session.is_stateless());
        let mut guard = Guard { http: self, session, cancel };
        let id = request.id;
        let outcome = match self.send(self.post(session, request)).await {
            Ok(response) => self.read_answer(session, response, id, progress).await,
            Err(error) => Err(error),
        };
        guard.cancel = None;
        outcome
    }

    /// Keeps a stream of announcements open: by `subscription` if there is one, else by `GET`.
    /// Returns if the server offers none.
    pub(super) async fn listen(&self, subscription: Option<Outbound>) {
        let (mut pause, mut offered) = (RECONNECT.0, false);
        loop {
            let (session, began) = (self.session(), Instant::now());
            let request = match &subscription {
                Some(request) => self.post(&session, request.clone()),
                None => self.build(Method::GET, &session),
            };
            match self.send(request).await {
                Ok(response) if is_stream(&response) => {
                    offered = true;
                    // Something may have changed while no stream was open.
                    self.signals.tools_changed.notify_one();
                    let id = subscription.as_ref().map_or(0, |request| request.id);
                    let _ = self
                        .read_stream(&session, response, id, None, &mut Resume::default())
                        .await;
                }
                // Listing the tools again opens a new session.
                Err(error) if offered && session.is_forgotten(&error) => {
                    self.signals.tools_changed.notify_one();
                }
                Err(error) if offered || error.retryable => {}
                _ => return,
            }
            pause = if began.elapsed() > RECONNECT.1 { RECONNECT.0 } else { pause };
            sleep(pause).await;
            pause = RECONNECT.1.min(pause * 2);
        }
    }

    pub async fn close(&self) {
        let session = self.session();
        if session.0.contains_key(SESSION_HEADER) {
            let _ = aauth::send(self.build(Method::DELETE, &session).timeout(COURTESY)).await;
        }
    }

    fn build(&self, method: Method, session: &Session) -> RequestBuilder {
        self.client.request(method, self.url.clone()).headers(session.0.clone())
    }

    fn post(&self, session: &Session, request: Outbound) -> RequestBuilder {
        let post = self.build(Method::POST, session).body(request.body);
        match session.is_stateless() {
            true => post.header(METHOD_HEADER, request.method).headers(request.headers),
            false => post,
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        match aauth::send(request).await? {
            Ok(response) if response.status().is_success() => Ok(response),
            Ok(response) => Err(refusal(response).await),
            Err(error) if error.is_connect() => {
                let error = client::network_error(&error).retryable(true);
                let _ = self.signals.lost.set(error.clone());
                Err(error)
            }
            Err(error) => Err(client::network_error(&error)),
        }
    }

    async fn read_answer(
        &self,
        session: &Session,
        mut response: Response,
        id: u64,
        progress: Option<&Call>,
    ) -> Outcome {
        if !is_stream(&response) {
            return match Message::parse(client::read_body(response, MAX_MESSAGE).await?) {
                Ok(Message::Response { outcome, .. }) => outcome.map_err(refused),
                Ok(_) => Err(Error::transport("the server's reply is not an answer")),
                Err(fault) => Err(unreadable(&fault.message)),
            };
        }
        let mut resume = Resume::default();
        loop {
            if let Some(outcome) =
                self.read_stream(session, response, id, progress, &mut resume).await
            {
                return outcome;
            }
            // The stream has ended early or broken, so we fetch the rest. The call is not resent.
            let cut = || Error::transport("the server ended its reply before the answer");
            let last_event =
                resume.after.as_ref().filter(|_| !session.is_stateless()).ok_or_else(cut)?;
            sleep(resume.pause.unwrap_or(RECONNECT.0)).await;
            let rest = self.build(Method::GET, session).header("last-event-id", last_event);
            response = self.send(rest).await.map_err(|_| cut())?;
        }
    }

    /// Handles a stream's messages until the answer to `id`, or its end.
    async fn read_stream(
        &self,
        session: &Session,
        response: Response,
        id: u64,
        progress: Option<&Call>,
        resume: &mut Resume,
    ) -> Option<Outcome> {
        let mut events = sse::read(response, MAX_MESSAGE);
        loop {
            let event = match events.next().await? {
                Ok(event) => event,
                Err(error) if error.retryable && resume.after.is_some() => return None,
                Err(error) => return Some(Err(error)),
            };
            resume.pause = event.retry.map(Duration::from_millis).or(resume.pause);
            resume.after = event.id.or(resume.after.take());
            let is_message = event.event.is_none_or(|kind| kind == "message");
            let Some(data) = event.data.filter(|data| is_message && !data.trim().is_empty()) else {
                continue;
            };
            match Message::parse(data) {
                Ok(Message::Response { id: answered, outcome }) => {
                    if own_id(answered.as_str()).is_none_or(|answered| answered == id) {
                        sse::finish(events);
                        return Some(outcome.map_err(refused));
                    }
                }
                Ok(Message::Request(request)) => {
                    let _ =
                        self.send(self.build(Method::POST, session).body(reply_to(&request))).await;
                }
                Ok(Message::Notification { method, params }) if method == PROGRESS => {
                    report(progress, &params).await;
                }
                Ok(Message::Notification { method, params }) => {
                    self.signals.notified(&method, &params)
                }
                Err(fault) => return Some(Err(unreadable(&fault.message))),
            }
        }
    }
}

/// The last event of a stream, and the pause that the server wants before we ask for the rest.
#[derive(Default)]
struct Resume {
    after: Option<String>,
    pause: Option<Duration>,
}

/// What a status other than 2xx means. A JSON-RPC error in the body can make it more exact.
async fn refusal(response: Response) -> Error {
    let status = response.status();
    let body = timeout(COURTESY, client::read_body(response, 64 << 10)).await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    let mut error = client::status_error(status, &crate::excerpt(&String::from_utf8_lossy(&body)));
    error.code = match (status, Message::parse(body)) {
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => Code::AuthFailure,
        _ if status.is_server_error() => Code::TransportFailure,
        (_, Ok(Message::Response { outcome: Err(fault), .. }))
            if matches!(fault.code, Fault::INVALID_REQUEST | Fault::NO_METHOD) =>
        {
            Code::AgentUnavailable
        }
        _ if status.is_client_error() => Code::InvalidRequest,
        _ => error.code,
    };
    error
}

/// Tells the server when a request's future is dropped before the answer.
struct Guard<'a> {
    http: &'a Http,
    session: &'a Session,
    cancel: Option<u64>,
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.cancel
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let notice = self.http.build(Method::POST, self.session).body(cancellation(id));
            runtime.spawn(aauth::send(notice.timeout(COURTESY)));
        }
    }
}
