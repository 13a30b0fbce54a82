//! `pillion run`.

use std::ffi::OsString;
use std::io::{self, Write};

use clap::Args;

use super::place::Place;
use super::{Exit, output};
use crate::run::{NotStarted, Report, Session};

const NO_MODEL_CALL: &str = "no model call was seen. Pillion sees the calls of clients that take \
    their address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL. It misses them if the address is set \
    in the program's code or config, if the program uses another provider's API, or if it runs in \
    a container or on another machine.";

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    place: Place,
    /// Make each task a run of its own, for a web service or an interactive program
    #[arg(long)]
    service: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    pub async fn run(self) -> anyhow::Result<()> {
        let session = Session { command: self.command, service: self.service };
        let report = match session.run(self.place.config()?, &self.place.data).await {
            Ok(report) => report,
            Err(error) => {
                let error = error.downcast::<NotStarted>()?;
                say(&error.to_string());
                return Err(Exit(error.code()).into());
            }
        };
        summarise(&report, &self.place);
        Err(Exit(report.ending.imitate()).into())
    }
}

fn summarise(report: &Report, place: &Place) {
    let data = match place.data.to_string_lossy() {
        usual if usual == ".pillion" => String::new(),
        data => format!(" --data {}", shlex::try_quote(&data).unwrap_or_default()),
    };
    match &report.run {
        Some(run) => {
            let mut totals =
                vec![count(run.model_calls, "model call"), count(run.tool_calls, "tool call")];
            totals.extend(run.total_tokens.map(|tokens| count(tokens, "token")));
            let (status, time) = (run.status.as_str(), output::duration(run.duration_ms));
            let gaps = if run.gaps { ", with gaps" } else { "" };
            say(&format!("run {status} after {time}{gaps}: {}", totals.join(", ")));
            say(&format!("see it with: pillion runs show {}{data}", run.id));
        }
        None if report.model_calls > 0 => {
            let calls = count(report.model_calls, "model call");
            say(&format!("{calls} recorded; see the runs with: pillion runs list{data}"));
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
