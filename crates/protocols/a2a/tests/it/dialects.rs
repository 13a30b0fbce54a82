use super::*;

#[tokio::test]
async fn each_dialect_sees_the_same_task_in_its_own_spelling() {
    let node = Node::start().await;
    let (old, contract) = (Client(&node, WREN, ""), Client(&node, WREN, ""));
    let parts = json!([{"kind": "text", "text": "hello"}]);
    let message = json!({"kind": "message", "messageId": "m1", "role": "user", "parts": parts});
    let task = old.call("message/send", json!({"message": message})).await.unwrap();
    assert_eq!((&task["kind"], state(&task)), (&json!("task"), "completed"));
    assert_eq!(task["artifacts"][0]["parts"], parts);
    assert_eq!(task["history"][0]["role"], "user");
    assert_eq!(old.on("tasks/get", &task).await.unwrap(), task);

    let official = node.wren().on("GetTask", &task).await.unwrap();
    assert_eq!((state(&official), answer(&official)), ("COMPLETED", &json!({"text": "hello"})));
    assert_eq!(official["history"][0]["messageId"], "m1");

    let plain = contract.on("a2a.GetTask", &task).await.unwrap();
    let id = task["id"].as_str().unwrap();
    let distillate =
        json!([{"artifactId": format!("{id}.distillate"), "parts": [{"text": "hello"}]}]);
    assert_eq!((&plain["artifacts"], plain.get("history")), (&distillate, None));
    assert_eq!(plain["contextId"], format!("ctx-{id}"));

    assert_eq!(contract.on("CancelTask", &task).await, Ok(plain));
    assert_eq!(node.wren().on("CancelTask", &task).await, Err(-32002));
    assert_eq!(node.wren().on("SubscribeToTask", &task).await, Err(-32004));
}

#[tokio::test]
async fn how_a_call_ends_decides_the_state() {
    let node = Node::start().await;
    for (text, expected, why) in [("fail", "FAILED", "it broke"), ("refuse", "REJECTED", "no")] {
        let task = Client(&node, WREN, "").send(text).await;
        assert_eq!((state(&task), task.get("artifacts")), (expected, None));
        assert_eq!(task["status"]["message"]["parts"][0]["text"], why);
    }
    let direct = r#"{"text": "Hi", "direct": true}"#;
    let reply = node.wren().call("SendMessage", say(direct)).await.unwrap();
    assert_eq!(reply["message"]["parts"], json!([{"text": "Hi"}]));
    assert_eq!(answer(&Client(&node, WREN, "").send(direct).await)["text"], "Hi");
}

#[tokio::test]
async fn files_and_data_go_both_ways() {
    let node = Node::start().await;
    let parts = json!([
        {"text": "show"},
        {"data": {"n": 1}},
        {"raw": "bm90ZXM=", "mediaType": "text/plain"},
        {"url": "https://shop.example/a.png", "mediaType": "image/png"},
    ]);
    let mut params = say("");
    params["message"]["parts"] = parts.clone();
    let task = node.wren().call("SendMessage", params).await.unwrap()["task"].take();
    assert_eq!(
        answer(&task)["data"]["asked"],
        json!({"text": "show\n{\"n\":1}\nnotes", "parts": parts})
    );

    let file = json!({"raw": "AAE=", "filename": "a.bin", "mediaType": "application/x-bin"});
    let task = node.wren().send(&json!({"artifacts": [{"parts": [file]}]}).to_string()).await;
    assert_eq!(answer(&task), &file);
    let old = Client(&node, WREN, "0.3").on("tasks/get", &task).await.unwrap();
    let spelt = json!({"bytes": "AAE=", "name": "a.bin", "mimeType": "application/x-bin"});
    assert_eq!(answer(&old), &json!({"kind": "file", "file": spelt}));
}

#[tokio::test]
async fn bad_requests_get_their_codes() {
    let node = Node::start().await;
    let with = |key: &str, value: Value| {
        let mut params = say("hello");
        params["message"][key] = value;
        params
    };
    let pdf = json!([{"raw": "AAE=", "mediaType": "application/pdf"}]);
    let cases = [
        ("1.0", "SendMessage", json!({}), -32602),
        ("1.0", "SendMessage", with("messageId", json!("")), -32602),
        ("1.0", "SendMessage", with("role", json!("ROLE_AGENT")), -32602),
        ("1.0", "SendMessage", with("parts", json!([{}])), -32602),
        ("1.0", "SendMessage", with("parts", json!([{"raw": "?"}])), -32602),
        ("1.0", "SendMessage", with("contextId", json!("c".repeat(300))), -32602),
        ("1.0", "SendMessage", with("parts", pdf.clone()), -32005),
        ("1.0", "SendMessage", with("taskId", json!("none")), -32001),
        ("1.0", "GetTask", json!({"id": "none", "historyLength": -1}), -32602),
        ("1.0", "ListTasks", json!({"pageSize": 0}), -32602),
        ("1.0", "ListTasks", json!({"pageToken": "x"}), -32602),
        ("1.0", "a2a.GetTask", json!({}), -32601),
        ("1.0", "CreateTaskPushNotificationConfig", json!({}), -32003),
        ("1.0", "GetExtendedAgentCard", json!({}), -32004),
        ("2.0", "SendMessage", say("hello"), -32009),
        ("", "SendMessage", with("parts", pdf), -32602),
        ("", "SendMessage", say(" "), -32602),
        ("", "GetTaskPushNotificationConfig", json!({}), -32601),
        ("", "SubscribeToTask", json!({"id": "none"}), -32001),
    ];
    for (version, method, params, code) in cases {
        let reply = Client(&node, WREN, version).call(method, params.clone()).await;
        assert_eq!(reply, Err(code), "{version} {method} {params}");
    }
    let post = |kind| node.http(Method::POST, "/a2a/").header("content-type", kind).body("{");
    assert_eq!(post("application/json").send().await.unwrap().status(), 401);
    for (kind, code) in [("application/json", -32700), ("text/plain", -32005)] {
        let reply: Value = post(kind).bearer_auth(WREN).send().await.unwrap().json().await.unwrap();
        assert_eq!(reply["error"]["code"], code);
    }
    assert_eq!(state(&node.wren().send("hello").await), "COMPLETED");
}
