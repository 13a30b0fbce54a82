//! Evaluates an agent on the evidence of what it did, and not only on what it said.
//!
//! An [`Evaluator`] runs a [`Suite`] against an [`Agent`], and gives a [`Report`]. The other side,
//! an agent served for evaluation, is in [`target`].

pub mod compare;
pub mod contract;
pub mod evidence;
pub mod replay;
pub mod routes;
pub mod suite;
pub mod target;

mod agent;
mod check;
mod connector;
mod evaluator;
mod history;
mod invocation;
mod judge;
mod ledger;
mod report;
mod state;

pub use agent::{Agent, BusAgent, Observation, Trial};
pub use check::{Check, Finding, Outcome};
pub use connector::Connector;
pub use evaluator::Evaluator;
pub use judge::Judge;
pub use ledger::Ledger;
pub use report::Report;
pub use state::Controller;
pub use suite::{Case, Suite};
