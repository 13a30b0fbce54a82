//! Projects the notifications of the Codex app server.

use serde_json::{Map, Value};

use super::item::{Item, Repeats, text};
use crate::evidence::{Body, Role};
use crate::target::{COMMAND_STARTED, arguments, object};

pub(super) fn project(notification: &Value) -> Result<Vec<Item>, String> {
    let params = &notification["params"];
    let Some(method) = notification["method"].as_str() else {
        // The server's replies come on the same pipe as its notifications.
        let is_reply = notification.get("id").is_some();
        return if is_reply {
            Ok(Vec::new())
        } else {
            Err("a notification needs a `method`".into())
        };
    };
    let stage = |status| Some(Body::Lifecycle { name: method.replace('/', "."), status });
    let turn = || object([("turn_id", params["turn"]["id"].clone())]);
    let (body, attributes) = match method {
        "thread/started" => (stage(None), object([("thread_id", params["thread"]["id"].clone())])),
        "turn/started" => (stage(None), turn()),
        "turn/completed" => (stage(text(&params["turn"]["status"])), turn()),
        "item/agentMessage/delta" => (
            text(&params["delta"]).map(|delta| Body::MessageDelta { role: Role::Assistant, delta }),
            object([("item_id", params["itemId"].clone())]),
        ),
        "item/started" if params["item"]["type"] == "commandExecution" => {
            let [id, command] = ["id", "command"].map(|key| params["item"][key].clone());
            let started = Body::Lifecycle { name: COMMAND_STARTED.into(), status: None };
            (Some(started), object([("item_id", id), ("command", command)]))
        }
        "item/started" => return Ok(tool(&params["item"], false)),
        "item/completed" => match finished(&params["item"]) {
            None => return Ok(tool(&params["item"], true)),
            body => (body, object([("item_id", params["item"]["id"].clone())])),
        },
        "error" => (Some(Body::RunError { message: error(params) }), Map::new()),
        _ => return Ok(Vec::new()),
    };
    Ok(Vec::from_iter(body.map(|body| Item::new(body, attributes))))
}

/// A completed item that is one event.
fn finished(item: &Value) -> Option<Body> {
    let status = text(&item["status"]);
    Some(match item["type"].as_str()? {
        "agentMessage" => Body::Message { role: Role::Assistant, text: text(&item["text"])? },
        "commandExecution" => Body::CommandResult {
            command: text(&item["command"]).unwrap_or_else(|| "unknown".into()),
            exit_code: item["exitCode"]
                .as_i64()
                .filter(|c| c.unsigned_abs() < 1 << 53)
                .unwrap_or(-1),
            output: text(&item["aggregatedOutput"]).unwrap_or_default(),
            status,
        },
        "fileChange" => {
            let path = text(&item["path"]).or_else(|| text(&item["changes"][0]["path"]));
            Body::FileChange {
                path: path.unwrap_or_else(|| "workspace".into()),
                diff: None,
                changes: Some(item["changes"].as_array().cloned().unwrap_or_default()),
                status,
            }
        }
        _ => return None,
    })
}

/// The call that an item stands for, and if it has `completed` its result. The collector drops the
/// call if it knows it from the item's start.
fn tool(item: &Value, completed: bool) -> Vec<Item> {
    let first = |keys: &[&str]| keys.iter().map(|key| &item[key]).find(|v| !v.is_null()).cloned();
    let picked = |keys: &[&str]| {
        let set = keys.iter().filter(|key| !item[key].is_null());
        Some(set.map(|key| (*key, item[key].clone())).collect::<Value>())
    };
    let named = || text(&item["tool"]).unwrap_or_else(|| "unknown".into());
    let (name, given) = match item["type"].as_str().unwrap_or_default() {
        "mcpToolCall" | "dynamicToolCall" => (named(), first(&["arguments", "parameters"])),
        "collabAgentToolCall" | "collabToolCall" => {
            (named(), picked(&["prompt", "model", "receiverThreadIds", "receiverThreadId"]))
        }
        // Its query is known only at its end.
        "webSearch" if completed => ("web_search".into(), picked(&["query", "action"])),
        "imageView" => ("view_image".into(), picked(&["path"])),
        "imageGeneration" if completed => ("image_generation".into(), picked(&["revisedPrompt"])),
        _ => return Vec::new(),
    };
    let mut attributes = object([("item_type", item["type"].clone())]);
    attributes.extend(first(&["server"]).map(|server| ("server".into(), server)));

    let call_id = text(&item["id"]).unwrap_or_default();
    let (status, error) = (text(&item["status"]), first(&["error"]));
    let refused = matches!(status.as_deref(), Some("failed" | "error")) || item["success"] == false;
    let result = completed.then(|| Body::ToolResult {
        call_id: call_id.clone(),
        name: name.clone(),
        result: first(&["result", "contentItems", "agentsStates"]).unwrap_or_default(),
        is_error: refused || error.is_some(),
        status,
        error,
    });
    let call = Body::ToolCall { call_id, name, arguments: arguments(given.unwrap_or_default()) };
    let item = |body| Item { repeats: Repeats::ById, ..Item::new(body, attributes.clone()) };
    [call].into_iter().chain(result).map(item).collect()
}

fn error(params: &Value) -> String {
    let error = &params["error"];
    let said = [&params["message"], error, &error["message"]].into_iter().find_map(text);
    let shown = || (!error.is_null() && !error.is_string()).then(|| error.to_string());
    said.or_else(shown).unwrap_or_else(|| "Codex reported an error".into())
}
