use pillion_journal::{RunQuery, RunStatus, StepStatus};

use super::*;

#[tokio::test]
async fn reported_run_is_summed_in_any_order_of_arrival() {
    let events = [
        ("run.started", r#"{"prompt":"Fix the build\nplease","agent_id":"coder"}"#),
        ("model.started", r#"{"turn":1,"model":"m"}"#),
        ("model.completed", r#"{"turn":1,"total_tokens":30,"output_tokens":10,"content":"ok"}"#),
        ("tool.started", r#"{"operation_id":"a","tool":"mcp__sh","arguments":{"c":"make"}}"#),
        ("tool.started", r#"{"operation_id":"b","tool":7}"#),
        ("tool.completed", r#"{"operation_id":"a","output":"no","exit_code":2}"#),
        ("turn.completed", "{}"),
        ("run.failed", r#"{"error":"gave up"}"#),
        ("hint.used", r#"{"hint_id":"h"}"#),
    ];
    for seed in 0..10 {
        let journal = fresh().await;
        let mut events: Vec<_> = (0..)
            .zip(events)
            .map(|(i, (kind, data))| event(&i.to_string(), i, kind, data))
            .collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut events);
        for event in events {
            report(&journal, [event]).await;
        }
        let RunDetail { run, steps, events, .. } = run(&journal, "last").await;
        assert_eq!(
            (run.status, &*run.title, run.target.as_deref()),
            (RunStatus::Failed, "Fix the build", Some("coder"))
        );
        assert_eq!(
            (run.model_calls, run.tool_calls, run.errors, run.total_tokens),
            (1, 2, 1, Some(30))
        );
        assert_eq!((run.started_at, run.duration_ms, events.len()), (at(0), Some(7000.0), 9));
        let statuses: Vec<_> = steps.iter().map(|step| step.status).collect();
        assert_eq!(statuses, [StepStatus::Completed, StepStatus::Failed, StepStatus::Unknown]);
        assert_eq!(
            (steps[1].error.as_deref(), steps[1].duration_ms),
            (Some("exit code 2"), Some(2000.0))
        );

        let state = |time| journal.run_state("shop", "r", time, &Scope::All);
        assert_eq!(state(None).await.unwrap().status, "failed");
        let earlier = state(Some(at(3))).await.unwrap();
        assert_eq!((&*earlier.status, earlier.count), ("in_progress", 3));
        assert!(state(Some(at(-1))).await.unwrap().events.is_none());
        let both = journal.compare_runs("shop", "r", "none", &Scope::All).await.unwrap();
        let counts = json!({"run_id": "r", "status": "failed", "turns": 1, "tool_calls": 2, "mcp_requests": 1, "knowledge_used": 1});
        assert_eq!((json!(both.run1), &*both.run2.status), (counts, ""));
    }
}

#[tokio::test]
async fn runs_are_paged_newest_first_under_each_filter() {
    let journal = fresh().await;
    for i in 0..40 {
        let agent = json!({"agent_id": format!("t{}", i % 3)}).to_string();
        let end = if i % 5 == 0 { "run.cancelled" } else { "note" };
        let events = [("run.started", &*agent), (end, "{}")].map(|(kind, data)| {
            let mut event = event(&format!("{i}{kind}"), i / 4, kind, data);
            (event.context.run, event.context.project) = (i.to_string(), format!("p{}", i % 2));
            event
        });
        report(&journal, events).await;
    }
    let cases = [
        (json!({}), 1),
        (json!({"project": "p0"}), 2),
        (json!({"target": "t0"}), 3),
        (json!({"status": "cancelled"}), 5),
        (json!({"status": "cancelled", "project": "p0", "target": "t0"}), 30),
    ];
    for (filter, every) in cases {
        let mut query = RunQuery { limit: Some(3), ..serde_json::from_value(filter).unwrap() };
        let mut ids = Vec::new();
        while query.cursor.as_deref() != Some("") {
            let page = journal.runs(query.clone(), &Scope::All).await.unwrap();
            ids.extend(page.runs.iter().map(|run| run.id.parse::<i64>().unwrap()));
            query.cursor = Some(page.next_cursor);
        }
        assert_eq!(ids, (0..40).rev().filter(|i| i % every == 0).collect::<Vec<_>>());
    }
}

/// There are more runs than SQLite looks through in one step, and many start at the same time.
#[tokio::test]
async fn search_finds_each_run_once_and_takes_words_literally() {
    let journal = fresh().await;
    let odd = r#"ÖL 100% a_b "c\d""#;
    for hundred in 0..45 {
        let started = (hundred * 100..hundred * 100 + 100).map(|n| {
            let title = if n % 400 == 3 { odd } else { "öl 1000 axb cd" };
            let agent = if n < 100 { "Early" } else { "late" };
            let data = json!({"prompt": title, "agent_id": agent}).to_string();
            let mut event = event(&n.to_string(), n / 1000, "run.started", &data);
            event.context.run = format!("Run{n}");
            event
        });
        report(&journal, started).await;
    }
    let odd = Vec::from_iter((0..4500).rev().filter(|n| n % 400 == 3).map(|n| format!("Run{n}")));
    for (words, expected) in [
        ("öl 0%", &odd[..]),
        ("A_B", &odd),
        (r#""c\d""#, &odd),
        ("early a_b rUN", &odd[odd.len() - 1..]),
        ("shop", &[]),
    ] {
        let (mut query, mut found) = (RunQuery { limit: Some(5), ..RunQuery::default() }, vec![]);
        while query.cursor.as_deref() != Some("") {
            let page = journal.search_runs(query.clone(), words, &Scope::All).await.unwrap();
            found.extend(page.runs.into_iter().map(|run| run.id));
            query.cursor = Some(page.next_cursor);
        }
        assert_eq!(found, expected, "{words}");
    }
}
