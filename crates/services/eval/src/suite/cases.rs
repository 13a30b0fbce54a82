//! Cases, from the suite itself and from the files that it names.

use std::collections::HashSet;
use std::path::Path;

use pillion_edge::SetupError;
use pillion_edge::document::{Source, read_text};
use pillion_edge::settings::Seconds;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::table;
use crate::check::{Check, Text};
use crate::invocation::{MAX_INPUT, fingerprint, is_case_id};
use crate::replay::Recording;

/// A task, and what must hold when the agent has done it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a case with `prompt` and `checks`")]
pub struct Case {
    /// Its name in reports. By default it is made from the prompt.
    #[serde(default, deserialize_with = "text")]
    #[schemars(with = "Text")]
    pub id: String,
    /// The task: all that the agent is told.
    #[serde(deserialize_with = "text")]
    #[schemars(with = "Text")]
    pub prompt: String,
    /// A note for whoever reads the suite.
    pub description: Option<String>,
    /// What must hold.
    #[serde(default)]
    pub checks: Vec<Check>,
    /// How long a trial may take.
    pub timeout: Option<Seconds>,
    /// What the state controller is told.
    pub state: Option<Scene>,
    /// What a replay answers the agent with.
    pub recording: Option<Recording>,
}

/// The part of a case that is for the state controller. Pillion does not look inside.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scene {
    /// What to put into the environment after it has been reset.
    pub seed: Option<Value>,
    /// What to verify afterwards.
    pub expect: Option<Value>,
}

impl Case {
    /// The id in the form that the Target protocol demands.
    pub fn protocol_id(&self) -> String {
        [self.id.clone(), format!("case-{}", self.id)]
            .into_iter()
            .find(|id| is_case_id(id))
            .unwrap_or_else(|| id_for(&self.id))
    }
}

/// Collects the cases of one suite.
pub(super) struct Reader {
    shared: Vec<Check>,
    has_judge: bool,
    has_controller: bool,
    ids: HashSet<String>,
    cases: Vec<Case>,
}

impl Reader {
    pub fn new(shared: Vec<Check>, has_judge: bool, has_controller: bool) -> Self {
        Self { shared, has_judge, has_controller, ids: HashSet::new(), cases: Vec::new() }
    }

    /// Reads the suite's `cases`: the path of a file, or a list of cases and of such paths.
    pub fn list(
        mut self,
        source: &Source,
        folder: &Path,
        cases: Value,
    ) -> Result<Vec<Case>, SetupError> {
        if !self.has_judge
            && let Some(at) = self.shared.iter().position(Check::is_rubric)
        {
            return Err(source.error(&format!("checks[{at}]"), NO_JUDGE));
        }
        let entries = match cases {
            Value::Array(entries) if !entries.is_empty() => keyed("cases", entries),
            Value::String(_) => vec![("cases".into(), cases)],
            _ => return Err(source.error("cases", "expected a list of cases, or a file of them")),
        };
        for (key, entry) in entries {
            let Value::String(name) = entry else {
                self.add(source, &key, entry)?;
                continue;
            };
            let (path, before) = (folder.join(name), self.cases.len());
            let text = read_text(&path).map_err(|why| source.error(&key, why))?;
            self.file(&path, &text)?;
            if self.cases.len() == before {
                return Err(source.error(&key, format!("{} holds no case", path.display())));
            }
        }
        Ok(self.cases)
    }

    fn file(&mut self, path: &Path, text: &str) -> Result<(), SetupError> {
        let name = path.display().to_string();
        match &*path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase() {
            "csv" | "tsv" => table::read(&name, text, |row, case| self.add(row, "", case)),
            "jsonl" | "ndjson" => {
                let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
                lines.try_for_each(|(number, line)| {
                    let source = Source::line(&name, number);
                    let case = serde_json::from_str(line).map_err(|why| {
                        let at = why.column();
                        source
                            .error("", format!("expected one JSON object a line (see column {at})"))
                    })?;
                    self.add(&source, "", case)
                })
            }
            _ => {
                let (source, mut value) = Source::parse(&name, text)?;
                let cases = match (value.get_mut("cases").map(Value::take), value) {
                    // A suite of its own, as `pillion case add` writes, lends only its cases.
                    (Some(cases), _) => keyed("cases", source.read("cases", cases)?),
                    (_, Value::Array(cases)) => keyed("", cases),
                    (_, case) => vec![(String::new(), case)],
                };
                cases.into_iter().try_for_each(|(key, case)| self.add(&source, &key, case))
            }
        }
    }

    fn add(&mut self, source: &Source, key: &str, case: Value) -> Result<(), SetupError> {
        let wrong = |name: &str, why: &str| {
            Err(source.error(format!("{key}.{name}").trim_start_matches('.'), why))
        };
        let mut case: Case = source.read(key, case)?;
        if case.prompt.len() > MAX_INPUT {
            return wrong("prompt", &format!("expected at most {MAX_INPUT} bytes"));
        }
        case.id = if case.id.is_empty() { id_for(&case.prompt) } else { case.id.trim().into() };
        if case.id.contains(char::is_control) {
            return wrong("id", "expected one line of text");
        }
        if !self.ids.insert(case.id.clone()) {
            return wrong("id", &format!("another case is already named `{}`", case.id));
        }
        if !self.has_judge
            && let Some(at) = case.checks.iter().position(Check::is_rubric)
        {
            return wrong(&format!("checks[{at}]"), NO_JUDGE);
        }
        if case.state.is_some() && !self.has_controller {
            return wrong("state", "the suite needs a `state` controller for this");
        }
        case.checks.extend_from_slice(&self.shared);
        if case.checks.is_empty() && !self.has_controller {
            return wrong("checks", "a case needs a check, or it could never fail");
        }
        self.cases.push(case);
        Ok(())
    }
}

const NO_JUDGE: &str = "a rubric needs the suite's `judge`, the name of a model";

fn keyed(key: &str, entries: Vec<Value>) -> Vec<(String, Value)> {
    entries.into_iter().enumerate().map(|(at, entry)| (format!("{key}[{at}]"), entry)).collect()
}

fn id_for(text: &str) -> String {
    format!("case-{}", &fingerprint(text)[..12])
}

fn text<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Text::deserialize(from).map(|Text(text)| text)
}

/// A suite's `cases`, as [`Reader::list`] takes them.
pub(super) fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let entry = [generator.subschema_for::<String>(), generator.subschema_for::<Case>()];
    schemars::json_schema!({"type": ["array", "string"], "minItems": 1, "items": {"anyOf": entry}})
}
