//! What an operator can read on a port that has no MCP server, as that of `pillion run`.

use futures_util::future::BoxFuture;
use http::StatusCode;
use pillion_bus::Gate;
use pillion_edge::rpc::{self, Methods};
use pillion_edge::server::{self, Response};
use pillion_mcp::Resources;
use serde_json::{Value, json};

use super::require_operator;
use crate::Instance;
use crate::watch::{INVENTORY, STATUS};

/// Serves `agent://status` and `agent://inventory`.
pub struct Status(Box<dyn Resources>);

impl Status {
    /// `mode` is the command that runs the node.
    pub fn new(gate: Gate, mode: &str) -> Self {
        Self(Box::new(Instance::unlisted(mode).resources(&gate)))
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
        let outcome = require_operator(&call, http).map(|()| {
            let uri = uri(&call).unwrap_or(STATUS);
            let text = self.0.read(uri).unwrap_or_default().to_string();
            json!({"contents": [{"uri": uri, "mimeType": "application/json", "text": text}]}).into()
        });
        Box::pin(std::future::ready(rpc::whole(StatusCode::OK, &call.id, &outcome)))
    }
}

fn uri(call: &rpc::Request) -> Option<&'static str> {
    let params: Value = (call.method == "resources/read").then(|| call.params.decode())?.ok()?;
    [STATUS, INVENTORY].into_iter().find(|uri| params["uri"] == *uri)
}
