//! The bridge from sqlx's typed pools and transactions to the untyped store.

use sqlx::Pool;

use crate::connection::Conn;
use crate::store::Store;

/// `sqlx::Sqlite` or `sqlx::Postgres`.
pub trait Database: sqlx::Database + sealed::Sealed {
    /// Begins a transaction in which an application's own code runs. It keeps the application's isolation level.
    #[doc(hidden)]
    const BEGIN: &'static str;

    #[doc(hidden)]
    fn conn(connection: &mut Self::Connection) -> Conn<'_>;

    #[doc(hidden)]
    fn store(pool: Pool<Self>) -> Store;
}

mod sealed {
    pub trait Sealed {}
    #[cfg(feature = "sqlite")]
    impl Sealed for sqlx::Sqlite {}
    #[cfg(feature = "postgres")]
    impl Sealed for sqlx::Postgres {}
}

#[cfg(feature = "sqlite")]
impl Database for sqlx::Sqlite {
    // The lock is taken at the start, since a reader that turns writer fails without waiting.
    const BEGIN: &'static str = "BEGIN IMMEDIATE";

    fn conn(connection: &mut sqlx::SqliteConnection) -> Conn<'_> {
        Conn::Sqlite(connection)
    }

    fn store(pool: Pool<Self>) -> Store {
        let writer = crate::group_commit::SoleWriter::of(&pool);
        Store::Sqlite(pool, writer)
    }
}

#[cfg(feature = "postgres")]
impl Database for sqlx::Postgres {
    const BEGIN: &'static str = crate::postgres::BEGIN_FOR_AN_APPLICATION;

    fn conn(connection: &mut sqlx::PgConnection) -> Conn<'_> {
        Conn::Postgres(connection)
    }

    fn store(pool: Pool<Self>) -> Store {
        Store::Postgres(pool)
    }
}
