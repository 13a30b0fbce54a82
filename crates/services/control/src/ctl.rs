//! A client for any agent that follows the contract.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::header::{ACCEPT, CONTENT_TYPE};
use pillion_edge::auth::{ExposeSecret, SecretString};
use pillion_edge::client::{self, Response, Tls, Url};
use pillion_edge::rpc::{self, Fault, Message};
use pillion_edge::sse;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

/// The most bytes in a reply, or in one frame of it.
const REPLY_LIMIT: usize = 64 << 20;

/// How long [`Client::call`] waits. Work takes longer, and has [`Client::stream`].
const PATIENCE: Duration = Duration::from_secs(60);

/// Why a request has no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL or a certificate cannot be used. Nothing was sent.
    #[error("{0}")]
    Setup(String),
    /// The agent could not be reached, or did not answer in JSON-RPC.
    #[error("{0}")]
    Transport(String),
    /// The agent answered with an error.
    #[error("{} ({})", .0.message, .0.code)]
    Fault(Fault),
}

/// Sends bare JSON-RPC, as the contract's control plane does: no handshake and no MCP header.
#[derive(Clone)]
pub struct Client {
    http: client::Client,
    url: Url,
    token: Option<SecretString>,
}

impl Client {
    /// A client of the agent at `url`, or at its `/mcp` if it has no path. A bind address such as
    /// `0.0.0.0`, which a manifest gives, means this machine.
    pub fn new(url: &str, token: Option<SecretString>, tls: &Tls) -> Result<Self, Error> {
        let mut url = client::parse_url(url).map_err(|error| Error::Setup(error.message))?;
        let own = match url.host_str() {
            Some("0.0.0.0") => Some("127.0.0.1"),
            Some("[::]") => Some("[::1]"),
            _ => None,
        };
        if own.is_some() {
            url.set_host(own).expect("it is an address");
        }
        if url.scheme() == "http" && !url.host_str().is_some_and(client::is_loopback) {
            return Err(Error::Setup("plain http:// is for loopback only; use https://".into()));
        }
        if url.path() == "/" {
            url.set_path("/mcp");
        }
        let http = tls.client(&url).map_err(|error| Error::Setup(error.to_string()))?;
        Ok(Self { http, url, token })
    }

    /// Calls `method`, and gives its result.
    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Error> {
        whole(send(self.request(method, &params).timeout(PATIENCE)).await?).await
    }

    /// The JSON that the resource `uri` holds.
    pub async fn read(&self, uri: &str) -> Result<Value, Error> {
        let result = self.call("resources/read", json!({"uri": uri})).await?;
        let text = result["contents"][0]["text"].as_str();
        text.and_then(|text| serde_json::from_str(text).ok())
            .ok_or_else(|| Error::Transport(format!("{uri} does not hold JSON text")))
    }

    /// Calls `method` with no deadline, and gives the result of each frame, or the parameters of a
    /// notification. A plain reply is one frame.
    pub async fn stream(
        &self,
        method: &str,
        params: Value,
    ) -> Result<BoxStream<'static, Result<Value, Error>>, Error> {
        let request = self.request(method, &params);
        let response = send(request.header(ACCEPT, "application/json, text/event-stream")).await?;
        let kind = response.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return Ok(stream::iter([Ok(whole(response).await?)]).boxed());
        }
        let frames = sse::read(response, REPLY_LIMIT).filter_map(|event| {
            let data = event.map(|event| event.data.filter(|data| !data.is_empty())).transpose();
            std::future::ready(data.map(|data| outcome(Message::parse(data?), StatusCode::OK)))
        });
        Ok(frames.boxed())
    }

    fn request(&self, method: &str, params: &Value) -> RequestBuilder {
        let body = rpc::request(1, method, params);
        let request = self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        match &self.token {
            Some(token) => request.bearer_auth(token.expose_secret()).body(body),
            None => request.body(body),
        }
    }
}

impl From<pillion_wire::Error> for Error {
    fn from(error: pillion_wire::Error) -> Self {
        Self::Transport(error.message)
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    Ok(request.send().await.map_err(|error| client::network_error(&error))?)
}

async fn whole(response: Response) -> Result<Value, Error> {
    let status = response.status();
    outcome(Message::parse(client::read_body(response, REPLY_LIMIT).await?), status)
}

/// The contract gives the status no meaning, so it only explains a body that is not JSON-RPC.
fn outcome(message: Result<Message, Fault>, status: StatusCode) -> Result<Value, Error> {
    match message {
        Ok(Message::Response { outcome, .. }) => Ok(outcome.map_err(Error::Fault)?.decode()?),
        Ok(Message::Notification { params, .. }) => Ok(params.decode()?),
        _ => Err(Error::Transport(format!("the agent answered {status}, and not in JSON-RPC"))),
    }
}
