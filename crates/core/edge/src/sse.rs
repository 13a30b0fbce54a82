//! Reading server-sent events in bounded memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{Stream, StreamExt};
use pillion_wire::Error;
use reqwest::Response;
pub use sse_stream::Sse;
use sse_stream::SseByteStream;

use crate::client::network_error;

/// The events of `response`, each of at most `limit` bytes. An error ends the stream.
///
/// Comments are skipped. A block with only an `id` or a `retry` is an event whose `data` is `None`.
/// A block that the end of the body cuts short is dropped, as the standard says.
pub fn read(
    response: Response,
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

/// Room for field names, ids and comments beside an event's data.
const FIELD_ROOM: usize = 4096;
