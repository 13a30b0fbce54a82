//! The `agent` bridge.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::Call;
use pillion_bus::bridge::{Bridge, ConfigError, Context, Form, Spec};
use pillion_edge::agent;
use pillion_edge::settings::{NoMappings, Seconds, wrong};
use pillion_wire::{Error, Name, Pattern};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Agent, Budget};

/// The bus's deadline comes this long after the agent's own, which has more to say.
const MARGIN: Duration = Duration::from_secs(5);

/// Serves an [`Agent`] under the bridge's name.
pub struct AgentBridge {
    agent: Arc<Agent>,
    description: String,
}

impl AgentBridge {
    /// The bridge's `type` in a config.
    pub const TYPE: &str = "agent";

    /// The settings that it takes.
    pub const FORM: Form = Form::of::<Config, NoMappings>();

    /// Checks the settings. It starts nothing.
    pub fn new(spec: &Spec) -> Result<Self, ConfigError> {
        let (config, NoMappings {}): (Config, _) = (spec.config()?, spec.mappings()?);
        let ours = ["model", "messages", "system", "tools", "stream"];
        if let Some(key) = ours.iter().find(|key| config.options.contains_key(**key)) {
            return Err(wrong(&format!("options.{key}"), "the agent writes this field itself"));
        }
        let usual = Agent::new(config.model);
        let agent = Agent {
            fallbacks: config.fallbacks.unwrap_or_default(),
            tools: config.tools.unwrap_or_default(),
            needs_tools: config.needs_tools.unwrap_or(usual.needs_tools),
            instruction: config.instruction.filter(|text| !text.trim().is_empty()),
            budget: Budget {
                steps: config.max_steps.map_or(usual.budget.steps, u32::from),
                tokens: config.max_tokens.map_or(usual.budget.tokens, u64::from),
                time: config.timeout.map_or(usual.budget.time, |seconds| seconds.0),
                depth: config.max_depth.unwrap_or(usual.budget.depth),
                futile_steps: config.max_futile_steps.map(u32::from),
            },
            max_tool_output: config.max_tool_output.map_or(usual.max_tool_output, usize::from),
            options: config.options,
            ..usual
        };
        Ok(Self { agent: Arc::new(agent), description: config.description })
    }
}

impl Bridge for AgentBridge {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let agent = self.agent.clone();
        let target = agent::target(context.name(), &self.description)?;
        let target = target.timeout(agent.budget.time + MARGIN);
        context.serve(target, move |call| answer(agent.clone(), call)).await
    }
}

async fn answer(agent: Arc<Agent>, call: Call) -> Result<Value, Error> {
    let task = agent::text(call.payload())?;
    if task.trim().is_empty() {
        return Err(Error::invalid("the `text` is empty"));
    }
    let report = agent.run(call.bus(), &task, Some(&call)).await;
    Ok(json!({"text": report.into_answer(&agent.budget)?}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    model: Name,
    fallbacks: Option<Vec<Name>>,
    tools: Option<Vec<Pattern>>,
    needs_tools: Option<bool>,
    instruction: Option<String>,
    #[serde(default)]
    description: String,
    max_steps: Option<NonZeroU32>,
    max_tokens: Option<NonZeroU64>,
    max_depth: Option<u8>,
    max_futile_steps: Option<NonZeroU32>,
    timeout: Option<Seconds>,
    max_tool_output: Option<NonZeroUsize>,
    #[serde(default)]
    options: Map<String, Value>,
}
