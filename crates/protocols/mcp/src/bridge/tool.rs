//! One tool of a server, as a target.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use jsonschema::Validator;
use pillion_bus::{Call, Target};
use pillion_edge::secrets::scrubbed;
use pillion_wire::{Error, Name, Payload, alias};
use serde_json::{Map, Value, json};

use super::config::Settings;
use crate::client::{Client, ToolCall};
use crate::protocol::{self, Meta};
use crate::result;

/// How many wrong arguments an error names.
const MAX_COMPLAINTS: usize = 5;

pub struct Tool {
    client: Arc<Client>,
    name: String,
    validator: Option<Validator>,
    /// Each argument that is repeated as a header, by its JSON pointer.
    mirrored: Vec<(String, HeaderName)>,
    lift_text: bool,
}

impl Tool {
    pub fn new(
        name: &str,
        definition: &Value,
        bridge: &Name,
        settings: &Settings,
        client: &Arc<Client>,
    ) -> Result<(Target, Self), Error> {
        let prefix = &settings.prefix;
        let mut target = Target::tool(format!("{prefix}.{name}"))
            .or_else(|_| Target::tool(format!("{prefix}.{}", alias(name))))?
            .timeout(settings.timeout);

        let mut rest = definition.as_object().cloned().unwrap_or_default();
        if let Some(Value::String(description)) = rest.shift_remove("description") {
            target.description = description;
        }
        let (mut validator, mut mirrored) = (None, Vec::new());
        target.input_schema = rest.shift_remove("inputSchema").filter(Value::is_object);
        if let Some(schema) = &mut target.input_schema {
            take_mirrored(schema, "", &mut mirrored);
            // `format` is a hint to models. A server that took it as a rule will say so itself.
            match jsonschema::options().offline().should_validate_formats(false).build(schema) {
                Ok(compiled) => validator = Some(compiled),
                Err(why) => {
                    tracing::warn!("only the server checks calls of {}: {why}", target.name)
                }
            }
        }
        // This offers to run the tool as an MCP task, which the bus does not pass on.
        rest.shift_remove("execution");
        target.details.insert("mcp".into(), json!({"bridge": bridge, "tool": rest}));

        let (client, name, lift_text) = (client.clone(), name.to_owned(), settings.lift_text);
        Ok((target, Self { client, name, validator, mirrored, lift_text }))
    }

    pub async fn call(self: Arc<Self>, call: Call) -> Result<Payload, Error> {
        let arguments = match call.payload().as_str() {
            "" | "null" => &json!({}).into(),
            _ => call.payload(),
        };
        let headers = self.check(arguments).map_err(|e| e.with_cause("source", "caller"))?;
        let (request, info) = (call.request(), call.info());
        let span = || info.span().to_string().into();
        let context = Meta {
            session_id: request.session_id.clone(),
            traceparent: Some(request.traceparent.clone().unwrap_or_else(span)),
            run_id: Some(info.run.text().clone()),
            ..Meta::default()
        };
        let call = &call;
        // Progress is a courtesy, so a frame that cannot be sent does not fail the call.
        let progress = |params| async move { drop(call.delta(progress_delta(&params)).await) };
        let used = ToolCall { name: &self.name, arguments, context, headers };
        match self.client.call(used, progress).await {
            Ok(result) => result::to_bus(&result, self.lift_text).map_err(scrubbed),
            Err(error) => Err(scrubbed(error.with_cause("source", "server"))),
        }
    }

    /// Checks the arguments, and gives the headers that repeat some of them.
    fn check(&self, arguments: &Payload) -> Result<HeaderMap, Error> {
        let Self { name, .. } = self;
        let arguments: Value = arguments.decode()?;
        if !arguments.is_object() {
            return Err(Error::invalid(format!("the arguments of {name} must be a JSON object")));
        }
        if let Some(validator) = self.validator.as_ref().filter(|v| !v.is_valid(&arguments)) {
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

fn progress_delta(params: &Payload) -> Value {
    let mut data: Map<String, Value> = params.decode().unwrap_or_default();
    let message = data.shift_remove("message").filter(Value::is_string);
    data.retain(|key, _| key == "progress" || key == "total");
    json!({"delta": message.unwrap_or_else(|| "".into()), "data": data})
}
