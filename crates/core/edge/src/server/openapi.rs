//! The OpenAPI description of a server, made from what its routes say of themselves.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::Method;
use http::header::CONTENT_TYPE;
use pillion_wire::{Code, Error};
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::operation::{About, Operation, object};
use super::{Access, Routes};
use crate::Dialect;
use crate::auth::Role;
use crate::document::unlink;

const SCHEMAS: &str = "#/components/schemas/";

/// Where the schemas of what is read stand, until they join those of what is written.
const INPUTS: &str = "#/inputs/";

const PATH: &str = "/openapi.json";
const ACCESS: Access = Access::AnyProject(Role::Reader);
const ITSELF: About =
    |op| op.is("getDescription", "This description").gives::<Map<String, Value>>();

/// All of a route but its handler.
#[derive(Clone)]
pub(super) struct Listing {
    pub path: &'static str,
    pub method: Method,
    pub access: Access,
    pub dialect: Dialect,
    pub about: Option<About>,
}

impl Routes {
    /// Adds `GET /openapi.json`, which describes the routes so far. It is made at its first request.
    pub fn serve_description(&mut self) {
        let (method, dialect) = (Method::GET, Dialect::BUS);
        let itself = Listing { path: PATH, method, access: ACCESS, dialect, about: Some(ITSELF) };
        let listings: Vec<_> = self.listings().chain([itself]).collect();
        let text = OnceLock::<Bytes>::new();
        let serve = move |listings: Arc<[Listing]>, _| {
            let text = text.get_or_init(|| document(&listings).to_string().into());
            std::future::ready(Ok(([(CONTENT_TYPE, "application/json")], text.clone())))
        };
        self.group(dialect, listings.into()).route(Method::GET, PATH, ACCESS, serve).about(ITSELF);
    }

    /// The description, in OpenAPI 3.1. A route that says nothing of itself has no `operationId`.
    pub fn description(&self) -> Value {
        document(&self.listings().collect::<Vec<_>>())
    }
}

fn document(listings: &[Listing]) -> Value {
    let settings = |at: &'static str| {
        SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = at.trim_matches('#').trim_end_matches('/').into())
    };
    let mut operation = Operation {
        read: settings(INPUTS).for_deserialize().into_generator(),
        written: settings(SCHEMAS).for_serialize().into_generator(),
        entry: Value::Null,
    };
    let mut paths = json!({});
    for listing in listings {
        let (path, method) = (listing.path.replace("{*", "{"), listing.method.as_str());
        if let Some(entry) = listing.entry(&path, &mut operation) {
            paths[path][method.to_lowercase()] = entry;
        }
    }
    paths.as_object_mut().expect("it is an object").sort_keys();

    // A type often has fewer required fields when it is read, and then needs a name of its own.
    let mut schemas = operation.written.take_definitions(false);
    let inputs = operation.read.take_definitions(false);
    let mut names = Map::new();
    for (name, schema) in inputs {
        let differs = schemas.get(&name).is_some_and(|written| *written != schema);
        let own = if differs { format!("{name}Input") } else { name.clone() };
        names.insert(format!("{INPUTS}{name}"), format!("{SCHEMAS}{own}").into());
        schemas.insert(own, schema);
    }
    schemas.sort_keys();
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {"title": "Pillion", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": "/"}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas,
        },
    });
    tidy(&mut document, &names);
    unlink(&mut document);
    document
}

impl Listing {
    fn entry(&self, path: &str, operation: &mut Operation) -> Option<Value> {
        operation.entry = json!({});
        if let Some((name, _)) = path.split_once('{').and_then(|(_, rest)| rest.split_once('}')) {
            operation.parameter("path", name, true, json!({"type": "string"}));
        }
        if let Some(about) = self.about {
            about(operation);
        }
        let mut entry = Some(operation.entry.take()).filter(Value::is_object)?;
        entry["security"] = match self.access {
            Access::Open => json!([]),
            Access::Optional => json!([{}, {"token": []}]),
            Access::Node(role) | Access::AnyProject(role) => json!([{"token": [role]}]),
            Access::Work => json!([{"token": [Role::Writer]}]),
        };
        let error = Error::new(Code::InvalidRequest, "what is wrong");
        let mut failure = json!({"example": (self.dialect.error_body)(&error)});
        if failure["example"] == json!(error) {
            failure["schema"] = operation.written.subschema_for::<Error>().into();
        } else if entry.get("externalDocs").is_none() {
            failure["schema"] = shape(&failure["example"]);
        }
        entry["responses"]["default"] =
            json!({"description": "A failure", "content": {"application/json": failure}});
        Some(entry)
    }
}

/// The schema of the values that look like `example`.
fn shape(example: &Value) -> Value {
    match example {
        Value::Object(fields) => {
            object(fields.iter().map(|(key, field)| (key.clone(), shape(field))).collect())
        }
        Value::String(_) => json!({"type": "string"}),
        _ => json!({}),
    }
}

/// Renames references, and drops defaults: most only stand for a field that was not given.
fn tidy(value: &mut Value, names: &Map<String, Value>) {
    match value {
        Value::Object(members) => {
            if members.contains_key("type")
                || members.contains_key("$ref")
                || members.contains_key("anyOf")
            {
                members.shift_remove("default");
            }
            members.values_mut().for_each(|member| tidy(member, names));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(item, names)),
        Value::String(text) => {
            if let Some(name) = names.get(text) {
                *value = name.clone();
            }
        }
        _ => {}
    }
}
