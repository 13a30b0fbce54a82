//! What only PostgreSQL can do to us.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pillion_journal::{Error, Postgres, View, ViewAccess};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::recorder::{in_run, node};
use super::site::{client, database};
use super::*;

#[test]
fn url_is_shown_and_refused_without_its_password() {
    let shown = |url| Postgres::parse(url).map(|database| database.to_string());
    let full = "postgresql://ann:hunter%402@db:6432,[::1]/shop?sslmode=require&password=hunter2";
    assert_eq!(shown(full).unwrap(), "postgres://ann@db:6432,[::1]:5432/shop");
    for (url, cause) in [
        ("mysql://ann:hunter2@db/shop", "expected postgres://"),
        ("postgres://ann:a@hunter2@db/shop", "%40"),
        ("postgres://ann:hunter2/x@db/shop", "%2F"),
        ("postgres://ann:hunter2@db:port/shop", "port"),
        ("postgres://ann:hunter2@/shop", "no host"),
        ("postgres://ann:hunter2@db/shop?sslmode=yes", "verify-full"),
        ("postgres://ann:hunter2@db/shop?sslrootcert=/no/such.pem", "/no/such.pem"),
        ("postgres://ann:hunter2@db/shop?colour=red", "colour"),
    ] {
        let why = shown(url).unwrap_err().to_string();
        assert!(why.contains(cause) && !why.contains("hunter"), "{url}: {why}");
    }
}

/// The URL of `url`'s database behind a relay. While `cut` is set, the next reply that says that a
/// transaction has committed is lost, with its connection.
async fn relay(url: &str, cut: Arc<AtomicBool>) -> String {
    let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relayed = url.replace(&server, &listener.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        loop {
            let (mut from_us, mut to_us) = listener.accept().await.unwrap().0.into_split();
            let (mut back, mut forth) = TcpStream::connect(&server).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_us, &mut forth).await });
            let cut = cut.clone();
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(size @ 1..) = back.read(&mut buffer).await {
                    let commits = buffer[..size].windows(7).any(|tag| tag == b"COMMIT\0");
                    if commits && cut.swap(false, SeqCst) {
                        return;
                    }
                    to_us.write_all(&buffer[..size]).await.ok();
                }
            });
        }
    });
    relayed
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn lost_acknowledgement_doubles_nothing() {
    let cut = Arc::new(AtomicBool::new(false));
    let journal = Site::Database(relay(&database().await, cut.clone()).await).open().await;
    let (bus, _served) = node(&journal).await;
    cut.store(true, SeqCst);
    report(&journal, [event("1", 0, "tool.started", "{}")]).await;
    assert!(!cut.swap(true, SeqCst));
    bus.invoke("echo", in_run("r")).await.unwrap();
    journal.flush().await.unwrap();
    assert!(!cut.load(SeqCst));
    let detail = run(&journal, "r").await;
    assert_eq!((detail.events.len(), detail.run.gaps), (3, false));
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn ended_connections_are_made_again() {
    let url = database().await;
    let journal = Site::Database(url.clone()).open().await;
    let end = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
               WHERE datname = current_database() AND application_name = 'pillion'";
    for round in 1..=3 {
        report(&journal, [event(&round.to_string(), 0, "note", "{}")]).await;
        journal.set_state("s", vec![(round.to_string(), Some("v".into()))]).await.unwrap();
        assert_eq!(run(&journal, "r").await.events.len(), round);
        assert!(client(&url).await.execute(end, &[]).await.unwrap() >= 2);
    }
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn newer_or_foreign_schema_is_refused_untouched() {
    let (newer, foreign) = (database().await, database().await);
    Site::Database(newer.clone()).open().await.close().await.unwrap();
    let setups = [
        (&newer, "UPDATE pillion.journal_format SET format = 99"),
        (&foreign, "CREATE SCHEMA pillion; CREATE TABLE pillion.theirs (a int)"),
    ];
    for (url, setup) in setups {
        let db = client(url).await;
        db.batch_execute(setup).await.unwrap();
        let count = "SELECT count(*) FROM pg_class";
        let tables = async || db.query_one(count, &[]).await.unwrap().get::<_, i64>(0);
        let (before, database) = (tables().await, Postgres::parse(url).unwrap());
        match Journal::connect(&database).await.err().unwrap() {
            Error::NewerFormat { found, .. } => assert_eq!((found, url), (99, &newer)),
            error => assert!(url == &foreign && error.to_string().contains(&database.to_string())),
        }
        assert_eq!(tables().await, before);
    }
}

#[tokio::test]
async fn longest_connect_timeout_for_several_hosts_is_no_overflow() {
    let folder = tempfile::tempdir().unwrap();
    let hosts = format!("host={}&", folder.path().display()).repeat(3);
    let url = format!("postgres:///shop?{hosts}sslmode=disable&connect_timeout={}", i64::MAX);
    assert!(Journal::connect(&Postgres::parse(&url).unwrap()).await.is_err());
}

/// A backup's snapshot keeps erased rows through a rewrite, and is usually another role's. The
/// store's own role has limits that would cut an import short.
#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn plain_role_waits_for_another_roles_snapshot_before_it_rewrites() {
    let url = database().await;
    let (name, server) = (url.rsplit('/').next().unwrap(), url.rsplit('@').next().unwrap());
    let backup = client(&url).await;
    let role = format!(
        "CREATE ROLE {name} LOGIN PASSWORD 'p'; ALTER DATABASE {name} OWNER TO {name};
         ALTER ROLE {name} SET transaction_timeout = '1s'"
    );
    backup.batch_execute(&role).await.unwrap();
    let journal = Site::Database(format!("postgres://{name}:p@{server}")).open().await;
    report(&journal, [event("1", 0, "note", "{}")]).await;
    let slow = |view: &dyn View| {
        std::thread::sleep(Duration::from_millis(1200));
        view.last_event()
    };
    journal.view(ViewAccess::Read, slow).await.unwrap();

    backup.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    journal.erase("shop", None, &Scope::All).await.unwrap();
    let mut scrub = std::pin::pin!(journal.scrub());
    assert!(tokio::time::timeout(Duration::from_secs(2), &mut scrub).await.is_err());
    backup.batch_execute("COMMIT").await.unwrap();
    scrub.await.unwrap();
}
