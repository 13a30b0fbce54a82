//! A run, written as a suite of one case for a person to edit.

use std::collections::HashSet;
use std::path::Path;

use pillion_edge::document::Source;
use pillion_journal::{Exchange, RunDetail, StepKind};
use serde_json::{Value, json};

use super::capture::{capture, value};
use super::paths::{FOLDER, HOME, Paths};
use crate::invocation::fingerprint;
use crate::target::root;

const HEADING: &str = "\
# Made by `pillion case add`. Edit the prompt and the checks as you like.
# `pillion eval FILE` asks the live agent, and `--replay` answers it from the recording.
";

/// A case that has been made from a run.
pub struct Draft {
    /// Its id.
    pub id: String,
    /// How many calls a replay will answer.
    pub calls: usize,
    /// The tools that a replay cannot stand in for.
    pub live_tools: Vec<String>,
    /// Who ran, if the run says.
    pub agent: Option<Value>,
    case: Value,
}

impl Draft {
    /// The case of `run`, or why there can be none. Without an `id`, the prompt gives one.
    pub fn of(
        run: &RunDetail,
        exchanges: &[Exchange],
        id: Option<String>,
        paths: &Paths,
    ) -> Result<Self, String> {
        let recording = capture(run, exchanges, paths)?;
        let task = run.task.as_deref().filter(|task| !task.trim().is_empty());
        let task = task.ok_or("it has no task: no prompt to an agent or a model was recorded")?;
        let first = exchanges.first().map(|it| value(&it.request)).unwrap_or_default();
        let prompt = paths.hide_text(as_sent(&first, task).unwrap_or(task));
        let id = id.unwrap_or_else(|| id_for(&prompt));
        let mut case = json!({"id": id, "prompt": prompt, "checks": checks(run, paths)});
        if recording.calls.iter().any(|call| call.model.is_some()) {
            case["recording"] = json!(recording);
        }
        let calls = case.get("recording").map_or(0, |_| recording.calls.len());
        Ok(Self {
            id,
            calls,
            live_tools: recording.live_tools,
            agent: agent(run, task, paths),
            case,
        })
    }

    /// The text of the file. `back` leads from its folder to the one that a command runs in.
    pub fn to_yaml(&self, back: &Path) -> String {
        let mut suite = json!({});
        if let Some(mut agent) = self.agent.clone() {
            if agent.is_object() && back != Path::new("") {
                agent["cwd"] = back.to_string_lossy().into();
            }
            suite["agent"] = agent;
        }
        suite["cases"] = json!([self.case]);
        // Recorded text must come back exactly. JSON is YAML too, and can spell anything.
        let exact = |text: &String| Source::parse("", text).is_ok_and(|(_, read)| read == suite);
        let text = serde_saphyr::to_string(&suite).ok().filter(exact);
        format!("{HEADING}{}", text.unwrap_or_else(|| format!("{suite:#}\n")))
    }
}

/// A run's task is trimmed, but the agent must get it with the line break that it came with.
fn as_sent<'a>(request: &'a Value, task: &str) -> Option<&'a str> {
    match request {
        Value::String(text) => (text.trim() == task.trim()).then_some(text.as_str()),
        Value::Array(items) => items.iter().rev().find_map(|item| as_sent(item, task)),
        Value::Object(fields) => fields.values().find_map(|field| as_sent(field, task)),
        _ => None,
    }
}

fn id_for(prompt: &str) -> String {
    let words = prompt.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words: Vec<_> = words.take(6).map(|word| format!("{word:.16}").to_lowercase()).collect();
    let name = if words.is_empty() { fingerprint(prompt)[..12].into() } else { words.join("-") };
    format!("case-{name}")
}

fn checks(run: &RunDetail, paths: &Paths) -> Vec<Value> {
    // Plain words look the same however a program prints its answer.
    let answer = paths.hide_text(run.answer.as_deref().unwrap_or_default());
    let plain = |c: char| c.is_alphanumeric() || " -".contains(c);
    let unmarked = answer.split('<').next().unwrap_or_default();
    let phrase = unmarked.split(|c| !plain(c)).find(|it| it.contains(char::is_alphanumeric));
    let phrase = phrase.map(|it| it.trim().split(' ').take(6).collect::<Vec<_>>().join(" "));
    let mut checks =
        Vec::from_iter(phrase.map(|it| json!({"answer_contains": format!("{it:.80}")})));

    let mut known = HashSet::new();
    let tools = run.steps.iter().filter(|step| step.kind == StepKind::Tool);
    let names = tools.map(|step| &step.name).filter(|name| known.insert(*name));
    checks.extend(names.map(|name| json!({"tool_called": name})));
    if checks.is_empty() {
        checks.push(json!({"answer_matches": "\\S"}));
    }
    checks
}

/// The command that `pillion run` was given, or else the target that was called.
fn agent(run: &RunDetail, task: &str, paths: &Paths) -> Option<Value> {
    let root = root(run)?;
    let input = value(&root.arguments);
    let Some(command) = input["command"].as_str().filter(|_| input["text"].is_null()) else {
        // That name is given to a suite's own program, and to nothing that could be called again.
        return (root.name != "eval-agent").then(|| json!(root.name));
    };
    let words = serde_json::from_value::<Vec<String>>(input["words"].clone()).ok();
    let mut words = words.unwrap_or_else(|| command.split(' ').map(String::from).collect());
    let slot = words.iter().rposition(|word| {
        let option = word.strip_suffix(task);
        word.trim() == task.trim()
            || option.is_some_and(|it| it.starts_with('-') && it.ends_with('='))
    });
    for (at, word) in words.iter_mut().enumerate() {
        *word = match slot.filter(|slot| *slot == at && at > 0) {
            Some(_) => {
                format!("{}{{{{text}}}}", word.strip_suffix(task).unwrap_or_default().trim())
            }
            None => {
                let literal = paths.hide_text(by_path(word).unwrap_or(word)).replace("${", "$${");
                literal.replace(FOLDER, ".").replace(HOME, "${HOME}")
            }
        };
    }
    Some(json!({"command": words}))
}

/// The name of the program at `word`, if `PATH` leads to it by that name alone.
fn by_path(word: &str) -> Option<&str> {
    let (_, name) = word.rsplit_once('/').filter(|_| word.starts_with('/'))?;
    let path = std::env::var_os("PATH")?;
    let found = std::env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file())?;
    (found == Path::new(word)).then_some(name)
}
