//! What travels on Pillion's bus: the `acp/1.0` envelope, its payload, checked names, error codes
//! and W3C trace context. Nothing here does I/O.

mod alias;
mod clock;
mod envelope;
mod error;
mod metadata;
mod name;
mod payload;
mod schema;
mod text;
mod trace;

pub use alias::alias;
pub use clock::ordered_id;
pub use envelope::{Envelope, event_type};
pub use error::{Code, Error};
pub use metadata::Metadata;
pub use name::{Name, Pattern, RunId, Tenant};
pub use payload::Payload;
pub use schema::Rfc3339;
pub use text::Text;
pub use trace::TraceParent;

pub use jiff::Timestamp;
pub use uuid::Uuid;
