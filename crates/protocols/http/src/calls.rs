//! Calling targets.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderValue};
use pillion_bus::bridge::Report;
use pillion_bus::{Outgoing, Target};
use pillion_edge::secrets::scrubbed;
use pillion_edge::server::{About, BODY_LIMIT, Body, IntoResponse, Json, Request, Response};
use pillion_edge::{Dialect, Failure, context};
use pillion_journal::secrets::scrub;
use pillion_wire::{Code, Envelope, event_type};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::{Door, frames};

/// How long a stream's status waits for the first frame, which may say that the call was refused.
const REFUSAL_WAIT: Duration = Duration::from_millis(250);

pub const INVOKE: About = |op| {
    context::described(op)
        .is("invoke", "Call a target")
        .may_take::<Value>()
        .gives::<Value>()
        .answers_empty(204)
};

pub async fn invoke(door: Arc<Door>, request: Request) -> Result<Response, Failure> {
    let call = admit(&door, request).await?;
    let run = call.run().cloned();
    let response = match call.invoke().await {
        Ok(reply) if reply.payload.is_empty() => StatusCode::NO_CONTENT.into_response(),
        Ok(reply) => {
            let mut response = Response::new(Body::from(reply.payload.into_bytes()));
            let json = const { HeaderValue::from_static("application/json") };
            response.headers_mut().insert(CONTENT_TYPE, json);
            response
        }
        Err(error) => Dialect::BUS.respond(error.into()),
    };
    Ok(context::name_run(response, run.as_ref()))
}

pub const STREAM: About = |op| {
    context::described(op)
        .is("stream", "Call a target, and get every frame")
        .may_take::<Value>()
        .streams::<Envelope>()
};

pub async fn stream(door: Arc<Door>, request: Request) -> Result<Response, Failure> {
    let call = admit(&door, request).await?;
    let (run, local) = (call.run().cloned(), call.info().local);
    let mut frames = call.stream();
    let first = tokio::time::timeout(REFUSAL_WAIT, frames.next()).await.ok().flatten();
    let response = match first.as_ref().and_then(Envelope::error) {
        Some(error) if error.code == Code::NoHandler && !local => {
            Dialect::BUS.respond(error.into())
        }
        Some(error) if error.code == Code::BackpressureDrop => Dialect::BUS.respond(error.into()),
        // A handler's own failure is a frame, however soon it comes.
        _ => frames::respond(stream::iter(first).chain(frames).map(|mut frame| {
            if let Some(error) = frame.error() {
                frame.payload = scrubbed(error).to_payload();
            }
            frame
        })),
    };
    Ok(context::name_run(response, run.as_ref()))
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Served {
    targets: Vec<Arc<Target>>,
    bridges: Vec<Report>,
}

pub const TARGETS: About =
    |op| op.is("listTargets", "List the targets, and the health of bridges").gives::<Served>();

pub async fn targets(door: Arc<Door>, _: Request) -> Result<impl IntoResponse, Failure> {
    let mut bridges = door.bridges.reports();
    for bridge in &mut bridges {
        for text in bridge.last_error.iter_mut().chain([&mut bridge.message]) {
            *text = scrub(text).into_owned();
        }
    }
    Ok(Json(Served { targets: door.bus.targets(), bridges }))
}

async fn admit(door: &Door, mut request: Request) -> Result<Outgoing, Failure> {
    let payload = request.payload(BODY_LIMIT).await?;
    let call = context::read(&request, Envelope::new(event_type::REQUEST, payload))?;
    Ok(door.bus.call(&request.param()?, call).await?)
}
