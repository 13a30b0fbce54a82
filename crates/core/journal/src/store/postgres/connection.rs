//! One connection, used by one thread at a time, which blocks on it.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use tokio::runtime::Runtime;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use super::{Postgres, describe};
use crate::error::{Error, Result};

/// After this long without a reply, we find out whether the server is busy or gone.
const SILENCE: Duration = Duration::from_secs(10);

/// Every statement is written for an index, and its plan must suit a table that was empty when the
/// plan was made. A node that freezes or is cut off in a transaction loses it, so that the others
/// can go on: the server may be waiting for its next statement, or for it to take a reply.
const SETTINGS: &str = "
    SET search_path = pillion; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET max_parallel_workers_per_gather = 0;
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '5s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 2;
    SET statement_timeout = 0; SET lock_timeout = 0;
    SELECT set_config('transaction_timeout', '0', false)
    WHERE current_setting('transaction_timeout', true) <> '0';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Connection {
    database: Arc<Postgres>,
    pub client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    lost: Cell<bool>,
    silent: Cell<bool>,
    /// The server's process, once it is known.
    backend: Option<i32>,
    runtime: Background,
}

/// A runtime that may be dropped within another.
struct Background(Option<Runtime>);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Background {
    fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.0.as_ref().expect("it is taken only when dropped").block_on(future)
    }
}

impl Connection {
    pub fn open(database: &Arc<Postgres>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = Background(Some(runtime.map_err(Error::store)?));
        let client = runtime.block_on(database.connect());
        let client =
            client.map_err(|refusal| Error::Store(format!("{database}: {}", refusal.why)))?;
        let (database, (statements, lost, silent, backend)) =
            (database.clone(), Default::default());
        let mut this = Self { database, client, statements, lost, silent, backend, runtime };
        this.script(SETTINGS)?;
        let found = this.wait(this.client.query_typed("SELECT pg_backend_pid()", &[]))?;
        this.backend = Some(found[0].get(0));
        Ok(this)
    }

    /// Whether it was given up because the server lets no connection in.
    pub fn is_silent(&self) -> bool {
        self.silent.get()
    }

    /// Whether it has failed in a way that another connection might not.
    pub fn is_lost(&self) -> bool {
        self.lost.get()
    }

    /// Runs statements that take no parameters.
    pub fn script(&self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }

    pub fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.wait(self.client.query(&self.prepare(sql)?, params))
    }

    /// Gives how many rows the statement changed.
    pub fn execute(&self, sql: &str, params: Params<'_>) -> Result<u64> {
        self.wait(self.client.execute(&self.prepare(sql)?, params))
    }

    /// Runs the statements in order, in one round trip, and gives the rows of each.
    pub fn pipeline(&self, steps: &[(&str, Params<'_>)]) -> Result<Vec<Vec<Row>>> {
        let statements = steps.iter().map(|(sql, _)| self.prepare(sql));
        let statements = statements.collect::<Result<Vec<_>>>()?;
        let sent = statements.iter().zip(steps);
        self.wait(try_join_all(sent.map(|(sql, (_, params))| self.client.query(sql, params))))
    }

    /// Waits as long as the server is alive: it may be waiting for a lock, or rewriting a table.
    pub fn wait<T>(
        &self,
        request: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let gone = async {
            loop {
                tokio::time::sleep(SILENCE).await;
                if self.is_gone().await {
                    return;
                }
            }
        };
        let (request, gone) = (pin!(request), pin!(gone));
        let reply = self.runtime.block_on(async {
            tokio::select! {
                biased;
                reply = request => Some(reply),
                () = gone => None,
            }
        });
        let (why, lost) = match reply {
            Some(Ok(value)) => return Ok(value),
            Some(Err(error)) => {
                // A server that takes no writes has become a standby.
                let refused = error.as_db_error().is_some_and(|error| {
                    error.parsed_severity() == Some(Severity::Error)
                        && *error.code() != SqlState::READ_ONLY_SQL_TRANSACTION
                });
                (describe(&error), !refused)
            }
            None => ("it has stopped answering".into(), true),
        };
        self.lost.set(self.lost.get() || lost);
        Err(Error::Store(format!("{}: {why}", self.database)))
    }

    /// Asks on another connection. The server may have ended this one unheard, or have a successor.
    async fn is_gone(&self) -> bool {
        let other = match self.database.connect().await {
            Ok(other) => other,
            Err(refusal) => {
                self.silent.set(!refusal.answered);
                return !refusal.answered;
            }
        };
        let Some(backend) = self.backend else { return true };
        let sql = format!("SELECT FROM pg_stat_activity WHERE pid = {backend}");
        let found = tokio::time::timeout(SILENCE, other.query_typed(&sql, &[])).await;
        matches!(found, Ok(Ok(rows)) if rows.is_empty())
    }

    /// Ends a transaction whose work has failed.
    pub fn roll_back(&self) {
        if self.is_lost() || self.script("ROLLBACK").is_err() {
            self.lost.set(true);
        }
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        if let Some(known) = self.statements.borrow().get(sql) {
            return Ok(known.clone());
        }
        let statement = self.wait(self.client.prepare(sql))?;
        self.statements.borrow_mut().insert(sql.into(), statement.clone());
        Ok(statement)
    }
}
