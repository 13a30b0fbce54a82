//! Server-sent events, read and written in bounded memory.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use pillion_wire::Error;
pub use sse_stream::Sse;
use sse_stream::SseByteStream;

use crate::client::network_error;
use crate::server::{Body, IntoResponse, Response};

/// Whether `response` is an event stream.
pub fn is_stream(response: &reqwest::Response) -> bool {
    let kind = response.headers().get(http::header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(KIND.as_bytes()))
}

/// The events of `response`, each of at most `limit` bytes. An error ends the stream.
///
/// Comments are skipped. A block with only an `id` or a `retry` is an event whose `data` is `None`.
/// A block that the end of the body cuts short is dropped, as the standard says.
pub fn read(
    response: reqwest::Response,
    limit: usize,
) -> impl Stream<Item = Result<Sse, Error>> + Send + Unpin + 'static {
    let too_large =
        move || Error::transport(format!("an event is over {limit} bytes")).retryable(false);
    // The parser asks for a chunk only when it has used up the last, so this bounds what it holds.
    let held = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&held);
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| network_error(&error))?;
        if counted.fetch_add(chunk.len(), Relaxed) > limit.saturating_add(FIELD_ROOM) {
            return Err(too_large());
        }
        // Keep-alive comments end no event, and must not add up to one.
        if chunk.ends_with(b"\n\n") || chunk.ends_with(b"\r\n\r\n") {
            counted.store(0, Relaxed);
        }
        Ok(chunk)
    });
    let events = SseByteStream::new(Box::pin(chunks)).map(move |event| {
        held.store(0, Relaxed);
        match event {
            Ok(event) if event.data.as_ref().is_some_and(|d| d.len() > limit) => Err(too_large()),
            Ok(event) => Ok(event),
            Err(sse_stream::Error::Body(error)) => Err(match error.downcast() {
                Ok(error) => *error,
                Err(error) => Error::transport(error.to_string()),
            }),
            Err(error) => Err(Error::transport(format!("bad event stream: {error}"))),
        }
    });
    events.scan(false, |failed, event| {
        let ended = std::mem::replace(failed, event.is_err());
        std::future::ready((!ended).then_some(event))
    })
}

/// Reads on in the background, since a connection is used again only if its body was read to the end.
pub fn finish(events: impl Stream + Send + 'static) {
    tokio::spawn(tokio::time::timeout(Duration::from_secs(2), events.count()));
}

/// An event stream of `frames`, each of which `write` appends as a whole block. Frames that are
/// ready together share one write to the socket, and a silence is filled with comments.
pub fn respond<T: 'static>(
    frames: impl Stream<Item = T> + Send + Unpin + 'static,
    write: fn(&T, &mut Vec<u8>),
) -> Response {
    let headers = [
        ("content-type", KIND),
        ("cache-control", "no-cache"),
        ("connection", "keep-alive"),
        ("x-accel-buffering", "no"),
    ];
    let body = batches(frames, write, KEEP_ALIVE).map(Ok::<_, Infallible>);
    (headers, Body::from_stream(body)).into_response()
}

fn batches<T>(
    frames: impl Stream<Item = T> + Unpin,
    write: fn(&T, &mut Vec<u8>),
    keep_alive: Duration,
) -> impl Stream<Item = Vec<u8>> {
    let mut frames = frames.fuse();
    let mut quiet = Box::pin(tokio::time::sleep(keep_alive));
    stream::poll_fn(move |cx| {
        let mut batch = Vec::new();
        while batch.len() < BATCH_BYTES
            && let Poll::Ready(Some(frame)) = frames.poll_next_unpin(cx)
        {
            write(&frame, &mut batch);
        }
        if batch.is_empty() {
            if frames.is_done() {
                return Poll::Ready(None);
            }
            std::task::ready!(quiet.as_mut().poll(cx));
            // A comment, since some clients refuse a block that has no data.
            batch.extend_from_slice(b": keep-alive\n\n");
        }
        quiet.as_mut().reset(tokio::time::Instant::now() + keep_alive);
        Poll::Ready(Some(batch))
    })
}

const KIND: &str = "text/event-stream";

/// Proxies close a quiet connection, and only a write finds out that a client has vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// About the most bytes in one write.
const BATCH_BYTES: usize = 64 << 10;

/// Room for field names, ids and comments beside an event's data.
const FIELD_ROOM: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn ready_frames_share_a_write_and_silence_gets_a_comment() {
        let frames = stream::iter(*b"abc").chain(stream::pending());
        let written = batches(frames, |byte, out| out.push(*byte), Duration::from_millis(1));
        assert_eq!(written.take(2).collect::<Vec<_>>().await, [&b"abc"[..], b": keep-alive\n\n"]);
    }
}
