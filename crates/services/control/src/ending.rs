//! How a run ended, and the exit code that says so.

use pillion_bus::is_cancellation;
use pillion_wire::{Code, Error};
use serde_json::Value;

use crate::settings::is_server_bridge;

/// The contract's word for why a run stopped, with its exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ending {
    /// One of [`Self::STATUSES`].
    pub status: &'static str,
    /// The exit code, before `--budget-exit-code` is applied.
    pub code: u8,
    /// Whether there is a part of an answer that is worth reading.
    pub partial: bool,
}

impl Ending {
    /// Every status, and the label that metrics keep for later ones.
    pub const STATUSES: &[&str] = &[
        "completed",
        "refused",
        "exhausted_steps",
        "exhausted_tokens",
        "deadline",
        "stalled",
        "loop_detected",
        "cancelled",
        "crashed",
        "other",
    ];

    /// With an answer.
    pub const COMPLETED: Self = Self::new("completed", 0);
    /// Cancelled by an operator.
    pub const CANCELLED: Self = Self::new("cancelled", 1);
    /// Cut short, or never begun, because of a drain.
    pub const DRAINED: Self = Self::new("cancelled", 0);
    /// Cut short by a second signal.
    pub const FORCED: Self = Self::new("cancelled", 143);
    /// Failed for a reason that has no code of its own.
    pub const CRASHED: Self = Self::new("crashed", 1);
    /// An MCP server cannot be used.
    pub const SERVER_DOWN: Self = Self::new("crashed", 6);
    pub(crate) const OUT_OF_TOKENS: Self = Self::new("exhausted_tokens", 7);

    const fn new(status: &'static str, code: u8) -> Self {
        Self { status, code, partial: false }
    }

    /// What it means that the node did not start, for the reason `why`.
    pub fn of_start(why: &str) -> Self {
        let names_server = why.strip_prefix("bridge ").is_some_and(is_server_bridge);
        if names_server { Self::SERVER_DOWN } else { Self::CRASHED }
    }

    /// What an agent's error means. `spent` says that the lifetime budget now refuses model calls.
    pub(crate) fn of(error: &Error, spent: bool) -> Self {
        let partial = partial(error).is_some();
        match cause(error, "outcome") {
            _ if is_cancellation(error) => Self::CANCELLED,
            Some("refused") => Self::new("refused", 5),
            Some("truncated") => Self { partial, ..Self::new("completed", 3) },
            Some("stalled") => Self { partial, ..Self::new("stalled", 3) },
            Some("loop_detected") => Self { partial, ..Self::new("loop_detected", 3) },
            Some("exhausted_steps") => Self::new("exhausted_steps", 7),
            Some("exhausted_tokens") => Self::OUT_OF_TOKENS,
            Some("model_failed") | None if spent => Self::OUT_OF_TOKENS,
            Some("model_failed") => Self::new("crashed", 4),
            Some("no_tools") => Self::SERVER_DOWN,
            _ if error.code == Code::AgentTimeout => Self::new("deadline", 7),
            _ => Self::CRASHED,
        }
    }

    /// The exit code, where `budget_code` stands in for 3 and 7.
    pub fn exit_code(self, budget_code: Option<u8>) -> u8 {
        // A long-lived agent that has spent its lifetime budget ends with 0 by default.
        let is_budget = matches!(self.code, 3 | 7) || self.status == Self::OUT_OF_TOKENS.status;
        budget_code.filter(|_| is_budget).unwrap_or(self.code)
    }
}

/// What the model last said in a run that failed.
pub fn partial(error: &Error) -> Option<&str> {
    cause(error, "partial")
}

fn cause<'a>(error: &'a Error, key: &str) -> Option<&'a str> {
    error.cause.as_ref()?.get(key).and_then(Value::as_str)
}
