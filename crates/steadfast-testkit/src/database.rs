//! A fresh database for each test.

use std::path::{Path, PathBuf};

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use steadfast_store::internal::{Location, Store};
use tempfile::TempDir;

/// Runs each `async fn(Db)` on SQLite, and on PostgreSQL when the ignored tests are included.
/// After `with Kafka:`, both runs are among the ignored.
#[macro_export]
macro_rules! on_both {
    (with Kafka: $($test:ident),* $(,)?) => {
        $crate::on_both!($(#[ignore = "needs Kafka; run scripts/test"] $test),*);
    };
    ($($(#[$on_sqlite:meta])? $test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            $(#[$on_sqlite])?
            async fn sqlite() {
                super::$test($crate::Db::sqlite()).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL; run scripts/test"]
            async fn postgres() {
                super::$test($crate::Db::postgres().await).await;
            }
        }
    )*};
}

/// SQLite's lock is unfair, so it can take long to get from a busy writer.
const LOCK_THE_FILE: &str = "PRAGMA busy_timeout = 60000; BEGIN EXCLUSIVE";

pub struct Db {
    pub url: String,
    folder: Option<TempDir>,
    /// A database of the shared server, which is dropped with this.
    name: Option<String>,
}

fn server() -> String {
    std::env::var("STEADFAST_TEST_POSTGRES")
        .unwrap_or_else(|_| panic!("set STEADFAST_TEST_POSTGRES, or run scripts/test"))
}

impl Db {
    pub fn at(url: String) -> Self {
        Self { url, folder: None, name: None }
    }

    pub fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            url: format!("sqlite://{}/store.db?mode=rwc", folder.path().display()),
            folder: Some(folder),
            name: None,
        }
    }

    pub async fn postgres() -> Self {
        Self::postgres_with("").await
    }

    /// With these options of `CREATE DATABASE`.
    pub async fn postgres_with(options: &str) -> Self {
        let name = format!("steadfast_test_{:x}", fastrand::u64(..));
        Self::at(server()).execute(&format!("CREATE DATABASE {name} {options}")).await;
        let mut url = url::Url::parse(&server()).unwrap();
        url.set_path(&name);
        Self { url: url.into(), folder: None, name: Some(name) }
    }

    /// Its file, if it is SQLite.
    pub fn file(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.path().join("store.db"))
    }

    pub fn location(&self) -> Location {
        Location::parse(&self.url, Path::new(".")).unwrap()
    }

    /// Opens it, with its tables migrated.
    pub async fn store(&self) -> Store {
        self.location().open(true).await.unwrap().0
    }

    /// Runs statements on a connection of their own.
    pub async fn execute(&self, sql: &str) {
        self.session(sql).await.close().await;
    }

    /// Runs statements, and keeps their connection, with any transaction that they have opened.
    pub async fn session(&self, sql: &str) -> Session {
        let mut session = match self.folder {
            Some(_) => Session::Sqlite(SqliteConnection::connect(&self.url).await.unwrap()),
            None => Session::Postgres(PgConnection::connect(&self.url).await.unwrap()),
        };
        session.execute(sql).await;
        session
    }

    pub async fn number(&self, sql: &str) -> i64 {
        match self.session("SELECT 1").await {
            Session::Sqlite(mut it) => sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut it).await.unwrap(),
            Session::Postgres(mut it) => sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut it).await.unwrap(),
        }
    }

    /// The one text column of each row.
    pub async fn texts(&self, sql: &str) -> Vec<String> {
        match self.session("SELECT 1").await {
            Session::Sqlite(mut it) => sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut it).await.unwrap(),
            Session::Postgres(mut it) => sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut it).await.unwrap(),
        }
    }

    /// Takes it away: SQLite is locked by another writer, and PostgreSQL ends its connections and takes no new ones.
    pub async fn outage(&self) -> Outage {
        let Some(name) = &self.name else { return Outage(self.session(LOCK_THE_FILE).await, "COMMIT".into()) };
        let mut session = Self::at(server()).session(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false")).await;
        session
            .execute(&format!("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"))
            .await;
        Outage(session, format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"))
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        let Some(name) = self.name.take() else { return };
        let dropping = async move { Db::at(server()).execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await };
        let _ = std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(dropping)).join();
    }
}

pub enum Session {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Session {
    pub async fn execute(&mut self, sql: &str) {
        match self {
            Self::Sqlite(it) => drop(it.execute(AssertSqlSafe(sql)).await.unwrap()),
            Self::Postgres(it) => drop(it.execute(AssertSqlSafe(sql)).await.unwrap()),
        }
    }

    async fn close(self) {
        match self {
            Self::Sqlite(it) => it.close().await.unwrap(),
            Self::Postgres(it) => it.close().await.unwrap(),
        }
    }
}

pub struct Outage(Session, String);

impl Outage {
    pub async fn end(mut self) {
        self.0.execute(&self.1).await;
    }
}
