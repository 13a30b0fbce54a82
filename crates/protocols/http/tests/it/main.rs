//! Tests of the HTTP door, over real loopback sockets.

mod agent;
mod calls;
mod events;
mod record;
mod status;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use http::Method;
use pillion_bus::bridge::Runner;
use pillion_bus::{Bus, Call, Registration, Target};
use pillion_edge::auth::{Auth, StaticTokens};
use pillion_edge::server::{Routes, Server, Serving};
use pillion_edge::{client, sse};
use pillion_http::{Door, Metrics};
use pillion_journal::Journal;
use pillion_wire::{Envelope, Tenant};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;

const READER: &str = "token-of-ray";
const WRITER: &str = "token-of-wren";
const ADMIN: &str = "token-of-ada";
/// An admin of the project `lab`, which is not the node's.
const LAB: &str = "token-of-lee";

/// A node of the project `shop` and the tenant `acme`, with the target `echo`.
struct Node {
    url: String,
    bus: Bus,
    bridges: Runner,
    serving: Serving,
    _echo: Registration,
}

impl Node {
    async fn start() -> Self {
        let journal = Journal::in_memory().await.unwrap();
        let tokens = format!(
            "{READER}:ray:reader:shop;{WRITER}:wren:writer:shop;{ADMIN}:ada:admin:*;{LAB}:lee:admin:lab"
        );
        let tokens = StaticTokens::parse(&tokens).unwrap();
        let auth = Auth::new("shop", tokens, journal.clone()).await.unwrap();
        let metrics = Arc::new(Metrics::default());
        let bus = Bus::builder().recorder(journal.recorder("shop")).observer(metrics.clone());
        let bus = bus.memory().for_tenant(Tenant::new("acme").unwrap());
        let echo = |call: Call| async move { Ok(call.payload().clone()) };
        let _echo = bus.serve(Target::tool("echo").unwrap(), echo).await.unwrap();

        let server = Server::bind(([127, 0, 0, 1], 0).into(), auth.clone(), None).unwrap();
        let (mut routes, bridges) = (Routes::default(), Runner::default());
        Door { bus: bus.clone(), journal, auth, bridges: bridges.clone(), metrics }
            .mount_with_health(&mut routes, |health| {
                axum::response::IntoResponse::into_response(axum::Json(health))
            });
        let url = format!("http://{}", server.address());
        Self { url, bus, bridges, serving: server.serve(routes), _echo }
    }

    fn request(&self, method: Method, path: &str, token: &str) -> RequestBuilder {
        let url = client::parse_url(&format!("{}{path}", self.url)).unwrap();
        // Tests have runtimes of their own, so they must not share connections.
        let request = client::for_url(&url).unwrap().request(method, url);
        request.header("connection", "close").bearer_auth(token)
    }

    fn get(&self, path: &str, token: &str) -> RequestBuilder {
        self.request(Method::GET, path, token)
    }

    fn post(&self, path: &str, token: &str) -> RequestBuilder {
        self.request(Method::POST, path, token)
    }
}

/// The status and the JSON body, which is `null` if there is none.
async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let body = response.bytes().await.unwrap();
    (status, if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() })
}

fn envelopes(response: Response) -> impl Stream<Item = Envelope> + Unpin {
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    sse::read(response, 8 << 20).map(|event| {
        let event = event.unwrap();
        let envelope = Envelope::decode(event.data.unwrap()).unwrap();
        assert_eq!(event.event.as_deref(), Some(&*envelope.event_type));
        assert_eq!((event.id.as_deref(), event.retry), (Some(&*envelope.event_id), Some(3000)));
        envelope
    })
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
