//! `pillion run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::place::Place;
use super::{Exit, Usage, output};
use crate::run::{NotStarted, Report, Servers, Session};

const NO_MODEL_CALL: &str = "no model call was seen. Pillion sees the calls of clients that take \
    their address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL. It misses them if the address is set \
    in the program's code or config, if the program uses another provider's API, or if it runs in \
    a container or on another machine.";

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    place: Place,
    /// Add the lessons that fit each task to its prompt
    #[arg(long)]
    hints: bool,
    /// Make each task a run of its own, for a web service or an interactive program
    #[arg(long)]
    service: bool,
    /// Give the program a copy of this `mcpServers` file that leads through Pillion
    #[arg(long, value_name = "FILE")]
    mcp: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    pub async fn run(self) -> anyhow::Result<()> {
        let servers = self.mcp.as_deref().map(Servers::read).transpose();
        let servers = servers.map_err(|error| Usage(format!("{error:#}")))?;
        let session = Session { command: self.command, service: self.service, servers };
        let mut config = self.place.config()?;
        config.knowledge.inject |= self.hints;
        let report = match session.run(config, &self.place.data).await {
            Ok(report) => report,
            Err(error) => return Err(not_started(error.downcast()?).into()),
        };
        summarise(&report, &self.place);
        Err(Exit(report.ending.imitate()).into())
    }
}

pub(super) fn not_started(error: NotStarted) -> Exit {
    say(&error.to_string());
    Exit(error.code())
}

fn summarise(report: &Report, place: &Place) {
    let data = place.data_flag();
    match &report.run {
        Some(run) => {
            let mut totals =
                vec![count(run.model_calls, "model call"), count(run.tool_calls, "tool call")];
            totals.extend(run.total_tokens.map(|tokens| count(tokens, "token")));
            totals.extend(report.hints.map(|hints| count(hints, "hint")));
            let (status, time) = (run.status.as_str(), output::duration(run.duration_ms));
            let gaps = if run.gaps { ", with gaps" } else { "" };
            say(&format!("run {status} after {time}{gaps}: {}", totals.join(", ")));
            say(&format!("see it with: pillion runs show {}{data}", run.id));
        }
        None if report.model_calls + report.tool_calls > 0 => {
            let calls = count(report.model_calls, "model call");
            say(&format!("{calls} and {} recorded", count(report.tool_calls, "MCP call")));
            say(&format!("see the runs with: pillion runs list{data}"));
        }
        None => {}
    }
    if report.run.as_ref().map_or(report.model_calls, |run| run.model_calls) == 0 {
        say(NO_MODEL_CALL);
    }
}

fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// A closed stderr must not change the exit code.
fn say(line: &str) {
    writeln!(io::stderr(), "pillion: {}", output::printable(line)).ok();
}
