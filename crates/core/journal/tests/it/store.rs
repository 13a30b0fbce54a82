use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use pillion_journal::Error;

use super::*;

#[tokio::test]
async fn journals_created_together_share_one_store() {
    let site = Site::new().await;
    let nodes = (0..10).map(|node| {
        let site = &site;
        async move {
            let journal = site.open().await;
            let mut accepted = 0;
            for i in 0..5 {
                let ids = [format!("{node}/{i}"), format!("shared/{i}")];
                let events = ids.map(|id| event(&id, i, "tool.started", "{}"));
                accepted += journal.ingest(events.into(), &Scope::All).await.unwrap().accepted;
            }
            journal.close().await.unwrap();
            accepted
        }
    });
    let accepted = futures_util::future::join_all(nodes).await;
    assert_eq!(accepted.iter().sum::<usize>(), 55);
    let detail = run(&site.open().await, "r").await;
    assert_eq!((detail.run.tool_calls, detail.events.len()), (55, 55));
}

#[tokio::test]
async fn files_are_for_their_owner_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data/journal.db");
    let journal = Journal::open(&path).await.unwrap();
    report(&journal, [event("1", 0, "note", "{}")]).await;
    #[cfg(unix)]
    for entry in std::fs::read_dir(path.parent().unwrap()).unwrap() {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

/// Runs itself as a child, which prints the number of each event once it is acknowledged.
#[tokio::test]
async fn acknowledged_events_survive_a_kill() {
    const CHILD: &str = "PILLION_TEST_JOURNAL";
    if let Some(path) = std::env::var_os(CHILD) {
        let journal = Journal::open(path).await.unwrap();
        for i in 0..100_000 {
            report(&journal, [event(&i.to_string(), i, "tool.started", "{}")]).await;
            println!("stored {i}");
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.db");
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "store::acknowledged_events_survive_a_kill", "--nocapture"])
        .env(CHILD, &path)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut stored = lines.filter(|line| line.as_ref().unwrap().contains("stored "));
    stored.nth(29).unwrap().unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    let acknowledged = 30 + stored.count();

    let journal = Journal::open(&path).await.unwrap();
    let detail = run(&journal, "r").await;
    assert!(detail.events.len() >= acknowledged);
    assert_eq!(detail.run.tool_calls, detail.events.len() as u64);
    let again = journal.ingest(vec![event("29", 29, "tool.started", "{}")], &Scope::All).await;
    assert_eq!(again.unwrap().repeated, 1);
}

#[tokio::test]
async fn newer_or_foreign_file_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let [newer, foreign, text] = ["newer", "foreign", "text"].map(|name| folder.path().join(name));
    Journal::open(&newer).await.unwrap().close().await.unwrap();
    rusqlite::Connection::open(&newer).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    rusqlite::Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    std::fs::write(&text, "not a database").unwrap();
    for path in [&newer, &foreign, &text] {
        let before = std::fs::read(path).unwrap();
        match Journal::open(path).await.err().unwrap() {
            Error::NewerFormat { found, .. } => assert_eq!((found, path), (99, &newer)),
            error => assert!(path != &newer && error.to_string().contains(path.to_str().unwrap())),
        }
        assert!(std::fs::read(path).unwrap() == before);
    }
}

#[tokio::test]
async fn token_is_listed_and_revoked() {
    let journal = fresh().await;
    let token = journal.create_token([7; 32], "ci", "writer", &["a,b".into()]).await.unwrap();
    assert_eq!(journal.tokens().await.unwrap(), std::slice::from_ref(&token));
    assert!(!journal.revoke_token("unknown").await.unwrap());
    assert!(journal.revoke_token(&token.id).await.unwrap());
    assert!(journal.tokens().await.unwrap()[0].revoked.is_some());
}
