//! The tools of one task: which there are, calling them, and what the model is told.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use pillion_bus::{Bus, Call, Kind, Target};
use pillion_chat::assemble::ToolCall;
use pillion_chat::client::{Message, Tool};
use pillion_edge::agent;
use pillion_edge::secrets::scrubbed;
use pillion_wire::{Pattern, Payload, alias};
use serde_json::{Value, json};

use crate::Agent;

/// How many of one reply's calls run at once.
const PARALLEL: usize = 16;

pub struct Toolbox<'a> {
    bus: &'a Bus,
    targets: Vec<Arc<Target>>,
    max_output: usize,
}

impl<'a> Toolbox<'a> {
    /// `None` if the agent has patterns and all match nothing: it would answer without its sources.
    pub fn gather(agent: &Agent, bus: &'a Bus) -> Option<Self> {
        let within = Call::current();
        let within = within.as_ref().map(Call::info);
        let mut targets = bus.targets();
        targets.retain(|target| {
            target.kind != Kind::Model
                && within.is_none_or(|call| call.target != target.name)
                && agent.tools.iter().any(|pattern| matches(pattern, target))
        });
        if targets.is_empty() && !agent.tools.is_empty() && agent.needs_tools {
            return None;
        }
        for pattern in agent.tools.iter().filter(|_| agent.needs_tools) {
            if !targets.iter().any(|target| matches(pattern, target)) {
                tracing::warn!("an agent works without {pattern}, which matches no tool");
            }
        }
        if within.map_or(0, |call| call.depth) >= agent.budget.depth {
            targets.retain(|target| target.kind == Kind::Tool);
        }
        Some(Self { bus, targets, max_output: agent.max_tool_output })
    }

    pub fn offer(&self) -> Vec<Tool> {
        let tools = self.targets.iter().map(|target| {
            let mut parameters = match (&target.input_schema, target.kind) {
                (Some(Value::Object(schema)), _) => schema.clone(),
                (_, Kind::Agent) => agent::schema().as_object().cloned().unwrap_or_default(),
                _ => Default::default(),
            };
            // Providers refuse the whole request over one schema that lacks these.
            parameters.entry("type").or_insert("object".into());
            parameters.entry("properties").or_insert(json!({}));
            let (name, description) = (target.name.to_string(), target.description.clone());
            Tool { name, description, parameters: parameters.into() }
        });
        tools.collect()
    }

    /// Runs the calls of one reply, and gives their results in the same order.
    pub async fn run(&self, calls: &mut [ToolCall]) -> Vec<Message> {
        let results: Vec<_> = calls.iter_mut().map(|call| self.result(call)).collect();
        stream::iter(results).buffered(PARALLEL).collect().await
    }

    async fn result(&self, call: &mut ToolCall) -> Message {
        let result = self.call(call).await;
        let is_error = result.is_err();
        let mut content = result.unwrap_or_else(|why| format!("Error: {why}"));
        if content.len() > self.max_output {
            let (whole, kept) = (content.len(), content.floor_char_boundary(self.max_output));
            content.truncate(kept);
            content += &format!("\n[Cut off: these are the first {kept} of {whole} bytes.]");
        }
        Message::ToolResult { id: call.id.clone(), content, is_error }
    }

    async fn call(&self, call: &mut ToolCall) -> Result<String, String> {
        let arguments = arguments(call);
        let Some(target) = self.targets.iter().find(|target| *target.name == call.name) else {
            let known: Vec<_> = self.targets.iter().map(|target| alias(&target.name)).collect();
            return Err(format!("there is no tool {:?}. The tools are {known:?}.", call.name));
        };
        match self.bus.invoke(&target.name, arguments?).await {
            Ok(last) => Ok(readable(&last.payload, target.kind)),
            Err(error) => Err(scrubbed(error).message),
        }
    }
}

/// A server's own name for a tool counts as one word, so that `fs.*` is all of that server's tools.
fn matches(pattern: &Pattern, target: &Target) -> bool {
    let own = target.details.get("mcp").and_then(|mcp| mcp["tool"]["name"].as_str());
    let prefix = own.and_then(|own| target.name.strip_suffix(own)?.strip_suffix('.'));
    // No pattern holds a space, so only a wildcard matches one.
    pattern.matches(&target.name) || prefix.is_some_and(|to| pattern.matches(&format!("{to}. ")))
}

/// Reads a call's arguments. Bad ones are replaced, since servers refuse a history that holds them.
fn arguments(call: &mut ToolCall) -> Result<Payload, String> {
    let why = match Payload::parse(call.arguments.clone()) {
        Ok(object) if object.as_str().starts_with('{') => return Ok(object),
        Ok(none) if matches!(none.as_str(), "" | "null") => None,
        Ok(_) => Some("it is another kind of value".into()),
        Err(error) => Some(error.message),
    };
    let written = std::mem::replace(&mut call.arguments, "{}".into());
    match why {
        None => Ok(json!({}).into()),
        Some(why) => Err(format!(
            "the tool was not called. Its arguments must be one JSON object, but {why}. \
             You wrote: {written:.500}"
        )),
    }
}

/// A result as text: the content of an MCP result, an agent's answer, or else the JSON itself.
fn readable(result: &Payload, kind: Kind) -> String {
    let value: Value = result.decode().unwrap_or_default();
    let items = value["content"].as_array().filter(|items| !items.is_empty());
    let items = items.filter(|items| items.iter().all(|item| item["type"].is_string()));
    let text = match (&value, items) {
        (Value::String(text), _) => text.clone(),
        _ if kind == Kind::Agent => agent::text(result).unwrap_or_else(|_| result.as_str().into()),
        (_, Some(items)) => items.iter().map(item_text).collect::<Vec<_>>().join("\n"),
        _ => result.as_str().into(),
    };
    if text.is_empty() { "(no output)".into() } else { text }
}

fn item_text(item: &Value) -> String {
    match (item["text"].as_str().or(item["resource"]["text"].as_str()), item["type"].as_str()) {
        (Some(text), _) => text.into(),
        // Their base64 would cost many tokens and say nothing.
        (None, Some(kind @ ("image" | "audio" | "resource"))) => format!("[{kind}, not shown]"),
        (None, _) => item.to_string(),
    }
}
