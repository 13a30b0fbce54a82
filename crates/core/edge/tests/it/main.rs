//! Tests of the shared edge, over real loopback sockets.

mod auth;
mod client;
mod mutual;
mod server;
mod shares;

use std::net::SocketAddr;

use pillion_edge::auth::{Auth, StaticTokens};
use pillion_journal::Journal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const TOKENS: &str = "read-token:ray:viewer:*; write-token:wren:Writer:shop, lab\r\n\
                      other-token:olga:admin:lab;";

async fn auth() -> Auth {
    let journal = Journal::in_memory().await.unwrap();
    Auth::new("shop", StaticTokens::parse(TOKENS).unwrap(), journal).await.unwrap()
}

fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

async fn send(address: SocketAddr, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

/// All that the server sends until it closes the connection.
async fn rest(mut socket: TcpStream) -> String {
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply).await.ok();
    String::from_utf8_lossy(&reply).into_owned()
}

async fn status(address: SocketAddr, line: &str, headers: &str) -> u16 {
    let request = format!("{line} HTTP/1.1\r\nconnection: close\r\n{headers}\r\n\r\n");
    rest(send(address, &request).await).await[9..12].parse().unwrap()
}
