//! The HTTP server on which every door is mounted.

mod request;
mod routes;
mod tls;

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use axum::Json;
pub use axum::body::Body;
pub use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
pub use request::{BODY_LIMIT, Request};
use routes::Dispatcher;
pub use routes::{Access, Group, Routes};
pub use tls::Tls;
pub(crate) use tls::crypto_provider;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::SetupError;
use crate::auth::Auth;

/// A bound port that is not yet served. Clients that connect meanwhile wait.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    auth: Auth,
    tls: Option<Tls>,
    patience: Duration,
}

impl Server {
    /// Binds `address`. A server that asks for no token can only be bound to loopback.
    pub fn bind(address: SocketAddr, auth: Auth, tls: Option<Tls>) -> Result<Self, SetupError> {
        if auth.is_disabled() && !address.ip().to_canonical().is_loopback() {
            let why = "authentication can be switched off on a loopback address only";
            return Err(SetupError(format!("cannot listen on {address}: {why}")));
        }
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // On Windows this option would let another program take the port over.
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            std::io::Result::Ok((socket.local_addr()?, socket.listen(4096)?))
        };
        let (address, listener) =
            listen().map_err(|error| SetupError(format!("cannot listen on {address}: {error}")))?;
        Ok(Self { listener, address, auth, tls, patience: Duration::from_secs(75) })
    }

    /// Sets how long a client may take over a handshake, over the head of its next request, or
    /// between two pieces of a body. The default of 75 s outlasts the 60 s for which load
    /// balancers commonly keep an idle connection.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The address, with the port that the system chose for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `routes` in the background.
    pub fn serve(self, routes: Routes) -> Serving {
        let stop = CancellationToken::new();
        let dispatcher = Arc::new(Dispatcher::new(routes, self.auth.clone()));
        let task = tokio::spawn(self.accept(dispatcher, stop.clone()));
        Serving { task: AbortOnDropHandle::new(task), stop }
    }

    async fn accept(self, dispatcher: Arc<Dispatcher>, stop: CancellationToken) {
        let Self { listener, tls, patience, .. } = self;
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            let socket = match accepted {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                // Most likely the process is out of file descriptors until some connection ends.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let _ = socket.set_nodelay(true);
            let connection = Connection { stop: stop.child_token(), owed: false.into(), patience };
            let (connection, dispatcher) = (Arc::new(connection), Arc::clone(&dispatcher));
            match &tls {
                None => connections.spawn(converse(socket, connection, dispatcher)),
                Some(Tls(acceptor)) => {
                    let handshake = timeout(patience, acceptor.accept(socket));
                    connections.spawn(async move {
                        let secured = connection.stop.run_until_cancelled(handshake).await;
                        if let Some(Ok(Ok(socket))) = secured {
                            converse(socket, connection, dispatcher).await;
                        }
                    })
                }
            };
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }
}

/// A server at work. Dropping it cuts every connection.
#[must_use = "dropping this stops the server"]
pub struct Serving {
    task: AbortOnDropHandle<()>,
    stop: CancellationToken,
}

impl Serving {
    /// Closes the port, idle connections and endless responses, and waits until every accepted
    /// request is answered. To cut the rest after a time, drop this future.
    pub async fn shutdown(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

/// What the requests of one connection share with it.
struct Connection {
    stop: CancellationToken,
    /// Whether a request has come, and the latest one has a response that will end.
    owed: AtomicBool,
    patience: Duration,
}

/// The most bytes in a request line and its headers.
const HEAD_LIMIT: usize = 64 << 10;

async fn converse<Io>(socket: Io, connection: Arc<Connection>, dispatcher: Arc<Dispatcher>)
where
    Io: AsyncRead + AsyncWrite + Unpin,
{
    let service = service_fn(|request| {
        connection.owed.store(true, Relaxed);
        dispatcher.dispatch(request, &connection).map(Ok::<_, Infallible>)
    });
    let mut http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(connection.patience)
        .max_header_size(HEAD_LIMIT)
        .serve_connection(TokioIo::new(socket), service);
    if connection.stop.run_until_cancelled(&mut http).await.is_none() {
        std::pin::Pin::new(&mut http).graceful_shutdown();
        // Time for an endless response to say why it ends, unless its client has stopped reading.
        let lasts = timeout(Duration::from_secs(1), &mut http).await.is_err();
        if lasts && connection.owed.load(Relaxed) {
            let _ = http.await;
        }
        return;
    }
    // Closing with input unread resets the connection, and a client that is still sending a
    // refused body would then never read why it was refused.
    let mut socket = http.into_parts().io.into_inner();
    let linger = timeout(Duration::from_secs(5), async {
        let _ = socket.shutdown().await;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    });
    connection.stop.run_until_cancelled(linger).await;
}
