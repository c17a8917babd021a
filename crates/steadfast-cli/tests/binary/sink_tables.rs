//! A sink and the user's table: its constraints, triggers, collations, partitions and locks, and deleted rows.

use serde_json::{Value, json};
use steadfast_testkit::*;

use crate::sinks::{Pipeline, config, tally};

on_both!(
    with Kafka:
    a_deleted_row_stays_deleted_until_a_higher_version_comes,
    an_old_tombstone_spares_a_newer_row,
    a_tombstone_deletes_after_a_trigger_has_raised_the_version_or_its_type_has_changed,
    a_change_of_case_is_a_change_whatever_the_collation,
    a_message_that_the_table_refuses_in_any_way_is_dead_alone,
    a_trigger_that_lacks_its_own_table_kills_no_message,
    a_replay_fires_no_trigger_and_spends_no_sequence,
    defaults_identities_and_triggers_work_as_for_a_plain_insert
);

const BY_ID: &str = "table = 't'\nkey_columns = 'id'\n";
const VERSIONED: &str =
    "table = 't'\nkey_columns = 'id'\nversion_column = 'v'\non_tombstone = 'delete'\ncolumns.id = 'key'";

fn unkeyed(values: impl IntoIterator<Item = Value>) -> Vec<(&'static str, String)> {
    values.into_iter().map(|value| ("k", value.to_string())).collect()
}

fn version(key: &str, number: u32) -> (&str, String) {
    (key, json!({ "v": number }).to_string())
}

fn tombstone(key: &str) -> (&str, String) {
    (key, String::new())
}

async fn versions(db: &Db) -> Vec<String> {
    db.texts("SELECT id || v FROM t ORDER BY id").await
}

async fn a_deleted_row_stays_deleted_until_a_higher_version_comes(db: Db) {
    db.execute("CREATE TABLE t (id TEXT PRIMARY KEY, v INT); INSERT INTO t VALUES ('c', 2)").await;
    let pipeline = Pipeline::start(&db, VERSIONED).await;
    // In one batch, each in a batch of its own, and for a row that the sink did not write.
    pipeline.send([version("a", 1), version("a", 2), tombstone("a"), version("a", 1), version("a", 2)]).await;
    for record in [version("b", 1), version("b", 2), tombstone("b"), version("b", 1)] {
        pipeline.send([record]).await;
    }
    pipeline.send([tombstone("c"), version("c", 1)]).await;
    assert_eq!(versions(&db).await, [""; 0]);
    pipeline.send(["a", "b", "c"].map(|key| version(key, 3))).await;
    assert_eq!(versions(&db).await, ["a3", "b3", "c3"]);

    let replayed = pipeline.replay(&db, VERSIONED).await;
    assert_eq!((versions(&db).await.len(), tally(&replayed)), (3, [0, 14, 0, 0]));
    db.execute("DELETE FROM t").await;
    pipeline.replay(&db, VERSIONED).await;
    assert_eq!(versions(&db).await, ["a3", "b3", "c3"]);
}

async fn an_old_tombstone_spares_a_newer_row(db: Db) {
    db.execute("CREATE TABLE t (id TEXT PRIMARY KEY, v INT); INSERT INTO t VALUES ('b', 7)").await;
    let pipeline = Pipeline::on(Kafka::start(2).await, &db, VERSIONED).await;
    pipeline.send([version("a", 1), version("b", 1), version("d", 1)]).await;
    db.execute("UPDATE t SET v = 5 WHERE id = 'a'").await;
    // Another producer has another partition, and its row is later than the tombstone.
    let now = jiff::Timestamp::now().as_millisecond();
    pipeline.kafka.send_one(|record| record.key("c").payload(&br#"{"v": 9}"#[..]).partition(0).timestamp(now)).await;
    pipeline.caught_up().await;
    pipeline.kafka.send_one(|record| record.key("c").partition(1).timestamp(now - 1000)).await;
    pipeline.send(["a", "b", "d"].map(tombstone)).await;
    assert_eq!(versions(&db).await, ["a5", "b7", "c9"]);
}

async fn a_tombstone_deletes_after_a_trigger_has_raised_the_version_or_its_type_has_changed(db: Db) {
    db.execute("CREATE TABLE t (id TEXT PRIMARY KEY, v TIMESTAMPTZ)").await;
    let pipeline = Pipeline::start(&db, VERSIONED).await;
    pipeline.send([("a", r#"{"v": "2026-03-01T09:00:00Z"}"#)]).await;
    let raise = "UPDATE t SET v = v + 10 WHERE id = NEW.id";
    db.execute("DROP TABLE t; CREATE TABLE t (id TEXT PRIMARY KEY, v INT); INSERT INTO t VALUES ('a', 0)").await;
    db.execute(&trigger(&db, "AFTER", raise)).await;
    let status =
        pipeline.send([version("a", 1), version("b", 1), version("c", 1), tombstone("a"), tombstone("b")]).await;
    assert_eq!((versions(&db).await, &status["dead"]), (vec!["c11".into()], &json!(0)));
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn sqlites_own_ideas_of_case_and_of_conflict_lose_no_row() {
    let db = Db::sqlite();
    db.execute("CREATE TABLE t (id TEXT COLLATE NOCASE PRIMARY KEY, v INT)").await;
    let pipeline = Pipeline::start(&db, &format!("{BY_ID}on_collision = 'replace'")).await;
    let send =
        async |rows: [(&str, u32); 2]| pipeline.send(unkeyed(rows.map(|(id, v)| json!({ "id": id, "v": v })))).await;
    send([("É", 1), ("é", 2)]).await;
    assert_eq!(versions(&db).await, ["É1", "é2"]);
    db.execute("DROP TABLE t; CREATE TABLE t (id TEXT PRIMARY KEY, v INT UNIQUE ON CONFLICT IGNORE); INSERT INTO t VALUES ('a', 1)").await;
    send([("a", 2), ("b", 1)]).await;
    assert_eq!(versions(&db).await, ["a2", "b1"]);
}

async fn a_change_of_case_is_a_change_whatever_the_collation(db: Db) {
    db.execute(match db.file() {
        Some(_) => "CREATE TABLE t (id TEXT COLLATE NOCASE PRIMARY KEY, name TEXT COLLATE NOCASE, other TEXT COLLATE RTRIM)",
        None => {
            "CREATE EXTENSION citext; CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
             CREATE TABLE t (id TEXT COLLATE blind PRIMARY KEY, name TEXT COLLATE blind, other CITEXT)"
        }
    })
    .await;
    let other = if db.file().is_some() { "x " } else { "X" };
    let values = [
        json!({ "id": "a", "name": "mcdonald", "other": "x" }),
        json!({ "id": "a", "name": "McDonald" }),
        json!({ "id": "a", "other": other }),
        json!({ "id": "A" }),
        json!({ "id": "A" }),
    ];
    let status = Pipeline::start(&db, BY_ID).await.send(unkeyed(values)).await;
    let rows = db.texts("SELECT id || name || CAST(other AS TEXT) FROM t").await;
    assert_eq!((rows, tally(&status)), (vec![format!("AMcDonald{other}")], [4, 1, 3, 0]));
}

async fn a_message_that_the_table_refuses_in_any_way_is_dead_alone(db: Db) {
    let (table, bad) = match db.file() {
        Some(_) => (
            "CREATE TABLE parents (id INT PRIMARY KEY);
             CREATE TABLE t (id INT PRIMARY KEY, doc TEXT, n INT NOT NULL ON CONFLICT ROLLBACK DEFAULT 0,
                 parent INT REFERENCES parents DEFERRABLE INITIALLY DEFERRED);
             CREATE INDEX by_kind ON t (json_extract(doc, '$.kind'));
             CREATE TRIGGER refuse BEFORE INSERT ON t WHEN NEW.n = 13 BEGIN SELECT RAISE(ROLLBACK, 'unlucky'); END",
            [(json!({ "n": 13 }), "unlucky"), (json!({ "doc": "{" }), "malformed JSON"), (json!({ "n": null }), "NOT NULL")],
        ),
        None => (
            "CREATE EXTENSION hstore; CREATE TABLE parents (id INT PRIMARY KEY);
             CREATE TABLE t (id INT PRIMARY KEY, pairs HSTORE, n INT, parent INT REFERENCES parents DEFERRABLE INITIALLY DEFERRED);
             CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 IF NEW.n = 2 THEN NEW.n = (SELECT generate_series(1, 2)); END IF;
                 IF NEW.n = 13 THEN CASE NEW.n WHEN 0 THEN NULL; END CASE; END IF;
                 RETURN NEW; END $$;
             CREATE TRIGGER judge BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION judge()",
            [(json!({ "pairs": "a=>" }), "end of string"), (json!({ "n": 2 }), "more than one row"), (json!({ "n": 13 }), "case")],
        ),
    };
    db.execute(table).await;
    let bad = Vec::from_iter(bad.into_iter().chain([(json!({ "parent": 1 }), "foreign key")]));
    let values = (0..100).map(|id| {
        let mut value = bad.get(id / 20).filter(|_| id % 20 == 7).map_or(json!({}), |(value, _)| value.clone());
        value["id"] = id.into();
        value
    });
    let pipeline = Pipeline::start(&db, BY_ID).await;
    assert_eq!(tally(&pipeline.send(unkeyed(values)).await), [96, 0, 0, 4]);
    for (reason, (_, expected)) in pipeline.reasons().await.iter().zip(&bad) {
        assert!(reason.to_lowercase().contains(&expected.to_lowercase()), "{reason}");
    }
    assert_eq!(pipeline.folder.run(&["sinks", "redrive"]).await.out, "0 redriven; 4 still dead\n");
    db.execute("INSERT INTO parents VALUES (1)").await;
    assert_eq!(pipeline.folder.run(&["sinks", "redrive"]).await.out, "1 redriven; 3 still dead\n");
    assert_eq!(db.number("SELECT count(*) FROM t").await, 97);
}

/// What has each insert into `t` run this statement, `BEFORE` or `AFTER` it.
fn trigger(db: &Db, when: &str, statement: &str) -> String {
    match db.file() {
        Some(_) => format!("CREATE TRIGGER too {when} INSERT ON t BEGIN {statement}; END"),
        None => format!(
            "CREATE FUNCTION too() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$;
             CREATE TRIGGER too {when} INSERT ON t FOR EACH ROW EXECUTE FUNCTION too()"
        ),
    }
}

async fn a_trigger_that_lacks_its_own_table_kills_no_message(db: Db) {
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)").await;
    db.execute(&trigger(&db, "BEFORE", "INSERT INTO audit VALUES (NEW.id)")).await;
    let pipeline = Pipeline::start(&db, BY_ID).await;
    pipeline.kafka.send(unkeyed((0..10).map(|id| json!({ "id": id })))).await;
    pipeline.until_it_is_stalled_by("audit").await;
    db.execute("CREATE TABLE audit (id INT)").await;
    assert_eq!(tally(&pipeline.caught_up().await), [10, 0, 0, 0]);
}

async fn a_replay_fires_no_trigger_and_spends_no_sequence(db: Db) {
    let serial = if db.file().is_some() { "INTEGER PRIMARY KEY AUTOINCREMENT" } else { "BIGSERIAL" };
    db.execute(&format!("CREATE TABLE t (n {serial}, id INT UNIQUE); CREATE TABLE audit (id INT)")).await;
    db.execute(&trigger(&db, "BEFORE", "INSERT INTO audit VALUES (NEW.id)")).await;
    let pipeline = Pipeline::start(&db, BY_ID).await;
    let thousand = || (0..1000).rev().map(|id| json!({ "id": id }));
    pipeline.send(unkeyed(thousand().chain(thousand()))).await;
    let status = pipeline.send(unkeyed(thousand().chain([json!({ "id": -1 })]))).await;
    assert_eq!((tally(&status), db.number("SELECT count(*) FROM audit").await), ([1001, 2000, 0, 0], 1001));
    // The numbers follow the order of the messages, with no gap.
    assert_eq!(db.number("SELECT count(*) FROM t WHERE n + id = 1000").await, 1001);
}

async fn defaults_identities_and_triggers_work_as_for_a_plain_insert(db: Db) {
    db.execute(match db.file() {
        Some(_) => {
            "CREATE TABLE t (id INT UNIQUE, n INTEGER PRIMARY KEY, unit TEXT DEFAULT 'bpm', twice INT AS (id * 2));
             CREATE TABLE seen (unit TEXT PRIMARY KEY);
             CREATE TRIGGER sift BEFORE INSERT ON t BEGIN
                 INSERT OR IGNORE INTO seen VALUES (NEW.unit); SELECT RAISE(IGNORE) WHERE NEW.unit = 'noise'; END"
        }
        None => {
            "CREATE TABLE t (id INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n INT GENERATED BY DEFAULT AS IDENTITY,
                 unit TEXT DEFAULT 'bpm', twice INT GENERATED ALWAYS AS (id * 2) STORED);
             CREATE TABLE seen (unit TEXT PRIMARY KEY);
             CREATE FUNCTION sift() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO seen VALUES (NEW.unit) ON CONFLICT DO NOTHING;
                 RETURN CASE WHEN NEW.unit <> 'noise' THEN NEW END; END $$;
             CREATE TRIGGER sift BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION sift()"
        }
    })
    .await;
    let values = [
        json!({ "id": 5 }),
        json!({ "id": 6, "n": 40, "twice": 0 }),
        json!({ "id": 7, "unit": "noise" }),
        json!({ "id": 5, "unit": "mg" }),
    ];
    let status = Pipeline::start(&db, BY_ID).await.send(unkeyed(values)).await;
    assert_eq!(db.texts("SELECT id || ' ' || n || unit || twice FROM t ORDER BY id").await, ["5 1mg10", "6 40bpm12"]);
    assert_eq!(db.texts("SELECT unit FROM seen ORDER BY 1").await, ["bpm", "noise"]);
    assert_eq!((&status["dead"], &status["missing_columns"]), (&json!(0), &json!([])));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Kafka; run scripts/test"]
async fn json_that_jsonb_would_refuse_can_be_stored_and_replaced() {
    let db = Db::postgres().await;
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, doc JSON)").await;
    let documents = [
        r#""a\u0000""#,
        r#""a\u0000""#,
        r#"["\ud800"]"#,
        "1e999999",
        r#"{"a": 1, "b": "550e8400-e29b"}"#,
        r#"{"b":"550e8400-e29b","a":1}"#,
    ];
    let records = documents.map(|doc| ("k", format!(r#"{{"id": 1, "doc": {doc}}}"#)));
    assert_eq!(tally(&Pipeline::start(&db, BY_ID).await.send(records).await), [4, 2, 3, 0]);
    assert_eq!(db.texts("SELECT doc::text FROM t").await, [documents[4]]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Kafka; run scripts/test"]
async fn a_large_batch_keeps_every_character_and_a_wrong_guess_that_it_is_new_loses_nothing() {
    let db = Db::postgres().await;
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, note TEXT)").await;
    let (pipeline, note) = (Pipeline::start(&db, BY_ID).await, "a\tb\nc\r\\N\n\\.\n\u{1}é");
    for ids in [0..1000, 1000..2000, 2000..3000, 2500..3500] {
        pipeline.send(unkeyed(ids.map(|id| json!({ "id": id, "note": (id % 2 == 0).then_some(note) })))).await;
    }
    assert_eq!(tally(&pipeline.caught_up().await), [3500, 500, 0, 0]);
    assert_eq!(db.texts("SELECT DISTINCT coalesce(note, '') FROM t ORDER BY 1").await, ["", note]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Kafka; run scripts/test"]
async fn a_row_with_no_partition_waits_for_one() {
    let db = Db::postgres().await;
    db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (7)",
    )
    .await;
    let pipeline = Pipeline::start(&db, BY_ID).await;
    pipeline.kafka.send(unkeyed((0..10).map(|id| json!({ "id": id })))).await;
    pipeline.until_it_is_stalled_by("has no partition for the message at offset 7").await;
    db.execute("CREATE TABLE high PARTITION OF t DEFAULT").await;
    assert_eq!(tally(&pipeline.caught_up().await), [10, 0, 0, 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Kafka; run scripts/test"]
async fn a_locked_table_costs_no_connection_and_stops_nothing_else() {
    let (db, receiver) = (Db::postgres().await, Server::statuses(&[200]));
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT 1)").await;
    let _lock = db.session("BEGIN; LOCK t").await;
    let (kafka, queue) = (Kafka::start(1).await, format!("[queue.hooks]\nurl = '{}'", receiver.url));
    kafka.send(unkeyed([json!({ "id": 1 })])).await;
    let pipeline = Pipeline::on(kafka, &db, &format!("{BY_ID}{queue}")).await;
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    until("it has tried again and again", async || {
        assert!(db.number(waiting).await <= 1);
        tokio::time::sleep(ms(200)).await;
        pipeline.sink.log().matches("is locked by another transaction").count() >= scaled(2, 20)
    })
    .await;
    post(&pipeline.sink.admin("/v1/queues/hooks/jobs"), &[], "job").await;
    crate::queues::until_there_are(&pipeline.sink, "done", 1).await;
    drop(_lock);
    assert_eq!(tally(&pipeline.caught_up().await), [1, 0, 0, 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Kafka; run scripts/test"]
async fn two_sinks_that_insert_the_same_keys_at_once_kill_no_message() {
    let (db, kafka) = (Db::postgres().await, Kafka::start(1).await);
    db.execute("CREATE TABLE t (id INT PRIMARY KEY)").await;
    let first = Pipeline::on(kafka, &db, BY_ID).await;
    let other_group = config(&db, &first.kafka, BY_ID).replace("consumer_group = '", "consumer_group = 'other-");
    let folder = crate::process::Folder::new();
    let second = folder.serve(&other_group).await;
    for ids in [0..1, 1..20_000] {
        first.send(unkeyed(ids.map(|id| json!({ "id": id })))).await;
        crate::sinks::caught_up(&folder, &second).await;
    }
    let [first, second] = [first.caught_up().await, second.status().await["sinks"][0].clone()].map(|it| tally(&it));
    assert_eq!((first[0] + second[0], first[3] + second[3]), (20_000, 0));
}
