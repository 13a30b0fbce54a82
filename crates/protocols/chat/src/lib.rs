//! Language models on the bus: OpenAI's chat completions and responses, and Anthropic's messages.
//!
//! - [`call`] and [`reply`] are the convention that callers, handlers and observers of a model share.
//! - [`assemble`] folds a reply, streamed or not, into its message and usage.
//! - [`client`] asks any model target without knowing its dialect.
//! - [`derive`] reads conversations for the record, and links their calls into runs.
//! - [`bridge`] puts providers and chat backends on the bus, and [`door`] offers models over HTTP.

pub mod assemble;
pub mod bridge;
pub mod call;
pub mod client;
pub mod derive;
pub mod door;
pub mod reply;

mod body;
mod encoding;
mod upstream;

/// The most bytes of a request, and of a reply that is held whole, after decompression. Providers
/// take requests of up to 50 MB.
pub const BODY_LIMIT: usize = 64 << 20;
