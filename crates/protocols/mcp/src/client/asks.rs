//! What a server may ask of us: in a request of its own, or in place of a result.

use pillion_edge::rpc::{self, Fault};
use pillion_wire::{Error, Payload};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Our answer to a request from the server. We have no files to share, no model and no person.
fn answer(method: &str) -> Result<Value, Fault> {
    match method {
        "ping" => Ok(json!({})),
        "roots/list" => Ok(json!({"roots": []})),
        "elicitation/create" => Ok(json!({"action": "decline"})),
        _ => Err(Fault::new(Fault::NO_METHOD, format!("Pillion does not offer {method}"))),
    }
}

pub fn reply_to(request: &rpc::Request) -> Vec<u8> {
    rpc::response(&request.id, &answer(&request.method).map(Payload::from))
}

pub fn wants_input(result: &Payload) -> bool {
    #[derive(Deserialize)]
    struct Typed<'a> {
        #[serde(rename = "resultType")]
        kind: &'a str,
    }
    // A search costs far less than reading a large result.
    memchr::memmem::find(result.as_str().as_bytes(), b"input_required").is_some()
        && result.decode().is_ok_and(|result: Typed| result.kind == "input_required")
}

/// The parameters to add when a stateless server asks for input in place of a result.
pub fn give_input(result: &Value) -> Result<Map<String, Value>, Error> {
    let mut more = Map::new();
    if let Some(state) = result.get("requestState") {
        more.insert("requestState".into(), state.clone());
    }
    for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
        let given = answer(request["method"].as_str().unwrap_or_default()).map_err(|fault| {
            Error::unavailable(format!("the tool needs input: {}", fault.message))
        })?;
        more.entry("inputResponses").or_insert(Value::Null)[key] = given;
    }
    Ok(more)
}
