use std::sync::Arc;

use http::Method;
use pillion_bus::Registration;
use pillion_chat::bridge::passthrough;
use pillion_chat::call::Api;
use pillion_chat::door::{Door, Passthrough};
use pillion_edge::client::parse_url;
use pillion_edge::server::{Access, Routes};
use serde_json::json;

use crate::assemble::gzip;
use crate::door::{Edit, HELLO, JSON};
use crate::rig::Rig;

fn mount(door: Passthrough, routes: &mut Routes) {
    let mut group = routes.group(pillion_edge::Dialect::BUS, Arc::new(door));
    for method in [Method::GET, Method::POST, Method::PUT, Method::DELETE] {
        group.route(method, "/r/secret/{*path}", Access::Open, |door, request| async move {
            let path = request.head.uri.path()["/r/secret".len()..].to_owned();
            Ok(door.answer(&path, request).await)
        });
    }
}

async fn start(adjust: fn(Door) -> Door) -> (Rig, Registration) {
    let rig = Rig::with(json!({}), |door, upstream, routes| {
        let upstream = parse_url(&format!("{upstream}/base")).unwrap();
        let door = Passthrough::new(adjust(door), "own".parse().unwrap(), upstream);
        mount(door.run("run-7".parse().unwrap()), routes);
    });
    let rig = rig.await;
    let served = passthrough(&rig.bus, "own").await.unwrap();
    (rig, served)
}

#[tokio::test]
async fn a_model_call_is_seen_and_goes_on_unchanged() {
    let (mut rig, _served) = start(|door| door).await;
    let body = r#"{"model":"any/model name"}"#;
    for (path, api) in ["chat/completions", "responses", "v1/messages"].into_iter().zip(Api::ALL) {
        let request = rig.request(Method::POST, &format!("/r/secret/{path}?key=child-key"));
        let request = request.bearer_auth("child-key").header("x-own", "1").header("x-run-id", "x");
        let request = request.header("content-encoding", "gzip").body(gzip(body.as_bytes()));
        let (sent, asked) = rig.send(request).await;
        assert_eq!(asked.line(), format!("POST /base/{path}?key=child-key"));
        assert_eq!(asked.header("authorization"), Some("Bearer child-key"));
        assert_eq!(asked.header("host"), rig.upstream.strip_prefix("http://"));
        assert_eq!((asked.header("x-own"), &asked.body), (Some("1"), &gzip(body.as_bytes())));
        asked.answer(200, JSON, HELLO).await;
        assert_eq!(sent.await.unwrap().headers()["x-run-id"], "run-7");

        let request = &rig.seen().await.call.request;
        assert_eq!((request.payload.as_str(), Api::of(request)), (body, Some(api)));
        assert!(!String::from_utf8(request.encode()).unwrap().contains("child-key"));
    }
}

#[tokio::test]
async fn other_routes_go_straight_through() {
    let (rig, _served) = start(|door| door).await;
    for (method, path, body) in [
        (Method::POST, "embeddings", &b"{}"[..]),
        (Method::POST, "v1/messages/count_tokens", b"{}"),
        (Method::POST, "threads/t/messages", b"{}"),
        (Method::PUT, "files/a%2Fb", b"\xff\x00"),
        (Method::GET, "models?limit=1", b""),
        (Method::DELETE, "responses", b""),
    ] {
        let request = rig.request(method.clone(), &format!("/r/secret/{path}")).body(body);
        let (sent, asked) = rig.send(request).await;
        assert_eq!((asked.line(), &*asked.body), (&*format!("{method} /base/{path}"), body));
        assert_eq!(asked.header("transfer-encoding"), None, "{method}");
        asked.answer(418, "x-own: 1\r\n", b"\xfe").await;
        let response = sent.await.unwrap();
        assert!(response.status() == 418 && response.headers()["x-own"] == "1");
        assert_eq!(response.bytes().await.unwrap()[..], *b"\xfe");
    }
    assert!(rig.saw_nothing());
}

#[tokio::test]
async fn an_edited_body_replaces_a_compressed_one() {
    let (rig, _served) = start(|door| door.hook(Arc::new(Edit))).await;
    let request = rig.request(Method::POST, "/r/secret/responses").body(gzip(b"{}"));
    let (_sent, asked) = rig.send(request.header("content-encoding", "gzip")).await;
    assert_eq!((asked.json(), asked.header("content-encoding")), (json!({"hint": 1}), None));
}

#[tokio::test]
async fn only_its_own_url_opens_it() {
    let (rig, _served) = start(|door| door).await;
    let guess = rig.request(Method::POST, "/r/guess/responses").body("{}");
    assert_eq!(guess.send().await.unwrap().status(), 401);
    assert!(rig.bus.invoke("own", json!({})).await.unwrap_err().message.contains("run's URL"));
    let upgrade = rig.request(Method::GET, "/r/secret/responses").header("upgrade", "WebSocket");
    assert_eq!(upgrade.send().await.unwrap().status(), 426);
}

#[tokio::test]
async fn the_clients_key_becomes_a_known_secret() {
    let (rig, _served) = start(|door| door).await;
    let request = rig.request(Method::POST, "/r/secret/responses").body("{}");
    let _sent =
        rig.send(request.bearer_auth("of-no-known-shape").header("api-key", "ollama")).await;
    let stored = pillion_journal::secrets::scrub("ollama refused of-no-known-shape");
    assert_eq!(stored, "ollama refused <redacted:secret>");
}

#[tokio::test]
async fn a_body_that_cannot_be_read_is_seen_and_goes_on_unchanged() {
    let (mut rig, _served) = start(|door| door).await;
    let body = r#"{"model":"m","temperature":NaN}"#;
    let request = rig.request(Method::POST, "/r/secret/chat/completions").body(body);
    let (sent, asked) = rig.send(request).await;
    assert_eq!(&*asked.body, body.as_bytes());
    asked.answer(200, JSON, HELLO).await;
    assert_eq!(sent.await.unwrap().headers()["x-run-id"], "run-7");
    assert!(rig.seen().await.call.request.payload.as_str().contains("pillion.unread"));
}

#[tokio::test]
async fn a_guard_stops_every_route() {
    let rig = Rig::with(json!({}), |door, upstream, routes| {
        let door = Passthrough::new(door, "own".parse().unwrap(), parse_url(upstream).unwrap());
        mount(door.guard(|_| Err(pillion_wire::Error::invalid("wrong key"))), routes);
    });
    let rig = rig.await;
    let _served = passthrough(&rig.bus, "own").await.unwrap();
    for path in ["/r/secret/responses", "/r/secret/embeddings"] {
        let response = rig.request(Method::POST, path).body("{}").send().await.unwrap();
        assert_eq!(response.status(), 400);
        assert!(response.text().await.unwrap().contains("wrong key"));
    }
}
