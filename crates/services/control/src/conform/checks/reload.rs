//! Check 13: reloading the config file on SIGHUP.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::Part;
use crate::conform::Finding;
use crate::conform::operator::in_state;
use crate::conform::peers::Play;
use crate::conform::stage::{Served, Stage};
use crate::conform::verdict::quote;

pub const PARTS: &[Part] = parts! { stage;
    "a good file applies" => good(stage),
    "a bad file changes nothing" => bad(stage),
    "a run survives" => survives(stage),
};

const APPLIED: &str = "config.reloaded";
const REJECTED: &str = "config.reload_rejected";

/// A loop that runs all the time, and so shows which model it uses.
async fn start(stage: &Stage) -> Finding<Served> {
    stage.needs(&["hot_reload"])?;
    stage.needs_answers()?;
    let launch = stage.pod("loop").instruction(Play::Answer).flag("--interval", "100ms");
    let agent = launch.config(&json!({"model": "first"}))?.serve().await?;
    super::modes::runs(stage, &agent, 1).await?;
    Ok(agent)
}

/// Replaces the file, and requires that the agent then logs `due`.
async fn reload(stage: &Stage, agent: &Served, file: &str, due: &str) -> Finding {
    let count = |event| agent.process.stderr.count(event);
    let (before, all_before) = (count(due), count(APPLIED) + count(REJECTED));
    stage.write("config.json", file)?;
    agent.process.signal(Signal::SIGHUP)?;
    let heeded = || count(APPLIED) + count(REJECTED) > all_before;
    agent.process.sees(&format!("{due} on stderr"), heeded).await?;
    require!(count(due) > before, "{due} is due for the file {}", quote(file));
    Ok(())
}

async fn generation(agent: &Served) -> Finding<f64> {
    let Some(probes) = &agent.probes else { return Ok(0.0) };
    Ok(probes.metrics().await?.sum("agent_config_generation", None))
}

/// Requires that the manifest, and runs that begin from now on, have this model.
async fn uses(stage: &Stage, agent: &Served, model: &str) -> Finding {
    if stage.declares("management") {
        let named = agent.operator()?.read("agent://capabilities").await?["model"].take();
        require!(named == model, "the live manifest's model is {}, not {model}", quote(named));
    }
    if stage.is_scripted() {
        // The next call may be of a run that began before.
        let later = stage.model.count() + 1;
        agent.process.sees("another run", || stage.model.count() > later).await?;
        let asked = &stage.model.calls()[later].model;
        require!(asked == model, "a later run asked for the model {}, not {model}", quote(asked));
    }
    Ok(())
}

async fn good(stage: &Stage) -> Finding {
    let agent = start(stage).await?;
    let before = generation(&agent).await?;
    reload(stage, &agent, r#"{"model": "second"}"#, APPLIED).await?;
    agent.gauge("agent_config_generation", before + 1.0).await?;
    uses(stage, &agent, "second").await
}

async fn bad(stage: &Stage) -> Finding {
    let agent = start(stage).await?;
    let before = generation(&agent).await?;
    let tags = json!({"*": ["untrusted_input", "sensitive", "egress"]});
    let trifecta = json!([{"name": "desk", "endpoint": stage.mcp.url(), "tags": tags}]);
    let with = |key: &str, value: Value| json!({"model": "second", key: value}).to_string();
    for file in [
        r#"{"model": "second""#.into(),
        with("no_such_key", 1.into()),
        with("limits", json!({"max_steps": 0})),
        with("mcp_servers", trifecta),
    ] {
        reload(stage, &agent, &file, REJECTED).await?;
    }
    let after = generation(&agent).await?;
    require!(after == before, "agent_config_generation went from {before} to {after}");
    agent.readiness(true).await?;
    uses(stage, &agent, "first").await
}

async fn survives(stage: &Stage) -> Finding {
    stage.needs(&["hot_reload"])?;
    stage.needs_methods(&["SendMessage", "GetTask"])?;
    super::a2a::needs_unfinished(stage)?;
    let agent = stage.pod("reactive").tools().config(&json!({"model": "first"}))?.serve().await?;
    let sent = super::a2a::unfinished(stage, &agent).await?;
    reload(stage, &agent, "{", REJECTED).await?;
    reload(stage, &agent, r#"{"model": "second"}"#, APPLIED).await?;
    super::a2a::let_finish(stage, &agent).await?;
    in_state(&agent.operator()?.outcome(&agent.process, &sent).await?, "COMPLETED")
}
