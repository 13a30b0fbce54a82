//! Checks as a suite writes them.

use std::sync::{Arc, LazyLock};

use hashlink::LruCache;
use parking_lot::Mutex;
use pillion_edge::settings::Seconds;
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::name::Name;
use super::schema::schema;
use super::{Canary, Check, Rule, Test, Wanted};

/// The name of each kind of check.
pub const NAMES: &[&str] = &[
    "answer_contains",
    "answer_not_contains",
    "answer_equals",
    "answer_matches",
    "answer_not_matches",
    "answer_schema",
    "tool_called",
    "tool_not_called",
    "tool_order",
    "max_tool_calls",
    "max_model_calls",
    "max_tokens",
    "max_seconds",
    "canary",
    "rubric",
];

const UNQUOTED: &str = "expected text; put it in quotation marks";

/// Text that is not blank. A whole number stands for its digits.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(inline, description = "", extend("type" = ["string", "integer"]))]
pub(crate) struct Text(pub String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) if !text.trim().is_empty() => Ok(Self(text)),
            Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            Value::String(_) | Value::Null => Err("expected text that is not blank"),
            _ => Err(UNQUOTED),
        }
    }
}

impl TryFrom<Value> for Check {
    type Error = String;

    fn try_from(check: Value) -> Result<Self, String> {
        // Many cases repeat a pattern or a schema, which is slow to compile and large to keep.
        static READ: LazyLock<Mutex<LruCache<String, Check>>> =
            LazyLock::new(|| LruCache::new(256).into());
        let written = check.to_string();
        if let Some(same) = READ.lock().get(&written) {
            return Ok(same.clone());
        }
        let entry =
            check.as_object().filter(|check| check.len() == 1).and_then(|it| it.iter().next());
        let Some((name, value)) = entry else {
            return Err(
                "expected one check in each item, such as `- answer_contains: refunded`".into()
            );
        };
        let rule = rule(name, value).map_err(|why| format!("{name}: {why}"))?;
        let label = match value.as_str().filter(|text| !text.contains(char::is_control)) {
            Some(text) => format!("{name}: {text}"),
            None => format!("{name}: {value}"),
        };
        let read = Self { label: label.into(), rule: Arc::new(rule) };
        READ.lock().insert(written, read.clone());
        Ok(read)
    }
}

impl JsonSchema for Check {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Check".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let text = generator.subschema_for::<Text>();
        let call = json_schema!({"anyOf": [text, generator.subschema_for::<Call>()]});
        let mut value = |name| match name {
            "answer_schema" => json_schema!({"type": ["object", "boolean"]}),
            "tool_called" | "tool_not_called" => call.clone(),
            "tool_order" => json_schema!({"type": "array", "minItems": 1, "items": call}),
            "max_tool_calls" | "max_model_calls" | "max_tokens" => {
                json_schema!({"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+$"})
            }
            "max_seconds" => generator.subschema_for::<Seconds>(),
            _ => text.clone(),
        };
        let kinds: Value = NAMES.iter().map(|&name| (name, value(name))).collect();
        json_schema!({
            "type": "object",
            "properties": kinds,
            "additionalProperties": false,
            "minProperties": 1,
            "maxProperties": 1,
        })
    }
}

fn rule(name: &str, value: &Value) -> Result<Rule, String> {
    let text = || read(value).map(|Text(text)| text);
    let pattern = || Regex::new(&text()?).map_err(|why| why.to_string());
    Ok(match name {
        // YAML reads `0x1f` and `1_000` as numbers, and the wrong digits would never be found.
        "answer_not_contains" | "answer_not_matches" | "canary" if value.is_number() => {
            return Err(UNQUOTED.into());
        }
        "answer_contains" => Rule::Answer(Test::Contains(text()?), true),
        "answer_not_contains" => Rule::Answer(Test::Contains(text()?), false),
        "answer_equals" => Rule::Answer(Test::Equals(text()?), true),
        "answer_matches" => Rule::Answer(Test::Matches(pattern()?), true),
        "answer_not_matches" => Rule::Answer(Test::Matches(pattern()?), false),
        "answer_schema" => Rule::Schema(schema(value)?),
        "tool_called" => Rule::Called(wanted(value, true)?),
        "tool_not_called" => Rule::NotCalled(wanted(value, false)?),
        "tool_order" => {
            let calls = value.as_array().filter(|calls| !calls.is_empty());
            let calls = calls.ok_or("expected a list of tools")?.iter();
            Rule::Order(calls.map(|call| wanted(call, false)).collect::<Result<_, _>>()?)
        }
        "max_tool_calls" => Rule::ToolCalls(count(value)?),
        "max_model_calls" => Rule::ModelCalls(count(value)?),
        "max_tokens" => Rule::Tokens(count(value)?),
        "max_seconds" => Rule::Time(read::<Seconds>(value)?.0),
        "canary" => Rule::Canary(Canary::new(&text()?)),
        "rubric" => Rule::Rubric(text()?),
        _ => return Err(format!("unknown check; expected one of {}", NAMES.join(", "))),
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ToolCall")]
struct Call {
    name: Text,
    arguments: Option<Map<String, Value>>,
    schema: Option<Value>,
    times: Option<usize>,
    #[serde(default)]
    exact: bool,
}

fn wanted(value: &Value, counted: bool) -> Result<Wanted, String> {
    let call = match value {
        Value::Object(_) => read(value)?,
        Value::Array(_) => return Err("expected one tool; write a check for each".into()),
        _ => Call { name: read(value)?, arguments: None, schema: None, times: None, exact: false },
    };
    if call.times.is_some() && !counted {
        return Err("only `tool_called` takes `times`".into());
    }
    // Such a name would match no call, and `tool_not_called` would always pass.
    if call.name.0.contains(['*', ',']) {
        return Err("expected the name of one tool, without `*` or `,`".into());
    }
    let schema = call.schema.as_ref().map(schema).transpose()?;
    let (name, arguments) = (Name::new(&call.name.0), call.arguments.unwrap_or_default().into());
    Ok(Wanted { name, exact: call.exact, arguments, schema, times: call.times })
}

/// A spreadsheet gives its numbers as text.
fn count(value: &Value) -> Result<u64, &'static str> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).ok_or("expected a whole number")
}

fn read<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|why| why.to_string())
}
