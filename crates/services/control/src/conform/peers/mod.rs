//! The servers that the agent under test talks to, all scripted and all on loopback.

mod mcp;
mod model;
pub mod provider;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures_util::{Stream, StreamExt};
pub use mcp::{INBOX, Mcp, TOOL_RESULT};
pub use model::{ANSWER, Model, Play, TOKENS_IN, TOKENS_OUT};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;

/// A server that stops listening when it is dropped.
pub struct Host {
    pub origin: String,
    connections: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Host {
    async fn start(routes: Router) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let origin = format!("http://{}", listener.local_addr()?);
        let connections = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&connections);
        let listener = listener.tap_io(move |socket| {
            counter.fetch_add(1, SeqCst);
            let _ = socket.set_nodelay(true);
        });
        let task = tokio::spawn(async move {
            let _ = axum::serve(listener, routes).await;
        });
        Ok(Self { origin, connections, task })
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A server that is down. Its port is held without listening, so nothing else can answer there.
pub struct Down {
    pub origin: String,
    _socket: TcpSocket,
}

impl Down {
    pub fn new() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        Ok(Self { origin: format!("http://{}", socket.local_addr()?), _socket: socket })
    }
}

fn event_stream(blocks: impl Stream<Item = String> + Send + 'static) -> Response {
    let body = Body::from_stream(blocks.map(Ok::<_, Infallible>));
    ([("content-type", "text/event-stream")], body).into_response()
}

fn header(headers: &http::HeaderMap, name: &str) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().into()
}
