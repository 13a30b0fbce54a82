//! Pillion's message bus: calls, streams and events, in memory or over NATS.
//!
//! There is one handler model. A handler may send frames, and what it returns is the one terminal
//! frame; an invoke is a stream read to its end. Cancelling a call drops its handler's future.
//!
//! ```
//! use pillion_bus::{Bus, Call, Target};
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> Result<(), pillion_wire::Error> {
//! let bus = Bus::memory();
//! let echo = |call: Call| async move { Ok(call.payload().clone()) };
//! let _served = bus.serve(Target::agent("echo")?, echo).await?;
//!
//! let reply = bus.invoke("echo", json!({"text": "hello"})).await?;
//! assert_eq!(reply.payload.as_str(), r#"{"text":"hello"}"#);
//! # Ok(()) }
//! ```

pub mod bridge;
pub mod middleware;

mod builder;
mod bus;
mod call;
mod crowd;
mod events;
mod exchange;
mod gate;
mod nats;
mod observer;
mod outgoing;
mod request;
mod routes;
mod target;

pub use builder::Builder;
pub use bus::Bus;
pub use call::{Call, Reply};
pub use events::{Events, Topic};
pub use gate::{Gate, GateStatus, Intake, LiveRun, Ticket, is_cancellation};
pub use nats::durable::{Delivery, Group, GroupStatus, Letter, Replay, Start, Stored};
pub use nats::{NatsSettings, NatsTls, Retention};
pub use observer::{CallInfo, Link, Observer, Outcome, Watch};
pub use outgoing::{Frames, Outgoing};
pub use request::Request;
pub use routes::Registration;
pub use target::{Kind, Target};

pub use futures_util::future::BoxFuture;
pub use http::Extensions;
