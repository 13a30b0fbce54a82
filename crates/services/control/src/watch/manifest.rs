//! The manifest: what this process can do, with no endpoint and no secret in it.

use serde_json::{Value, json};

use super::events::Events;
use crate::{CONTRACT, Monitor, VERSION, millis, variable, verbs};

impl Monitor {
    /// The manifest under the settings in force.
    pub fn manifest(&self) -> Value {
        let settings = self.settings();
        let (flags, listener) = (&settings.flags, settings.listener);
        let management = listener.map(|at| url(at.address, at.mutual_tls));
        let mut manifest = common(&self.events, management.as_deref(), true);
        let mut limits = json!({
            "deadline_ms": millis(settings.deadline),
            "drain_timeout_ms": millis(flags.drain_timeout),
        });
        // The user's own agent takes its steps out of our sight.
        if !self.is_sidecar {
            let steps = json!({
                "max_steps": settings.max_steps,
                "max_tokens": settings.max_tokens,
                "max_depth": settings.max_depth,
            });
            extend(&mut limits, steps);
            manifest["intelligence_summary"] = json!({"toolmode": "native"});
        }
        let own = json!({
            "mode": settings.mode,
            "model": settings.model,
            "intelligence": {
                "transport": settings.endpoints.first().map(|url| url.scheme()),
                "endpoints": settings.endpoints.len(),
                "healthy": self.model_is_up().map_or("unknown".into(), Value::from),
            },
            "mcp_servers": settings.servers_outline(),
            "a2a_peers": settings.peers_outline(),
            "exec_enabled": false,
            "allow_trifecta": flags.allow_trifecta,
            "limits": limits,
            "pillion": {"sidecar": self.is_sidecar},
        });
        extend(&mut manifest, own);
        let surfaces = json!({
            "metrics": flags.metrics_addr.map_or(false.into(), |at| Value::from(at.to_string())),
            "metrics_schema": "1.1",
            "report_schema": "1.0",
            "exit_codes": "1.0",
            "intelligence": listener.is_some() && !settings.endpoints.is_empty(),
            "config_effective": listener.is_some(),
            "config_validate": true,
            "config_schema": true,
            "hot_reload": true,
            "cluster": true,
            "shard": (settings.shard.count > 1).then(|| settings.shard.to_string()),
            "standby": false,
        });
        extend(&mut manifest["surfaces"], surfaces);
        if let Some(provider) = &flags.aauth_provider {
            let agent = self.state.lock().aauth_agent.clone();
            manifest["surfaces"]["aauth"] =
                json!({"draft": true, "provider": provider, "agent": agent});
        }
        manifest
    }
}

/// The URL of a bound address.
pub fn url(address: std::net::SocketAddr, tls: bool) -> String {
    format!("{}://{address}", if tls { "https" } else { "http" })
}

/// The manifest of a node that is not managed, and the start of any other.
pub(super) fn common(events: &Events, management: Option<&str>, has_agent: bool) -> Value {
    let methods = [
        "SendMessage",
        "GetTask",
        "CancelTask",
        "ListTasks",
        "SendStreamingMessage",
        "SubscribeToTask",
    ];
    let a2a = json!({"version": "1.0", "streaming": true, "methods": methods});
    json!({
        "contract_version": CONTRACT,
        "agent_version": VERSION,
        "build_features": [],
        "identity": identity(events),
        "mode": "serve",
        "intelligence": {"transport": null, "endpoints": 0, "healthy": "unknown"},
        "surfaces": {
            "management": management.map_or(false.into(), Value::from),
            "operator_tools": verbs::NAMES,
            "a2a": if has_agent { a2a } else { false.into() },
            "events": management.is_some(),
            "events_schema": "1.0",
        },
    })
}

pub(super) fn identity(events: &Events) -> Value {
    json!({
        "run_id": events.run_id,
        "instance": variable("AGENT_POD_NAME"),
        "uid": variable("AGENT_POD_UID"),
        "namespace": variable("AGENT_POD_NAMESPACE"),
        "node": variable("AGENT_NODE_NAME"),
    })
}

pub(super) fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}
