//! Finds a span's messages, wherever its library has put them, and gives them one shape.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::span::{Attributes, unpacked};

#[derive(Debug, Default, Serialize)]
pub struct Message {
    pub role: String,
    /// Its text.
    pub content: String,
    /// Each with an `id`, a `name` and `arguments`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Value>,
    /// The parts that are neither, as they came.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Value>,
}

/// What went in and what came out. Attributes come before events, since some libraries write both.
pub fn read(span: &Attributes, events: &[(String, Attributes)]) -> (Vec<Message>, Vec<Message>) {
    let places = || std::iter::once(span).chain(events.iter().map(|(_, event)| event));
    let listed = |keys: &[&str]| places().find_map(|place| place.json(keys));
    let input = listed(&["gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages"])
        .map(list)
        .or_else(|| numbered(&span.0, &["gen_ai.prompt.", "llm.input_messages."]))
        .unwrap_or_else(|| events.iter().filter_map(said).collect());
    let output = listed(&["gen_ai.output.messages", "gen_ai.completion"])
        .map(list)
        .or_else(|| numbered(&span.0, &["gen_ai.completion.", "llm.output_messages."]))
        .or_else(|| {
            let (text, calls) =
                (span.0.get("ai.response.text"), span.json(&["ai.response.toolCalls"]));
            (text.is_some() || calls.is_some())
                .then(|| vec![json!({"content": text, "tool_calls": calls})])
        })
        .unwrap_or_else(|| events.iter().filter_map(chosen).collect());

    let system = listed(&["gen_ai.system_instructions"]).filter(|_| !input.is_empty());
    let system = system.map(|parts| json!({"role": "system", "parts": parts}));
    let input = system.into_iter().chain(input).map(|message| Message::new(message, "user"));
    (
        input.collect(),
        output.into_iter().map(|message| Message::new(message, "assistant")).collect(),
    )
}

/// The text of the last message that has some.
pub fn text<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Option<&'a str> {
    messages.into_iter().map(|message| &*message.content).filter(|text| !text.is_empty()).last()
}

impl Message {
    fn new(mut value: Value, usual_role: &str) -> Self {
        if let Some(inner) = value.get_mut("message").filter(|inner| inner.is_object()) {
            value = inner.take();
        }
        let role = value["role"].as_str().unwrap_or(usual_role).into();
        let mut message = Self { role, ..Self::default() };
        let Value::Object(mut fields) = value else {
            message.add(value);
            return message;
        };
        let content = match fields.remove("content").or_else(|| fields.remove("message")) {
            Some(Value::String(text)) => parts_within(&text).unwrap_or_else(|| text.into()),
            other => other.unwrap_or_default(),
        };
        let contents = numbered(&fields, &["contents."]).map(Value::from);
        for parts in [Some(content), fields.remove("parts"), contents].into_iter().flatten() {
            list(parts).into_iter().for_each(|part| message.add(part));
        }
        let calls = fields.remove("tool_calls").map(|calls| list(structure(calls)));
        let calls = calls.or_else(|| numbered(&fields, &["tool_calls."])).unwrap_or_default();
        message.tool_calls.extend(calls.iter().map(tool_call));
        message
    }

    fn add(&mut self, part: Value) {
        let text = match part["type"].as_str() {
            Some("tool_call" | "tool_use" | "tool-call") => {
                return self.tool_calls.push(tool_call(&part));
            }
            Some("text" | "input_text" | "output_text") | None => {
                [&part, &part["text"], &part["content"]].into_iter().find_map(Value::as_str)
            }
            Some(_) => None,
        };
        match text {
            Some(text) if self.content.is_empty() => self.content = text.into(),
            Some(text) => self.content.extend(["\n", text]),
            None if part.is_null() => {}
            None => self.parts.push(part),
        }
    }
}

fn tool_call(call: &Value) -> Value {
    let field = |keys: &[&str]| {
        let mut found = keys.iter().flat_map(|key| [call.get(key), call["function"].get(key)]);
        found.find_map(|value| value.cloned()).unwrap_or_default()
    };
    json!({
        "id": field(&["id", "toolCallId"]),
        "name": field(&["name", "toolName"]),
        "arguments": structure(field(&["arguments", "args", "input"])),
    })
}

/// The parts that a string holds as JSON. Any other JSON is what the person or the model wrote.
fn parts_within(text: &str) -> Option<Value> {
    let is_part =
        |part: &Value| ["text", "toolUse", "toolResult"].iter().any(|key| part.get(key).is_some());
    Some(unpacked(text))
        .filter(|parts| parts.as_array().is_some_and(|parts| parts.iter().any(is_part)))
}

fn structure(value: Value) -> Value {
    value.as_str().map(unpacked).unwrap_or(value)
}

fn list(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        one => vec![one],
    }
}

/// A list that has been flattened into keys such as `PREFIX.0.role`.
fn numbered(fields: &Map<String, Value>, prefixes: &[&str]) -> Option<Vec<Value>> {
    let mut items = BTreeMap::<usize, Map<_, _>>::new();
    for (key, value) in fields {
        if let Some(key) = prefixes.iter().find_map(|prefix| key.strip_prefix(prefix))
            && let Some((index, key)) = key.split_once('.')
            && let Ok(index) = index.parse()
        {
            let wrappers = ["message.", "message_content.", "tool_call.", "function."];
            let key = wrappers.iter().fold(key, |key, name| key.strip_prefix(name).unwrap_or(key));
            items.entry(index).or_default().insert(key.into(), value.clone());
        }
    }
    (!items.is_empty()).then(|| items.into_values().map(Value::from).collect())
}

/// The message of a `gen_ai.ROLE.message` event.
fn said((name, event): &(String, Attributes)) -> Option<Value> {
    let role = name.strip_prefix("gen_ai.")?.strip_suffix(".message")?;
    let mut body = body(event)?;
    body.entry("role").or_insert(role.into());
    Some(body.into())
}

fn chosen((name, event): &(String, Attributes)) -> Option<Value> {
    (name == "gen_ai.choice").then(|| body(event))?.map(Value::from)
}

/// An event's fields, unless its library was told to leave content out.
fn body(event: &Attributes) -> Option<Map<String, Value>> {
    let mut body = match event.json(&["gen_ai.event.content"]) {
        Some(Value::Object(body)) => body,
        _ => event.0.clone(),
    };
    if let Some(Value::Object(message)) = body.get("message").cloned().map(structure) {
        body = message;
    }
    ["content", "message", "tool_calls"].iter().any(|key| body.contains_key(*key)).then_some(body)
}
