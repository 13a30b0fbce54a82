//! The JSON Schema of a bridge's entry in a config.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::json;

use super::supervisor::Supervision;

/// The types that a bridge reads its `config` and its `mappings` as.
#[derive(Clone, Copy)]
pub struct Form {
    /// Gives the schema of `config`.
    pub config: fn(&mut SchemaGenerator) -> Schema,
    mappings: fn(&mut SchemaGenerator) -> Schema,
}

impl Form {
    /// The form of a bridge that reads these two structs.
    pub const fn of<Config: JsonSchema, Mappings: JsonSchema>() -> Self {
        Self { config: Config::json_schema, mappings: Mappings::json_schema }
    }

    /// What must hold of an entry whose `type` is `kind`.
    pub(super) fn rule(&self, kind: &str, generator: &mut SchemaGenerator) -> Schema {
        let mut config = (self.config)(generator).to_value();
        let mut mappings = (self.mappings)(generator).to_value();
        config["properties"]["supervision"] = generator.subschema_for::<Supervision>().into();
        mappings["type"] = json!(["object", "null"]);
        let required = if config.get("required").is_some() {
            json!(["config"])
        } else {
            config["type"] = json!(["object", "null"]);
            json!([])
        };
        json_schema!({
            "if": {"properties": {"type": {"const": kind}}, "required": ["type"]},
            "then": {"properties": {"config": config, "mappings": mappings}, "required": required},
        })
    }
}
