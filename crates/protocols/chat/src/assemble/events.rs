//! The server-sent event parser, fed by hand instead of by a connection.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use pillion_wire::Error;
use sse_stream::SseByteStream;

/// Reads server-sent events from bytes that go on elsewhere.
pub struct Events {
    input: Input,
    parser: SseByteStream<Input>,
}

impl Default for Events {
    fn default() -> Self {
        let input = Input::default();
        Self { parser: SseByteStream::new(input.clone()), input }
    }
}

impl Events {
    /// The data of each event that `bytes` completes.
    pub fn push(&mut self, bytes: Bytes) -> Vec<Result<String, Error>> {
        *self.input.0.lock() = Some(bytes);
        let mut context = Context::from_waker(Waker::noop());
        let mut found = Vec::new();
        while let Poll::Ready(Some(event)) = self.parser.poll_next_unpin(&mut context) {
            found.extend(event.map(|event| event.data).map_err(super::malformed).transpose());
        }
        found
    }
}

#[derive(Clone, Default)]
struct Input(Arc<Mutex<Option<Bytes>>>);

impl Stream for Input {
    type Item = Result<Bytes, Infallible>;

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.lock().take().map_or(Poll::Pending, |bytes| Poll::Ready(Some(Ok(bytes))))
    }
}
