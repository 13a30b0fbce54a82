//! The request of a model call.
//!
//! The payload is the provider's request body itself, so an observer reads it from
//! `CallInfo::request`. The rest is metadata: `chat.api`, and where there are any, `chat.query` and
//! `chat.headers`. A credential is never among them.
//!
//! A request without `chat.api` is *plain*, as one typed at `pillion invoke` is. It goes to its
//! target's usual API, its last frame holds the provider's JSON, and since such a caller sees no
//! status, a provider's error fails it.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue};
use pillion_bus::{Request, Target};
use pillion_wire::{Envelope, Error, Metadata, Payload};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One request to a model. It converts into a bus [`Request`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelCall {
    /// The API that the body is written for.
    pub api: Api,
    /// The query string, without its `?`.
    pub query: Option<String>,
    /// Of these, only [`ALLOWED_HEADERS`] travel.
    pub headers: HeaderMap,
    /// The provider's request.
    pub body: Payload,
}

/// The request headers that a caller may pass to a provider. They choose features; none of them
/// names an account.
pub const ALLOWED_HEADERS: [&str; 4] =
    ["anthropic-beta", "anthropic-version", "idempotency-key", "openai-beta"];

impl ModelCall {
    /// A call with no query and no headers.
    pub fn new(api: Api, body: impl Into<Payload>) -> Self {
        Self { api, query: None, headers: HeaderMap::new(), body: body.into() }
    }

    /// Reads a request, copying no body. A plain one is taken to be for `usual`.
    pub fn read(request: &Envelope, usual: Api) -> Result<Self, Error> {
        let api = match (Api::of(request), request.metadata.get(API)) {
            (Some(api), _) => api,
            (None, None) => usual,
            (None, Some(other)) => return Err(Error::invalid(format!("{other} is no model API"))),
        };
        Ok(Self {
            api,
            query: request.metadata.text(QUERY).map(String::from),
            headers: headers_from(request.metadata.get(HEADERS), is_allowed),
            body: request.payload.clone(),
        })
    }
}

impl From<ModelCall> for Request {
    fn from(call: ModelCall) -> Self {
        let mut request = Self::new(call.body);
        request.envelope.metadata = metadata(call.api, call.query.as_deref(), &call.headers);
        request
    }
}

/// A provider's API for generating a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// OpenAI's chat completions.
    #[serde(rename = "chat/completions")]
    Chat,
    /// OpenAI's responses.
    Responses,
    /// Anthropic's messages.
    Messages,
}

impl Api {
    /// Every API.
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    /// The API that a request, or a frame of its reply, names. A plain request names none, but a
    /// bridge's reply to it does.
    pub fn of(envelope: &Envelope) -> Option<Self> {
        let path = envelope.metadata.text(API)?;
        Self::ALL.into_iter().find(|api| api.path() == path)
    }

    /// Its path below `/v1/`.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    /// Whose API it is.
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Chat | Self::Responses => Dialect::OpenAi,
            Self::Messages => Dialect::Anthropic,
        }
    }
}

/// The family of APIs that a model target speaks. Nothing translates between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// Chat completions and responses.
    OpenAi,
    /// Messages.
    Anthropic,
}

impl Dialect {
    /// What `target` declares in its `details`.
    pub fn of(target: &Target) -> Option<Self> {
        Self::deserialize(target.details.get("dialect")?).ok()
    }

    /// A model target that declares this dialect.
    pub fn target(self, name: &str) -> Result<Target, Error> {
        let mut target = Target::model(name)?;
        target.details.insert("dialect".into(), serde_json::json!(self));
        Ok(target)
    }

    /// Refuses a call to `target`, which speaks this dialect, if `api` is of the other.
    pub(crate) fn accept(self, api: Api, target: &str) -> Result<(), Error> {
        if api.dialect() == self {
            return Ok(());
        }
        let (dialect, paths) = match self {
            Self::OpenAi => ("OpenAI", "/v1/chat/completions or /v1/responses"),
            Self::Anthropic => ("Anthropic", "/v1/messages"),
        };
        Err(Error::invalid(format!(
            "{target} speaks the {dialect} dialect: call it at {paths}, not /v1/{}. \
             Pillion does not translate between providers",
            api.path()
        )))
    }

    /// The API of a plain call.
    pub fn usual_api(self) -> Api {
        match self {
            Self::OpenAi => Api::Chat,
            Self::Anthropic => Api::Messages,
        }
    }
}

pub(crate) const API: &str = "chat.api";
const QUERY: &str = "chat.query";
const HEADERS: &str = "chat.headers";

pub(crate) fn metadata(api: Api, query: Option<&str>, headers: &HeaderMap) -> Metadata {
    // Most calls have nothing else to say, and so share these.
    static BARE: LazyLock<[Metadata; 3]> = LazyLock::new(|| {
        Api::ALL.map(|api| {
            let mut metadata = Metadata::default();
            metadata.insert(API, api.path());
            metadata
        })
    });
    let mut metadata = BARE[api as usize].clone();
    if let Some(query) = query {
        metadata.insert(QUERY, query);
    }
    if headers.keys().any(is_allowed) {
        metadata.insert(HEADERS, headers_to(headers, is_allowed));
    }
    metadata
}

fn is_allowed(name: &HeaderName) -> bool {
    ALLOWED_HEADERS.contains(&name.as_str())
}

/// Headers as a JSON object. Repeated ones are joined with commas, which HTTP takes as the same.
pub(crate) fn headers_to(headers: &HeaderMap, keep: fn(&HeaderName) -> bool) -> Value {
    let joined = headers.keys().filter(|name| keep(name)).map(|name| {
        let values = headers.get_all(name).iter().map(|v| String::from_utf8_lossy(v.as_bytes()));
        (name.as_str().to_owned(), values.collect::<Vec<_>>().join(", ").into())
    });
    joined.collect::<Map<_, _>>().into()
}

pub(crate) fn headers_from(object: Option<&Value>, keep: fn(&HeaderName) -> bool) -> HeaderMap {
    let pairs = object.and_then(Value::as_object).into_iter().flatten();
    let parsed = pairs.filter_map(|(name, value)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value.as_str()?).ok()?))
    });
    // A header map panics when it is given tens of thousands.
    parsed.filter(|(name, _)| keep(name)).take(1024).collect()
}
