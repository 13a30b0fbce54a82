//! Envelopes as server-sent events.

use futures_util::Stream;
use pillion_edge::server::Response;
use pillion_edge::sse;
use pillion_wire::Envelope;

pub fn respond(frames: impl Stream<Item = Envelope> + Send + Unpin + 'static) -> Response {
    sse::respond(frames, write)
}

fn write(frame: &Envelope, out: &mut Vec<u8>) {
    out.reserve(frame.payload.len() + 640);
    // A client that reconnects gives the last id back, and a replay goes on from there.
    let place = frame.metadata.get("acp.sequence").map(ToString::to_string);
    let id = place.as_deref().unwrap_or(&frame.event_id);
    for (field, value) in [("event: ", &*frame.event_type), ("id: ", id)] {
        // A peer chose these, and a line break would let it forge an event.
        if !value.bytes().any(|byte| byte.is_ascii_control()) {
            out.extend_from_slice(field.as_bytes());
            out.extend_from_slice(value.as_bytes());
            out.push(b'\n');
        }
    }
    out.extend_from_slice(b"retry: 3000\ndata: ");
    frame.encode_into(out);
    out.extend_from_slice(b"\n\n");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn line_break_in_an_event_type_forges_nothing() {
        let mut out = Vec::new();
        write(&Envelope::new("a\n\ndata: forged", json!(1)), &mut out);
        let text = String::from_utf8(out).unwrap();
        assert_eq!(text.lines().filter(|line| line.starts_with("data:")).count(), 1);
    }
}
