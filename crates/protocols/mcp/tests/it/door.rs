use futures_util::StreamExt;
use http::StatusCode;
use pillion_bus::{BoxFuture, Bus, Call, Registration, Target};
use pillion_edge::auth::{Auth, StaticTokens};
use pillion_edge::client::{self, Response, Url};
use pillion_edge::server::{Routes, Serving};
use pillion_journal::Journal;
use pillion_mcp::{Offer, Server};
use pillion_wire::{Error, Name, Payload};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::*;

struct Door {
    url: Url,
    _serving: Serving,
}

impl Door {
    async fn open(bus: &Bus, offer: Offer) -> Self {
        let tokens =
            StaticTokens::parse("writer-token:ann:writer:default;reader-token:bob:reader:default")
                .unwrap();
        let auth = Auth::new("default", tokens, Journal::in_memory().await.unwrap()).await.unwrap();
        let server =
            pillion_edge::server::Server::bind(([127, 0, 0, 1], 0).into(), auth, None).unwrap();
        let mut routes = Routes::default();
        Server::new(bus.clone(), offer).mount(&mut routes);
        let url = format!("http://{}/mcp", server.address()).parse().unwrap();
        Self { url, _serving: server.serve(routes) }
    }

    fn post(
        &self,
        body: impl ToString,
        headers: &[(&'static str, &str)],
    ) -> BoxFuture<'static, Response> {
        let request = client::for_url(&self.url).unwrap().post(self.url.clone());
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let sent = request
            .bearer_auth("writer-token")
            .headers(headers.collect())
            .body(body.to_string())
            .send();
        Box::pin(async { soon(sent).await.unwrap() })
    }

    async fn ask(&self, method: &str, params: Value) -> Value {
        self.post(request(method, params), &[]).await.json().await.unwrap()
    }

    async fn call(&self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    async fn names(&self) -> Vec<Value> {
        let listed = self.ask("tools/list", json!({})).await;
        listed["result"]["tools"].as_array().unwrap().iter().map(|t| t["name"].clone()).collect()
    }
}

const STREAMS: (&str, &str) = ("accept", "application/json, text/event-stream");

fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn stateless(method: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    request(method, params)
}

fn messages(response: Response) -> impl futures_util::Stream<Item = Value> + Unpin {
    let events = pillion_edge::sse::read(response, 1 << 20);
    events.map(|event| serde_json::from_str(&event.unwrap().data.unwrap()).unwrap())
}

async fn named(bus: &Bus, target: Result<Target, Error>) -> Registration {
    let say_name = async |call: Call| Ok(json!(call.info().target));
    bus.serve(target.unwrap(), say_name).await.unwrap()
}

#[tokio::test]
async fn tools_and_agents_are_offered_by_alias_and_models_are_not() {
    let bus = Bus::memory();
    let long = format!("{}.search", "m".repeat(70));
    let _served = [
        named(&bus, Target::tool("mail.search")).await,
        named(&bus, Target::tool("mail__search")).await,
        named(&bus, Target::tool(long.clone())).await,
        named(&bus, Target::agent("support")).await,
        named(&bus, Target::model("gpt")).await,
    ];
    let door = Door::open(&bus, Offer::All).await;
    let names = door.names().await;
    assert_eq!((names.len(), &names[0]), (4, &json!("mail__search")));
    for (name, real) in names.iter().zip(["mail.search", "mail__search", &long, "support"]) {
        let name = name.as_str().unwrap();
        assert!(name.len() <= 64 && !name.contains('.'));
        assert_eq!(door.call(name, json!({})).await["result"]["content"], text(real)["content"]);
    }
    assert_eq!(door.call(&long, json!({})).await["result"]["content"], text(&long)["content"]);
    assert_eq!(door.call("gpt", json!({})).await["error"]["code"], -32602);
}

#[tokio::test]
async fn a_bridged_tool_passes_through_unchanged() {
    let definition = json!({
        "name": "mail.search", "title": "Search", "description": "Finds mail.",
        "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": true},
    });
    let (node, mut script) = Script::serving(json!([definition])).await;
    let _other = named(&node.bus, Target::tool("s.other")).await;
    let door = Door::open(&node.bus, Offer::Bridge(Name::new("s").unwrap())).await;
    assert_eq!(door.ask("tools/list", json!({})).await["result"]["tools"], json!([definition]));
    assert_eq!(door.call("s.other", json!({})).await["error"]["code"], -32602);

    let content = json!([
        {"type": "text", "text": "a", "annotations": {"priority": 1}},
        {"type": "audio", "mimeType": "audio/wav", "data": "AA=="},
        {"type": "resource_link", "uri": "a:b", "name": "c"},
    ]);
    for failed in [false, true] {
        let result = json!({"content": content, "structuredContent": {"a": 1}, "isError": failed, "_meta": {"b": 2}});
        let (reply, _) = tokio::join!(
            door.call("mail.search", json!({})),
            script.answer("tools/call", result.clone())
        );
        assert_eq!(reply["result"], result);
    }
    let (reply, ()) = tokio::join!(door.call("mail.search", json!({})), async {
        let asked = script.expect("tools/call").await;
        script.send(refusal(&asked, -32001)).await;
    });
    assert_eq!(reply["error"], json!({"code": -32001, "message": "no"}));
}

#[tokio::test]
async fn a_failure_on_the_bus_is_a_result_that_a_model_can_read() {
    let bus = Bus::memory();
    let fail = async |_| Err::<Payload, _>(Error::timeout("too slow"));
    let _served = bus.serve(Target::tool("t").unwrap(), fail).await.unwrap();
    let result = &Door::open(&bus, Offer::All).await.call("t", json!({})).await["result"];
    assert_eq!(
        *result,
        json!({"content": text("AGENT_TIMEOUT: too slow")["content"], "isError": true})
    );
}

#[tokio::test]
async fn an_agents_deltas_are_progress() {
    let bus = Bus::memory();
    let agent = async |call: Call| {
        call.started(json!({})).await?;
        call.delta(json!({"delta": "he"})).await?;
        Ok(json!({"text": "hello"}))
    };
    let _served = bus.serve(Target::agent("a").unwrap(), agent).await.unwrap();
    let door = Door::open(&bus, Offer::All).await;
    let asked = request("tools/call", json!({"name": "a", "_meta": {"progressToken": "p"}}));
    let heard: Vec<_> = messages(door.post(&asked, &[STREAMS]).await).collect().await;
    let progress = json!({"progressToken": "p", "progress": 1, "message": "he"});
    let end = answer(&asked, json!({"content": text("hello")["content"], "isError": false}));
    assert_eq!(heard, [notification("notifications/progress", progress), end.clone()]);
    assert_eq!(door.post(&asked, &[]).await.json::<Value>().await.unwrap(), end);
}

#[tokio::test]
async fn progress_always_grows() {
    let bus = Bus::memory();
    let tool = async |call: Call| {
        for progress in [json!(0), json!(7.5), Value::Null, json!(8), json!(2), json!(40)] {
            call.delta(json!({"data": {"progress": progress}})).await?;
        }
        Ok(())
    };
    let _served = bus.serve(Target::tool("t").unwrap(), tool).await.unwrap();
    let door = Door::open(&bus, Offer::All).await;
    let asked = request("tools/call", json!({"name": "t", "_meta": {"progressToken": 1}}));
    let heard = messages(door.post(&asked, &[STREAMS]).await).take(6);
    let figures: Vec<_> = heard.map(|mut said| said["params"]["progress"].take()).collect().await;
    assert_eq!(json!(figures), json!([0, 7.5, 8, 9, 10, 40]));
}

#[tokio::test]
async fn the_list_follows_a_tool_that_is_replaced() {
    let bus = Bus::memory();
    let door = Door::open(&bus, Offer::All).await;
    for words in ["old", "new"] {
        let _served = named(&bus, Target::tool("t").map(|tool| tool.description(words))).await;
        let listed = door.ask("tools/list", json!({})).await;
        assert_eq!(listed["result"]["tools"][0]["description"], words);
    }
    assert!(door.names().await.is_empty());
}

#[tokio::test]
async fn only_its_own_session_or_a_disconnect_cancels_a_call() {
    let bus = Bus::memory();
    let (begun, mut calls) = mpsc::unbounded_channel();
    let hang = move |_| {
        let (alive, watched) = mpsc::channel::<()>(1);
        begun.send(watched).unwrap();
        async move {
            alive.closed().await;
            Ok(())
        }
    };
    let _served = bus.serve(Target::tool("t").unwrap(), hang).await.unwrap();
    let door = Door::open(&bus, Offer::All).await;
    let hello =
        door.post(request("initialize", json!({"protocolVersion": "2025-03-26"})), &[]).await;
    let session = hello.headers()["mcp-session-id"].to_str().unwrap().to_owned();
    assert_eq!(hello.json::<Value>().await.unwrap()["result"]["protocolVersion"], "2025-03-26");

    let cancel = notification("notifications/cancelled", json!({"requestId": 1}));
    for meta in [json!({}), json!({"progressToken": 1})] {
        let asked = request("tools/call", json!({"name": "t", "_meta": meta}));
        let _waiting = tokio::spawn(door.post(&asked, &[STREAMS, ("mcp-session-id", &session)]));
        let mut call = soon(calls.recv()).await.unwrap();
        door.post(&cancel, &[("mcp-session-id", "another")]).await;
        assert!(!call.is_closed());
        let accepted = door.post(&cancel, &[("mcp-session-id", &session)]).await;
        assert_eq!(accepted.status(), StatusCode::ACCEPTED);
        soon(call.recv()).await;

        let waiting = tokio::spawn(door.post(&asked, &[STREAMS]));
        let mut call = soon(calls.recv()).await.unwrap();
        waiting.abort();
        drop(waiting);
        soon(call.recv()).await;
    }
}

#[tokio::test]
async fn a_call_joins_the_run_that_a_header_or_meta_names() {
    let journal = Journal::in_memory().await.unwrap();
    let bus = Bus::builder().recorder(journal.recorder("default")).memory();
    let who = async |call: Call| {
        Ok(json!({"actor": call.info().actor, "session": call.request().session_id}))
    };
    let _served = bus.serve(Target::tool("t").unwrap(), who).await.unwrap();
    let door = Door::open(&bus, Offer::All).await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";
    for (header, mut meta, run) in [
        (("x-run-id", "r1"), json!({"agent/run_id": "r2"}), "r1"),
        (STREAMS, json!({"agent/run_id": "r2"}), "r2"),
        (STREAMS, json!({"traceparent": trace}), &trace[3..35]),
        (("traceparent", trace), json!({"traceparent": "garbled"}), &trace[3..35]),
    ] {
        meta["session_id"] = "s".into();
        let reply =
            door.post(request("tools/call", json!({"name": "t", "_meta": meta})), &[header]).await;
        assert_eq!(reply.headers()["x-run-id"], run);
        let result = &reply.json::<Value>().await.unwrap()["result"];
        assert_eq!(result["structuredContent"], json!({"actor": "ann", "session": "s"}));
    }
}

#[tokio::test]
async fn bad_requests_get_their_status_and_code() {
    let door = Door::open(&Bus::memory(), Offer::All).await;
    let ping = request("ping", json!({})).to_string();
    let new = ("mcp-protocol-version", "2026-07-28");
    let call = stateless("tools/call", json!({"name": "t"})).to_string();
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{}{}}}"#,
        "[".repeat(500),
        "]".repeat(500)
    );
    let cases: [(String, &[_], u16, i64); _] = [
        ("{".into(), &[], 400, -32700),
        (deep, &[], 400, -32700),
        (format!("[{ping}]"), &[], 400, -32600),
        (ping.replace("2.0", "1.0"), &[], 400, -32600),
        (ping.replace(r#""id":1"#, r#""id":null"#), &[], 400, -32600),
        (ping.clone(), &[("authorization", "Bearer wrong")], 401, -32600),
        (ping.clone(), &[("authorization", "Bearer reader-token")], 403, -32600),
        (ping.clone(), &[("origin", "https://example.com")], 403, -32600),
        (ping.clone(), &[("mcp-protocol-version", "1999-01-01")], 400, -32022),
        (ping.clone(), &[new], 400, -32602),
        (request("nothing", json!({})).to_string(), &[], 200, -32601),
        (request("tools/call", json!({})).to_string(), &[], 200, -32602),
        (
            stateless("nothing", json!({})).to_string(),
            &[new, ("mcp-method", "nothing")],
            404,
            -32601,
        ),
        (call.clone(), &[], 400, -32020),
        (call, &[new, ("mcp-method", "tools/call"), ("mcp-name", "other")], 400, -32020),
    ];
    for (body, headers, status, code) in cases {
        let reply = door.post(&body, headers).await;
        assert_eq!(reply.status(), status, "{body}");
        assert_eq!(reply.json::<Value>().await.unwrap()["error"]["code"], code, "{body}");
    }
    assert_eq!(door.post(ping, &[("origin", "http://localhost:6274")]).await.status(), 200);
}

#[tokio::test]
async fn listeners_of_both_generations_hear_of_new_tools() {
    let bus = Bus::memory();
    let door = Door::open(&bus, Offer::All).await;
    let get = client::for_url(&door.url).unwrap().get(format!("{}/", door.url));
    let get = get.bearer_auth("writer-token").header(STREAMS.0, STREAMS.1);
    let mut old = messages(soon(get.send()).await.unwrap());
    let listen =
        stateless("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let headers = [("mcp-protocol-version", "2026-07-28"), ("mcp-method", "subscriptions/listen")];
    let mut new = messages(door.post(listen, &headers).await);
    assert_eq!(new.next().await.unwrap()["method"], "notifications/subscriptions/acknowledged");

    let _served = named(&bus, Target::tool("t")).await;
    let changed = |params| Some(notification("notifications/tools/list_changed", params));
    assert_eq!(soon(old.next()).await, changed(json!({})));
    let tag = json!({"_meta": {"io.modelcontextprotocol/subscriptionId": 1}});
    assert_eq!(soon(new.next()).await, changed(tag));

    let Door { _serving: serving, .. } = door;
    serving.shutdown().await;
    assert_eq!(new.next().await.unwrap()["result"]["resultType"], "complete");
}

#[tokio::test]
async fn one_node_bridges_to_anothers_door_until_it_closes() {
    let far = Bus::memory();
    let _served = named(&far, Target::tool("mail.search")).await;
    let (door, near) = (Door::open(&far, Offer::All).await, Node::new());
    let config = json!({"transport": "streamable_http", "http_url": door.url.as_str(), "token": "writer-token"});
    near.add("far", config).await.unwrap();
    assert_eq!(
        near.call("far.mail__search", json!({})).await.unwrap().unwrap()["text"],
        "mail.search"
    );
    drop(door);
    until(|| near.last_error().contains("cannot connect") && near.targets().is_empty()).await;
}
