//! The request that a call becomes. A caller's values are escaped for each place that they go to.

use std::borrow::Cow;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pillion_bus::Call;
use pillion_bus::bridge::ConfigError;
use pillion_edge::client::{for_url, parse_url};
use pillion_edge::context::RUN_ID;
use pillion_edge::settings::{headers, wrong};
use pillion_wire::Error;
use reqwest::RequestBuilder;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Config;
use super::template::{Escape, Template, Values};

/// All that could mean something in a URL, a form or a header.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Ids often hold these three, and they separate nothing in a header.
const RESERVED_IN_HEADER: &AsciiSet = &RESERVED.remove(b'@').remove(b':').remove(b'!');

pub struct Shape {
    method: Method,
    url: Template,
    headers: HeaderMap,
    filled_headers: Vec<(HeaderName, Template)>,
    body: Option<Body>,
}

struct Body {
    content_type: &'static str,
    template: Template,
    escape: Escape,
}

/// The field names of the default body.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mappings {
    text_field: Option<String>,
    session_field: Option<String>,
}

impl Shape {
    pub fn read(config: &Config, mappings: Mappings) -> Result<Self, ConfigError> {
        let method = config.method.as_deref().unwrap_or("POST").trim().to_ascii_uppercase();
        let known = [Method::GET, Method::POST, Method::PUT, Method::PATCH];
        let method = known.into_iter().find(|known| known == &*method);
        let method = method.ok_or_else(|| wrong("method", "expected GET, POST, PUT or PATCH"))?;

        let url = Template::parse(&config.url).map_err(|why| wrong("url", why))?;
        let sample = |word: &str| parse_url(&url.plain(&Values([word; 4].map(String::from))));
        let [one, other] = ["1", "2"].map(|word| sample(word).map_err(|e| wrong("url", e.message)));
        let (one, other) = (one?, other?);
        if one.authority() != other.authority() {
            return Err(wrong("url", "a placeholder can stand only in the path or the query"));
        }

        let mut headers = headers(&config.headers, config.token.as_deref())?;
        let mut filled_headers = Vec::new();
        for (name, value) in &headers {
            let template = Template::parse(&String::from_utf8_lossy(value.as_bytes()));
            let template = template.map_err(|why| wrong(&format!("headers.{name}"), why))?;
            filled_headers.extend((!template.is_fixed()).then(|| (name.clone(), template)));
        }
        let body = Body::read(config, mappings, &method, &headers)?;
        if let Some(body) = &body {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(body.content_type));
        }
        let shape = Self { method, url, headers, filled_headers, body };
        if !shape.sends_text() {
            let key = if shape.body.is_none() { "url" } else { "body" };
            return Err(wrong(
                key,
                "nothing sends the text; put \"{{text}}\", quoted, where it goes",
            ));
        }
        Ok(shape)
    }

    pub fn request(&self, call: &Call) -> Result<RequestBuilder, Error> {
        let values = Values::of(call)?;
        let url = self.url.fill(&values, escaped);
        // No escape keeps a URL parser from resolving these.
        let mut path = url.split(['?', '#']).next().unwrap_or_default().split('/');
        if !self.url.is_fixed() && path.any(|segment| matches!(segment, "." | "..")) {
            return Err(Error::invalid("`.` and `..` cannot be sent as a part of a URL's path"));
        }
        let url = parse_url(&url)?;
        let mut headers = self.headers.clone();
        let filled = self.filled_headers.iter().map(|(name, template)| {
            (
                name.clone(),
                template.fill(&values, |v| utf8_percent_encode(v, RESERVED_IN_HEADER).into()),
            )
        });
        let trace = (HeaderName::from_static("traceparent"), call.info().span().to_string());
        for (name, value) in filled.chain([(RUN_ID, call.info().run.to_string()), trace]) {
            headers.insert(
                name,
                HeaderValue::try_from(value).map_err(|e| Error::invalid(e.to_string()))?,
            );
        }
        let request = for_url(&url)?.request(self.method.clone(), url).headers(headers);
        Ok(match self.body(&values) {
            Some(body) => request.body(body),
            None => request,
        })
    }

    fn body(&self, values: &Values) -> Option<String> {
        self.body.as_ref().map(|body| body.template.fill(values, body.escape))
    }

    fn sends_text(&self) -> bool {
        let [one, other] = ["1", "2"].map(|text| {
            let values = Values([text, "", "", ""].map(String::from));
            let headers = self.filled_headers.iter().map(|(_, template)| template.plain(&values));
            (self.url.plain(&values), headers.collect::<String>(), self.body(&values))
        });
        one != other
    }
}

impl Body {
    fn read(
        config: &Config,
        mappings: Mappings,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, ConfigError> {
        let of =
            |content_type, escape: Escape| move |template| Self { content_type, template, escape };
        // A placeholder can stand only within a string, since JSON itself has no `{{`.
        let json = |value: &Value| {
            Template::parse(&value.to_string()).map(of("application/json", in_json))
        };
        let Mappings { text_field, session_field } = mappings;
        let named = text_field.is_some() || session_field.is_some();
        let body = match (&config.body, &config.form) {
            (None, None) if method == Method::GET && !named => return Ok(None),
            _ if method == Method::GET => Err("a GET has none; put `{{text}}` in the `url`".into()),
            (None, None) => json(&json!({
                text_field.unwrap_or("text".into()): "{{text}}",
                session_field.unwrap_or("session_id".into()): "{{session_id}}",
            })),
            (None, Some(form)) if !named => {
                Template::form(form, escaped).map(of("application/x-www-form-urlencoded", escaped))
            }
            (Some(Value::String(text)), None) if !named => {
                let kind = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
                // Filling in the text of JSON, XML or a form would let a caller write its syntax.
                match serde_json::from_str::<Value>(text) {
                    Ok(value) => json(&value),
                    Err(_) if kind.is_some_and(|kind| !kind.starts_with(b"text/plain")) => {
                        Err("a string is sent as text/plain; write a mapping, or use `form`".into())
                    }
                    Err(_) => Template::parse(text)
                        .map(of("text/plain; charset=utf-8", |text| text.into())),
                }
            }
            (Some(value), None) if !named => json(value),
            _ => Err("give only one of `body`, `form` and the field names in `mappings`".into()),
        };
        body.map(Some).map_err(|why: String| wrong("body", why))
    }
}

fn in_json(value: &str) -> Cow<'_, str> {
    let quoted = serde_json::to_string(value).expect("a string is JSON");
    quoted[1..quoted.len() - 1].to_owned().into()
}

fn escaped(value: &str) -> Cow<'_, str> {
    utf8_percent_encode(value, RESERVED).into()
}
