use super::*;

/// The answer as a client puts it together.
fn joined(frames: &[Value]) -> String {
    let mut text = String::new();
    for update in frames.iter().filter_map(|frame| frame.get("artifactUpdate")) {
        if update["append"] != true {
            text.clear();
        }
        text += update["artifact"]["parts"][0]["text"].as_str().unwrap();
    }
    text
}

fn last_state(frames: &[Value]) -> &str {
    state(&frames.last().unwrap()["statusUpdate"])
}

#[tokio::test]
async fn pieces_add_up_to_the_answer_once() {
    let node = Node::start().await;
    for (text, expected) in [("wait", "Hello!"), ("rethink", "Goodbye")] {
        let mut stream = node.wren().stream("SendStreamingMessage", say(text)).await;
        let task = stream.next().await.unwrap()["task"].take();
        let mut frames = vec![stream.next().await.unwrap()];
        assert_eq!((state(&task), &*joined(&frames)), ("WORKING", "Hel"));
        node.go.add_permits(1);
        frames.extend(stream.collect::<Vec<_>>().await);
        assert_eq!((&*joined(&frames), last_state(&frames)), (expected, "COMPLETED"));
        assert_eq!(frames[frames.len() - 2]["artifactUpdate"]["lastChunk"], true);
        assert_eq!(answer(&node.wren().on("GetTask", &task).await.unwrap())["text"], expected);
    }
}

#[tokio::test]
async fn task_outlives_its_stream_and_is_followed_on_any_node() {
    let journal = Journal::in_memory().await.unwrap();
    let (one, two) = (Node::on(&journal, true).await, Node::on(&journal, true).await);
    let mut first = one.wren().stream("SendStreamingMessage", say("wait")).await;
    let id = json!({"id": first.next().await.unwrap()["task"]["id"]});
    drop(first);
    let here = one.wren().stream("SubscribeToTask", id.clone()).await;
    let there = two.wren().stream("SubscribeToTask", id).await;
    one.go.add_permits(1);
    for stream in [here, there] {
        let frames: Vec<_> = stream.collect().await;
        assert_eq!(state(&frames[0]["task"]), "WORKING");
        assert_eq!((&*joined(&frames), last_state(&frames)), ("Hello!", "COMPLETED"));
    }
}

#[tokio::test]
async fn stream_ends_at_a_question_and_a_subscriber_waits_past_it() {
    let node = Node::start().await;
    let asked: Vec<_> =
        node.wren().stream("SendStreamingMessage", say("ask")).await.collect().await;
    assert_eq!(last_state(&asked), "INPUT_REQUIRED");
    let task = &asked[0]["task"];
    let stream = node.wren().stream("SubscribeToTask", json!({"id": task["id"]})).await;
    node.wren().follow_up(task, "this").await.unwrap();
    let frames: Vec<_> = stream.collect().await;
    assert_eq!((&*joined(&frames), last_state(&frames)), ("this", "COMPLETED"));
}

#[tokio::test]
async fn contract_streams_only_statuses_and_the_distillate() {
    let node = Node::start().await;
    let contract = Client(&node, WREN, "");
    node.go.add_permits(1);
    let frames: Vec<_> = contract.stream("SendStreamingMessage", say("wait")).await.collect().await;
    assert_eq!((frames.len(), state(&frames[0]["statusUpdate"])), (3, "WORKING"));
    assert_eq!((&*joined(&frames), last_state(&frames)), ("Hello!", "COMPLETED"));
    assert_eq!(frames[2]["statusUpdate"].get("final"), None);
    let id = json!({"id": frames[0]["statusUpdate"]["taskId"]});
    assert_eq!(contract.stream("SubscribeToTask", id).await.collect::<Vec<_>>().await, frames[1..]);
}

#[tokio::test]
async fn old_stream_names_its_frames_and_marks_the_last() {
    let node = Node::start().await;
    let stream = Client(&node, WREN, "").stream("message/stream", say("hello")).await;
    let frames: Vec<_> = stream.collect().await;
    let kinds: Vec<_> = frames.iter().map(|frame| &frame["kind"]).collect();
    assert_eq!(kinds, ["task", "artifact-update", "status-update"]);
    assert_eq!((&frames[2]["final"], state(&frames[2])), (&json!(true), "completed"));
}
