use pillion_journal::{Batch, Error, IngestStatus, Provenance};

use super::*;

#[tokio::test]
async fn resend_is_repeated_and_other_content_is_rejected() {
    let journal = fresh().await;
    let mut other_source = event("1", 0, "note", "{}");
    other_source.source.id = "other".into();
    let batch = vec![
        event("1", 0, "note", r#"{"a":[1,"é"],"b":2}"#),
        event("1", 0, "note", r#"{"b": 2, "a": [1, "\u00e9"]}"#),
        event("1", 0, "note", r#"{"a":[1,"é"],"b":3}"#),
        other_source,
    ];
    let ingested = journal.ingest(batch, &Scope::All).await.unwrap();
    let statuses: Vec<_> = ingested.results.iter().map(|result| result.status).collect();
    use IngestStatus::*;
    assert_eq!(statuses, [Accepted, Repeated, Rejected, Accepted]);
    assert!(ingested.any_rejected() && ingested.results[2].error.is_some());
    let stored = journal.event("1", None, Some("bot"), &Scope::All).await.unwrap().unwrap();
    assert_eq!(data(&stored)["b"], 2);
}

#[tokio::test]
async fn one_invalid_event_stores_nothing() {
    let journal = fresh().await;
    let changed = |change: fn(&mut Event)| {
        let mut event = event("2", 0, "note", "{}");
        change(&mut event);
        event
    };
    let typed = |kind, data| event("2", 0, kind, data);
    let deep = format!("{}1{}", r#"{"a":"#.repeat(101), "}".repeat(101));
    let cases = [
        (changed(|e| e.schema.clear()), "schema"),
        (changed(|e| e.event_id = " ".into()), "event_id"),
        (changed(|e| e.occurred_at = Default::default()), "occurred_at"),
        (changed(|e| e.occurred_at = jiff::Timestamp::MAX), "years"),
        (changed(|e| e.source.id = "pillion".into()), "kept"),
        (changed(|e| e.evidence.push(Default::default())), "ref"),
        (typed("note", "[]"), "object"),
        (typed("note", &deep), "deeper"),
        (typed("knowledge.guessed", "{}"), "not a knowledge"),
        (typed("knowledge.proposed", r#"{"knowledge_id":"k","proposition":7}"#), "proposition"),
        (typed("knowledge.disproved", r#"{"knowledge_id":"k","reason":"r"}"#), "evidence"),
        (typed("knowledge.promoted", r#"{"knowledge_id":"k","reason":"r"}"#), "scope_kind"),
        (
            typed(
                "knowledge.promoted",
                r#"{"knowledge_id":"k","reason":"r","scope_kind":"org_unit"}"#,
            ),
            "scope_id",
        ),
        (
            typed("knowledge.linked", r#"{"knowledge_id":"k","target_id":"t","relation":"x"}"#),
            "relation",
        ),
        (typed("hint.outcome", r#"{"hint_id":"h"}"#), "outcome"),
    ];
    for (bad, word) in cases {
        let refused = journal.ingest(vec![event("1", 0, "note", "{}"), bad], &Scope::All).await;
        let Err(Error::Invalid(why)) = refused else { panic!("{word}: {refused:?}") };
        assert!(why.starts_with("events[1]: ") && why.contains(word), "{why}");
    }
    for size in [0, 101] {
        let batch = vec![event("1", 0, "note", "{}"); size];
        assert!(matches!(journal.ingest(batch, &Scope::All).await, Err(Error::Invalid(_))));
    }
    assert!(all(&journal, EventQuery::default()).await.is_empty());
}

#[test]
fn unknown_field_is_refused_and_null_is_not() {
    assert!(serde_json::from_str::<Batch>(r#"{"events":[{"context":{"projekt":"a"}}]}"#).is_err());
    let nulls = r#"{"events":[{"context":{"run":null,"actor":null},"data":null,"evidence":null}]}"#;
    assert_eq!(serde_json::from_str::<Batch>(nulls).unwrap().events.len(), 1);
}

#[tokio::test]
async fn awkward_json_is_kept_and_provenance_is_not() {
    let journal = fresh().await;
    for kind in ["run.started", "tool.started", "tool.completed", "model.completed"] {
        let sent = Event { provenance: Provenance::Observed, ..event(kind, 0, kind, AWKWARD) };
        report(&journal, [sent]).await;
    }
    let detail = run(&journal, "r").await;
    assert_eq!((detail.events.len(), detail.steps.len()), (4, 2));
    for event in detail.events {
        assert_eq!(event.data.unwrap().get(), AWKWARD);
        assert_eq!(event.provenance, Provenance::Reported);
    }
}

#[tokio::test]
async fn every_field_reads_back() {
    let mut sent = json!({
        "schema": "temporality.event/1", "event_id": "a/b", "type": "c", "data": {"d": 1},
        "occurred_at": "2026-01-05T10:00:00.123456789Z", "evidence": [{"ref": "e", "type": "f"}],
        "source": {"id": "g", "integration": "h", "version": "i"},
        "context": {"project": "j", "run": "k", "task": "l", "actor": {"id": "m", "type": "n"}, "parent_event_id": "o"},
    });
    let journal = fresh().await;
    report(&journal, [serde_json::from_str(&sent.to_string()).unwrap()]).await;
    let stored = journal.event("a/b", None, None, &Scope::All).await.unwrap().unwrap();
    (sent["received_at"], sent["provenance"]) =
        (json!(stored.received_at.unwrap()), json!("reported"));
    assert_eq!(json!(stored), sent);
}

#[tokio::test]
async fn token_sees_only_its_projects() {
    let journal = fresh().await;
    report(&journal, [event("1", 0, "run.started", "{}")]).await;
    let scope = Scope::Projects(vec!["blog".into()]);
    let write = journal.ingest(vec![event("2", 0, "note", "{}")], &scope).await;
    assert!(matches!(write, Err(Error::Forbidden(_))));
    assert!(matches!(journal.run(Some("shop"), "r", &scope).await, Err(Error::Forbidden(_))));
    assert_eq!(journal.events(EventQuery::default(), &scope).await.unwrap().count, 0);
    assert_eq!(journal.runs(Default::default(), &scope).await.unwrap().count, 0);
    assert!(journal.event("1", None, None, &scope).await.unwrap().is_none());
    for id in ["r", "last"] {
        assert!(journal.run(None, id, &scope).await.unwrap().is_none());
    }
}
