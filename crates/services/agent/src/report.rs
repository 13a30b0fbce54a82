//! How a task ended.

use pillion_wire::Error;
use serde::Serialize;

use crate::Budget;

/// The end of one task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Why the loop stopped.
    pub outcome: Outcome,
    /// The answer. If there is none, the last thing that the model said, which may be empty.
    pub text: String,
    /// What it cost.
    pub usage: Usage,
}

/// Why the loop stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The model answered.
    Completed,
    /// The model, or its provider's filter, declined.
    Refused,
    /// The answer was cut off at the model's own limit.
    Truncated,
    /// [`Budget::steps`] is spent.
    ExhaustedSteps,
    /// [`Budget::tokens`] is spent.
    ExhaustedTokens,
    /// [`Budget::time`] is spent.
    Deadline,
    /// [`Budget::futile_steps`] is spent on calls that failed, or the model did nothing at all.
    Stalled,
    /// [`Budget::futile_steps`] is spent on the same calls with the same results.
    LoopDetected,
    /// The model could not be asked, or failed.
    ModelFailed(Error),
    /// The agent should have tools, and none of them is being served.
    NoTools,
}

/// What a task cost. Tokens are as the provider reported them, and never estimated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Replies of the model.
    pub steps: u32,
    /// Calls of tools and other agents that the model asked for.
    pub tool_calls: u32,
    /// Tokens of all prompts.
    pub input_tokens: u64,
    /// Tokens of all replies.
    pub output_tokens: u64,
}

impl Outcome {
    /// The outcome as an error's `cause.outcome` gives it.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Refused => "refused",
            Self::Truncated => "truncated",
            Self::ExhaustedSteps => "exhausted_steps",
            Self::ExhaustedTokens => "exhausted_tokens",
            Self::Deadline => "deadline",
            Self::Stalled => "stalled",
            Self::LoopDetected => "loop_detected",
            Self::ModelFailed(_) => "model_failed",
            Self::NoTools => "no_tools",
        }
    }
}

impl Report {
    /// The answer, or an error whose `cause` has the `outcome`, the `usage` and any `partial` text.
    pub fn into_answer(self, budget: &Budget) -> Result<String, Error> {
        let spent = |what: String| Error::unavailable(format!("no answer within {what}"));
        let error = match &self.outcome {
            Outcome::Completed => return Ok(self.text),
            Outcome::Refused => {
                Error::unavailable(format!("the model declined: {:.500}", self.text))
            }
            Outcome::Truncated => Error::unavailable("the model's answer was cut off at its limit"),
            Outcome::ExhaustedSteps => spent(format!("{} steps (`max_steps`)", budget.steps)),
            Outcome::ExhaustedTokens => spent(format!("{} tokens (`max_tokens`)", budget.tokens)),
            Outcome::Deadline => {
                Error::timeout(format!("no answer within {:?} (`timeout`)", budget.time))
            }
            Outcome::Stalled => Error::unavailable("the model makes no progress"),
            Outcome::LoopDetected => {
                Error::unavailable("the model repeats the same calls, with the same results")
            }
            // The provider's code would blame the agent's caller for a key or a request of ours.
            Outcome::ModelFailed(error) => {
                let failed = Error::unavailable(format!("the model failed: {}", error.message));
                // A retry begins the task anew, and would run its tools a second time.
                let retryable = error.retryable && self.usage.tool_calls == 0;
                failed.retryable(retryable).with_cause("code", error.code.as_str())
            }
            Outcome::NoTools => {
                Error::unavailable("nothing that this node serves matches `tools`").retryable(true)
            }
        };
        let error = error.with_cause("outcome", self.outcome.as_str());
        let error = error.with_cause("usage", serde_json::json!(self.usage));
        Err(if self.text.is_empty() { error } else { error.with_cause("partial", self.text) })
    }
}
