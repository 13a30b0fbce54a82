use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::response::Redirect;
use axum::routing::{any, get};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use pillion_edge::client::{self, Response};
use pillion_edge::sse;
use pillion_wire::{Code, Error};
use tokio::net::TcpListener;

async fn upstream(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    url
}

async fn fetch(url: &str) -> Result<Response, Error> {
    let url = client::parse_url(url)?;
    let sent = client::for_url(&url)?.get(url).send().await;
    client::success(sent.map_err(|error| client::network_error(&error))?).await
}

async fn chunked(
    chunks: impl Iterator<Item = &'static str> + Clone + Send + Sync + 'static,
) -> Response {
    let body = || async { Body::from_stream(stream::iter(chunks.map(Ok::<_, Error>))) };
    fetch(&upstream(Router::new().route("/", get(body))).await).await.unwrap()
}

#[tokio::test]
async fn statuses_become_bus_errors() {
    let answer = |Path(status): Path<u16>| async move {
        (StatusCode::from_u16(status).unwrap(), "é".repeat(9000))
    };
    let url = upstream(Router::new().route("/{status}", get(answer))).await;
    for (status, code) in [
        (403, Code::AuthFailure),
        (404, Code::InvalidRequest),
        (429, Code::BackpressureDrop),
        (500, Code::TransportFailure),
        (504, Code::AgentTimeout),
    ] {
        let error = fetch(&format!("{url}/{status}")).await.unwrap_err();
        assert_eq!(error.code, code);
        assert_eq!(error.message.matches('é').count(), 500);
    }
}

#[tokio::test]
async fn redirects_stay_within_the_origin() {
    let other = upstream(Router::new().fallback(|| async { "elsewhere" })).await;
    let routes = Router::new()
        .route("/near", any(|| async { Redirect::temporary("/here") }))
        .route("/far", any(|| async move { Redirect::temporary(&other) }))
        .route("/here", any(|| async { "here" }));
    let url = upstream(routes).await;
    assert_eq!(fetch(&format!("{url}/near")).await.unwrap().text().await.unwrap(), "here");
    assert!(fetch(&format!("{url}/far")).await.unwrap_err().message.contains("307"));
}

#[tokio::test]
async fn refused_connection_names_no_credential() {
    // Bound but not listening, so that the port stays ours.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let error = fetch(&format!("http://me:hunter2@{address}/x?key=hunter2")).await.unwrap_err();
    assert_eq!(error.code, Code::AgentUnavailable);
    assert!(error.message.contains(&address.to_string()) && !error.message.contains("hunter2"));
}

#[tokio::test]
async fn endless_body_is_cut_off() {
    let response = chunked(std::iter::repeat("0123456789")).await;
    assert!(client::read_body(response, 1000).await.unwrap_err().message.contains("over 1000"));
}

#[tokio::test]
async fn events_split_anywhere_are_joined() {
    let chunks = ["\u{feff}: hi\r\n\r\nevent: a\r\nda", "ta: 1\r", "\ndata: 2\r\n\r\ndata: cut"];
    let events: Vec<_> = sse::read(chunked(chunks.into_iter()).await, 100).collect().await;
    assert_eq!(events, [Ok(sse::Sse::default().event("a").data("1\n2"))]);
}

#[tokio::test]
async fn endless_event_is_cut_off() {
    let response = chunked(std::iter::repeat("data: 0123456789\n")).await;
    let events: Vec<_> = sse::read(response, 1000).collect().await;
    assert!(matches!(&events[..], [Err(error)] if error.message.contains("over 1000")));
}

#[tokio::test]
async fn keep_alives_do_not_count_as_an_event() {
    let response = chunked(std::iter::repeat_n(": alive\n\n", 5000).chain(["data: 1\n\n"])).await;
    let events: Vec<_> = sse::read(response, 10).collect().await;
    assert_eq!(events, [Ok(sse::Sse::default().data("1"))]);
}
