//! JSON-RPC over HTTP, where several protocols share one endpoint.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use pillion_wire::{Error, Payload};
use serde_json::{Value, json};

use super::{Fault, Request, response};
use crate::server::{self, IntoResponse, Response};
use crate::{Dialect, sse};

/// How a JSON-RPC route writes a refusal: as a JSON-RPC error.
pub const DIALECT: Dialect =
    Dialect { error_body, too_large: StatusCode::PAYLOAD_TOO_LARGE, ..Dialect::BUS };

/// The methods of one protocol.
pub trait Methods: Send + Sync + 'static {
    /// Whether `call` is this protocol's to answer.
    fn serves(&self, call: &Request) -> bool;

    /// Answers a call that it serves. The body of `http` has been read.
    fn answer<'a>(&'a self, call: Request, http: &'a server::Request) -> BoxFuture<'a, Response>;
}

/// The protocols on one endpoint. A call goes to the first that serves it.
#[derive(Clone, Default)]
pub struct Dispatcher(Arc<Vec<Arc<dyn Methods>>>);

impl Dispatcher {
    /// Adds a protocol.
    #[must_use]
    pub fn with(mut self, methods: impl Methods) -> Self {
        Arc::make_mut(&mut self.0).push(Arc::new(methods));
        self
    }

    /// The protocol that answers `call`.
    pub fn find(&self, call: &Request) -> Option<&dyn Methods> {
        self.0.iter().map(|methods| &**methods).find(|methods| methods.serves(call))
    }
}

/// The answer to the request `id`, as plain JSON.
pub fn whole(status: StatusCode, id: &Payload, outcome: &Result<Payload, Fault>) -> Response {
    let json = const { HeaderValue::from_static("application/json") };
    (status, [(CONTENT_TYPE, json)], server::Body::from(response(id, outcome))).into_response()
}

/// Written messages as an event stream, one event each.
pub fn events(messages: impl Stream<Item = Vec<u8>> + Send + 'static) -> Response {
    sse::respond(messages.boxed(), |message, out| {
        out.extend_from_slice(b"data: ");
        out.extend_from_slice(message);
        out.extend_from_slice(b"\n\n");
    })
}

fn error_body(error: &Error) -> Value {
    let fault = Fault::new(Fault::INVALID_REQUEST, &error.message);
    json!({"jsonrpc": "2.0", "id": null, "error": fault.with_data(json!({"code": error.code}))})
}
