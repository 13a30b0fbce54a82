//! A suite file: the agent to ask, and the cases to ask it.

mod cases;
mod parties;
mod table;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use cases::{Case, Scene};
pub use parties::{AgentSpec, ControllerSpec, Endpoint, JudgeSpec, Program};
use pillion_edge::SetupError;
use pillion_edge::document::{Source, read_text};
use pillion_edge::settings::Seconds;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::check::Check;

/// The most trials of one case.
pub const MAX_TRIALS: u32 = 1000;

/// How long an agent, a judge or a state controller may take, unless the suite says otherwise.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);

/// A suite that has been read and checked. It has no `Debug`, since it may hold secrets.
#[derive(Clone)]
pub struct Suite {
    /// What its results are filed under. By default it is the file's name.
    pub name: String,
    /// Who is asked. Without one, it is the node's own agent.
    pub agent: Option<AgentSpec>,
    /// Who grades rubrics.
    pub judge: Option<JudgeSpec>,
    /// Who resets and verifies the environment.
    pub state: Option<ControllerSpec>,
    /// How often each case is tried.
    pub trials: u32,
    /// How many trials run at once. With a state controller it is always one.
    pub concurrency: usize,
    /// How long a trial may take, unless its case says otherwise.
    pub timeout: Duration,
    /// The cases, each with the suite's own checks after its own.
    pub cases: Vec<Case>,
    /// The folder that the suite's paths are relative to, and that its programs run in.
    pub folder: PathBuf,
    /// Where its keys stand, for errors that are found later.
    pub source: Source,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with `agent` and `cases`")]
struct File {
    name: Option<String>,
    #[schemars(default, schema_with = "parties::agent_schema")]
    agent: Option<Value>,
    #[schemars(default, schema_with = "parties::judge_schema")]
    judge: Option<Value>,
    #[schemars(default, schema_with = "parties::controller_schema")]
    state: Option<Value>,
    #[schemars(range(max = MAX_TRIALS))]
    trials: Option<NonZero<u32>>,
    concurrency: Option<NonZero<u16>>,
    timeout: Option<Seconds>,
    checks: Option<Vec<Check>>,
    #[schemars(schema_with = "cases::schema")]
    cases: Value,
}

impl Suite {
    /// Reads a YAML or JSON file, and the files of cases that it names.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, SetupError> {
        Self::parse(path.as_ref(), &read_text(path.as_ref())?)
    }

    /// The JSON Schema of a suite's file.
    pub fn schema() -> Value {
        pillion_edge::document::schema::<File>("A Pillion suite", |_| {})
    }

    /// Reads `text` as if it stood at `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self, SetupError> {
        let (source, value) = Source::parse(&path.display().to_string(), text)?;
        let file: File = source.read("", value)?;
        let trials = file.trials.map_or(1, NonZero::get);
        if trials > MAX_TRIALS {
            return Err(source.error("trials", format!("expected at most {MAX_TRIALS}")));
        }
        let folder = path.parent().unwrap_or(path);
        let (has_judge, has_controller) = (file.judge.is_some(), file.state.is_some());
        let reader = cases::Reader::new(file.checks.unwrap_or_default(), has_judge, has_controller);
        let cases = reader.list(&source, folder, file.cases)?;
        let controller = |state| ControllerSpec::read(&source, "state", state);
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            name: file.name.unwrap_or_else(stem),
            agent: file.agent.map(|agent| parties::read(&source, "agent", agent)).transpose()?,
            judge: file.judge.map(|judge| JudgeSpec::read(&source, judge)).transpose()?,
            state: file.state.map(controller).transpose()?,
            trials,
            concurrency: file.concurrency.map_or(4, |most| most.get().into()),
            timeout: file.timeout.map_or(TIMEOUT, |Seconds(time)| time),
            cases,
            folder: Path::new(".").join(folder),
            source,
        })
    }
}
