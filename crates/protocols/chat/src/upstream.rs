//! The HTTP client of every bridge here: it bounds each wait, and not the whole exchange.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use pillion_edge::aauth;
use pillion_edge::client::{Response, Url, for_url, network_error};
use pillion_wire::Error;
use reqwest::Body;

/// The deadline of a call that sets none. A reply may stream for far longer than the bus's default.
pub const TIMEOUT: Duration = Duration::from_secs(3600);

/// How long a model may be silent. The providers' own clients wait this long.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// About the most bytes that are gathered into one frame.
const BATCH: usize = 32 << 10;

/// A response whose body is still to come. Dropping it closes the connection.
pub struct Upstream {
    pub response: Response,
    patience: Duration,
}

impl Upstream {
    pub async fn send(
        method: Method,
        url: Url,
        headers: HeaderMap,
        body: impl Into<Body>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let request = for_url(&url)?.request(method, url).headers(headers).body(body);
        let sent = within(patience, aauth::send(request)).await??;
        Ok(Self { response: sent.map_err(|error| network_error(&error))?, patience })
    }

    /// The next bytes of the body. Cancelling this future loses none.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        within(self.patience, self.response.chunk()).await?.map_err(|error| network_error(&error))
    }

    /// Adds to `bytes` the chunks that have come with them, so that all share a frame and a write.
    /// Gives the end of the body, or its error, if that has come too.
    pub async fn gather(&mut self, bytes: &mut Vec<u8>) -> Option<Result<Option<Bytes>, Error>> {
        while bytes.len() < BATCH {
            // The connection's own task hands them over one by one, so it has to get a turn.
            let next = tokio::select! {
                biased;
                next = self.response.chunk() => next,
                () = tokio::task::yield_now() => break,
            };
            match next {
                Ok(Some(more)) => bytes.extend_from_slice(&more),
                end => return Some(end.map_err(|error| network_error(&error))),
            }
        }
        None
    }
}

/// `path` below `base`, with the queries of both.
pub fn join(base: &Url, path: &str, query: Option<&str>) -> Url {
    let mut url = base.clone();
    if !path.is_empty() {
        url.set_path(&[base.path().trim_end_matches('/'), path].join("/"));
    }
    match (base.query(), query) {
        (Some(ours), Some(theirs)) => url.set_query(Some(&[ours, theirs].join("&"))),
        (None, Some(_)) => url.set_query(query),
        (_, None) => {}
    }
    url
}

async fn within<T>(patience: Duration, wait: impl Future<Output = T>) -> Result<T, Error> {
    let silent = |_| Error::timeout(format!("the server sent nothing for {patience:?}"));
    tokio::time::timeout(patience, wait).await.map_err(silent)
}
