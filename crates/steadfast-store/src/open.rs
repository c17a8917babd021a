//! Opens a store from its URL, with the options that make it durable.
#![cfg_attr(not(all(feature = "sqlite", feature = "postgres")), allow(unreachable_code))]

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::sql::Dialect;
use crate::store::{PATIENCE, Store};
use crate::{Database, Error, args, sql};

/// Where a store is. It prints without its password.
#[derive(Clone)]
pub enum Location {
    /// A SQLite file.
    #[cfg(feature = "sqlite")]
    Sqlite(Box<sqlx::sqlite::SqliteConnectOptions>),
    /// A PostgreSQL database.
    #[cfg(feature = "postgres")]
    Postgres(Box<sqlx::postgres::PgConnectOptions>),
}

impl Location {
    /// Reads a URL. A relative SQLite path starts at `folder`. The error never quotes the URL.
    pub fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        const EXAMPLE: &str = "write it as sqlite://steadfast.db or postgres://user:password@host/database";
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                if rest.contains(":memory:") || rest.contains("mode=memory") || rest.trim_matches('/').is_empty() {
                    return Err(format!("is not a file, so it would lose everything at exit; {EXAMPLE}"));
                }
                let options: sqlx::sqlite::SqliteConnectOptions = format!("sqlite:{rest}")
                    .parse()
                    .map_err(|_| format!("has an option that SQLite does not know; {EXAMPLE}"))?;
                let file: PathBuf = folder.join(options.get_filename());
                Ok(Self::Sqlite(options.filename(file).into()))
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" if !has_only_known_parts(rest) => {
                Err("has an option that is not known, or a password that is not percent-encoded; correct it".into())
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => url.parse().map(|options| Self::Postgres(Box::new(options))).map_err(|_| {
                format!("is not a well-formed PostgreSQL URL; percent-encode the password, and {EXAMPLE}")
            }),
            _ => Err(format!("is neither SQLite nor PostgreSQL; {EXAMPLE}")),
        }
    }

    /// Which database it is.
    pub fn dialect(&self) -> Dialect {
        match *self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Dialect::Sqlite,
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Dialect::Postgres,
        }
    }

    /// The file, if it is SQLite.
    pub fn file(&self) -> Option<&Path> {
        match *self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(ref options) => Some(options.get_filename()),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }

    /// Connects, and makes sure that the tables are current and writable. Gives the format that they had.
    ///
    /// Nothing is changed until the store is known to be one that this release understands.
    pub async fn open(&self, migrate: bool) -> Result<(Store, i64), Error> {
        let store = Store::in_time(self.connect(migrate)).await?;
        let prepared = async {
            if migrate {
                store.format().await.map(drop)?
            } else {
                store.require_current().await?
            }
            if self.dialect() == Dialect::Sqlite {
                use_wal(&store).await?;
            }
            let found = store.migrate().await?;
            store.check_writable().await.map(|()| found)
        };
        match prepared.await {
            Ok(found) => Ok((store, found)),
            Err(error) => {
                let _ = tokio::time::timeout(PATIENCE, store.close()).await;
                Err(error)
            }
        }
    }

    async fn connect(&self, create: bool) -> Result<Store, Error> {
        match *self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(ref options) => {
                let options =
                    options.clone().create_if_missing(create).synchronous(sqlx::sqlite::SqliteSynchronous::Full);
                Ok(sqlx::Sqlite::store(pool_options(4).connect_with(options.busy_timeout(PATIENCE / 5 * 4)).await?))
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(ref options) => {
                use sqlx::{ConnectOptions, Connection};
                // A pool would keep trying, and report a timeout in place of the cause.
                options.connect().await?.close().await?;
                Ok(sqlx::Postgres::store(pool_options(16).connect_lazy_with(*options.clone())))
            }
        }
    }
}

/// sqlx ignores an unknown option, so a misspelt `sslmode` would verify nothing. And a password with a bare `/` would be
/// taken for the database's name, and printed.
fn has_only_known_parts(after_scheme: &str) -> bool {
    const OPTIONS: &str = "sslmode ssl-mode sslrootcert ssl-root-cert ssl-ca sslcert ssl-cert sslkey ssl-key host hostaddr port \
                           dbname user password application_name options statement-cache-capacity";
    let (before, query) = after_scheme.split_once('?').unwrap_or((after_scheme, ""));
    let mut names = query.split('&').filter(|pair| !pair.is_empty()).filter_map(|pair| pair.split(['=', '[']).next());
    !before.trim_start_matches('/').split_once('/').is_some_and(|(_, database)| database.contains('@'))
        && names.all(|name| OPTIONS.split_whitespace().any(|known| known == name))
}

fn pool_options<DB: Database>(connections: u32) -> sqlx::pool::PoolOptions<DB> {
    use sqlx::Connection;
    // A connection in steady use is not worth a round trip to test.
    sqlx::pool::PoolOptions::<DB>::new()
        .max_connections(connections)
        .acquire_timeout(PATIENCE / 5 * 3)
        .test_before_acquire(false)
        .before_acquire(|connection, metadata| {
            Box::pin(
                async move { Ok(metadata.idle_for < Duration::from_millis(500) || connection.ping().await.is_ok()) },
            )
        })
}

/// The switch needs the file to itself, and SQLite does not wait for that.
async fn use_wal(store: &Store) -> Result<(), Error> {
    const BUSY: u16 = 5;
    let policy = steadfast::Policy::with(|settings| {
        (settings.attempts, settings.budget, settings.breaker) = (100, None, None);
        settings.backoff.cap = settings.backoff.base;
    });
    let policy = policy.unwrap_or_default();
    let switch = policy.idempotent(|_| store.read(sql!("PRAGMA journal_mode = WAL"), args![]));
    let switched = switch.when(|error| error.sqlite_code() == Some(BUSY)).await;
    switched.map(drop).map_err(|error| error.into_last().unwrap_or(Error::Timeout))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(ref options) => write!(f, "sqlite://{}", options.get_filename().display()),
            #[cfg(feature = "postgres")]
            Self::Postgres(ref it) => {
                write!(f, "postgres://{}:{}/{}", it.get_host(), it.get_port(), it.get_database().unwrap_or(""))
            }
        }
    }
}
