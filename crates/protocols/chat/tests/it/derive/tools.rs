use pillion_journal::UnobservedKind;

use super::*;

#[tokio::test]
async fn repeated_history_and_ids_record_each_call_once() {
    let desk = Desk::new().await;
    let mut history = vec![user("<system-reminder>Be kind.</system-reminder>\nWait for job 7")];
    let poll = asks("poll", json!({"job": 7}));
    let run = desk.chat(&history, &poll).await;
    assert_eq!(desk.run(&run).await.run.awaited_tools, ["poll"]);
    for (state, reply) in [("busy", &poll), ("busy", &poll), ("done", &says("It is done."))] {
        history.extend([poll.clone(), result(state)]);
        let refused = desk.send(request(&history), Script(429, vec!["slow down".into()])).await;
        assert_eq!(refused.unwrap(), run);
        assert_eq!(desk.run(&run).await.run.status, RunStatus::Failed);
        assert_eq!(desk.chat(&history, reply).await, run);
    }
    let polls = ["busy", "busy", "done"].map(|state| format!(r#"poll {{"job":7}} -> {state}"#));
    assert_eq!(desk.tools(&run).await, polls);
    let RunDetail { run, task, answer, steps, .. } = desk.run(&run).await;
    assert_eq!((run.status, &*run.title), (RunStatus::Completed, "Wait for job 7"));
    assert_eq!((task.unwrap(), answer.unwrap()), (run.title, "It is done.".into()));
    assert_eq!((run.model_calls, run.total_tokens, run.cached_tokens), (7, Some(48), Some(16)));
    assert_eq!(steps[1].provenance, Provenance::Inferred);
}

#[tokio::test]
async fn call_that_crossed_the_bus_is_recorded_once() {
    for name in ["find", "shop__find", "mcp__shop__find"] {
        let desk = Desk::new().await;
        let ask = asks(name, json!({"order": "7", "note": null}));
        let run = desk.chat(&[user("Order 7?")], &ask).await;
        assert_eq!(desk.find(json!({"order": 7, "limit": 5}), "sent").await, run);
        let mut history = vec![user("Order 7?"), ask.clone(), result("sent")];
        desk.chat(&history, &ask).await;
        history.extend([ask, result("cached")]);
        desk.chat(&history, &says("Sent.")).await;
        let tools = desk.tools(&run).await;
        assert_eq!(tools[0], r#"shop.find {"order":7,"limit":5} -> sent"#);
        assert_eq!(tools[1..], [format!(r#"{name} {{"order":"7","note":null}} -> cached"#)]);
    }
}

#[tokio::test]
async fn program_takes_its_task_and_answer_from_the_main_conversation() {
    let desk = Arc::new(Desk::new().await);
    let inner = desk.clone();
    let program = move |call: Call| {
        let (desk, run) = (inner.clone(), call.info().run.clone());
        async move {
            let side =
                || Request::from(ModelCall::new(Api::Chat, json!({"messages": [user("Title?")]})));
            desk.send(side().run(run.clone()), completion(&says("A title"))).await?;
            let main = || request(&[user("Tidy up")]).run(run.clone());
            desk.send(main(), completion(&asks("exec", json!("rm -r x")))).await?;
            desk.send(main(), completion(&says("Tidied."))).await?;
            desk.send(side().run(run), completion(&says("A title"))).await.map(drop)
        }
    };
    let _served = desk.bus.serve(Target::agent("python").unwrap(), program).await.unwrap();
    let call = desk.bus.call("python", json!({"command": "python a.py"})).await.unwrap();
    let id = call.run().unwrap().clone();
    call.invoke().await.unwrap();
    let RunDetail { run, task, answer, unobserved, .. } = desk.run(&id).await;
    assert_eq!([run.title, task.unwrap(), answer.unwrap()], ["Tidy up", "Tidy up", "Tidied."]);
    assert_eq!(desk.tools(&id).await, [r#"exec "rm -r x" -> ?"#]);
    let kinds: Vec<_> = unobserved.iter().map(|part| part.kind).collect();
    assert_eq!(kinds, [UnobservedKind::InnerCalls, UnobservedKind::ToolResult]);
}

#[tokio::test]
async fn responses_with_the_history_at_the_provider() {
    let desk = Desk::new().await;
    let output = json!([
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "q"}},
        {"type": "function_call", "call_id": "c", "name": "add", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "d", "name": "patch", "input": "+x"},
    ]);
    let ask = |id: &str| {
        desk.exchange(Api::Responses, json!({"input": "Go"}), json!({"id": id, "output": output}))
    };
    let (other, run) = (ask("resp_1").await, ask("resp_2").await);
    let input = json!([
        {"type": "function_call_output", "call_id": "c", "output": "3"},
        {"type": "custom_tool_call_output", "call_id": "d", "output": "ok"},
    ]);
    let next = json!({"previous_response_id": "resp_2", "input": input});
    let done = json!({"output": [{"type": "message", "content": [{"text": "Done"}]}]});
    assert_eq!(desk.exchange(Api::Responses, next, done).await, run);
    let search = r#"web_search {"query":"q"} -> ?"#;
    assert_eq!(desk.tools(&run).await, [search, "add {} -> 3", r#"patch "+x" -> ok"#]);
    assert_eq!(desk.tools(&other).await, [search]);
    let RunDetail { run, task, .. } = desk.run(&run).await;
    assert_eq!((run.total_tokens, task.as_deref()), (None, Some("Go")));
}

#[tokio::test]
async fn call_that_its_own_reply_answers_is_the_providers() {
    let desk = Desk::new().await;
    let shell = json!({"type": "shell_call", "id": "s", "call_id": "c", "action": {"run": "ls"}});
    let listed = json!({"type": "shell_call_output", "call_id": "c", "output": "a.txt"});
    let add = json!({"type": "function_call", "call_id": "d", "name": "add", "arguments": "{}"});
    let first = json!({"input": [user("Go")]});
    let run = desk.exchange(Api::Responses, first, json!({"output": [shell, listed, add]})).await;
    assert_eq!(desk.run(&run).await.run.awaited_tools, ["add"]);
    let sum = json!({"type": "function_call_output", "call_id": "d", "output": "3"});
    let next = json!({"input": [user("Go"), shell, listed, add, sum]});
    let done = json!({"output": [shell, listed, {"type": "message", "content": [{"text": "3"}]}]});
    assert_eq!(desk.exchange(Api::Responses, next, done).await, run);
    assert_eq!(desk.run(&run).await.run.status, RunStatus::Completed);
    let ls = r#"shell {"run":"ls"} -> a.txt"#;
    assert_eq!(desk.tools(&run).await, [ls, "add {} -> 3", ls]);
}

#[tokio::test]
async fn anthropic_says_which_tools_failed() {
    let desk = Desk::new().await;
    let uses = json!([
        {"type": "tool_use", "id": "a", "name": "read", "input": {"n": 1}},
        {"type": "tool_use", "id": "a", "name": "read", "input": {"n": 2}},
    ]);
    let first = json!({"messages": [user("Read")]});
    let run = desk.exchange(Api::Messages, first, json!({"content": uses})).await;
    let results = json!([
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "one"}]},
        {"type": "tool_result", "tool_use_id": "a", "content": "no such file", "is_error": true},
    ]);
    let history = json!([user("Read"), {"role": "assistant", "content": uses}, {"role": "user", "content": results}]);
    desk.exchange(Api::Messages, json!({"messages": history}), json!({"content": []})).await;
    let tools = [r#"read {"n":1} -> one"#, r#"read {"n":2} -> failed: no such file"#];
    assert_eq!(desk.tools(&run).await, tools);
}
