//! What Pillion's doors and bridges share.

pub mod auth;
pub mod client;
pub mod context;
pub mod process;
pub mod secrets;
pub mod server;
pub mod sse;

mod failure;

pub use failure::{Dialect, Failure, SetupError};
