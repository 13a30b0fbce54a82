//! Settings that many bridges take.

use std::collections::BTreeMap;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use pillion_bus::bridge::ConfigError;
use serde::Deserialize;
use serde_json::Value;

/// A time in a config: seconds above 0, and at most a year. It may be text, as `${VAR}` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Seconds(pub Duration);

impl Seconds {
    /// Whole seconds, for a default.
    pub const fn of(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<Value> for Seconds {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let seconds = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let seconds = seconds.filter(|&seconds| seconds > 0.0 && seconds <= 366.0 * 86_400.0);
        let time = seconds.map(|seconds| Self(Duration::from_secs_f64(seconds)));
        time.ok_or("expected seconds above 0, and at most a year")
    }
}

/// The `mappings` of a bridge that has none.
#[derive(Deserialize)]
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
