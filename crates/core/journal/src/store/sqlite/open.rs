//! Creates, checks and migrates the database file.

use std::fs::{DirBuilder, OpenOptions};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::error::{Error, Result};

/// Step `n` takes a store from format `n` to `n + 1`. A released step is never edited.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql"), include_str!("format-2.sql")];

/// "PILN", which marks the file as ours.
const APPLICATION_ID: i32 = 0x5049_4c4e;

/// How long to wait for another process to finish writing.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn open(path: Option<&Path>) -> Result<Connection> {
    let Some(path) = path else { return prepare(Connection::open_in_memory()?) };
    let opened = create(path).map_err(Error::store).and_then(|()| {
        // An absolute path is never read as a URI or as `:memory:`.
        prepare(Connection::open(std::path::absolute(path).map_err(Error::store)?)?)
    });
    opened.map_err(|error| match error {
        Error::Store(cause) => Error::Store(format!("{}: {cause}", path.display())),
        other => other,
    })
}

/// Makes the file owner-only before SQLite sees it. Its side files take the same mode.
fn create(path: &Path) -> io::Result<()> {
    // Closing a file drops this process's locks on it, so no other thread may open it meanwhile.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock();
    let (mut folder, mut file) = (DirBuilder::new(), OpenOptions::new());
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folder.mode(0o700);
        file.mode(0o600);
    }
    folder.recursive(true).create(path.parent().unwrap_or(path))?;
    match file.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

fn prepare(mut db: Connection) -> Result<Connection> {
    db.busy_timeout(PATIENCE)?;
    db.set_prepared_statement_cache_capacity(64);
    // A file that we refuse must not even be checkpointed.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let found = format(&db)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

    // SQLite does not wait when two processes switch a new file to WAL at the same moment.
    let began = Instant::now();
    while let Err(error) = db.execute_batch("PRAGMA journal_mode = WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || began.elapsed() > PATIENCE
        {
            return Err(error.into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    db.execute_batch(
        "PRAGMA wal_autocheckpoint = 4000; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -49152;
         PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 134217728",
    )?;

    if found < MIGRATIONS.len() {
        let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have got there first.
        MIGRATIONS[format(&tx)?..].iter().try_for_each(|step| tx.execute_batch(step))?;
        tx.pragma_update(None, "application_id", APPLICATION_ID)?;
        tx.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        tx.commit()?;
    }
    Ok(db)
}

/// The store's format, if this release can use it.
fn format(db: &Connection) -> Result<usize> {
    let sql = "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    let (owner, found, used): (i32, u32, bool) = db.query_row(sql, [], |row| row.try_into())?;
    let known = MIGRATIONS.len() as u32;
    if owner != APPLICATION_ID && (used || found != 0) {
        return Err(Error::store("it is another program's database"));
    }
    if found > known { Err(Error::NewerFormat { found, known }) } else { Ok(found as usize) }
}
