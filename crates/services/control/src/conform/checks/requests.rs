//! Check 6: the control plane's requests, exactly as it writes them.

use serde_json::{Value, json};

use super::{Part, VERBS};
use crate::conform::operator::{self, frames, in_state, reply, result, results, task};
use crate::conform::peers::Play;
use crate::conform::stage::Stage;
use crate::conform::verdict::quote;
use crate::conform::{Finding, Halt};

pub const PARTS: &[Part] = parts! { stage;
    "the operator verbs answer" => verbs(stage),
    "the card can be read" => card(stage),
    "relayed work is done, and can be fetched" => relayed_work(stage),
    "relayed work can be cancelled" => relayed_cancel(stage),
    "relayed work streams" => relayed_stream(stage),
    "an unknown method is -32601, and bad JSON is survived" => bad_requests(stage),
};

/// The gateway renames only the method, so the spellings of A2A 0.3 arrive.
fn relayed() -> Value {
    let parts = json!([{"kind": "text", "text": Play::Answer.text()}]);
    json!({"message": {"kind": "message", "messageId": "relayed-1", "role": "user", "parts": parts}})
}

async fn verbs(stage: &Stage) -> Finding {
    stage.needs(&["management"])?;
    let agent = stage.worker().serve().await?;
    // Drain comes last, since it ends the agent.
    let mut verbs = VERBS;
    verbs.rotate_left(1);
    for verb in verbs {
        if stage.needs_verbs(&[verb]).is_err() {
            continue;
        }
        let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
        let request = agent.operator()?.request(verb, json!({})).header("traceparent", parent);
        reply(request).await.and_then(result).map_err(|halt| halt.during(verb))?;
    }
    Ok(())
}

async fn card(stage: &Stage) -> Finding {
    stage.needs(&["management"])?;
    let agent = stage.worker().serve().await?;
    let card = agent.operator()?.read("agent://capabilities").await?;
    require!(card["agent_version"].is_string(), "agent://capabilities has no agent_version");
    let streaming = card["surfaces"]["a2a"]["streaming"].is_boolean();
    require!(streaming || !stage.declares("a2a"), "the card has no surfaces.a2a.streaming");
    Ok(())
}

async fn relayed_work(stage: &Stage) -> Finding {
    stage.needs_methods(&["SendMessage", "GetTask"])?;
    stage.needs_answers()?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    let request = operator
        .request("SendMessage", relayed())
        .header("x-auth-subject", "user-7")
        .header("x-auth-email", "user-7@example.com")
        .header("x-auth-groups", "support,staff");
    let sent = reply(request).await.and_then(result).map_err(|halt| halt.during("SendMessage"))?;
    let sent = task(sent);
    let why = "the gateway keeps the first reply, so SendMessage must wait by default";
    in_state(&sent, "COMPLETED").map_err(|halt| halt.during(why))?;
    let answer = |task: &Value| task["artifacts"][0]["parts"][0]["text"].clone();
    require!(answer(&sent).is_string(), "no artifacts[0].parts[0].text in {}", quote(&sent));
    let fetched = operator.get(&sent).await?;
    require!(answer(&fetched) == answer(&sent), "GetTask gave another task: {}", quote(fetched));
    Ok(())
}

async fn relayed_cancel(stage: &Stage) -> Finding {
    stage.needs_methods(&["SendMessage", "GetTask", "CancelTask"])?;
    super::a2a::needs_unfinished(stage)?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    let sent = super::a2a::unfinished(stage, &agent).await?;
    let cancelled = task(operator.call("CancelTask", json!({"id": sent["id"]})).await?);
    in_state(&cancelled, "CANCELED").map_err(|halt| halt.during("CancelTask"))
}

async fn relayed_stream(stage: &Stage) -> Finding {
    stage.needs_methods(&["SendStreamingMessage"])?;
    stage.needs_answers()?;
    let agent = stage.worker().serve().await?;
    let request = agent.operator()?.request("SendStreamingMessage", relayed());
    let last = results(frames(request).await?).await?.pop().unwrap_or_default();
    in_state(&last["statusUpdate"], "COMPLETED").map_err(|halt| halt.during("the last frame"))
}

async fn bad_requests(stage: &Stage) -> Finding {
    stage.needs(&["management"])?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    operator.refuses("NoSuchMethod", json!({}), -32601).await?;
    for body in ["{\"jsonrpc\":\"2.0\",\"id\":1,\"meth", "", "7", "{\"id\":1}", &"[".repeat(5000)] {
        let after = |halt: Halt| halt.during(format!("after {:?}", &body[..body.len().min(40)]));
        let response = operator::send(operator.post(body)).await.map_err(after)?;
        let (status, text) = (response.status(), operator::text(response).await?);
        let error =
            serde_json::from_str(&text).is_ok_and(|reply: Value| reply["error"].is_object());
        require!(
            error || status.is_client_error(),
            "{:?} got {status}: {}",
            quote(body),
            quote(text)
        );
        operator.read("agent://capabilities").await.map_err(after)?;
    }
    Ok(())
}
