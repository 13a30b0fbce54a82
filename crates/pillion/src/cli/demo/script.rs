//! The scripted model: a provider on loopback that knows how to refund an order.
//!
//! It takes an order's number as the customer wrote it, until the shop's error or a hint in its
//! prompt shows it the right form.

use std::net::Ipv4Addr;

use pillion_edge::auth::Auth;
use pillion_edge::server::{Access, BODY_LIMIT, Json, Request, Routes, Server, Serving};
use pillion_edge::{Dialect, Failure};
use pillion_journal::Journal;
use reqwest::Method;
use serde_json::{Value, json};

const LOOKUP: &str = "shop__lookup_order";
const REFUND: &str = "shop__refund_order";

/// Serves chat completions, and gives their base URL.
pub async fn serve() -> anyhow::Result<(String, Serving)> {
    let auth = Auth::disabled("script", Journal::in_memory().await?);
    let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), auth, None)?;
    let mut routes = Routes::default();
    let path = "/v1/chat/completions";
    routes.group(Dialect::BUS, ()).route(Method::POST, path, Access::Open, complete);
    Ok((format!("http://{}/v1", server.address()), server.serve(routes)))
}

async fn complete((): (), mut request: Request) -> Result<Json<Value>, Failure> {
    let body: Value = request.json(BODY_LIMIT).await?;
    let message = next(body["messages"].as_array().map_or(&[], Vec::as_slice));
    let reason = if message["tool_calls"].is_null() { "stop" } else { "tool_calls" };
    // Four bytes are about a token.
    let [input, output] = [&body, &message].map(|json| json.to_string().len() / 4);
    Ok(Json(json!({
        "object": "chat.completion",
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output},
    })))
}

fn next(messages: &[Value]) -> Value {
    let say = |text: &str| json!({"role": "assistant", "content": text});
    let call = |name: &str, order: &str| {
        let function = json!({"name": name, "arguments": json!({"order_id": order}).to_string()});
        let call = json!({"id": format!("call_{}", messages.len()), "type": "function", "function": function});
        json!({"role": "assistant", "content": null, "tool_calls": [call]})
    };
    let last = |role: &str| {
        let message = messages.iter().rfind(|message| message["role"] == role);
        message.and_then(|message| message["content"].as_str())
    };
    let prompt = last("user").unwrap_or_default();
    let task = prompt.lines().last().unwrap_or_default().to_lowercase();
    let Some(number) = task.split(|c: char| !c.is_ascii_digit()).find(|it| it.len() == 4) else {
        return say("I am a script. Ask me to look up or refund order 1001, 1002 or 1003.");
    };
    let order = format!("ORD-{number}");
    let Some(result) = last("tool") else {
        return call(LOOKUP, if prompt.contains("ORD-") { &order } else { number });
    };
    let Ok(found) = serde_json::from_str::<Value>(result) else {
        return match result.contains("is not an order id") {
            true => call(LOOKUP, &order),
            false => say(&format!("Sorry: {}.", result.trim_start_matches("Error: "))),
        };
    };
    match found["status"].as_str().unwrap_or("unknown") {
        "delivered" if task.contains("refund") => call(REFUND, &order),
        status => say(&format!("Order {order} has been {status}.")),
    }
}
