use pillion_bus::{Bus, Call, CallInfo, Registration, Target};
use pillion_journal::derive::{self, Deriver, Reading};
use pillion_journal::{Evidence, Line, Prune, Removed, View, ViewAccess};
use pillion_wire::{Envelope, Payload, RunId};

use super::*;

/// Takes every call for a model's, with a request that is cut at each comma.
struct Commas;

impl Deriver for Commas {
    fn watch(&self, _: &CallInfo) -> Option<Box<dyn Reading>> {
        Some(Box::new(Self))
    }

    fn request(&self, call: &CallInfo) -> derive::Request {
        let cuts = call.request.payload.as_str().match_indices(',').map(|(at, _)| at).collect();
        derive::Request { cuts, ..Default::default() }
    }
}

impl Reading for Commas {
    fn frame(&mut self, _: &Envelope) {}

    fn finish(self: Box<Self>) -> derive::Reply {
        derive::Reply::default()
    }
}

pub struct Model(Bus, #[expect(dead_code, reason = "it keeps the model served")] Registration);

impl Model {
    pub async fn on(journal: &Journal) -> Self {
        let bus = Bus::builder().recorder(journal.recorder_with("shop", Commas)).memory();
        let served = bus.serve(Target::tool("model").unwrap(), |_: Call| async { Ok(json!({})) });
        let served = served.await.unwrap();
        Self(bus, served)
    }

    /// Makes a call in `run` whose request has a long part for each word, and gives that request.
    pub async fn ask(&self, run: &str, words: [&str; 2]) -> String {
        let body = Payload::from(json!(words.map(|word| format!("{word} ").repeat(100))));
        let request = pillion_bus::Request::new(body.clone()).run(RunId::new(run).unwrap());
        self.0.invoke("model", request).await.unwrap();
        body.as_str().into()
    }
}

pub async fn request(journal: &Journal, id: &str) -> String {
    let exchanges = journal.exchanges(&run(journal, id).await, &Scope::All).await.unwrap();
    exchanges[0].request.as_ref().expect("its content is whole").get().into()
}

fn of(project: &str, run: &str, id: &str, kind: &str) -> Event {
    let mut event = event(id, 0, kind, r#"{"knowledge_id":"k","proposition":"p"}"#);
    (event.context.project, event.context.run) = (project.into(), run.into());
    event
}

async fn ids(journal: &Journal) -> String {
    let events = all(journal, EventQuery::default()).await.into_iter();
    Vec::from_iter(events.map(|event| event.event_id)).join(" ")
}

#[tokio::test]
async fn prune_keeps_knowledge_what_it_cites_and_what_is_live() {
    let journal = fresh().await;
    let mut lesson = of("shop", "old", "lesson", "knowledge.proposed");
    lesson.evidence.push(Evidence { r#ref: "cited".into(), r#type: "event".into() });
    let old = [
        of("shop", "old", "first", "note"),
        of("shop", "old", "cited", "tool.failed"),
        of("shop", "old", "end", "run.completed"),
        of("shop", "", "loose", "note"),
        of("shop", "open", "running", "note"),
        of("shop", "long", "begun", "note"),
        of("lab", "old", "foreign", "run.completed"),
        lesson,
    ];
    report(&journal, old).await;
    report(&journal, [of("shop", "long", "ended", "run.completed")]).await;
    let ended = journal.event("ended", None, None, &Scope::All).await.unwrap().unwrap();
    let (before, shop) = (ended.received_at.unwrap(), Scope::Projects(vec!["shop".into()]));
    for dry_run in [true, false] {
        let removed = journal.prune(Prune { before, project: None, dry_run }, &shop).await;
        assert_eq!(removed.unwrap(), Removed { runs: 1, events: 3 });
    }
    assert_eq!(ids(&journal).await, "cited running begun foreign lesson ended");
    assert!(journal.run(Some("shop"), "old", &shop).await.unwrap().is_none());
    assert!(journal.event("cited", None, None, &shop).await.unwrap().is_some());
    while let Some(job) = journal.take_job(Line::Quick, "w", false).await.unwrap() {
        assert_ne!((&*job.project, &*job.run), ("shop", "old"));
        journal.finish_job(job).await.unwrap();
    }
}

#[tokio::test]
async fn prune_keeps_a_cited_call() {
    let journal = fresh().await;
    let (bus, _served) = recorder::node(&journal).await;
    bus.invoke("helper", json!({"deltas": []})).await.unwrap();
    let step = run(&journal, "last").await.steps.remove(1);
    let mut lesson = of("shop", "", "lesson", "knowledge.proposed");
    lesson.evidence.push(Evidence { r#ref: step.id, r#type: String::new() });
    report(&journal, [lesson]).await;
    let prune = Prune { before: jiff::Timestamp::MAX, ..Prune::default() };
    journal.prune(prune, &Scope::All).await.unwrap();
    let left = all(&journal, EventQuery::default()).await;
    assert_eq!(left[1].r#type, "tool.started");
    assert!(left[1..].iter().all(|event| event.r#type.starts_with("tool.")));
}

#[tokio::test]
async fn erased_content_goes_unless_it_is_shared_and_can_come_back() {
    let site = Site::new().await;
    let (journal, other) = (site.open().await, site.open().await);
    let model = Model::on(&journal).await;
    model.ask("a", ["shared-part", "private-part"]).await;
    let kept = model.ask("b", ["shared-part", "other-part"]).await;
    journal.flush().await.unwrap();
    let lab = Scope::Projects(vec!["lab".into()]);
    assert!(other.erase("shop", Some("a"), &lab).await.is_err());
    let removed = other.erase("shop", Some("a"), &Scope::All).await.unwrap();
    assert_eq!(removed, Removed { runs: 1, events: 2 });
    other.scrub().await.unwrap();
    assert_eq!(request(&journal, "b").await, kept);
    if let Site::Folder(folder) = &site {
        // Reading them here would drop this process's locks on them.
        let holds = |word| {
            let mut grep = std::process::Command::new("grep");
            grep.args(["-rq", word]).arg(folder.path()).status().unwrap().success()
        };
        assert!(holds("other-part") && !holds("private-part"));
    }
    // The recorder still believes that both parts are stored.
    let again = model.ask("c", ["shared-part", "private-part"]).await;
    assert_eq!(request(&journal, "c").await, again);
}

#[tokio::test]
async fn place_in_the_log_is_never_used_twice() {
    let site = Site::new().await;
    let (journal, other) = (site.open().await, site.open().await);
    let last = async || journal.view(ViewAccess::Read, |view: &dyn View| view.last_event()).await;
    report(&journal, [of("lab", "r", "1", "note"), of("shop", "r", "2", "knowledge.proposed")])
        .await;
    let before = last().await.unwrap();
    other.erase("shop", None, &Scope::All).await.unwrap();
    assert_eq!(ids(&journal).await, "1");
    report(&journal, [of("shop", "r", "2", "knowledge.proposed")]).await;
    assert!(last().await.unwrap() > before);
}

#[tokio::test]
async fn pruning_to_a_size_keeps_the_newest_and_reuses_the_space() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.db");
    let data = json!({"pad": "x".repeat(2000)}).to_string();
    for round in 0..12 {
        let journal = Journal::open(&path).await.unwrap();
        let events = (round * 100..round * 100 + 100).map(|i| {
            let mut event = event(&i.to_string(), i, "run.completed", &data);
            event.context.run = i.to_string();
            event
        });
        report(&journal, events).await;
        journal.prune_to_size(1 << 20).await.unwrap();
        run(&journal, &(round * 100).to_string()).await;
        journal.close().await.unwrap();
    }
    assert!(std::fs::metadata(path).unwrap().len() < 2 << 20);
}
