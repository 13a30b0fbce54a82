//! One caller, or many strangers, cannot use a server up.

use std::net::SocketAddr;
use std::time::Duration;

use http::Method;
use pillion_edge::Dialect;
use pillion_edge::auth::Role;
use pillion_edge::server::{Access, Routes, Server, Serving};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{any_port, auth, rest, send, status};

const WRITER: &str = "authorization: Bearer write-token";
const READER: &str = "authorization: Bearer read-token";

async fn start(settings: impl FnOnce(Server) -> Server) -> (SocketAddr, Serving) {
    let server = settings(Server::bind(any_port(), auth().await, None).unwrap());
    let mut routes = Routes::default();
    let readers = Access::Node(Role::Reader);
    routes.group(Dialect::BUS, ()).route(
        Method::POST,
        "/",
        readers,
        |(), mut request| async move {
            let _turn = request.ingest_turn().await?;
            request.bytes(64 << 20).await
        },
    );
    (server.address(), server.serve(routes))
}

/// A connection that is kept open, and the status of its first response.
async fn connect(address: SocketAddr, headers: &str) -> (TcpStream, u16) {
    let mut socket = send(address, &format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n")).await;
    let mut line = [0; 12];
    socket.read_exact(&mut line).await.unwrap();
    (socket, str::from_utf8(&line[9..]).unwrap().parse().unwrap())
}

#[tokio::test]
async fn one_token_leaves_connections_for_another() {
    let (address, _serving) = start(|server| server.connections(8)).await;
    let mut held = Vec::new();
    for _ in 0..6 {
        held.push(connect(address, WRITER).await);
    }
    assert!(held.iter().all(|(_, status)| *status == 200));
    let (refused, code) = connect(address, WRITER).await;
    assert_eq!(code, 429);
    assert!(rest(refused).await.contains("wren has 6 connections open"));
    assert_eq!(status(address, "POST /", READER).await, 200);
    drop(held);
    while status(address, "POST /", WRITER).await != 200 {}
}

#[tokio::test]
async fn strangers_make_way_at_the_limit() {
    let (address, _serving) = start(|server| server.connections(4)).await;
    let (mut known, _) = connect(address, WRITER).await;
    let mut strangers = Vec::new();
    for _ in 0..10 {
        strangers.push(send(address, "POST / HT").await);
    }
    assert_eq!(status(address, "POST /", READER).await, 200);
    assert_eq!(rest(strangers.remove(0)).await, "");
    known.write_all(b"POST / HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
    assert!(rest(known).await.contains("HTTP/1.1 401"));
}

#[tokio::test]
async fn a_trickled_body_is_refused() {
    let (address, _serving) = start(|server| server.patience(Duration::from_secs(1))).await;
    let head = format!("POST / HTTP/1.1\r\n{WRITER}\r\ncontent-length: 99999\r\n\r\n");
    let (mut reply, mut body) = send(address, &head).await.into_split();
    let _trickle = tokio::spawn(async move {
        while body.write_all(b" ").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    let mut line = [0; 12];
    reply.read_exact(&mut line).await.unwrap();
    assert_eq!(&line, b"HTTP/1.1 408");
}

#[tokio::test]
async fn a_token_that_fills_its_share_of_ingest_holds_up_only_itself() {
    let (address, _serving) = start(|server| server).await;
    let large = format!("{WRITER}\r\nexpect: 100-continue\r\ncontent-length: {}", 32 << 20);
    let (_stalled, code) = connect(address, &large).await;
    assert_eq!(code, 100);
    assert_eq!(status(address, "POST /", READER).await, 200);
    assert_eq!(status(address, "POST /", WRITER).await, 429);
}
