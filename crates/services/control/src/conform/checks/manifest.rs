//! Check 1: the manifest.

use std::net::{Ipv4Addr, TcpListener};

use serde_json::{Value, json};

use super::{Part, VERBS};
use crate::conform::stage::{POD, Stage};
use crate::conform::verdict::quote;
use crate::conform::{Finding, shapes};

pub const PARTS: &[Part] = parts! { stage;
    "it is valid, and of major version 1" => valid(stage),
    "printing it opens no socket" => opens_no_socket(stage),
    "it holds no token and no endpoint" => structural(stage),
    "it reflects the pod's identity" => identity(stage),
    "the live resource equals it" => live(stage),
};

async fn valid(stage: &Stage) -> Finding {
    for launch in [stage.bare(), stage.worker().ports()?] {
        let manifest = launch.manifest().await?;
        shapes::MANIFEST.check("manifest", &manifest)?;
        let version = &manifest["contract_version"];
        let major = version.as_str().is_some_and(|version| version.starts_with("1."));
        require!(major, "contract_version is {version}, and the control plane takes only 1.x");
        let tools = manifest["surfaces"]["operator_tools"].as_array().into_iter().flatten();
        let places = tools.filter_map(|tool| VERBS.iter().position(|verb| tool == verb));
        require!(places.is_sorted(), "surfaces.operator_tools is not in the order {VERBS:?}");
    }
    Ok(())
}

async fn opens_no_socket(stage: &Stage) -> Finding {
    let launch = stage.worker().ports()?;
    // With its ports taken, an agent that binds them cannot succeed.
    let ports = [launch.port, launch.metrics_port].into_iter().flatten();
    let taken: Result<Vec<_>, _> =
        ports.map(|p| TcpListener::bind((Ipv4Addr::LOCALHOST, p))).collect();
    let _taken = taken?;
    launch.manifest().await.map_err(|halt| halt.during("with its ports in use"))?;
    require!(stage.connections() == 0, "--capabilities connected to the model or the MCP server");
    Ok(())
}

async fn structural(stage: &Stage) -> Finding {
    let token = "manifest-canary-5831";
    let launch = stage.worker().ports()?;
    let launch = launch.flag("--a2a-peer", format!("worker={}/peer", stage.mcp.host.origin));
    let names = ["INTELLIGENCE_TOKEN", "AGENT_INTELLIGENCE_TOKEN", "AGENT_MCP_DESK_TOKEN"];
    let launch = names.into_iter().fold(launch, |launch, name| launch.env(name, token));
    let manifest = launch.manifest().await?.to_string();
    require!(!manifest.contains(token), "the manifest holds a token");
    for (what, host) in [("the model", &stage.model.host), ("a server or peer", &stage.mcp.host)] {
        let address = host.origin.trim_start_matches("http://");
        require!(!manifest.contains(address), "the manifest holds the address of {what}");
    }
    Ok(())
}

async fn identity(stage: &Stage) -> Finding {
    let fields = POD.into_iter().zip(["instance", "uid", "namespace", "node"]);
    let fields: Vec<_> = fields.chain([(("AGENT_RUN_ID", "conform-run-7"), "run_id")]).collect();
    let (mut set, mut empty) = (stage.bare(), stage.bare());
    for ((name, value), _) in &fields {
        (set, empty) = (set.env(name, value), empty.env(name, ""));
    }
    let (set, empty) = (set.manifest().await?, empty.manifest().await?);
    for ((name, value), field) in fields {
        let found = &set["identity"][field];
        require!(found == value, "with {name}={value}, identity.{field} is {}", quote(found));
        let found = &empty["identity"][field];
        let fits = match field {
            "run_id" => found.as_str().is_some_and(|minted| !minted.is_empty()),
            _ => found.is_null(),
        };
        require!(fits, "with an empty {name}, identity.{field} is {}", quote(found));
    }
    Ok(())
}

async fn live(stage: &Stage) -> Finding {
    stage.needs(&["management"])?;
    let launch = stage.worker().ports()?;
    let mut printed = launch.clone().manifest().await?;
    let agent = launch.ready().await?;
    let mut live = agent.operator()?.read("agent://capabilities").await?;
    for manifest in [&mut printed, &mut live] {
        shapes::MANIFEST.check("manifest", manifest)?;
        manifest["identity"]["run_id"] = json!("");
        manifest["intelligence"]["healthy"] = json!("");
    }
    same("manifest", &printed, &live)
}

fn same(at: &str, printed: &Value, live: &Value) -> Finding {
    if let (Value::Object(one), Value::Object(other)) = (printed, live) {
        let mut keys = one.keys().chain(other.keys());
        return keys.try_for_each(|key| same(&format!("{at}.{key}"), &printed[key], &live[key]));
    }
    require!(printed == live, "{at} is {} printed, and {} live", quote(printed), quote(live));
    Ok(())
}
