//! Outbound HTTP: the process's shared clients, and what a failure means on the bus.

mod tls;

use std::error::Error as _;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use pillion_journal::secrets::scrub;
use pillion_wire::{Code, Error};
use reqwest::ClientBuilder;
use reqwest::redirect::Policy;
pub use reqwest::{Client, Response, Url};
pub use tls::{Tls, trust};

/// The client for requests to `url` and to other paths of its origin.
///
/// It follows only redirects that keep method, body and origin, so a token never travels to a host
/// that the user did not name. It uses the standard proxy variables, except on loopback. It sets
/// no overall timeout, since streams are long: the call's deadline bounds a request.
pub fn for_url(url: &Url) -> Result<&'static Client, Error> {
    shared(url, true)
}

/// Like [`for_url`], for a protocol that allows no redirect at all.
pub fn without_redirects(url: &Url) -> Result<&'static Client, Error> {
    shared(url, false)
}

/// Reads an `http` or `https` URL. The error does not repeat it, since it may hold a password.
pub fn parse_url(text: &str) -> Result<Url, Error> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(Error::invalid("the URL must begin with http:// or https://")),
        Err(error) => Err(Error::invalid(format!("not an http:// or https:// URL: {error}"))),
    }
}

/// Passes a 2xx response on, and turns any other into an error that quotes the start of its body.
pub async fn success(mut response: Response) -> Result<Response, Error> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    let read = async {
        while body.len() < 8 * QUOTED_CHARS
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    // The status is the answer; a body that stalls only costs the quotation.
    let _ = tokio::time::timeout(Duration::from_secs(2), read).await;
    Err(status_error(status, &String::from_utf8_lossy(&body)))
}

/// What an upstream's status means on the bus. `cause.status` holds the status.
pub fn status_error(status: StatusCode, body: &str) -> Error {
    let code = match status.as_u16() {
        401 | 403 => Code::AuthFailure,
        408 | 504 => Code::AgentTimeout,
        429 => Code::BackpressureDrop,
        300..400 => Code::AgentUnavailable,
        400..500 => Code::InvalidRequest,
        _ => Code::TransportFailure,
    };
    let mut message = format!("the server answered {status}");
    if status.is_redirection() {
        message += " (configure the URL that it redirects to)";
    }
    // Scrubbed before it is cut, or half of a secret could stay.
    let body = scrub(body.trim());
    if !body.is_empty() {
        message += ": ";
        message.extend(body.chars().take(QUOTED_CHARS));
    }
    Error::new(code, message).with_cause("status", status.as_u16())
}

/// How long a server asks its client to wait, up to an hour. A date is not read.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let read = |name, per_second: f64| {
        let number: f64 = headers.get(name)?.to_str().ok()?.parse().ok()?;
        Duration::try_from_secs_f64(number / per_second).ok()
    };
    let wait = read("retry-after-ms", 1000.0).or_else(|| read("retry-after", 1.0))?;
    Some(wait.min(Duration::from_secs(3600)))
}

/// What a failure to send a request or to read its reply means on the bus.
///
/// A connection that was never made is `AGENT_UNAVAILABLE`: the request has had no effect. One that
/// broke is `TRANSPORT_FAILURE`. The message names the origin but never a password, path or query.
pub fn network_error(error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = causes.last().map_or_else(|| "no reason given".into(), ToString::to_string);
    let cause = scrub(&cause);
    let peer = error.url().map_or("the server".into(), |url| url.origin().ascii_serialization());
    if error.is_connect() {
        Error::unavailable(format!("cannot connect to {peer}: {cause}"))
    } else if error.is_timeout() {
        Error::timeout(format!("{peer} did not answer in time"))
    } else if error.is_builder() {
        Error::invalid(format!("cannot make the request: {cause}"))
    } else {
        Error::transport(format!("the connection to {peer} failed: {cause}"))
    }
}

/// Reads a whole body of at most `limit` bytes.
pub async fn read_body(response: Response, limit: usize) -> Result<Bytes, Error> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(Error::transport(format!("the reply is over {limit} bytes")).retryable(false))
        }
        Err(error) => Err(match error.downcast_ref() {
            Some(error) => network_error(error),
            None => Error::transport(error.to_string()),
        }),
    }
}

/// Whether `host`, a name or an address without a port, can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.trim_end_matches('.').eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

const QUOTED_CHARS: usize = 500;

fn is_local(url: &Url) -> bool {
    url.host_str().is_some_and(is_loopback)
}

fn shared(url: &Url, follows: bool) -> Result<&'static Client, Error> {
    // Loading the system's roots is slow, and fails in an image that has none, so plain HTTP gets
    // clients of its own.
    static CLIENTS: [OnceLock<Result<Client, Error>>; 8] = [const { OnceLock::new() }; 8];
    let (tls, local) = (url.scheme() == "https", is_local(url));
    let slot = [tls, local, follows].into_iter().fold(0, |slot, bit| 2 * slot + usize::from(bit));
    CLIENTS[slot].get_or_init(|| build(builder(tls, local, follows))).as_ref().map_err(Error::clone)
}

/// Without `roots`, the client trusts nobody yet.
fn builder(roots: bool, local: bool, follows: bool) -> ClientBuilder {
    // This fails only if the program that embeds Pillion has chosen a provider, which then stands.
    let _ = crate::server::crypto_provider().install_default();
    let redirects = Policy::custom(|attempt| {
        let same_request = matches!(attempt.status().as_u16(), 307 | 308);
        let same_origin = attempt.previous().iter().all(|u| u.origin() == attempt.url().origin());
        if same_request && same_origin && attempt.previous().len() <= 5 {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let builder = Client::builder()
        .user_agent(concat!("pillion/", env!("CARGO_PKG_VERSION")))
        .redirect(if follows { redirects } else { Policy::none() })
        .referer(false)
        // Only HTTP/2 has anything for it to repeat, and it would copy every request.
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(10));
    let builder =
        if roots { builder.tls_certs_merge(tls::trusted()) } else { builder.tls_certs_only([]) };
    if local { builder.no_proxy() } else { builder }
}

fn build(builder: ClientBuilder) -> Result<Client, Error> {
    builder.build().map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        Error::unavailable(format!("cannot set up the HTTP client: {cause}"))
    })
}
