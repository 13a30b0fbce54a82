//! The settings that these bridges share.

use std::collections::BTreeMap;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use pillion_bus::bridge::ConfigError;
use pillion_edge::client::{Url, parse_url};
use pillion_edge::settings;
pub use pillion_edge::settings::Mappings;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, !try_from, with = "String")]
pub struct BaseUrl(pub Url);

impl TryFrom<String> for BaseUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_url(&text).map(Self).map_err(|error| error.message)
    }
}

/// The headers of a JSON request: those given, and `token` as its bearer unless that is blank.
pub fn json_headers(
    given: &BTreeMap<String, String>,
    token: Option<&str>,
) -> Result<HeaderMap, ConfigError> {
    let mut headers = settings::headers(given, token)?;
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    Ok(headers)
}
