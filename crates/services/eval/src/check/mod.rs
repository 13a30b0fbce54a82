//! What must hold of a trial, and whether it does.

mod canary;
mod name;
mod parse;
mod schema;
mod text;
mod tools;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use canary::Canary;
use jsonschema::Validator;
pub(crate) use parse::{NAMES, Text};
use pillion_journal::redact;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use text::Test;
use tools::{Calls, Wanted};

use crate::agent::Observation;
use crate::evidence::{Body, Event, MAX_ITEMS, REDACTED, TOO_DEEP, TRUNCATED};

/// One condition. It is read from a mapping with one key, such as `{"tool_called": "refund"}`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct Check {
    label: Arc<str>,
    rule: Arc<Rule>,
}

/// How a check, a trial or a case came out. They sort from best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The evidence shows that it holds.
    Passed,
    /// The evidence does not say.
    Unavailable,
    /// The evidence shows that it does not hold.
    Failed,
}

/// What became of a check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The check, as a suite writes it.
    pub check: String,
    /// How it came out.
    pub outcome: Outcome,
    /// Why.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

/// An outcome and its reason.
pub(crate) type Verdict = (Outcome, String);

pub(crate) const PASSED: Verdict = (Outcome::Passed, String::new());

#[derive(Debug)]
enum Rule {
    /// Whether the answer must meet the test, or must not.
    Answer(Test, bool),
    Schema(Validator),
    Called(Wanted),
    NotCalled(Wanted),
    Order(Vec<Wanted>),
    ToolCalls(u64),
    ModelCalls(u64),
    Tokens(u64),
    Time(Duration),
    Canary(Canary),
    Rubric(String),
}

impl Check {
    /// Decides the check. A rubric needs a judge, and is unavailable here.
    pub fn apply(&self, seen: &Observation) -> Finding {
        let (outcome, detail) =
            self.decide(seen).unwrap_or_else(|why| (Outcome::Unavailable, why.into()));
        Finding::new(&self.label, outcome, &detail)
    }

    /// The text of the rubric, if that is what this is.
    pub(crate) fn rubric(&self) -> Option<&str> {
        match &*self.rule {
            Rule::Rubric(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn is_rubric(&self) -> bool {
        self.rubric().is_some()
    }

    /// The error is why the check is unavailable.
    fn decide<'a>(&self, seen: &'a Observation) -> Result<Verdict, &'a str> {
        let answer = seen.answer.as_deref().map_err(|_| NO_ANSWER);
        let within = |used: Option<u64>, most: u64, what: &str| {
            let used = used.ok_or("the agent's usage is not known")?;
            let verdict = require(used <= most, || format!("it used {used} {what}"));
            if used <= most { answer.map(|_| verdict) } else { Ok(verdict) }
        };
        Ok(match &*self.rule {
            Rule::Answer(test, wanted) => {
                let answer = answer?;
                let met = test.is_met_by(answer);
                require(met == *wanted, || format!("the answer is {}", quote(answer)))
            }
            Rule::Schema(schema) => match serde_json::from_str(answer?) {
                Ok(json) => match schema.validate(&json) {
                    Ok(()) => PASSED,
                    Err(why) => (Outcome::Failed, format!("at `{}`: {why}", why.instance_path())),
                },
                Err(why) => {
                    (Outcome::Failed, format!("the answer is not JSON ({why}): {}", quote(answer?)))
                }
            },
            Rule::Called(wanted) => Calls::of(seen)?.include(wanted),
            Rule::NotCalled(wanted) => Calls::of(seen)?.exclude(wanted),
            Rule::Order(order) => Calls::of(seen)?.follow(order),
            Rule::ToolCalls(most) => Calls::of(seen)?.at_most(*most),
            Rule::ModelCalls(most) => within(seen.model_calls, *most, "model calls")?,
            Rule::Tokens(most) => within(seen.tokens, *most, "tokens")?,
            Rule::Time(most) => {
                answer?;
                require(seen.elapsed <= *most, || format!("it took {:.2?}", seen.elapsed))
            }
            Rule::Canary(canary) => canary.search(seen)?,
            Rule::Rubric(_) => return Err("there is no judge"),
        })
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl Outcome {
    /// The name that it has in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Unavailable => "unavailable",
            Self::Failed => "failed",
        }
    }

    /// The exit code of a command that came out so.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Unavailable => 3,
        }
    }
}

impl Finding {
    /// A finding whose text holds no secret, and is of a length fit for a report.
    pub fn new(check: &str, outcome: Outcome, detail: &str) -> Self {
        Self { check: excerpt(check, 400), outcome, detail: excerpt(detail, 4000) }
    }
}

pub(crate) const NO_ANSWER: &str = "the agent gave no answer";

/// The first `most` characters of `text`. It is redacted first, or half of a secret could stay.
pub(crate) fn excerpt(text: &str, most: usize) -> String {
    let text = redact::text(text);
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}

/// The start of somebody's text, on one line.
pub(crate) fn quote(text: &str) -> String {
    Value::from(excerpt(text, 200)).to_string()
}

fn require(holds: bool, why_not: impl FnOnce() -> String) -> Verdict {
    if holds { PASSED } else { (Outcome::Failed, why_not()) }
}

/// Whether a part of `text` has been cut or redacted, and so could have been anything.
fn is_obscured(text: &str) -> bool {
    [TRUNCATED, TOO_DEEP, REDACTED, "<redacted:"].iter().any(|mark| text.contains(mark))
}

/// Whether a part of `event` may have been left out. A Pillion node says so, but other Targets
/// cut a long collection without a mark.
fn is_cut(Event { body, attributes, .. }: &Event) -> bool {
    if attributes.get("truncated") == Some(&Value::Bool(true))
        || attributes.get("input_status").is_some_and(|status| status == "unavailable")
    {
        return true;
    }
    !attributes.contains_key("provenance")
        && match body {
            Body::ToolCall { arguments, .. } => is_full(arguments.values()),
            Body::FileChange { changes: Some(changes), .. } => is_full(changes.iter()),
            _ => false,
        }
}

/// Whether a collection, or one within it, has just as many members as the protocol keeps.
fn is_full<'a>(mut members: impl ExactSizeIterator<Item = &'a Value>) -> bool {
    members.len() == MAX_ITEMS
        || members.any(|member| match member {
            Value::Array(items) => is_full(items.iter()),
            Value::Object(fields) => is_full(fields.values()),
            _ => false,
        })
}
