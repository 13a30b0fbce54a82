//! The HTTP routes, as a client with each role meets them.

use pillion_edge::auth::{Auth, StaticTokens};
use pillion_edge::client::{for_url, parse_url};
use pillion_edge::server::{Routes, Server, Serving};
use serde_json::{Value, json};

use crate::rig::{Rig, propose, within};

struct Door {
    base: String,
    _serving: Serving,
}

impl Door {
    async fn open() -> Self {
        let rig = Rig::new().await;
        rig.report([propose("ext/a", "Lint needs node 20"), propose("b", "Use biome")]).await;
        rig.report([within("lab", propose("secret", "Lint the lab"))]).await;
        let tokens = ["reader", "writer", "operator", "admin"];
        let tokens = tokens.map(|role| format!("token-of-the-{role}:{role}-ann:{role}:shop"));
        let tokens = StaticTokens::parse(&tokens.join(";")).unwrap();
        let auth = Auth::new("shop", tokens, rig.0.journal().clone()).await.unwrap();
        let server = Server::bind(([127, 0, 0, 1], 0).into(), auth, None).unwrap();
        let mut routes = Routes::default();
        rig.0.mount(&mut routes);
        let base = format!("http://{}/v1/observations/", server.address());
        Self { base, _serving: server.serve(routes) }
    }

    /// Sends a request such as `GET knowledge`.
    async fn send(&self, role: &str, line: &str, body: Value) -> (u16, Value) {
        let (method, path) = line.split_once(' ').unwrap();
        let url = parse_url(&format!("{}{path}", self.base)).unwrap();
        let request = for_url(&url).unwrap().request(method.parse().unwrap(), url);
        let request = if body.is_null() { request } else { request.json(&body) };
        let reply = request.bearer_auth(format!("token-of-the-{role}")).send().await.unwrap();
        (reply.status().as_u16(), reply.json().await.unwrap())
    }

    async fn get(&self, path: &str) -> Value {
        let (status, body) = self.send("writer", &format!("GET {path}"), Value::Null).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }
}

#[tokio::test]
async fn a_reader_gets_hints_with_nulls_for_what_it_lacks() {
    let door = Door::open().await;
    let request = json!({
        "project": "shop", "task": "t", "tool": "lint", "tool_result": "node is too old",
        "query": null, "entities": null, "actor": {"id": "bot", "type": "agent"},
        "trigger": "tool.failed", "activation_id": "u1",
    });
    let (status, reply) = door.send("reader", "POST hints", request).await;
    assert_eq!((status, &reply["activation_id"], &reply["count"]), (200, &json!("u1"), &json!(1)));
    assert_eq!(reply["context_block"]["items"], reply["hints"]);
    let hint = &reply["hints"][0];
    assert_eq!(
        (&hint["knowledge_id"], &hint["offer_event_id"]),
        (&json!("ext/a"), &hint["hint_id"])
    );
    assert_eq!(hint["history"][0]["type"], "knowledge.proposed");

    let chain = door.get("knowledge/chain?project=shop&knowledge_id=ext/a").await;
    assert_eq!(chain["chain"][1]["type"], "recalled");
    assert_eq!(chain["chain"][1]["details"]["activation_id"], "u1");
    let item = &door.get("knowledge/resolve?knowledge_id=ext/a").await["knowledge"][0];
    assert_eq!((&item["hint_offers"], &item["scope_kind"]), (&json!(1), &json!("project")));
    assert_eq!(item.get("scope_id"), None);
}

#[tokio::test]
async fn the_token_decides_who_curated() {
    let door = Door::open().await;
    let body = json!({"knowledge_id": "b", "project": "shop", "actor": {"id": "the boss"}});
    let (status, event) = door.send("operator", "POST knowledge/invalidate", body.clone()).await;
    assert_eq!((status, &event["context"]["actor"]["id"]), (201, &json!("operator-ann")));
    assert_eq!(event["source"]["id"], "temporality-manual");
    assert_eq!(door.send("operator", "POST knowledge/challenge", body).await.0, 409);

    let page = door.get("knowledge?project=shop&state=alive&q=NODE+ext").await;
    assert_eq!((&page["total"], &page["next_cursor"]), (&json!(1), &json!("")));
    let facets = json!({"states": {"invalidated": 1, "proposed": 1}, "scopes": {"project": 1}});
    assert_eq!(door.get("knowledge?project=shop&state=alive").await["facets"], facets);
}

#[tokio::test]
async fn vectors_stay_within_the_token_s_projects() {
    let door = Door::open().await;
    let vectors = json!({"model": "m", "items": {"b": [1, 0], "secret": [1, 0]}});
    let (_, stored) = door.send("writer", "PUT knowledge/embeddings", vectors).await;
    assert_eq!(stored, json!({"stored": 1, "model": "m", "dim": 2}));
    let gaps = json!([{"knowledge_id": "ext/a", "text": "Lint needs node 20"}]);
    assert_eq!(door.get("knowledge/embeddings/missing?model=m").await["gaps"], gaps);
    assert_eq!(door.get("knowledge/embeddings/neighbors?id=secret").await["neighbors"], json!([]));
}

#[tokio::test]
async fn each_refusal_has_its_status() {
    let door = Door::open().await;
    for (path, status) in [
        ("", 400),
        ("?project=lab", 403),
        ("?project=shop&knowledge_id=secret", 404),
        ("?project=shop&limit=0", 400),
        ("?project=shop&state=sure", 400),
        ("?project=shop&as_of=yesterday", 400),
        ("?project=shop&cursor=x", 400),
        ("/resolve?knowledge_id=secret", 404),
        ("/chain?project=lab&knowledge_id=secret", 403),
        ("/diff?project=shop&from=2026-01-02T00:00:00Z&to=2026-01-01T00:00:00Z", 400),
        ("/embeddings/neighbors", 422),
        ("/embeddings/neighbors?id=b&min_score=2", 400),
        ("/embeddings/missing?model=m", 403),
    ] {
        let (got, body) = door.send("reader", &format!("GET knowledge{path}"), Value::Null).await;
        assert_eq!((got, body["error"].is_string()), (status, true), "{path}: {body}");
    }
    let of = |id| json!({"knowledge_id": id, "project": "shop", "actor": {"id": "x"}});
    for (role, line, body, status) in [
        ("stranger", "POST hints", json!({"project": "shop", "query": "lint"}), 401),
        ("reader", "POST hints", json!({"project": "lab", "query": "lint"}), 403),
        ("reader", "POST hints", json!({"project": "shop", "querry": "lint"}), 400),
        ("reader", "POST hints", json!({"project": "shop", "query": "lint", "limit": -1}), 422),
        ("writer", "PUT knowledge/embeddings", json!({"model": "m", "items": {"b": []}}), 422),
        ("writer", "POST knowledge/challenge", of("b"), 403),
        ("operator", "POST knowledge/challenge", of("secret"), 404),
        (
            "operator",
            "POST knowledge/challenge",
            json!({"knowledge_id": "b", "project": "shop"}),
            422,
        ),
        ("operator", "POST knowledge/promote", of("b"), 422),
        ("operator", "POST knowledge/relations/dismiss", of("b"), 422),
        ("admin", "POST knowledge/rebuild", json!({}), 403),
    ] {
        let (got, reply) = door.send(role, line, body).await;
        assert_eq!((got, reply["error"].is_string()), (status, true), "{line}: {reply}");
    }
}
