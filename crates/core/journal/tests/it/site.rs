//! The store under test: SQLite, or PostgreSQL if `PILLION_TEST_POSTGRES` is the URL of a server,
//! with no database. The `postgres` interop suite runs all these tests that way.

use pillion_journal::{Journal, Postgres};
use tempfile::TempDir;

/// A store that several journals can open.
pub enum Site {
    Folder(TempDir),
    Database(String),
}

impl Site {
    pub async fn new() -> Self {
        match server() {
            Some(_) => Self::Database(database().await),
            None => Self::folder(),
        }
    }

    pub fn folder() -> Self {
        Self::Folder(tempfile::tempdir().unwrap())
    }

    pub async fn open(&self) -> Journal {
        match self {
            Self::Folder(folder) => Journal::open(folder.path().join("journal.db")).await.unwrap(),
            Self::Database(url) => Journal::connect(&Postgres::parse(url).unwrap()).await.unwrap(),
        }
    }
}

pub async fn fresh() -> Journal {
    match server() {
        Some(_) => Site::new().await.open().await,
        None => Journal::in_memory().await.unwrap(),
    }
}

fn server() -> Option<String> {
    std::env::var("PILLION_TEST_POSTGRES").ok()
}

/// The URL of a new, empty database.
pub async fn database() -> String {
    let server = server().expect("PILLION_TEST_POSTGRES is set");
    let name = format!("test_{}", uuid::Uuid::now_v7().simple());
    let admin = client(&format!("{server}/postgres")).await;
    admin.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    format!("{server}/{name}")
}

pub async fn client(url: &str) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
