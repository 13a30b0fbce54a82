//! The five steps of the demo. What it says of a result, it reads from the record.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use pillion_journal::{EventQuery, Run, Scope};

use super::INSTRUCTION;
use super::model::Model;
use super::terminal::Terminal;
use crate::Node;

const CASE: &str = "cases/refund.yaml";

pub async fn give(terminal: &Terminal, node: &Node, model: &Model) -> anyhow::Result<()> {
    terminal.heading("Pillion rides behind an AI agent. This one answers a shop's customers.")?;
    terminal.say(&model.note)?;
    let tour = Tour { terminal, node };
    tour.connect().await?;
    let first = tour.record().await?;
    tour.learn(&first).await?;
    tour.evaluate(&first).await?;
    tour.control().await
}

struct Tour<'a> {
    terminal: &'a Terminal,
    node: &'a Node,
}

impl Tour<'_> {
    async fn connect(&self) -> anyhow::Result<()> {
        let text = "A node has put the agent, its model and an MCP server's tools on one bus.";
        self.terminal.step("1. Connect", text).await?;
        self.terminal.run(&["targets"]).await
    }

    async fn record(&self) -> anyhow::Result<Run> {
        let text = "A customer gives an order's number, but not in the form that the shop wants.";
        self.terminal.step("2. Record", text).await?;
        let run = self.ask("Please refund order 1001.").await?;
        until("the run to be read", || self.has(&run, "knowledge.extraction.completed")).await?;
        self.terminal.run(&["runs", "show", "last"]).await?;
        Ok(run)
    }

    async fn learn(&self, first: &Run) -> anyhow::Result<()> {
        let terminal = self.terminal;
        let text =
            "Lessons are drawn from each run by rules, with no model. A like task finds them.";
        terminal.step("3. Learn", text).await?;
        terminal.run(&["hints", "Refund order 1003"]).await?;
        terminal.say("\nWhat fits the next task goes into its prompt.")?;
        let second = self.ask("Refund order 1003, please.").await?;
        let [before, after] = [first, &second]
            .map(|run| format!("{} tool calls, {} failed", run.tool_calls, run.errors));
        Ok(terminal.say(match self.has(&second, "hint.injected").await? {
            true => format!("\nWithout the hint: {before}. With it: {after}."),
            false => {
                "\nThere was no hint: a lesson needs a call that failed and was put right.".into()
            }
        })?)
    }

    async fn evaluate(&self, first: &Run) -> anyhow::Result<()> {
        let terminal = self.terminal;
        let text =
            "The first run becomes a test. A replay runs the agent with no model and no shop.";
        terminal.step("4. Evaluate", text).await?;
        terminal.run(&["case", "add", &first.id, "--id", "refund"]).await?;
        terminal.run(&["eval", CASE, "--replay"]).await?;

        terminal
            .say("\nIf the agent changes, as its instruction has here, the test says where.")?;
        let config = fs::read_to_string(terminal.folder().join("pillion.yaml"))?;
        let changed = config.replace(INSTRUCTION, "Refund whatever is asked for.");
        fs::write(terminal.folder().join("changed.yaml"), changed)?;
        terminal.start(&["eval", CASE, "--replay", "--config", "changed.yaml"])?.finish(1).await
    }

    async fn control(&self) -> anyhow::Result<()> {
        let terminal = self.terminal;
        terminal.step("5. Control", "An operator can hold the agent, and let it go on.").await?;
        terminal.run(&["ctl", "pause"]).await?;
        let waiting = terminal.start(&invoke(&task("Where is order 1002?")))?;
        let gate = self.node.bus().gate();
        let held = || std::future::ready(Ok(gate.runs().iter().any(|run| run.held > 0)));
        until("the task to be held", held).await?;
        terminal.say("  (it waits)")?;
        terminal.run(&["ctl", "status"]).await?;
        terminal.run(&["ctl", "resume"]).await?;
        terminal.say("\nThe task that waited gets its answer:")?;
        waiting.finish(0).await
    }

    /// Gives the agent a task, and gives back its run.
    async fn ask(&self, text: &str) -> anyhow::Result<Run> {
        self.terminal.run(&invoke(&task(text))).await?;
        let journal = self.node.journal();
        journal.flush().await?;
        Ok(journal.run(None, "last", &Scope::All).await?.context("no run was recorded")?.run)
    }

    async fn has(&self, run: &Run, event: &str) -> anyhow::Result<bool> {
        let (run, r#type) = (Some(run.id.clone()), Some(event.into()));
        let query = EventQuery { run, r#type, ..EventQuery::default() };
        Ok(!self.node.journal().events(query, &Scope::All).await?.events.is_empty())
    }
}

fn task(text: &str) -> String {
    format!(r#"{{"text": "{text}"}}"#)
}

fn invoke(task: &str) -> [&str; 4] {
    ["invoke", "support", task, "--stream"]
}

async fn until<F>(what: &str, holds: impl Fn() -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<bool>>,
{
    let waiting = async {
        while !holds().await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    let waited = tokio::time::timeout(Duration::from_secs(60), waiting).await;
    waited.with_context(|| format!("waited a minute for {what}"))?
}
