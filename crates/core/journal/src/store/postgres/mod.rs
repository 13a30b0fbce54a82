//! The store on PostgreSQL, which any number of nodes share.
//!
//! Writers of the log take turns by a lock that they hold until they commit. So places in the log
//! are given out in the order of commits, and whoever follows it can skip nothing.

/// The server's time, in nanoseconds.
macro_rules! now {
    () => {
        "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000"
    };
}

mod address;
mod append;
mod connection;
mod jobs;
mod open;
mod rows;
mod runs;
mod search;
mod small;
mod tables;
mod tls;
mod view;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use deadpool::unmanaged;
use parking_lot::Mutex;
use tokio_postgres::Row;

pub use self::address::Postgres;
pub(crate) use self::append::Appender;
use self::connection::Connection;
use crate::error::{Error, Result};
use crate::record::Record;

/// How long work waits for a database that has gone, as in a restart. After that it fails at once.
const PATIENCE: Duration = Duration::from_secs(10);

/// A failure to connect that takes less is a refusal, and costs little to hear again.
const QUICK: Duration = Duration::from_secs(1);

// The locks' first number is "PILN".
const LOCK_LOG: &str = "SELECT pg_advisory_xact_lock(1346980942, 1)";
const READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                    SET LOCAL idle_in_transaction_session_timeout = '20s'";
const WRITE: &str = "BEGIN; SELECT pg_advisory_xact_lock(1346980942, 1)";
const WRITE_VIEW: &str = "BEGIN; SELECT pg_advisory_xact_lock(1346980942, 2)";

pub(crate) struct Server {
    database: Arc<Postgres>,
    /// Since when it has let no connection in.
    down: Mutex<Option<Instant>>,
    /// Whether trying it only wastes time. A thread then waits for it to answer.
    silent: AtomicBool,
    /// When it last did some work for us.
    heard: Mutex<Option<Instant>>,
    /// One session at a time asks for the lock of the log, and of the view. A node that froze with
    /// several in line would be given the lock once for each.
    turns: [Mutex<()>; 2],
}

/// Sessions, which connect when they are first used.
#[derive(Clone)]
pub(crate) struct Pool(unmanaged::Pool<Session>);

impl Pool {
    pub fn new(server: &Arc<Server>, size: usize) -> Self {
        Self(Vec::from_iter((0..size).map(|_| server.session())).into())
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut session = self.0.get().await.map_err(|_| Error::store("it is closed"))?;
        tokio::task::spawn_blocking(move || work(&mut session)).await.map_err(Error::store)?
    }

    pub async fn close(&self) {
        while self.0.status().size > 0 && self.0.remove().await.is_ok() {}
        self.0.close();
    }
}

/// A connection that is made again when it is lost.
pub(crate) struct Session {
    server: Arc<Server>,
    connection: Option<Connection>,
}

impl Session {
    pub fn now(&mut self) -> Result<i64> {
        self.repeatable(|db| Ok(db.query(concat!("SELECT ", now!()), &[])?[0].get(0)))
    }

    /// Does `work`, and does it again if the connection is lost meanwhile.
    fn repeatable<T>(&mut self, mut work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        let mut tries = 0;
        loop {
            let db = self.connection()?;
            let done = work(db);
            if done.is_err() {
                db.roll_back();
            }
            tries += 1;
            if !db.is_lost() {
                *self.server.heard.lock() = Some(Instant::now());
                return done;
            }
            self.drop_lost();
            if tries == 3 {
                return done;
            }
        }
    }

    /// Does `work` at most once, as one transaction.
    fn transaction<T>(
        &mut self,
        begin: &str,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let server = self.server.clone();
        let lock = [WRITE, WRITE_VIEW].iter().position(|locking| begin.starts_with(locking));
        let _turn = lock.map(|lock| server.turns[lock].lock());
        self.after(begin, |db| work(db).and_then(|value| db.script("COMMIT").map(|()| value)))
    }

    /// Does `work` at most once, on a connection that has just answered.
    fn once<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.after("", work)
    }

    fn after<T>(&mut self, first: &str, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.repeatable(|db| db.script(first))?;
        let db = self.connection()?;
        let done = work(db);
        if done.is_err() {
            db.roll_back();
        }
        self.drop_lost();
        done
    }

    fn drop_lost(&mut self) {
        if self.connection.take_if(|db| db.is_lost()).is_some_and(|db| db.is_silent()) {
            self.server.fall_silent();
        }
    }

    fn connection(&mut self) -> Result<&Connection> {
        let connection = self.connection.take();
        if self.server.silent.load(Relaxed) {
            return Err(Error::Store(format!("{}: it does not answer", self.server.database)));
        }
        Ok(self.connection.insert(connection.map_or_else(|| self.server.reconnect(), Ok)?))
    }
}

impl Server {
    pub fn new(database: Postgres) -> Arc<Self> {
        let (down, silent, heard, turns) = Default::default();
        Arc::new(Self { database: Arc::new(database), down, silent, heard, turns })
    }

    pub fn session(self: &Arc<Self>) -> Session {
        Session { server: self.clone(), connection: None }
    }

    /// Has all work fail at once, until the server lets a connection in or is quick to refuse it.
    fn fall_silent(self: &Arc<Self>) {
        // A server that is only slow to let new connections in still serves the others.
        let serves = self.heard.lock().is_some_and(|heard| heard.elapsed() < PATIENCE);
        if serves || self.silent.swap(true, Relaxed) {
            return;
        }
        let server = Arc::downgrade(self);
        std::thread::spawn(move || {
            while let Some(server) = server.upgrade() {
                let began = Instant::now();
                if Connection::open(&server.database).is_ok() || began.elapsed() < QUICK {
                    return server.silent.store(false, Relaxed);
                }
            }
        });
    }

    fn reconnect(self: &Arc<Self>) -> Result<Connection> {
        loop {
            let began = Instant::now();
            match Connection::open(&self.database) {
                Ok(connection) => {
                    *self.down.lock() = None;
                    // A later release may have taken the store over meanwhile.
                    return open::format(&connection).map(|_| connection);
                }
                Err(error) if self.down.lock().get_or_insert(began).elapsed() > PATIENCE => {
                    if began.elapsed() >= QUICK {
                        self.fall_silent();
                    }
                    return Err(error);
                }
                Err(_) => {}
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// Reads a row that begins with `seq, received, shape, body`.
fn decode(row: &Row) -> Option<(i64, Record, i64)> {
    Some((row.get(0), Record::read(row.get::<_, i16>(2) as u8, row.get(3))?, row.get(1)))
}

fn text(row: &Row, column: usize) -> String {
    String::from_utf8_lossy(row.get(column)).into()
}

/// The server's own words, or else the error with its causes.
fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(error) = error.as_db_error() {
        return error.message().into();
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
