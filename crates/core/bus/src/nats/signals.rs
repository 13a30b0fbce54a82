//! What two Pillion nodes add to the plain protocol.
//!
//! The caller offers it with `acp.*` keys in the request. A responder that cannot answer at once
//! sends [`ALIVE`]. The NATS reply subject of that, and of a stream's first frame, tells the caller
//! where to send [`CREDIT`] and [`CANCEL`]. Each side repeats its signal every [`BEAT`], with a
//! reply subject, so that the broker's "no responders" tells it when the other's connection is gone.

use std::time::Duration;

use async_nats::Subject;
use bytes::Bytes;
use pillion_wire::{Envelope, Metadata, Payload, RunId, Uuid};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::bus::Lineage;
use crate::{CallInfo, Link, Request};

/// From the responder: the handler is running, and has sent `seq` frames.
pub const ALIVE: &str = "acp.alive";
/// From the caller: it is there, and has read `seq` bytes.
pub const CREDIT: &str = "acp.credit";
/// From either side: it has no such call, or has given it up.
pub const CANCEL: &str = "acp.cancel";

/// The NATS reply subject of a last frame. It only says that a Pillion node sent the frame.
pub const LAST: Subject = Subject::from_static("acp");

/// The NATS reply subject of a refusal: the call never began, so another node may be asked.
pub const PASS: Subject = Subject::from_static("acp.pass");

/// Stands before each frame of a message that holds several. No JSON text has this byte.
pub const SEPARATOR: u8 = 0x1e;

pub const BEAT: Duration = Duration::from_millis(500);

/// How long a side may stay connected and yet silent, as a frozen process does.
pub const SILENCE: Duration = Duration::from_secs(15);

/// How many bytes a responder may be ahead of its reader.
pub const WINDOW: u64 = 1 << 20;

/// Whether a NATS reply subject is a place to send to, and not just a mark.
pub fn is_address(reply: &Subject) -> bool {
    *reply != LAST && *reply != PASS
}

pub fn signal(event_type: &str, seq: u64) -> Bytes {
    let mut envelope = Envelope::new(event_type, Payload::default());
    envelope.seq = seq;
    envelope.encode().into()
}

/// Puts a call's place in its run, and our offer, into its request.
pub fn offer(metadata: &mut Metadata, call: &CallInfo, timeout: Option<Duration>, recorded: bool) {
    metadata.insert("acp.ahead", WINDOW);
    metadata.insert("acp.call_id", &*call.id.simple().encode_lower(&mut Uuid::encode_buffer()));
    // The run of most root calls follows from their id.
    if call.link != Link::Root || call.depth > 0 || call.run.trace_id() != call.id.as_u128() {
        metadata.insert("acp.run_id", &*call.run);
        metadata.insert("acp.link", json!(call.link));
        metadata.insert("acp.depth", call.depth);
    }
    if let Some(parent) = call.parent {
        metadata.insert("acp.parent_id", parent.to_string());
    }
    if let Some(timeout) = timeout {
        metadata.insert("acp.timeout_ms", u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX));
    }
    if recorded {
        metadata.insert("acp.recorded", true);
    }
}

/// Reads a request from the broker. The last part is the caller's window, if it made an offer.
pub fn accept(mut envelope: Envelope) -> (Request, Lineage, Option<u64>) {
    let plain = envelope.metadata.without_runtime_keys();
    let keys = std::mem::replace(&mut envelope.metadata, plain);
    let number = |key| keys.get(key).and_then(Value::as_u64);
    let id = |key| keys.text(key).and_then(|id| Uuid::try_parse(id).ok());

    let mut request = Request::from(envelope);
    request.timeout = number("acp.timeout_ms").map(Duration::from_millis);
    request.run = keys.text("acp.run_id").and_then(|run| RunId::new(run).ok()).map(|run| {
        let link = keys.get("acp.link").and_then(|link| Link::deserialize(link).ok());
        (run, link.unwrap_or(Link::Named))
    });
    let lineage = Lineage {
        id: id("acp.call_id"),
        parent: id("acp.parent_id"),
        depth: number("acp.depth").map_or(0, |depth| depth.try_into().unwrap_or(u8::MAX)),
        recorded: keys.get("acp.recorded") == Some(&Value::Bool(true)),
        accepted: true,
        slot: None,
    };
    (request, lineage, number("acp.ahead"))
}
