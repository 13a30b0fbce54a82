//! A reply becomes an HTTP response.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use pillion_bus::Outgoing;
use pillion_edge::server::{Body, Response};
use pillion_wire::Error;
use tokio::sync::mpsc;

use crate::reply::{Head, Piece, WHOLE};

/// Waits for the head of the reply. Dropping this future, or the body, cancels the call.
pub async fn of(call: Outgoing) -> Result<Response, Error> {
    let (first, frames) = call.first().await;
    let Piece { head, bytes } = Piece::read(&first)?;
    let head = head.unwrap_or_default();
    if first.is_final {
        return Ok(with_head(head, bytes.into()));
    }
    let rest = frames.map(|frame| match Piece::read(&frame) {
        Ok(piece) => Ok(piece.bytes),
        Err(error) if error.cause.as_ref().is_some_and(|c| c.contains_key(WHOLE)) => {
            Ok(Bytes::new())
        }
        Err(error) => Err(error),
    });
    let mut response = with_head(head, streamed(stream::iter([Ok(bytes)]).chain(rest)));
    // Without this, an nginx in front of the node holds the stream back.
    response
        .headers_mut()
        .insert("x-accel-buffering", const { http::HeaderValue::from_static("no") });
    Ok(response)
}

pub fn with_head(Head { status, headers }: Head, body: Body) -> Response {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// A body that an error cuts, but only once all before it has been written: at an error, the
/// server drops what it still holds.
pub fn streamed(chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static) -> Body {
    let (held, written) = mpsc::channel::<Infallible>(1);
    let state = (Box::pin(chunks), held, written);
    Body::from_stream(stream::try_unfold(state, |(mut chunks, held, mut written)| async move {
        match chunks.next().await {
            None => Ok(None),
            Some(Ok(bytes)) => {
                let bytes = Bytes::from_owner(Unwritten { bytes, _held: held.clone() });
                Ok(Some((bytes, (chunks, held, written))))
            }
            Some(Err(error)) => {
                drop((chunks, held));
                written.recv().await;
                // The head, and whatever the server has copied, goes out when it next has to wait.
                tokio::task::yield_now().await;
                Err(error)
            }
        }
    }))
}

struct Unwritten {
    bytes: Bytes,
    _held: mpsc::Sender<Infallible>,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
