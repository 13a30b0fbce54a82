//! The bridge types that a config can use.

use pillion_bus::bridge::{Bridge, ConfigError, Context, Registry, Spec};
use pillion_bus::{Call, Target};
use pillion_wire::Error;
use serde::Deserialize;

pub fn built_in() -> Registry {
    let mut registry = Registry::default();
    registry.register("echo", Echo::new);
    registry.register(pillion_mcp::McpTool::TYPE, pillion_mcp::McpTool::new);
    pillion_chat::bridge::register(&mut registry);
    registry.register(pillion_agent::AgentBridge::TYPE, pillion_agent::AgentBridge::new);
    registry.register(pillion_http::HttpAgent::TYPE, pillion_http::HttpAgent::new);
    registry.register(pillion_a2a::A2aPeer::TYPE, pillion_a2a::A2aPeer::new);
    registry.register(pillion_matrix::MatrixEvent::TYPE, pillion_matrix::MatrixEvent::new);
    registry.register(pillion_process::CommandAgent::TYPE, pillion_process::CommandAgent::new);
    registry
}

/// An agent that returns its payload, for smoke tests.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Echo {}

impl Echo {
    fn new(spec: &Spec) -> Result<Self, ConfigError> {
        spec.mappings::<pillion_edge::settings::Mappings>()?;
        spec.config()
    }
}

impl Bridge for Echo {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let target = Target::agent(&**context.name())?.description("Returns its payload.");
        context.serve(target, |call: Call| std::future::ready(Ok(call.payload().clone()))).await
    }
}
