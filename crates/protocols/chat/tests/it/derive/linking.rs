use std::time::Duration;

use super::*;

fn ask() -> Value {
    asks("find", json!({}))
}

fn traced(trace: u8, mut request: Request) -> Request {
    request.envelope.traceparent = Some(format!("00-{trace:032x}-{:016x}-01", 1).into());
    request
}

#[tokio::test]
async fn next_turn_and_other_caller_are_new_runs() {
    let desk = Desk::new().await;
    let run = desk.chat(&[user("A")], &ask()).await;
    let mut history = vec![user("A"), ask(), result("1")];
    let mut strange = request(&history);
    strange.actor = Some("finch".into());
    assert_ne!(desk.send(strange, completion(&says("Hm"))).await.unwrap(), run);
    assert_ne!(desk.chat(&[user("B"), ask(), result("1")], &says("Hm")).await, run);
    assert_eq!(desk.chat(&history, &says("One")).await, run);
    history.extend([says("One"), user("And?")]);
    let next = desk.chat(&history, &says("No more")).await;
    assert_eq!(desk.run(&next).await.task.unwrap(), "And?");
    assert!(next != run && desk.tools(&next).await.is_empty());
}

#[tokio::test]
async fn trimmed_history_is_linked_only_without_doubt() {
    let desk = Desk::new().await;
    let run = desk.chat(&[user("A")], &ask()).await;
    assert_eq!(desk.chat(&[ask(), result("1")], &says("One")).await, run);
    let open = [desk.chat(&[user("A")], &ask()).await, desk.chat(&[user("B")], &ask()).await];
    assert!(!open.contains(&desk.chat(&[ask(), result("1")], &says("One")).await));
}

#[tokio::test]
async fn identical_runs_each_keep_one_story() {
    let desk = Desk::new().await;
    let runs = [desk.chat(&[user("A")], &ask()).await, desk.chat(&[user("A")], &ask()).await];
    assert_eq!([desk.find(json!({}), "x").await, desk.find(json!({}), "y").await], runs);
    for (run, found) in [(&runs[1], "y"), (&runs[0], "x")] {
        assert_eq!(desk.chat(&[user("A"), ask(), result(found)], &says(found)).await, *run);
        assert_eq!(desk.tools(run).await, [format!("shop.find {{}} -> {found}")]);
    }
}

#[tokio::test]
async fn replies_to_one_prompt_are_told_apart_by_their_calls() {
    let desk = Desk::new().await;
    let [mut spaced, mut two] = [ask(), ask()];
    spaced["tool_calls"][0]["function"]["arguments"] = "{ }".into();
    two["tool_calls"] = json!([ask()["tool_calls"][0], asks("other", json!({}))["tool_calls"][0]]);
    desk.chat(&[user("A")], &two).await;
    desk.chat(&[user("A")], &spaced).await;
    let run = desk.chat(&[user("A")], &ask()).await;
    assert_eq!(desk.chat(&[user("A"), ask(), result("1")], &says("One")).await, run);
}

#[tokio::test]
async fn sub_agent_joins_its_task_and_does_not_end_it() {
    let desk = Desk::new().await;
    let delegate = asks("Task", json!({"prompt": "Look around"}));
    let run = desk.chat(&[user("A")], &delegate).await;
    assert_eq!(desk.chat(&[user("Look around")], &ask()).await, run);
    assert_eq!(desk.chat(&[user("Look around"), ask(), result("1")], &says("Seen")).await, run);
    assert_eq!(desk.run(&run).await.run.status, RunStatus::Running);
    desk.chat(&[user("A"), delegate, result("Seen")], &says("Done")).await;
    let RunDetail { run, answer, .. } = desk.run(&run).await;
    assert_eq!((run.status, &*run.title, run.tool_calls), (RunStatus::Completed, "A", 2));
    assert_eq!(answer.unwrap(), "Done");
}

#[tokio::test]
async fn trace_is_split_into_tasks() {
    let desk = Desk::new().await;
    let say = async |trace, request, reply: Value| {
        desk.send(traced(trace, request), completion(&reply)).await.unwrap()
    };
    let title = || ModelCall::new(Api::Chat, json!({"messages": [user("Title?")]})).into();
    let run = say(1, request(&[user("A")]), ask()).await;
    let mut history = vec![user("A"), ask(), result("1")];
    assert_eq!(say(1, title(), says("A title")).await, run);
    assert_eq!(say(1, request(&history), says("One")).await, run);
    assert_eq!(say(1, title(), says("A title")).await, run);
    let first = desk.run(&run).await;
    assert_eq!((first.run.status, first.answer.unwrap()), (RunStatus::Completed, "One".into()));
    assert_eq!(first.events.iter().filter(|event| event.r#type.starts_with("run.")).count(), 2);

    history.extend([says("One"), user("B")]);
    let next = say(1, request(&history), ask()).await;
    history.extend([ask(), result("2")]);
    assert_eq!(say(2, request(&history), says("Two")).await, next);
    assert_eq!(desk.tools(&next).await, ["find {} -> 2"]);
    assert_eq!(desk.run(&next).await.run.title, "B");
}

#[tokio::test(start_paused = true)]
async fn drain_serves_open_conversations_but_does_not_wait_for_idle_ones() {
    let desk = Desk::new().await;
    let idle = desk.chat(&[user("B")], &ask()).await;
    let run = desk.chat(&[user("A")], &ask()).await;
    desk.bus.gate().drain();
    assert!(desk.send(request(&[user("C")]), completion(&ask())).await.is_err());
    assert_eq!(desk.chat(&[user("A"), ask(), result("1")], &says("One")).await, run);
    assert!(desk.bus.close(Duration::from_secs(10)).await);
    assert_eq!(desk.linker.open_runs(), std::slice::from_ref(&idle));
    desk.journal.abandon("shop", &desk.linker.open_runs()).await.unwrap();
    assert_eq!(desk.run(&idle).await.run.status, RunStatus::Cancelled);
    assert_eq!(desk.tools(&idle).await, ["find {} -> ?"]);
    tokio::time::sleep(Duration::from_secs(3602)).await;
    assert_eq!(desk.linker.open_runs(), []);
}
