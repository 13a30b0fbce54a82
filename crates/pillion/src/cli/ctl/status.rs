//! `pillion ctl status`.

use pillion_control::ctl::{Client, Error};
use serde_json::{Value, json};

use super::{Agent, explain, list, plain};
use crate::cli::output;

pub async fn show(agents: &[Agent], json: bool) -> anyhow::Result<()> {
    for Agent { client, .. } in agents {
        let (status, inventory) = read(client).await.map_err(explain)?;
        match json {
            true => output::json(&json!({"status": status, "inventory": inventory}))?,
            false => describe(&status, &inventory)?,
        }
    }
    Ok(())
}

/// The contract gives neither resource a schema, and an agent may serve only one.
async fn read(client: &Client) -> Result<(Value, Value), Error> {
    match (client.read("agent://status").await, client.read("agent://inventory").await) {
        (Err(error), Err(_)) => Err(error),
        (status, inventory) => Ok((status.unwrap_or_default(), inventory.unwrap_or_default())),
    }
}

fn describe(status: &Value, inventory: &Value) -> std::io::Result<()> {
    let readiness = match (inventory["draining"].as_bool(), inventory["ready"].as_bool()) {
        (Some(true), _) => "draining",
        (_, Some(true)) => "ready",
        (_, Some(false)) => "not ready",
        (_, None) => "running",
    };
    let paused = if inventory["paused"] == true { ", paused" } else { "" };
    let given = ["mode", "version", "pid"].into_iter().filter(|key| !status[key].is_null());
    let mut facts: Vec<_> = given.map(|key| format!("{key} {}", plain(&status[key]))).collect();
    facts.extend(status["uptime_ms"].as_u64().map(|ms| format!("up {} s", ms / 1000)));
    output::line(format!("{readiness}{paused} ({})", facts.join(", ")))?;
    let row = |node: &Value| {
        let status = if node["paused"] == true { "paused".into() } else { plain(&node["status"]) };
        let [handle, target, calls, held] =
            ["handle", "target", "calls", "held_calls"].map(|key| plain(&node[key]));
        [handle, status, target, calls, held]
    };
    match list(&inventory["nodes"]).map(row).collect::<Vec<_>>() {
        rows if rows.is_empty() => output::line("no run is open"),
        rows => output::table(["HANDLE", "STATUS", "TARGET", "CALLS", "HELD"], rows),
    }
}
