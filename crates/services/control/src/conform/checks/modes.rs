//! Check 14: what starts a run, and what a run does.

use tokio::time::sleep;

use super::Part;
use crate::conform::Finding;
use crate::conform::peers::{INBOX, Play, TOKENS_IN, TOKENS_OUT, TOOL_RESULT};
use crate::conform::stage::{QUIET, Served, Stage};
use crate::conform::verdict::quote;

pub const PARTS: &[Part] = parts! { stage;
    "a tool's result reaches the model" => tool_result(stage),
    "a loop repeats, with a fresh run each time" => repeats(stage, "loop"),
    "a schedule repeats, with a fresh run each time" => repeats(stage, "schedule"),
    "a loop ends with 0 when its lifetime budget is spent" => lifetime(stage),
    "a resource's change starts a run" => reacts(stage, stage.mcp.url()),
    "so does one on a server of MCP 2025-11-25" => reacts(stage, stage.mcp.handshake_url()),
    "a burst of changes coalesces" => burst(stage),
};

const BURST: usize = 30;

/// How many runs have begun, as the model sees it, or else how many the metrics say have ended.
async fn count(stage: &Stage, agent: &Served) -> Finding<usize> {
    if stage.is_scripted() {
        return Ok(stage.model.calls().iter().filter(|call| !call.follows_up).count());
    }
    Ok(agent.probes()?.metrics().await?.sum("agent_runs_total", None) as usize)
}

/// Waits for that many runs.
pub async fn runs(stage: &Stage, agent: &Served, due: usize) -> Finding {
    let enough = || async { Ok((count(stage, agent).await? >= due).then_some(())) };
    agent.process.until(&format!("run number {due}"), enough).await
}

async fn tool_result(stage: &Stage) -> Finding {
    stage.needs_model()?;
    stage.once(Play::Tool).tools().end().await?.exited(&[0])?;
    let calls = stage.mcp.calls();
    require!(calls.len() == 1, "the model asked for one tool call, and {} came", calls.len());
    let params = &calls[0];
    let intact = params["name"] == "lookup" && params["arguments"]["query"] == "colour 1";
    require!(intact, "the call is not the one that the model asked for: {}", quote(params));
    let tagged = params["_meta"]["agent/run_id"].is_string();
    require!(tagged, "the call has no _meta[\"agent/run_id\"]: {}", quote(params));
    let told = stage.model.calls().iter().any(|call| call.messages.contains(TOOL_RESULT));
    require!(told, "no model call holds the tool's result");
    Ok(())
}

async fn repeats(stage: &Stage, mode: &str) -> Finding {
    stage.needs_answers()?;
    let launch = stage.launch(mode).tools().instruction(Play::Tool);
    let agent = launch.flag("--interval", "100ms").serve().await?;
    // A run that carried an earlier one's messages would not count as one that begins.
    runs(stage, &agent, 3).await
}

async fn lifetime(stage: &Stage) -> Finding {
    stage.needs_model()?;
    let budget = 3 * (TOKENS_IN + TOKENS_OUT);
    let launch = stage.launch("loop").instruction(Play::Answer);
    launch.flag("--budget-tokens-lifetime", budget).end().await?.exited(&[0])?;
    let calls = stage.model.count();
    require!((2..=3).contains(&calls), "a budget for 3 runs was spent on {calls}");
    Ok(())
}

/// An agent that has subscribed, and has reacted to what the resource held at first.
async fn subscriber(stage: &Stage, url: &str) -> Finding<Served> {
    stage.needs_answers()?;
    let launch = stage.launch("reactive").flag("--mcp", format!("desk={url}"));
    let agent = launch.instruction(Play::Answer).flag("--subscribe", INBOX).serve().await?;
    agent.process.sees("a subscription", || stage.mcp.has_subscriber()).await?;
    agent.process.sees("a read after subscribing", || stage.mcp.reads() > 0).await?;
    runs(stage, &agent, 1).await?;
    Ok(agent)
}

/// Makes a change, and gives how many runs it started.
async fn change(stage: &Stage, agent: &Served, times: usize) -> Finding<usize> {
    let (before, letter) = (count(stage, agent).await?, "A letter from Ostend.");
    stage.mcp.change(letter, times);
    runs(stage, agent, before + 1).await?;
    if stage.is_scripted() {
        let task = Play::Answer.text();
        let has_both = |messages: &str| messages.contains(letter) && messages.contains(&task);
        let told = || stage.model.calls().iter().any(|call| has_both(&call.messages));
        agent.process.sees("a run with the instruction and the new content", told).await?;
    }
    sleep(QUIET).await;
    Ok(count(stage, agent).await?.saturating_sub(before))
}

async fn reacts(stage: &Stage, url: String) -> Finding {
    change(stage, &subscriber(stage, &url).await?, 1).await.map(drop)
}

async fn burst(stage: &Stage) -> Finding {
    let started = change(stage, &subscriber(stage, &stage.mcp.url()).await?, BURST).await?;
    require!(started <= 3, "{BURST} notifications in one write started {started} runs");
    Ok(())
}
