//! A provider's response becomes the reply to a call.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use pillion_bus::{Call, Reply};
use pillion_edge::client::{read_body, success};
use pillion_wire::{Envelope, Error, Payload, event_type};

use crate::assemble::{Assembler, Completion};
use crate::call::{API, Api};
use crate::reply::{self, Head, WHOLE};
use crate::upstream::Upstream;
use crate::{BODY_LIMIT, encoding};

/// Clients hang up at a stream's closing event, which would make a good call a cancelled one. So
/// that event waits this long for the end of the body, which as a rule comes with it.
const LINGER: Duration = Duration::from_millis(20);

/// Passes on every byte as it comes.
pub async fn forward(call: &Call, api: Api, mut upstream: Upstream) -> Result<Reply, Error> {
    let head = take_head(&mut upstream);
    // A body of known length mostly comes at once, and then one frame will do.
    let first = match upstream.response.content_length() {
        Some(length) if !has_type(&head, "text/event-stream") => match upstream.chunk().await {
            Ok(Some(body)) if body.len() as u64 == length => {
                return reply::respond(call, &head, body).await;
            }
            first => first,
        },
        _ => Ok(Some(Bytes::new())),
    };
    reply::send_head(call, &head).await?;
    let may_stream = head.status.is_success() && !has_type(&head, "application/json");
    let assembler = may_stream.then(|| Assembler::new(api, &head));
    Box::pin(relay(call, upstream, first?, assembler)).await?;
    Ok(().into())
}

/// Answers a caller that reads only the last frame's payload.
pub async fn forward_plain(call: &Call, api: Api, mut upstream: Upstream) -> Result<Reply, Error> {
    upstream.response = success(upstream.response).await?;
    let head = take_head(&mut upstream);
    let named = |mut frame: Envelope| {
        frame.metadata.insert(API, api.path());
        frame
    };
    if has_type(&head, "text/event-stream") {
        call.send(named(Envelope::new(event_type::STARTED, head.to_json()))).await?;
        let assembler = Some(Assembler::new(api, &head));
        return Ok(relay(call, upstream, Some(Bytes::new()), assembler).await?.body.into());
    }
    let mut head = head;
    let coding = head.headers.remove(CONTENT_ENCODING);
    let (body, decoded) =
        encoding::decode(coding.as_ref(), read_body(upstream.response, BODY_LIMIT).await?);
    match decoded.and_then(|()| Payload::parse(body)) {
        Ok(json) => Ok(named(reply::whole(&head, json)).into()),
        Err(error) => Err(Error::unavailable(format!("bad reply: {}", error.message))),
    }
}

/// Sends `next` and all that follows. Only then does it fail for what `assembler` found wrong.
async fn relay(
    call: &Call,
    mut upstream: Upstream,
    mut next: Option<Bytes>,
    mut assembler: Option<Assembler>,
) -> Result<Completion, Error> {
    while let Some(first) = next {
        let mut bytes = Vec::from(first);
        let mut ahead = upstream.gather(&mut bytes).await;
        let bytes = Bytes::from(bytes);
        let closes = assembler.as_mut().is_some_and(|assembler| {
            let was_over = assembler.is_over();
            assembler.push(bytes.clone());
            assembler.is_over() && !was_over
        });
        if closes && ahead.is_none() {
            ahead = tokio::time::timeout(LINGER, upstream.chunk()).await.ok();
        }
        reply::send_bytes(call, &bytes).await?;
        next = match ahead {
            Some(next) => next?,
            None => upstream.chunk().await?,
        };
    }
    let mut completion = assembler.map(Assembler::finish).unwrap_or_default();
    completion.failure.take().map_or(Ok(completion), |error| Err(error.with_cause(WHOLE, true)))
}

fn take_head(Upstream { response, .. }: &mut Upstream) -> Head {
    Head { status: response.status(), headers: std::mem::take(response.headers_mut()) }
}

fn has_type(head: &Head, media_type: &str) -> bool {
    let start = head.headers.get(CONTENT_TYPE).and_then(|v| v.as_bytes().get(..media_type.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
}
