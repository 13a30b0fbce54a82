//! What an operator can read of any node, managed or not.

use std::time::Instant;

use futures_util::future::BoxFuture;
use http::StatusCode;
use pillion_bus::{Gate, LiveRun};
use pillion_edge::rpc::{self, Methods};
use pillion_edge::server::{self, Response};
use pillion_wire::{Payload, Timestamp};
use serde_json::{Value, json};

use super::{millis, require_operator};

const STATUS: &str = "agent://status";
const INVENTORY: &str = "agent://inventory";

/// Serves `agent://status` and `agent://inventory` on a port that has no MCP server, as that of
/// `pillion run`.
pub struct Status {
    gate: Gate,
    mode: &'static str,
    started: Instant,
}

impl Status {
    /// `mode` is the command that runs the node.
    pub fn new(gate: Gate, mode: &'static str) -> Self {
        Self { gate, mode, started: Instant::now() }
    }

    fn read(&self, uri: &str) -> Value {
        let mut body = match uri {
            INVENTORY => inventory(&self.gate),
            _ => json!({
                "version": env!("CARGO_PKG_VERSION"),
                "pid": std::process::id(),
                "uptime_ms": millis(self.started.elapsed()),
                "inflight_spawns": self.gate.open_runs(),
            }),
        };
        body["mode"] = self.mode.into();
        let text = body.to_string();
        json!({"contents": [{"uri": uri, "mimeType": "application/json", "text": text}]})
    }
}

impl Methods for Status {
    fn serves(&self, call: &rpc::Request) -> bool {
        uri(call).is_some()
    }

    fn answer<'a>(
        &'a self,
        call: rpc::Request,
        http: &'a server::Request,
    ) -> BoxFuture<'a, Response> {
        let read = |()| Payload::from(self.read(uri(&call).unwrap_or(STATUS)));
        let outcome = require_operator(&call, http).map(read);
        Box::pin(std::future::ready(rpc::whole(StatusCode::OK, &call.id, &outcome)))
    }
}

/// What the gate knows of the body of `agent://inventory`. A run's id is its handle.
pub fn inventory(gate: &Gate) -> Value {
    let (status, runs, now) = (gate.status(), gate.runs(), Timestamp::now());
    let ago = |at: Timestamp| (now.as_millisecond() - at.as_millisecond()).max(0);
    let node = |run: &LiveRun| {
        json!({
            "handle": run.id,
            "kind": "run",
            "target": run.target,
            "depth": run.depth,
            "status": if run.cancelled { "cancelled" } else { "running" },
            "paused": status.paused,
            "calls": run.calls,
            "held_calls": run.held,
            "started_at": run.started,
            "last_event_ms": run.last_call.map(ago),
        })
    };
    let depth = runs.iter().map(|run| run.depth).max().unwrap_or(0);
    json!({
        "draining": status.draining,
        "paused": status.paused,
        "ready": status.ready(),
        "totals": {"active": runs.len(), "depth": depth},
        "nodes": runs.iter().map(node).collect::<Value>(),
    })
}

fn uri(call: &rpc::Request) -> Option<&'static str> {
    if call.method != "resources/read" {
        return None;
    }
    let params: Value = call.params.decode().ok()?;
    [STATUS, INVENTORY].into_iter().find(|uri| params["uri"] == *uri)
}
