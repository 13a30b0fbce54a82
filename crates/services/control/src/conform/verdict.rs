//! How a part and a check end.

use std::fmt::{self, Display};
use std::io;

use serde::Serialize;

use super::Check;

/// Why a part did not pass.
#[derive(Debug, Clone)]
pub(super) enum Halt {
    Fail(String),
    NotApplicable(String),
}

pub(super) type Finding<T = ()> = Result<T, Halt>;

impl Halt {
    /// Says under what circumstances a failure came.
    pub fn during(self, what: impl Display) -> Self {
        match self {
            Self::Fail(why) => Self::Fail(format!("{what}: {why}")),
            other => other,
        }
    }

    /// A failure that is not the agent's.
    pub fn setup(error: impl Display) -> Self {
        Self::Fail(format!("the suite could not set the test up: {error}"))
    }
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::setup(error)
    }
}

/// The agent's own text, cut to fit into a reason.
pub(super) fn quote(text: impl Display) -> String {
    let text = text.to_string();
    match text.trim().char_indices().nth(300) {
        Some((end, _)) => format!("{}…", &text.trim()[..end]),
        None => text.trim().to_owned(),
    }
}

/// How a check or one of its parts ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// All that applies to this agent holds.
    Pass,
    /// The agent breaks the contract.
    Fail,
    /// Nothing was tested.
    NotApplicable,
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "FAIL",
            Self::NotApplicable => "n/a",
        })
    }
}

/// One of the fifteen checks, after it ran.
#[derive(Debug, Clone, Serialize)]
pub struct CheckResult {
    /// From 1 to 15.
    pub number: usize,
    /// The name by which it is picked.
    pub name: &'static str,
    /// A failure if any part failed, else a pass if any part passed.
    pub verdict: Verdict,
    /// Each thing that it tests.
    pub parts: Vec<PartResult>,
}

impl CheckResult {
    pub(super) fn new(check: Check, parts: Vec<PartResult>) -> Self {
        let verdict = [Verdict::Fail, Verdict::Pass]
            .into_iter()
            .find(|verdict| parts.iter().any(|part| part.verdict == *verdict))
            .unwrap_or(Verdict::NotApplicable);
        Self { number: check.number(), name: check.name(), verdict, parts }
    }
}

/// One thing that a check tests.
#[derive(Debug, Clone, Serialize)]
pub struct PartResult {
    /// What should hold.
    pub name: &'static str,
    /// Whether it did.
    pub verdict: Verdict,
    /// Why it failed, or does not apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// After a failure, the contract's arguments that the agent was last started with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Vec<String>>,
    /// After a failure, the last lines that it wrote to stderr.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
}

impl PartResult {
    pub(super) fn new(
        name: &'static str,
        finding: Finding,
        last_start: Option<(Vec<String>, String)>,
    ) -> Self {
        let (verdict, reason) = match finding {
            Ok(()) => (Verdict::Pass, None),
            Err(Halt::Fail(why)) => (Verdict::Fail, Some(why)),
            Err(Halt::NotApplicable(why)) => (Verdict::NotApplicable, Some(why)),
        };
        let (args, stderr) = last_start.filter(|_| verdict == Verdict::Fail).unzip();
        Self { name, verdict, reason, args, stderr }
    }
}
