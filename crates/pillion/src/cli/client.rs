//! How every client command reaches a node: over its HTTP API, be the node far, near or our own.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use pillion_edge::auth::{ExposeSecret, SecretString, read_admin_token};
use pillion_edge::client::{Response, Url, for_url, network_error, parse_url};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

use super::place::Place;
use super::signals::Stop;
use super::{Exit, Usage};
use crate::node::JOURNAL_FILE;
use crate::node::advert::Advert;
use crate::{Config, Node};

/// The flags of every client command.
#[derive(Args)]
pub struct Connect {
    /// The node to use [default: the data folder's live node, else one for this command alone]
    #[arg(long, global = true, env = "PILLION_URL", hide_env_values = true)]
    url: Option<String>,
    /// The token to use [default: the data folder's admin token]
    #[arg(long, global = true, env = "PILLION_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// What a command needs of a node that is started for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// Only to read the record: no bridge or job starts, and no data folder is made.
    Reading,
    /// To write to the store, with no bridge.
    Store,
    /// The broker, with no bridge.
    Broker,
    /// One target. A call waits for its own bridge, so the start need not wait for any.
    Target,
    /// The bus and its bridges.
    Bus,
    /// The bus, which other commands must be able to find too.
    SharedBus,
}

impl Connect {
    /// Runs `work` against the node. Ctrl-C cancels it, and a node of our own is stopped cleanly.
    pub async fn with<F>(&self, needs: Needs, work: impl FnOnce(Api) -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let mut stop = Stop::catch()?;
        let (api, own) = tokio::select! {
            reached = self.reach(needs) => reached?,
            code = stop.next() => bail!(Exit(code)),
        };
        let result = tokio::select! {
            result = work(api) => result,
            code = stop.next() => Err(Exit(code).into()),
        };
        if let Some(own) = own {
            own.node.shutdown().await?;
        }
        result
    }

    async fn reach(&self, needs: Needs) -> anyhow::Result<(Api, Option<Own>)> {
        let data = &self.place.data;
        let token = self.token.as_deref().map(|token| SecretString::from(token.trim()));
        if (self.url.is_some() || self.place.has_node()?)
            && let Some(api) = Api::find(self.url.as_deref(), token.clone(), data)?
        {
            return Ok((api, None));
        }

        let mut config = self.place.config()?;
        if matches!(needs, Needs::Reading | Needs::Store) {
            (config.bridges, config.nats) = (Vec::new(), None);
        }
        if needs == Needs::Broker {
            config.bridges.clear();
        }
        let empty = needs == Needs::Reading && !data.join(JOURNAL_FILE).exists();
        let scratch = empty.then(TempDir::new).transpose()?;
        let data = scratch.as_ref().map_or(&**data, TempDir::path);
        let (node, api) = start(config, data, needs).await?;
        let api = Api { token: token.or(api.token), is_own: true, ..api };
        Ok((api, Some(Own { node, _scratch: scratch })))
    }
}

struct Own {
    node: Node,
    _scratch: Option<TempDir>,
}

/// Starts a node for one command, on a free loopback port.
pub async fn start(mut config: Config, data: &Path, needs: Needs) -> anyhow::Result<(Node, Api)> {
    config.tls = None;
    let node = Node::builder(config).data(data).listen((Ipv4Addr::LOCALHOST, 0).into());
    let node = node.drain_timeout(Duration::from_secs(5));
    let node = node.jobs(!matches!(needs, Needs::Reading | Needs::Store | Needs::Broker));
    let node = match needs {
        Needs::SharedBus => node,
        // Enough for a bridge that has no peer to wait for, such as a model's.
        Needs::Target => node.private().bridge_wait(Duration::from_millis(10)),
        _ => node.private(),
    };
    let node = node.start().await?;
    let api = Api::local(&node.local_url().context("the node has no port")?, data, None)?;
    Ok((node, api))
}

pub fn same_port(url: &Url, live: &Advert) -> bool {
    let origin = |url: &str| url.replacen("//localhost:", "//127.0.0.1:", 1);
    let asked = origin(&url.origin().ascii_serialization());
    asked == live.url || asked == live.local_url
}

/// A node's HTTP API.
pub struct Api {
    url: Url,
    pub(super) token: Option<SecretString>,
    /// Whether the node was started for this command, and ends with it.
    pub is_own: bool,
}

impl Api {
    /// The node at `url`, or else the live node of `data` if there is one.
    pub fn find(
        url: Option<&str>,
        token: Option<SecretString>,
        data: &Path,
    ) -> anyhow::Result<Option<Self>> {
        let live = Advert::find(data);
        let Some(url) = url else {
            return live.map(|live| Self::local(&live.local_url, data, token)).transpose();
        };
        let url = parse_url(url).map_err(|error| Usage(format!("--url: {}", error.message)))?;
        // The admin token goes only to the node that it belongs to.
        let ours = live.is_some_and(|live| same_port(&url, &live));
        let token = if token.is_none() && ours { read_admin_token(data)? } else { token };
        Ok(Some(Self { url, token, is_own: false }))
    }

    fn local(url: &str, data: &Path, token: Option<SecretString>) -> anyhow::Result<Self> {
        let token = if token.is_some() { token } else { read_admin_token(data)? };
        Ok(Self { url: parse_url(url)?, token, is_own: false })
    }

    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// A request to the path of these segments, each of which stays one segment.
    pub fn request(&self, method: Method, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        let request = for_url(&url)?.request(method, url);
        Ok(match &self.token {
            Some(token) => request.bearer_auth(token.expose_secret()),
            None => request,
        })
    }

    /// A GET of `path`.
    pub fn get(&self, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        self.request(Method::GET, path)
    }

    /// A POST to `path`.
    pub fn post(&self, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        self.request(Method::POST, path)
    }
}

/// Sends a request. Any status but 2xx becomes an error in the node's own words.
pub async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let recorded = response.headers().contains_key(pillion_edge::context::RUN_ID);
    let body: Value = response.json().await.unwrap_or_default();
    let why = match (body["code"].as_str(), body["message"].as_str(), body["error"].as_str()) {
        (Some(code), Some(message), _) => format!("{message} ({code})"),
        (_, _, Some(message)) => message.to_owned(),
        _ => format!("the node answered {status}"),
    };
    // A call that got as far as a run was refused further on, and not for our token.
    if status == StatusCode::UNAUTHORIZED && !recorded {
        bail!("{why}; give a token with --token or PILLION_TOKEN");
    }
    bail!(why)
}

/// Sends a request and reads its JSON reply.
pub async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> anyhow::Result<T> {
    let body = send(request).await?.bytes().await.map_err(unreachable)?;
    serde_json::from_slice(&body).context("the node's reply is not what this command expects")
}

pub fn unreachable(error: reqwest::Error) -> anyhow::Error {
    anyhow::anyhow!(network_error(&error).message)
}
