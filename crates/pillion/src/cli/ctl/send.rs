//! `pillion ctl send`.

use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use futures_util::StreamExt;
use pillion_control::ctl::Client;
use pillion_wire::Uuid;
use serde_json::{Value, json};

use super::{explain, list, plain, without_nulls};
use crate::cli::{Usage, output};

/// How often a task is asked after, if its agent answers before it has ended.
const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Send {
    /// The task, or `-` to read it from stdin
    text: String,
    /// Print the task's id at once, and do not wait for its answer
    #[arg(long)]
    no_wait: bool,
    /// Answer this task, which has asked for input
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Continue this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
}

impl Send {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let text = match self.text.as_str() {
            "-" => std::io::read_to_string(std::io::stdin())
                .map_err(|error| Usage(format!("cannot read the task from stdin: {error}")))?,
            _ => self.text,
        };
        let message = without_nulls(json!({
            "messageId": Uuid::now_v7().to_string(),
            "role": "ROLE_USER",
            "parts": [{"text": text.trim_start_matches('\u{feff}')}],
            "taskId": self.task,
            "contextId": self.context,
        }));
        // The contract's schema and its reference agent differ on the default, and on the result.
        let params =
            json!({"message": message, "configuration": {"returnImmediately": self.no_wait}});
        let mut frames = client.stream("SendMessage", params).await.map_err(explain)?;
        let mut task =
            unwrapped(frames.next().await.context("the agent sent no reply")?.map_err(explain)?);
        while !self.no_wait && matches!(&*state(&task), "submitted" | "working") {
            tokio::time::sleep(POLL).await;
            task = unwrapped(
                client.call("GetTask", json!({"id": task["id"]})).await.map_err(explain)?,
            );
        }

        let (id, state) = (plain(&task["id"]), state(&task));
        let said = texts(&task["status"]["message"]);
        if json {
            output::json(&task)?;
        }
        match &*state {
            "failed" | "canceled" | "rejected" if said.is_empty() => {
                bail!("task {id} ended {state}")
            }
            "failed" | "canceled" | "rejected" => bail!("task {id} ended {state}: {said}"),
            _ if json => {}
            "" => output::line(texts(&task["message"]))?,
            _ if self.no_wait => output::line(id)?,
            "completed" => {
                let artifacts: Vec<_> = list(&task["artifacts"]).map(texts).collect();
                output::line(if artifacts.is_empty() { said } else { artifacts.join("\n") })?;
            }
            _ => {
                output::line(said)?;
                tracing::info!(
                    "the task is {state}; answer with: pillion ctl send --task {id} TEXT"
                );
            }
        }
        Ok(())
    }
}

fn unwrapped(mut result: Value) -> Value {
    result.get_mut("task").map(Value::take).unwrap_or(result)
}

/// In one spelling, whichever the agent uses. A plain message has none.
fn state(task: &Value) -> String {
    let state = task["status"]["state"].as_str().unwrap_or_default();
    state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-")
}

/// The parts of a message or an artifact: text as it is, and anything else as JSON.
fn texts(whole: &Value) -> String {
    list(&whole["parts"])
        .map(|part| plain(part.get("text").or(part.get("data")).unwrap_or(part)))
        .collect()
}
