//! Check 8: LameDuck.

use serde_json::json;

use super::Part;
use crate::conform::operator::in_state;
use crate::conform::peers::Play;
use crate::conform::stage::Stage;
use crate::conform::verdict::quote;
use crate::conform::{Finding, shapes};

pub const PARTS: &[Part] = parts! { stage;
    "it flips readiness, keeps working, and reverses" => flips(stage),
    "it cannot reverse a drain" => during_a_drain(stage),
};

async fn flips(stage: &Stage) -> Finding {
    stage.needs_verbs(&["a2a.LameDuck"])?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    agent.readiness(true).await?;
    for (params, ready) in [(json!({}), false), (json!({"ready": true}), true)] {
        let asked = format!("after a2a.LameDuck with {params}");
        let reply = operator.call("a2a.LameDuck", params).await?;
        shapes::LAME_DUCK.check("a2a.LameDuck's result", &reply)?;
        require!(reply["ready"] == ready, "{asked}, the result is {}", quote(reply));
        agent.readiness(ready).await.map_err(|halt| halt.during(&asked))?;
        if stage.needs_methods(&["SendMessage"]).and(stage.needs_answers()).is_ok() {
            let sent = operator.send(Play::Answer, true).await;
            sent.and_then(|task| in_state(&task, "COMPLETED")).map_err(|h| h.during(&asked))?;
        }
    }
    Ok(())
}

async fn during_a_drain(stage: &Stage) -> Finding {
    stage.needs_verbs(&["a2a.LameDuck", "a2a.Drain"])?;
    let agent = super::drain::held(stage, "1h").await?;
    agent.operator()?.verb("a2a.Drain").await?;
    agent.operator()?.refuses("a2a.LameDuck", json!({"ready": true}), -32602).await?;
    agent.readiness(false).await?;
    stage.model.release();
    agent.process.end().await?.exited(&[0])
}
