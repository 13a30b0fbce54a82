//! Settings that many bridges take.

use std::collections::BTreeMap;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use pillion_bus::bridge::ConfigError;
pub use pillion_bus::bridge::Seconds;
use schemars::JsonSchema;
use serde::Deserialize;

/// The `mappings` that `openagentio.bridge/v1` allows on any bridge.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mappings {
    /// The payload's field that holds the text.
    pub text_field: Option<String>,
    /// The name under which the other side gets the session.
    pub session_field: Option<String>,
    /// The start of the metadata keys that are passed on.
    pub metadata_prefix: Option<String>,
    #[allow(dead_code, reason = "it means nothing to any bridge")]
    tool: serde_json::Value,
}

/// The `mappings` of a bridge that has none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoMappings {}

/// An error at `config.{key}`.
pub fn wrong(key: &str, message: impl ToString) -> ConfigError {
    ConfigError::new(format!("config.{key}"), message)
}

/// Checks a config's `headers`, and adds its `token`, which wins, as a Bearer token.
pub fn headers(
    given: &BTreeMap<String, String>,
    token: Option<&str>,
) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let key = format!("headers.{name}");
        let name = HeaderName::try_from(name).map_err(|error| wrong(&key, error))?;
        headers.insert(name, header_value(&key, value)?);
    }
    if let Some(token) = token.filter(|token| !token.trim().is_empty()) {
        headers.insert(AUTHORIZATION, bearer("token", token)?);
    }
    Ok(headers)
}

/// The `Authorization` value for the token at `config.{key}`, which is from now on a known secret.
pub fn bearer(key: &str, token: &str) -> Result<HeaderValue, ConfigError> {
    pillion_journal::secrets::register(token.trim());
    header_value(key, &format!("Bearer {}", token.trim()))
}

fn header_value(key: &str, value: &str) -> Result<HeaderValue, ConfigError> {
    let mut value = HeaderValue::from_str(value.trim())
        .map_err(|_| wrong(key, "a header cannot hold a line break or a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}
