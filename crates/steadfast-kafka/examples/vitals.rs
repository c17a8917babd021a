//! Synthetic vitals from a topic to a table, through a handler of your own. It starts a mock broker, so it needs nothing.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqlitePoolOptions;
use steadfast_kafka::{Consumer, Settings};

#[derive(Serialize, Deserialize)]
struct Reading {
    patient_id: String,
    event_time: i64,
    heart_rate: i64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = MockCluster::new(1)?;
    let producer: FutureProducer =
        ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create()?;
    // The first ten are sent twice, as by a monitor that has reconnected.
    for n in (0..10).chain(0..100) {
        let reading =
            Reading { patient_id: format!("p{}", n % 5), event_time: 1_772_355_600 + n, heart_rate: 60 + n % 40 };
        let value = serde_json::to_vec(&reading)?;
        let record = FutureRecord::to("vitals").key(&reading.patient_id).payload(&value);
        producer.send(record, Duration::ZERO).await.map_err(|(error, _)| error)?;
    }

    let pool = SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
    steadfast_kafka::migrate(&pool).await?;
    sqlx::query("CREATE TABLE vitals (patient_id, event_time, heart_rate, PRIMARY KEY (patient_id, event_time))")
        .execute(&pool)
        .await?;

    let settings = Settings::new(&cluster.bootstrap_servers(), "vitals", "ward");
    let consumer = Consumer::new(settings, pool.clone()).handle(async |tx, batch| {
        for message in batch.messages() {
            match message.json::<Reading>() {
                Ok(reading) => {
                    let insert = sqlx::query("INSERT INTO vitals VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
                    insert
                        .bind(reading.patient_id)
                        .bind(reading.event_time)
                        .bind(reading.heart_rate)
                        .execute(&mut *tx)
                        .await?;
                }
                Err(error) => batch.reject(message, error),
            }
        }
        Ok(())
    });

    let rows = async || sqlx::query_scalar::<_, i64>("SELECT count(*) FROM vitals").fetch_one(&pool).await;
    let all_written = async {
        while rows().await.is_ok_and(|rows| rows < 100) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), consumer.run(all_written)).await??;
    println!("110 messages gave {} rows", rows().await?);
    Ok(())
}
