//! `pillion serve --attached`: a node that another program starts for its own agent.
//!
//! The program writes one line of JSON to stdin, and reads one from stdout once the node is ready.
//! The node stops when stdin ends, so it cannot outlive the program, however that dies.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use pillion_bus::bridge::Spec;
use pillion_edge::auth::{ExposeSecret, read_admin_token};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::place::Place;
use crate::{Config, Node};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Greeting {
    /// The bridge that reaches the program's agent.
    agent: Spec,
    /// What stands in for the config file.
    config: Option<Value>,
}

/// The config, with the program's agent as the node's own.
pub async fn config(place: &Place) -> anyhow::Result<Config> {
    let line = BufReader::new(tokio::io::stdin()).lines().next_line().await?.unwrap_or_default();
    let Greeting { agent, config } = serde_json::from_str(&line).context("the agent's settings")?;
    let mut config = match config {
        Some(given) => place.amend(Config::parse("config", &given.to_string())?),
        None => place.config()?,
    };
    config.agent = Some(agent.name.clone());
    config.bridges.push(agent);
    Ok(config)
}

/// Tells the program where the node is, and drains the node when the program lets go.
pub fn announce(node: &Node, data: &Path) -> anyhow::Result<()> {
    let token = read_admin_token(data)?;
    let token = token.as_ref().map(ExposeSecret::expose_secret);
    let ready = json!({"url": node.url(), "local_url": node.local_url(), "token": token});
    writeln!(io::stdout(), "{ready}")?;
    let bus = node.bus().clone();
    tokio::spawn(async move {
        tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await.ok();
        bus.gate().drain();
    });
    Ok(())
}
