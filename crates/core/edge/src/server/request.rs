use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use pillion_wire::{Code, Error, Payload};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use super::Connection;
use crate::Failure;
use crate::auth::Caller;

/// The most bytes in the payload of a call or an event.
pub const BODY_LIMIT: usize = 4 << 20;

/// The most bytes that one caller may have on their way into the record.
pub(crate) const INGEST_SHARE: usize = 32 << 20;

/// What a report counts as at least, and what it counts as if its size is not known in advance.
const INGEST_WEIGHTS: (usize, usize) = (32 << 10, 1 << 20);

/// How long a report waits for room in its caller's share.
const INGEST_WAIT: Duration = Duration::from_secs(5);

/// The bytes a second that a body must average, once the server's patience is used up.
const SLOWEST_BODY: u64 = 8 << 10;

/// A request that has passed its route's [`Access`](super::Access).
pub struct Request {
    /// The method, URL and headers.
    pub head: Parts,
    /// Who sent it.
    pub caller: Arc<Caller>,
    /// The body as it arrives, with no limit of size or time. [`Self::bytes`] sets both.
    pub body: Incoming,
    pub(super) param: Range<usize>,
    pub(super) connection: Arc<Connection>,
}

impl Request {
    /// The parameter of the route's path, percent-decoded.
    pub fn param(&self) -> Result<Cow<'_, str>, Failure> {
        let decoded = percent_decode_str(&self.head.uri.path()[self.param.clone()]).decode_utf8();
        decoded.map_err(|_| Failure::bad_request("the path is not UTF-8"))
    }

    /// Whether its connection was made with a client certificate.
    pub fn is_certified(&self) -> bool {
        self.connection.certified.get().is_some()
    }

    /// The query string. An empty parameter counts as absent, and `token` is left out.
    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let given = |pair: &&str| {
            pair.split_once('=').is_some_and(|(name, value)| name != "token" && !value.is_empty())
        };
        let pairs: Vec<_> = self.head.uri.query().unwrap_or("").split('&').filter(given).collect();
        let query = pairs.join("&");
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        serde_path_to_error::deserialize(pairs)
            .map_err(|error| Failure::bad_request(format!("bad query: {error}")))
    }

    /// Reads the body, which may have `limit` bytes. One that came in one piece is not copied.
    pub async fn bytes(&mut self, limit: usize) -> Result<Bytes, Failure> {
        let too_large = || {
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {limit} bytes"))
        };
        let declared = self.body.size_hint().lower();
        if declared > limit as u64 {
            return Err(too_large());
        }
        if self.head.headers.get(CONTENT_ENCODING).is_some_and(|name| name != "identity") {
            return Err(Failure::bad_request("this route takes no compressed body"));
        }
        let (mut whole, mut began) = (BytesMut::new(), None);
        while let Some(piece) = self.next_piece().await? {
            if whole.len() + piece.len() > limit {
                return Err(too_large());
            }
            if whole.is_empty() {
                if self.body.is_end_stream() {
                    self.connection.unread.store(false, Relaxed);
                    return Ok(piece);
                }
                whole.reserve(declared as usize);
            }
            whole.extend_from_slice(&piece);
            let earned = Duration::from_secs(whole.len() as u64 / SLOWEST_BODY);
            let taken = began.get_or_insert_with(Instant::now).elapsed();
            if taken.saturating_sub(earned) > self.connection.patience {
                let why = format!("the body is arriving at under {SLOWEST_BODY} bytes a second");
                return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, why));
            }
        }
        self.connection.unread.store(false, Relaxed);
        Ok(whole.freeze())
    }

    /// Reads the body as one JSON value, or none.
    pub async fn payload(&mut self, limit: usize) -> Result<Payload, Failure> {
        Ok(Payload::parse(self.bytes(limit).await?)?)
    }

    /// Reads the body as a `T`.
    pub async fn json<T: DeserializeOwned>(&mut self, limit: usize) -> Result<T, Failure> {
        let body = self.payload(limit).await?;
        body.decode().map_err(|error| match body.is_empty() {
            true => Failure::bad_request("the body is empty, and this route takes JSON"),
            false => error.into(),
        })
    }

    /// Waits for room in the caller's share of the record's intake, and keeps it until the result is
    /// dropped. Another caller's report then never queues behind more than that share.
    pub async fn ingest_turn(&self) -> Result<impl Send + use<>, Failure> {
        let (least, unknown) = INGEST_WEIGHTS;
        let plain = !self.head.headers.contains_key(CONTENT_ENCODING);
        let size = self.body.size_hint().exact().map_or(unknown, |size| size as usize);
        let weight = size.clamp(if plain { least } else { unknown }, INGEST_SHARE);
        let room = Arc::clone(&self.caller.ingest).acquire_many_owned(weight as u32);
        timeout(INGEST_WAIT, room).await.ok().and_then(Result::ok).ok_or_else(|| {
            let who = &self.caller.subject;
            let why =
                format!("{who} reports faster than the record is written; send fewer at once");
            Error::new(Code::BackpressureDrop, why).into()
        })
    }

    /// Says that the response has no end of its own, so that a shutdown does not wait for it. The
    /// future gives the reason to end it: the server stops, or the caller's token is revoked.
    pub fn endless(&self) -> impl Future<Output = Error> + Send + use<> {
        self.connection.owed.store(false, Relaxed);
        let (connection, caller) = (Arc::clone(&self.connection), Arc::clone(&self.caller));
        async move {
            tokio::select! {
                () = connection.stop.cancelled() => {
                    Error::unavailable("the node is stopping").retryable(true)
                }
                () = caller.revoked.cancelled() => {
                    Error::new(Code::AuthFailure, "the token has been revoked")
                }
            }
        }
    }

    async fn next_piece(&mut self) -> Result<Option<Bytes>, Failure> {
        if self.body.is_end_stream() {
            return Ok(None);
        }
        match timeout(self.connection.patience, self.body.frame()).await {
            Ok(Some(Ok(frame))) => Ok(frame.into_data().ok()),
            Ok(Some(Err(error))) => Err(Failure::bad_request(format!("bad body: {error}"))),
            Ok(None) => Ok(None),
            Err(_) => Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving")),
        }
    }
}
