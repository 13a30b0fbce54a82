use futures_util::StreamExt;
use http::Method;
use pillion_wire::Code;
use serde_json::{Value, json};

use crate::{ADMIN, LAB, Node, WRITER, answer, envelopes};

async fn create(node: &Node, by: &str, role: &str, project: &str) -> (u16, Value) {
    let new = json!({"subject": "ci", "role": role, "projects": [project]});
    answer(node.post("/v1/tokens", by).json(&new)).await
}

async fn revoke(node: &Node, by: &str, made: &Value) -> u16 {
    let path = format!("/v1/tokens/{}", made["id"].as_str().unwrap());
    answer(node.request(Method::DELETE, &path, by)).await.0
}

#[tokio::test]
async fn token_works_at_once_and_revoking_ends_its_followers() {
    let node = Node::start().await;
    let (status, made) = create(&node, ADMIN, "writer", "shop").await;
    assert_eq!(status, 201);
    let token = made["token"].as_str().unwrap();
    let mut events = envelopes(node.get("/v1/events/*", token).send().await.unwrap());
    let (_, listed) = answer(node.get("/v1/tokens", ADMIN)).await;
    assert_eq!(listed["tokens"][0]["id"], made["id"]);
    assert!(!listed.to_string().contains(token));

    assert_eq!(revoke(&node, ADMIN, &made).await, 204);
    assert_eq!(answer(node.post("/v1/agents/echo/invoke", token)).await.0, 401);
    assert_eq!(events.next().await.unwrap().error().unwrap().code, Code::AuthFailure);
}

#[tokio::test]
async fn nobody_grants_or_sees_more_than_they_have() {
    let node = Node::start().await;
    for (by, role, project, expected) in [
        (WRITER, "reader", "shop", 403),
        (LAB, "reader", "*", 403),
        (LAB, "reader", "lab,shop", 403),
        (ADMIN, "boss", "shop", 400),
        (ADMIN, "reader", " ", 400),
        (LAB, "admin", "lab", 201),
    ] {
        assert_eq!(create(&node, by, role, project).await.0, expected, "{role} of {project}");
    }
    let (_, wide) = create(&node, ADMIN, "reader", "*").await;
    assert_eq!(revoke(&node, LAB, &wide).await, 404);
    assert_eq!(answer(node.get("/v1/tokens", LAB)).await.1["tokens"].as_array().unwrap().len(), 1);
}
