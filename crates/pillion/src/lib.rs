//! Pillion rides behind any AI agent. It connects the agent to tools, models and other agents, and
//! records each run.
//!
//! A [`Bus`] alone carries calls, streams and events. A [`Node`] adds bridges, the record and the
//! HTTP doors, from a [`Config`].
//!
//! | For | See |
//! |---|---|
//! | calls and streams | [`Bus`], [`Target`], [`Call`], [`Request`], [`Frames`], [`middleware`] |
//! | what travels | [`Envelope`], [`Payload`], [`Error`] |
//! | events | [`Topic`], and for durable ones [`Group`] |
//! | pausing and draining | [`Gate`] |
//! | a bridge of your own | [`bridge`] |
//! | the record | [`journal`], and [`Collector`] for what Pillion cannot see |
//!
//! What these pages show is the API. The crates `pillion-*` are its parts, and may change in any
//! release.
//!
//! ```
//! use pillion::{Config, Node};
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::parse("inline", "bridges: [{name: echo, type: echo}]")?;
//! let node = Node::builder(config).start().await?;
//!
//! let reply = node.bus().invoke("echo", json!({"text": "hello"})).await?;
//! assert_eq!(reply.payload.as_str(), r#"{"text":"hello"}"#);
//! node.shutdown().await?;
//! # Ok(()) }
//! ```

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod program;

mod config;
mod managed;
mod node;
mod run;

#[doc(hidden)]
pub use config::Age;
pub use config::{Config, TlsFiles};
pub use node::{Node, NodeBuilder, NodeError};
pub use pillion_bus::{
    Builder, Bus, Call, CallInfo, Delivery, Events, Frames, Gate, GateStatus, Group, GroupStatus,
    Kind, Letter, LiveRun, NatsSettings, NatsTls, Registration, Replay, Reply, Request, Retention,
    Start, Stored, Target, Topic, middleware,
};
pub use pillion_eval::target::Collector;
pub use pillion_wire::{
    Code, Envelope, Error, Metadata, Name, Pattern, Payload, RunId, Tenant, Text, Timestamp, Uuid,
    event_type,
};

/// Bridges put something outside the bus on it. Give a type of your own to
/// [`NodeBuilder::bridge_type`], or run it on a bus alone with a [`Registry`](bridge::Registry) and
/// a [`Runner`](bridge::Runner).
pub mod bridge {
    pub use pillion_bus::bridge::{
        Bridge, Built, ConfigError, Context, Health, Registry, Report, Runner, Spec,
    };
}

/// The record: read its runs and events, and add events of your own.
pub mod journal {
    pub use pillion_journal::{
        Actor, Context, Error, Event, EventPage, EventQuery, Evidence, Exchange, IngestResult,
        IngestStatus, Ingested, Journal, Provenance, Run, RunDetail, RunPage, RunQuery, RunStatus,
        Scope, Source, Step, StepKind, StepStatus, Tokens, Unobserved, UnobservedKind,
    };
}

/// What an agent tells a [`Collector`], and the evidence of a run.
pub mod target {
    pub use pillion_eval::target::{Format, ReportError, RunEvidence};
}

/// The document in which evaluators are shown what a run did.
pub mod evidence {
    pub use pillion_eval::evidence::{Body, Channel, Event, Evidence, Role, Tier};
}

/// Runs the example of the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/bus.md")]
struct Manual;
