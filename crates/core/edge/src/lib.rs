//! What Pillion's doors and bridges share.

pub mod client;
pub mod process;
pub mod sse;
