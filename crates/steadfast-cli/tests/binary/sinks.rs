//! What a sink makes of each kind of message, and Kafka as a queue's receiver, on both databases.

use rdkafka::Message;
use rdkafka::message::Headers;
use serde_json::{Value, json};
use steadfast_testkit::*;

use crate::process::{Folder, Steadfast};

on_both!(
    with Kafka:
    two_results_under_one_key_are_both_kept_and_counted,
    a_bad_message_is_dead_with_its_reason_and_can_be_redriven,
    columns_come_from_every_part_of_a_record_and_keep_every_digit,
    an_older_version_never_overwrites_a_newer_and_a_tombstone_deletes,
    what_the_table_lacks_is_named_with_the_statement_that_adds_it,
    the_outbox_publishes_in_order_with_its_key_as_a_header,
    what_a_table_would_bend_or_refuse_is_dead_and_never_logged,
    nested_fields_match_in_any_case_and_a_redrive_counts_its_collisions
);

/// The manual's table.
pub(crate) async fn create_vitals(db: &Db) {
    db.execute(&crate::docs::block("recipes.md", "sql", "TABLE vitals")).await;
}

pub(crate) const VITALS: &str = "table = 'vitals'\nkey_columns = ['patient_id', 'event_time']\n";

pub(crate) fn config(db: &Db, kafka: &Kafka, settings: &str) -> String {
    format!(
        "store = '{}'\n[sink.vitals]\nbrokers = '{}'\ntopic = '{topic}'\nconsumer_group = '{topic}'
         kafka = {{ session.timeout.ms = 3000, 'max.poll.interval.ms' = 6000, heartbeat.interval.ms = 200 }}\n{settings}",
        db.url,
        kafka.brokers,
        topic = kafka.topic
    )
}

async fn lag(folder: &Folder) -> Value {
    folder.run(&["sinks", "status", "--json"]).await.json()["sinks"][0]["lag"].clone()
}

/// The sink's status, once the group has committed all that has been sent.
pub(crate) async fn caught_up(folder: &Folder, sink: &Steadfast) -> Value {
    until("there is no lag", async || {
        tokio::time::sleep(ms(200)).await;
        lag(folder).await == 0
    })
    .await;
    sink.status().await["sinks"][0].clone()
}

/// A topic, and a sink that reads it.
pub(crate) struct Pipeline {
    pub(crate) kafka: Kafka,
    pub(crate) folder: Folder,
    pub(crate) sink: Steadfast,
}

impl Pipeline {
    pub(crate) async fn start(db: &Db, settings: &str) -> Self {
        Self::on(Kafka::start(1).await, db, settings).await
    }

    pub(crate) async fn on(kafka: Kafka, db: &Db, settings: &str) -> Self {
        let folder = Folder::new();
        Self { sink: folder.serve(&config(db, &kafka, settings)).await, kafka, folder }
    }

    pub(crate) async fn restart(&mut self) {
        self.sink = self.folder.start(self.folder.command(&["run"])).await;
    }

    pub(crate) async fn lag(&self) -> Value {
        lag(&self.folder).await
    }

    pub(crate) async fn caught_up(&self) -> Value {
        caught_up(&self.folder, &self.sink).await
    }

    /// Gives the sink's status once it has dealt with them.
    pub(crate) async fn send<K: AsRef<str>, V: AsRef<[u8]>>(&self, records: impl IntoIterator<Item = (K, V)>) -> Value {
        self.kafka.send(records).await;
        self.caught_up().await
    }

    /// Has a new group read the whole topic, and gives the status of its sink.
    pub(crate) async fn replay(&self, db: &Db, settings: &str) -> Value {
        let (folder, group) = (Folder::new(), format!("consumer_group = '{}-", fastrand::u64(..)));
        caught_up(
            &folder,
            &folder.serve(&config(db, &self.kafka, settings).replace("consumer_group = '", &group)).await,
        )
        .await
    }

    /// Why each of its dead messages is dead, in the order of their offsets.
    pub(crate) async fn reasons(&self) -> Vec<String> {
        let mut dead = get(&self.sink.admin("/v1/sinks/vitals/dead")).await.json()["dead"].as_array().unwrap().clone();
        dead.sort_by_key(|dead| dead["offset"].as_i64());
        dead.iter().map(|dead| dead["reason"].as_str().unwrap().into()).collect()
    }

    pub(crate) async fn until_it_is_stalled_by(&self, cause: &str) {
        until(cause, async || {
            tokio::time::sleep(ms(100)).await;
            self.sink.status().await["sinks"][0]["problem"].as_str().is_some_and(|problem| problem.contains(cause))
                && get(&self.sink.admin("/metrics")).await.text().contains("steadfast_sink_stalled{sink=\"vitals\"} 1")
        })
        .await;
    }
}

async fn sunk(db: &Db, settings: &str, records: &[(&str, String)]) -> (Kafka, Folder, Steadfast, Value) {
    let (kafka, folder) = (Kafka::start(1).await, Folder::new());
    kafka.send(records.iter().cloned()).await;
    let sink = folder.serve(&config(db, &kafka, settings)).await;
    let status = caught_up(&folder, &sink).await;
    (kafka, folder, sink, status)
}

pub(crate) fn vital(patient: &str, time: &str, rate: impl Into<Value>) -> (&'static str, String) {
    ("k", json!({ "patient_id": patient, "event_time": time, "heart_rate": rate.into() }).to_string())
}

pub(crate) const NINE: &str = "2026-03-01T09:00:00Z";

pub(crate) fn tally(status: &Value) -> [u64; 4] {
    ["written", "duplicates", "collisions", "dead"].map(|name| status[name].as_u64().unwrap())
}

async fn rates(db: &Db) -> Vec<String> {
    db.texts("SELECT patient_id || ' ' || coalesce(CAST(heart_rate AS TEXT), '-') FROM vitals ORDER BY patient_id, event_time").await
}

async fn two_results_under_one_key_are_both_kept_and_counted(db: Db) {
    create_vitals(&db).await;
    let records = [
        vital("secret-a", NINE, 70),
        vital("secret-a", "2026-03-01T10:00:00+01:00", "70"),
        vital("secret-a", "2026-03-01 09:00:00.000 UTC", 90),
        vital("secret-a", "2026-03-01T09:00:00.000001Z", 71),
    ];
    let (kafka, folder, sink, status) = sunk(&db, VITALS, &records).await;
    assert_eq!((rates(&db).await, tally(&status)), (vec!["secret-a 90".into(), "secret-a 71".into()], [3, 1, 1, 0]));
    let listed = folder.run(&["sinks", "collisions", "--json"]).await.json();
    let displaced: Value = serde_json::from_str(listed["collisions"][0]["displaced"].as_str().unwrap()).unwrap();
    assert_eq!((&displaced["heart_rate"], &listed["collisions"][0]["offset"]), (&json!(70), &json!(2)));
    sink.logs("collided").await;
    let metrics = get(&sink.admin("/metrics")).await;
    assert!(metrics.text().contains("steadfast_sink_collisions_total{sink=\"vitals\"} 1"));
    assert!(!(sink.log() + metrics.text()).contains("secret"));

    // A new group reads it all again, and "keep" then leaves the row as it is.
    let again = config(&db, &kafka, &format!("{VITALS}on_collision = 'keep'"))
        .replace("consumer_group = '", "consumer_group = 'new-");
    let status = caught_up(&folder, &folder.serve(&again).await).await;
    assert_eq!(
        (rates(&db).await.remove(0), tally(&status), &status["stored_collisions"]),
        ("secret-a 90".into(), [0, 2, 0, 0], &json!(1))
    );
}

async fn a_bad_message_is_dead_with_its_reason_and_can_be_redriven(db: Db) {
    create_vitals(&db).await;
    let bad = [
        (("k", "{\"secret".into()), "not JSON"),
        (("k", "[1]".into()), "not a JSON object"),
        (vital("b", NINE, "secret"), "heart_rate is not a whole number"),
        (("k", json!({ "patient_id": "c" }).to_string()), "event_time is missing"),
        (vital("d", "2026-03-01T09:00:00", 1), "no zone"),
        (vital("e\0", NINE, 1), "NUL"),
        (("k", json!({ "patient_id": "f", "event_time": 1_772_355_600_000_i64 }).to_string()), "epoch_ms"),
        (vital("secret", NINE, -1), "constraint"),
    ];
    let good = (0..).map(|n| vital(&format!("good{n}"), NINE, n));
    let records: Vec<_> = bad.iter().zip(good).flat_map(|((bad, _), good)| [bad.clone(), good]).collect();
    let (kafka, folder, sink, status) = sunk(&db, VITALS, &records).await;
    assert_eq!(tally(&status), [8, 0, 0, 8]);
    let dead = get(&sink.admin("/v1/sinks/vitals/dead")).await.json();
    for (n, (((_, value), reason), dead)) in bad.iter().zip(dead["dead"].as_array().unwrap()).enumerate() {
        assert!(dead["reason"].as_str().unwrap().contains(reason), "{dead}");
        assert_eq!(
            [&dead["value"], &dead["offset"], &dead["topic"]],
            [&json!(value), &json!(2 * n), &json!(kafka.topic)]
        );
    }
    assert!(!sink.log().contains("secret"));

    folder.write("steadfast.toml", config(&db, &kafka, &format!("{VITALS}columns.event_time.as = 'epoch_ms'")));
    assert_eq!(folder.run(&["sinks", "redrive", "--dry-run"]).await.out, "1 would be redriven; 7 still dead\n");
    assert_eq!(folder.run(&["sinks", "redrive", "vitals"]).await.out, "1 redriven; 7 still dead\n");
    assert_eq!(
        (rates(&db).await.remove(0), db.number("SELECT count(*) FROM steadfast_dead_messages").await),
        ("f -".into(), 7)
    );
}

async fn columns_come_from_every_part_of_a_record_and_keep_every_digit(db: Db) {
    let (decimal, bytes, own) = match db.file() {
        Some(_) => ("TEXT", "BLOB", "tags TEXT, code TEXT CHECK (length(code) <= 2), weight REAL, time TEXT"),
        None => ("NUMERIC", "BYTEA", "tags TEXT[], code VARCHAR(2), weight NUMERIC(4, 1), time TIMESTAMPTZ"),
    };
    db.execute(&format!(
        r#"CREATE TABLE "Odd ""name"".x" ("select" TEXT, "it's ?" BIGINT NOT NULL, dose {decimal}, raw {bytes}, whole JSON, ok BOOLEAN,
           sent TIMESTAMPTZ, secs BIGINT, trace TEXT, unit TEXT DEFAULT 'bpm', camelCase INT, {own}, UNIQUE (time, "select"))"#
    ))
    .await;
    let settings = r#"table = 'Odd "name".x'
        key_columns = ["SELECT", "time"]
        columns = { select = "key:/id", "it's ?" = "/a~1b/1", raw = "key", whole = "/a~1b", sent = "timestamp", secs = { from = "timestamp", as = "epoch_s" }, trace = "header:trace" }"#;
    let full = r#"{"time": "2026-03-01T10:00:00+01:00", "a/b": [0, 9007199254740993], "dose": 0.1234567890123456789012, "ok": true,
                   "camelCase": 7, "tags": ["a\"", null], "weight": 70.04, "unit": "mg", "spare": 1}"#;
    let at_nine = |rest: &str| format!(r#"{{"time": "{NINE}", {rest}}}"#);
    let records = [
        (r#"{"id": "a"}"#, full.into()),
        (r#"{"id": "a"}"#, full.into()),
        (r#"{"id": "b"}"#, at_nine(r#""a/b": [0, 2]"#)),
        (r#"{"id": "a"}"#, at_nine(r#""unit": null"#)),
        (r#"{"id": "c"}"#, at_nine(r#""a/b": [0, 3], "code": "long""#)),
    ];
    let (.., status) = sunk(&db, settings, &records).await;
    assert_eq!((tally(&status), &status["unknown_fields"]), ([3, 1, 1, 1], &json!(2)));
    assert!((1 << 30..1 << 33).contains(&db.number(r#"SELECT max(secs) FROM "Odd ""name"".x""#).await));
    let rows = db.texts(
        r#"SELECT "select" || ' ' || "it's ?" || ' ' || coalesce(dose || ' ' || camelCase, '-') || ' ' || coalesce(unit, '-') || ' ' || length(raw)
           FROM "Odd ""name"".x" WHERE sent IS NOT NULL AND coalesce(ok, true) ORDER BY 1"#,
    );
    assert_eq!(rows.await, ["a 9007199254740993 0.1234567890123456789012 7 - 11", "b 2 - bpm 11"]);
}

async fn an_older_version_never_overwrites_a_newer_and_a_tombstone_deletes(db: Db) {
    db.execute("CREATE TABLE vitals (patient_id TEXT PRIMARY KEY, event_time INT, heart_rate INT, revision INT)").await;
    let settings = "table = 'vitals'\nkey_columns = 'patient_id'\nversion_column = 'revision'\non_tombstone = 'delete'\ncolumns.patient_id = 'key'";
    let put = |key, revision: u32, rate: u32| (key, json!({ "revision": revision, "heart_rate": rate }).to_string());
    let gone = |key| (key, String::new());
    let records = [
        put("a", 9, 1),
        put("a", 10, 2),
        put("a", 9, 1),
        put("a", 12, 2),
        put("a", 11, 3),
        put("b", 1, 4),
        gone("b"),
        gone("c"),
        put("c", 1, 5),
    ];
    let (.., status) = sunk(&db, settings, &records).await;
    assert_eq!((rates(&db).await, &status["stored_collisions"]), (vec!["a 2".into(), "c 5".into()], &json!(2)));
}

async fn what_the_table_lacks_is_named_with_the_statement_that_adds_it(db: Db) {
    let kafka = Kafka::start(1).await;
    let folder = Folder::with_config(&format!("admin = false\n{}", config(&db, &kafka, VITALS)));
    let mend = async |expected: &str| {
        let ran = folder.run(&["run"]).await;
        assert!(ran.code == 1 && ran.err.contains(expected), "{}", ran.err);
        db.execute(&ran.err[ran.err.find(expected).unwrap()..]).await;
    };
    mend("CREATE TABLE").await;
    db.execute("DROP TABLE vitals; CREATE TABLE vitals (patient_id TEXT UNIQUE)").await;
    mend("ALTER TABLE").await;
    mend("CREATE UNIQUE INDEX").await;
    folder.serve(&config(&db, &kafka, VITALS)).await;
}

async fn the_outbox_publishes_in_order_with_its_key_as_a_header(db: Db) {
    let kafka = Kafka::start(4).await;
    let url = format!("kafka://{0},{0}/{1}", kafka.brokers, kafka.topic);
    let _worker = Folder::new().serve(&crate::queues::config(&db, &url, "kafka.compression.type = 'zstd'")).await;
    let rows: Vec<_> = (0..10).map(|n| format!("('hooks', '{n}', 'foobar', 'k{n}')")).collect();
    db.execute(&format!(
        "INSERT INTO steadfast_outbox (queue, payload, ordering_key, idempotency_key) VALUES {}",
        rows.join(",")
    ))
    .await;
    for (n, record) in kafka.read(10).await.iter().enumerate() {
        let key = record.headers().unwrap().iter().find(|header| header.key == "idempotency-key").unwrap().value;
        assert_eq!((record.payload(), key), (Some(n.to_string().as_bytes()), Some(format!("k{n}").as_bytes())));
        // Java's murmur2 of this key is -790332482.
        assert_eq!((record.key(), record.partition()), (Some(&b"foobar"[..]), (-790_332_482 & i32::MAX) % 4));
    }
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn the_binary_has_tls_scram_and_the_codecs_and_quotes_no_property() {
    let (db, kafka) = (Db::sqlite(), Kafka::start(1).await);
    create_vitals(&db).await;
    let with =
        |properties: &str| config(&db, &kafka, VITALS).replace("kafka = {", &format!("kafka = {{ {properties},"));
    let features =
        "builtin.features = 'ssl,sasl_scram,sasl_plain,gzip,snappy,lz4,zstd', security.protocol = 'sasl_ssl'";
    let login = "sasl.mechanism = 'SCRAM-SHA-512', sasl.username = 'me', sasl.password = '${TOKEN}'";
    // The broker does not speak TLS, and the sink must still stop.
    let mut sink = Folder::new().serve(&with(&format!("{features}, {login}"))).await;
    sink.logs("SSL").await;
    sink.signal("TERM").await;
    assert!(sink.exit_code().await == Some(0) && !sink.log().contains("s3cret"));
    for (property, cause) in [
        ("sasl.pasword = 's3cret'", "not a property"),
        ("fetch.max.bytes = 's3cret'", "value"),
        ("enable.auto.commit = true", "by itself"),
    ] {
        let ran = Folder::with_config(&with(property)).run(&["check"]).await;
        assert!(ran.code == 2 && ran.err.contains(cause) && !ran.err.contains("s3cret"), "{}", ran.err);
    }
}

async fn what_a_table_would_bend_or_refuse_is_dead_and_never_logged(db: Db) {
    let (table, odd) = match db.file() {
        Some(_) => (
            "CREATE TABLE t (k TEXT, v INT, odd STRING, version TEXT); CREATE UNIQUE INDEX i ON t (k COLLATE NOCASE)",
            ["007", "12345678901234567890123"],
        ),
        None => (
            "CREATE TABLE t (k TEXT PRIMARY KEY, v INT, odd TSVECTOR, version TEXT);
             CREATE FUNCTION bend() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               IF NEW.odd = 'secret' THEN RAISE 'no %', NEW.odd USING ERRCODE = '45000'; END IF;
               NEW.k = lower(NEW.k); RETURN NEW; END $$;
             CREATE TRIGGER bend BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION bend()",
            ["secret", "'secret"],
        ),
    };
    db.execute(table).await;
    let records = [
        json!({ "k": "ab", "v": 1, "version": "a" }),
        json!({ "k": "AB", "v": 2, "version": "a" }),
        json!({ "k": "c", "version": 9 }),
        json!({ "k": "d", "odd": odd[0], "version": "a" }),
        json!({ "k": "e", "odd": odd[1], "version": "a" }),
        json!({ "k": "f", "odd": "fine", "version": "a" }),
    ];
    let settings = "table = 't'\nkey_columns = 'k'\nversion_column = 'version'";
    let (_kafka, _, sink, status) = sunk(&db, settings, &records.map(|record| ("k", record.to_string()))).await;
    assert_eq!(tally(&status), [2, 0, 0, 4]);
    assert!(!sink.log().contains("secret"));
}

async fn nested_fields_match_in_any_case_and_a_redrive_counts_its_collisions(db: Db) {
    db.execute("CREATE TABLE t (k TEXT PRIMARY KEY, hr INT, later INT)").await;
    let records = [
        json!({ "k": NINE, "reading": { "hr": 60 }, "later": "x" }),
        json!({ "k": "20260301T090000Z", "Reading": { "HR": 70, "spo2": 99 } }),
        json!({ "k": "Sun, 01 Mar 2026 09:00:00 GMT", "reading": 72 }),
    ];
    let settings = "table = 't'\nkey_columns = 'k'\ncolumns.hr = '/reading/hr'";
    let (_kafka, _, sink, status) = sunk(&db, settings, &records.map(|record| ("k", record.to_string()))).await;
    assert_eq!((tally(&status), &status["unknown_fields"]), ([1, 1, 0, 1], &json!(2)));
    db.execute("ALTER TABLE t DROP COLUMN later").await;
    assert_eq!(post(&sink.admin("/v1/sinks/vitals/redrive"), &[], "").await.json()["collisions"], 1);
    assert_eq!(sink.status().await["sinks"][0]["collisions"], 1);
}

#[tokio::test]
async fn two_sinks_cannot_share_a_topic_and_a_group() {
    let sink = |name| format!("[sink.{name}]\nbrokers = 'localhost:1'\ntopic = 't'\nconsumer_group = 'g'\n{VITALS}");
    let ran = Folder::with_config(&(sink("a") + &sink("b"))).run(&["check"]).await;
    assert!(ran.code == 2 && ran.err.contains("consumer_group is also sink.a's"), "{}", ran.err);
}
