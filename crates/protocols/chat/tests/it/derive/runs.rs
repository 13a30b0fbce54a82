use pillion_journal::{Event, RunQuery, Source};

use super::*;

fn report(run: &RunId, kind: &str, data: Value) -> Event {
    let source = Source { id: "bot".into(), integration: "py".into(), ..Source::default() };
    let mut event = Event::new(source, kind);
    (event.context.project, event.context.run) = ("shop".into(), run.to_string());
    Event { data: serde_json::value::to_raw_value(&data).ok(), ..event }
}

#[tokio::test]
async fn call_that_is_recorded_and_reported_counts_once() {
    let desk = Desk::new().await;
    let ask = asks("find", json!({"order": 7}));
    let run = desk.chat(&[user("Order 7?")], &ask).await;
    let tool = |name: &str, order: u8| {
        report(&run, "tool.started", json!({"tool": name, "arguments": {"order": order}}))
    };
    let mut events = vec![tool("find", 8), tool("find", 7), tool("log", 7)];
    events.push(report(&run, "model.started", json!({"model": "gpt"})));
    desk.chat(&[user("Order 7?"), ask, result("sent")], &says("Sent.")).await;
    events.push(report(&run, "model.completed", json!({"model": "gpt", "total_tokens": 12})));
    desk.journal.ingest(events, &Scope::All).await.unwrap();

    let RunDetail { run, steps, .. } = desk.run(&run).await;
    assert_eq!((run.model_calls, run.tool_calls, run.total_tokens), (2, 3, Some(24)));
    let repeats: Vec<_> = steps.iter().filter(|step| step.repeats.is_some()).collect();
    assert_eq!(repeats.len(), 2);
    assert_eq!(repeats[0].arguments_text().unwrap(), r#"{"order":7}"#);
    let counts = desk.journal.compare_runs("shop", &run.id, &run.id, &Scope::All).await.unwrap();
    assert_eq!((counts.run1.turns, counts.run1.tool_calls), (2, 3));
    assert_eq!(desk.journal.runs(RunQuery::default(), &Scope::All).await.unwrap().runs, [run]);
}

#[tokio::test]
async fn last_passes_over_an_agents_own_requests() {
    let desk = Desk::new().await;
    let task = desk.chat(&[user("Tidy up")], &says("Tidied.")).await;
    for chore in [
        "Generate a concise, single-line task title of at most 36 characters",
        "<tools-used-before-summary></tools-used-before-summary>\n<session>\nTidy up\n</session>\n\nWrite the title in English.",
    ] {
        let id = desk.chat(&[user(chore)], &says("Tidying")).await;
        let run = desk.run(&id).await.run;
        assert_eq!((run.aside, run.status), (true, RunStatus::Completed));
    }
    let last = desk.journal.run(None, "last", &Scope::All).await.unwrap().unwrap();
    assert_eq!(last.run.id, *task);
}

#[tokio::test]
async fn request_that_could_not_be_read_is_a_gap() {
    let desk = Desk::new().await;
    let request = ModelCall::new(Api::Chat, json!({"pillion.unread": "not JSON"}));
    let id = desk.send(request.into(), completion(&says("Hello."))).await.unwrap();
    let RunDetail { run, answer, .. } = desk.run(&id).await;
    assert_eq!((run.gaps, answer.as_deref()), (true, Some("Hello.")));
}
