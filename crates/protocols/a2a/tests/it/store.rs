use pillion_journal::{RunStatus, Scope};

use super::*;

/// Two nodes on one journal.
async fn fleet() -> (Journal, Node, Node) {
    let journal = Journal::in_memory().await.unwrap();
    let (one, two) = (Node::on(&journal, true).await, Node::on(&journal, true).await);
    (journal, one, two)
}

fn timeless(mut task: Value) -> Value {
    task["status"]["timestamp"].take();
    task
}

/// Every page of a list, as the tasks' ids.
async fn pages(client: Client<'_>, mut params: Value) -> Vec<Vec<Value>> {
    let mut pages = Vec::new();
    while params["pageToken"] != "" {
        let mut page = client.call("ListTasks", params.clone()).await.unwrap();
        pages.push(page["tasks"].as_array().unwrap().iter().map(|it| it["id"].clone()).collect());
        params["pageToken"] = page["nextPageToken"].take();
    }
    pages
}

#[tokio::test]
async fn another_node_reads_the_same_task_from_the_record() {
    let (journal, one, two) = fleet().await;
    let rich = r#"{"text": "a", "artifacts": [{"name": "n", "parts": [{"data": {"b": 1}}]}]}"#;
    for text in ["hello", "ask", "fail", "refuse", "show", rich] {
        let task = one.wren().send(text).await;
        assert_eq!(
            timeless(two.wren().on("GetTask", &task).await.unwrap()),
            timeless(task.clone())
        );
        let run = journal.run(None, task["id"].as_str().unwrap(), &Scope::All).await.unwrap();
        assert_eq!(run.unwrap().task.unwrap(), text);
    }
}

#[tokio::test]
async fn follow_up_goes_to_any_node_and_brings_the_history() {
    let (_journal, one, two) = fleet().await;
    let task = one.wren().send("ask").await;
    assert_eq!(state(&task), "INPUT_REQUIRED");
    let done = two.wren().follow_up(&task, "show").await.unwrap();
    let history = json!([{"role": "user", "text": "ask"}, {"role": "agent", "text": "Which one?"}]);
    assert_eq!(answer(&done)["data"]["asked"], json!({"text": "show", "history": history}));
    let session = format!("wren:{}", task["contextId"].as_str().unwrap());
    assert_eq!(answer(&done)["data"]["session"], session);
    assert_eq!((&done["id"], done["history"].as_array().unwrap().len()), (&task["id"], 3));

    assert_eq!(timeless(one.wren().on("GetTask", &task).await.unwrap()), timeless(done));
    assert_eq!(one.wren().follow_up(&task, "again").await, Err(-32004));
}

#[tokio::test]
async fn of_two_follow_ups_at_once_only_one_runs() {
    let (_journal, one, two) = fleet().await;
    let task = one.wren().send("ask").await;
    let both = tokio::join!(one.wren().follow_up(&task, "a"), two.wren().follow_up(&task, "b"));
    assert!(matches!(both, (Ok(_), Err(-32004)) | (Err(-32004), Ok(_))), "{both:?}");
}

#[tokio::test]
async fn cancelling_ends_a_working_task_and_a_waiting_one() {
    let (journal, one, two) = fleet().await;
    let (working, waiting) = (one.wren().begin("wait").await, one.wren().send("ask").await);
    assert_eq!(state(&two.wren().on("GetTask", &working).await.unwrap()), "WORKING");
    assert_eq!(one.wren().follow_up(&working, "more").await, Err(-32004));
    for (task, by, seen_by) in [(&working, &one, &two), (&waiting, &two, &one)] {
        assert_eq!(state(&by.wren().on("CancelTask", task).await.unwrap()), "CANCELED");
        assert_eq!(state(&seen_by.wren().on("GetTask", task).await.unwrap()), "CANCELED");
    }
    let run = journal.run(None, working["id"].as_str().unwrap(), &Scope::All).await.unwrap();
    assert_eq!(run.unwrap().run.status, RunStatus::Cancelled);
}

#[tokio::test]
async fn pause_holds_a_task_and_a_drain_refuses_one() {
    let node = Node::start().await;
    let waiting = node.wren().send("ask").await;
    node.bus.gate().pause();
    let (kept, dropped) = (node.wren().begin("hello").await, node.wren().begin("hello").await);
    let working = pages(node.wren(), json!({"status": "TASK_STATE_WORKING"})).await;
    assert_eq!(working, [[dropped["id"].clone(), kept["id"].clone()]]);
    assert_eq!(state(&node.wren().on("CancelTask", &dropped).await.unwrap()), "CANCELED");
    node.bus.gate().drain();
    node.bus.gate().drained().await;
    assert_eq!(node.wren().call("SendMessage", say("hello")).await, Err(-32603));
    assert_eq!(node.wren().follow_up(&waiting, "hello").await, Err(-32603));
    assert_eq!(state(&node.wren().on("GetTask", &waiting).await.unwrap()), "INPUT_REQUIRED");
    assert_eq!(state(&node.wren().on("GetTask", &kept).await.unwrap()), "COMPLETED");
}

#[tokio::test]
async fn only_an_operator_sees_the_tasks_of_others() {
    for record in [true, false] {
        let node = Node::on(&Journal::in_memory().await.unwrap(), record).await;
        let (walt, operator) = (Client(&node, WALT, "1.0"), Client(&node, OPERATOR, "1.0"));
        let task = node.wren().send("ask").await;
        for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
            assert_eq!(walt.on(method, &task).await, Err(-32001));
        }
        assert_eq!(walt.follow_up(&task, "mine").await, Err(-32001));
        assert_eq!(pages(walt, json!({})).await, [[] as [Value; 0]]);
        assert_eq!(state(&operator.follow_up(&task, "this").await.unwrap()), "COMPLETED");
        for client in [operator, node.wren()] {
            assert_eq!(pages(client, json!({})).await, [[task["id"].clone()]]);
        }
    }
}

#[tokio::test]
async fn callers_who_choose_the_same_context_share_no_session() {
    let node = Node::start().await;
    let mut params = say("show");
    params["message"]["contextId"] = "1".into();
    for (token, session) in [(WREN, "wren:1"), (WALT, "walt:1")] {
        let reply = Client(&node, token, "1.0").call("SendMessage", params.clone()).await.unwrap();
        assert_eq!(answer(&reply["task"])["data"]["session"], session);
        assert_eq!(reply["task"]["contextId"], "1");
    }
}

#[tokio::test]
async fn knowing_another_callers_context_does_not_lead_to_their_session() {
    let node = Node::start().await;
    let session = async |token, context: &Value| {
        let mut params = say("show");
        params["message"]["contextId"] = context.clone();
        let reply = Client(&node, token, "1.0").call("SendMessage", params).await.unwrap();
        answer(&reply["task"])["data"]["session"].as_str().unwrap().to_owned()
    };
    let made = node.wren().send("hello").await["contextId"].take();
    let uuid = json!("7c1e5d0a-3b7e-4c56-9a51-2f0d8e6b4a13");
    for context in [&made, &uuid] {
        assert_eq!(session(WREN, context).await, session(WREN, context).await);
        assert_ne!(session(WREN, context).await, session(WALT, context).await);
    }
    assert!(pillion_wire::Uuid::try_parse(&session(WREN, &uuid).await).is_ok());
}

#[tokio::test]
async fn an_erased_task_is_gone_from_memory_too() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path().join("journal.db")).await.unwrap();
    let node = Node::on(&journal, true).await;
    for text in ["hello", "ask"] {
        let task = node.wren().send(text).await;
        assert_eq!(node.wren().on("GetTask", &task).await.unwrap(), task);
        journal.erase("shop", task["id"].as_str(), &Scope::All).await.unwrap();
        assert_eq!(node.wren().on("GetTask", &task).await, Err(-32001));
    }
}

#[tokio::test]
async fn tasks_that_nobody_waits_for_cannot_fill_the_memory_or_keep_another_caller_out() {
    let node = Node::on(&Journal::in_memory().await.unwrap(), false).await;
    let (client, mut params) = (Client(&node, WREN, ""), say(&"x".repeat(7 << 20)));
    params["configuration"] = json!({"returnImmediately": true});
    node.bus.gate().pause();
    for _ in 0..14 {
        client.call("SendMessage", params.clone()).await.unwrap();
    }
    assert_eq!(client.call("SendMessage", params.clone()).await, Err(-32603));
    Client(&node, WALT, "").call("SendMessage", params.clone()).await.unwrap();
    node.bus.gate().cancel_all("");
    until(async || client.call("SendMessage", params.clone()).await.is_ok()).await;
}

#[tokio::test]
async fn list_has_each_task_once_in_the_order_of_its_last_change() {
    for record in [true, false] {
        let node = Node::on(&Journal::in_memory().await.unwrap(), record).await;
        let (wren, mut tasks) = (node.wren(), Vec::new());
        for text in ["ask", "one", "fail", "two", "three"] {
            tasks.push(wren.send(text).await);
        }
        wren.follow_up(&tasks[0], "this").await.unwrap();
        node.bus.invoke("desk", json!({"text": "no task"})).await.unwrap();
        let ids =
            |places: &[usize]| Vec::from_iter(places.iter().map(|&at| tasks[at]["id"].clone()));
        let mut found = pages(wren, json!({"pageSize": 2})).await;
        found.retain(|page| !page.is_empty());
        assert_eq!(found, [ids(&[0, 4]), ids(&[3, 2]), ids(&[1])]);
        assert_eq!(pages(wren, json!({"status": "TASK_STATE_FAILED"})).await, [ids(&[2])]);
        assert_eq!(pages(wren, json!({"contextId": tasks[3]["contextId"]})).await, [ids(&[3])]);

        let page = wren.call("ListTasks", json!({"pageSize": 1})).await.unwrap();
        assert_eq!((&page["totalSize"], page["tasks"][0].get("artifacts")), (&json!(5), None));
        let page = wren.call("ListTasks", json!({"includeArtifacts": true})).await.unwrap();
        assert_eq!(answer(&page["tasks"][0])["text"], "this");
    }
}

#[tokio::test]
async fn caller_gets_a_secret_that_the_record_does_not() {
    let (_journal, one, two) = fleet().await;
    let text = format!("use sk-{}", "a1B2".repeat(10));
    let task = one.wren().send(&text).await;
    assert_eq!(answer(&one.wren().on("GetTask", &task).await.unwrap())["text"], text);
    assert!(!two.wren().on("GetTask", &task).await.unwrap().to_string().contains("a1B2a1B2"));
}

#[tokio::test]
async fn list_goes_on_past_the_stretch_that_one_request_reads() {
    let node = Node::start().await;
    let old = node.wren().send("old").await;
    for _ in 0..5100 {
        node.bus.invoke("desk", json!({"text": "no task"})).await.unwrap();
    }
    let new = node.wren().send("new").await;
    let found = pages(Client(&node, OPERATOR, "1.0"), json!({})).await;
    assert_eq!(found, [[new["id"].clone()], [old["id"].clone()]]);
}

#[tokio::test]
async fn later_pages_read_only_their_own_stretch_and_keep_the_total() {
    let node = Node::start().await;
    let (wren, mut ids) = (node.wren(), Vec::new());
    let first = wren.send("ask").await;
    for _ in 0..420 {
        ids.insert(0, wren.send("hello").await["id"].take());
    }
    ids.insert(0, wren.follow_up(&first, "this").await.unwrap()["id"].take());
    let (mut params, mut listed) = (json!({"pageSize": 100}), Vec::new());
    while params["pageToken"] != "" {
        let mut page = wren.call("ListTasks", params.clone()).await.unwrap();
        assert_eq!(page["totalSize"], 421);
        listed.extend(page["tasks"].as_array().unwrap().iter().map(|it| it["id"].clone()));
        params["pageToken"] = page["nextPageToken"].take();
    }
    assert_eq!(listed, ids);
}

#[tokio::test]
async fn memory_forgets_old_tasks_but_not_for_them_a_waiting_one() {
    let node = Node::on(&Journal::in_memory().await.unwrap(), false).await;
    let (waiting, old) = (node.wren().send("ask").await, node.wren().send("old").await);
    for _ in 0..5 {
        node.wren().send(&"x".repeat(4 << 20)).await;
    }
    assert_eq!(node.wren().on("GetTask", &old).await, Err(-32001));
    assert_eq!(state(&node.wren().follow_up(&waiting, "this").await.unwrap()), "COMPLETED");
}
