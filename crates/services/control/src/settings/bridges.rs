//! The settings as the bridges of a node.

use pillion_bus::bridge::Spec;
use pillion_edge::client::Url;
use serde_json::{Value, json};

use super::{Mode, Settings, variable};

/// The name of the built-in agent's bridge and target.
pub const AGENT: &str = "agent";

/// The type of the bridges that follow `--subscribe`.
pub const SUBSCRIBER: &str = "mcp_subscriber";

/// Steps in a row without progress, after which a run is `stalled` or `loop_detected`.
const FUTILE_STEPS: u32 = 8;

/// The target of the model endpoint at `index`, counted from 0.
pub fn model_target(index: usize) -> String {
    if index == 0 { "intelligence".into() } else { format!("intelligence-{}", index + 1) }
}

pub fn server_bridge(server: &str) -> String {
    format!("mcp.{server}")
}

/// Whether `name` is, or begins with, the name of a bridge to one of the MCP servers.
pub fn is_server_bridge(name: &str) -> bool {
    name.starts_with("mcp.") || name.starts_with("subscriber.")
}

impl Settings {
    /// A bridge for each model endpoint, server and peer, with secrets as references. If it is
    /// wanted, the built-in agent comes last. Its settings lack the instruction, in which nothing
    /// may be taken for a reference.
    pub fn bridges(&self, with_agent: bool) -> Vec<Spec> {
        let timeout = self.deadline.as_secs_f64();
        // A run's own deadline comes first, so that it is the reason that is reported.
        let patience = timeout + 5.;
        let mut specs = Vec::new();
        for (index, url) in self.endpoints.iter().enumerate() {
            let (base_url, chat_url) = model_urls(url);
            let config = json!({
                "base_url": base_url,
                "chat_url": chat_url,
                "model": self.model.as_deref().unwrap_or("default"),
                "token": model_token(index),
                "headers": self.model_headers,
            });
            specs.push(spec(&model_target(index), "openai_chat", config));
        }
        for server in &self.servers {
            let name = server.name.to_ascii_uppercase().replace(['-', '.'], "_");
            let mut config = json!({
                "transport": "streamable_http",
                "http_url": server.endpoint,
                "headers": server.headers,
                "token": token(&format!("AGENT_MCP_{name}_TOKEN")),
                "timeout": patience,
                "supervision": {"base_delay_seconds": 0.5, "max_delay_seconds": 10},
            });
            let mut tools = spec(&server_bridge(&server.name), "mcp_tool", config.clone());
            tools.mappings.insert("target_prefix".into(), server.name.as_str().into());
            specs.push(tools);
            if self.mode == Mode::Reactive && !self.subscribe.is_empty() {
                config["uris"] = json!(self.subscribe);
                specs.push(spec(&format!("subscriber.{}", server.name), SUBSCRIBER, config));
            }
        }
        for peer in &self.peers {
            let config = json!({
                "url": peer.endpoint,
                "headers": peer.headers,
                "client_cert": peer.client_cert,
                "client_key": peer.client_key,
                "timeout": patience,
            });
            specs.push(spec(&peer.name, "a2a_peer", config));
        }
        if with_agent {
            let servers = self.servers.iter().map(|server| format!("{}.*", server.name));
            let peers = self.peers.iter().map(|peer| peer.name.clone());
            let tools: Value = servers.chain(peers).collect();
            let config = json!({
                "model": model_target(0),
                "fallbacks": (1..self.endpoints.len()).map(model_target).collect::<Value>(),
                "tools": tools,
                "needs_tools": false,
                "max_steps": self.max_steps,
                "max_tokens": self.max_tokens,
                "max_depth": self.max_depth,
                "max_futile_steps": FUTILE_STEPS,
                "timeout": timeout,
            });
            specs.push(spec(AGENT, "agent", config));
        }
        specs
    }
}

fn spec(name: &str, kind: &str, config: Value) -> Spec {
    let mut spec = Spec::new(name.parse().expect("names have been checked"), kind);
    if let Value::Object(config) = config {
        spec.config = config.into_iter().filter(|(_, value)| !value.is_null()).collect();
    }
    spec
}

/// The base of a provider's APIs, and the URL of its chat completions if that lies elsewhere.
fn model_urls(url: &Url) -> (String, Option<String>) {
    let (path, mut base) = (url.path().trim_end_matches('/'), url.clone());
    let usual = path.strip_suffix("/chat/completions").or(path.ends_with("/v1").then_some(path));
    base.set_path(if path.is_empty() { "/v1" } else { usual.unwrap_or(path) });
    (base.into(), (usual.is_none() && !path.is_empty()).then(|| url.to_string()))
}

/// Each endpoint has its own token, so that one provider is never sent another's.
fn model_token(index: usize) -> Option<String> {
    let numbered = token(&format!("AGENT_INTELLIGENCE_TOKEN_{}", index + 1));
    let first = || token("AGENT_INTELLIGENCE_TOKEN").or_else(|| token("INTELLIGENCE_TOKEN"));
    if index == 0 { first().or(numbered) } else { numbered }
}

/// A reference to the variable `name`, or else to the file that `{name}_FILE` names.
fn token(name: &str) -> Option<String> {
    let in_file = || Some(format!("{{{{secret-file:{}}}}}", variable(&format!("{name}_FILE"))?));
    variable(name).map(|_| format!("{{{{secret:{name}}}}}")).or_else(in_file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_url_is_a_base_or_exact() {
        for (given, base, exact) in [
            ("https://h", "https://h/v1", false),
            ("https://h/api/v1/", "https://h/api/v1", false),
            ("https://h/d/chat/completions?v=1", "https://h/d?v=1", false),
            ("https://h/infer", "https://h/infer", true),
        ] {
            let expected = (base.to_owned(), exact.then(|| given.to_owned()));
            assert_eq!(model_urls(&given.parse().unwrap()), expected);
        }
    }
}
