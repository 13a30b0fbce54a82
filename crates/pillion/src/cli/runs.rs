//! `pillion runs`: the record.

use std::collections::HashMap;
use std::io;

use clap::{Args, Subcommand};
use pillion_journal::{Run, RunDetail, RunPage, Step};
use serde_json::json;

use super::client::{Api, Connect, Needs, fetch};
use super::output::{self, brief, duration};

/// How much of an argument or a result is shown without `--full`.
const WIDTH: usize = 400;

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
    /// Show a run's calls, with their arguments, results and timing
    Show {
        /// A run's id, or `last` for the newest
        run: String,
        /// Cut no argument or result short
        #[arg(long)]
        full: bool,
    },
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
        let read = |api: Api| async move {
            match action {
                Action::List(list) => {
                    let page = list.fetch(&api, project).await?;
                    if json { output::json(&page) } else { Ok(print_list(&page.runs)?) }
                }
                Action::Show { run, full } => {
                    let detail = fetch_run(&api, project.as_deref(), &run).await?;
                    if json { output::json(&detail) } else { Ok(print_run(&detail, full)?) }
                }
            }
        };
        connect.with(Needs::Reading, read).await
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

pub async fn fetch_run(api: &Api, project: Option<&str>, run: &str) -> anyhow::Result<RunDetail> {
    fetch(api.get(&["v1", "runs", run])?.query(&[("project", project)])).await
}

fn print_list(runs: &[Run]) -> io::Result<()> {
    if runs.is_empty() {
        return output::line("No runs. Record one with `pillion invoke`, or try `pillion demo`.");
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

pub fn print_run(RunDetail { run, steps, .. }: &RunDetail, full: bool) -> io::Result<()> {
    output::line(format!("run      {} (project {})", run.id, run.project))?;
    output::line(format!("title    {}", brief(&run.title, WIDTH)))?;
    output::line(format!("started  {}", output::time(run.started_at)))?;
    let took = run.duration_ms.map(|ms| format!(" after {}", duration(Some(ms))));
    output::line(format!("status   {}{}", run.status.as_str(), took.unwrap_or_default()))?;
    let Run { model_calls, tool_calls, errors, .. } = run;
    output::line(format!("calls    {model_calls} model, {tool_calls} tool, {errors} failed"))?;
    if run.gaps {
        output::line("gaps     part of this run could not be recorded")?;
    }
    let mut depths: HashMap<&str, usize> = HashMap::new();
    for step in steps {
        let above = step.parent.as_deref().and_then(|parent| depths.get(parent));
        let depth = above.map_or(0, |depth| depth + 1);
        depths.insert(&step.id, depth);
        print_step(run, step, depth, if full { usize::MAX } else { WIDTH })?;
    }
    Ok(())
}

fn print_step(run: &Run, step: &Step, depth: usize, width: usize) -> io::Result<()> {
    let offset = step.started_at.duration_since(run.started_at).as_secs_f64();
    let indent = "  ".repeat(depth.min(16));
    let (kind, name, took) =
        (step.kind.name(), brief(&step.name, width), duration(step.duration_ms));
    let status = json!(step.status);
    let status = status.as_str().unwrap_or_default();
    output::line(format!("\n{offset:>7.3}s {indent}{kind} {name}  {status}  {took}"))?;
    let parts = [
        ("arguments", step.arguments.as_ref().map(|json| json.get())),
        ("result", step.result.as_ref().map(|json| json.get())),
        ("error", step.error.as_deref()),
    ];
    for (label, text) in parts {
        if let Some(text) = text {
            output::line(format!("{:9}{indent}  {label:<9}  {}", "", brief(text, width)))?;
        }
    }
    Ok(())
}
