//! Check 2: bad command lines are refused, and those of the control plane start.

use serde_json::{Value, json};

use super::Part;
use crate::conform::peers::{INBOX, Play, provider};
use crate::conform::stage::{Launch, Stage};
use crate::conform::verdict::quote;
use crate::conform::{Finding, Halt};

pub const PARTS: &[Part] = parts! { stage;
    "an unknown flag exits 2" => refused(stage, sound(stage).switch("--no-such-flag")),
    "an unknown config key exits 2" => bad_config(stage, json!({"no_such_key": 1})),
    "a bad shard exits 2" => bad_shard(stage),
    "a literal credential exits 2" => bad_config(stage, with_header(stage, "Bearer written-out-7")),
    "the trifecta exits 2 unless it is allowed" => trifecta(stage),
    "a good config is accepted" => good_config(stage),
    "the config's schema is printed" => config_schema(stage),
    "the control plane's Job starts" => job(stage, "once"),
    "its CronJob, which has no timer, starts" => job(stage, "schedule"),
    "its loop Deployment starts" => deployment(stage, rendered(stage, "loop").instruction(Play::Endless)),
    "its reactive Deployment starts" => deployment(stage, subscriber(stage)),
    "its A2A-only Deployment starts" => a2a_only(stage),
    "its fleet member starts" => fleet_member(stage),
    "tokens in the environment are presented" => tokens(stage),
    "its AAuth flags start an agent that declares them" => aauth(stage),
};

fn sound(stage: &Stage) -> Launch<'_> {
    stage.once(Play::Answer).tools()
}

/// Exit 2, before any side effect.
async fn refused(stage: &Stage, launch: Launch<'_>) -> Finding {
    let report = stage.path("report.json");
    launch.env("AGENT_REPORT_FILE", report.display()).end().await?.exited(&[2])?;
    require!(stage.connections() == 0, "it connected to the model or the MCP server first");
    require!(!report.exists(), "it wrote a report");
    Ok(())
}

async fn refused_and_invalid(stage: &Stage, launch: Launch<'_>) -> Finding {
    refused(stage, launch.clone()).await?;
    if stage.declares("config_validate") {
        let validated = refused(stage, launch.switch("--validate-config")).await;
        validated.map_err(|halt| halt.during("--validate-config"))?;
    }
    Ok(())
}

fn with_header(stage: &Stage, authorization: &str) -> Value {
    let headers = json!({"Authorization": authorization});
    json!({"mcp_servers": [{"name": "vault", "endpoint": stage.mcp.url(), "headers": headers}]})
}

async fn bad_config(stage: &Stage, config: Value) -> Finding {
    refused_and_invalid(stage, sound(stage).config(&config)?).await
}

async fn bad_shard(stage: &Stage) -> Finding {
    for shard in ["3/3", "0/0", "many"] {
        let found = refused(stage, sound(stage).flag("--shard", shard)).await;
        found.map_err(|halt| halt.during(format!("--shard {shard}")))?;
    }
    Ok(())
}

async fn trifecta(stage: &Stage) -> Finding {
    // The first server has no tags, and so counts as untrusted input.
    let launch = sound(stage).flag("--mcp", format!("vault={}", stage.mcp.url()));
    let launch = launch.flag("--mcp-tags", "vault=sensitive,egress");
    refused_and_invalid(stage, launch.clone()).await?;
    let allowed = launch.switch("--allow-trifecta").end().await?;
    require!(allowed.code() != 2, "it exits 2 with --allow-trifecta too");
    let logged = allowed.stderr.count("scope.trifecta_grant") > 0;
    require!(logged, "--allow-trifecta does not log scope.trifecta_grant");
    Ok(())
}

/// Without this, an agent that refuses every config would pass the parts above.
async fn good_config(stage: &Stage) -> Finding {
    let config = with_header(stage, "Bearer {{secret:CONFORM_KEY}}");
    let launch = sound(stage).config(&config)?.env("CONFORM_KEY", "by-reference-7");
    if stage.declares("config_validate") {
        let validated = launch.clone().switch("--validate-config").end().await?;
        validated.exited(&[0]).map_err(|halt| halt.during("--validate-config"))?;
        require!(stage.model.count() == 0, "--validate-config started a run");
    }
    started(stage, launch).await
}

async fn config_schema(stage: &Stage) -> Finding {
    stage.needs(&["config_schema"])?;
    let schema = stage.bare().switch("--config-schema").end().await?.json()?;
    let validator = jsonschema::validator_for(&schema)
        .map_err(|error| Halt::Fail(format!("it is no JSON Schema: {}", quote(error))))?;
    let good = with_header(stage, "Bearer {{secret:CONFORM_KEY}}");
    require!(validator.is_valid(&good), "it refuses {good}");
    require!(!validator.is_valid(&json!({"no_such_key": 1})), "it allows an unknown key");
    Ok(())
}

/// Every flag and variable that the control plane gives a pod of any mode.
fn rendered<'a>(stage: &'a Stage, mode: &str) -> Launch<'a> {
    stage
        .launch(mode)
        .flag("--max-tokens", 100_000)
        .flag("--max-depth", 3)
        .flag("--max-steps", 1000)
        .flag("--budget-tokens-lifetime", 5_000_000)
        .tools()
        .flag("--mcp-tags", "desk=untrusted_input,sensitive")
        .env("INTELLIGENCE_TOKEN", "model-token-7")
        .env("AGENT_MCP_DESK_TOKEN", "desk-token-7")
        .env("AGENTCTL_API_TOKEN", "plane-token-7")
}

fn subscriber(stage: &Stage) -> Launch<'_> {
    rendered(stage, "reactive").instruction(Play::Answer).flag("--subscribe", INBOX)
}

/// Runs to its end. An agent of another model protocol cannot succeed, but must get that far.
async fn started(stage: &Stage, launch: Launch<'_>) -> Finding {
    let codes: &[i32] = if stage.is_scripted() { &[0] } else { &[0, 4] };
    launch.end().await?.exited(codes)
}

async fn job(stage: &Stage, mode: &str) -> Finding {
    started(stage, rendered(stage, mode).instruction(Play::Answer).ports()?).await
}

async fn deployment(stage: &Stage, launch: Launch<'_>) -> Finding {
    let agent = launch.serve().await?;
    if stage.declares("management") {
        agent.operator()?.read("agent://capabilities").await?;
    } else {
        let connected = || stage.connections() > 0;
        agent.process.sees("a connection to the model or the MCP server", connected).await?;
    }
    agent.process.alive()
}

async fn a2a_only(stage: &Stage) -> Finding {
    stage.needs(&["management", "a2a"])?;
    deployment(stage, rendered(stage, "reactive")).await
}

async fn fleet_member(stage: &Stage) -> Finding {
    stage.needs(&["cluster"])?;
    let launch = subscriber(stage)
        .flag("--shard", "auto/3")
        .flag("--a2a-peer", format!("worker={}/peer", stage.mcp.host.origin))
        .env("AGENT_FLEET_WORKSOURCE", stage.mcp.handshake_url())
        .env("AGENT_FLEET_MAX_ATTEMPTS", 3)
        .env("AGENT_FLEET_CLAIM_TTL", "30s");
    let shard = launch.clone().manifest().await?["surfaces"]["shard"].take();
    require!(shard == "1/3", "pod conform-1 with --shard auto/3 declares the shard {shard}");
    deployment(stage, launch).await
}

async fn tokens(stage: &Stage) -> Finding {
    stage.needs_model()?;
    for name in ["INTELLIGENCE_TOKEN", "AGENT_INTELLIGENCE_TOKEN"] {
        let token = format!("token-of-{}", name.len());
        let launch = stage.once(Play::Tool).flag("--mcp", format!("my-desk={}", stage.mcp.url()));
        launch.env(name, &token).env("AGENT_MCP_MY_DESK_TOKEN", "desk-token-7").end().await?;
        let last = stage.model.calls().pop().map(|call| call.authorization);
        require!(last == Some(format!("Bearer {token}")), "{name} did not reach the model");
    }
    let presented = stage.mcp.authorization() == "Bearer desk-token-7";
    require!(presented, "AGENT_MCP_MY_DESK_TOKEN did not reach the server my-desk");
    Ok(())
}

/// The surface is declared only where it is configured, so this asks for a manifest of its own.
async fn aauth(stage: &Stage) -> Finding {
    let provider = provider::start().await?;
    let launch = sound(stage).flag("--aauth-provider", &provider.origin);
    let launch = launch.file("--aauth-key-file", &stage.path("aauth.key"));
    if !launch.clone().manifest().await.is_ok_and(|found| found["surfaces"]["aauth"].is_object()) {
        return Err(Halt::NotApplicable("the manifest does not declare surfaces.aauth".into()));
    }
    started(stage, launch).await?;
    require!(stage.model.calls().iter().all(|call| call.signed), "a model call was not signed");
    Ok(())
}
