//! SQLite has one writer, and makes the others poll for their turn. So the writers of one process queue here, fairly,
//! and the single statements among them share a transaction and its flush to disk.
#![cfg(feature = "sqlite")]

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sqlx::{Sqlite, SqlitePool};
use tokio::sync::{OwnedMutexGuard, Semaphore, oneshot};

use crate::connection::{Conn, Row};
use crate::sql::{Sql, Value};
use crate::{Database, Error};

/// Further statements wait to join the next group.
const MAX_GROUP: usize = 1024;

static WRITERS: Mutex<Vec<(PathBuf, Weak<SoleWriter>)>> = Mutex::new(Vec::new());

type Reply = oneshot::Sender<Result<Vec<Row>, Error>>;

/// This process's queue for one file.
pub struct SoleWriter {
    turn: Arc<tokio::sync::Mutex<()>>,
    room: Semaphore,
    waiting: Mutex<Vec<(Sql, Vec<Value>, Reply)>>,
}

impl std::fmt::Debug for SoleWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SoleWriter")
    }
}

impl SoleWriter {
    pub(crate) fn of(pool: &SqlitePool) -> Arc<Self> {
        let (file, mut writers) = (pool.connect_options().get_filename().to_owned(), WRITERS.lock());
        writers.retain(|(_, writer)| writer.strong_count() > 0);
        writers.iter().filter(|(known, _)| *known == file).find_map(|(_, writer)| writer.upgrade()).unwrap_or_else(
            || {
                let writer =
                    Arc::new(Self { turn: Arc::default(), room: Semaphore::new(MAX_GROUP), waiting: Mutex::default() });
                writers.push((file, Arc::downgrade(&writer)));
                writer
            },
        )
    }

    pub(crate) async fn turn(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }

    pub(crate) async fn write(
        self: &Arc<Self>,
        pool: &SqlitePool,
        sql: Sql,
        args: Vec<Value>,
    ) -> Result<Vec<Row>, Error> {
        let (_room, (reply, replied)) = (self.room.acquire().await, oneshot::channel());
        {
            let mut waiting = self.waiting.lock();
            if waiting.is_empty() {
                tokio::spawn(self.clone().commit_group(pool.clone()));
            }
            if waiting.len() >= MAX_GROUP {
                waiting.retain(|(.., reply)| !reply.is_closed());
            }
            waiting.push((sql, args, reply));
        }
        replied.await.unwrap_or(Err(sqlx::Error::WorkerCrashed.into()))
    }

    async fn commit_group(self: Arc<Self>, pool: SqlitePool) {
        let _turn = self.turn().await;
        let begun = pool.begin_with(Sqlite::BEGIN).await;
        // A statement whose caller has given up was reported as failed, and must not run now.
        let group = std::mem::take(&mut *self.waiting.lock()).into_iter().filter(|(.., reply)| !reply.is_closed());
        let (statements, replies): (Vec<_>, Vec<_>) = group.map(|(sql, args, reply)| ((sql, args), reply)).unzip();
        let committed = async {
            let (mut tx, mut results) = (begun?, Vec::new());
            for (sql, args) in statements {
                const CONSTRAINT: u16 = 19;
                match Conn::Sqlite(&mut tx).run(sql, args).await {
                    // Any other error, such as a full disk, may have rolled the whole transaction back.
                    Err(error) if error.sqlite_code() != Some(CONSTRAINT) => return Err(error),
                    result => results.push(result),
                }
            }
            tx.commit().await?;
            Ok(results)
        };
        match committed.await {
            Ok(results) => replies.into_iter().zip(results).for_each(|(reply, result)| drop(reply.send(result))),
            Err(error) => replies.into_iter().for_each(|reply| {
                let copy = match &error {
                    Error::Database(sqlx::Error::PoolTimedOut) => sqlx::Error::PoolTimedOut,
                    other => sqlx::Error::Io(std::io::Error::other(other.to_string())),
                };
                drop(reply.send(Err(copy.into())));
            }),
        }
    }
}
