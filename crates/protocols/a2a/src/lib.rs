//! A2A for Pillion's bus: a [`Door`] that serves a node's agent, and [`A2aPeer`], a bridge that puts
//! a remote agent on the bus. Both speak A2A 1.0, A2A 0.3 and the Agent Control Contract's dialect.
//!
//! Each message of a task is one call of the agent, and a task is read back from those calls.

mod dialect;
mod door;
mod faults;
mod peer;
mod tasks;
mod turn;
mod types;

pub use door::{Door, Settings};
pub use peer::A2aPeer;
