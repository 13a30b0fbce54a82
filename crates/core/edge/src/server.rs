//! The HTTP server on which every door is mounted.

mod openapi;
mod operation;
mod request;
mod routes;
mod shares;
mod tls;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

pub use axum::Json;
pub use axum::body::Body;
pub use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http::HeaderValue;
use http::header::CONNECTION;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use operation::{About, Operation};
use parking_lot::Mutex;
use pillion_wire::{Code, Error};
pub(crate) use request::INGEST_SHARE;
pub use request::{BODY_LIMIT, Request};
use routes::Dispatcher;
pub use routes::{Access, Group, Routes};
pub use shares::{Share, Shares};
pub use tls::Tls;
pub(crate) use tls::crypto_provider;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::SetupError;
use crate::auth::{Auth, Caller};

/// A bound port that is not yet served. Clients that connect meanwhile wait.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    auth: Auth,
    tls: Option<Tls>,
    patience: Duration,
    most: usize,
}

impl Server {
    /// Binds `address`. A server that asks for no token can only be bound to loopback.
    pub fn bind(address: SocketAddr, auth: Auth, tls: Option<Tls>) -> Result<Self, SetupError> {
        if auth.is_disabled() {
            Self::check_no_auth(address)?;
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
        let (patience, most) = (Duration::from_secs(75), most_connections());
        Ok(Self { listener, address, auth, tls, patience, most })
    }

    /// Refuses an `address` on which a server must ask for tokens.
    pub fn check_no_auth(address: SocketAddr) -> Result<(), SetupError> {
        let why = || format!("--no-auth is accepted on loopback only, and not on {address}");
        if address.ip().to_canonical().is_loopback() { Ok(()) } else { Err(SetupError(why())) }
    }

    /// Sets how long a client may take over a handshake, over the head of its next request, or
    /// between two pieces of a body. The default of 75 s outlasts the 60 s for which load
    /// balancers commonly keep an idle connection.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sets how many connections may be open. At the limit, a new one takes the place of the oldest
    /// that has shown no credentials.
    #[must_use]
    pub fn connections(self, most: usize) -> Self {
        Self { most, ..self }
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
        let Self { listener, auth, tls, patience, most, .. } = self;
        let (seats, mut strangers) = (Shares::new(most), Strangers::default());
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
                    if strangers.evict() {
                        tokio::task::yield_now().await;
                    } else {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(250)).await;
                    }
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
            if connections.len() >= most && !strangers.evict() {
                refuse(socket, tls.is_none(), most);
                continue;
            }
            let _ = socket.set_nodelay(true);
            let connection = Arc::new(Connection {
                stop: stop.child_token(),
                owed: false.into(),
                unread: false.into(),
                patience,
                certified: OnceLock::new(),
                seats: seats.clone(),
                seat: Mutex::default(),
            });
            let (watched, dispatcher) = (Arc::downgrade(&connection), Arc::clone(&dispatcher));
            let task = match tls.clone() {
                None => connections.spawn(converse(socket, connection, dispatcher)),
                Some(tls) => connections.spawn(secure(socket, tls, connection, dispatcher)),
            };
            // Where no token is asked for, no connection can be told from a caller's.
            if !auth.is_disabled() {
                strangers.add(watched, task, connections.len());
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }
}

/// [`MAX_CONNECTIONS`], or fewer if the process would first run out of file descriptors. Most systems
/// start a process with 1,024 of those, and leave it to ask for more.
fn most_connections() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return MAX_CONNECTIONS };
    let wanted = soft.max(hard.min(2 * MAX_CONNECTIONS as u64));
    let files = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
    (files - files / 8).min(MAX_CONNECTIONS as u64) as usize
}

const MAX_CONNECTIONS: usize = 32_768;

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
    /// Whether the latest request has a body that has not been read to its end.
    unread: AtomicBool,
    patience: Duration,
    /// The holder of the client certificate.
    certified: OnceLock<Arc<Caller>>,
    /// A connection carries one request at a time, so these share the concurrency too.
    seats: Shares,
    /// That of the latest caller.
    seat: Mutex<Option<Share>>,
}

impl Connection {
    fn count_against(&self, caller: &Arc<Caller>) -> Result<(), Error> {
        let mut seat = self.seat.lock();
        seat.take_if(|seat| !Arc::ptr_eq(&seat.caller, caller));
        if seat.is_none() {
            *seat = Some(self.seats.take(caller, 1).map_err(|own| {
                let why = format!(
                    "{} has {own} connections open, its share of this node's {}; close or reuse some",
                    caller.subject, self.seats.most
                );
                Error::new(Code::BackpressureDrop, why)
            })?);
        }
        Ok(())
    }
}

/// The connections that may have shown no credentials yet, oldest first.
#[derive(Default)]
struct Strangers(VecDeque<(Weak<Connection>, AbortHandle)>);

impl Strangers {
    fn add(&mut self, connection: Weak<Connection>, task: AbortHandle, open: usize) {
        if self.0.len() > 2 * open {
            self.0.retain(|(connection, _)| Self::is_one(connection));
        }
        self.0.push_back((connection, task));
    }

    /// Closes the oldest, if there is one.
    fn evict(&mut self) -> bool {
        let mut oldest = std::iter::from_fn(|| self.0.pop_front());
        oldest
            .find(|(connection, _)| Self::is_one(connection))
            .map(|(_, task)| task.abort())
            .is_some()
    }

    fn is_one(connection: &Weak<Connection>) -> bool {
        connection.upgrade().is_some_and(|connection| connection.seat.lock().is_none())
    }
}

/// Closes a connection that there is no room for, and says why if that needs no handshake.
fn refuse(socket: TcpStream, plain: bool, most: usize) {
    if plain && let Ok(mut socket) = socket.into_std() {
        let head = "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close";
        let reply = format!("{head}\r\n\r\nthis node is at its limit of {most} connections\n");
        let _ = socket.write_all(reply.as_bytes());
    }
}

async fn secure(
    socket: TcpStream,
    tls: Tls,
    connection: Arc<Connection>,
    dispatcher: Arc<Dispatcher>,
) {
    let handshake = timeout(connection.patience, tls.acceptor().accept(socket).into_fallible());
    match connection.stop.run_until_cancelled(handshake).await {
        Some(Ok(Ok(socket))) => {
            if let Some(peer) = tls.peer(socket.get_ref().1) {
                connection.certified.get_or_init(|| dispatcher.auth.certified(peer));
            }
            converse(socket, connection, dispatcher).await;
        }
        Some(Ok(Err((error, socket)))) => {
            tracing::debug!("refused a TLS connection: {error}");
            linger(socket, &connection).await;
        }
        _ => {}
    }
}

/// The most bytes in a request line and its headers.
const HEAD_LIMIT: usize = 64 << 10;

async fn converse<Io>(socket: Io, connection: Arc<Connection>, dispatcher: Arc<Dispatcher>)
where
    Io: AsyncRead + AsyncWrite + Unpin,
{
    let service = service_fn(|request: http::Request<Incoming>| {
        connection.owed.store(true, Relaxed);
        connection.unread.store(!request.body().is_end_stream(), Relaxed);
        dispatcher.dispatch(request, &connection).map(|mut response| {
            // The connection may be closed for the rest of the body, so its client must not reuse it.
            if response.status().as_u16() >= 400 && connection.unread.load(Relaxed) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        })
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
    connection.seat.lock().take();
    linger(http.into_parts().io.into_inner(), &connection).await;
}

/// Closing with input unread resets the connection, and a client that is still sending would then
/// never read why it was refused.
async fn linger(mut socket: impl AsyncRead + AsyncWrite + Unpin, connection: &Connection) {
    let linger = timeout(Duration::from_secs(5), async {
        let _ = socket.shutdown().await;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    });
    connection.stop.run_until_cancelled(linger).await;
}
