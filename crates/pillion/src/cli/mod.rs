//! The `pillion` command: one module for each group of subcommands.

mod attached;
mod backup;
mod bus;
mod case;
mod certs;
mod client;
mod conform;
mod console;
mod ctl;
mod demo;
mod describe;
mod durable;
mod eval;
mod eval_run;
mod hints;
mod knowledge;
pub(crate) mod logging;
mod mcp_wrap;
mod output;
mod place;
mod run;
mod runs;
mod serve;
pub(crate) mod signals;
mod token;

use std::io::{self, ErrorKind};
use std::num::NonZero;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
pub use client::Api;
pub use logging::start as start_log;
use pillion_journal::secrets::scrub;

use crate::NodeError;

/// Rides behind any AI agent: connects it, records it, learns from it, evaluates and controls it.
#[derive(Parser)]
#[command(name = "pillion", version)]
#[command(
    after_help = "With flags and no command, Pillion is a managed agent: `pillion --mode once --help`"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the whole loop on a sample agent, and serve the console
    Demo(demo::Demo),
    /// Run an unmodified agent, and record what it does
    Run(run::Run),
    /// Stand in front of a stdio MCP server, and record its tool calls
    McpWrap(mcp_wrap::McpWrap),
    /// Run a node
    Serve(serve::Serve),
    /// Print a link that signs you in to the web console
    Console(console::Console),
    /// List what can be called
    Targets(bus::Targets),
    /// Call a target and print its reply
    Invoke(bus::Invoke),
    /// Send an event
    Publish(bus::Publish),
    /// Print events as they are published
    Tail(bus::Tail),
    /// List and remove the groups that read durable events
    Groups(durable::Groups),
    /// List, retry and discard the durable events that a group has given up on
    DeadLetters(durable::DeadLetters),
    /// Read, prune and erase the record
    Runs(runs::Runs),
    /// Write the whole journal to a file, as a backup or for another store
    Export(backup::Export),
    /// Fill an empty store from an export
    Import(backup::Import),
    /// Find the lessons that fit a task
    Hints(hints::Hints),
    /// See and correct what is believed
    Knowledge(knowledge::Knowledge),
    /// Make cases from recorded runs
    Case(case::Case),
    /// Run a suite of cases against an agent, and check what it did
    Eval(eval::Eval),
    /// Score one case of a request on stdin against a registered Target
    EvalRun(eval_run::EvalRun),
    /// Watch, pause, cancel or drain an agent
    Ctl(ctl::Ctl),
    /// Make a local CA, and certificates for a server and its clients
    Certs(certs::Certs),
    /// Test any agent binary against the Agent Control Contract
    Conform(conform::Conform),
    /// Make, list and revoke tokens
    Token(token::Token),
    /// Print the API description, or the JSON Schema of a config or a suite
    Schema(describe::Schema),
    /// Print the script that completes Pillion's commands in a shell
    Completions(describe::Completions),
    /// Print the address and the token of a data folder's live node, for a client library
    #[command(hide = true)]
    Locate(describe::Locate),
    /// Serve the demo's toy shop as an MCP server on stdin and stdout
    #[command(hide = true)]
    SampleMcp,
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        if matches!(self, Self::Run(_) | Self::McpWrap(_) | Self::Eval(_)) {
            pillion_edge::secrets::register_environment();
        }
        match self {
            Self::Demo(command) => command.run().await,
            Self::Run(command) => command.run().await,
            Self::McpWrap(command) => command.run().await,
            Self::Serve(command) => command.run().await,
            Self::Console(command) => command.run().await,
            Self::Targets(command) => command.run().await,
            Self::Invoke(command) => command.run().await,
            Self::Publish(command) => command.run().await,
            Self::Tail(command) => command.run().await,
            Self::Groups(command) => command.run().await,
            Self::DeadLetters(command) => command.run().await,
            Self::Runs(command) => command.run().await,
            Self::Export(command) => command.run().await,
            Self::Import(command) => command.run().await,
            Self::Hints(command) => command.run().await,
            Self::Knowledge(command) => command.run().await,
            Self::EvalRun(command) => command.run().await,
            Self::Case(command) => command.run().await,
            Self::Eval(command) => command.run().await,
            Self::Ctl(command) => command.run().await,
            Self::Certs(command) => command.run(),
            Self::Conform(command) => command.run().await,
            Self::Token(command) => command.run().await,
            Self::Schema(command) => command.run().await,
            Self::Completions(command) => command.run(),
            Self::Locate(command) => command.run(),
            Self::SampleMcp => Ok(pillion_mcp::sample::serve_stdio().await?),
        }
    }
}

/// The command line is wrong: exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Ends the command with this exit code, and nothing more to say.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
struct Exit(u8);

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let ended = if crate::managed::is_meant() {
        run(async { Err(Exit(crate::managed::main().await).into()) })
    } else {
        let Cli { command } = Cli::parse_from(crate::program::arguments());
        // The demo's story is not to be interrupted by its node's news.
        let usual = if matches!(command, Command::Demo(_)) { "warn" } else { logging::DEFAULT };
        logging::start_at(usual).and_then(|()| run(command.run()))
    };
    let Err(error) = ended else {
        return ExitCode::SUCCESS;
    };
    if let Some(Exit(code)) = error.downcast_ref() {
        return (*code).into();
    }
    // The reader of our output, such as `head`, has seen enough.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("pillion: {}", output::printable(&scrub(&format!("{error:#}"))));
    let usage = error.is::<Usage>()
        || error.is::<pillion_edge::SetupError>()
        || matches!(error.downcast_ref(), Some(NodeError::Config(_)));
    (if usage { 2 } else { 1 }).into()
}

/// The threads that serve calls.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        // One core is left to the thread that writes the record, or to Python.
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        runtime.worker_threads((cores - 1).max(1));
    }
    runtime.thread_name("pillion").enable_all().build()
}

fn run(command: impl Future<Output = anyhow::Result<()>> + Send + 'static) -> anyhow::Result<()> {
    let runtime = runtime()?;
    let result = runtime.block_on(runtime.spawn(command))?;
    // A thread that waits on stdin would otherwise hold the exit up.
    runtime.shutdown_timeout(std::time::Duration::from_millis(100));
    result
}
