//! Check 9: Pause, Resume and Cancel, for every kind of run.

use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Part;
use crate::conform::operator::{self, has_ended, in_state, work};
use crate::conform::peers::{INBOX, Play};
use crate::conform::stage::{QUIET, Served, Stage};
use crate::conform::verdict::quote;
use crate::conform::{Finding, shapes};

pub const PARTS: &[Part] = parts! { stage;
    "Pause holds a once run until Resume" => pauses(stage, Kind::Once),
    "Pause holds a loop's run until Resume" => pauses(stage, Kind::Loop),
    "Pause holds a scheduled run until Resume" => pauses(stage, Kind::Schedule),
    "Pause holds a reaction until Resume" => pauses(stage, Kind::Reaction),
    "Pause holds a blocking task until Resume" => pauses(stage, Kind::Blocking),
    "Pause holds a polled task until Resume" => pauses(stage, Kind::Polled),
    "Pause holds a streamed task until Resume" => pauses(stage, Kind::Streamed),
    "a new task starts paused" => starts_paused(stage),
    "Cancel stops a once run" => cancels(stage, Kind::Once),
    "Cancel stops a loop's run, and not the agent" => cancels(stage, Kind::Loop),
    "Cancel stops a scheduled run, and not the agent" => cancels(stage, Kind::Schedule),
    "Cancel stops a reaction, and not the agent" => cancels(stage, Kind::Reaction),
    "Cancel stops a blocking task, and not the agent" => cancels(stage, Kind::Blocking),
    "Cancel stops a streamed task, and not the agent" => cancels(stage, Kind::Streamed),
    "Cancel ends a polled task, and later work is done" => cancels_a_task(stage),
};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Once,
    Loop,
    Schedule,
    Reaction,
    Blocking,
    Polled,
    Streamed,
}

/// An agent with a run of this kind that waits for the first of its two replies. The set holds the
/// caller of a task, who would otherwise seem to have left.
async fn mid_run(stage: &Stage, kind: Kind) -> Finding<(Served, JoinSet<Finding<String>>)> {
    stage.needs_model()?;
    let told = |mode| stage.launch(mode).tools().instruction(Play::Tool);
    let (launch, method) = match kind {
        Kind::Once => (told("once"), None),
        Kind::Loop => (told("loop").flag("--interval", "200ms"), None),
        Kind::Schedule => (told("schedule").flag("--interval", "1s"), None),
        Kind::Reaction => (told("reactive").flag("--subscribe", INBOX), None),
        Kind::Blocking | Kind::Polled => (stage.worker(), Some("SendMessage")),
        Kind::Streamed => (stage.worker(), Some("SendStreamingMessage")),
    };
    method.map_or(Ok(()), |method| stage.needs_methods(&[method]))?;
    stage.model.hold();
    let agent = launch.serve().await?;
    let mut caller = JoinSet::new();
    if let Some(method) = method {
        let request = agent.operator()?.request(method, work(Play::Tool, kind != Kind::Polled));
        caller.spawn(async move { operator::text(operator::send(request).await?).await });
    }
    agent.process.sees("the run's first model call", || stage.model.count() > 0).await?;
    Ok((agent, caller))
}

async fn set_paused(agent: &Served, paused: bool) -> Finding {
    let verb = if paused { "a2a.Pause" } else { "a2a.Resume" };
    let reply = agent.operator()?.verb(verb).await?;
    shapes::PAUSE.check(&format!("{verb}'s result"), &reply)?;
    require!(reply["paused"] == paused, "{verb} answered {}", quote(reply));
    Ok(())
}

async fn pauses(stage: &Stage, kind: Kind) -> Finding {
    stage.needs_verbs(&["a2a.Pause", "a2a.Resume"])?;
    let (agent, _caller) = mid_run(stage, kind).await?;
    set_paused(&agent, true).await?;
    stage.model.release();
    sleep(QUIET).await;
    require!(!stage.model.first_run_went_on(), "the run called the model again while paused");
    agent.gauge("agent_paused", 1.0).await?;
    agent.readiness(true).await.map_err(|halt| halt.during("while paused"))?;
    set_paused(&agent, false).await?;
    agent.process.sees("the run to go on after Resume", || stage.model.first_run_went_on()).await
}

async fn starts_paused(stage: &Stage) -> Finding {
    stage.needs_verbs(&["a2a.Pause", "a2a.Resume"])?;
    stage.needs_methods(&["SendMessage", "GetTask"])?;
    stage.needs_answers()?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    set_paused(&agent, true).await?;
    let sent = operator.send(Play::Answer, false).await?;
    sleep(QUIET).await;
    require!(stage.model.count() == 0, "a new run called the model while paused");
    let task = operator.get(&sent).await?;
    require!(!has_ended(&task), "a task ended while paused: {}", quote(task));
    agent.gauge("agent_paused", 1.0).await?;
    agent.readiness(true).await.map_err(|halt| halt.during("while paused"))?;
    set_paused(&agent, false).await?;
    agent.gauge("agent_paused", 0.0).await?;
    in_state(&operator.outcome(&agent.process, &sent).await?, "COMPLETED")
}

async fn cancels(stage: &Stage, kind: Kind) -> Finding {
    stage.needs_verbs(&["a2a.Cancel"])?;
    let (agent, mut caller) = mid_run(stage, kind).await?;
    agent.operator()?.verb("a2a.Cancel").await?;
    stage.model.release();
    if kind == Kind::Once {
        agent.process.end().await?.exited(&[0, 1])?;
    } else {
        if let Some(Ok(heard)) = caller.join_next().await {
            let heard = heard?;
            require!(heard.contains("TASK_STATE_CANCELED"), "the caller heard {}", quote(heard));
        }
        sleep(QUIET).await;
        agent.process.alive().map_err(|halt| halt.during("after Cancel"))?;
        agent.readiness(true).await.map_err(|halt| halt.during("after Cancel"))?;
    }
    require!(!stage.model.first_run_went_on(), "the run called the model again after Cancel");
    Ok(())
}

async fn cancels_a_task(stage: &Stage) -> Finding {
    stage.needs_verbs(&["a2a.Cancel"])?;
    stage.needs_methods(&["SendMessage", "GetTask"])?;
    super::a2a::needs_unfinished(stage)?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    operator.refuses("a2a.Cancel", json!({"handle": "no-such-handle"}), -32602).await?;
    let sent = super::a2a::unfinished(stage, &agent).await?;
    operator.verb("a2a.Cancel").await?;
    super::a2a::let_finish(stage, &agent).await?;
    in_state(&operator.outcome(&agent.process, &sent).await?, "CANCELED")?;
    let later = operator.send(Play::Answer, true).await?;
    in_state(&later, "COMPLETED").map_err(|halt| halt.during("work sent after Cancel"))
}
