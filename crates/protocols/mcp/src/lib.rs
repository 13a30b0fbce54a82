//! The Model Context Protocol on Pillion's bus, in its stateless revision and in those with a
//! handshake.
//!
//! - [`McpTool`], the `mcp_tool` bridge, puts a server's tools on the bus.
//! - [`Subscriber`] follows a server's resources.
//! - [`Server`] offers the bus's tools and agents, and [`Resources`], to MCP clients.
//! - [`sample`] is a small server to try both with.
//!
//! The JSON-RPC layer, [`rpc`], is our own and not an MCP library's. Pillion stands between two
//! peers, so it must pass on arguments and results as the bytes they came in, fields of later
//! revisions included, where a library parses them into its types and writes them again. It also
//! has to share one endpoint with other JSON-RPC methods, and keep no state for a session.

pub mod sample;

mod bridge;
mod client;
mod lines;
mod protocol;
mod result;
mod server;

pub use bridge::{McpTool, Reading, Subscriber};
pub use result::{Origin, from_bus, to_bus};
pub use server::{Offer, Resources, Server};

/// The most bytes in one message from a server, or from a client on stdin.
pub const MAX_MESSAGE: usize = 32 << 20;

/// The start of a peer's text, fit for a message or a log. Secrets go first, so that none is cut
/// in half and missed.
fn excerpt(text: &str) -> String {
    pillion_journal::redact::text(text).chars().take(500).collect()
}
