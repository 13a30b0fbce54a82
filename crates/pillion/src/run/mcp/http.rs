//! Stands in for a server that speaks streamable HTTP.

use std::sync::Arc;

use futures_util::stream;
use pillion_chat::assemble;
use pillion_chat::door::end_to_end;
use pillion_edge::Failure;
use pillion_edge::client::{self, Url, for_url, network_error, read_body, status_error};
use pillion_edge::server::{Body, IntoResponse, Request, Response};
use pillion_mcp::MAX_MESSAGE;
use pillion_wire::Error;
use reqwest::RequestBuilder;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap};

use super::Tools;
use super::tap::Tap;

pub struct Remote {
    pub tools: Tools,
    pub name: String,
    pub url: Url,
}

impl Remote {
    /// Passes `request` on with the client's own headers, and gives the server's own reply.
    pub async fn answer(&self, mut request: Request) -> Result<Response, Failure> {
        let body = request.bytes(MAX_MESSAGE).await?;
        let tap = Arc::new(self.tools.tap(&self.name));
        let ours = |answer| ([(CONTENT_TYPE, "application/json")], answer).into_response();
        if let Err(refusal) = tap.asked(&body).await {
            return Ok(ours(refusal));
        }
        let asking = for_url(&self.url)?.request(request.head.method, self.url.clone());
        let asking = asking.headers(passed_on(&request.head.headers)).body(body);
        // Closing the connection is all the notice that the server gets.
        tokio::select! {
            response = Self::forward(asking, Arc::clone(&tap)) => response,
            (answer, _) = tap.cancelled() => Ok(ours(answer)),
        }
    }

    async fn forward(asking: RequestBuilder, tap: Arc<Tap>) -> Result<Response, Failure> {
        let reply = match asking.send().await {
            Ok(reply) => reply,
            Err(error) => return Err(broken(&tap, network_error(&error)).await.into()),
        };

        let (status, headers) = (reply.status(), passed_on(reply.headers()));
        let kind = headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
        let body = if tap.is_idle() || kind.starts_with(b"text/event-stream") {
            let events = Events { reply, tap, cut: false, parser: Default::default(), held: 0 };
            Body::from_stream(stream::try_unfold(events, Events::next))
        } else {
            let whole = match read_body(reply, MAX_MESSAGE).await {
                Ok(whole) => whole,
                Err(error) => return Err(broken(&tap, error).await.into()),
            };
            tap.answered(&whole).await;
            tap.fail(&status_error(status, &String::from_utf8_lossy(&whole))).await;
            whole.into()
        };
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

/// Reads events from a body while its bytes go on unchanged.
struct Events {
    reply: client::Response,
    tap: Arc<Tap>,
    /// Whether we have ended the stream in the server's place.
    cut: bool,
    parser: assemble::Events,
    /// About how many bytes have come since the last event.
    held: usize,
}

impl Events {
    async fn next(mut self) -> Result<Option<(Vec<u8>, Self)>, Error> {
        if self.cut {
            return Ok(None);
        }
        let chunk = tokio::select! {
            chunk = self.reply.chunk() => chunk,
            (answer, _) = self.tap.cancelled() => {
                let event = [b"\n\ndata: ", &answer[..], b"\n\n"].concat();
                return Ok(Some((event, Self { cut: true, ..self })));
            }
        };
        let chunk = match chunk {
            Ok(Some(chunk)) => chunk,
            Ok(None) => {
                self.tap.fail(&Error::transport("the stream ended, and no answer was seen")).await;
                return Ok(None);
            }
            Err(error) => return Err(broken(&self.tap, network_error(&error)).await),
        };
        self.held += chunk.len();
        for data in self.parser.push(chunk.clone()).into_iter().flatten() {
            self.held = 0;
            self.tap.answered(data.as_bytes()).await;
        }
        if self.held > MAX_MESSAGE {
            (self.parser, self.held) = Default::default();
        }
        Ok(Some((chunk.into(), self)))
    }
}

async fn broken(tap: &Tap, error: Error) -> Error {
    tap.fail(&error).await;
    error
}

/// Without `Accept-Encoding`, the reply is one that we can read too.
fn passed_on(headers: &HeaderMap) -> HeaderMap {
    let mut headers = end_to_end(headers);
    headers.remove(ACCEPT_ENCODING);
    headers
}
