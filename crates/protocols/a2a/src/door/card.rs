//! The agent card.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::quality::FixedState;
use http::StatusCode;
use http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH, LAST_MODIFIED, VARY};
use http::request::Parts;
use pillion_bus::{Kind, Target};
use pillion_edge::Failure;
use pillion_edge::client::parse_url;
use pillion_edge::server::{IntoResponse, Json, Request, Response};
use pillion_journal::secrets::scrub;
use pillion_wire::Name;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Door, NO_AGENT};
use crate::dialect::Dialect;

pub const PATH: &str = "/.well-known/agent-card.json";

/// The headers that the card depends on, so that no cache gives one caller's to another.
const VARIES: &str = "A2A-Version, Authorization, X-Api-Key, Forwarded, X-Forwarded-Host, X-Forwarded-Port, X-Forwarded-Prefix, X-Forwarded-Proto";

#[derive(Serialize)]
struct Card {
    #[serde(flatten)]
    rest: Value,
    skills: Box<RawValue>,
}

#[derive(Serialize)]
struct Skill<'a> {
    id: &'a Name,
    name: &'a Name,
    description: Cow<'a, str>,
    tags: [Kind; 1],
}

impl<'a> Skill<'a> {
    fn new(name: &'a Name, kind: Kind, description: &'a str) -> Self {
        let description = match description.trim() {
            "" => format!("The {} {name}.", kind.as_str()).into(),
            given => scrub(given),
        };
        Self { id: name, name, description, tags: [kind] }
    }
}

impl Door {
    pub(super) fn card(&self, request: &Request, tls: bool) -> Result<Response, Failure> {
        let (head, old) = (&request.head, !self.0.settings.without_0_3);
        let (agent, _) = self.0.served.as_ref().ok_or_else(|| Failure::not_found(NO_AGENT))?;
        let url = self.0.settings.url.clone().map_or_else(|| own_url(head, tls), Ok)?;
        let is_public = request.caller.is_anonymous();
        // The agent comes first, whether or not it is being served just now.
        let (own, others) = (self.0.bus.target(agent), self.others(agent, is_public));
        let own = Skill::new(agent, Kind::Agent, own.as_ref().map_or("", |own| &own.description));
        let description = own.description.clone();
        let others = others.iter().map(|it| Skill::new(&it.name, it.kind, &it.description));
        let skills = to_raw_value(&Vec::from_iter([own].into_iter().chain(others)));
        let skills = skills.expect("a skill holds only text");
        let hash = FixedState::default().hash_one(skills.get());
        let modified = {
            let edition = &mut self.0.editions.lock()[usize::from(is_public)];
            if edition.0 != hash {
                *edition = (hash, SystemTime::now());
            }
            edition.1
        };
        let interface =
            |version| json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version});
        let mut modes = vec!["text/plain", "application/json"];
        let output = modes.clone();
        modes.extend(self.0.settings.files.iter().map(String::as_str));
        let versions = ["1.0"].into_iter().chain(old.then_some("0.3"));
        let (key, scheme) = match request.is_certified() {
            true => ("certificate", json!({"mtlsSecurityScheme": {}})),
            false => ("bearer", json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}})),
        };
        let mut card = json!({
            "name": agent,
            "description": description,
            "version": env!("CARGO_PKG_VERSION"),
            "supportedInterfaces": versions.map(interface).collect::<Vec<_>>(),
            "capabilities": {"streaming": true, "pushNotifications": false},
            "securitySchemes": {key: scheme},
            "securityRequirements": [{"schemes": {key: {"list": []}}}],
            "defaultInputModes": modes,
            "defaultOutputModes": output,
        });
        // A client that names no version may be of either generation, and skips what it does not know.
        let asked = header(head, "a2a-version").and_then(Dialect::of_version);
        if old && asked != Some(Dialect::Official) {
            card["url"] = url.into();
            card["protocolVersion"] = "0.3.0".into();
            card["preferredTransport"] = "JSONRPC".into();
            card["security"] = json!([{key: []}]);
            let scheme = &mut card["securitySchemes"][key];
            match request.is_certified() {
                true => scheme["type"] = "mutualTLS".into(),
                false => (scheme["type"], scheme["scheme"]) = ("http".into(), "Bearer".into()),
            }
        }
        let tag = format!("\"{:016x}\"", FixedState::default().hash_one((hash, card.to_string())));
        let known = head.headers.get(IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
        let unchanged = known.is_some_and(|tags| tags.contains(&tag));
        let headers = [
            (CACHE_CONTROL, if is_public { "max-age=60" } else { "private, max-age=60" }.into()),
            (ETAG, tag),
            (LAST_MODIFIED, httpdate::fmt_http_date(modified)),
            (VARY, VARIES.into()),
        ];
        Ok(match unchanged {
            true => (StatusCode::NOT_MODIFIED, headers).into_response(),
            false => (headers, Json(Card { rest: card, skills })).into_response(),
        })
    }

    /// The targets that are shown beside the agent.
    fn others(&self, agent: &Name, is_public: bool) -> Vec<Arc<Target>> {
        let patterns = self.0.settings.skills.as_ref();
        let mut targets =
            if is_public && patterns.is_none() { Vec::new() } else { self.0.bus.targets() };
        targets.retain(|target| {
            (target.kind != Kind::Model && target.name != *agent)
                && patterns.is_none_or(|all| all.iter().any(|one| one.matches(&target.name)))
        });
        targets
    }
}

/// The URL of `/a2a` as the sender of `head` reaches it. Whoever lies here misleads only themselves.
fn own_url(head: &Parts, tls: bool) -> Result<String, Failure> {
    let forwarded = |key: &str| {
        let mut pairs = header(head, "forwarded")?.split(';').filter_map(|it| it.split_once('='));
        Some(pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?.1.trim_matches('"'))
    };
    let scheme = forwarded("proto").or_else(|| header(head, "x-forwarded-proto"));
    let scheme = scheme.unwrap_or(if tls { "https" } else { "http" });
    let host = forwarded("host").or_else(|| header(head, "x-forwarded-host"));
    let host = host.or_else(|| header(head, "host")).unwrap_or("localhost");
    let mut url = parse_url(&format!("{scheme}://{host}")).map_err(|error| {
        Failure::bad_request(format!("the request's host or scheme is wrong: {}", error.message))
    })?;
    if let Some(Ok(port)) = header(head, "x-forwarded-port").map(str::parse)
        && url.port().is_none()
    {
        let _ = url.set_port(Some(port));
    }
    let prefix = header(head, "x-forwarded-prefix").unwrap_or_default().trim_end_matches('/');
    url.set_path(&format!("{prefix}/a2a"));
    Ok(url.into())
}

/// In a list, the first value is that of the proxy nearest to the client.
fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    let first = head.headers.get(name)?.to_str().ok()?.split(',').next()?.trim();
    (!first.is_empty()).then_some(first)
}

/// Reads the setting `url`.
pub fn url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let check = |url: String| parse_url(&url).map_err(|error| de::Error::custom(error.message));
    Ok(Option::deserialize(from)?.map(check).transpose()?.map(String::from))
}
