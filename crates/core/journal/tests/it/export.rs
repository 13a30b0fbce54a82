use std::io::{Cursor, Read, Seek};

use pillion_journal::{Error, Line, Moved, View, ViewAccess};

use super::removal::{Model, request};
use super::*;

async fn export(journal: &Journal) -> String {
    let (mut file, mut text) = (tempfile::tempfile().unwrap(), String::new());
    journal.export(file.try_clone().unwrap()).await.unwrap();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    text
}

/// Some of everything, and more records than one stretch holds.
async fn fill(journal: &Journal) -> String {
    for batch in 0..11 {
        let events = (0..100).map(|i| event(&format!("{batch}/{i}"), i, "tool.started", "{}"));
        report(journal, events).await;
    }
    report(
        journal,
        [event("s", 0, "supervisor.noted", AWKWARD), event("e", 0, "run.failed", "{}")],
    )
    .await;
    let token = journal.create_token([7; 32], "ci", "writer", &["shop".into()]).await.unwrap();
    journal.revoke_token(&token.id).await.unwrap();
    journal.set_state("s", vec![("k".into(), Some("\0".into()))]).await.unwrap();
    journal.view(ViewAccess::Write, |view: &dyn View| view.put(&[0, 255], &[1])).await.unwrap();
    Model::on(journal).await.ask("m", ["first-part", "second-part"]).await
}

#[tokio::test]
async fn whole_journal_moves_to_the_store_and_back() {
    let first = Journal::in_memory().await.unwrap();
    let asked = fill(&first).await;
    let mut from = first.clone();
    for to in [fresh().await, Journal::in_memory().await.unwrap()] {
        let saved = format!("\u{feff}{}", export(&from).await.replace('\n', "\r\n\r\n"));
        let moved = to.import(Cursor::new(saved)).await.unwrap();
        assert!(matches!(moved, Moved { records: 1103.., runs: 2, tokens: 1 }), "{moved:?}");
        let shown = async |journal| serde_json::to_string(&run(journal, "r").await).unwrap();
        assert!(shown(&first).await == shown(&to).await);
        assert_eq!(request(&to, "m").await, asked);
        assert_eq!(to.tokens().await, first.tokens().await);
        assert_eq!(to.state("s").await.unwrap()["k"], "\0");
        assert!(to.has_jobs(Line::Quick).await.unwrap());
        let read = |view: &dyn View| Ok((view.get(&[0, 255])?, view.last_event()?));
        assert_eq!(to.view(ViewAccess::Read, read).await.unwrap(), (Some(vec![1]), 1101));
        let again = to.ingest(vec![event("e", 0, "run.failed", "{}")], &Scope::All).await;
        assert_eq!(again.unwrap().repeated, 1);
        from = to.clone();
    }
    report(&from, [event("new", 0, "note", "{}")]).await;
}

#[tokio::test]
async fn bad_export_is_refused_with_nothing_imported() {
    let (from, to) = (Journal::in_memory().await.unwrap(), fresh().await);
    fill(&from).await;
    let good = export(&from).await;
    let last_line = good.trim_end().rfind('\n').unwrap();
    for (bad, cause) in [
        (String::new(), "not a file"),
        ("{}".into(), "not a file"),
        (good[..last_line].into(), "cut short"),
        (good[..last_line - 5].into(), "in line"),
        (good.replacen("tool.started", "tool.startee", 1), "checksum"),
        (good.replacen(r#""seq":2,"#, r#""seq":1,"#, 1), "line 3"),
        (good.repeat(2), "follows the end"),
        (good.replacen(":1,", ":2,", 1), "upgrade"),
    ] {
        let why = to.import(Cursor::new(bad)).await.unwrap_err().to_string();
        assert!(why.contains(cause), "{why}");
        assert!(all(&to, EventQuery::default()).await.is_empty());
    }
    to.import(Cursor::new(good.clone())).await.unwrap();
    assert!(
        matches!(to.import(Cursor::new(good)).await, Err(Error::Invalid(why)) if why.contains("in use"))
    );
}

#[tokio::test]
async fn export_is_of_one_moment_while_another_node_writes() {
    let site = Site::new().await;
    let (journal, other) = (site.open().await, site.open().await);
    fill(&journal).await;
    // The pipe holds less than the export, which therefore waits in the middle of the log.
    let (mut reader, writer) = std::io::pipe().unwrap();
    let exporting = tokio::spawn(async move { journal.export(writer).await });
    let begun = tokio::task::spawn_blocking(move || {
        let mut first = [0];
        reader.read_exact(&mut first).map(|()| Cursor::new(first).chain(reader))
    });
    let input = std::io::BufReader::new(begun.await.unwrap().unwrap());
    report(&other, [event("late", 0, "tool.started", "{}")]).await;
    let copy = Journal::in_memory().await.unwrap();
    assert_eq!(copy.import(input).await, exporting.await.unwrap());
    let detail = run(&copy, "r").await;
    assert_eq!((detail.run.tool_calls, detail.events.len()), (1100, 1102));
}
