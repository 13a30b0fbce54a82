//! Check 7: SIGTERM and Drain.

use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::sleep;

use super::Part;
use crate::conform::operator::{Operator, state, task, work};
use crate::conform::peers::{INBOX, Play};
use crate::conform::stage::{QUIET, Served, Stage};
use crate::conform::verdict::quote;
use crate::conform::{Finding, shapes};

pub const PARTS: &[Part] = parts! { stage;
    "SIGTERM ends an idle agent with 0" => idle(stage, By::Signal),
    "Drain ends an idle agent with 0" => idle(stage, By::Verb),
    "after SIGTERM a busy agent is not ready, takes no work, and exits 0" => busy(stage, By::Signal),
    "after Drain a busy agent is not ready, takes no work, and exits 0" => busy(stage, By::Verb),
    "Drain repeats safely" => repeated(stage),
    "deadline_ms is clamped to the budget" => clamped(stage),
};

#[derive(Clone, Copy)]
enum By {
    Signal,
    Verb,
}

impl By {
    fn applies(self, stage: &Stage) -> Finding {
        match self {
            Self::Signal => Ok(()),
            Self::Verb => stage.needs_verbs(&["a2a.Drain"]),
        }
    }

    async fn drain(self, agent: &Served) -> Finding {
        let Self::Verb = self else { return agent.process.signal(Signal::SIGTERM) };
        let reply = agent.operator()?.verb("a2a.Drain").await?;
        shapes::DRAIN.check("a2a.Drain's result", &reply)?;
        require!(reply["draining"] == true, "a2a.Drain answered {}", quote(reply));
        Ok(())
    }
}

/// A loop whose first run waits for the model. Its drain budget outlasts the suite's patience, so
/// a slow machine cannot force it.
pub async fn held(stage: &Stage, budget: &str) -> Finding<Served> {
    stage.needs_model()?;
    stage.model.hold();
    let launch = stage.launch("loop").instruction(Play::Answer).flag("--drain-timeout", budget);
    let agent = launch.serve().await?;
    agent.process.sees("a model call", || stage.model.count() > 0).await?;
    Ok(agent)
}

async fn idle(stage: &Stage, by: By) -> Finding {
    by.applies(stage)?;
    let launch = stage.worker().flag("--drain-timeout", "1h");
    let agent = if stage.declares("management") {
        launch.serve().await?
    } else {
        let agent = launch.instruction(Play::Answer).flag("--subscribe", INBOX).serve().await?;
        agent.process.sees("a subscription", || stage.mcp.has_subscriber()).await?;
        agent
    };
    by.drain(&agent).await?;
    agent.process.end().await?.exited(&[0])
}

async fn busy(stage: &Stage, by: By) -> Finding {
    by.applies(stage)?;
    let agent = held(stage, "1h").await?;
    by.drain(&agent).await?;
    agent.readiness(false).await?;
    sleep(QUIET).await;
    agent.process.alive().map_err(|halt| halt.during("with a turn still under way"))?;
    // Without a probe, nothing shows when a signal has been heeded.
    let heeded = agent.probes.is_some() || matches!(by, By::Verb);
    if heeded && stage.needs_methods(&["SendMessage"]).is_ok() {
        refuses_work(agent.operator()?).await?;
    }
    stage.model.release();
    agent.process.end().await?.exited(&[0])?;
    require!(!heeded || stage.model.count() == 1, "it began a new run while draining");
    Ok(())
}

async fn refuses_work(operator: &Operator) -> Finding {
    let Ok(sent) = operator.call("SendMessage", work(Play::Answer, false)).await.map(task) else {
        return Ok(());
    };
    let refused = matches!(state(&sent), "REJECTED" | "FAILED" | "CANCELED");
    require!(refused, "it accepted work while draining: {}", quote(sent));
    Ok(())
}

async fn repeated(stage: &Stage) -> Finding {
    By::Verb.applies(stage)?;
    let agent = held(stage, "1h").await?;
    let first = agent.operator()?.verb("a2a.Drain").await?;
    require!(first["in_flight"] != 0, "in_flight is 0 while a run waits for the model");
    for _ in 0..2 {
        let again = agent.operator()?.verb("a2a.Drain").await?;
        let same = again["draining"] == true && again["started_at"] == first["started_at"];
        require!(same, "the first Drain gave {}, and a repeat {}", quote(&first), quote(again));
    }
    sleep(QUIET).await;
    agent.process.alive().map_err(|halt| halt.during("a repeat must not force the drain"))?;
    stage.model.release();
    agent.process.end().await?.exited(&[0])
}

async fn clamped(stage: &Stage) -> Finding {
    By::Verb.applies(stage)?;
    let agent = held(stage, "1s").await?;
    let reply = agent.operator()?.call("a2a.Drain", json!({"deadline_ms": 3_600_000})).await?;
    for key in ["eta_ms", "drain_timeout_ms"] {
        let within = reply[key].as_u64().is_some_and(|ms| ms <= 1000);
        require!(within, "{key} is {} with --drain-timeout 1s", quote(&reply[key]));
    }
    let ended = agent.process.end().await;
    ended.map_err(|halt| halt.during("with --drain-timeout 1s and a stuck run"))?.exited(&[0, 143])
}
