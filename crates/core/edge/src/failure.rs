use std::fmt::Display;
use std::path::Path;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{HeaderValue, WWW_AUTHENTICATE};
use pillion_wire::{Code, Error};
use serde_json::{Value, json};

use crate::secrets::scrubbed;

/// A request that is refused or has failed. The route's [`Dialect`] decides how it is written.
#[derive(Debug)]
pub struct Failure {
    /// The status of the response.
    pub status: StatusCode,
    /// What went wrong.
    pub error: Error,
}

impl Failure {
    /// A failure whose code follows from its status.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let code = match status.as_u16() {
            401 | 403 => Code::AuthFailure,
            404 => Code::NoHandler,
            400..500 => Code::InvalidRequest,
            _ => Code::AgentUnavailable,
        };
        Self { status, error: Error::new(code, message) }
    }

    /// 400: the request cannot be read.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// 403: the caller is known, and may not do this.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    /// 404: there is no such thing.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// 422: the body can be read, and holds a wrong value.
    pub fn unprocessable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = StatusCode::from_u16(error.code.http_status());
        Self { status: status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), error }
    }
}

impl From<pillion_journal::Error> for Failure {
    fn from(error: pillion_journal::Error) -> Self {
        use pillion_journal::Error::{Forbidden, Invalid, Query};
        match error {
            Invalid(message) => Self::unprocessable(message),
            Query(message) => Self::bad_request(message),
            Forbidden(message) => Self::forbidden(message),
            store => {
                let error = Error::unavailable(store.to_string()).retryable(true);
                Self { status: StatusCode::SERVICE_UNAVAILABLE, error }
            }
        }
    }
}

/// What the routes of one contract have in common.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// The body of a failure.
    pub error_body: fn(&Error) -> Value,
    /// Whether `?token=` is accepted. URLs end up in logs, so only where a contract demands it.
    pub token_in_query: bool,
    /// The status for a body over its limit.
    pub too_large: StatusCode,
    /// Headers that every failure carries.
    pub headers: &'static [(&'static str, &'static str)],
}

impl Dialect {
    /// The bus routes and Pillion's own: `{"code","message","retryable"}`.
    pub const BUS: Self = Self {
        error_body: |error| json!(error),
        token_in_query: false,
        too_large: StatusCode::BAD_REQUEST,
        headers: &[],
    };
    /// The observation routes: `{"error":"text"}`.
    pub const OBSERVATIONS: Self = Self {
        error_body: |error| json!({"error": error.message}),
        token_in_query: true,
        ..Self::BUS
    };

    /// The response for `failure`, without any known secret.
    pub fn respond(&self, Failure { status, error }: Failure) -> Response {
        let status = if status == StatusCode::PAYLOAD_TOO_LARGE { self.too_large } else { status };
        let cancelled = pillion_bus::is_cancellation(&error);
        let mut response = (status, Json((self.error_body)(&scrubbed(error)))).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if cancelled {
            // The providers' clients would send the call again, and so start a run in its place.
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        self.with_headers(response)
    }

    /// Sets the dialect's headers on `response`.
    pub fn with_headers(&self, mut response: Response) -> Response {
        for (name, value) in self.headers {
            response.headers_mut().insert(*name, HeaderValue::from_static(value));
        }
        response
    }
}

/// A setting that cannot be used. The text names the cause and never holds a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);

impl SetupError {
    pub(crate) fn file(what: &str, path: &Path, why: impl Display) -> Self {
        Self(format!("cannot use the {what} {}: {why}", path.display()))
    }
}
