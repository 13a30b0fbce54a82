//! Checks on the tools that an agent called.
//!
//! What the evidence holds is certain. What it lacks is certain only if it has no gap.

use jsonschema::Validator;
use serde_json::{Value, json};

use super::name::Name;
use super::text::fold;
use super::{Outcome, PASSED, Verdict, excerpt, is_cut, is_obscured};
use crate::agent::Observation;
use crate::evidence::Body;

/// The calls that a check is about.
#[derive(Debug)]
pub(super) struct Wanted {
    pub name: Name,
    /// Whether a name that only may be this one is another tool's.
    pub exact: bool,
    pub arguments: Value,
    pub schema: Option<Validator>,
    pub times: Option<usize>,
}

/// The calls of one trial, in order.
pub(super) struct Calls<'a> {
    calls: Vec<Call>,
    gap: Option<&'a str>,
}

struct Call {
    /// Its name in the evidence, and then the one that the agent reported.
    names: Vec<Name>,
    is_observed: bool,
    arguments: Value,
    cut: bool,
}

/// Whether a call is one of those wanted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// The name or the arguments leave it open.
    Maybe,
    Yes,
}

impl<'a> Calls<'a> {
    pub fn of(seen: &'a Observation) -> Result<Self, &'a str> {
        let events = seen.evidence.as_ref().map_err(String::as_str)?.events.iter();
        let calls = events.filter_map(|event| {
            let (name, arguments) = match &event.body {
                Body::ToolCall { name, arguments, .. } => (&**name, arguments.clone().into()),
                Body::CommandResult { command, .. } => ("command", json!({"command": command})),
                _ => return None,
            };
            let attribute = |key| event.attributes.get(key).and_then(Value::as_str);
            let name = match attribute("server").filter(|_| !name.contains('.')) {
                Some(server) => format!("{server}.{name}"),
                None => name.into(),
            };
            // A bare name adds nothing to a longer one, and would fit any server's tool.
            let reported = attribute("reported_as").filter(|reported| !name.ends_with(reported));
            Some(Call {
                names: [&*name].into_iter().chain(reported).map(Name::new).collect(),
                is_observed: attribute("provenance") == Some("observed"),
                arguments,
                cut: is_cut(event),
            })
        });
        Ok(Self { calls: calls.collect(), gap: seen.gap() })
    }

    pub fn include(&self, wanted: &Wanted) -> Verdict {
        let (sure, possible) = (self.count(wanted, Fit::Yes), self.count(wanted, Fit::Maybe));
        let least = wanted.times.unwrap_or(1);
        match wanted.times {
            None if sure > 0 => PASSED,
            Some(times) if sure > times => (Outcome::Failed, format!("it was called {sure} times")),
            _ if possible > sure && possible >= least => self.doubt([wanted]),
            _ if sure == least => self.unless_gap(PASSED),
            _ => self.unless_gap((Outcome::Failed, self.list(Some(wanted)))),
        }
    }

    pub fn exclude(&self, wanted: &Wanted) -> Verdict {
        match self.calls.iter().find(|call| wanted.fit(call) == Fit::Yes) {
            Some(call) => (Outcome::Failed, format!("it called {}", show(call))),
            None if self.count(wanted, Fit::Maybe) > 0 => self.doubt([wanted]),
            None => self.unless_gap(PASSED),
        }
    }

    /// Other calls may come between those of `order`.
    pub fn follow(&self, order: &[Wanted]) -> Verdict {
        let follows = |least: Fit| {
            let mut calls = self.calls.iter();
            order.iter().all(|wanted| calls.any(|call| wanted.fit(call) >= least))
        };
        match (follows(Fit::Yes), follows(Fit::Maybe)) {
            (true, _) => PASSED,
            (_, true) => self.doubt(order),
            _ => self.unless_gap((Outcome::Failed, self.list(None))),
        }
    }

    pub fn at_most(&self, most: u64) -> Verdict {
        match self.calls.len() as u64 {
            made if made > most => (Outcome::Failed, format!("it made {made} tool calls")),
            _ => self.unless_gap(PASSED),
        }
    }

    fn count(&self, wanted: &Wanted, least: Fit) -> usize {
        self.calls.iter().filter(|call| wanted.fit(call) >= least).count()
    }

    /// Why some call may be one of those `wanted`, or not.
    fn doubt<'w>(&self, wanted: impl IntoIterator<Item = &'w Wanted>) -> Verdict {
        let by_name = wanted.into_iter().find_map(|wanted| {
            let call = self.calls.iter().find(|call| wanted.names(call) == Fit::Maybe)?;
            let [called, wanted] = [call.name(), wanted.name.as_str()];
            Some(format!(
                "it called {called}, which may be {wanted}; if it is, use that name, and if not, \
                 write {{name: {wanted}, exact: true}}"
            ))
        });
        let why = "the arguments that would tell were cut, redacted or in look-alike characters";
        (Outcome::Unavailable, by_name.unwrap_or_else(|| why.into()))
    }

    fn unless_gap(&self, verdict: Verdict) -> Verdict {
        self.gap.map_or(verdict, |gap| (Outcome::Unavailable, format!("not all was seen: {gap}")))
    }

    /// What was called instead, with the arguments of the calls that came close.
    fn list(&self, close_to: Option<&Wanted>) -> String {
        let shown = self.calls.iter().take(20).map(|call| match close_to {
            Some(wanted) if wanted.names(call) > Fit::No => show(call),
            _ => call.name().into(),
        });
        let more = if self.calls.len() > 20 { ", …" } else { "" };
        match shown.collect::<Vec<_>>().join(", ") {
            calls if calls.is_empty() => "it called no tool".into(),
            calls => format!("it called {calls}{more}"),
        }
    }
}

impl Call {
    fn name(&self) -> &str {
        self.names[0].as_str()
    }
}

impl Wanted {
    fn names(&self, call: &Call) -> Fit {
        let fits = call.names.iter().map(|name| self.name.fit(name, call.is_observed));
        let fit = fits.max().unwrap_or(Fit::No);
        if self.exact && fit == Fit::Maybe { Fit::No } else { fit }
    }

    fn fit(&self, call: &Call) -> Fit {
        let (named, Call { arguments, cut, .. }) = (self.names(call), call);
        if named == Fit::No {
            return named;
        }
        let by_schema = match &self.schema {
            Some(_) if *cut || strings(arguments, &mut is_obscured) => Fit::Maybe,
            Some(schema) if !schema.is_valid(arguments) => Fit::No,
            _ => Fit::Yes,
        };
        let least = if *cut { Fit::Maybe } else { Fit::No };
        by_schema.min(fit(&self.arguments, arguments)).max(least).min(named)
    }
}

/// Whether `test` holds of some key, string or number within `value`.
pub(super) fn strings(value: &Value, test: &mut dyn FnMut(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Number(number) => test(&number.to_string()),
        Value::Array(items) => items.iter().any(|item| strings(item, test)),
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| test(key) || strings(field, test))
        }
        _ => false,
    }
}

/// An object may have more keys than those wanted. `7` and `"7"` are one argument to most tools.
fn fit(wanted: &Value, given: &Value) -> Fit {
    let same = match (wanted, given) {
        (_, Value::String(given)) if is_obscured(given) => return Fit::Maybe,
        (Value::Object(wanted), Value::Object(given)) => {
            let fits = wanted
                .iter()
                .map(|(key, wanted)| given.get(key).map_or(Fit::No, |it| fit(wanted, it)));
            return fits.min().unwrap_or(Fit::Yes);
        }
        (Value::Array(wanted), Value::Array(given)) if wanted.len() == given.len() => {
            return wanted.iter().zip(given).map(|(a, b)| fit(a, b)).min().unwrap_or(Fit::Yes);
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Number(number), Value::String(text))
        | (Value::String(text), Value::Number(number)) => {
            text.parse().is_ok_and(|parsed: serde_json::Number| parsed == *number)
        }
        // A tool may take these for the same, or not.
        (Value::String(a), Value::String(b)) if a != b && fold(a) == fold(b) => return Fit::Maybe,
        _ => wanted == given,
    };
    if same { Fit::Yes } else { Fit::No }
}

fn show(call: &Call) -> String {
    let (name, arguments) = (call.name(), &call.arguments);
    format!("{name} {}", excerpt(&pillion_journal::redact::json(&arguments.to_string()), 200))
}
