//! Config strings with places for a call's values.

use std::borrow::Cow;

use pillion_bus::Call;
use pillion_edge::agent;
use pillion_wire::Error;
use serde_json::Value;

/// The placeholders, in the order of [`Values`].
const NAMES: [&str; 4] = ["text", "session_id", "user_id", "run_id"];

/// What the placeholders stand for in one call.
pub struct Values(pub [String; 4]);

impl Values {
    /// A call without a session is one of its own, so that no two callers share a conversation.
    pub fn of(call: &Call) -> Result<Self, Error> {
        let (request, info) = (call.request(), call.info());
        let session = request.session_id.as_deref().unwrap_or(&info.run);
        let user = request.user_id.as_deref().or(info.actor.as_deref()).unwrap_or_default();
        let text = agent::text(call.payload())?;
        Ok(Self([text, session.into(), user.into(), info.run.to_string()]))
    }
}

/// It is split once, when the config is read, so a value is never searched for placeholders.
pub struct Template(Vec<Part>);

enum Part {
    Fixed(String),
    Value(usize),
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut parts, mut fixed_from) = (Vec::new(), 0);
        for (close, _) in text.match_indices("}}") {
            let Some(open) = text[fixed_from..close].rfind("{{") else { continue };
            let open = fixed_from + open;
            let name = text[open + 2..close].trim();
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                continue;
            }
            let unknown =
                || format!("unknown placeholder `{name}`; there are {}", NAMES.join(", "));
            let value = NAMES.iter().position(|known| *known == name).ok_or_else(unknown)?;
            parts.extend([Part::Fixed(text[fixed_from..open].into()), Part::Value(value)]);
            fixed_from = close + 2;
        }
        parts.push(Part::Fixed(text[fixed_from..].into()));
        Ok(Self(parts))
    }

    pub fn is_fixed(&self) -> bool {
        self.0.len() == 1
    }

    pub fn fill(&self, values: &Values, escape: impl Fn(&str) -> Cow<str>) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Fixed(text) => Cow::from(text),
            Part::Value(at) => escape(&values.0[*at]),
        });
        parts.collect()
    }

    pub fn plain(&self, values: &Values) -> String {
        self.fill(values, |value| value.into())
    }
}

/// A JSON value whose strings are templates.
pub enum JsonTemplate {
    Text(Template),
    List(Vec<Self>),
    Object(Vec<(String, Self)>),
    Fixed(Value),
}

impl JsonTemplate {
    pub fn parse(value: &Value) -> Result<Self, String> {
        Ok(match value {
            Value::String(text) => Self::Text(Template::parse(text)?),
            Value::Array(items) => {
                Self::List(items.iter().map(Self::parse).collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                let fields =
                    fields.iter().map(|(key, value)| Ok((key.clone(), Self::parse(value)?)));
                Self::Object(fields.collect::<Result<_, String>>()?)
            }
            fixed => Self::Fixed(fixed.clone()),
        })
    }

    pub fn fill(&self, values: &Values) -> Value {
        match self {
            Self::Text(template) => template.plain(values).into(),
            Self::List(items) => items.iter().map(|item| item.fill(values)).collect(),
            Self::Object(fields) => fields.iter().map(|(k, v)| (k, v.fill(values))).collect(),
            Self::Fixed(value) => value.clone(),
        }
    }
}
