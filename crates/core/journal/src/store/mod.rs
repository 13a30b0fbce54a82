//! Everything that the journal asks of a database. No SQL lies outside `sqlite` and `postgres`, and
//! no meaning within them: records, filters and the fold of a run come from above.

/// Does `$work` on a thread that may block. Both kinds of database have the same methods.
macro_rules! ask {
    ($store:expr, |$database:ident| $work:expr) => {
        ask!($store, pool, |$database| $work)
    };
    ($store:expr, $pool:ident, |$database:ident| $work:expr) => {
        match &$store {
            $crate::Store::Sqlite(thread) => thread.run(move |$database| $work).await,
            $crate::Store::Postgres { $pool, .. } => $pool.run(move |$database| $work).await,
        }
    };
}
pub(crate) use ask;

mod append;
mod found;
mod postgres;
mod sqlite;
pub mod tables;
mod terms;
mod thread;

use std::path::PathBuf;
use std::time::Duration;

use pillion_wire::Text;

pub(crate) use self::append::RunRow;
pub use self::postgres::Postgres;
use self::postgres::{Appender, Pool, Server};
use self::sqlite::Database;
use self::thread::Thread;
use crate::error::Result;
use crate::list::{Filter, Page, Position};
use crate::record::Entry;
use crate::runs::{Listed, RunFilter};
use crate::{Event, IngestStatus};

/// A handle on a database. Work that has begun is finished even if its future is dropped.
#[derive(Clone)]
pub(crate) enum Store {
    Sqlite(Thread<Database>),
    Postgres {
        thread: Thread<Appender>,
        /// For leases, state and tokens, which must not wait behind anyone's reads.
        urgent: Pool,
        pool: Pool,
    },
}

impl Store {
    /// Opens or creates the file at `path`, or without one a store in memory.
    pub async fn sqlite(path: Option<PathBuf>) -> Result<Self> {
        Thread::start(move || Database::open(path.as_deref())).await.map(Self::Sqlite)
    }

    pub async fn postgres(database: Postgres) -> Result<Self> {
        let server = Server::new(database);
        let session = server.session();
        let thread = Thread::start(move || session.open().map(Appender::new)).await?;
        Ok(Self::Postgres { thread, urgent: Pool::new(&server, 1), pool: Pool::new(&server, 4) })
    }

    /// Adds the entries that are new, and folds them into their runs, in one durable transaction.
    pub async fn append(&self, entries: Vec<Entry>) -> Result<Vec<IngestStatus>> {
        match self {
            Self::Sqlite(thread) => thread.append(entries).await,
            Self::Postgres { thread, .. } => thread.append(entries).await,
        }
    }

    /// How often unused content had been swept away, as of the last append.
    pub fn sweeps(&self) -> i64 {
        match self {
            Self::Sqlite(thread) => thread.sweeps(),
            Self::Postgres { thread, .. } => thread.sweeps(),
        }
    }

    /// The time in nanoseconds, by a clock that all users of the store share.
    pub async fn now(&self) -> Result<i64> {
        ask!(self, urgent, |database| database.now())
    }

    pub async fn events(&self, filter: Filter, page: Page) -> Result<Vec<(Position, Event)>> {
        ask!(self, |database| database.events(&filter, page))
    }

    /// Runs, newest first.
    pub async fn runs(&self, filter: RunFilter, page: Page) -> Result<Listed> {
        ask!(self, |database| database.runs(&filter, page))
    }

    /// Notes that this process still holds a call of each of these runs, given by project and id.
    pub async fn vouch(&self, runs: Vec<(Text, Text)>) -> Result<()> {
        match self {
            Self::Sqlite(thread) => thread.run(move |db| db.vouch(&runs, db.now()?)).await,
            Self::Postgres { thread, .. } => {
                let vouch = move |Appender { session, .. }: &mut Appender| {
                    session.now().and_then(|now| session.vouch(&runs, now))
                };
                thread.run(vouch).await
            }
        }
    }

    /// Settles each run that is due, or will be within `ahead`.
    pub async fn expire_runs(&self, ahead: Duration) -> Result<()> {
        let ahead = ahead.as_nanos() as i64;
        ask!(self, |database| database.now().and_then(|now| database.expire_runs(now + ahead)))
    }

    /// Finishes the work begun so far and closes the database. Later work fails.
    pub async fn close(&self) {
        match self {
            Self::Sqlite(thread) => thread.close().await,
            Self::Postgres { thread, urgent, pool } => {
                thread.close().await;
                urgent.close().await;
                pool.close().await;
            }
        }
    }
}
