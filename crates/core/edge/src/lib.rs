//! What Pillion's doors and bridges share.

pub mod aauth;
pub mod agent;
pub mod auth;
pub mod client;
pub mod context;
pub mod document;
pub mod process;
pub mod rpc;
pub mod secrets;
pub mod server;
pub mod settings;
pub mod sse;

mod failure;
mod pem;

pub use failure::{Dialect, Failure, SetupError};
