//! Whether a store takes writes, and what to do when it stops.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::sql::Sql;
use crate::store::Store;
use crate::{Error, args, sql};

/// PostgreSQL refuses this when it is read-only, though it changes nothing.
const WRITE_NOTHING: Sql = sql!("DELETE FROM steadfast_keys WHERE 1 = 0");

/// SQLite meets a full disk only when it writes a page. No queue can have the empty name.
const WRITE_A_PAGE: Sql = sql!([
    "INSERT INTO steadfast_queues (name) VALUES ('') ON CONFLICT (name) DO UPDATE SET rate_spent_to = rate_spent_to + 1",
    "DELETE FROM steadfast_keys WHERE 1 = 0"
]);

/// For how long a failed write is held against its store.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

/// The latest failure of each kind in each store of this process, with the store's name.
static FAILURES: Mutex<Vec<(String, Instant, Failure)>> = Mutex::new(Vec::new());

enum Failure {
    /// A probe may pass all the same: its write is small, and on PostgreSQL its commit waits for nothing.
    Hidden(String),
    /// This explains a probe that runs out of time.
    Locked(String),
}

impl Failure {
    fn of(error: &Error) -> Option<Self> {
        match error {
            Error::CommitUnknown(cause) if matches!(**cause, Error::Timeout) || cause.is_about_the_disk() => {
                Some(Self::Hidden(format!("a commit was not acknowledged: {cause}")))
            }
            _ if error.is_about_the_disk() => {
                Some(Self::Hidden(format!("{error}; the disk may be full, or a file may have reached a size limit")))
            }
            _ => error.is_about_a_lock().then(|| Self::Locked(error.to_string())),
        }
    }
}

impl Store {
    /// The same for all pools of one database.
    fn name(&self) -> String {
        match *self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(ref pool, _) => pool.connect_options().get_filename().display().to_string(),
            #[cfg(feature = "postgres")]
            Self::Postgres(ref pool) => {
                let options = pool.connect_options();
                format!("{:?}", (options.get_host(), options.get_port(), options.get_database()))
            }
        }
    }

    /// Fails unless the tables can be written. It changes nothing.
    pub(crate) async fn check_writable(&self) -> Result<(), Error> {
        self.write(WRITE_NOTHING, args![]).await.map(drop)
    }

    /// Tries a write, and says why the store takes none.
    pub async fn problem(&self) -> Option<String> {
        let refusal = self.write(WRITE_A_PAGE, args![]).await.err();
        let (name, failures) = (self.name(), FAILURES.lock());
        let recent = failures.iter().filter(|(store, at, _)| *store == name && at.elapsed() < REMEMBERED_FOR);
        let mut causes = recent.filter_map(|(.., failure)| match failure {
            Failure::Hidden(cause) => Some(cause.clone()),
            Failure::Locked(cause) => matches!(refusal, Some(Error::Timeout)).then(|| cause.clone()),
        });
        let explain = |error: &Error| if error.is_read_only() { &Error::ReadOnly } else { error }.to_string();
        causes.next().or_else(|| refusal.as_ref().map(explain))
    }

    /// Acts on an error that says something of the store as a whole. Whoever runs statements in a transaction reports
    /// their errors here.
    pub fn notice(&self, error: &Error) {
        if let Some(failure) = Failure::of(error) {
            let (name, kind, mut failures) = (self.name(), std::mem::discriminant(&failure), FAILURES.lock());
            let is_replaced = |store: &String, other: &Failure| *store == name && std::mem::discriminant(other) == kind;
            failures.retain(|(store, at, other)| at.elapsed() < REMEMBERED_FOR && !is_replaced(store, other));
            failures.push((name, Instant::now(), failure));
        }
        #[cfg(feature = "postgres")]
        if let Self::Postgres(pool) = self {
            if error.is_read_only() {
                crate::postgres::discard_read_only_sessions(pool);
            } else if error.may_be_about_certificates() {
                crate::postgres::reload_certificates(pool);
            }
        }
    }
}
