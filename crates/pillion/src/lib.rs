//! Pillion rides behind any AI agent. It connects the agent to tools, models and other agents, and
//! records each run.
//!
//! A [`Bus`] alone carries calls, streams and events. A [`Node`] adds bridges, the record and the
//! HTTP doors, from a [`Config`].
//!
//! ```
//! use pillion::{Config, Node};
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::parse("inline", "bridges: [{name: echo, type: echo}]")?;
//! let node = Node::builder(config).start().await?;
//!
//! let reply = node.bus().invoke("echo", json!({"text": "hello"})).await?;
//! assert_eq!(reply.payload.as_str(), r#"{"text":"hello"}"#);
//! node.shutdown().await?;
//! # Ok(()) }
//! ```

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod program;

mod bridges;
mod config;
mod doors;
mod managed;
mod node;
mod run;

pub use config::{Config, TlsFiles};
pub use node::upkeep::Age;
pub use node::{Node, NodeBuilder, NodeError};
pub use pillion_bus::*;
pub use pillion_eval as eval;
pub use pillion_eval::target::Collector;
pub use pillion_eval::{evidence, target};
pub use pillion_experience as experience;
pub use pillion_journal as journal;
pub use pillion_wire::*;

/// Runs the example of the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/bus.md")]
struct Manual;
