//! Checks an invocation, in the protocol's order.

use http::StatusCode;
use http::header::CONTENT_TYPE;
use pillion_edge::Failure;
use pillion_edge::server::Request;
use pillion_wire::Payload;
use serde_json::{Map, Value};

use super::reply::refusal;
use crate::invocation::{
    CASE_HEADER, Input, Invocation, MAX_INPUT, RUN_HEADER, SCHEMA, is_case_id, is_run_id,
};

const BODY_LIMIT: usize = 1 << 20;
const METADATA_DEPTH: usize = 8;
const KEYS: [&str; 5] = ["schema_version", "run_id", "case_id", "input", "metadata"];

/// Words by which metadata could choose how the agent runs, or see how it is judged.
const FORBIDDEN: &str = "model base_url endpoint key token secret workspace cwd sandbox tool tools \
    mcp runtime executor profile fixture state verifier oracle control sidecar";

pub async fn read(request: &mut Request) -> Result<Invocation, Failure> {
    let Value::Object(mut body) = json(request, BODY_LIMIT).await? else {
        return Err(bad("invalid_request_schema", "the body must be an object"));
    };
    only(&body, &KEYS, "the body")?;
    let mut take = |key| body.shift_remove(key).unwrap_or_default();
    if take("schema_version") != SCHEMA {
        let message = format!("schema_version must be {SCHEMA}");
        return Err(bad("target_invocation_schema_invalid", message));
    }
    let run_id = id(take("run_id"), "run", is_run_id, 160)?;
    let case_id = id(take("case_id"), "case", is_case_id, 200)?;

    let Value::Object(mut input) = take("input") else {
        return Err(bad("invalid_input", "input must be an object"));
    };
    only(&input, &["text"], "input")?;
    let text = match input.shift_remove("text") {
        Some(Value::String(text)) if !text.trim().is_empty() && text.len() <= MAX_INPUT => text,
        _ => {
            let message =
                format!("input.text must be text, not blank, of at most {MAX_INPUT} bytes");
            return Err(bad("invalid_input", message));
        }
    };

    let metadata = match take("metadata") {
        Value::Null => Map::new(),
        Value::Object(metadata) => metadata,
        _ => return Err(bad("invalid_metadata", "metadata must be an object")),
    };
    if metadata.values().any(|value| too_deep(value, 1)) {
        let message = format!("metadata may be at most {METADATA_DEPTH} levels deep");
        return Err(bad("invalid_metadata", message));
    }
    if let Some(key) = forbidden_key(&metadata) {
        let message = format!("metadata may not have the key {:?}", shown(key));
        return Err(bad("runtime_override_forbidden", message));
    }

    for (name, id) in [(RUN_HEADER, &run_id), (CASE_HEADER, &case_id)] {
        let mut given = request.head.headers.get_all(name).iter();
        if given.next().is_none_or(|value| value != id) || given.next().is_some() {
            let message = format!("the header {name} must repeat the id in the body");
            return Err(bad("correlation_binding_mismatch", message));
        }
    }
    Ok(Invocation {
        schema_version: SCHEMA.into(),
        run_id,
        case_id,
        input: Input { text },
        metadata,
    })
}

/// The body, which must be declared as JSON and have at most `limit` bytes.
pub async fn json(request: &mut Request, limit: usize) -> Result<Value, Failure> {
    const JSON: &[u8] = b"application/json";
    let declared = request.head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
    if !declared
        .and_then(|kind| kind.get(..JSON.len()))
        .is_some_and(|k| k.eq_ignore_ascii_case(JSON))
    {
        let message = "the content type must be application/json";
        return Err(refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", message));
    }
    let bytes = request.bytes(limit).await.map_err(|Failure { status, error }| {
        let too_large = status == StatusCode::PAYLOAD_TOO_LARGE;
        refusal(status, if too_large { "request_too_large" } else { "invalid_json" }, error.message)
    })?;
    let payload = Payload::parse(bytes).map_err(|why| bad("invalid_json", why.message))?;
    if payload.is_empty() {
        return Err(bad("invalid_json", "the body is empty"));
    }
    payload.decode().map_err(|why| bad("invalid_json", why.message))
}

pub fn bad(code: &str, message: impl Into<String>) -> Failure {
    refusal(StatusCode::BAD_REQUEST, code, message)
}

fn only(object: &Map<String, Value>, known: &[&str], name: &str) -> Result<(), Failure> {
    match object.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(bad(
            "invalid_request_schema",
            format!("{name} has the unknown key {:?}", shown(key)),
        )),
        None => Ok(()),
    }
}

fn id(given: Value, noun: &str, fits: fn(&str) -> bool, most: usize) -> Result<String, Failure> {
    match given {
        Value::String(id) if fits(&id) => Ok(id),
        _ => {
            let rule = format!("^{noun}-[a-z0-9][a-z0-9-]*$, with at most {most} characters");
            Err(bad(&format!("invalid_{noun}_id"), format!("{noun}_id must match {rule}")))
        }
    }
}

fn too_deep(value: &Value, depth: usize) -> bool {
    let deeper = |inner| too_deep(inner, depth + 1);
    depth > METADATA_DEPTH
        || match value {
            Value::Array(items) => items.iter().any(deeper),
            Value::Object(members) => members.values().any(deeper),
            _ => false,
        }
}

fn forbidden_key(members: &Map<String, Value>) -> Option<&str> {
    fn within(value: &Value) -> Option<&str> {
        match value {
            Value::Array(items) => items.iter().find_map(within),
            Value::Object(members) => forbidden_key(members),
            _ => None,
        }
    }
    members
        .iter()
        .find_map(|(key, value)| if is_forbidden(key) { Some(&**key) } else { within(value) })
}

fn is_forbidden(key: &str) -> bool {
    let (mut words, mut before) = (String::from("_"), '_');
    for letter in key.trim().chars() {
        if letter.is_ascii_uppercase() && (before.is_ascii_lowercase() || before.is_ascii_digit()) {
            words.push('_');
        }
        words.extend(if matches!(letter, '-' | '.') { '_' } else { letter }.to_lowercase());
        before = letter;
    }
    words.push('_');
    FORBIDDEN.split_whitespace().any(|word| words.contains(&format!("_{word}_")))
}

fn shown(key: &str) -> &str {
    &key[..key.floor_char_boundary(80)]
}
