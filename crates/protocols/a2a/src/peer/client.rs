//! JSON-RPC calls to a peer.

use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method as Verb};
use parking_lot::Mutex;
use pillion_bus::Call;
use pillion_bus::bridge::ConfigError;
use pillion_edge::agent::ANSWER_LIMIT;
use pillion_edge::client::{self, Tls, Url, network_error, read_body, status_error};
use pillion_edge::rpc::{self, Fault, Message};
use pillion_edge::settings::wrong;
use pillion_edge::sse;
use pillion_wire::{Error, Payload};
use reqwest::RequestBuilder;
use serde_json::Value;

use crate::dialect::{Dialect, Method, VERSION_HEADER};
use crate::faults;

/// How often certificate files are read again, since they are renewed in place.
const REREAD: Duration = Duration::from_secs(60);

/// The results of one call: several if it streams.
pub type Results = BoxStream<'static, Result<Payload, Error>>;

/// Where and how a peer is spoken to.
#[derive(Clone, Debug)]
pub struct Way {
    pub url: Url,
    pub dialect: Dialect,
    pub streams: bool,
    /// What the card says to repeat in each request.
    pub tenant: Option<String>,
}

pub struct Client {
    pub url: Url,
    /// Without files, the process's shared client serves.
    tls: Option<(Tls, Mutex<(reqwest::Client, Instant)>)>,
    headers: HeaderMap,
}

impl Client {
    pub fn new(url: Url, tls: Tls, headers: HeaderMap) -> Result<Self, ConfigError> {
        let key = match (&tls.identity, &tls.ca) {
            (None, None) => return Ok(Self { url, tls: None, headers }),
            (None, Some(_)) => "ca",
            (Some(_), _) => "client_cert",
        };
        let client = tls.client(&url).map_err(|error| wrong(key, error))?;
        Ok(Self { url, tls: Some((tls, Mutex::new((client, Instant::now())))), headers })
    }

    /// A peer's refusal is the `Err`, also when it comes as the first frame of a stream.
    pub async fn call(
        &self,
        way: &Way,
        method: Method,
        mut params: Value,
        within: Option<&Call>,
    ) -> Result<Results, Error> {
        if let Some(tenant) = &way.tenant {
            params["tenant"] = tenant.as_str().into();
        }
        let accept =
            if method == Method::Stream { "text/event-stream" } else { "application/json" };
        let mut request = (self.request(Verb::POST, &way.url)?)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, accept)
            .body(rpc::request(1, way.dialect.name(method), &params));
        if way.dialect == Dialect::Official {
            request = request.header(VERSION_HEADER, "1.0");
        }
        if let Some(call) = within {
            request = request.header("traceparent", call.info().span().to_string());
        }
        let response = request.send().await.map_err(|error| network_error(&error))?;
        let status = response.status();
        if status.is_success() && sse::is_stream(&response) {
            let read = |event: sse::Sse| async { event.data.map(result).transpose() };
            let mut results = sse::read(response, ANSWER_LIMIT).try_filter_map(read).boxed();
            let first = results.next().await.transpose()?;
            return Ok(stream::iter(first.map(Ok)).chain(results).boxed());
        }
        let body = read_body(response, ANSWER_LIMIT).await?;
        let result = match result(body.clone()) {
            // Such statuses say more than the fault in their body.
            _ if matches!(status.as_u16(), 401 | 403 | 429) => None,
            Err(error) if !status.is_success() && !is_refusal(&error) => None,
            result => Some(result?),
        };
        let result = result.ok_or_else(|| status_error(status, &String::from_utf8_lossy(&body)))?;
        Ok(stream::iter([Ok(result)]).boxed())
    }

    pub fn request(&self, verb: Verb, url: &Url) -> Result<RequestBuilder, Error> {
        let client = match &self.tls {
            Some((tls, made)) => {
                let (client, since) = &mut *made.lock();
                if since.elapsed() >= REREAD {
                    *since = Instant::now();
                    match tls.client(url) {
                        Ok(renewed) => *client = renewed,
                        Err(error) => tracing::warn!("keeping the last good certificates: {error}"),
                    }
                }
                client.clone()
            }
            None => client::for_url(url)?.clone(),
        };
        Ok(client.request(verb, url.clone()).headers(self.headers.clone()))
    }
}

/// Whether the peer has answered with a JSON-RPC error.
pub fn is_refusal(error: &Error) -> bool {
    cause(error, "rpc_code").is_some()
}

/// Whether the peer has done nothing, since it does not serve that path, version or method.
pub fn is_wrong_way(error: &Error, way: &Way) -> bool {
    match cause(error, "rpc_code") {
        Some(Fault::NO_METHOD | faults::VERSION) => true,
        Some(faults::UNSUPPORTED) => way.streams,
        _ => matches!(cause(error, "status"), Some(404 | 405)),
    }
}

fn cause(error: &Error, key: &str) -> Option<i64> {
    error.cause.as_ref()?.get(key)?.as_i64()
}

fn result(json: impl Into<bytes::Bytes>) -> Result<Payload, Error> {
    let unread = |why: &str| Error::transport(format!("the peer's reply is not JSON-RPC: {why}"));
    match Message::parse(json) {
        Ok(Message::Response { outcome, .. }) => {
            outcome.map_err(|Fault { code, message, .. }| {
                let message = format!("the peer answered {code}: {message:.500}");
                let error = match code {
                    Fault::INVALID_PARAMS | faults::CONTENT_TYPE => Error::invalid(message),
                    _ => Error::unavailable(message),
                };
                error.with_cause("rpc_code", code)
            })
        }
        Ok(_) => Err(unread("it is a request").retryable(false)),
        Err(fault) => Err(unread(&fault.message).retryable(false)),
    }
}
