//! What a managed agent refuses to be told. No message repeats a URL or a header's value.

use std::collections::BTreeSet;

use pillion_bus::bridge::Spec;
use pillion_edge::client::{Url, is_loopback, parse_url};
use pillion_journal::redact::{self, names_a_secret};
use serde_json::Value;

use super::file::{Headers, McpServer, Tag};

/// Reads the URL of `what`, which holds no credential and has TLS unless it stays on this machine.
pub fn endpoint(what: &str, text: &str) -> Result<Url, String> {
    let url = any_endpoint(what, text)?;
    if url.scheme() == "http" && !url.host_str().is_some_and(is_loopback) {
        return Err(format!("{what}: plain http:// is accepted on loopback only; use https://"));
    }
    Ok(url)
}

/// Like [`endpoint`], but plain HTTP may lead anywhere.
pub fn any_endpoint(what: &str, text: &str) -> Result<Url, String> {
    let url = parse_url(text).map_err(|error| format!("{what}: {}", error.message))?;
    let in_query = url
        .query_pairs()
        .any(|(name, value)| (name == "key" || names_a_secret(&name)) && !has_reference(&value));
    if in_query || has_login(&url) && !has_reference(text) {
        return Err(literal(what));
    }
    Ok(url)
}

pub fn headers(what: &str, headers: &Headers) -> Result<(), String> {
    headers.iter().try_for_each(|(name, value)| header(what, name, value))
}

/// Names become parts of tool names and of variables.
pub fn names<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        if name.len() > 128 || !name.split('.').all(|w| !w.is_empty() && w.chars().all(allowed)) {
            return Err(format!("the name of an {what} takes letters, digits, `_`, `-` and `.`"));
        }
        if !seen.insert(name) {
            return Err(format!("there is more than one {what} named {name}"));
        }
    }
    Ok(())
}

/// The tags that were given for any of a server's tools.
pub fn tags(server: &McpServer) -> BTreeSet<Tag> {
    server.tags.values().flatten().copied().collect()
}

/// Whether the servers together have all three tags. An untagged one reads untrusted input.
pub fn is_trifecta(servers: &[McpServer]) -> bool {
    let each = servers.iter().map(tags);
    let all =
        each.flat_map(|tags| if tags.is_empty() { [Tag::UntrustedInput].into() } else { tags });
    all.collect::<BTreeSet<_>>().len() == 3
}

/// Refuses a bridge of `pillion.yaml` that starts a process or holds a literal credential.
pub fn check_bridge(spec: &Spec) -> Result<(), String> {
    let what = format!("bridge {}", spec.name);
    let text = |key: &str| spec.config.get(key).and_then(Value::as_str).unwrap_or_default();
    if spec.kind == "command" || spec.kind == "mcp_tool" && !text("command").is_empty() {
        let instead = "run the program as a service, and name its URL";
        return Err(format!("{what}: a managed agent starts no local process; {instead}"));
    }
    for key in spec.config.keys().filter(|key| !text(key).is_empty()) {
        let (what, value) = (format!("{what}, {key}"), text(key));
        if (key.ends_with("token") || key == "password") && !has_reference(value) {
            return Err(literal(&what));
        }
        if key.ends_with("url") && parse_url(value).is_ok() {
            any_endpoint(&what, value)?;
        }
    }
    let mut given = spec.config.get("headers").and_then(Value::as_object).into_iter().flatten();
    given.try_for_each(|(name, value)| header(&what, name, value.as_str().unwrap_or_default()))
}

/// Refuses a literal credential outside the bridges of `pillion.yaml`, whose references have not
/// been resolved.
pub fn check_node(file: &Value) -> Result<(), String> {
    ["store", "nats"].into_iter().try_for_each(|key| setting(key, key, &file[key]))
}

fn setting(section: &str, key: &str, value: &Value) -> Result<(), String> {
    match value {
        Value::Object(map) => map.iter().try_for_each(|(key, it)| setting(section, key, it)),
        Value::Array(list) => list.iter().try_for_each(|it| setting(section, key, it)),
        Value::String(text) => {
            let mut urls = text.split(',').filter_map(|url| Url::parse(url.trim()).ok());
            let in_url = urls.any(|url| has_login(&url)) && !has_reference(text);
            if in_url || is_literal(key, text) { Err(literal(section)) } else { Ok(()) }
        }
        _ => Ok(()),
    }
}

/// A name that stands alone is a token, except to a database.
fn has_login(url: &Url) -> bool {
    url.password().is_some() || !url.username().is_empty() && !url.scheme().starts_with("postgres")
}

fn header(what: &str, name: &str, value: &str) -> Result<(), String> {
    if is_literal(name, value) { Err(literal(&format!("{what}, header {name}"))) } else { Ok(()) }
}

fn is_literal(name: &str, value: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let by_name = names_a_secret(name)
        || ["authorization", "cookie", "-key", "-auth", "token", "nkey"]
            .iter()
            .any(|end| lower.ends_with(end));
    let by_shape = || redact::text(value) != value;
    !has_reference(value) && !value.is_empty() && (by_name || by_shape())
}

fn has_reference(text: &str) -> bool {
    let secret = text.split("{{").skip(1).any(|rest| rest.trim_start().starts_with("secret"));
    secret || text.contains("${") && !text.contains(":-")
}

fn literal(what: &str) -> String {
    format!(
        "{what}: a literal credential is refused; write {{{{secret:NAME}}}} or {{{{secret-file:PATH}}}}"
    )
}
