//! Which runs are extracted, by whom, and how often.

use pillion_bus::{Call, Target};
use pillion_chat::call::Dialect;
use pillion_experience::Requested;
use pillion_journal::{Journal, Line};
use pillion_wire::{Error, Payload};
use serde_json::json;

use crate::learner::{Learner, PATIENCE, refund, verdict};

#[tokio::test]
async fn bare_calls_make_no_job_and_an_agents_run_does() {
    let it = Learner::new().await;
    let echo = |call: Call| async move { Ok(call.payload().clone()) };
    let _tool = it.bus.serve(Target::tool("tool").unwrap(), echo).await.unwrap();
    let _echo = it.bus.serve(Target::agent("echo").unwrap(), echo).await.unwrap();
    let work = |call: Call| async move {
        call.bus().invoke("tool", Payload::default()).await.map(|_| Payload::default())
    };
    let _agent = it.bus.serve(Target::agent("agent").unwrap(), work).await.unwrap();
    let journal = it.rig.0.journal();
    for (target, due) in [("tool", false), ("echo", false), ("agent", true)] {
        it.bus.invoke(target, json!({"text": "hello"})).await.unwrap();
        journal.flush().await.unwrap();
        assert_eq!(journal.has_jobs(Line::Quick).await.unwrap(), due, "{target}");
    }
}

#[tokio::test]
async fn each_source_is_accepted_once_even_after_an_unasked_extraction() {
    let it = Learner::new().await;
    let ask = async |source| it.extractor.request("shop", "r1", source).await.unwrap();
    assert_eq!(ask("bot").await, Requested::Unknown);
    let mut events = refund("r1", "Refund", 1);
    let end = events.split_off(5);
    it.learn(events).await;
    assert_eq!(ask("bot").await, Requested::Unfinished);
    it.learn(end).await;
    let answers = [ask("bot").await, ask("bot").await, ask("other").await];
    assert_eq!(answers, [Requested::Accepted, Requested::Repeated, Requested::Accepted]);
    it.learn(Vec::new()).await;
    assert_eq!(it.data("r1", "knowledge.extraction.completed").await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn processes_on_one_store_lose_no_job_and_double_none() {
    let folder = tempfile::tempdir().unwrap();
    let open =
        async || Learner::on(Journal::open(folder.path().join("db")).await.unwrap(), json!({}));
    let first = open().await;
    first.rig.report((0..12).flat_map(|n| refund(&format!("r{n}"), "Refund", 1000 + n))).await;
    first.rig.0.journal().close().await.unwrap();

    let (a, b) = (open().await, open().await);
    tokio::try_join!(a.extractor.drain(PATIENCE), b.extractor.drain(PATIENCE)).unwrap();
    let [lesson] = &a.rig.all("shop").await[..] else { panic!("{:?}", a.texts().await) };
    assert_eq!(lesson.history.len(), 12);
    for n in 0..12 {
        assert_eq!(b.data(&format!("r{n}"), "knowledge.extraction.completed").await.len(), 1);
    }
}

#[tokio::test]
async fn job_in_hand_is_kept_if_more_is_heard() {
    let it = Learner::new().await;
    let journal = it.rig.0.journal();
    it.rig.report([refund("r1", "Refund", 1), refund("r2", "Refund", 2)].concat()).await;
    let job = journal.take_job(Line::Quick, "a", false).await.unwrap().unwrap();
    assert!(journal.take_job(Line::Quick, "b", false).await.unwrap().is_none());
    it.rig.report([verdict("r1", true)]).await;
    journal.finish_job(job).await.unwrap();
    assert_eq!(journal.take_job(Line::Quick, "b", false).await.unwrap().unwrap().run, "r1");
}

#[tokio::test]
async fn job_of_a_worker_that_died_is_taken_over_and_nothing_is_doubled() {
    let folder = tempfile::tempdir().unwrap();
    let open = async || {
        Learner::on(Journal::open(folder.path().join("db")).await.unwrap(), json!({"model": "gpt"}))
    };
    let (dying, heir) = (open().await, open().await);
    let (asked, mut was_asked) = tokio::sync::mpsc::unbounded_channel();
    let hang = move |_: Call| {
        asked.send(()).unwrap();
        std::future::pending::<Result<Payload, Error>>()
    };
    let _silent = dying.bus.serve(Dialect::OpenAi.target("gpt").unwrap(), hang).await.unwrap();
    dying.rig.report(refund("r1", "Refund", 1)).await;
    let working = dying.extractor.start();
    was_asked.recv().await.unwrap();
    // As after `kill -9`, the job is neither finished nor handed back.
    drop(working);

    let _model = heir.model(vec![r#"{"candidates": []}"#.into()]).await;
    let _working = heir.extractor.start();
    assert_eq!(heir.until("r1", "completed").await["proposed"], 1);
    assert_eq!(heir.data("r1", "knowledge.extraction.started").await.len(), 1);
    let [lesson] = &heir.rig.all("shop").await[..] else { panic!("{:?}", heir.texts().await) };
    assert_eq!(lesson.history.len(), 1);
}
