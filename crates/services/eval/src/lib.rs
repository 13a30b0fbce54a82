//! Evaluates an agent on the evidence of what it did, and not only on what it said.

pub mod evidence;
pub mod invocation;
pub mod target;
