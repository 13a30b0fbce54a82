use super::*;

const CARD: &str = "/.well-known/agent-card.json";

async fn card(request: RequestBuilder) -> Value {
    request.send().await.unwrap().json().await.unwrap()
}

#[tokio::test]
async fn card_follows_the_targets() {
    let node = Node::start().await;
    let get = || node.http(Method::GET, CARD).bearer_auth(WREN);
    let tag = get().send().await.unwrap().headers()["etag"].clone();
    assert_eq!(get().header("if-none-match", &tag).send().await.unwrap().status(), 304);

    let nothing = |_| async { Ok(()) };
    let _tool = node.bus.serve(Target::tool("fs.read").unwrap(), nothing).await.unwrap();
    let _model = node.bus.serve(Target::model("gpt").unwrap(), nothing).await.unwrap();
    let card = card(get().header("if-none-match", &tag)).await;
    let skills: Vec<_> = card["skills"].as_array().unwrap().iter().map(|it| &it["id"]).collect();
    assert_eq!(skills, ["desk", "fs.read"]);
    assert_eq!(card["description"], "Helps.");
    assert_eq!(card["supportedInterfaces"][0]["url"], format!("{}/a2a", node.url));
}

#[tokio::test]
async fn a_stranger_is_shown_the_agent_and_only_the_skills_that_are_published() {
    for (settings, shown) in [(json!({}), 1), (json!({"skills": ["fs.*"]}), 2)] {
        let node = Node::with(&Journal::in_memory().await.unwrap(), true, settings).await;
        let _tool = node.bus.serve(Target::tool("fs.read").unwrap(), |_| async { Ok(()) }).await;
        let get = || node.http(Method::GET, CARD);
        for request in [get(), get().bearer_auth("a-guess")] {
            assert_eq!(card(request).await["skills"].as_array().unwrap().len(), shown);
        }
        let known = get().bearer_auth(WREN).send().await.unwrap();
        assert_eq!(known.headers()["cache-control"], "private, max-age=60");
    }
}

#[tokio::test]
async fn url_is_the_one_in_front_of_a_proxy() {
    let node = Node::start().await;
    let get = || node.http(Method::GET, CARD).header("x-forwarded-prefix", "/desk/");
    let usual = get().header("x-forwarded-proto", "https");
    let usual = usual.header("x-forwarded-host", "agents.example, inner.example");
    let standard = get().header("forwarded", r#"for=a;Host="agents.example";proto=https, for=b"#);
    for request in [usual, standard] {
        let card = card(request).await;
        assert_eq!(card["supportedInterfaces"][0]["url"], "https://agents.example/desk/a2a");
    }
}

#[tokio::test]
async fn settings_narrow_the_card_and_what_is_served() {
    let settings = json!({"url": "https://a.example/x", "skills": ["fs.*"], "without_0_3": true});
    let node = Node::with(&Journal::in_memory().await.unwrap(), true, settings).await;
    let _tool = node.bus.serve(Target::tool("db.drop").unwrap(), |_| async { Ok(()) }).await;
    let card = card(node.http(Method::GET, CARD)).await;
    let only = json!({"url": "https://a.example/x", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    assert_eq!((&card["supportedInterfaces"], card.get("url")), (&json!([only]), None));
    assert_eq!(card["skills"].as_array().unwrap().len(), 1);
    assert_eq!(Client(&node, WREN, "").call("message/send", say("hello")).await, Err(-32009));
}
