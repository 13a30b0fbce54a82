//! The agent under test: what it declares, and whether the scripted model can drive it.

use std::sync::Arc;

use serde_json::Value;

use super::peers::Play;
use super::stage::Stage;
use super::{CannotRun, Finding, Halt, Suite, running};

#[derive(Clone)]
pub struct Subject {
    pub suite: Arc<Suite>,
    /// With every listener asked for.
    manifest: Arc<Value>,
    scripted: Finding,
    /// Whether its runs can complete here, with the scripted model or with one of its own.
    answers: Finding,
}

impl Subject {
    /// The inner error is the agent's: without a manifest nothing can be tested.
    pub async fn meet(suite: &Suite) -> Result<Finding<Self>, CannotRun> {
        let program = suite.program.to_string_lossy().into_owned();
        let mut command = running::command(suite);
        let started = running::Running::spawn(command.arg("--capabilities"), suite.patience);
        let bare = started.map_err(|error| CannotRun { program, reason: error.to_string() })?;
        let suite = Arc::new(suite.clone());
        Ok(Self { suite, manifest: Arc::default(), scripted: Ok(()), answers: Ok(()) }
            .probe(bare)
            .await)
    }

    async fn probe(mut self, bare: running::Running) -> Finding<Self> {
        let asking = |halt: Halt| halt.during("--capabilities");
        let bare = async { bare.end().await?.json() }.await.map_err(asking)?;
        let stage = Stage::new(self.clone()).await?;
        // An agent without a listener need not know the flags for one.
        let serving = stage.launch("reactive").listener()?.metrics_port()?.manifest().await;
        self.manifest = serving.unwrap_or(bare).into();
        self.answers = Self::try_a_run(&stage).await;
        self.scripted = self.answers.clone().and_then(|()| match stage.model.count() {
            0 => Err(Halt::NotApplicable("the agent answers without the scripted model".into())),
            _ => Ok(()),
        });
        Ok(self)
    }

    async fn try_a_run(stage: &Stage) -> Finding {
        let ended = stage.once(Play::Answer).end().await;
        if stage.model.heard_another_protocol() {
            let why = "the agent does not speak OpenAI-style chat completions";
            return Err(Halt::NotApplicable(why.into()));
        }
        // Once the model has been called, the checks can say better what else is wrong.
        let ran = ended.and_then(|ended| match stage.model.count() {
            0 => ended.succeeded(),
            _ => Ok(()),
        });
        ran.map_err(|halt| halt.during("a plain run in once mode"))
    }

    pub fn surface(&self, key: &str) -> &Value {
        &self.manifest["surfaces"][key]
    }

    pub fn declares(&self, key: &str) -> bool {
        !matches!(self.surface(key), Value::Null | Value::Bool(false))
    }

    /// Ends the part as not applicable unless all these surfaces are declared.
    pub fn needs(&self, keys: &[&str]) -> Finding {
        keys.iter()
            .find(|key| !self.declares(key))
            .map_or(Ok(()), |key| undeclared("surfaces", key))
    }

    /// A sidecar's agent takes its own steps, so a sidecar declares no limit to them.
    pub fn needs_limit(&self, key: &str) -> Finding {
        if self.manifest["limits"][key].is_null() { undeclared("limits", key) } else { Ok(()) }
    }

    pub fn needs_verbs(&self, verbs: &[&str]) -> Finding {
        self.needs(&["management"])?;
        listed(self.surface("operator_tools"), verbs, "operator_tools")
    }

    pub fn needs_methods(&self, methods: &[&str]) -> Finding {
        self.needs(&["management", "a2a"])?;
        listed(&self.surface("a2a")["methods"], methods, "a2a.methods")
    }

    /// Ends the part unless the agent's runs follow the scripted model.
    pub fn needs_model(&self) -> Finding {
        self.scripted.clone()
    }

    /// Ends the part unless the agent's runs can complete.
    pub fn needs_answers(&self) -> Finding {
        self.answers.clone()
    }

    pub fn is_scripted(&self) -> bool {
        self.scripted.is_ok()
    }
}

fn listed(list: &Value, names: &[&str], key: &str) -> Finding {
    let has = |name: &str| list.as_array().is_some_and(|list| list.iter().any(|n| n == name));
    let missing = names.iter().find(|name| !has(name));
    missing.map_or(Ok(()), |name| undeclared("surfaces", &format!("{key}: {name}")))
}

fn undeclared(block: &str, key: &str) -> Finding {
    Err(Halt::NotApplicable(format!("the manifest does not declare {block}.{key}")))
}
