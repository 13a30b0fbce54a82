use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use http::Method;
use pillion_edge::server::{Access, Body, Request, Routes, Server, Serving, Tls};
use pillion_edge::{Dialect, Failure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Barrier;

use crate::{any_port, auth, rest, send, status};

/// `/held` meets `barrier` once when it begins and once more before it answers.
fn serve(server: Server, barrier: &Arc<Barrier>) -> (SocketAddr, Serving) {
    async fn broken(_: Arc<Barrier>, _: Request) -> Result<(), Failure> {
        panic!("on purpose")
    }
    let mut routes = Routes::default();
    routes
        .group(Dialect::BUS, Arc::clone(barrier))
        .route(Method::GET, "/broken", Access::Open, broken)
        .route(Method::POST, "/echo", Access::Open, |_, mut request| async move {
            request.bytes(100).await
        })
        .route(Method::GET, "/held", Access::Open, |barrier, _| async move {
            barrier.wait().await;
            barrier.wait().await;
            Ok("finished")
        })
        .route(Method::GET, "/endless", Access::Open, |_, request| async move {
            drop(request.endless());
            Ok(Body::from_stream(stream::repeat(Ok::<_, std::fmt::Error>(&[0_u8; 4096][..]))))
        });
    (server.address(), server.serve(routes))
}

async fn start(tls: Option<Tls>, patience: Duration) -> (SocketAddr, Serving) {
    let server = Server::bind(any_port(), auth().await, tls).unwrap().patience(patience);
    serve(server, &Arc::new(Barrier::new(2)))
}

const LONG: Duration = Duration::from_secs(600);

#[tokio::test]
async fn shutdown_waits_for_calls_and_for_nothing_else() {
    let barrier = Arc::new(Barrier::new(2));
    let server = Server::bind(any_port(), auth().await, None).unwrap().patience(LONG);
    let (address, serving) = serve(server, &barrier);
    let silent = send(address, "").await;
    let _half = send(address, "GET /he").await;
    let mut idle = send(address, "POST /echo HTTP/1.1\r\n\r\n").await;
    let mut stalled = send(address, "GET /endless HTTP/1.1\r\n\r\n").await;
    let held = send(address, "GET /held HTTP/1.1\r\n\r\n").await;
    idle.read_u8().await.unwrap();
    stalled.read_u8().await.unwrap();
    barrier.wait().await;

    let stopping = tokio::spawn(serving.shutdown());
    rest(silent).await;
    rest(idle).await;
    assert!(!stopping.is_finished());
    barrier.wait().await;
    assert!(rest(held).await.ends_with("finished"));
    stopping.await.unwrap();
}

#[tokio::test]
async fn stalled_clients_are_dropped() {
    let (address, _serving) = start(None, Duration::from_millis(500)).await;
    let head = send(address, "GET /echo HTTP/1.1\r\nslow").await;
    let body = send(address, "POST /echo HTTP/1.1\r\ncontent-length: 9\r\n\r\nslow").await;
    assert_eq!(rest(head).await, "");
    assert!(rest(body).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn client_that_sends_all_of_a_refused_body_reads_why() {
    let (address, _serving) = start(None, LONG).await;
    let mut socket = send(address, "POST /echo HTTP/1.1\r\ncontent-length: 16000000\r\n\r\n").await;
    socket.write_all(&vec![b' '; 16_000_000]).await.unwrap();
    let reply = rest(socket).await;
    assert!(reply.contains("over 100 bytes") && reply.contains("connection: close"), "{reply}");
}

#[tokio::test]
async fn chunked_body_is_joined_and_bounded() {
    let (address, _serving) = start(None, LONG).await;
    for (count, expected) in [(2, "abcdabcd"), (26, "over 100 bytes")] {
        let head = "POST /echo HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n";
        let request = format!("{head}{}0\r\n\r\n", "4\r\nabcd\r\n".repeat(count));
        assert!(rest(send(address, &request).await).await.contains(expected));
    }
}

#[tokio::test]
async fn garbage_and_panics_leave_the_server_serving() {
    let (address, _serving) = start(None, LONG).await;
    assert!(rest(send(address, "\0\u{1}garbage\r\n\r\n").await).await.starts_with("HTTP/1.1 400"));
    assert_eq!(status(address, "POST /echo", &format!("a: {}", "b".repeat(70_000))).await, 431);
    assert_eq!(status(address, "GET /broken", "a: b").await, 500);
    assert_eq!(status(address, "POST /echo", "a: b").await, 200);
}

#[tokio::test]
async fn taken_port_is_named() {
    let (address, _serving) = start(None, LONG).await;
    let error = Server::bind(address, auth().await, None).err().unwrap();
    assert!(error.to_string().contains(&address.to_string()));
}

#[tokio::test]
async fn tls_is_served_from_files_and_bad_files_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(dir.path().join(name), text).unwrap();
        dir.path().join(name)
    };
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let cert = file("cert.pem", &format!("\u{feff}{}", made.cert.pem().replace('\n', "\r\n")));
    let key = file("key.pem", &made.signing_key.serialize_pem());
    let other = file("other.pem", &rcgen::KeyPair::generate().unwrap().serialize_pem());
    let missing = dir.path().join("missing.pem");
    for (cert, key, named) in
        [(&missing, &key, "missing.pem"), (&other, &key, "other.pem"), (&cert, &other, "other.pem")]
    {
        assert!(Tls::from_files(cert, key).err().unwrap().to_string().contains(named));
    }

    let tls = Tls::from_files(&cert, &key).unwrap();
    let (address, _serving) = start(Some(tls.clone()), Duration::from_millis(100)).await;
    assert_eq!(rest(send(address, "").await).await, "");

    let (address, _serving) = start(Some(tls), LONG).await;
    assert!(!rest(send(address, "POST /echo HTTP/1.1\r\n\r\n").await).await.contains("HTTP"));
    let root = reqwest::Certificate::from_der(made.cert.der()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    let reply = client.post(format!("https://{address}/echo")).body("secured").send().await;
    assert_eq!(reply.unwrap().text().await.unwrap(), "secured");
}
