//! The kinds of setting that these bridges share. Each is checked as it is read.

use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use pillion_edge::client::{Url, parse_url};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::assemble::string;

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl(pub Url);

impl TryFrom<String> for BaseUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_url(&text).map(Self).map_err(|error| error.message)
    }
}

/// A number, or the text of one, which is what `${VAR}` gives.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Seconds(pub Duration);

impl TryFrom<Value> for Seconds {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let seconds = string(&value).trim().parse().ok().filter(|seconds| *seconds > 0.0);
        let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        duration.map(Self).ok_or("expected seconds above 0")
    }
}

/// Text that goes in a header. No error or log repeats it.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Header(pub HeaderValue);

impl TryFrom<Value> for Header {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let header = HeaderValue::from_str(string(&value).trim()).ok();
        let scalar = !value.is_array() && !value.is_object();
        let mut header = header.filter(|_| scalar).ok_or("expected one line of text")?;
        header.set_sensitive(true);
        Ok(Self(header))
    }
}

/// The `mappings` that every bridge type accepts.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mappings {
    pub text_field: Option<String>,
    pub session_field: Option<String>,
    pub metadata_prefix: Option<String>,
    #[serde(rename = "tool")]
    _tool: IgnoredAny,
}

/// The headers of a JSON request, with `token` as its bearer unless that is absent or blank.
pub fn json_headers(token: Option<Header>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Some(Header(token)) = token.filter(|token| !token.0.is_empty()) {
        let mut bearer = HeaderValue::from_bytes(&[b"Bearer ", token.as_bytes()].concat())
            .expect("both parts fit in a header");
        bearer.set_sensitive(true);
        headers.insert(AUTHORIZATION, bearer);
    }
    headers
}
