//! `pillion runs`: the record.

mod compare;
mod remove;
mod show;

use std::io;

use clap::{Args, Subcommand};
use pillion_journal::{Run, RunDetail, RunPage};
use serde_json::json;

use self::compare::Comparison;
use self::show::print_run;
use super::client::{Api, Connect, Needs, fetch};
use super::output::{self, brief, duration};

/// The most runs that the API gives at once.
const PAGE: usize = 500;

#[derive(Args)]
pub struct Runs {
    #[command(subcommand)]
    action: Action,
    /// Only this project [default: all that the token opens]
    #[arg(long, global = true)]
    project: Option<String>,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Subcommand)]
enum Action {
    /// List runs, newest first
    List(List),
    /// Show a run's calls, with their results, tokens and time, and what was not observed
    Show {
        /// A run's id, or `last` for the newest
        run: String,
        /// Leave out no step, and cut no argument or result short
        #[arg(long)]
        full: bool,
    },
    /// Set two runs side by side, and show the first step at which they differ
    Compare {
        /// A run's id, or `last` for the newest
        left: String,
        /// The run to compare it with
        right: String,
        /// Leave out no step, and show the difference whole
        #[arg(long)]
        full: bool,
    },
    /// Remove old runs, but not knowledge or the events that it cites
    Prune(remove::Prune),
    /// Remove a run or a whole project for good, with what was learnt from it
    Erase(remove::Erase),
}

#[derive(Args)]
struct List {
    /// Only runs with this status
    #[arg(long, value_parser = ["running", "completed", "failed", "cancelled", "idle"])]
    status: Option<String>,
    /// Only runs that began with a call to this target
    #[arg(long)]
    target: Option<String>,
    /// How many to list
    #[arg(long, short = 'n', value_name = "N", default_value = "20")]
    limit: std::num::NonZeroUsize,
}

impl Runs {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, project, connect } = self;
        let json = connect.json;
        let removes = matches!(action, Action::Prune(_) | Action::Erase(_));
        let place = &connect.place;
        let work = |api: Api| async move {
            match action {
                Action::Prune(prune) => prune.run(&api, project, json).await,
                Action::Erase(erase) => erase.run(&api, project, place, json).await,
                Action::List(list) => {
                    let page = list.fetch(&api, project).await?;
                    if json { output::json(&page) } else { Ok(print_list(&page.runs)?) }
                }
                Action::Show { run, full } => {
                    let detail = fetch_run(&api, project.as_deref(), &run).await?;
                    if json { output::json(&detail) } else { Ok(print_run(&detail, full)?) }
                }
                Action::Compare { left, right, full } => {
                    let fetch = |run| fetch_run(&api, project.as_deref(), run);
                    let runs = [fetch(&left).await?, fetch(&right).await?];
                    let comparison = Comparison::of(&runs);
                    if json { output::json(&comparison) } else { Ok(comparison.print(full)?) }
                }
            }
        };
        connect.with(if removes { Needs::Store } else { Needs::Reading }, work).await
    }
}

impl List {
    async fn fetch(self, api: &Api, project: Option<String>) -> anyhow::Result<RunPage> {
        let mut all = RunPage { runs: Vec::new(), count: 0, next_cursor: String::new() };
        loop {
            let filters =
                [("project", &project), ("status", &self.status), ("target", &self.target)];
            let limit = (self.limit.get() - all.count).min(PAGE);
            let paging = json!({"limit": limit, "cursor": all.next_cursor});
            let page: RunPage =
                fetch(api.get(&["v1", "runs"])?.query(&filters).query(&paging)).await?;
            all.runs.extend(page.runs);
            (all.count, all.next_cursor) = (all.runs.len(), page.next_cursor);
            if all.next_cursor.is_empty() || all.count >= self.limit.get() {
                return Ok(all);
            }
        }
    }
}

async fn fetch_run(api: &Api, project: Option<&str>, run: &str) -> anyhow::Result<RunDetail> {
    fetch(api.get(&["v1", "runs", run])?.query(&[("project", project)])).await
}

fn print_list(runs: &[Run]) -> io::Result<()> {
    if runs.is_empty() {
        return output::line("No runs. Record one with `pillion run -- COMMAND`.");
    }
    let row = |run: &Run| {
        [
            run.id.clone(),
            run.project.clone(),
            output::time(run.started_at),
            run.status.as_str().into(),
            duration(run.duration_ms),
            brief(&run.title, 60),
        ]
    };
    output::table(["RUN", "PROJECT", "STARTED", "STATUS", "TIME", "TITLE"], runs.iter().map(row))
}
