//! Kafka to PostgreSQL, against a Python consumer with batched upserts. The broker is librdkafka's mock cluster.

use std::process::Command;
use std::time::{Duration, Instant};

use steadfast_testkit::{Db, Kafka, reading};

use crate::Outcome;
use crate::process::{Process, repository};
use crate::report::tabulate;

/// The time is the database's own, from the first row to the last, so that joining the group is left out for both.
const TABLE: &str = "CREATE TABLE vitals (patient_id TEXT, event_time TIMESTAMPTZ, heart_rate INTEGER,
    written_at TIMESTAMPTZ DEFAULT clock_timestamp(), PRIMARY KEY (patient_id, event_time))";
const MICROS: &str = "SELECT (extract(epoch FROM max(written_at) - min(written_at)) * 1e6)::bigint FROM vitals";

async fn backlog(readings: u32) -> (Kafka, u32) {
    let kafka = Kafka::mock(64);
    kafka.send((0..readings).map(reading)).await;
    (kafka, readings)
}

/// Rows a second, and the most MiB that were resident.
async fn drain((Kafka { brokers, topic, .. }, readings): &(Kafka, u32), python: bool) -> Outcome<Vec<f64>> {
    let (db, group) = (Db::postgres().await, fastrand::u64(..).to_string());
    db.execute(TABLE).await;
    let consumer = if python {
        let peer = repository("crates/steadfast-bench/peers/consumer.py");
        Process::start(
            Command::new(repository("scripts/python")).arg(peer).args([brokers, topic, &group, &db.url]),
            "",
        )?
    } else {
        Process::steadfast(&format!(
            "store = '{}'\nadmin = 0\n[sink.vitals]\nbrokers = '{brokers}'\ntopic = '{topic}'\nconsumer_group = '{group}'
             table = 'vitals'\nkey_columns = ['patient_id', 'event_time']",
            db.url
        ))?
    };
    let start = Instant::now();
    while db.number("SELECT count(*) FROM vitals").await < i64::from(*readings) {
        if start.elapsed().as_secs() > 600 {
            return Err(format!("the rows did not all come: {}", consumer.log()).into());
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
    Ok(vec![f64::from(*readings) * 1e6 / db.number(MICROS).await as f64, consumer.mib("VmHWM")?])
}

pub(crate) fn run() -> Outcome {
    let runtime = tokio::runtime::Runtime::new()?;
    [(200_000, 5), (2_000_000, 3)].into_iter().try_for_each(|(readings, rounds)| {
        let (backlog, title) =
            (runtime.block_on(backlog(readings)), format!("Kafka to PostgreSQL, {readings} readings"));
        tabulate(&title, &["rows/s", "MiB at most"], rounds, &["steadfast", "Python"], |n| {
            runtime.block_on(drain(&backlog, n == 1))
        })
    })
}
