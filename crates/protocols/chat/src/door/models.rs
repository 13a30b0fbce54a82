//! `/v1/models`. Both providers use this path, so each object has the fields of both.

use std::sync::Arc;

use pillion_bus::{Bus, Kind};
use pillion_edge::Failure;
use pillion_edge::server::{About, Json, Request};
use pillion_wire::{Code, Error, Name};
use serde_json::{Value, json};

use super::{Door, OPENAI};

pub const LIST: About =
    |op| op.is("listModels", "List the models").follows(OPENAI).gives::<Value>();

pub async fn list(door: Arc<Door>, _: Request) -> Result<Json<Value>, Failure> {
    let names = names(&door.bus);
    Ok(Json(json!({
        "object": "list",
        "data": names.iter().map(describe).collect::<Value>(),
        "has_more": false,
        "first_id": names.first(),
        "last_id": names.last(),
    })))
}

pub const ONE: About = |op| op.is("getModel", "Describe a model").follows(OPENAI).gives::<Value>();

pub async fn one(door: Arc<Door>, request: Request) -> Result<Json<Value>, Failure> {
    let asked = request.param()?;
    let found = names(&door.bus).into_iter().find(|name| **name == *asked);
    Ok(Json(describe(&found.ok_or_else(|| unknown(&door.bus, &asked))?)))
}

pub fn unknown(bus: &Bus, name: &str) -> Error {
    let names = names(bus);
    let known = match names.iter().map(|name| &**name).collect::<Vec<_>>().join(", ") {
        known if known.is_empty() => "add an openai_chat or anthropic_chat bridge".into(),
        known => format!("`model` names one of this node's: {known}"),
    };
    Error::new(Code::NoHandler, format!("there is no model {name}; {known}"))
}

fn names(bus: &Bus) -> Vec<Name> {
    let models = bus.targets().into_iter().filter(|target| target.kind == Kind::Model);
    models.map(|target| target.name.clone()).collect()
}

fn describe(name: &Name) -> Value {
    json!({
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "pillion",
        "type": "model",
        "display_name": name,
        "lifecycle": "active",
        "created_at": "1970-01-01T00:00:00Z",
    })
}
