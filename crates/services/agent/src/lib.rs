//! The built-in agent: it asks a model, runs the tools that the model wants, and asks again, until
//! a reply wants none or a budget is spent. Models and tools are targets on the bus.
//!
//! [`Agent`] is the loop, and [`AgentBridge`] serves one as a target.
//!
//! ```no_run
//! use pillion_agent::{Agent, Outcome};
//!
//! # async fn ask(bus: &pillion_bus::Bus) -> Result<(), pillion_wire::Error> {
//! let mut agent = Agent::new("gpt".parse()?);
//! agent.tools.push("fs.*".parse()?);
//! let report = agent.run(bus, "How long do refunds take?", None).await;
//! if report.outcome == Outcome::Completed {
//!     println!("{}", report.text);
//! }
//! # Ok(()) }
//! ```

mod bridge;
mod progress;
mod report;
mod tools;
mod turns;

use std::time::Duration;

pub use bridge::AgentBridge;
use pillion_bus::{Bus, Call};
use pillion_wire::{Name, Pattern};
pub use report::{Outcome, Report, Usage};
use serde_json::{Map, Value};

use crate::turns::Conversation;

/// What an agent is made of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Agent {
    /// The model target.
    pub model: Name,
    /// The models that are asked in turn when that one fails.
    pub fallbacks: Vec<Name>,
    /// The tools and agents that it may call, of those that this node serves.
    pub tools: Vec<Pattern>,
    /// Whether a task fails when `tools` has patterns and all match nothing.
    pub needs_tools: bool,
    /// The system prompt.
    pub instruction: Option<String>,
    /// What one task may cost.
    pub budget: Budget,
    /// The most bytes of one tool result that the model sees. The record has the whole result.
    pub max_tool_output: usize,
    /// Further fields of each model request, such as `temperature`.
    pub options: Map<String, Value>,
}

/// What one task may cost. Steps and tokens are checked before each model call, and time throughout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Replies of the model.
    pub steps: u32,
    /// Input and output tokens together. Where a provider reports none, four bytes count as one.
    pub tokens: u64,
    /// Time from the start of the task.
    pub time: Duration,
    /// An agent with this many calls above it is offered no other agents.
    pub depth: u8,
    /// Steps in a row that repeat the same calls with the same results, or whose calls all fail.
    /// There is no limit by default, since an agent that polls repeats itself.
    pub futile_steps: Option<u32>,
}

impl Default for Budget {
    fn default() -> Self {
        let time = Duration::from_secs(600);
        Self { steps: 50, tokens: 200_000, time, depth: 4, futile_steps: None }
    }
}

impl Agent {
    /// An agent with no tools and no instruction, and the default budget.
    pub fn new(model: Name) -> Self {
        Self {
            model,
            fallbacks: Vec::new(),
            tools: Vec::new(),
            needs_tools: true,
            instruction: None,
            budget: Budget::default(),
            max_tool_output: 64 << 10,
            options: Map::new(),
        }
    }

    /// Works on `task`, and sends the model's text to `listener` as deltas.
    ///
    /// Run within a handler, all of its calls belong to that call's run. Dropping the future
    /// cancels those that are under way.
    pub async fn run(&self, bus: &Bus, task: &str, listener: Option<&Call>) -> Report {
        let mut conversation = Conversation::new(self, bus, task, listener);
        let ended = tokio::time::timeout(self.budget.time, conversation.run()).await;
        conversation.report(ended.unwrap_or(Outcome::Deadline))
    }
}
