//! AAuth: the agent proves who it is with a key of its own, and holds no provider's secret.
//!
//! An [`Agent`] enrols its key with a provider and gets short-lived tokens that name that key. Once
//! it is installed, every request that goes through [`send`] carries a token and a signature.

mod key;
mod provider;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::{AUTHORIZATION, LOCATION};
use http::{HeaderValue, StatusCode};
use key::{Key, Spelling};
use parking_lot::Mutex;
use pillion_wire::{Code, Error};
use provider::Provider;
use reqwest::{Request, RequestBuilder, Response, Url};
use secrecy::SecretString;
use serde_json::Value;

use crate::SetupError;
use crate::client::{is_loopback, read_body, without_redirects};

/// How long a provider, or a server's metadata, may take to answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// The most bytes in such an answer.
const DOCUMENT_LIMIT: usize = 1 << 20;

/// How often one request is sent, for redirects, access tokens and spellings.
const MAX_ATTEMPTS: usize = 6;

static INSTALLED: OnceLock<Agent> = OnceLock::new();

/// Where an agent gets its identity.
#[derive(Clone)]
pub struct Settings {
    /// The agent provider.
    pub provider: Url,
    /// An Ed25519 seed in base64url. It is made, for its owner alone, if it is not there.
    pub key_file: PathBuf,
    /// A token that the provider asks for at enrolment.
    pub enroll_token: Option<SecretString>,
    /// A file with an assertion that it asks for. It is read afresh for each enrolment.
    pub assertion_file: Option<PathBuf>,
}

impl Settings {
    /// Checks what can be checked without writing a file or opening a connection.
    pub fn check(&self) -> Result<(), SetupError> {
        if self.provider.scheme() != "https" && !self.provider.host_str().is_some_and(is_loopback) {
            return Err(SetupError("off loopback, the AAuth provider must be https://".into()));
        }
        Key::read(&self.key_file)?;
        self.assertion().map(drop)
    }

    fn assertion(&self) -> Result<Option<String>, SetupError> {
        let Some(path) = &self.assertion_file else { return Ok(None) };
        let wrong = |why: &dyn std::fmt::Display| SetupError::file("AAuth assertion", path, why);
        let text = std::fs::read_to_string(path).map_err(|error| wrong(&error))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(wrong(&"it is empty")),
            assertion => Ok(Some(assertion.into())),
        }
    }
}

/// An enrolled agent. Clones share its token.
#[derive(Clone)]
pub struct Agent {
    provider: Arc<Provider>,
    /// By origin.
    resources: Arc<Mutex<HashMap<String, Resource>>>,
}

/// What is known of a server that requests are signed for.
#[derive(Clone, Default)]
struct Resource {
    /// What its metadata wants covered beyond the usual, once that has been read.
    covered: Option<Arc<[String]>>,
    /// The `Authorization` for the access token that it last gave.
    access: Option<HeaderValue>,
    /// That of the last signature that it did not refuse.
    spelling: Spelling,
}

/// Sends `request`, signed if an agent is installed. The outer error is AAuth's own.
pub async fn send(request: RequestBuilder) -> Result<reqwest::Result<Response>, Error> {
    match INSTALLED.get() {
        Some(agent) => Box::pin(agent.send(request)).await,
        None => Ok(request.send().await),
    }
}

impl Agent {
    /// Enrols the key, and gets a first token.
    pub async fn enrol(settings: Settings) -> Result<Self, Error> {
        let key = settings.check().and_then(|()| Key::open(&settings.key_file));
        let key = key.map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self { provider: Provider::join(settings, key).await?, resources: Arc::default() })
    }

    /// The name that the provider knows the agent by.
    pub fn identity(&self) -> String {
        self.provider.identity()
    }

    /// Has the MCP and model bridges of this process sign as this agent. The first one stands.
    pub fn install(&self) {
        INSTALLED.get_or_init(|| self.clone());
    }

    /// Sends `request` signed. It is sent again only if the server has not acted on it.
    pub async fn send(&self, request: RequestBuilder) -> Result<reqwest::Result<Response>, Error> {
        let mut request = match request.build() {
            Ok(request) => request,
            Err(error) => return Ok(Err(error)),
        };
        // A signature covers the path, so each redirect needs a new one.
        let client = without_redirects(request.url())?;
        let origin = request.url().origin().ascii_serialization();
        let covered = self.covered(&origin, request.url()).await?;
        let known = self.resource(&origin, |resource| resource.spelling);
        let (mut attempts, mut spelling) = (0, known);
        loop {
            attempts += 1;
            let again = request.try_clone().filter(|_| attempts < MAX_ATTEMPTS);
            let access = self.resource(&origin, |resource| resource.access.clone());
            if let Some(access) = &access {
                request.headers_mut().insert(AUTHORIZATION, access.clone());
            }
            let presented = format!("jwt;jwt=\"{}\"", self.provider.token().await?);
            self.provider.key.sign(&mut request, &presented, &covered, spelling)?;
            let response = match client.execute(request).await {
                Ok(response) => response,
                Err(error) => return Ok(Err(error)),
            };
            let (refused, granted) =
                (response.status() == StatusCode::UNAUTHORIZED, grant(&response));
            if refused && needs_person(&response) {
                let why = "asks for a person's consent, and AAuth's person server is not supported";
                return Err(Error::new(Code::AuthFailure, format!("{origin} {why}")));
            }
            let has_news = refused && granted != access;
            if granted.is_some() || refused {
                self.resource(&origin, |resource| resource.access = granted);
            }
            if !refused && spelling != known {
                self.resource(&origin, |resource| resource.spelling = spelling);
            }
            request = match (again, redirect(&response)) {
                (Some(again), None) if has_news => again,
                (Some(again), None) if refused && spelling == known => {
                    spelling = known.other();
                    again
                }
                (Some(mut again), Some(url)) => {
                    *again.url_mut() = url;
                    again
                }
                _ => return Ok(Ok(response)),
            };
        }
    }

    async fn covered(&self, origin: &str, url: &Url) -> Result<Arc<[String]>, Error> {
        if let Some(covered) = self.resource(origin, |resource| resource.covered.clone()) {
            return Ok(covered);
        }
        let url = url.join("/.well-known/aauth-resource.json").expect("the path is valid");
        // A server that is down says so to the request itself, and is asked again with the next.
        let Ok(metadata) = document(url).await else { return Ok(Arc::default()) };
        let asked = metadata["additional_signature_components"].as_array().into_iter().flatten();
        let covered: Arc<[_]> = asked.filter_map(Value::as_str).map(str::to_lowercase).collect();
        self.resource(origin, |resource| resource.covered = Some(covered.clone()));
        Ok(covered)
    }

    fn resource<T>(&self, origin: &str, with: impl FnOnce(&mut Resource) -> T) -> T {
        with(self.resources.lock().entry(origin.into()).or_default())
    }
}

/// A well-known document, or null if the server has none.
async fn document(url: Url) -> Result<Value, Error> {
    let response = execute(Request::new(http::Method::GET, url)).await?;
    match response.status() {
        status if status.is_success() => {
            let body = read_body(response, DOCUMENT_LIMIT).await?;
            Ok(serde_json::from_slice(&body).unwrap_or_default())
        }
        status if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED => {
            Err(crate::client::status_error(status, ""))
        }
        _ => Ok(Value::Null),
    }
}

async fn execute(mut request: Request) -> Result<Response, Error> {
    *request.timeout_mut() = Some(PATIENCE);
    let sent = without_redirects(request.url())?.execute(request).await;
    sent.map_err(|error| crate::client::network_error(&error))
}

fn grant(response: &Response) -> Option<HeaderValue> {
    let token = response.headers().get("aauth-access").filter(|token| !token.is_empty())?;
    let mut value = HeaderValue::from_bytes(&[b"AAuth ", token.as_bytes()].concat()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn needs_person(response: &Response) -> bool {
    let asked = response.headers().get("aauth-requirement").and_then(|value| value.to_str().ok());
    let asked = asked.and_then(|asked| asked.split(';').next()).unwrap_or_default();
    asked.contains("auth-token") || asked.contains("person-token")
}

/// The redirects that every client here follows: those that keep method, body and origin.
fn redirect(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    let url = response.url().join(location).ok()?;
    let follows = matches!(response.status().as_u16(), 307 | 308);
    (follows && url.origin() == response.url().origin()).then_some(url)
}
