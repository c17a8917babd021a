//! What can go wrong with a store.

/// The store could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database refused, or could not be reached.
    #[error("{0}")]
    Database(#[from] sqlx::Error),
    /// The database did not answer in time.
    #[error("the database did not answer in time")]
    Timeout,
    /// The tables were written by a newer release.
    #[error("its tables have format {found}, and this release knows up to {known}; run a newer release")]
    #[non_exhaustive]
    Newer {
        /// The format in the database.
        found: i64,
        /// The latest format that this release knows.
        known: i64,
    },
    /// The tables are missing or old, and may not be migrated.
    #[error("its tables have format {found}, and this release needs {needed}; run `steadfast migrate`")]
    #[non_exhaustive]
    Outdated {
        /// The format in the database, or 0 if it has no tables.
        found: i64,
        /// The format that this release needs.
        needed: i64,
    },
}

#[doc(hidden)]
impl Error {
    /// The SQLSTATE, or SQLite's extended result code.
    pub fn code(&self) -> Option<String> {
        let Self::Database(error) = self else { return None };
        error.as_database_error()?.code().map(Into::into)
    }

    /// A statement failed earlier in this PostgreSQL transaction, so it can only roll back.
    pub fn is_aborted_transaction(&self) -> bool {
        self.code().as_deref() == Some("25P02")
    }

    /// SQLite's primary result code. A SQLSTATE has five characters, and an extended code four at most.
    pub(crate) fn sqlite_code(&self) -> Option<u16> {
        self.code().filter(|code| code.len() < 5)?.parse::<u16>().ok().map(|code| code & 0xff)
    }
}
