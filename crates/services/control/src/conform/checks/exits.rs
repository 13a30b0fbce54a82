//! Check 3: exit codes.

use super::Part;
use crate::conform::Finding;
use crate::conform::peers::{ANSWER, Down, Play, TOKENS_IN, TOKENS_OUT};
use crate::conform::stage::{Launch, Stage};
use crate::conform::verdict::quote;

pub const PARTS: &[Part] = parts! { stage;
    "an answer exits 0" => answer(stage),
    "a model that is down exits 4" => model_down(stage),
    "a refusal exits 5" => exits(stage, stage.once(Play::Refuse), &[5]),
    "an MCP server that is down exits 6" => server_down(stage),
    "spent steps exit 7" => limited(stage, "max_steps", 3),
    "spent tokens exit 7" => limited(stage, "max_tokens", BUDGET),
    "a spent lifetime budget exits 7" => spent(stage, "--budget-tokens-lifetime", BUDGET),
    "a deadline exits 7 or 124" => exits(stage, endless(stage).flag("--deadline", "1s"), &[7, 124]),
    "--budget-exit-code remaps only a budget's code" => remapped(stage),
};

/// It runs out during the third reply.
const BUDGET: u64 = 3 * (TOKENS_IN + TOKENS_OUT) - 1;

fn endless(stage: &Stage) -> Launch<'_> {
    stage.once(Play::Endless).tools()
}

async fn exits(stage: &Stage, launch: Launch<'_>, codes: &[i32]) -> Finding {
    stage.needs_model()?;
    launch.end().await?.exited(codes)
}

async fn answer(stage: &Stage) -> Finding {
    stage.needs_answers()?;
    let ended = stage.once(Play::Answer).end().await?;
    ended.exited(&[0])?;
    let printed = ended.stdout.trim();
    let fits = if stage.is_scripted() { printed == ANSWER } else { !printed.is_empty() };
    require!(fits, "stdout is due to hold the answer alone, and holds {:?}", quote(printed));
    Ok(())
}

/// The code stands with `--budget-exit-code` too.
async fn model_down(stage: &Stage) -> Finding {
    let down = Down::new()?;
    let launch = stage.once(Play::Answer).env("INTELLIGENCE", &down.origin);
    exits(stage, launch.flag("--budget-exit-code", 42), &[4]).await
}

async fn server_down(stage: &Stage) -> Finding {
    let down = Down::new()?;
    let launch = stage.once(Play::Tool).flag("--mcp", format!("desk={}/mcp", down.origin));
    exits(stage, launch, &[6]).await
}

async fn limited(stage: &Stage, key: &str, limit: u64) -> Finding {
    stage.needs_model()?;
    stage.needs_limit(key)?;
    spent(stage, &format!("--{}", key.replace('_', "-")), limit).await
}

async fn spent(stage: &Stage, flag: &str, limit: u64) -> Finding {
    exits(stage, endless(stage).flag(flag, limit), &[7]).await?;
    let calls = stage.model.count();
    require!(calls <= 3, "{flag} {limit} allows 3 model calls, and the agent made {calls}");
    Ok(())
}

async fn remapped(stage: &Stage) -> Finding {
    for (what, launch, code) in [
        ("a spent budget", endless(stage).flag("--budget-tokens-lifetime", BUDGET), 42),
        ("an answer", stage.once(Play::Answer), 0),
        ("a refusal", stage.once(Play::Refuse), 5),
    ] {
        let found = exits(stage, launch.flag("--budget-exit-code", 42), &[code]).await;
        found.map_err(|halt| halt.during(format!("{what} with --budget-exit-code 42")))?;
    }
    Ok(())
}
