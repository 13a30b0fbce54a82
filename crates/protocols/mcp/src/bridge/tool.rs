//! One tool of a server, as a target.

use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderName};
use jsonschema::Validator;
use pillion_bus::{Call, Target};
use pillion_edge::secrets::scrubbed;
use pillion_wire::{Error, Name, Payload, alias};
use serde_json::{Map, Value, json};

use super::config::Settings;
use crate::client::Client;
use crate::protocol;
use crate::result;

/// How many wrong arguments an error names.
const MAX_COMPLAINTS: usize = 5;

pub struct Tool {
    client: Arc<Client>,
    name: String,
    /// Its input schema, as JSON. Most tools of a large server are never called, so it is compiled
    /// at the first call.
    schema: Option<Payload>,
    validator: OnceLock<Option<Validator>>,
    /// Each argument that is repeated as a header, by its JSON pointer.
    mirrored: Vec<(String, HeaderName)>,
    lift_text: bool,
}

impl Tool {
    pub fn new(
        name: &str,
        mut rest: Map<String, Value>,
        bridge: &Name,
        settings: &Settings,
        client: &Arc<Client>,
    ) -> Result<(Target, Self), Error> {
        let prefix = &settings.prefix;
        let mut target = Target::tool(format!("{prefix}.{name}"))
            .or_else(|_| Target::tool(format!("{prefix}.{}", alias(name))))?
            .timeout(settings.timeout);

        if let Some(Value::String(description)) = rest.shift_remove("description") {
            target.description = description;
        }
        let mut mirrored = Vec::new();
        target.input_schema = rest.shift_remove("inputSchema").filter(Value::is_object);
        if let Some(schema) = &mut target.input_schema {
            take_mirrored(schema, "", &mut mirrored);
        }
        let schema = target.input_schema.as_ref().map(Payload::encode).transpose()?;
        // This offers to run the tool as an MCP task, which the bus does not pass on.
        rest.shift_remove("execution");
        target.details.insert("mcp".into(), json!({"bridge": bridge, "tool": rest}));

        let (client, name, lift_text) = (client.clone(), name.to_owned(), settings.lift_text);
        Ok((target, Self { client, name, schema, validator: OnceLock::new(), mirrored, lift_text }))
    }

    pub async fn call(self: Arc<Self>, call: Call) -> Result<Payload, Error> {
        let arguments = match call.payload().as_str() {
            "" | "null" => &json!({}).into(),
            _ => call.payload(),
        };
        let headers = self.check(arguments).map_err(|e| e.with_cause("source", "caller"))?;
        match self.client.call(&self.name, arguments, headers, &call).await {
            Ok(result) => result::to_bus(&result, self.lift_text).map_err(scrubbed),
            Err(error) => Err(scrubbed(error.with_cause("source", "server"))),
        }
    }

    fn validator(&self) -> Option<&Validator> {
        let compile = || {
            let schema: Value = self.schema.as_ref()?.decode().ok()?;
            // `format` is a hint to models. A server that took it as a rule will say so itself.
            let built =
                jsonschema::options().offline().should_validate_formats(false).build(&schema);
            built
                .map_err(|why| {
                    tracing::warn!("only the server checks calls of {}: {why}", self.name)
                })
                .ok()
        };
        self.validator.get_or_init(compile).as_ref()
    }

    /// Checks the arguments, and gives the headers that repeat some of them.
    fn check(&self, arguments: &Payload) -> Result<HeaderMap, Error> {
        let Self { name, .. } = self;
        let arguments: Value = arguments.decode()?;
        if !arguments.is_object() {
            return Err(Error::invalid(format!("the arguments of {name} must be a JSON object")));
        }
        if let Some(validator) = self.validator().filter(|v| !v.is_valid(&arguments)) {
            // Values are left out, since one may be huge or secret.
            let complaints = validator.iter_errors(&arguments).take(MAX_COMPLAINTS).map(|error| {
                let path = error.instance_path().to_string();
                let subject =
                    path.strip_prefix('/').map_or("the object".into(), |p| format!("`{p}`"));
                let complaint = error.masked_with(&subject).to_string();
                match path.is_empty() || complaint.contains(&subject) {
                    true => complaint,
                    false => format!("{subject}: {complaint}"),
                }
            });
            let complaints = crate::excerpt(&complaints.collect::<Vec<_>>().join("; "));
            return Err(Error::invalid(format!("wrong arguments for {name}: {complaints}")));
        }
        let headers = self.mirrored.iter().filter_map(|(pointer, header)| {
            let value = match arguments.pointer(pointer)? {
                Value::String(text) => protocol::encode_header(text),
                plain @ (Value::Bool(_) | Value::Number(_)) => {
                    protocol::encode_header(&plain.to_string())
                }
                _ => return None,
            };
            Some((header.clone(), value))
        });
        Ok(headers.collect())
    }
}

/// Moves the `x-mcp-header` marks out of a schema. They concern the way to the server, and would
/// mislead whoever is offered the tool from the bus.
fn take_mirrored(schema: &mut Value, pointer: &str, found: &mut Vec<(String, HeaderName)>) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (key, property) in properties {
        let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        take_mirrored(property, &pointer, found);
        let mark = property.as_object_mut().and_then(|p| p.shift_remove("x-mcp-header"));
        if let Some(Value::String(name)) = mark
            && let Ok(header) = HeaderName::try_from(format!("mcp-param-{name}"))
        {
            found.push((pointer, header));
        }
    }
}
