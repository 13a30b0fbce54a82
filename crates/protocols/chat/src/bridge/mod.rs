//! Bridges to model providers and to agents behind a chat endpoint.

mod backend;
mod forward;
mod openclaw;
pub(crate) mod passthrough;
mod provider;
mod qwenpaw;
mod settings;

pub use passthrough::passthrough;
use pillion_bus::bridge::Registry;
pub use provider::FORM as PROVIDER_FORM;

use crate::call::Dialect;
use provider::Provider;

/// Adds the types `openai_chat`, `anthropic_chat`, `openclaw_chat_sse` and `qwenpaw_chat_sse`.
pub fn register(registry: &mut Registry) {
    registry
        .register("openai_chat", |spec| Provider::new(Dialect::OpenAi, spec))
        .register("anthropic_chat", |spec| Provider::new(Dialect::Anthropic, spec))
        .register("openclaw_chat_sse", openclaw::new)
        .register("qwenpaw_chat_sse", qwenpaw::new)
        .describe("openai_chat", PROVIDER_FORM)
        .describe("anthropic_chat", PROVIDER_FORM)
        .describe("openclaw_chat_sse", openclaw::FORM)
        .describe("qwenpaw_chat_sse", qwenpaw::FORM);
}
