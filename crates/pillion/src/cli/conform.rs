//! `pillion conform`: tests any agent binary against the Agent Control Contract.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::num::NonZero;
use std::time::Duration;

use clap::Args;
use pillion_control::conform::{Check, CheckResult, Suite, Verdict};
use serde_json::json;

use super::signals::Stop;
use super::{Exit, Usage, output};

#[derive(Args)]
pub struct Conform {
    /// Run only these checks, by number or name [default: all]
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    only: Vec<Check>,
    /// Leave these checks out
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    skip: Vec<Check>,
    /// The longest wait for any one thing; only a failure waits this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1800))]
    timeout: u64,
    /// How many copies of the agent run at once
    #[arg(long, value_name = "N", default_value = "4")]
    jobs: NonZero<u8>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The agent's binary, and any arguments that come before the contract's
    #[arg(last = true, required = true, value_name = "BINARY")]
    command: Vec<OsString>,
}

impl Conform {
    pub async fn run(self) -> anyhow::Result<()> {
        let picked = |check: &Check| self.only.is_empty() || self.only.contains(check);
        let checks: Vec<_> = Check::all().filter(|c| picked(c) && !self.skip.contains(c)).collect();
        if checks.is_empty() {
            return Err(Usage("--skip leaves no check to run".into()).into());
        }
        let mut args = self.command;
        let (program, patience) = (args.remove(0), Duration::from_secs(self.timeout));
        let suite = Suite { program, args, patience, jobs: self.jobs.into() };
        let mut stop = Stop::catch()?;
        // The verdict stands even if nobody reads it, so a closed pipe must not end this with 0.
        let progress = |check: &CheckResult| {
            let _ = if self.json { Ok(()) } else { print(check) };
        };
        let results = tokio::select! {
            results = suite.run(&checks, progress) => results.map_err(|e| Usage(e.to_string()))?,
            code = stop.next() => return Err(Exit(code).into()),
        };
        let count = |verdict| results.iter().filter(|check| check.verdict == verdict).count();
        let [passed, failed, left] =
            [Verdict::Pass, Verdict::Fail, Verdict::NotApplicable].map(count);
        let printed = if self.json {
            output::json(&json!({
                "passed": passed, "failed": failed, "not_applicable": left, "checks": results,
            }))
        } else {
            let summary = format!("\n{passed} passed, {failed} failed, {left} not applicable");
            output::line(summary).map_err(Into::into)
        };
        if failed > 0 { Err(Exit(1).into()) } else { printed }
    }
}

fn print(check: &CheckResult) -> io::Result<()> {
    let with = |verdict| check.parts.iter().filter(move |part| part.verdict == verdict);
    let CheckResult { number, name, verdict, parts } = check;
    let (passed, all) = (with(Verdict::Pass).count(), parts.len());
    output::line(format!("{verdict:<4} {number:>2} {name:<9}  {passed} of {all} parts"))?;
    for part in with(Verdict::Fail) {
        output::line(format!("        FAIL {}", part.name))?;
        let args = part.args.iter().flat_map(|args| shlex::try_join(args.iter().map(|a| &**a)));
        let lines = (part.reason.iter().cloned())
            .chain(args.map(|args| format!("arguments: {args}")))
            .chain(
                part.stderr.iter().flat_map(|text| text.lines()).map(|l| format!("stderr: {l}")),
            );
        for line in lines {
            output::line(format!("             {line}"))?;
        }
    }
    let mut reasons = BTreeMap::<_, usize>::new();
    for reason in with(Verdict::NotApplicable).filter_map(|part| part.reason.as_ref()) {
        *reasons.entry(reason).or_default() += 1;
    }
    reasons.iter().try_for_each(|(why, n)| output::line(format!("        {n} not tested: {why}")))
}
