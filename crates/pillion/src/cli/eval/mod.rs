//! `pillion eval`.

mod hints;
mod replay;
mod stage;

use std::fs::{self, File};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use pillion_eval::suite::MAX_TRIALS;
use pillion_eval::{Evaluator, Outcome, Report, Suite};
use stage::Stage;

use super::place::Place;
use super::signals::Stop;
use super::{Exit, Usage, output};

#[derive(Args)]
pub struct Eval {
    /// The suite, a YAML or JSON file
    #[arg(required_unless_present = "replay")]
    suite: Option<PathBuf>,
    /// Run only this case; may be repeated
    #[arg(long = "case", value_name = "ID")]
    cases: Vec<String>,
    /// How often to try each case [default: the suite's `trials`, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_TRIALS)))]
    trials: Option<u32>,
    /// How many trials to run at once [default: the suite's `concurrency`, else 4]
    #[arg(long, short = 'j', value_name = "N")]
    concurrency: Option<NonZero<u16>>,
    /// Name what has regressed since this JSON report
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write the JSON report to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write a JUnit report to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print the JSON report
    #[arg(long)]
    json: bool,
    /// Let lessons be drawn from these trials
    #[arg(long)]
    learn: bool,
    #[command(flatten)]
    replay: replay::Flags,
    #[command(flatten)]
    hints: hints::Flags,
    #[command(flatten)]
    place: Place,
}

impl Eval {
    pub async fn run(self) -> anyhow::Result<()> {
        let suite = self.suite()?;
        let baseline = self.baseline.as_deref().map(Report::load).transpose()?;
        [&self.report, &self.junit].into_iter().flatten().try_for_each(|path| make_room(path))?;

        if self.hints.compare_hints {
            return hints::compare(&self, suite).await;
        }
        let stage = Stage::start(&suite, &self.place, &self.replay, &self.hints).await?;
        let (mut report, signal) =
            evaluate(stage.evaluator(self.learn), &suite, &mut Stop::catch()?).await;
        let closed = stage.close().await;

        report.baseline = baseline.map(|baseline| report.compare(&baseline));
        if let Some(compared) = report.baseline.as_mut().filter(|_| !self.cases.is_empty()) {
            compared.removed.clear();
        }
        self.publish(&report)?;
        closed?;
        Err(Exit(signal.unwrap_or(report.outcome.exit_code())).into())
    }

    fn suite(&self) -> anyhow::Result<Suite> {
        let path = self.suite.as_deref().xor(self.replay.suite());
        let path =
            path.ok_or_else(|| Usage("name one suite; --replay takes `all` or `tools`".into()))?;
        let mut suite = Suite::load(path)?;
        if let Some(id) =
            self.cases.iter().find(|id| suite.cases.iter().all(|case| case.id != **id))
        {
            return Err(Usage(format!("--case: {} has no case `{id}`", path.display())).into());
        }
        suite.cases.retain(|case| self.cases.is_empty() || self.cases.contains(&case.id));
        suite.trials = self.trials.unwrap_or(suite.trials);
        suite.concurrency = self.concurrency.map_or(suite.concurrency, |most| most.get().into());
        self.replay.adapt(&mut suite);
        Ok(suite)
    }

    fn show_run(&self, run: &str) -> String {
        format!("pillion runs show {run}{}", self.place.data_flag())
    }

    fn write_reports(&self, report: &Report) -> anyhow::Result<()> {
        let write = |path: &PathBuf, text: String| {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        };
        if let Some(path) = &self.report {
            write(path, serde_json::to_string_pretty(report)? + "\n")?;
        }
        if let Some(path) = &self.junit {
            write(path, report.to_junit(&|run| self.show_run(run)))?;
        }
        Ok(())
    }

    fn publish(&self, report: &Report) -> anyhow::Result<()> {
        self.write_reports(report)?;
        let json = || serde_json::to_string_pretty(report);
        let show_run = |run: &str| self.show_run(run);
        // A reader that has seen enough, such as `head`, must not turn a failure into a success.
        let printed =
            if self.json { output::raw(&json()?) } else { output::line(report.to_text(&show_run)) };
        printed.or_else(
            |error| if report.outcome == Outcome::Passed { Err(error.into()) } else { Ok(()) },
        )
    }
}

/// Runs `suite` under a progress bar. If a signal cuts it short, its exit code comes back too.
async fn evaluate(
    evaluator: Evaluator<'_>,
    suite: &Suite,
    stop: &mut Stop,
) -> (Report, Option<u8>) {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} trials{msg}, {eta} left");
    let bar = ProgressBar::new(suite.cases.len() as u64 * u64::from(suite.trials));
    let bar = bar.with_style(style.expect("the template is valid"));
    bar.tick();
    let (mut signal, mut failed) = (None, 0);
    let stopped = async { signal = Some(stop.next().await) };
    let report = evaluator.run(suite, stopped, |trial| {
        if trial.outcome == Outcome::Failed {
            failed += 1;
            bar.set_message(format!(", {failed} failed"));
        }
        bar.inc(1);
    });
    let report = report.await;
    bar.finish_and_clear();
    (report, signal)
}

/// Finds out that a report cannot be written before the trials have been paid for.
fn make_room(path: &Path) -> Result<(), Usage> {
    let was_there = path.exists();
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| File::options().append(true).create(true).open(path))
        .and_then(|_| if was_there { Ok(()) } else { fs::remove_file(path) })
        .map_err(|why| Usage(format!("cannot write {}: {why}", path.display())))
}
