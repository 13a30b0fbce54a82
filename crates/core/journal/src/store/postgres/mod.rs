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
mod runs;
mod search;
mod small;
mod tables;
mod tls;
mod view;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::Row;

pub use self::address::Postgres;
use self::connection::Connection;
use crate::error::{Error, Result};
use crate::record::Record;

/// The most connections that a process has besides the one that appends.
const POOL: u32 = 4;

/// How long work waits for a database that has gone, as in a restart. After that it fails at once.
const PATIENCE: Duration = Duration::from_secs(10);

// The locks' first number is "PILN".
const LOCK_LOG: &str = "SELECT pg_advisory_xact_lock(1346980942, 1)";
const READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const WRITE: &str = "BEGIN; SELECT pg_advisory_xact_lock(1346980942, 1)";
const WRITE_VIEW: &str = "BEGIN; SELECT pg_advisory_xact_lock(1346980942, 2)";
const WRITE_STATE: &str = "BEGIN; SELECT pg_advisory_xact_lock(1346980942, 3)";

/// Connections, made as they are needed.
pub(crate) struct Pool {
    server: Arc<Server>,
    free: Arc<Semaphore>,
    idle: Mutex<Vec<Session>>,
}

struct Server {
    database: Arc<Postgres>,
    /// Since when it has let no connection in.
    down: Mutex<Option<Instant>>,
}

impl Pool {
    pub fn new(database: Postgres) -> Arc<Self> {
        let server = Arc::new(Server { database: Arc::new(database), down: Mutex::default() });
        let free = Arc::new(Semaphore::new(POOL as usize));
        Arc::new(Self { server, free, idle: Mutex::default() })
    }

    pub fn session(&self) -> Session {
        Session { server: self.server.clone(), connection: None }
    }

    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.free.clone().acquire_owned().await;
        let (turn, pool) = (turn.map_err(|_| Error::store("it is closed"))?, self.clone());
        let work = move || {
            let mut session = pool.idle.lock().pop().unwrap_or_else(|| pool.session());
            let done = work(&mut session);
            pool.idle.lock().push(session);
            drop(turn);
            done
        };
        tokio::task::spawn_blocking(work).await.map_err(Error::store)?
    }

    pub async fn close(&self) {
        let _all = self.free.acquire_many(POOL).await;
        self.free.close();
        self.idle.lock().clear();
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
                return done;
            }
            self.connection = None;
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
        self.repeatable(|db| db.script(begin))?;
        let db = self.connection()?;
        let done = work(db).and_then(|value| db.script("COMMIT").map(|()| value));
        if done.is_err() {
            db.roll_back();
        }
        self.connection.take_if(|db| db.is_lost());
        done
    }

    fn connection(&mut self) -> Result<&Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.server.reconnect()?,
        };
        Ok(self.connection.insert(connection))
    }
}

impl Server {
    fn reconnect(&self) -> Result<Connection> {
        loop {
            let began = Instant::now();
            match Connection::open(&self.database) {
                Ok(connection) => {
                    *self.down.lock() = None;
                    // A later release may have taken the store over meanwhile.
                    return open::format(&connection).map(|_| connection);
                }
                Err(error) if self.down.lock().get_or_insert(began).elapsed() > PATIENCE => {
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
