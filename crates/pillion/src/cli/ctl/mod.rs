//! `pillion ctl`.

mod events;
mod reach;
mod send;
mod status;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use pillion_control::ctl::{Client, Error};
use pillion_control::verbs;
use pillion_edge::rpc::Fault;
use reach::{Agent, Reach};
use serde_json::{Value, json};

use super::{Usage, output};

#[derive(Args)]
pub struct Ctl {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    reach: Reach,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show whether the agent is ready, and its runs
    Status,
    /// Print the agent's latest events
    Events(events::Events),
    /// Give the agent a task, and print its answer
    Send(send::Send),
    /// Hold every run at its next model or tool call
    Pause,
    /// Undo a pause
    Resume,
    /// End one run, or all that are open
    Cancel {
        /// The run's handle, as `status` shows it [default: every open run]
        handle: Option<String>,
        /// Why, for the record
        #[arg(long)]
        reason: Option<String>,
    },
    /// Report not ready, and go on working
    LameDuck {
        /// Report ready again
        #[arg(long)]
        undo: bool,
    },
    /// Refuse new runs, let accepted ones finish, and exit
    Drain {
        /// How long they may take, at most the agent's own drain timeout
        #[arg(long, value_name = "SECONDS", value_parser = milliseconds)]
        deadline: Option<u64>,
    },
}

impl Ctl {
    pub async fn run(self) -> anyhow::Result<()> {
        let agents = self.reach.agents()?;
        let (method, params) = match self.command {
            Command::Status => return status::show(&agents, self.json).await,
            Command::Events(events) => return events.run(only(&agents)?, self.json).await,
            Command::Send(send) => return send.run(only(&agents)?, self.json).await,
            Command::Pause => (verbs::PAUSE, json!({})),
            Command::Resume => (verbs::RESUME, json!({})),
            Command::Cancel { handle, reason } => {
                (verbs::CANCEL, json!({"handle": handle, "reason": reason}))
            }
            Command::LameDuck { undo } => (verbs::LAME_DUCK, json!({"ready": undo})),
            Command::Drain { deadline } => (verbs::DRAIN, json!({"deadline_ms": deadline})),
        };
        let params = without_nulls(params);
        let agents = match params["handle"].as_str().filter(|handle| *handle != "0") {
            Some(handle) => holder(&agents, handle).await,
            None if self.reach.all => &agents,
            None => only(&agents).map(|_| &agents)?,
        };
        let mut failed = Ok(());
        for Agent { client, pid } in agents {
            let name = pid.filter(|_| agents.len() > 1).map(|pid| format!("process {pid}: "));
            match client.call(method, params.clone()).await.map_err(explain) {
                Ok(result) if self.json => output::json(&result)?,
                Ok(result) => output::line(name.unwrap_or_default() + &outcome(method, &result))?,
                Err(error) => failed = Err(error).with_context(|| format!("{method} failed")),
            }
        }
        failed
    }
}

fn only(agents: &[Agent]) -> anyhow::Result<&Client> {
    if let [agent] = agents {
        return Ok(&agent.client);
    }
    let pids: Vec<_> = agents.iter().filter_map(|agent| Some(agent.pid?.to_string())).collect();
    let pids = pids.join(", ");
    bail!(Usage(format!("processes {pids} are running; choose with --pid, or for a verb --all")))
}

/// The agent that has the run open, or else the first.
async fn holder<'a>(agents: &'a [Agent], handle: &str) -> &'a [Agent] {
    for agent in &agents[1..] {
        let inventory = agent.client.read("agent://inventory").await.unwrap_or_default();
        if list(&inventory["nodes"]).any(|node| node["handle"] == handle) {
            return std::slice::from_ref(agent);
        }
    }
    &agents[..1]
}

fn outcome(method: &str, result: &Value) -> String {
    let runs = |key: &str| match result[key].as_u64() {
        Some(1) => "1 run".into(),
        count => format!("{} runs", count.unwrap_or(0)),
    };
    let is = |key: &str| result[key] == true;
    match method {
        verbs::PAUSE if result["paused"] == false => "not paused: the agent is draining".into(),
        verbs::PAUSE => format!("paused; {} affected", runs("affected")),
        verbs::RESUME => format!("resumed; {} affected", runs("affected")),
        verbs::CANCEL if is("cancelling") || is("cancelled") => {
            format!("cancelled {}", runs("subtree_size"))
        }
        verbs::CANCEL => "nothing to cancel".into(),
        verbs::LAME_DUCK if is("ready") => "ready".into(),
        verbs::LAME_DUCK => format!("not ready; {} in flight", runs("in_flight")),
        _ => {
            let left = output::duration(result["eta_ms"].as_f64());
            format!("draining; {} in flight; at most {left} left", runs("in_flight"))
        }
    }
}

/// Adds what to do about the failures that credentials cause.
fn explain(error: Error) -> anyhow::Error {
    let advice = match &error {
        Error::Fault(Fault { data: Some(data), .. }) if data["code"] == "AUTH_FAILURE" => {
            "; give an operator's --token, or --certs"
        }
        Error::Transport(why) if why.contains("CertificateRequired") => {
            "; give a client certificate with --certs, or --cert and --key"
        }
        Error::Transport(why) if why.contains("UnknownIssuer") => "; name the agent's CA with --ca",
        _ => "",
    };
    anyhow::anyhow!("{error}{advice}")
}

fn without_nulls(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A value for a person: text without quotes, and `-` for none.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn milliseconds(seconds: &str) -> Result<u64, &'static str> {
    let seconds =
        seconds.trim_end_matches('s').parse::<f64>().ok().filter(|seconds| *seconds >= 0.0);
    seconds.map(|seconds| (seconds * 1000.0) as u64).ok_or("expected a number of seconds")
}
