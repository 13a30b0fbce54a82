//! The `recording` of a case.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use pillion_bus::{Kind, Target};
use pillion_chat::call::Api;
use pillion_wire::alias;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::earlier::Request;

/// What a run's models and tools were asked, and what they said. Clones share it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Written")]
#[schemars(!try_from, with = "Written")]
pub struct Recording(Arc<Contents>);

/// A recording, with each request made whole.
#[derive(Debug)]
pub struct Contents {
    pub(super) live_tools: Vec<String>,
    pub(super) connects_first: Vec<String>,
    pub(super) mcp: Vec<McpReply>,
    pub(super) calls: Vec<(Recorded, Callee, Request)>,
}

/// A recording as a case file holds it.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
pub(super) struct Written {
    /// The tools that the run used where we cannot stand in for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub live_tools: Vec<String>,
    /// The MCP servers that the agent reached before it asked any model.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connects_first: Vec<String>,
    pub calls: Vec<Recorded>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mcp: Vec<McpReply>,
}

/// One call. It has one of `model`, `tool` and `agent`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Recorded {
    /// What later requests and reports know it by.
    pub call: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Api>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub request: Value,
    /// A provider's status, if it answered with a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub reply: Value,
    /// A provider's reply that was not whole JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Value>,
}

/// An MCP server's answer to anything but a tool call, such as its list of tools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct McpReply {
    pub server: String,
    pub method: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub params: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub result: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Value>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Callee {
    Model(Api),
    Tool(String),
    Agent(String),
}

impl Recording {
    /// The tools and agents that an agent on the bus was offered, as it saw them.
    pub fn targets(&self) -> Vec<Target> {
        let called = self.calls.iter().filter_map(|(_, callee, _)| match callee {
            Callee::Model(_) => None,
            Callee::Tool(name) => Some((alias(name), (Kind::Tool, name.clone()))),
            Callee::Agent(name) => Some((alias(name), (Kind::Agent, name.clone()))),
        });
        let called: HashMap<_, _> = called.collect();
        let offers = self.calls.iter().flat_map(|(_, _, request)| request.items("tools"));
        let offers: HashMap<_, _> = offers.map(offer).collect();
        let target = |(offered, tool): (&str, &Value)| {
            let unused = || (Kind::Tool, offered.replace("__", "."));
            let (kind, name) = called.get(offered).cloned().unwrap_or_else(unused);
            let mut target = Target::new(kind, name.clone()).ok()?;
            target.description = tool["description"].as_str().unwrap_or_default().into();
            target.input_schema = tool.get("parameters").or(tool.get("input_schema")).cloned();
            // So that `server.*` matches a tool with a dot in its own name.
            let own = name.split_once('.').map(|(_, own)| own);
            target.details.insert("mcp".into(), json!({"tool": {"name": own}}));
            Some(target)
        };
        offers.into_iter().filter_map(target).collect()
    }

    /// The tools that a model's `request` offers, and no recorded MCP server has.
    pub(super) fn unserved(&self, request: &Value) -> Vec<String> {
        let listed = self.mcp.iter().flat_map(|reply| items(&reply.result["tools"]));
        let listed: Vec<_> = listed.filter_map(|tool| tool["name"].as_str()).collect();
        let is_served = |offered: &str| {
            let mut names = listed.iter().flat_map(|name| [alias(name), (*name).into()]);
            names.any(|name| offered.strip_suffix(&*name).is_some_and(|to| self.is_prefix(to)))
        };
        let offers = items(&request["tools"]).chain(items(&request["functions"]));
        let names = offers.map(|tool| offer(tool).0).filter(|name| !is_served(name));
        names.map(String::from).collect()
    }

    /// Whether a client may have put `text` before a tool's name, as in `mcp__shop__refund`.
    fn is_prefix(&self, text: &str) -> bool {
        let text = text.trim_end_matches(['_', '.', '-']);
        text.is_empty() || self.mcp.iter().any(|reply| text.ends_with(&*alias(&reply.server)))
    }
}

impl Deref for Recording {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.0
    }
}

impl TryFrom<Written> for Recording {
    type Error = String;

    fn try_from(
        Written { live_tools, connects_first, calls, mcp }: Written,
    ) -> Result<Self, String> {
        let (mut read, mut requests) = (Vec::new(), HashMap::new());
        for mut recorded in calls {
            let number = recorded.call;
            let wrong = |why: &str| format!("call {number}: {why}");
            let callee = match (recorded.model, &recorded.tool, &recorded.agent) {
                (Some(api), None, None) => Callee::Model(api),
                (None, Some(tool), None) => Callee::Tool(tool.clone()),
                (None, None, Some(agent)) => Callee::Agent(agent.clone()),
                _ => return Err(wrong("expected exactly one of `model`, `tool` and `agent`")),
            };
            let request = match (recorded.request.take(), &callee) {
                (Value::Object(fields), Callee::Model(_)) => {
                    Request::read(fields, &requests).map_err(|why| wrong(&why))?
                }
                (plain, _) => Request::Plain(plain.into()),
            };
            if requests.insert(number, request.clone()).is_some() {
                return Err(wrong("another call has this number"));
            }
            read.push((recorded, callee, request));
        }
        Ok(Self(Arc::new(Contents { live_tools, connects_first, mcp, calls: read })))
    }
}

impl fmt::Display for Callee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Model(api) => write!(f, "the model ({})", api.path()),
            Self::Tool(name) => write!(f, "the tool {name}"),
            Self::Agent(name) => write!(f, "the agent {name}"),
        }
    }
}

/// The parameters of an MCP request, without those that only describe the client.
pub(super) fn essential(method: &str, params: Value) -> Value {
    let Value::Object(mut params) = params else { return Value::Null };
    params.retain(|key, value| key != "_meta" && !value.is_null() && method != "initialize");
    if params.is_empty() { Value::Null } else { params.into() }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The name and the definition of a tool in a request. A provider's own may have only a type.
fn offer(tool: &Value) -> (&str, &Value) {
    let tool = tool.get("function").or(tool.get("custom")).unwrap_or(tool);
    (tool["name"].as_str().or(tool["type"].as_str()).unwrap_or_default(), tool)
}
