//! How the protocol writes replies and errors.

use std::fmt::Display;

use http::StatusCode;
use pillion_edge::server::{IntoResponse, Json, Response};
use pillion_edge::{Dialect, Failure};
use pillion_wire::{Code, Error};
use serde::Serialize;
use serde_json::{Value, json};

pub const DIALECT: Dialect = Dialect {
    error_body: |error| json!({"error": described(error)}),
    too_large: StatusCode::PAYLOAD_TOO_LARGE,
    headers: &[
        ("content-type", "application/json; charset=utf-8"),
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
    ],
    ..Dialect::BUS
};

/// A path that is no route may have been meant for any door, so the body is the bus's as well.
pub const UNKNOWN_ROUTES: Dialect = Dialect {
    error_body: |error| {
        let mut body = json!(error);
        body["error"] = described(error);
        body
    },
    ..DIALECT
};

pub fn json(body: &impl Serialize) -> Response {
    DIALECT.with_headers(Json(body).into_response())
}

/// A failure under one of the protocol's codes.
pub fn refusal(status: StatusCode, code: &str, message: impl Into<String>) -> Failure {
    Failure { status, error: Error::new(Code::Other(code.into()), message) }
}

pub fn internal(why: impl Display) -> Failure {
    tracing::error!("the Target cannot use the journal: {why}");
    refusal(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", "the record cannot be used")
}

fn described(error: &Error) -> Value {
    let code = match &error.code {
        Code::Other(code) => code,
        Code::AuthFailure => "unauthorized",
        Code::NoHandler => "not_found",
        Code::InvalidRequest => "invalid_request_schema",
        _ => "internal_error",
    };
    json!({"code": code, "message": error.message})
}
