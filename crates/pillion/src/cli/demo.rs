//! `pillion demo`: a real MCP server, called through a real node, and the run read back.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use pillion_bus::{Call, Target};
use pillion_edge::context::RUN_ID;
use pillion_wire::Error;
use serde_json::{Value, json};

use super::client::{self, Api, send};
use super::{output, runs};
use crate::{Config, Node};

const PROJECT: &str = "demo";
const TASK: &str = "Please refund order 1001.";

#[derive(Args)]
pub struct Demo {
    /// The folder of the record
    #[arg(long, value_name = "DIR", env = "PILLION_DATA", default_value = ".pillion")]
    data: PathBuf,
    /// Print the run as JSON
    #[arg(long)]
    json: bool,
}

impl Demo {
    pub async fn run(self) -> anyhow::Result<()> {
        // A program's path is no place for references, so it is set after the config is read.
        let shop = json!({"name": "shop", "type": "mcp_tool", "config": {"args": ["sample-mcp"]}});
        let config = json!({"project": PROJECT, "bridges": [shop]});
        let mut config = Config::parse("the demo's config", &config.to_string())?;
        config.bridges[0].config.insert("command".into(), json!(crate::program::path()?));

        let (node, api) = client::start(config, &self.data, client::Needs::Bus).await?;
        let shown = self.show(&node, &api).await;
        node.shutdown().await?;
        shown
    }

    async fn show(&self, node: &Node, api: &Api) -> anyhow::Result<()> {
        let say = |text: String| if self.json { Ok(()) } else { output::line(text) };
        let tools: Vec<_> = node.bus().targets().iter().map(|t| t.name.to_string()).collect();
        say(format!("1. A node has started an MCP server, and serves {}.", tools.join(", ")))?;

        let _agent = node.bus().serve(Target::agent("support")?, support).await?;
        say(format!("2. A scripted agent is asked, over HTTP: {TASK:?}"))?;
        let ask = api.post(&["v1", "agents", "support", "invoke"])?.json(&json!({"text": TASK}));
        let reply = send(ask).await?;
        let run = reply.headers().get(RUN_ID).context("the call was not recorded")?.to_str()?;

        let detail = runs::fetch_run(api, Some(PROJECT), run).await?;
        if self.json {
            return output::json(&detail);
        }
        say("3. This is what the record holds:\n".into())?;
        runs::print_run(&detail, false)?;
        let data = self.data.display();
        Ok(say(format!("\nRead it again with: pillion runs show last --data {data}"))?)
    }
}

/// Stands in for a model: it tries the order's number as it was written, and then as the shop's
/// error tells it to.
async fn support(call: Call) -> Result<Value, Error> {
    let request: Value = call.payload().decode()?;
    let text = request["text"].as_str().unwrap_or_default();
    let mut order_id: String = text.chars().filter(char::is_ascii_digit).collect();
    let bus = call.bus();
    if bus.invoke("shop.lookup_order", json!({"order_id": order_id})).await.is_err() {
        order_id.insert_str(0, "ORD-");
        bus.invoke("shop.lookup_order", json!({"order_id": order_id})).await?;
    }
    bus.invoke("shop.refund_order", json!({"order_id": order_id})).await?;
    Ok(json!({"text": format!("Order {order_id} has been refunded.")}))
}
