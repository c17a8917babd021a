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

    /// The values were refused, so the same statement may succeed with others.
    pub fn is_about_the_data(&self) -> bool {
        const TOO_BIG_TO_MISMATCH: std::ops::RangeInclusive<u16> = 18..=20;
        const SEQUENCE_EXHAUSTED: &str = "2200H";
        // Data, constraints, limits of size, and what a trigger raises.
        let classes = ["22", "23", "54", "P0"];
        match (self.sqlite_code(), self.code()) {
            (Some(code), _) => TOO_BIG_TO_MISMATCH.contains(&code),
            (None, code) => {
                code.is_some_and(|code| code != SEQUENCE_EXHAUSTED && classes.iter().any(|it| code.starts_with(it)))
            }
        }
    }

    /// Its text, unless it is of a class whose text may quote a row.
    pub fn without_values(&self) -> String {
        let about_the_server = ['0', '4', '5'];
        match self.code().filter(|code| code.len() == 5 && !code.starts_with(about_the_server)) {
            Some(code) if !["25", "28", "3D", "3F"].iter().any(|class| code.starts_with(class)) => {
                format!("SQLSTATE {code}")
            }
            _ => self.to_string(),
        }
    }

    /// SQLite's primary result code. A SQLSTATE has five characters, and an extended code four at most.
    pub(crate) fn sqlite_code(&self) -> Option<u16> {
        self.code().filter(|code| code.len() < 5)?.parse::<u16>().ok().map(|code| code & 0xff)
    }
}
