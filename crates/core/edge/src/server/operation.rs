//! What a route says of itself, for the API description.

use http::StatusCode;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

const JSON: &str = "application/json";

/// Describes a route: see [`Group::about`](super::Group::about). It runs only when the description
/// is asked for.
///
/// ```
/// use pillion_edge::server::About;
///
/// const NAMES: About = |op| op.is("listNames", "List the names").gives::<Vec<String>>();
/// ```
pub type About = fn(&mut Operation) -> &mut Operation;

/// One route's entry in the API description. Name the types that its handler reads and writes.
pub struct Operation {
    /// The schemas of types as they are read.
    pub(super) read: SchemaGenerator,
    /// The schemas of types as they are written.
    pub(super) written: SchemaGenerator,
    /// The OpenAPI operation, or null for a route that is left out.
    pub(super) entry: Value,
}

impl Operation {
    /// Gives it a name, which generated clients use, and a summary.
    pub fn is(&mut self, name: &str, summary: &str) -> &mut Self {
        self.entry["operationId"] = name.into();
        self.entry["summary"] = summary.into();
        self
    }

    /// Leaves it out: it only refuses, or is another spelling of a route that is described.
    pub fn unlisted(&mut self) -> &mut Self {
        self.entry = Value::Null;
        self
    }

    /// Its bodies are those of another's protocol, which `url` defines.
    pub fn follows(&mut self, url: &str) -> &mut Self {
        self.entry["externalDocs"] = json!({"url": url});
        self
    }

    /// Its query has the fields of `T`.
    pub fn query<T: JsonSchema>(&mut self) -> &mut Self {
        let schema = T::json_schema(&mut self.read).to_value();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let required =
                schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            self.parameter("query", name, required, field.clone());
        }
        self
    }

    /// Of the query's fields it reads only these.
    pub fn only(&mut self, names: &[&str]) -> &mut Self {
        self.parameters().retain(|it| it["in"] != "query" || is_among(it, names));
        self
    }

    /// These parameters must be given.
    pub fn needs(&mut self, names: &[&str]) -> &mut Self {
        for parameter in self.parameters().iter_mut().filter(|it| is_among(it, names)) {
            parameter["required"] = true.into();
        }
        self
    }

    /// It reads this header.
    pub fn header(&mut self, name: &str, meaning: &str) -> &mut Self {
        self.parameter("header", name, false, json!({"type": "string", "description": meaning}));
        self
    }

    /// Its body is a `T`.
    pub fn takes<T: JsonSchema>(&mut self) -> &mut Self {
        self.may_take::<T>().entry["requestBody"]["required"] = true.into();
        self
    }

    /// Its body is a `T`, or empty.
    pub fn may_take<T: JsonSchema>(&mut self) -> &mut Self {
        self.entry["requestBody"]["content"][JSON]["schema"] =
            self.read.subschema_for::<T>().into();
        self
    }

    /// Its body may be of this media type.
    pub fn takes_raw(&mut self, media_type: &str) -> &mut Self {
        self.entry["requestBody"]["content"][media_type] = json!({});
        self
    }

    /// It answers 200 with a `T`.
    pub fn gives<T: JsonSchema>(&mut self) -> &mut Self {
        self.answers::<T>(200)
    }

    /// It answers 200 with an object that has a `T` under `key`. Each call adds a key.
    pub fn gives_under<T: JsonSchema>(&mut self, key: &str) -> &mut Self {
        self.answers_under::<T>(200, key)
    }

    /// It answers 200 with this media type.
    pub fn gives_raw(&mut self, media_type: &str) -> &mut Self {
        self.response(200)["content"][media_type] = json!({});
        self
    }

    /// It answers 200 with server-sent events, each of which has a `T` as its data.
    pub fn streams<T: JsonSchema>(&mut self) -> &mut Self {
        let data = self.written.subschema_for::<T>();
        self.response(200)["content"]["text/event-stream"]["schema"] = data.into();
        self
    }

    /// It answers `status` with a `T`.
    pub fn answers<T: JsonSchema>(&mut self, status: u16) -> &mut Self {
        let schema = self.written.subschema_for::<T>();
        self.response(status)["content"][JSON]["schema"] = schema.into();
        self
    }

    /// It answers `status` with an object that has a `T` under `key`. Each call adds a key.
    pub fn answers_under<T: JsonSchema>(&mut self, status: u16, key: &str) -> &mut Self {
        let field = self.written.subschema_for::<T>();
        let schema = &mut self.response(status)["content"][JSON]["schema"];
        let mut fields = schema["properties"].as_object().cloned().unwrap_or_default();
        fields.insert(key.into(), field.into());
        *schema = object(fields);
        self
    }

    /// It answers `status` with no body.
    pub fn answers_empty(&mut self, status: u16) -> &mut Self {
        self.response(status);
        self
    }

    pub(super) fn parameter(&mut self, place: &str, name: &str, required: bool, mut schema: Value) {
        let mut parameter = json!({"name": name, "in": place, "required": required});
        if let Some(meaning) = schema.as_object_mut().and_then(|it| it.shift_remove("description"))
        {
            parameter["description"] = meaning;
        }
        // A parameter that is not given is absent, never null.
        if let Some([kind, null]) = schema["type"].as_array().map(Vec::as_slice)
            && null == "null"
        {
            schema["type"] = kind.clone();
        }
        parameter["schema"] = schema;
        self.parameters().push(parameter);
    }

    fn parameters(&mut self) -> &mut Vec<Value> {
        let entry = self.entry.as_object_mut().expect("the route is listed");
        entry.entry("parameters").or_insert(json!([])).as_array_mut().expect("it is a list")
    }

    fn response(&mut self, status: u16) -> &mut Value {
        let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let response = &mut self.entry["responses"][status.to_string()];
        response["description"] = reason.unwrap_or_default().into();
        response
    }
}

/// The schema of an object that has all of these fields.
pub(super) fn object(fields: Map<String, Value>) -> Value {
    json!({"type": "object", "required": Value::from_iter(fields.keys().cloned()), "properties": fields})
}

fn is_among(parameter: &Value, names: &[&str]) -> bool {
    names.iter().any(|name| parameter["name"] == *name)
}
