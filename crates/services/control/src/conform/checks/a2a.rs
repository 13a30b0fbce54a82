//! Check 10: the contract's dialect of A2A.

use serde_json::{Value, json};

use super::Part;
use crate::conform::operator::{frames, has_ended, in_state, results, task, work};
use crate::conform::peers::{ANSWER, Play};
use crate::conform::stage::{Served, Stage};
use crate::conform::verdict::quote;
use crate::conform::{Finding, Halt, shapes};

pub const PARTS: &[Part] = parts! { stage;
    "a completed task has one distillate" => completed(stage),
    "a working or cancelled task has no artifact" => cancelled(stage),
    "a refusal is a rejected task" => unanswered(stage, Play::Refuse, "REJECTED"),
    "a model's error is a failed task" => unanswered(stage, Play::Fail, "FAILED"),
    "a spent budget is a failed task" => unanswered(stage, Play::Endless, "FAILED"),
    "errors are -32001 and -32602, and the gateway's methods -32601" => errors(stage),
    "a stream has same-id frames, no final flag, and closes" => streamed(stage),
    "a subscriber follows a task, and a late one gets a replay" => subscribed(stage),
};

const GATEWAY_METHODS: [&str; 5] = [
    "SetTaskPushNotificationConfig",
    "GetTaskPushNotificationConfig",
    "ListTaskPushNotificationConfig",
    "DeleteTaskPushNotificationConfig",
    "GetAuthenticatedExtendedCard",
];

/// Whether [`unfinished`] has a way to hold a task: the model, or else Pause.
pub fn needs_unfinished(stage: &Stage) -> Finding {
    stage.needs_answers()?;
    if stage.is_scripted() { Ok(()) } else { stage.needs_verbs(&["a2a.Pause", "a2a.Resume"]) }
}

/// Sends a task that cannot end before [`let_finish`].
pub async fn unfinished(stage: &Stage, agent: &Served) -> Finding<Value> {
    stage.model.hold();
    if !stage.is_scripted() {
        agent.operator()?.verb("a2a.Pause").await?;
    }
    let calls = stage.model.count();
    let sent = agent.operator()?.send(Play::Tool, false).await?;
    require!(!has_ended(&sent), "with returnImmediately, the task is {}", quote(sent));
    let begun = || !stage.is_scripted() || stage.model.count() > calls;
    agent.process.sees("the task's model call", begun).await?;
    Ok(sent)
}

pub async fn let_finish(stage: &Stage, agent: &Served) -> Finding {
    stage.model.release();
    if !stage.is_scripted() {
        agent.operator()?.verb("a2a.Resume").await?;
    }
    Ok(())
}

fn is_distillate(stage: &Stage, artifact: &Value, task: &Value) -> Finding {
    let (id, due) =
        (&artifact["artifactId"], format!("{}.distillate", task.as_str().unwrap_or("")));
    require!(*id == due, "the artifact's id is {}, not {due}", quote(id));
    let fits = match artifact["parts"].as_array().map(Vec::as_slice) {
        Some([part]) => part["text"].as_str().is_some_and(|t| t == ANSWER || !stage.is_scripted()),
        _ => false,
    };
    require!(fits, "the artifact is due one text part with the answer: {}", quote(artifact));
    Ok(())
}

/// A valid task in `state`, with the distillate if it completed and no artifact otherwise.
fn is_task(stage: &Stage, task: &Value, state: &str) -> Finding {
    shapes::TASK.check("task", task)?;
    in_state(task, state)?;
    let artifacts = task["artifacts"].as_array().map_or(&[][..], Vec::as_slice);
    let (count, due) = (artifacts.len(), usize::from(state == "COMPLETED"));
    require!(count == due, "a task in TASK_STATE_{state} has {count} artifacts, not {due}");
    artifacts.iter().try_for_each(|artifact| is_distillate(stage, artifact, &task["id"]))
}

async fn completed(stage: &Stage) -> Finding {
    stage.needs_methods(&["SendMessage", "GetTask"])?;
    stage.needs_answers()?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    let first = operator.send(Play::Tool, true).await?;
    is_task(stage, &first, "COMPLETED")?;
    is_task(stage, &operator.get(&first).await?, "COMPLETED").map_err(|h| h.during("GetTask"))?;
    let second = task(operator.call("a2a.SendMessage", work(Play::Answer, true)).await?);
    is_task(stage, &second, "COMPLETED").map_err(|halt| halt.during("a2a.SendMessage"))?;
    require!(first["id"] != second["id"], "two tasks have the id {}", quote(&first["id"]));
    if stage.needs_methods(&["ListTasks"]).is_ok() {
        let listed = operator.verb("ListTasks").await?;
        let has = |sent: &Value| {
            listed["tasks"].as_array().is_some_and(|all| all.iter().any(|t| t["id"] == sent["id"]))
        };
        require!(has(&first) && has(&second), "ListTasks leaves a task out: {}", quote(&listed));
    }
    if stage.needs_methods(&["CancelTask"]).is_ok() {
        // The contract allows both answers.
        let reply = operator.ask("CancelTask", json!({"id": first["id"]})).await?;
        if reply["error"]["code"] != -32004 {
            let stands = in_state(&task(reply["result"].clone()), "COMPLETED").is_ok();
            require!(stands, "CancelTask of a finished task gave {}", quote(reply));
        }
    }
    Ok(())
}

async fn cancelled(stage: &Stage) -> Finding {
    stage.needs_methods(&["SendMessage", "GetTask", "CancelTask"])?;
    needs_unfinished(stage)?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    let sent = unfinished(stage, &agent).await?;
    is_task(stage, &operator.get(&sent).await?, "WORKING")?;
    operator.call("CancelTask", json!({"id": sent["id"]})).await?;
    let_finish(stage, &agent).await?;
    is_task(stage, &operator.outcome(&agent.process, &sent).await?, "CANCELED")
}

async fn unanswered(stage: &Stage, play: Play, state: &str) -> Finding {
    stage.needs_methods(&["SendMessage"])?;
    stage.needs_model()?;
    if play == Play::Endless {
        stage.needs_limit("max_steps")?;
    }
    let agent = stage.worker().flag("--max-steps", 2).serve().await?;
    let operator = agent.operator()?;
    is_task(stage, &operator.send(play, true).await?, state)?;
    if stage.needs_methods(&["SendStreamingMessage"]).is_ok() {
        let request = operator.request("SendStreamingMessage", work(play, true));
        let mut streamed = results(frames(request).await?).await?;
        let bare = streamed.iter().all(|result| result.get("artifactUpdate").is_none());
        require!(bare, "a task that did not complete streamed an artifact");
        in_state(&streamed.pop().unwrap_or_default()["statusUpdate"], state)?;
    }
    Ok(())
}

async fn errors(stage: &Stage) -> Finding {
    stage.needs_methods(&["SendMessage"])?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        if stage.needs_methods(&[method]).is_ok() {
            operator.refuses(method, json!({"id": "no-such-task"}), -32001).await?;
        }
    }
    for parts in [json!([]), json!([{"text": ""}]), json!([{"data": {"colour": 7}}])] {
        operator.refuses("SendMessage", json!({"message": {"parts": parts}}), -32602).await?;
    }
    for method in GATEWAY_METHODS {
        operator.refuses(method, json!({}), -32601).await?;
        operator.refuses(&format!("a2a.{method}"), json!({}), -32601).await?;
    }
    Ok(())
}

/// Status updates, the first of them WORKING if `live`, then the distillate, then COMPLETED.
fn is_lifecycle(stage: &Stage, results: &[Value], live: bool) -> Finding {
    let all = || quote(Value::from(results));
    let flagged = results.iter().any(|result| result["statusUpdate"].get("final").is_some());
    require!(!flagged, "a frame has a final flag: {}", all());
    let ([working @ .., artifact, last], true) = (results, !live || results.len() > 2) else {
        return Err(Halt::Fail(format!("too few frames: {}", all())));
    };
    let (artifact, last) = (&artifact["artifactUpdate"], &last["statusUpdate"]);
    in_state(last, "COMPLETED").map_err(|halt| halt.during("the last frame"))?;
    for update in working {
        require!(update["statusUpdate"].is_object(), "a status update is due: {}", quote(update));
        in_state(&update["statusUpdate"], "WORKING")?;
    }
    require!(artifact["lastChunk"] == true, "no whole artifact precedes the end: {}", all());
    require!(artifact["taskId"] == last["taskId"], "the frames name different tasks: {}", all());
    is_distillate(stage, &artifact["artifact"], &last["taskId"])
}

async fn streamed(stage: &Stage) -> Finding {
    stage.needs_methods(&["SendStreamingMessage"])?;
    stage.needs_answers()?;
    let agent = stage.worker().serve().await?;
    let request = agent.operator()?.request("SendStreamingMessage", work(Play::Tool, true));
    is_lifecycle(stage, &results(frames(request).await?).await?, true)
}

async fn subscribed(stage: &Stage) -> Finding {
    stage.needs_methods(&["SendMessage", "SubscribeToTask"])?;
    needs_unfinished(stage)?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    let sent = unfinished(stage, &agent).await?;
    let subscribe = || frames(operator.request("SubscribeToTask", json!({"id": sent["id"]})));
    let following = subscribe().await?;
    let_finish(stage, &agent).await?;
    is_lifecycle(stage, &results(following).await?, false)?;
    let replay = async { is_lifecycle(stage, &results(subscribe().await?).await?, false) };
    replay.await.map_err(|halt| halt.during("after the task's end"))
}
