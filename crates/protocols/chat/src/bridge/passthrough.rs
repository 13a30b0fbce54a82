//! A model that is whatever its caller asked for, called with the caller's own key.

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Method};
use pillion_bus::{Bus, Call, Registration, Reply, Target};
use pillion_edge::client::Url;
use pillion_wire::{Error, Payload};

use super::forward::forward;
use crate::body::is_unedited;
use crate::call::Api;
use crate::upstream::{PATIENCE, TIMEOUT, Upstream};

/// Serves the model `name` for a [`Passthrough`](crate::door::Passthrough) door. It holds no key
/// and no address, so any other caller is refused.
pub async fn passthrough(bus: &Bus, name: &str) -> Result<Registration, Error> {
    let target = Target::model(name)?.description("The agent's own provider").timeout(TIMEOUT);
    bus.serve(target, answer).await
}

/// A request as its client sent it. It holds the client's key, so it travels only among a call's
/// extensions and has no `Debug`.
#[derive(Clone)]
pub struct Original {
    pub url: Url,
    pub headers: HeaderMap,
    /// Still compressed, if it came so.
    pub body: Bytes,
    /// What the door made of `body`.
    pub json: Payload,
    /// An error if it must not go to `url`.
    pub allowed: Result<(), Error>,
}

async fn answer(call: Call) -> Result<Reply, Error> {
    let original = call.info().extensions.get::<Original>().cloned();
    let Some((Original { url, mut headers, mut body, json, allowed }, api)) =
        original.zip(Api::of(call.request()))
    else {
        let target = &call.info().target;
        return Err(Error::invalid(format!("{target} can be called only through its run's URL")));
    };
    allowed?;
    if !is_unedited(&json, call.payload()) {
        headers.remove(CONTENT_ENCODING);
        body = call.payload().clone().into_bytes();
    }
    forward(&call, api, Upstream::send(Method::POST, url, headers, body, PATIENCE).await?).await
}
