//! Answers a wrap's client from a recording. The server is never started.

use std::io;

use pillion_edge::rpc::{Fault, Message, Request, response};
use pillion_eval::replay::Replay;
use pillion_mcp::{Origin, from_bus};
use pillion_wire::{Error, Payload};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::hub::{Side, next_line};
use super::tap::{Tap, messages};

pub async fn serve(replay: &Replay, run: &str, tap: &Tap, mut client: Side) -> io::Result<()> {
    while let Some(line) = next_line(&mut client.reader).await {
        for message in messages(&line) {
            // A subscription is answered only when it ends.
            if let Message::Request(request) = message
                && request.method != "subscriptions/listen"
            {
                let outcome = answer(replay, run, tap, &request).await;
                let mut reply = response(&request.id, &outcome);
                reply.push(b'\n');
                client.writer.write_all(&reply).await?;
            }
        }
    }
    Ok(())
}

async fn answer(replay: &Replay, run: &str, tap: &Tap, asked: &Request) -> Result<Payload, Fault> {
    let Request { method, params, .. } = asked;
    let refused = |error: Error| Fault::new(Fault::INTERNAL, error.message);
    match method.as_str() {
        "ping" => Ok(json!({}).into()),
        // The call crosses the bus, where the replay answers it and the recorder sees it.
        "tools/call" => {
            let end = tap.begin(params).await.map_err(refused)?.intercepted().await;
            let params: Value = params.decode().unwrap_or_default();
            let stateless = params["_meta"]["io.modelcontextprotocol/protocolVersion"].is_string();
            from_bus(end, Origin::Mcp, stateless)
        }
        method => match replay.answer_mcp(run, &tap.server, method, params).map_err(refused)? {
            Ok(result) => Ok(result.into()),
            Err(fault) => Err(serde_json::from_value(fault).unwrap_or(Fault::no_method(method))),
        },
    }
}
