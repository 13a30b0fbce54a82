//! Config strings with places for a call's values.

use std::borrow::Cow;
use std::collections::BTreeMap;

use pillion_bus::Call;
use pillion_edge::agent;
use pillion_wire::Error;

/// The placeholders, in the order of [`Values`].
const NAMES: [&str; 4] = ["text", "session_id", "user_id", "run_id"];

/// Makes a value safe for the place that it goes to.
pub type Escape = fn(&str) -> Cow<str>;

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

    /// The body of a form with these fields.
    pub fn form(fields: &BTreeMap<String, String>, escape: Escape) -> Result<Self, String> {
        let mut parts = Vec::new();
        for (key, text) in fields {
            let between = if parts.is_empty() { "" } else { "&" };
            parts.push(Part::Fixed(format!("{between}{}=", escape(key))));
            parts.extend(Self::parse(text)?.0.into_iter().map(|part| match part {
                Part::Fixed(text) => Part::Fixed(escape(&text).into()),
                value => value,
            }));
        }
        Ok(Self(parts))
    }

    pub fn is_fixed(&self) -> bool {
        self.0.len() == 1
    }

    pub fn fill(&self, values: &Values, escape: Escape) -> String {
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
