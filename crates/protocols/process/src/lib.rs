//! The `command` bridge: a program becomes an agent, and is started once for each call.
//!
//! ```
//! use pillion_bus::bridge::Registry;
//! use pillion_process::CommandAgent;
//!
//! Registry::default().register(CommandAgent::TYPE, CommandAgent::new);
//! ```

mod arguments;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use pillion_bus::Call;
use pillion_bus::bridge::{Bridge, ConfigError, Context, Form, Spec};
use pillion_edge::agent::{self, Answer};
use pillion_edge::process::{self, Process};
use pillion_edge::secrets::scrubbed;
use pillion_edge::settings::{NoMappings, Seconds, wrong};
use pillion_wire::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStdout;

use crate::arguments::Arguments;

/// How long stdout may stay open and silent after the program has exited. Something that it left
/// running in the background may never close it.
const LINGER: Duration = Duration::from_secs(1);

/// Serves a program as the agent that has the bridge's name.
pub struct CommandAgent(Arc<Program>);

/// A program's variables, by name.
pub type Variables = BTreeMap<String, String>;

/// Put in the bridges' extensions, it edits the variables of each call's program, such as to point
/// it at model URLs that belong to the call's run. What it returns is dropped when the call ends.
#[derive(Clone)]
pub struct CallVariables(Arc<Edit>);

type Edit = dyn Fn(&Call, &mut Variables) -> Result<Box<dyn Send>, Error> + Send + Sync;

impl CallVariables {
    /// `edit` sees the configured variables and those of the run, and has the last word.
    pub fn new<Guard: Send + 'static>(
        edit: impl Fn(&Call, &mut Variables) -> Result<Guard, Error> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |call, variables| Ok(Box::new(edit(call, variables)?))))
    }
}

impl CommandAgent {
    /// The bridge's `type` in a config.
    pub const TYPE: &str = "command";

    /// The settings that it takes.
    pub const FORM: Form = Form::of::<Config, NoMappings>();

    /// Checks the settings. It starts nothing.
    pub fn new(spec: &Spec) -> Result<Self, ConfigError> {
        let (config, NoMappings {}): (Config, _) = (spec.config()?, spec.mappings()?);
        if config.command.trim().is_empty() {
            return Err(wrong("command", "name the program"));
        }
        Ok(Self(Arc::new(Program { arguments: Arguments::read(&config)?, config })))
    }
}

impl Bridge for CommandAgent {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let program = self.0.clone();
        let Config { description, timeout, concurrency, .. } = &program.config;
        let target = agent::target(context.name(), description)?
            .timeout(timeout.unwrap_or(Seconds::of(600)).0)
            .concurrency(concurrency.map_or(64, usize::from));
        let more = context.extensions().get::<CallVariables>().cloned();
        let handler = move |call| {
            let (program, more) = (program.clone(), more.clone());
            async move { program.answer(&call, more).await.map_err(scrubbed) }
        };
        context.serve(target, handler).await
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    command: String,
    args: Vec<String>,
    env: Variables,
    cwd: Option<PathBuf>,
    description: String,
    timeout: Option<Seconds>,
    concurrency: Option<std::num::NonZeroUsize>,
}

struct Program {
    config: Config,
    arguments: Arguments,
}

impl Program {
    /// Dropping the future kills the program and all that it has started.
    async fn answer(&self, call: &Call, more: Option<CallVariables>) -> Result<Value, Error> {
        let name = &self.config.command;
        let text = agent::text(call.payload())?;
        let (arguments, input) = self.arguments.with(&text)?;
        let mut variables = self.variables(call);
        let _guard = more.map(|more| more.0(call, &mut variables)).transpose()?;
        let mut command = process::command(name);
        command.args(arguments).envs(variables);
        if let Some(folder) = &self.config.cwd {
            command.current_dir(folder);
        }
        let (mut process, mut stdin, stdout) =
            Process::spawn(command).map_err(|error| self.not_started(&error))?;

        // A program may answer before it has read everything, or never read at all.
        let write = async move {
            stdin.write_all(input.as_bytes()).await.ok();
            drop(stdin);
            std::future::pending().await
        };
        let mut answer = Answer::new(call);
        tokio::select! {
            read = answer.push_bytes(None, output(&mut process, stdout)) => read?,
            never = write => never,
        }
        let status = process.wait().await.map_err(lost)?;
        if status.success() {
            return Ok(answer.finish());
        }
        process.stop().await.map_err(lost)?;
        let message = match process.stderr_tail() {
            said if said.is_empty() => format!("{name} failed ({status})"),
            said => format!("{name} failed ({status}): {said}"),
        };
        Err(Error::unavailable(message).with_cause("exit_code", status.code()))
    }

    fn variables(&self, call: &Call) -> Variables {
        let mut variables = self.config.env.clone();
        variables.insert("PILLION_RUN_ID".into(), call.info().run.to_string());
        variables.insert("TRACEPARENT".into(), call.info().span().to_string());
        let request = call.request();
        for (name, value) in
            [("PILLION_SESSION_ID", &request.session_id), ("PILLION_USER_ID", &request.user_id)]
        {
            variables.extend(value.as_ref().map(|value| (name.into(), value.to_string())));
        }
        variables
    }

    fn not_started(&self, error: &io::Error) -> Error {
        let Config { command, cwd, .. } = &self.config;
        if error.kind() == io::ErrorKind::ArgumentListTooLong {
            return Error::invalid("the text is too long for an argument; pass it on stdin");
        }
        let place = cwd.as_ref().map(|at| format!(" in {}", at.display())).unwrap_or_default();
        let hint = match error.kind() == io::ErrorKind::NotFound && command.contains(' ') {
            true => "; `command` is the program alone, and the rest goes in `args`",
            false => "",
        };
        Error::unavailable(format!("cannot run {command}{place}: {error}{hint}"))
    }
}

fn output(
    process: &mut Process,
    stdout: ChildStdout,
) -> impl Stream<Item = Result<Vec<u8>, Error>> {
    stream::try_unfold((process, stdout), |(process, mut stdout)| async {
        let mut chunk = Vec::with_capacity(64 << 10);
        let abandoned = async {
            process.wait().await.ok();
            tokio::time::sleep(LINGER).await;
        };
        tokio::select! {
            biased;
            read = stdout.read_buf(&mut chunk) => drop(read.map_err(lost)?),
            () = abandoned => {}
        }
        Ok((!chunk.is_empty()).then_some((chunk, (process, stdout))))
    })
}

fn lost(error: io::Error) -> Error {
    Error::unavailable(format!("lost touch with the program: {error}"))
}
