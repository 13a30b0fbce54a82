//! Enrolment with an agent provider, and the tokens that it gives.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use parking_lot::Mutex;
use pillion_journal::secrets;
use pillion_wire::{Code, Error, Timestamp};
use reqwest::{Request, Url};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::key::{Key, Spelling};
use super::{DOCUMENT_LIMIT, Settings, document, execute};
use crate::client::{read_body, success};

/// How many seconds before its end a token is renewed.
const MARGIN: i64 = 60;

/// How many seconds pass before a renewal that failed is tried again, while the token lasts.
const RETRY: i64 = 5;

/// The seconds that a token is taken to last if neither it nor its provider says.
const LIFETIME: i64 = 300;

/// The ways to sign that are tried in turn. Later drafts demand that a key names its algorithm, and
/// earlier ones know no such parameter.
const FORMS: [(&str, Spelling); 3] =
    [(ALG, Spelling::Standard), (ALG, Spelling::UrlSafe), ("", Spelling::Standard)];
const ALG: &str = r#";alg="Ed25519""#;

pub(super) struct Provider {
    pub key: Key,
    settings: Settings,
    /// The place in [`FORMS`] of the last one that was accepted.
    form: AtomicUsize,
    token: Mutex<Token>,
    renewing: tokio::sync::Mutex<()>,
}

/// Times are seconds by the wall clock, which goes on while a machine is suspended.
#[derive(Clone, Default)]
struct Token {
    jwt: Arc<str>,
    agent: String,
    renew_at: i64,
    expires: i64,
}

impl Provider {
    pub async fn join(settings: Settings, key: Key) -> Result<Arc<Self>, Error> {
        let (form, token, renewing) = Default::default();
        let provider = Self { key, settings, form, token, renewing };
        let metadata = document(provider.url(".well-known/aauth-agent.json")).await;
        let metadata = metadata.map_err(during("discovery"))?;
        if metadata.is_object() {
            provider.require_issuer("metadata", &metadata["issuer"])?;
        }
        match provider.enrol().await {
            Ok(()) => provider.fetch().await?,
            // After a restart the key is known, and a one-time enrolment token is used up.
            Err(error) if is_refusal(&error) => provider.fetch().await.map_err(|_| error)?,
            Err(error) => return Err(error),
        }
        Ok(Arc::new(provider))
    }

    pub fn identity(&self) -> String {
        self.token.lock().agent.clone()
    }

    /// A token that has not expired. Only if there is none does this wait for the provider.
    pub async fn token(self: &Arc<Self>) -> Result<Arc<str>, Error> {
        if let Some(jwt) = self.current() {
            return Ok(jwt);
        }
        let _turn = self.renewing.lock().await;
        if self.token.lock().expires <= now() {
            self.renew().await?;
        }
        Ok(self.token.lock().jwt.clone())
    }

    /// Starts a renewal in the background when it is due.
    fn current(self: &Arc<Self>) -> Option<Arc<str>> {
        let (mut token, now) = (self.token.lock(), now());
        if token.expires <= now {
            return None;
        }
        if token.renew_at <= now {
            token.renew_at = now + RETRY;
            let provider = Arc::clone(self);
            tokio::spawn(async move {
                if let Ok(_turn) = provider.renewing.try_lock()
                    && let Err(error) = provider.renew().await
                {
                    tracing::warn!("{}; the last token is still good", error.message);
                }
            });
        }
        Some(token.jwt.clone())
    }

    async fn renew(&self) -> Result<(), Error> {
        match self.fetch().await {
            // The provider has forgotten the key.
            Err(error) if is_refusal(&error) => {
                self.enrol().await?;
                self.fetch().await
            }
            fetched => fetched,
        }
    }

    async fn enrol(&self) -> Result<(), Error> {
        let token = self.settings.enroll_token.as_ref().map(|token| token.expose_secret().trim());
        let assertion = self.settings.assertion().map_err(|error| Error::invalid(error.0))?;
        let mut body = json!({"platform": "workload"});
        for (name, secret) in
            [("enrollment_token", token), ("enrollment_assertion", assertion.as_deref())]
        {
            if let Some(secret) = secret {
                secrets::register(secret);
                body[name] = secret.into();
            }
        }
        let reply = self.post("enroll", &body).await.map_err(during("enrolment"))?;
        self.token.lock().agent = reply["agent"].as_str().unwrap_or_default().into();
        Ok(())
    }

    async fn fetch(&self) -> Result<(), Error> {
        let reply = self.post("agent-token", &json!({})).await.map_err(during("token request"))?;
        let jwt = reply["agent_token"].as_str().unwrap_or_default();
        let claims = claims(jwt).ok_or_else(|| wrong("gave no JWT as `agent_token`"))?;
        self.require_issuer("token", &claims["iss"])?;
        if claims["cnf"]["jwk"]["x"] != self.key.public() {
            return Err(wrong("gave a token for another key"));
        }
        let now = now();
        let stated = reply["expires_in"].as_i64().map(|seconds| now.saturating_add(seconds));
        let ends = claims["exp"].as_f64().map(|exp| exp as i64).into_iter().chain(stated);
        let expires = ends.min().unwrap_or(now + LIFETIME);
        if expires <= now {
            return Err(wrong("gave a token that has expired; check this machine's clock"));
        }
        let mut token = self.token.lock();
        let known = Some(&*token.agent).filter(|agent| !agent.is_empty());
        let agent = reply["agent"].as_str().or(known).or(claims["sub"].as_str());
        let agent = agent.unwrap_or_default().to_owned();
        let renew_at = expires - MARGIN.min((expires - now) / 2);
        *token = Token { jwt: jwt.into(), agent, renew_at, expires };
        Ok(())
    }

    async fn post(&self, path: &str, body: &Value) -> Result<Value, Error> {
        let (first, mut tried) = (self.form.load(Relaxed), 0);
        loop {
            let form = (first + tried) % FORMS.len();
            tried += 1;
            match self.post_as(FORMS[form], path, body).await {
                Err(error) if matches!(status(&error), Some(400 | 401)) && tried < FORMS.len() => {}
                reply => return reply.inspect(|_| self.form.store(form, Relaxed)),
            }
        }
    }

    async fn post_as(
        &self,
        (alg, spelling): (&str, Spelling),
        path: &str,
        body: &Value,
    ) -> Result<Value, Error> {
        let mut request = Request::new(Method::POST, self.url(path));
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *request.body_mut() = Some(body.to_string().into());
        let presented = format!(r#"hwk;kty="OKP";crv="Ed25519";x="{}"{alg}"#, self.key.public());
        self.key.sign(&mut request, &presented, &["content-digest".into()], spelling)?;
        let reply = read_body(success(execute(request).await?).await?, DOCUMENT_LIMIT).await?;
        serde_json::from_slice(&reply).map_err(|_| Error::transport("the reply is not JSON"))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.settings.provider.clone();
        url.set_path(&[url.path().trim_end_matches('/'), path].join("/"));
        url
    }

    fn require_issuer(&self, what: &str, issuer: &Value) -> Result<(), Error> {
        // A cluster's host names are written with and without a trailing dot.
        let parts = |url: &Url| {
            let host = url.host_str().unwrap_or_default().trim_end_matches('.');
            let (scheme, path) = (url.scheme(), url.path().trim_end_matches('/'));
            format!("{scheme}://{host}:{:?}{path}", url.port())
        };
        match issuer.as_str().and_then(|issuer| Url::parse(issuer).ok()) {
            Some(issuer) if parts(&issuer) == parts(&self.settings.provider) => Ok(()),
            _ => Err(wrong(&format!("names another issuer in its {what}: {issuer}"))),
        }
    }
}

/// What a JWT says. Its signature is for the servers to check.
fn claims(jwt: &str) -> Option<Value> {
    let [_, claims, _] = jwt.split('.').collect::<Vec<_>>()[..] else { return None };
    let plain = jwt.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok().filter(|_| plain)?).ok()
}

fn status(error: &Error) -> Option<u64> {
    error.cause.as_ref()?.get("status")?.as_u64()
}

fn is_refusal(error: &Error) -> bool {
    matches!(status(error), Some(400..=404 | 409 | 410))
}

fn during(step: &str) -> impl Fn(Error) -> Error {
    move |mut error| {
        error.message = format!("AAuth {step} failed: {}", error.message);
        error
    }
}

fn wrong(what: &str) -> Error {
    Error::new(Code::AuthFailure, format!("the AAuth provider {what}"))
}

fn now() -> i64 {
    Timestamp::now().as_second()
}
