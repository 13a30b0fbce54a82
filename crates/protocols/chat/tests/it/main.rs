//! Models on the bus, through the crate's public API.

mod assemble;
mod client;
