use std::time::Duration;

use pillion_bus::{Bus, Call, Observer, Registration, Request, Target};
use pillion_journal::{Provenance, RunStatus, StepStatus};
use pillion_wire::{Error, Payload, RunId};

use super::*;

/// A recorded bus with the tools `echo`, `fail` and `hang`, and an agent, `helper`, that calls
/// `echo` and then streams each item of its `deltas`.
pub async fn node(journal: &Journal) -> (Bus, [Registration; 4]) {
    let bus = Bus::builder().recorder(journal.recorder("shop")).memory();
    let tool = |name| Target::tool(name).unwrap();
    let helper = |call: Call| async move {
        call.bus().invoke("echo", json!({"n": 1})).await?;
        let task: serde_json::Value = call.payload().decode()?;
        for delta in task["deltas"].as_array().unwrap() {
            for _ in 0..task["times"].as_u64().unwrap_or(1) {
                call.delta(json!({"delta": delta})).await?;
            }
        }
        Ok(json!({"text": "Done."}))
    };
    let served = [
        bus.serve(tool("echo"), |call: Call| async move { Ok(call.payload().clone()) }).await,
        bus.serve(tool("fail"), |_| async { Err::<Payload, _>(Error::invalid("no such file")) })
            .await,
        bus.serve(tool("hang"), |_| std::future::pending::<Result<Payload, Error>>()).await,
        bus.serve(Target::agent("helper").unwrap(), helper).await,
    ];
    (bus, served.map(Result::unwrap))
}

pub fn in_run(id: &str) -> Request {
    Request::new(json!({})).run(RunId::new(id).unwrap())
}

fn types(detail: &RunDetail) -> String {
    detail.events.iter().map(|event| &*event.r#type).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn tool_call_reads_back_after_a_restart() {
    let site = Site::new().await;
    let journal = site.open().await;
    let (bus, _served) = node(&journal).await;
    bus.invoke("echo", Request::new(Payload::parse(AWKWARD).unwrap()).session("s1")).await.unwrap();
    journal.close().await.unwrap();

    let journal = site.open().await;
    let sent = serde_json::to_string(&run(&journal, "last").await).unwrap();
    let detail: RunDetail = serde_json::from_str(&sent).unwrap();
    assert_eq!(types(&detail), "run.started tool.started tool.completed run.completed");
    assert_eq!((detail.run.status, detail.run.tool_calls), (RunStatus::Completed, 1));
    let [step] = &detail.steps[..] else { panic!("{sent}") };
    assert_eq!((&*step.name, step.provenance), ("echo", Provenance::Observed));
    assert_eq!(
        [&step.arguments, &step.result].map(|json| json.as_ref().unwrap().get()),
        [AWKWARD; 2]
    );
    assert!(sent.contains(r#""session_id":"s1""#) && step.duration_ms.is_some());
    for event in &detail.events {
        let found = journal.event(&event.event_id, None, None, &Scope::All).await.unwrap();
        assert_eq!(found.unwrap().r#type, event.r#type);
        let query = EventQuery { r#type: Some(event.r#type.clone()), ..EventQuery::default() };
        assert_eq!(all(&journal, query).await.len(), 1);
    }
    assert_eq!(all(&journal, EventQuery { limit: Some(1), ..Default::default() }).await.len(), 4);
}

#[tokio::test]
async fn agent_call_keeps_its_child_and_joins_its_deltas() {
    let journal = fresh().await;
    let (bus, _served) = node(&journal).await;
    let task =
        json!({"text": "Help me", "deltas": ["Use \"sk-0123456789", "abcdefghijklm\"", {"a": 1}]});
    bus.invoke("helper", task).await.unwrap();
    let detail = run(&journal, "last").await;
    let expected = "run.started agent.started tool.started tool.completed agent.completed agent.summary run.completed";
    assert_eq!(types(&detail), expected);
    assert_eq!((&*detail.run.title, detail.run.target.as_deref()), ("Help me", Some("helper")));
    assert_eq!(data(&detail.events[0])["prompt"], "Help me");
    assert_eq!(data(&detail.events[4])["streamed"], "Use \"<redacted:openai_key>\"");
    assert_eq!(data(&detail.events[4])["frames"][0]["payload"], json!({"delta": {"a": 1}}));
    assert_eq!(data(&detail.events[5])["answer"], "Done.");
    assert_eq!(
        [&detail.steps[0].parent, &detail.steps[1].parent],
        [&None, &Some(detail.steps[0].id.clone())]
    );
}

#[tokio::test]
async fn very_long_stream_is_stored_in_pieces() {
    let journal = fresh().await;
    let (bus, _served) = node(&journal).await;
    bus.invoke("helper", json!({"deltas": ["o".repeat(1 << 16)], "times": 70})).await.unwrap();
    let events = run(&journal, "last").await.events;
    let pieces: Vec<_> =
        events.iter().filter_map(|e| data(e)["streamed"].as_str().map(str::len)).collect();
    assert_eq!((pieces.len(), pieces.iter().sum::<usize>()), (2, 70 << 16));
}

#[tokio::test]
async fn failure_is_recorded_and_a_client_cannot_undo_it() {
    let journal = fresh().await;
    let (bus, _served) = node(&journal).await;
    bus.invoke("fail", json!({"password": "hunter2"})).await.unwrap_err();
    let before = run(&journal, "last").await;
    let mut claim = event(&before.events[3].event_id, 1 << 31, "run.completed", "{}");
    claim.context.run.clone_from(&before.run.id);
    report(&journal, [claim.clone()]).await;

    let RunDetail { run, steps, .. } = run(&journal, "last").await;
    assert_eq!((run.status, run.errors), (RunStatus::Failed, 1));
    assert_eq!(steps[0].error.as_deref(), Some("no such file"));
    assert_eq!(steps[0].arguments.as_ref().unwrap().get(), r#"{"password":"<redacted:secret>"}"#);
    let by_id = journal.event(&claim.event_id, None, None, &Scope::All).await.unwrap();
    assert_eq!(by_id.unwrap().r#type, "run.failed");
}

#[tokio::test]
async fn long_call_is_seen_from_another_node_and_then_cancelled() {
    let site = Site::new().await;
    let (journal, other) = (site.open().await, site.open().await);
    let (bus, _served) = node(&journal).await;
    let frames = bus.stream("hang", json!({})).await.unwrap();
    while other.run(None, "last", &Scope::All).await.unwrap().is_none() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let detail = run(&other, "last").await;
    assert_eq!(
        (detail.run.status, detail.steps[0].status),
        (RunStatus::Running, StepStatus::Running)
    );
    drop(frames);
    while run(&journal, "last").await.run.status == RunStatus::Running {
        tokio::task::yield_now().await;
    }
    assert_eq!(
        types(&run(&other, "last").await),
        "run.started tool.started tool.failed run.cancelled"
    );
}

#[tokio::test]
async fn stalled_store_slows_callers_and_drops_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.db");
    let journal = Journal::open(&path).await.unwrap();
    let (bus, _served) = node(&journal).await;
    let lock = rusqlite::Connection::open(&path).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (recorder, big) = (journal.recorder("shop"), Payload::from(json!("o".repeat(1 << 19))));
    let mut calls = 0;
    while recorder.backlog().is_none() {
        bus.invoke("echo", big.clone()).await.unwrap();
        calls += 1;
    }
    assert!(calls <= 17, "{calls}");
    let mut held = std::pin::pin!(bus.invoke("echo", json!({})));
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut held).await.is_err());
    drop(lock);
    held.await.unwrap();
    assert_eq!(journal.runs(Default::default(), &Scope::All).await.unwrap().count, calls + 1);
}

#[tokio::test]
async fn failing_store_leaves_calls_alone_and_marks_the_gaps() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.db");
    let journal = Journal::open(&path).await.unwrap();
    let (bus, _served) = node(&journal).await;
    bus.invoke("echo", in_run("a")).await.unwrap();
    assert!(!run(&journal, "a").await.run.gaps);

    let db = rusqlite::Connection::open(&path).unwrap();
    let full =
        "CREATE TRIGGER full BEFORE INSERT ON runs BEGIN SELECT RAISE(FAIL, 'disk full'); END";
    db.execute_batch(full).unwrap();
    for id in ["a", "b"] {
        bus.invoke("echo", in_run(id)).await.unwrap();
    }
    assert!(journal.flush().await.is_err());
    let refused = journal.ingest(vec![event("1", 0, "note", "{}")], &Scope::All).await.unwrap();
    assert!(refused.results[0].error.as_ref().unwrap().contains("disk full"));

    db.execute_batch("DROP TRIGGER full").unwrap();
    let (a, b) = (run(&journal, "a").await, run(&journal, "b").await);
    assert!(a.run.gaps && b.run.gaps);
    assert_eq!((&*types(&a), &*types(&b)), ("tool.started tool.completed run.gap", "run.gap"));
    report(&journal, [event("1", 0, "note", "{}")]).await;
}

/// A runtime that is dropped takes the recorder with it, as a kill does.
#[test]
fn calls_that_die_with_their_process_leave_gaps() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (site, folder) = (runtime().block_on(Site::new()), tempfile::tempdir().unwrap());
    let open = async |store| {
        let journal = site.open().await;
        journal.keep_notes(folder.path(), store).await.map(|()| journal).unwrap()
    };
    runtime().block_on(async {
        let journal = open("ours").await;
        let (bus, _served) = node(&journal).await;
        for id in ["whole", "cut"] {
            bus.invoke("echo", in_run(id)).await.unwrap();
        }
        open("ours").await.close().await.unwrap();
        journal.flush().await.unwrap();
        tokio::time::pause();
        for id in ["cut", "lost"] {
            bus.invoke("echo", in_run(id)).await.unwrap();
        }
    });
    runtime().block_on(async {
        for (store, marked) in [("another", false), ("ours", true), ("ours", true)] {
            let journal = open(store).await;
            let (whole, cut) = (run(&journal, "whole").await, run(&journal, "cut").await);
            assert_eq!((whole.run.gaps, cut.run.gaps), (false, marked));
            assert_eq!(cut.events.len(), 2 + usize::from(marked));
            assert!(!marked || run(&journal, "lost").await.run.gaps);
            journal.close().await.unwrap();
        }
    });
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}
