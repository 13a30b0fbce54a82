//! `openai_chat` and `anthropic_chat`: one model of one provider, called with the node's own key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method};
use pillion_bus::bridge::{Bridge, ConfigError, Context, Form, Spec};
use pillion_bus::{Call, Reply};
use pillion_edge::client::Url;
use pillion_edge::settings::{Seconds, bearer};
use pillion_wire::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::forward::{forward, forward_plain};
use super::settings::{BaseUrl, Mappings, json_headers};
use crate::body::RequestBody;
use crate::call::{Api, Dialect, ModelCall};
use crate::upstream::{PATIENCE, TIMEOUT, Upstream, join};

pub struct Provider {
    model: String,
    timeout: Duration,
    endpoint: Arc<Endpoint>,
}

/// The settings of `openai_chat` and `anthropic_chat`.
pub const FORM: Form = Form::of::<Config, Mappings>();

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    base_url: BaseUrl,
    chat_url: Option<BaseUrl>,
    token: Option<String>,
    model: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    timeout: Option<Seconds>,
    request_timeout: Option<Seconds>,
}

struct Endpoint {
    dialect: Dialect,
    /// One for each of [`Api::ALL`].
    urls: [Url; 3],
    headers: HeaderMap,
    /// The provider's name for the model, as JSON.
    model: String,
    patience: Duration,
}

impl Provider {
    pub fn new(dialect: Dialect, spec: &Spec) -> Result<Self, ConfigError> {
        let (config, _): (Config, Mappings) = (spec.config()?, spec.mappings()?);
        let BaseUrl(mut base) = config.base_url;
        let mut given = config.headers.unwrap_or_default();
        let mut token = config.token.filter(|token| !token.trim().is_empty());
        if dialect == Dialect::Anthropic {
            // Anthropic's clients take a base URL without the version, and OpenAI's with it.
            if !base.path().trim_end_matches('/').ends_with("/v1") {
                base = join(&base, "v1", None);
            }
            if let Some(key) = token.take() {
                // This checks the key under its own name, and makes it a known secret.
                bearer("token", &key)?;
                given.insert("x-api-key".into(), key);
            }
        }
        let model = config.model.unwrap_or_else(|| spec.name.to_string());
        let endpoint = Endpoint {
            dialect,
            urls: Api::ALL.map(|api| match (api, &config.chat_url) {
                (Api::Chat, Some(BaseUrl(exact))) => exact.clone(),
                _ => join(&base, api.path(), None),
            }),
            headers: json_headers(&given, token.as_deref())?,
            model: json!(model).to_string(),
            patience: config.request_timeout.map_or(PATIENCE, |seconds| seconds.0),
        };
        let timeout = config.timeout.map_or(TIMEOUT, |seconds| seconds.0);
        Ok(Self { model, timeout, endpoint: Arc::new(endpoint) })
    }
}

impl Bridge for Provider {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let endpoint = Arc::clone(&self.endpoint);
        let target = endpoint.dialect.target(context.name())?.timeout(self.timeout);
        let mut target = target.description(format!("The model {}", self.model));
        target.details.insert("model".into(), self.model.as_str().into());
        context.serve(target, move |call| Arc::clone(&endpoint).answer(call)).await
    }
}

impl Endpoint {
    async fn answer(self: Arc<Self>, call: Call) -> Result<Reply, Error> {
        let ModelCall { api, query, headers: chosen, body } =
            ModelCall::read(call.request(), self.dialect.usual_api())?;
        self.dialect.accept(api, &call.info().target)?;
        let body = RequestBody::of(&body, &call.info().extensions)?.with_model(&self.model);
        let mut headers = self.headers.clone();
        for (name, value) in &chosen {
            // Beta features add up. In any other header, the config has the last word.
            if name.as_str().ends_with("-beta") || !headers.contains_key(name) {
                headers.append(name, value.clone());
            }
        }
        if api == Api::Messages {
            headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
        }
        let url = join(&self.urls[api as usize], "", query.as_deref());
        let upstream = Upstream::send(Method::POST, url, headers, body, self.patience).await?;
        match Api::of(call.request()) {
            Some(_) => forward(&call, api, upstream).await,
            None => Box::pin(forward_plain(&call, api, upstream)).await,
        }
    }
}
