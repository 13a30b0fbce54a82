//! The way out: the types of bridges that a config can use.

use pillion_bus::bridge::{Bridge, ConfigError, Context, Form, Registry, Spec};
use pillion_bus::{Call, Target};
use pillion_wire::Error;
use schemars::JsonSchema;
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
        .describe("echo", Form::of::<Echo, pillion_edge::settings::Mappings>())
        .describe(pillion_mcp::McpTool::TYPE, pillion_mcp::McpTool::FORM)
        .describe(pillion_agent::AgentBridge::TYPE, pillion_agent::AgentBridge::FORM)
        .describe(pillion_http::HttpAgent::TYPE, pillion_http::HttpAgent::FORM)
        .describe(pillion_a2a::A2aPeer::TYPE, pillion_a2a::A2aPeer::FORM)
        .describe(pillion_matrix::MatrixEvent::TYPE, pillion_matrix::MatrixEvent::FORM)
        .describe(pillion_process::CommandAgent::TYPE, pillion_process::CommandAgent::FORM);
    registry
}

/// An agent that returns its payload, for smoke tests.
#[derive(Deserialize, JsonSchema)]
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
