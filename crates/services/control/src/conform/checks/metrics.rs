//! Check 12: metrics.

use super::Part;
use crate::conform::exposition::Metrics;
use crate::conform::peers::{Play, TOKENS_IN, TOKENS_OUT};
use crate::conform::stage::Stage;
use crate::conform::{Finding, registry};

pub const PARTS: &[Part] = parts! { stage;
    "they parse, and match the registry" => well_formed(stage),
    "they move with activity" => moving(stage),
};

fn registered(stage: &Stage, metrics: &Metrics) -> Finding {
    let version = stage.surface("metrics_schema").as_str().unwrap_or("1.0");
    registry::check(metrics, !matches!(version, "1.0" | "1.1"))
}

async fn well_formed(stage: &Stage) -> Finding {
    stage.needs(&["metrics"])?;
    let launch = stage.launch("loop").instruction(Play::Answer).flag("--interval", "1h");
    let agent = launch.flag("--budget-tokens-lifetime", 100_000).serve().await?;
    let probes = agent.probes()?;
    let response = probes.get("/metrics").await?;
    let kind = response.headers().get("content-type").and_then(|kind| kind.to_str().ok());
    let kind = kind.unwrap_or_default();
    require!(kind.starts_with("text/plain"), "/metrics is {kind:?}, not text/plain");
    let metrics = probes.metrics().await?;
    registered(stage, &metrics)?;
    for (name, due) in [("agent_up", 1.0), ("agent_paused", 0.0)] {
        let found = metrics.samples.iter().find(|sample| sample.name == name).map(|s| s.value);
        require!(found == Some(due), "{name} is due to be {due}, and is {found:?}");
    }
    let status = probes.get("/healthz").await?.status();
    require!(status == 200, "/healthz answered {status}");
    Ok(())
}

async fn moving(stage: &Stage) -> Finding {
    stage.needs(&["metrics"])?;
    stage.needs_answers()?;
    stage.model.hold();
    let launch = stage.launch("loop").tools().instruction(Play::Tool).flag("--interval", "1h");
    let agent = launch.serve().await?;
    let probes = agent.probes()?;
    let mut due = vec![("agent_runs_total", Some(("status", "completed")), 1)];
    if stage.is_scripted() {
        let early = probes.metrics().await?.sum("agent_runs_total", None);
        require!(early == 0.0, "agent_runs_total is {early} before any run has ended");
        due.extend([
            ("agent_intel_calls_total", None, 2),
            ("agent_tokens_total", Some(("type", "in")), 2 * TOKENS_IN),
            ("agent_tokens_total", Some(("type", "out")), 2 * TOKENS_OUT),
        ]);
    }
    stage.model.release();
    for (name, label, due) in due {
        let series = label.map_or(name.into(), |(key, value)| format!("{name}{{{key}={value:?}}}"));
        let reached = || async {
            Ok(Some(probes.metrics().await?.sum(name, label)).filter(|sum| *sum >= due as f64))
        };
        let found = agent.process.until(&format!("{series} to reach {due}"), reached).await?;
        require!(found == due as f64, "after one run, {series} is {found}, not {due}");
    }
    registered(stage, &probes.metrics().await?)
}
