use std::sync::Arc;

use http::Method;
use pillion_bus::{BoxFuture, Outcome, Request};
use pillion_chat::call::Api;
use pillion_chat::door::Hook;
use pillion_wire::Code;
use reqwest::Response;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use crate::assemble::{delta, events, gzip, sse};
use crate::rig::{Rig, TOKEN};

const CHAT: &str = "/v1/chat/completions";
const ASK: &str = r#"{"model":"gpt"}"#;
pub const JSON: &str = "content-type: application/json\r\n";
pub const HELLO: &[u8] = br#"{"choices":[{"message":{"content":"hi"}}]}"#;

/// The body, and whether it ended properly.
async fn drain(mut response: Response) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    loop {
        match response.chunk().await {
            Ok(Some(chunk)) => body.extend(chunk),
            end => return (body, end.is_ok()),
        }
    }
}

#[tokio::test]
async fn only_the_model_is_rewritten() {
    let rig = Rig::start().await;
    let body = " {\"x\":{\"model\":\"gpt\"},\r\n \"mod\\u0065l\" : \"NAME\", \"n\":1.50e0}\n";
    let (sent, asked) = rig.send(rig.post(CHAT, body.replace("NAME", "gpt"))).await;
    assert_eq!(asked.line(), "POST /v1/chat/completions");
    assert_eq!(asked.body, body.replace("NAME", "real").as_bytes());
    assert_eq!(asked.header("authorization"), Some("Bearer key-of-the-node"));
    asked.answer(200, JSON, HELLO).await;
    let response = sent.await.unwrap();
    assert!(response.headers().contains_key("x-run-id"));
    assert_eq!(response.bytes().await.unwrap(), HELLO);
}

#[tokio::test]
async fn features_go_upstream_and_credentials_do_not() {
    let rig = Rig::start().await;
    let request = rig.request(Method::POST, "/v1/messages?beta=true").header("x-api-key", TOKEN);
    let request = request.bearer_auth(TOKEN).header("cookie", TOKEN).header("anthropic-beta", "a");
    let (_sent, asked) = rig.send(request.body(r#"{"model":"claude"}"#)).await;
    assert_eq!(asked.line(), "POST /v1/messages?beta=true");
    assert_eq!(asked.header("x-api-key"), Some("key-of-the-node"));
    assert_eq!(asked.header("anthropic-beta"), Some("a"));
    assert_eq!(asked.header("anthropic-version"), Some("2023-06-01"));
    assert!(!asked.head.contains(TOKEN));
}

#[tokio::test]
async fn any_reply_passes_as_it_came() {
    let mut rig = Rig::start().await;
    let headers = "retry-after: 3\r\nx-ratelimit-remaining-tokens: 0\r\nset-cookie: a=b\r\n";
    let replies =
        [(429, &b"{\n \"error\": {}\n}\n"[..]), (401, b"{}"), (502, b"<p>\xff"), (200, b"{")];
    for (status, body) in replies.into_iter().chain([(200, &b""[..])]) {
        let (sent, asked) = rig.send(rig.post(CHAT, ASK)).await;
        asked.answer(status, headers, body).await;
        let response = sent.await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["retry-after"], "3");
        assert_eq!(response.headers()["x-ratelimit-remaining-tokens"], "0");
        assert!(!response.headers().contains_key("set-cookie"));
        assert_eq!(drain(response).await, (body.into(), true));
        assert!(rig.seen().await.reply.completion(Api::Chat).failure.is_some());
    }
}

#[tokio::test]
async fn each_byte_of_a_stream_arrives_before_the_next_is_sent() {
    let mut rig = Rig::start().await;
    for (api, model) in Api::ALL.into_iter().zip(["gpt", "gpt", "claude"]) {
        let request = rig.post(&format!("/v1/{}", api.path()), json!({"model": model}).to_string());
        let (sent, mut asked) = rig.send(request).await;
        asked.begin_stream().await;
        let mut response = sent.await.unwrap();
        for byte in sse(&events(api)).bytes() {
            asked.chunk(&[byte]).await;
            assert_eq!(response.chunk().await.unwrap().unwrap()[..], [byte]);
        }
        asked.chunk(b"").await;
        assert_eq!(drain(response).await, (vec![], true));
        let seen = rig.seen().await;
        assert_eq!(
            (seen.outcome, &*seen.reply.completion(api).text),
            (Outcome::Completed, "Grüße")
        );
    }
}

#[tokio::test]
async fn a_bad_stream_is_forwarded_whole_and_fails_the_call() {
    let mut rig = Rig::start().await;
    let begun = sse(&[delta(json!({"content": "a"}))]);
    for rest in
        ["", "data: {oops\n\ndata: [DONE]\n\n", "data: {\"error\":\"x\"}\n\ndata: [DONE]\n\n"]
    {
        let (sent, asked) = rig.send(rig.post(CHAT, ASK)).await;
        let body = format!("{begun}{rest}");
        asked.stream(&body).await;
        assert_eq!(drain(sent.await.unwrap()).await, (body.into(), true));
        assert_eq!(rig.seen().await.outcome, Outcome::Failed);
    }
}

#[tokio::test]
async fn a_cut_stays_a_cut_and_loses_nothing() {
    let mut rig = Rig::start().await;
    for size in [0, 10, 8 << 20] {
        let body = b": padding\n".repeat(size / 10);
        let (sent, mut asked) = rig.send(rig.post(CHAT, ASK)).await;
        let provider = async {
            asked.begin_stream().await;
            if size > 0 {
                asked.chunk(&body).await;
            }
            drop(asked);
        };
        let ((), (got, whole)) = tokio::join!(provider, async { drain(sent.await.unwrap()).await });
        assert_eq!((got.len(), whole), (body.len(), false));
        assert_eq!(rig.seen().await.outcome, Outcome::Failed);
    }
}

#[tokio::test]
async fn an_endless_or_silent_stream_is_ended() {
    for setting in ["timeout", "request_timeout"] {
        let mut rig = Rig::with(json!({setting: 2}), |door, _, routes| door.mount(routes)).await;
        let (_sent, mut asked) = rig.send(rig.post(CHAT, ASK)).await;
        asked.begin_stream().await;
        asked.hung_up().await;
        assert_eq!(rig.seen().await.reply.error.unwrap().code, Code::AgentTimeout);
    }
}

#[tokio::test]
async fn a_client_that_leaves_cancels_upstream() {
    let mut rig = Rig::start().await;
    let (sent, asked) = rig.send(rig.post(CHAT, ASK)).await;
    sent.abort();
    asked.hung_up().await;
    assert_eq!(rig.seen().await.outcome, Outcome::Cancelled);

    let (sent, mut asked) = rig.send(rig.post(CHAT, ASK)).await;
    asked.begin_stream().await;
    asked.chunk(sse(&[delta(json!({"content": "a"}))]).as_bytes()).await;
    sent.await.unwrap().chunk().await.unwrap();
    asked.hung_up().await;
    let seen = rig.seen().await;
    assert_eq!((seen.outcome, &*seen.reply.completion(Api::Chat).text), (Outcome::Cancelled, "a"));
}

#[tokio::test]
async fn our_errors_take_the_shape_of_the_dialect() {
    let rig = Rig::start().await;
    for (path, body, status, cause) in [
        (CHAT, r#"{"model":"claude"}"#, 400, "call it at /v1/messages"),
        ("/v1/messages", ASK, 400, "speaks the OpenAI dialect"),
        ("/v1/messages", r#"{"model":"other"}"#, 404, "claude, gpt"),
        (CHAT, r#"{"model":"claw"}"#, 400, "not a model"),
        (CHAT, r#"{"model":"gpt","model":"dear"}"#, 400, "duplicate field"),
        (CHAT, r#"{"model":null}"#, 400, "`model` must name"),
        (CHAT, r#"["gpt"]"#, 400, "JSON object"),
        (CHAT, "{", 400, "not JSON"),
    ] {
        let response = rig.post(path, body).send().await.unwrap();
        assert_eq!(response.status(), status, "{body}");
        let error: Value = response.json().await.unwrap();
        assert!(error["error"]["message"].as_str().unwrap().contains(cause), "{error}");
        assert_eq!(error["type"] == "error", path != CHAT);
    }
    let refused = rig.request(Method::POST, "/v1/messages").send().await.unwrap();
    assert_eq!(refused.json::<Value>().await.unwrap()["error"]["type"], "authentication_error");
}

#[tokio::test]
async fn models_are_listed_and_websockets_refused() {
    let rig = Rig::start().await;
    let get = |path| rig.request(Method::GET, path).bearer_auth(TOKEN);
    let list: Value = get("/v1/models").send().await.unwrap().json().await.unwrap();
    assert_eq!((&list["first_id"], &list["data"][1]["id"]), (&json!("claude"), &json!("gpt")));
    assert_eq!(get("/v1/models/claw").send().await.unwrap().status(), 404);
    let upgrade = get("/v1/responses").header("upgrade", "websocket");
    assert_eq!(upgrade.send().await.unwrap().status(), 426);
}

#[tokio::test]
async fn compression_does_not_blind_an_observer() {
    let mut rig = Rig::start().await;
    let zstd = compress_to_vec(ASK.as_bytes(), CompressionLevel::Fastest);
    for (coding, body) in [("zstd", zstd), ("gzip", gzip(ASK.as_bytes()))] {
        let (sent, asked) = rig.send(rig.post(CHAT, body).header("content-encoding", coding)).await;
        assert_eq!(asked.json(), json!({"model": "real"}));
        asked.answer(200, "content-encoding: gzip\r\n", &gzip(HELLO)).await;
        assert_eq!(sent.await.unwrap().bytes().await.unwrap(), gzip(HELLO));
        let seen = rig.seen().await;
        assert_eq!((seen.call.request.payload.as_str(), &*seen.reply.body()), (ASK, HELLO));
    }
    let bomb = gzip(&vec![b' '; 1 << 20]).repeat(65);
    let refused = rig.post(CHAT, bomb).header("content-encoding", "gzip").send().await.unwrap();
    assert!(refused.text().await.unwrap().contains("is over"));
}

#[tokio::test]
async fn a_body_with_images_fits() {
    let rig = Rig::start().await;
    let body = format!(r#"{{"model":"gpt","image":"{}"}}"#, "A".repeat(20 << 20));
    let (_sent, asked) = rig.send(rig.post(CHAT, body.clone())).await;
    assert_eq!(asked.body.len(), body.len() + 1);
}

pub struct Edit;

impl Hook for Edit {
    fn prepare<'a>(&'a self, _: &'a str, request: &'a mut Request) -> BoxFuture<'a, ()> {
        request.envelope.payload = json!({"hint": 1}).into();
        request.run = Some(("hooked".parse().unwrap(), pillion_bus::Link::Inferred));
        Box::pin(async {})
    }
}

#[tokio::test]
async fn a_hook_sets_the_run_and_edits_the_body() {
    let rig = Rig::with(json!({}), |door, _, routes| door.hook(Arc::new(Edit)).mount(routes)).await;
    let (sent, asked) = rig.send(rig.post(CHAT, ASK)).await;
    assert_eq!(asked.json(), json!({"model": "real", "hint": 1}));
    asked.answer(200, JSON, HELLO).await;
    assert_eq!(sent.await.unwrap().headers()["x-run-id"], "hooked");
}

#[tokio::test]
async fn a_plain_call_gets_the_json_or_an_error() {
    let rig = &Rig::start().await;
    let answer = |status, headers, body: Vec<u8>| async move {
        let provider = async { rig.asked().await.answer(status, headers, &body).await };
        tokio::join!(rig.bus.invoke("gpt", json!({})), provider).0
    };
    let whole = answer(200, JSON, [HELLO, b"\n"].concat()).await.unwrap();
    assert_eq!((whole.payload.as_str().as_bytes(), Api::of(&whole)), (HELLO, Some(Api::Chat)));
    let stream = sse(&events(Api::Chat)).into();
    let folded = answer(200, "content-type: text/event-stream\r\n", stream).await.unwrap();
    let folded: Value = folded.payload.decode().unwrap();
    assert_eq!(folded["choices"][0]["message"]["content"], "Grüße");
    assert_eq!(answer(401, JSON, b"{}".into()).await.unwrap_err().code, Code::AuthFailure);
}
