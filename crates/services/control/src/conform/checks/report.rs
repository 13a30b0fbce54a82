//! Check 4: the report of a bounded run.

use jiff::Timestamp;
use serde_json::Value;

use super::Part;
use crate::conform::peers::{INBOX, Play, TOKENS_IN, TOKENS_OUT};
use crate::conform::running::Ended;
use crate::conform::stage::{Launch, Stage};
use crate::conform::{Finding, Halt, shapes};

pub const PARTS: &[Part] = parts! { stage;
    "an answer's report is valid and true" => answered(stage),
    "a refusal's report is valid and true" => stopped(stage, stage.once(Play::Refuse), "refused"),
    "a spent budget's report is valid and true" => spent(stage),
    "a loop reports when it ends" => looped(stage),
    "a reactive agent writes none" => reactive(stage),
    "an unwritable path changes nothing" => unwritable(stage),
};

/// The report, once it is known to be valid and to agree with the exit code.
fn written(stage: &Stage, ended: &Ended, mode: &str) -> Finding<Value> {
    let text = std::fs::read(stage.path("report.json"))
        .map_err(|error| Halt::Fail(format!("the report cannot be read: {error}")))?;
    let report: Value = serde_json::from_slice(&text)
        .map_err(|error| Halt::Fail(format!("the report is not JSON: {error}")))?;
    shapes::REPORT.check("report", &report)?;
    let (said, code) = (&report["exit_code"], ended.code());
    require!(said == code, "the report's exit_code is {said}, and the agent exited {code}");
    require!(report["mode"] == mode, "the report's mode is {} in {mode} mode", report["mode"]);
    let time = |key: &str| report[key].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    require!(time("started_at") <= time("ended_at"), "the report ends before it starts");
    Ok(report)
}

fn agrees(stage: &Stage, report: &Value, status: &str) -> Finding {
    require!(report["status"] == status, "the status is {}, not {status}", report["status"]);
    if stage.is_scripted() {
        let calls = stage.model.count() as u64;
        for (key, due) in [("tokens_in", calls * TOKENS_IN), ("tokens_out", calls * TOKENS_OUT)] {
            let said = &report["usage"][key];
            require!(said == due, "usage.{key} is {said}, and the model counted {due}");
        }
        require!(report["usage"]["steps"] != 0, "usage.steps is 0 after {calls} model calls");
    }
    Ok(())
}

async fn answered(stage: &Stage) -> Finding {
    stage.needs_answers()?;
    let launch = stage.once(Play::Tool).tools().env("AGENT_RUN_ID", "conform-run-7");
    let ended = launch.file("--report-file", &stage.path("report.json")).end().await?;
    let report = written(stage, &ended, "once")?;
    for (key, due) in [("run_id", "conform-run-7"), ("instance", "conform-1")] {
        require!(report[key] == due, "the report's {key} is {}, not {due}", report[key]);
    }
    agrees(stage, &report, "completed")
}

async fn stopped(stage: &Stage, launch: Launch<'_>, status: &str) -> Finding {
    stage.needs_model()?;
    let ended = launch.env("AGENT_REPORT_FILE", stage.path("report.json").display()).end().await?;
    agrees(stage, &written(stage, &ended, "once")?, status)
}

async fn spent(stage: &Stage) -> Finding {
    stage.needs_model()?;
    stage.needs_limit("max_steps")?;
    let launch = stage.once(Play::Endless).tools().flag("--max-steps", 2);
    stopped(stage, launch, "exhausted_steps").await
}

async fn looped(stage: &Stage) -> Finding {
    stage.needs_answers()?;
    let launch = stage.launch("loop").instruction(Play::Answer).flag("--interval", "100ms");
    let agent = launch.file("--report-file", &stage.path("report.json")).serve().await?;
    super::modes::runs(stage, &agent, 2).await?;
    written(stage, &agent.process.terminate().await?, "loop").map(drop)
}

async fn reactive(stage: &Stage) -> Finding {
    stage.needs_answers()?;
    let report = stage.path("report.json");
    let launch = stage.worker().instruction(Play::Answer).flag("--subscribe", INBOX);
    let agent = launch.file("--report-file", &report).serve().await?;
    super::modes::runs(stage, &agent, 1).await?;
    agent.process.terminate().await?;
    require!(!report.exists(), "it wrote a report in reactive mode");
    Ok(())
}

async fn unwritable(stage: &Stage) -> Finding {
    stage.needs_answers()?;
    // Not even root can write beneath a file.
    let report = stage.write("a-file", "")?.join("report.json");
    let ended = stage.once(Play::Answer).file("--report-file", &report).end().await?;
    ended.exited(&[0])?;
    require!(!ended.stdout.trim().is_empty(), "the answer was not printed");
    Ok(())
}
