//! A service whose orders take effect once:
//!
//! ```sh
//! cargo run --example orders -- 'sqlite://orders.db?mode=rwc' 127.0.0.1:8000
//! curl -i localhost:8000/orders -H 'X-Account-Id: 7' -H 'Idempotency-Key: first' -d hat
//! ```

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use sqlx::{Executor, PgPool, Pool, Postgres, Sqlite, SqlitePool};
use steadfast_idempotency::{Database, Idempotency, Scope, Tx, migrate};

type Error = Box<dyn std::error::Error>;

const INSERT: &str = "INSERT INTO orders (item) VALUES ($1) RETURNING id";

async fn on_sqlite(mut tx: Tx<Sqlite>, item: String) -> (StatusCode, String) {
    answer(sqlx::query_scalar(INSERT).bind(item).fetch_one(&mut *tx).await)
}

async fn on_postgres(mut tx: Tx<Postgres>, item: String) -> (StatusCode, String) {
    answer(sqlx::query_scalar(INSERT).bind(item).fetch_one(&mut *tx).await)
}

fn answer(id: sqlx::Result<i64>) -> (StatusCode, String) {
    id.map_or((StatusCode::SERVICE_UNAVAILABLE, String::new()), |id| (StatusCode::CREATED, format!("order {id}\n")))
}

async fn serve<DB: Database>(pool: Pool<DB>, create: MethodRouter, address: &str) -> Result<(), Error> {
    migrate(&pool).await?;
    let app =
        Router::new().route("/orders", create).layer(Idempotency::new(pool, Scope::header("X-Account-Id".parse()?)));
    let listener = tokio::net::TcpListener::bind(address).await?;
    eprintln!("orders listening on {} and ready", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let [_, url, address] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a database URL and an address".into());
    };
    if url.starts_with("sqlite:") {
        let pool = SqlitePool::connect(url).await?;
        pool.execute(
            "PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT)",
        )
        .await?;
        serve(pool, post(on_sqlite), address).await
    } else {
        let pool = PgPool::connect(url).await?;
        pool.execute("CREATE TABLE IF NOT EXISTS orders (id BIGSERIAL PRIMARY KEY, item TEXT)").await?;
        serve(pool, post(on_postgres), address).await
    }
}
