//! Projects the chunks of a LangGraph `updates` stream.

use pillion_wire::Payload;
use serde_json::{Map, Value};

use super::item::{Item, Repeats, text};
use crate::evidence::{Body, Role};
use crate::target::{arguments, object};

/// The other modes of a stream, whose chunks repeat the updates or hold no whole message.
const OTHER_MODES: [&str; 6] = ["values", "messages", "custom", "debug", "tasks", "checkpoints"];

pub(super) fn project(chunk: &Value) -> Result<Vec<Item>, String> {
    let Some((namespace, nodes)) = unwrap(chunk) else { return Ok(Vec::new()) };
    let mut items = Vec::new();
    for (node, update) in nodes {
        // A node that returns several commands gives a list of updates.
        for update in update.as_array().map_or(std::slice::from_ref(update), Vec::as_slice) {
            for message in messages(&update["messages"]) {
                let (bodies, id) = read(message).map_err(|why| format!("node {node}: {why}"))?;
                let mut attributes = object([("node", node.as_str().into())]);
                attributes.extend(id.map(|id| ("message_id".into(), id.into())));
                attributes.extend(namespace.map(|path| ("namespace".into(), path.clone())));
                let item = |body| Item::new(body, attributes.clone());
                let repeats = Repeats::ByMessage;
                items.extend(bodies.into_iter().map(|body| Item { repeats, ..item(body) }));
            }
        }
    }
    Ok(items)
}

/// The subgraph and the updates of a chunk: bare, wrapped, or last in a tuple that may begin with
/// a namespace and a mode.
fn unwrap(chunk: &Value) -> Option<(Option<&Value>, &Map<String, Value>)> {
    let (namespace, mode, nodes) = match chunk.as_array().and_then(|tuple| tuple.split_last()) {
        Some((nodes, head)) => (head.first(), head.last().and_then(Value::as_str), nodes),
        None => match chunk["type"].as_str() {
            Some(mode) => (chunk.get("ns"), Some(mode), &chunk["data"]),
            None => (None, None, chunk),
        },
    };
    let namespace = namespace.filter(|path| path.as_array().is_some_and(|path| !path.is_empty()));
    let nodes = nodes.as_object().filter(|_| mode.is_none_or(|mode| !OTHER_MODES.contains(&mode)));
    Some((namespace, nodes?))
}

/// One message, a list of them, or either inside an `Overwrite`.
fn messages(given: &Value) -> &[Value] {
    match given {
        Value::Null => &[],
        Value::Array(list) if pair(given).is_none() => list,
        _ => match given.get("value").or_else(|| given.get("__overwrite__")) {
            Some(inner) => messages(inner),
            None => std::slice::from_ref(given),
        },
    }
}

/// A message that is written as `(role, content)`.
fn pair(message: &Value) -> Option<(Role, &Value)> {
    match message.as_array()?.as_slice() {
        [kind, content] => Some((role(kind.as_str()?)?, content)),
        _ => None,
    }
}

fn role(kind: &str) -> Option<Role> {
    match kind.to_ascii_lowercase().trim_end_matches("chunk").trim_end_matches("message") {
        "ai" | "assistant" => Some(Role::Assistant),
        "tool" | "function" => Some(Role::Tool),
        "human" | "user" => Some(Role::User),
        "system" | "developer" => Some(Role::System),
        _ => None,
    }
}

/// The events of a message, and its id.
fn read(message: &Value) -> Result<(Vec<Body>, Option<String>), &'static str> {
    let said = |role, content| words(content).map(|text| Body::Message { role, text });
    if let Some((role, content)) = pair(message) {
        return Ok((Vec::from_iter(said(role, content)), None));
    }
    if let Some(printed) = message.as_str() {
        // Taking this for a user's words would hide the tool calls in it.
        if printed.contains("additional_kwargs=") {
            return Err("a message was turned into text; send its `model_dump()`");
        }
        return Ok((Vec::from_iter(said(Role::User, message)), None));
    }
    // LangChain's serialisers put the fields one level down, and `dumpd` names the class in `id`.
    let inner = ["kwargs", "data"].iter().map(|key| &message[key]).find(|inner| inner.is_object());
    let class = message["id"].as_array().and_then(|path| path.last()).unwrap_or(&Value::Null);
    let fields = inner.unwrap_or(message);
    let kinds = [&message["type"], &fields["type"], &fields["role"], class];
    let bodies = match kinds.iter().filter_map(|kind| kind.as_str()).find_map(role) {
        Some(Role::Tool) => vec![result(fields)],
        Some(role) => {
            let calls = fields["tool_calls"].as_array().into_iter().flatten().filter_map(call);
            calls.chain(said(role, &fields["content"])).collect()
        }
        None if kinds.iter().any(|kind| kind.is_string()) => Vec::new(),
        None => return Err("a message has neither `type` nor `role`"),
    };
    Ok((bodies, text(&fields["id"])))
}

/// A call as LangChain writes it, or as OpenAI does.
fn call(call: &Value) -> Option<Body> {
    let function = &call["function"];
    let given = call.get("args").cloned().unwrap_or_else(|| parsed(&function["arguments"]));
    Some(Body::ToolCall {
        call_id: text(&call["id"]).unwrap_or_default(),
        name: text(&call["name"]).or_else(|| text(&function["name"]))?,
        arguments: arguments(given),
    })
}

fn result(message: &Value) -> Body {
    let status = text(&message["status"]).unwrap_or_else(|| "success".into());
    Body::ToolResult {
        call_id: text(&message["tool_call_id"]).unwrap_or_default(),
        name: text(&message["name"]).unwrap_or_default(),
        result: parsed(&message["content"]),
        is_error: matches!(&*status, "error" | "failed"),
        status: Some(status),
        error: None,
    }
}

/// The JSON that a string holds, if an event has room for its depth, or else the value itself.
fn parsed(value: &Value) -> Value {
    let json = value.as_str().filter(|json| Payload::parse(format!("[[{json}]]")).is_ok());
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_else(|| value.clone())
}

fn words(content: &Value) -> Option<String> {
    let Some(blocks) = content.as_array() else { return text(content) };
    let words = blocks.iter().filter_map(|block| match block["type"].as_str() {
        Some("text" | "output_text") => block["text"].as_str(),
        _ => block.as_str(),
    });
    Some(words.collect::<String>()).filter(|text| !text.is_empty())
}
