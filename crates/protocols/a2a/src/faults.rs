//! A2A's JSON-RPC errors.

use pillion_edge::rpc::Fault;
use serde_json::json;

pub const NOT_FOUND: i64 = -32001;
pub const NOT_CANCELABLE: i64 = -32002;
pub const NO_PUSH: i64 = -32003;
pub const UNSUPPORTED: i64 = -32004;
pub const CONTENT_TYPE: i64 = -32005;
pub const VERSION: i64 = -32009;

pub fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(Fault::INVALID_PARAMS, message)
}

pub fn internal(cause: impl ToString) -> Fault {
    Fault::new(Fault::INTERNAL, cause.to_string())
}

/// Adds the `ErrorInfo` by which 1.0 names an error.
pub fn named(fault: Fault) -> Fault {
    let reason = match fault.code {
        NOT_FOUND => "TASK_NOT_FOUND",
        NOT_CANCELABLE => "TASK_NOT_CANCELABLE",
        NO_PUSH => "PUSH_NOTIFICATION_NOT_SUPPORTED",
        UNSUPPORTED => "UNSUPPORTED_OPERATION",
        CONTENT_TYPE => "CONTENT_TYPE_NOT_SUPPORTED",
        VERSION => "VERSION_NOT_SUPPORTED",
        _ => return fault,
    };
    let kind = "type.googleapis.com/google.rpc.ErrorInfo";
    fault.with_data(json!([{"@type": kind, "reason": reason, "domain": "a2a-protocol.org"}]))
}
