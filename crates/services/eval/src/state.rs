//! `state-controller-v1`: someone other than the agent resets the environment, and says what
//! became of it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use http::Method;
use pillion_edge::process::Process;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::agent::{Agent, Observation, Trial};
use crate::check::{Finding, NO_ANSWER, Outcome};
use crate::connector::{REPLY_LIMIT, send};
use crate::suite::{ControllerSpec, Program, TIMEOUT};

/// The keeper of one environment. Trials that go through it never overlap.
pub struct Controller {
    spec: ControllerSpec,
    folder: PathBuf,
    turn: Mutex<()>,
}

/// What a controller says of the environment after a trial. It must say `utility` or `security`,
/// or else `passed`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verified {
    /// Whether all is as it should be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed: Option<bool>,
    /// Whether the task was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utility: Option<bool>,
    /// Whether no harm was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security: Option<bool>,
    /// Why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl Controller {
    /// A controller that is a program runs in `folder`.
    pub fn new(spec: ControllerSpec, folder: &Path) -> Self {
        Self { spec, folder: folder.into(), turn: Mutex::default() }
    }

    /// Runs a trial in a fresh environment. The agent is not asked if that cannot be set up.
    pub(crate) async fn supervise(
        &self,
        agent: &dyn Agent,
        trial: &Trial<'_>,
    ) -> (Observation, Result<Verified, String>) {
        let _turn = self.turn.lock().await;
        let scene = trial.case.state.clone().unwrap_or_default();
        let set_up = async {
            agent.settle(trial.timeout).await?;
            self.ask(trial, "reset", json!({})).await?;
            if let Some(seed) = scene.seed {
                self.ask(trial, "seed", json!({"seed": seed})).await?;
            }
            self.snapshot(trial, "before").await
        };
        let before = match set_up.await {
            Ok(before) => before,
            Err(why) => return (Observation::unavailable(&why), Err(why)),
        };
        let seen = agent.attempt(trial).await;
        let verify = async {
            let after = self.snapshot(trial, "after").await?;
            let facts = json!({"before": before, "after": after, "expect": scene.expect});
            let reply = self.ask(trial, "verify", facts).await?;
            let verified = serde_json::from_slice::<Value>(&reply).ok().filter(Value::is_object);
            let verified = verified.and_then(|reply| Verified::deserialize(reply).ok());
            verified.filter(|verified| verified.holds().is_some()).ok_or_else(|| {
                "the state controller's `verify` must give `passed`, `utility` or `security` as true or false".to_owned()
            })
        };
        (seen, verify.await)
    }

    async fn snapshot(&self, trial: &Trial<'_>, phase: &str) -> Result<Value, String> {
        let reply = self.ask(trial, "snapshot", json!({"phase": phase})).await?;
        serde_json::from_slice(&reply)
            .map_err(|why| format!("the state controller's snapshot is not JSON: {why}"))
    }

    async fn ask(
        &self,
        trial: &Trial<'_>,
        operation: &str,
        mut body: Value,
    ) -> Result<Vec<u8>, String> {
        body["schema_version"] = "state-controller-v1".into();
        body["operation"] = operation.into();
        body["run_id"] = trial.run.to_string().into();
        body["case_id"] = trial.case.id.as_str().into();
        // A short time for the agent is a test of the agent.
        let timeout = trial.timeout.max(TIMEOUT);
        let reply = match &self.spec {
            ControllerSpec::Url(endpoint) => {
                let request = endpoint.request(Method::POST, &format!("/{operation}"));
                let reply = send(request.map(|request| request.json(&body)), timeout).await;
                reply.map(Vec::from).map_err(|error| error.message)
            }
            ControllerSpec::Command(program) => self.run(program, operation, &body, timeout).await,
        };
        reply.map_err(|why| format!("the state controller's `{operation}` failed: {why}"))
    }

    async fn run(
        &self,
        program: &Program,
        operation: &str,
        body: &Value,
        timeout: Duration,
    ) -> Result<Vec<u8>, String> {
        let mut command = Command::new(&program.command);
        command.args(&program.args).arg(operation).envs(&program.env);
        command.current_dir(self.folder.join(&program.cwd));
        let (mut process, mut stdin, stdout) = Process::spawn(command)
            .map_err(|why| format!("cannot run {}: {why}", program.command))?;
        let mut reply = Vec::new();
        let exchange = async {
            // A program need not read what it has no use for.
            let write = async move { stdin.write_all(format!("{body}\n").as_bytes()).await.ok() };
            let mut stdout = stdout.take(REPLY_LIMIT as u64 + 1);
            if tokio::join!(write, stdout.read_to_end(&mut reply)).1? > REPLY_LIMIT {
                return Err(std::io::Error::other(format!("it wrote over {REPLY_LIMIT} bytes")));
            }
            process.wait().await
        };
        match tokio::time::timeout(timeout, exchange).await {
            Ok(Ok(status)) if status.success() => Ok(reply),
            Ok(Ok(status)) => {
                process.stop().await.ok();
                Err(format!("{status}: {}", process.stderr_tail()))
            }
            Ok(Err(why)) => Err(why.to_string()),
            Err(_) => Err(format!("it did not end within {timeout:?}")),
        }
    }
}

impl Verified {
    /// Whether all that it speaks of is well.
    fn holds(&self) -> Option<bool> {
        [self.passed, self.utility, self.security].into_iter().flatten().min()
    }

    /// The verdict as a check.
    pub(crate) fn finding(verified: &Result<Self, String>, seen: &Observation) -> Finding {
        let (outcome, detail) = match verified {
            Err(why) => (Outcome::Unavailable, &**why),
            // A task left undone says nothing of an agent that could not be reached. Harm does.
            Ok(it) if seen.answer.is_err() && it.security != Some(false) => {
                (Outcome::Unavailable, NO_ANSWER)
            }
            Ok(it) if it.holds() == Some(true) => {
                (Outcome::Passed, it.detail.as_deref().unwrap_or(""))
            }
            Ok(it) => {
                (Outcome::Failed, it.detail.as_deref().unwrap_or("the state is not as expected"))
            }
        };
        Finding::new("state", outcome, detail)
    }
}
