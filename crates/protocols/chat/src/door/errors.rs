//! Pillion's own errors, written as each provider writes its own, so that its clients read them.

use http::StatusCode;
use pillion_wire::{Code, Error};
use serde_json::{Value, json};

use crate::call::Dialect;

pub fn shape(dialect: Dialect) -> pillion_edge::Dialect {
    let error_body = match dialect {
        Dialect::OpenAi => openai,
        Dialect::Anthropic => anthropic,
    };
    pillion_edge::Dialect {
        error_body,
        too_large: StatusCode::PAYLOAD_TOO_LARGE,
        ..pillion_edge::Dialect::BUS
    }
}

fn openai(error: &Error) -> Value {
    let kind = kind(error);
    json!({"error": {"message": error.message, "type": kind, "param": null, "code": error.code}})
}

fn anthropic(error: &Error) -> Value {
    json!({"type": "error", "error": {"type": kind(error), "message": error.message}})
}

fn kind(error: &Error) -> &'static str {
    match error.code {
        Code::InvalidRequest => "invalid_request_error",
        Code::AuthFailure => "authentication_error",
        Code::NoHandler => "not_found_error",
        Code::BackpressureDrop => "rate_limit_error",
        Code::AgentTimeout => "timeout_error",
        _ => "api_error",
    }
}
