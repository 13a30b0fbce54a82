//! How a run of the user's own agent ends. Most services turn a model's failure into a plain error,
//! and its refusal into an answer, so the run's last model call is taken into account.

use std::collections::HashMap;

use parking_lot::Mutex;
use pillion_bus::middleware::Next;
use pillion_bus::{Call, Reply};
use pillion_chat::assemble::Completion;
use pillion_edge::agent;
use pillion_wire::{Code, Error, RunId};

use crate::Monitor;

/// For each open run, what went wrong in its latest model call.
#[derive(Default)]
pub(crate) struct Setbacks(Mutex<HashMap<RunId, Option<Setback>>>);

enum Setback {
    Failed(Error),
    /// With the model's words.
    Refused(String),
}

/// Has a run's model calls noted until it is dropped.
struct Open<'a>(&'a Setbacks, RunId);

impl Setbacks {
    /// Takes note of the latest reply of a model in `run`. One that was `left` has not failed.
    pub fn note(&self, run: &RunId, said: &Completion, left: bool) {
        if let Some(latest) = self.0.lock().get_mut(run) {
            *latest = match &said.failure {
                _ if said.is_refusal() => Some(Setback::Refused(said.text.clone())),
                failure => failure.clone().filter(|_| !left).map(Setback::Failed),
            };
        }
    }

    fn open(&self, run: &RunId) -> Open<'_> {
        self.0.lock().insert(run.clone(), None);
        Open(self, run.clone())
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Monitor {
    /// Runs the user's agent within the deadline.
    pub(super) async fn run_own(&self, call: Call, next: Next) -> Result<Reply, Error> {
        let (open, deadline) = (self.setbacks.open(&call.info().run), self.settings().deadline);
        let reply = tokio::time::timeout(deadline, next.run(call)).await;
        let reply = reply.map_err(|_| Error::timeout(format!("no answer within {deadline:?}")))?;
        let setback = self.setbacks.0.lock().get_mut(&open.1).and_then(Option::take);
        match setback {
            Some(setback) if setback.explains(&reply) => Err(setback.into_error()),
            _ => reply,
        }
    }
}

impl Setback {
    /// An answer in the agent's own words stands, and so does an error that says how the run ended.
    fn explains(&self, reply: &Result<Reply, Error>) -> bool {
        let words = if let Self::Refused(words) = self { words.trim() } else { "" };
        match reply {
            Ok(reply) => {
                agent::text(reply.payload()).is_ok_and(|text| words.starts_with(text.trim()))
            }
            Err(error) => {
                let has_outcome = error.cause.as_ref().is_some_and(|it| it.contains_key("outcome"));
                !has_outcome && error.code != Code::AgentTimeout
            }
        }
    }

    fn into_error(self) -> Error {
        match self {
            // The agent may have called tools before, so trying again could repeat them.
            Self::Failed(error) => {
                Error::unavailable(format!("the model failed: {}", error.message))
                    .with_cause("outcome", "model_failed")
            }
            Self::Refused(words) => Error::unavailable(format!("the model declined: {words:.500}"))
                .with_cause("outcome", "refused"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_model_left_the_agent_with_is_put_down_to_it() {
        let (refused, failed) =
            (Setback::Refused("I cannot.".into()), Setback::Failed(Error::unavailable("down")));
        let said = |text| Ok(json!({"text": text}).into());
        for (reply, explained) in [
            (said(""), [true, true]),
            (said("I cannot.\n"), [true, false]),
            (said("Here is what the cache has."), [false, false]),
            (Err(Error::unavailable("500")), [true, true]),
            (Err(Error::timeout("late")), [false, false]),
            (Err(Error::unavailable("no").with_cause("outcome", "cancelled")), [false, false]),
        ] {
            assert_eq!([refused.explains(&reply), failed.explains(&reply)], explained, "{reply:?}");
        }
    }

    #[test]
    fn a_run_is_not_to_be_tried_again_because_its_model_call_may_be() {
        let overloaded = Error::unavailable("overloaded").retryable(true);
        assert!(!Setback::Failed(overloaded).into_error().retryable);
    }
}
