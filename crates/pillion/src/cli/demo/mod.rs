//! `pillion demo`: a node with a sample agent, and a tour of it in ordinary commands.

mod model;
mod script;
mod terminal;
mod tour;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use model::Model;
use serde_json::json;
use terminal::Terminal;

use super::signals::Stop;
use super::{Exit, Usage};
use crate::{Config, Node};

const INSTRUCTION: &str = "You are a shop's support agent. Look an order up before you refund it.";

#[derive(Args)]
pub struct Demo {
    #[command(flatten)]
    model: model::Choice,
    /// Work in this new or empty folder, and keep it [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Stop after the tour, without serving the console
    #[arg(long)]
    exit: bool,
}

impl Demo {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut stop = Stop::catch()?;
        let model = self.model.start().await?;
        let (kept, scratch);
        let folder = match &self.keep {
            Some(folder) => {
                kept = vacant(folder)?;
                &*kept
            }
            None => {
                scratch = tempfile::tempdir().context("cannot make a folder; try --keep DIR")?;
                scratch.path()
            }
        };
        let file = folder.join("pillion.yaml");
        fs::write(&file, config(&model)?)?;
        let node = Node::builder(Config::load(&file)?).data(folder.join(".pillion"));
        let node = node.listen((Ipv4Addr::LOCALHOST, 0).into()).drain_timeout(Duration::ZERO);
        let node = node.start().await?;

        let terminal = Terminal::new(folder)?;
        let show = async {
            tokio::select! {
                toured = tour::give(&terminal, &node, &model) => toured?,
                code = stop.next() => bail!(Exit(code)),
            }
            if !self.exit {
                self.invite(&terminal, &node, folder)?;
                tokio::select! {
                    _ = stop.next() => {}
                    () = node.bus().gate().draining() => {}
                }
            }
            Ok(())
        };
        let ended = show.await;
        node.shutdown().await?;
        ended
    }

    fn invite(&self, terminal: &Terminal, node: &Node, folder: &Path) -> anyhow::Result<()> {
        let link = node.console_link().context("the node has no port")?;
        let folder = folder.to_string_lossy();
        let fate = if self.keep.is_some() { "keeps" } else { "removes" };
        terminal.heading("See it all in the console")?;
        terminal.say(format!("{link}\n"))?;
        terminal.say(format!(
            "The link works once. The commands above work in the demo's folder, where\n\
             `pillion console` prints another:\n\n  cd {}\n\n\
             To record an agent of your own:\n\n  pillion run -- python agent.py\n",
            shlex::try_quote(&folder)?
        ))?;
        Ok(terminal.say(format!("Serving until Ctrl-C, which {fate} the demo's folder."))?)
    }
}

/// Makes `folder`, and gives its whole path. One that holds anything is not ours to write in.
fn vacant(folder: &Path) -> anyhow::Result<PathBuf> {
    let unusable = |why| Usage(format!("--keep: cannot use {}: {why}", folder.display()));
    fs::create_dir_all(folder).map_err(unusable)?;
    if fs::read_dir(folder).map_err(unusable)?.next().is_some() {
        bail!(Usage(format!("--keep: {} is not empty; name a new folder", folder.display())));
    }
    Ok(folder.canonicalize()?)
}

fn config(model: &Model) -> anyhow::Result<String> {
    let Model { name, kind, settings, .. } = model;
    let pillion = json!(literal(&crate::program::path()?.to_string_lossy()));
    Ok(format!(
        "\
project: demo
agent: support
knowledge:
  inject: true           # hints go into the prompt,
  tool: false            # so the agent needs no tool to ask for them
  embedding_model: none  # they are matched on words, so that nothing is downloaded
bridges:
  - name: shop
    type: mcp_tool
    config: {{command: {pillion}, args: [sample-mcp]}}
  - name: {name}
    type: {kind}
    config: {settings}
  - name: support
    type: agent
    config:
      description: Answers the shop's customers.
      model: {name}
      tools: [shop.lookup_order, shop.refund_order]
      instruction: {INSTRUCTION}
      max_steps: 10
"
    ))
}

/// `text` as a setting in which nothing is taken for a variable.
fn literal(text: &str) -> String {
    text.replace("${", "$${")
}
