//! The Agent Control Contract: managed agents, the operator verbs, and a conformance suite.

pub mod certs;
pub mod ctl;
pub mod verbs;
