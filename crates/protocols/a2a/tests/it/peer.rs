use pillion_a2a::A2aPeer;
use pillion_bus::bridge::{Registry, Runner, Spec};
use pillion_bus::{Extensions, Request};
use pillion_edge::Dialect;
use pillion_edge::server::{Access, Json};
use pillion_wire::Code;

use super::*;

fn spec(config: Value) -> Spec {
    serde_json::from_value(json!({"name": "far", "type": "a2a_peer", "config": config})).unwrap()
}

/// A bus on which the peer is `far`.
async fn bridge(config: Value) -> (Bus, Runner) {
    let (bus, runner, mut registry) = (Bus::memory(), Runner::default(), Registry::default());
    registry.register(A2aPeer::TYPE, A2aPeer::new);
    let built = vec![registry.build(spec(config)).unwrap()];
    runner.start_within(&bus, built, Extensions::new(), Duration::MAX).await.unwrap();
    (bus, runner)
}

async fn ask(bus: &Bus, text: &str) -> Result<Value, Error> {
    let request = Request::new(json!({"text": text})).session("s1");
    bus.invoke("far", request).await?.payload.decode()
}

#[tokio::test]
async fn every_dialect_streams_asks_and_fails() {
    let node = Node::start().await;
    for (path, dialect) in [("", Value::Null), ("/a2a", json!(0.3)), ("/a2a", json!("contract"))] {
        let url = format!("{}{path}", node.url);
        let (bus, _runner) = bridge(json!({"url": url, "token": WREN, "dialect": dialect})).await;
        assert_eq!(bus.target("far").unwrap().description, "Helps.");

        node.go.add_permits(1);
        let frames = bus.stream("far", json!({"text": "wait"})).await.unwrap();
        let mut said: Vec<Value> = frames.map(|it| it.payload.decode().unwrap()).collect().await;
        assert_eq!(said.pop().unwrap(), json!({"text": "Hello!"}));
        assert_eq!(String::from_iter(said.iter().filter_map(|it| it["delta"].as_str())), "Hello!");
        node.go.add_permits(1);
        assert_eq!(ask(&bus, "rethink").await.unwrap()["text"], "Goodbye");

        let question = json!({"text": "Which one?", "status": "input_required"});
        assert_eq!(ask(&bus, "ask").await.unwrap(), question);
        let shown = ask(&bus, "show").await.unwrap();
        let shown: Value = serde_json::from_str(shown["text"].as_str().unwrap()).unwrap();
        assert_eq!(shown["asked"]["history"][1]["text"], "Which one?");
        assert_eq!(shown["session"], "wren:s1");

        assert!(ask(&bus, "fail").await.unwrap_err().message.ends_with("it broke"));
        assert_eq!(ask(&bus, "refuse").await.unwrap_err().cause.unwrap()["outcome"], "refused");
    }
}

#[tokio::test]
async fn dropping_the_call_cancels_the_remote_task() {
    let node = Node::start().await;
    let (bus, _runner) = bridge(json!({"url": node.url, "token": WREN})).await;
    let mut frames = bus.stream("far", json!({"text": "wait"})).await.unwrap();
    frames.next().await.unwrap();
    drop(frames);
    let list = async || node.wren().call("ListTasks", json!({})).await.unwrap();
    until(async || state(&list().await["tasks"][0]) == "CANCELED").await;
}

/// Its card claims 1.0 and another host, and it takes only the names of 0.3, without streams.
#[tokio::test]
async fn gateway_with_a_wrong_card_is_polled_on_its_own_host() {
    let mut routes = Routes::default();
    let mut group = routes.group(Dialect::BUS, ());
    group.route(Method::GET, "/.well-known/agent-card.json", Access::Open, async |(), _| {
        let url = "http://elsewhere.invalid/rpc";
        let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
        Ok(Json(json!({"supportedInterfaces": [interface], "capabilities": {"streaming": true}})))
    });
    group.route(Method::POST, "/rpc", Access::Open, async |(), mut request| {
        let call: Value = request.json(1 << 20).await?;
        let task = |state: &str, text: &str| {
            let artifacts = json!([{"artifactId": "a", "parts": [{"kind": "text", "text": text}]}]);
            json!({"kind": "task", "id": "t", "status": {"state": state}, "artifacts": artifacts})
        };
        let (key, value) = match call["method"].as_str().unwrap() {
            "message/send" => ("result", task("working", "Hel")),
            "tasks/get" => ("result", task("completed", "Hello")),
            _ => ("error", json!({"code": -32601})),
        };
        Ok(Json(json!({"jsonrpc": "2.0", "id": 1, key: value})))
    });
    let (url, _serving) = serve(routes).await;
    let (bus, _runner) = bridge(json!({"url": url})).await;
    let frames = bus.stream("far", json!({"text": "hi"})).await.unwrap();
    let said: Vec<_> = frames.map(|frame| frame.payload.as_str().to_owned()).collect().await;
    assert_eq!(said, [r#"{"delta":"Hel"}"#, r#"{"delta":"lo"}"#, r#"{"text":"Hello"}"#]);
}

#[tokio::test]
async fn deltas_of_several_artifacts_add_up_to_the_answer() {
    let mut routes = Routes::default();
    routes.group(Dialect::BUS, ()).route(Method::POST, "/rpc", Access::Open, async |(), _| {
        let chunks = [
            ("a", "", false),
            ("b", "one", false),
            ("c", "", false),
            ("d", "t", false),
            ("d", "wo", true),
        ];
        let results = chunks.map(|(id, text, append)| {
            let artifact = json!({"artifactId": id, "parts": [{"text": text}]});
            json!({"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": append}})
        });
        let end = json!({"statusUpdate": {"status": {"state": "TASK_STATE_COMPLETED"}}});
        let frame =
            |result| format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": 1, "result": result}));
        let body: String = results.into_iter().chain([end]).map(frame).collect();
        Ok(([("content-type", "Text/Event-Stream")], body))
    });
    let (url, _serving) = serve(routes).await;
    let (bus, _runner) = bridge(json!({"url": format!("{url}/rpc")})).await;
    let frames = bus.stream("far", json!({"text": "hi"})).await.unwrap();
    let said: Vec<Value> = frames.map(|it| it.payload.decode().unwrap()).collect().await;
    let deltas = ["one", "\n\nt", "wo"].map(|delta| json!({"delta": delta}));
    assert_eq!((&said[..3], &said[3]), (&deltas[..], &json!({"text": "one\n\ntwo"})));
}

#[tokio::test]
async fn wrong_settings_and_a_wrong_token_say_so() {
    let url = "http://127.0.0.1:1";
    for (config, key) in [
        (json!({"url": "ftp://a"}), "config.url"),
        (json!({"url": url, "dialect": "2"}), "config.dialect"),
        (json!({"url": url, "client_key": "key.pem"}), "config.client_cert"),
        (json!({"url": url, "ca": "missing.pem"}), "config.ca"),
    ] {
        assert_eq!(A2aPeer::new(&spec(config)).err().unwrap().key, key);
    }
    let node = Node::start().await;
    let (bus, _runner) = bridge(json!({"url": node.url, "token": "token-of-nobody"})).await;
    assert_eq!(ask(&bus, "hello").await.unwrap_err().code, Code::AuthFailure);
}
