use std::io;

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use http::{HeaderMap, Method, StatusCode};
use pillion_wire::Code;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::support::*;

/// An HTTP server whose every response the test writes.
struct Mock {
    config: Value,
    requests: mpsc::UnboundedReceiver<Seen>,
}

struct Seen {
    method: Method,
    headers: HeaderMap,
    body: Value,
    reply: oneshot::Sender<Response>,
}

impl Mock {
    async fn new() -> Self {
        let (seen, requests) = mpsc::unbounded_channel();
        let handler = async move |method, headers, body: Bytes| {
            let (reply, response) = oneshot::channel();
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let _ = seen.send(Seen { method, headers, body, reply });
            response.await.unwrap_or_else(|_| StatusCode::GONE.into_response())
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, Router::new().route("/mcp", any(handler))).into_future(),
        );
        let headers = json!({"Authorization": "Basic overridden", "X-Team": "a"});
        let config = json!({
            "transport": "streamable_http", "http_url": url, "headers": headers, "token": TOKEN,
        });
        Self { config, requests }
    }

    /// A node whose bridge `s` holds the session `one` with a server that has the tool `t`.
    async fn with_session() -> (Node, Self) {
        let (node, mut mock) = (Node::new(), Self::new().await);
        let (started, ()) = tokio::join!(node.add("s", mock.config.clone()), async {
            mock.expect("server/discover").await.respond(StatusCode::BAD_REQUEST);
            mock.greet("one").await;
            mock.expect("tools/list").await.answer(json!({"tools": [tool("t")]}));
        });
        started.unwrap();
        (node, mock)
    }

    async fn stateless(tool: Value, announces: bool) -> (Node, Self) {
        let (node, mut mock) = (Node::new(), Self::new().await);
        let (started, ()) = tokio::join!(node.add("s", mock.config.clone()), async {
            let capabilities = json!({"tools": {"listChanged": announces}});
            let found = json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities});
            mock.expect("server/discover").await.answer(found);
            mock.expect("tools/list").await.answer(json!({"tools": [tool]}));
        });
        started.unwrap();
        (node, mock)
    }

    async fn greet(&mut self, session: &'static str) {
        let hello = self.expect("initialize").await;
        assert!(!hello.headers.contains_key("mcp-session-id"));
        let body = Json(answer(&hello.body, greeting()));
        hello.respond(([("mcp-session-id", session)], body));
        self.expect("notifications/initialized").await.respond(StatusCode::ACCEPTED);
    }

    async fn next(&mut self) -> Seen {
        soon(self.requests.recv()).await.unwrap()
    }

    async fn expect(&mut self, method: &str) -> Seen {
        let seen = self.next().await;
        assert_eq!(seen.body["method"], method);
        seen
    }
}

impl Seen {
    fn respond(self, response: impl IntoResponse) {
        let _ = self.reply.send(response.into_response());
    }

    fn answer(self, result: Value) {
        let body = Json(answer(&self.body, result));
        self.respond(body);
    }

    /// An empty piece breaks the connection.
    fn stream(self) -> mpsc::UnboundedSender<String> {
        let (sender, mut events) = mpsc::unbounded_channel::<String>();
        let events = futures_util::stream::poll_fn(move |cx| {
            let piece = |piece: String| {
                if piece.is_empty() { Err(io::Error::other("cut")) } else { Ok(piece) }
            };
            events.poll_recv(cx).map(|event| event.map(piece))
        });
        self.respond(([("content-type", "text/event-stream")], Body::from_stream(events)));
        sender
    }
}

const TOKEN: &str = "a-token-of-the-test";

fn event(message: Value) -> String {
    format!("data: {message}\n\n")
}

#[tokio::test]
async fn a_streamed_reply_brings_progress_a_ping_and_the_result() {
    let (node, mut mock) = Mock::with_session().await;
    let mut frames = node.bus.stream("s.t", json!({})).await.unwrap();
    let seen = mock.expect("tools/call").await;
    assert_eq!(seen.headers["authorization"], format!("Bearer {TOKEN}"));
    assert_eq!(seen.headers["x-team"], "a");
    assert_eq!(seen.headers["mcp-session-id"], "one");
    assert_eq!(seen.headers["mcp-protocol-version"], "2025-06-18");
    let (asked, events) = (seen.body.clone(), seen.stream());
    events.send("id: 1\ndata:\n\n".into()).unwrap();
    events.send(event(notification("notifications/progress", json!({"progress": 1})))).unwrap();
    assert!(!frames.next().await.unwrap().is_final);
    events.send(event(json!({"jsonrpc": "2.0", "id": 7, "method": "ping"}))).unwrap();
    assert_eq!(mock.next().await.body, json!({"jsonrpc": "2.0", "id": 7, "result": {}}));
    events.send(event(answer(&asked, text("ok")))).unwrap();
    assert_eq!(frames.next().await.unwrap().payload.decode::<Value>().unwrap()["text"], "ok");

    let (_, ended) = tokio::join!(node.runner.stop(), async { mock.next().await.method });
    assert_eq!(ended, Method::DELETE);
}

#[tokio::test]
async fn a_forgotten_session_is_renewed_once_and_the_refused_calls_resent() {
    let (node, mut mock) = Mock::with_session().await;
    let calls = [node.call("s.t", json!({})), node.call("s.t", json!({}))];
    for seen in [mock.expect("tools/call").await, mock.expect("tools/call").await] {
        seen.respond(StatusCode::NOT_FOUND);
    }
    mock.greet("two").await;
    for _ in 0..3 {
        let seen = mock.next().await;
        assert_eq!(seen.headers["mcp-session-id"], "two");
        let is_call = seen.body["method"] == "tools/call";
        seen.answer(if is_call { text("ok") } else { json!({"tools": [tool("t")]}) });
    }
    for call in calls {
        assert_eq!(call.await.unwrap().unwrap()["text"], "ok");
    }
}

#[tokio::test]
async fn a_call_whose_outcome_is_unknown_is_never_resent() {
    let (node, mut mock) = Mock::with_session().await;
    let call = node.call("s.t", json!({}));
    drop(mock.expect("tools/call").await.stream());
    assert_eq!(call.await.unwrap().unwrap_err().code, Code::TransportFailure);

    // Not even when the session is lost while the rest of its reply is being fetched.
    let call = node.call("s.t", json!({}));
    mock.expect("tools/call").await.stream().send("id: 9\nretry: 1\ndata:\n\n".into()).unwrap();
    let rest = mock.next().await;
    assert_eq!((&rest.method, rest.headers["last-event-id"].as_bytes()), (&Method::GET, &b"9"[..]));
    rest.respond(StatusCode::NOT_FOUND);
    assert_eq!(call.await.unwrap().unwrap_err().code, Code::TransportFailure);
    assert!(mock.requests.is_empty());
}

#[tokio::test]
async fn a_reply_is_taken_up_after_a_broken_connection_and_an_empty_poll() {
    let (node, mut mock) = Mock::with_session().await;
    let mut frames = node.bus.stream("s.t", json!({})).await.unwrap();
    let seen = mock.expect("tools/call").await;
    let (asked, events) = (seen.body.clone(), seen.stream());
    let progress = event(notification("notifications/progress", json!({"progress": 1})));
    events.send(format!("id: 9\nretry: 1\n{progress}")).unwrap();
    frames.next().await.unwrap();
    events.send(String::new()).unwrap();
    for piece in [": nothing yet\n\n".into(), event(answer(&asked, text("ok")))] {
        let rest = mock.next().await;
        assert_eq!(rest.headers["last-event-id"], "9");
        rest.stream().send(piece).unwrap();
    }
    assert_eq!(frames.next().await.unwrap().payload.decode::<Value>().unwrap()["text"], "ok");
}

#[tokio::test]
async fn statuses_become_codes_and_the_token_is_not_repeated() {
    let (node, mut mock) = Mock::stateless(tool("t"), false).await;
    for (status, code) in [
        (401, Code::AuthFailure),
        (403, Code::AuthFailure),
        (404, Code::InvalidRequest),
        (429, Code::InvalidRequest),
        (500, Code::TransportFailure),
        (504, Code::TransportFailure),
    ] {
        let call = node.call("s.t", json!({}));
        mock.expect("tools/call").await.respond((StatusCode::from_u16(status).unwrap(), TOKEN));
        let error = call.await.unwrap().unwrap_err();
        assert_eq!((&error.code, error.retryable), (&code, status >= 429));
        assert!(!error.message.contains(TOKEN), "{error}");
    }
    let call = node.call("s.t", json!({}));
    let failed = json!({"isError": true, "content": [{"type": "text", "text": TOKEN}]});
    mock.expect("tools/call").await.answer(failed);
    assert!(!call.await.unwrap().unwrap_err().to_payload().as_str().contains(TOKEN));
}

#[tokio::test]
async fn leaving_cancels_in_both_generations() {
    let (node, mut mock) = Mock::with_session().await;
    let call = node.call("s.t", json!({}));
    let seen = mock.expect("tools/call").await;
    call.abort();
    let cancelled = mock.expect("notifications/cancelled").await;
    assert_eq!(cancelled.body["params"]["requestId"], seen.body["id"]);

    let (node, mut mock) = Mock::stateless(tool("t"), false).await;
    let call = node.call("s.t", json!({}));
    let events = mock.expect("tools/call").await.stream();
    call.abort();
    soon(events.closed()).await;
}

#[tokio::test]
async fn a_stateless_call_repeats_its_parts_in_headers() {
    let schema = json!({"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let (node, mut mock) =
        Mock::stateless(json!({"name": "t", "inputSchema": schema}), false).await;
    let _call = node.call("s.t", json!({"region": "line1\nline2"}));
    let headers = mock.expect("tools/call").await.headers;
    assert_eq!(headers["mcp-protocol-version"], "2026-07-28");
    assert_eq!(headers["mcp-method"], "tools/call");
    assert_eq!(headers["mcp-name"], "t");
    assert_eq!(headers["mcp-param-region"], "=?base64?bGluZTEKbGluZTI=?=");
}

#[tokio::test]
async fn a_subscription_brings_new_tools() {
    let (node, mut mock) = Mock::stateless(tool("t"), true).await;
    let events = mock.expect("subscriptions/listen").await.stream();
    mock.expect("tools/list").await.answer(json!({"tools": [tool("t")]}));
    events.send(event(notification("notifications/tools/list_changed", json!({})))).unwrap();
    mock.expect("tools/list").await.answer(json!({"tools": [tool("u")]}));
    until(|| node.targets() == ["s.u"]).await;
}

#[tokio::test]
async fn a_refused_token_stops_the_start() {
    let (node, mut mock) = (Node::new(), Mock::new().await);
    let (started, ()) = tokio::join!(node.add("s", mock.config.clone()), async {
        mock.next().await.respond(StatusCode::UNAUTHORIZED);
    });
    assert_eq!(started.unwrap_err().code, Code::AuthFailure);
}
