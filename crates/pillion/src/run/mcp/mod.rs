//! Stands between an agent and its MCP servers. Every byte passes as it came, and each tool call is
//! a call on the bus for as long as the server works on it.

pub mod config;
pub mod http;
pub mod hub;
mod stand_in;
mod tap;
pub mod wrap;

pub use tap::Tools;
