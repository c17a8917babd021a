//! The formats of the tables, and the way from each to the next. A released migration never changes.

use sqlx::Pool;

use crate::connection::Row;
use crate::sql::{Dialect, Sql};
use crate::store::Store;
use crate::{Database, Error, args, sql};

macro_rules! migrations {
    ($($name:literal),*) => {
        &[$(Sql {
            sqlite: include_str!(concat!("../migrations/", $name, ".sqlite.sql")),
            postgres: include_str!(concat!("../migrations/", $name, ".postgres.sql")),
        }),*]
    };
}

const MIGRATIONS: &[Sql] = migrations!["1_keys", "2_queue", "3_sinks"];

/// The format that this release reads and writes.
pub const FORMAT: i64 = MIGRATIONS.len() as i64;

const HAS_RECORD: Sql = sql!([
    "SELECT 1 FROM sqlite_master WHERE name = 'steadfast_migrations'",
    "SELECT 1 FROM pg_class WHERE relname = 'steadfast_migrations' AND pg_table_is_visible(oid)"
]);
const FOUND: Sql = sql!("SELECT max(version) AS version FROM steadfast_migrations");
/// SQLite's transaction is exclusive already.
const EXCLUDE_OTHERS: Sql = sql!([
    "SELECT 1",
    "SET LOCAL lock_timeout = '60s'; SELECT pg_advisory_xact_lock(hashtext('steadfast_migrations'))"
]);
const WRITE_NOTHING: Sql = sql!("DELETE FROM steadfast_keys WHERE 1 = 0");

/// Creates steadfast's tables, or brings them up to date. Any number of processes may do this at once.
///
/// A database from a newer release is refused, and left untouched.
pub async fn migrate<DB: Database>(pool: &Pool<DB>) -> Result<(), Error> {
    DB::store(pool.clone()).migrate().await.map(drop)
}

/// The SQL that takes a database from format `from` to the latest.
pub fn migration_script(dialect: Dialect, from: usize) -> String {
    MIGRATIONS.iter().skip(from).map(|migration| migration.text(dialect)).collect::<Vec<_>>().join("\n")
}

fn known(rows: Vec<Row>) -> Result<i64, Error> {
    match rows.first().map(|row| row.get::<Option<i64>>("version")).transpose()?.flatten().unwrap_or(0) {
        found if found > FORMAT => Err(Error::Newer { found, known: FORMAT }),
        found => Ok(found.max(0)),
    }
}

impl Store {
    /// The format of the tables, or 0 if there are none. It only reads.
    pub(crate) async fn format(&self) -> Result<i64, Error> {
        if self.read(HAS_RECORD, args![]).await?.is_empty() { Ok(0) } else { known(self.read(FOUND, args![]).await?) }
    }

    /// Fails unless the tables are those of this release.
    pub async fn require_current(&self) -> Result<(), Error> {
        match self.format().await? {
            FORMAT => Ok(()),
            found => Err(Error::Outdated { found, needed: FORMAT }),
        }
    }

    /// Brings the tables up to date, and gives the format that they had.
    pub async fn migrate(&self) -> Result<i64, Error> {
        if self.format().await? == FORMAT {
            return Ok(FORMAT);
        }
        let mut tx = self.begin().await?;
        let mut conn = tx.conn();
        conn.script(EXCLUDE_OTHERS).await?;
        let found =
            if conn.run(HAS_RECORD, args![]).await?.is_empty() { 0 } else { known(conn.run(FOUND, args![]).await?)? };
        for &migration in MIGRATIONS.iter().skip(found as usize) {
            conn.script(migration).await?;
        }
        tx.commit().await.map(|()| found)
    }

    /// Fails unless the tables can be written. It takes no lock on SQLite for longer than a moment.
    pub(crate) async fn check_writable(&self) -> Result<(), Error> {
        Self::in_time(async { self.begin().await?.conn().script(WRITE_NOTHING).await }).await
    }
}
