//! The `http_agent` bridge: a web service becomes an agent.

mod reply;
mod request;
mod template;

use std::collections::BTreeMap;
use std::sync::Arc;

use pillion_bus::Call;
use pillion_bus::bridge::{Bridge, ConfigError, Context, Form, Spec};
use pillion_edge::agent;
use pillion_edge::client::{network_error, success};
use pillion_edge::secrets::scrubbed;
use pillion_edge::settings::Seconds;
use pillion_wire::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use self::reply::{Place, Reader};
use self::request::Shape;

/// Serves a web service as the agent that has the bridge's name.
///
/// ```
/// use pillion_bus::bridge::Registry;
/// use pillion_http::HttpAgent;
///
/// Registry::default().register(HttpAgent::TYPE, HttpAgent::new);
/// ```
pub struct HttpAgent {
    service: Arc<Service>,
    description: String,
    timeout: Seconds,
}

impl HttpAgent {
    /// The bridge's `type` in a config.
    pub const TYPE: &str = "http_agent";

    /// The settings that it takes.
    pub const FORM: Form = Form::of::<Config, request::Mappings>();

    /// Checks the settings. It starts nothing.
    pub fn new(spec: &Spec) -> Result<Self, ConfigError> {
        let config: Config = spec.config()?;
        let shape = Shape::read(&config, spec.mappings()?)?;
        let Config { answer, delta, event, description, timeout, .. } = config;
        let service = Arc::new(Service { shape, reader: Reader { answer, delta, event } });
        Ok(Self { service, description, timeout: timeout.unwrap_or(Seconds::of(600)) })
    }
}

impl Bridge for HttpAgent {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let target = agent::target(context.name(), &self.description)?.timeout(self.timeout.0);
        let service = self.service.clone();
        let handler = move |call| {
            let service = service.clone();
            async move { service.answer(&call).await.map_err(scrubbed) }
        };
        context.serve(target, handler).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    url: String,
    method: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    token: Option<String>,
    body: Option<Value>,
    form: Option<BTreeMap<String, String>>,
    answer: Option<Place>,
    delta: Option<Place>,
    event: Option<String>,
    #[serde(default)]
    description: String,
    timeout: Option<Seconds>,
}

struct Service {
    shape: Shape,
    reader: Reader,
}

impl Service {
    /// The request is never repeated, since the service may have acted on it.
    async fn answer(&self, call: &Call) -> Result<Value, Error> {
        let response = self.shape.request(call)?.send().await;
        let response = success(response.map_err(|error| network_error(&error))?).await?;
        self.reader.read(response, call).await
    }
}
