//! JSON Schemas of the types whose JSON is written by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::Text;

/// The schema of a [`Timestamp`](crate::Timestamp), for `#[schemars(with = "…")]`.
#[derive(JsonSchema)]
#[schemars(inline, with = "String", description = "", extend("format" = "date-time"))]
pub struct Rfc3339;

impl JsonSchema for Text {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string"})
    }
}
