//! Managed agents, in what the conformance suite leaves open.

mod bounded;
mod lasting;
mod rig;
