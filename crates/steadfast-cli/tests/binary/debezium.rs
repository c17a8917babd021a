//! Debezium's change events: from a real PostgreSQL through Connect, and in orders that it seldom produces.

use std::collections::BTreeMap;

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::{Value, json};
use steadfast_testkit::*;

use crate::process::Folder;
use crate::sinks::{Pipeline, config, tally};

on_both!(
    with Kafka:
    an_event_that_is_sent_again_never_undoes_a_later_one,
    a_value_that_debezium_leaves_out_is_kept_even_across_a_change_of_key,
    a_rows_own_version_counts_where_the_events_have_no_position,
    a_table_that_takes_the_events_themselves_keeps_every_one
);

const BY_ID: &str = "table = 't'\nkey_columns = 'id'\non_tombstone = 'delete'\n";
const UNAVAILABLE: &str = "__debezium_unavailable_value";

fn event(op: &str, lsn: u64, row: Value) -> (String, String) {
    let (before, after) = if op == "d" { (&row, &Value::Null) } else { (&Value::Null, &row) };
    let value =
        json!({ "op": op, "before": before, "after": after, "source": { "connector": "postgresql", "lsn": lsn } });
    (json!({ "id": row["id"] }).to_string(), value.to_string())
}

async fn names(db: &Db) -> Vec<String> {
    db.texts("SELECT id || ' ' || coalesce(name, '-') FROM t ORDER BY id").await
}

async fn an_event_that_is_sent_again_never_undoes_a_later_one(db: Db) {
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, name TEXT, lsn BIGINT)").await;
    let pipeline = Pipeline::start(&db, &format!("{BY_ID}version_column = 'lsn'")).await;
    let put = |op, lsn, id: u32, name: &str| event(op, lsn, json!({ "id": id, "name": name }));
    let tombstone = |id: u32| (json!({ "id": id }).to_string(), String::new());
    let unwrapped = |op: &str, lsn: u64, name: &str| {
        let row = json!({ "id": 4, "name": name, "__op": op, "__lsn": lsn, "__deleted": (op == "d").to_string() });
        (String::new(), row.to_string())
    };
    let log = [
        put("r", 10, 1, "read"),
        put("u", 11, 1, "updated"),
        put("c", 12, 2, "created"),
        put("d", 13, 2, ""),
        tombstone(2),
        put("c", 14, 3, "first"),
        put("d", 15, 3, ""),
        tombstone(3),
        unwrapped("c", 16, "unwrapped"),
        put("c", 17, 3, "second"),
        unwrapped("d", 18, ""),
    ];
    let first = tally(&pipeline.send(log.clone()).await);
    assert_eq!((names(&db).await, first), (vec!["1 updated".into(), "3 second".into()], [9, 2, 0, 0]));
    assert_eq!(tally(&pipeline.send(log[..9].to_vec()).await), [9, 11, 0, 0]);
    assert_eq!(db.number("SELECT CAST(sum(lsn) AS BIGINT) FROM t").await, 11 + 17);

    let truncate = json!({ "op": "t", "source": { "connector": "postgresql", "lsn": 19 } });
    pipeline.send([(String::new(), truncate.to_string()), tombstone(1)]).await;
    assert!(pipeline.reasons().await[0].contains("truncate"));
    assert_eq!(names(&db).await, ["3 second"]);
}

async fn a_value_that_debezium_leaves_out_is_kept_even_across_a_change_of_key(db: Db) {
    let bytes = if db.file().is_some() { "BLOB" } else { "BYTEA" };
    db.execute(&format!("CREATE TABLE t (id INT PRIMARY KEY, name TEXT, raw {bytes}, doc JSON, n INT)")).await;
    let pipeline = Pipeline::start(&db, BY_ID).await;
    let in_base64 = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    let lacking =
        |id: u32| json!({ "id": id, "name": UNAVAILABLE, "raw": in_base64, "doc": UNAVAILABLE, "n": UNAVAILABLE });
    let whole = json!({ "id": 1, "name": "large", "raw": "AP8Q", "doc": "{\"a\": \"b\"}", "n": 7 });
    pipeline.send([event("c", 1, whole), event("u", 2, lacking(1)), (String::new(), lacking(1).to_string())]).await;
    let half_of_a_move = async |op: &str, lsn: u64, id: u32, other: u32| {
        let ((key, value), other) = (event(op, lsn, lacking(id)), json!({ "id": other }).to_string());
        let name = if op == "d" { "__debezium.newkey" } else { "__debezium.oldkey" };
        let headers = OwnedHeaders::new().insert(Header { key: name, value: Some(&other) });
        pipeline.kafka.send_one(|record| record.key(&key).payload(value.as_bytes()).headers(headers)).await;
    };
    // Across partitions, the create may come after the old key's next row, or before the delete.
    half_of_a_move("d", 3, 1, 2).await;
    pipeline.send([event("c", 4, json!({ "id": 1, "name": "next" }))]).await;
    half_of_a_move("c", 3, 2, 1).await;
    half_of_a_move("c", 5, 3, 2).await;
    half_of_a_move("d", 5, 2, 3).await;
    assert_eq!(pipeline.send([event("c", 6, json!({ "id": 2, "name": "next" }))]).await["dead"], 0);
    assert_eq!(tally(&pipeline.replay(&db, BY_ID).await)[0], 0);
    let moved = "SELECT id || name || length(raw) || (doc ->> 'a') || n FROM t WHERE name <> 'next'";
    assert_eq!(db.texts(moved).await, ["3large3b7"]);
}

async fn a_rows_own_version_counts_where_the_events_have_no_position(db: Db) {
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, name TEXT, source TEXT, at TIMESTAMPTZ, lsn BIGINT)").await;
    let pipeline = Pipeline::start(&db, &format!("{BY_ID}version_column = 'at'\ncolumns.lsn = '/source/lsn'")).await;
    let row = |id: u32, hour: u32| json!({ "id": id, "name": hour, "source": "web", "at": format!("2026-03-01T0{hour}:00:00Z") });
    let unwrapped = |hour| {
        let mut row = row(1, hour);
        row["__deleted"] = "false".into();
        (String::new(), row.to_string())
    };
    let tombstone = (r#"{"id": 1}"#.into(), String::new());
    let others = [event("c", 7, row(2, 1)), event("c", 8, row(3, 1)), event("d", 9, json!({ "id": 3 }))];
    pipeline.send([unwrapped(2), unwrapped(1), tombstone, unwrapped(1), unwrapped(2)].into_iter().chain(others)).await;
    assert_eq!(db.texts("SELECT id || source || lsn FROM t").await, ["2web7"]);
    pipeline.send([unwrapped(3)]).await;
    assert_eq!(names(&db).await, ["1 3", "2 1"]);
}

async fn a_table_that_takes_the_events_themselves_keeps_every_one(db: Db) {
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, op TEXT, name TEXT)").await;
    let settings = "table = 't'\nkey_columns = 'id'\ncolumns = { id = '/source/lsn', name = '/after/name' }";
    let events = [event("c", 1, json!({ "id": 7, "name": "a" })), event("d", 2, json!({ "id": 7, "name": "a" }))];
    Pipeline::start(&db, settings).await.send(events).await;
    assert_eq!(names(&db).await, ["1 a", "2 -"]);
}

const EVERY_TYPE: &str = "
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TABLE t (id BIGINT PRIMARY KEY, flag BOOLEAN, small SMALLINT, whole INT NOT NULL, big BIGINT, single REAL,
        twice DOUBLE PRECISION, price NUMERIC(10, 2), exact NUMERIC, cash MONEY, letters CHAR(4), short VARCHAR(40), note TEXT,
        blind CITEXT, raw BYTEA, day DATE, clock TIME, zoned_clock TIMETZ, coarse TIMESTAMP(3), local TIMESTAMP, instant TIMESTAMPTZ,
        span INTERVAL, token UUID, doc JSON, binary_doc JSONB, markup XML, feeling mood, address INET, network CIDR, device MACADDR,
        one_bit BIT, bits BIT(10), place POINT, numbers INT4RANGE, pairs HSTORE, words TEXT[], counts INT[], days DATE[],
        prices NUMERIC(6, 2)[], tokens UUID[], large TEXT, large_raw BYTEA, large_doc JSONB, large_words TEXT[], large_counts INT[])";

/// `change(n)` makes so many random inserts, updates, changes of key and deletes. The large values are stored apart, so
/// an update that does not touch them leaves them out of the log.
const CHANGES: &str = r#"
    CREATE FUNCTION pick(VARIADIC choices TEXT[]) RETURNS TEXT LANGUAGE sql
        AS $$ SELECT choices[1 + floor(random() * (cardinality(choices) + 1))] $$;
    CREATE FUNCTION noise(pieces INT) RETURNS TEXT[] LANGUAGE sql
        AS $$ SELECT array_agg(md5(random()::text)) FROM generate_series(1, pieces) $$;
    CREATE FUNCTION any_row(key BIGINT, pieces INT) RETURNS t LANGUAGE sql AS $$ SELECT key, pick('t', 'f')::bool,
        pick('-32768', '7')::int2, (random() * 2e9)::int, pick('9223372036854775807', '-1')::int8,
        pick('0.1', '-3.4e38', 'NaN', '1e-40')::real, pick(random()::text, '-Infinity', '1e300', '0')::float8,
        pick('-123.45', '0', '99999999.99')::numeric(10, 2), pick('1.5', '-0.000000000000000000000001', '1e40')::numeric,
        pick('12.34', '-0.01')::money, pick('ab', '')::char(4), pick('2026-03-01T09:00:00Z', ' é ')::varchar(40),
        pick(E'a\tb\n"\\', '', 'null', '😀'), pick('mcdonald', 'McDonald')::citext, pick('\x00ff10', '')::bytea,
        pick('2026-03-01', '0001-01-01', '9999-12-31', '1600-02-29', 'infinity', '-infinity')::date,
        pick('09:30:00.000001', '00:00', '23:59:59.999999')::time, pick('09:30:00.5+00')::timetz,
        pick('2026-03-01 09:00:00.123', '1969-12-31 23:59:59.999', 'infinity')::timestamp(3),
        pick('2026-03-01 09:00:00.123456', '9999-12-31 23:59:59.999999', '-infinity')::timestamp,
        pick('2026-03-01 09:00:00.123456+02', '9999-12-31 23:59:59Z', 'infinity', '-infinity', '12000-01-01Z')::timestamptz,
        pick('1 year 2 mons 3 days 04:05:06.789', '-00:00:01')::interval, pick(md5(random()::text))::uuid,
        pick('{"b": 1,  "a": "\u0000"}', '"text"', '[]')::json, pick('{"a": [1.10, null]}', '7')::jsonb, pick('<a>é</a>')::xml,
        pick('sad', 'ok')::mood, pick('10.0.0.1', '::1')::inet, pick('10.0.0.0/8')::cidr, pick('08:00:2b:01:02:03')::macaddr,
        pick('0', '1')::bit, pick('0000000101', '1000000000', '0000000000')::bit(10), pick('(1.5,-2)')::point,
        pick('[1,5)', 'empty')::int4range, pick('a=>1, "b c"=>NULL', '')::hstore, pick('{a,"b,\"c",NULL,""}', '{}')::text[],
        pick('{1,NULL,-3}')::int[], pick('{2026-03-01,1969-12-31}')::date[], pick('{1.50,-2.25}')::numeric(6, 2)[],
        noise(1)::uuid[], noise(pieces)::text, noise(pieces)::text::bytea, to_jsonb(noise(pieces)), noise(pieces),
        ARRAY (SELECT (random() * 2e9)::int FROM generate_series(1, 8 * pieces)) $$;
    CREATE PROCEDURE change(times INT) LANGUAGE plpgsql AS $$ DECLARE key BIGINT; new t; BEGIN
        FOR n IN 1..times LOOP
            key = floor(random() * 150); new = any_row(key, CASE WHEN random() < 0.3 THEN 150 ELSE 1 END);
            CASE floor(random() * 10)
            WHEN 0 THEN DELETE FROM t WHERE id = key;
            WHEN 1 THEN UPDATE t SET id = new.whole % 150 WHERE id = key AND NOT EXISTS (SELECT FROM t WHERE id = new.whole % 150);
            WHEN 2 THEN UPDATE t SET large = new.large, large_doc = new.large_doc WHERE id = key;
            WHEN 3, 4, 5 THEN UPDATE t SET whole = new.whole, blind = new.blind, exact = new.exact, doc = new.doc, day = new.day,
                instant = new.instant, words = new.words WHERE id = key;
            ELSE INSERT INTO t SELECT new.* ON CONFLICT DO NOTHING;
            END CASE;
        END LOOP; END $$"#;

/// For each column in which the two tables differ, one such pair of values.
async fn differences(source: &Db, copy: &Db) -> BTreeMap<String, String> {
    let cells = async |db: &Db| {
        let cells = db.texts("SELECT key || ' ' || id || '=' || coalesce(value, 'null') FROM t, each(hstore(t))").await;
        BTreeMap::from_iter(
            cells.iter().filter_map(|cell| cell.split_once('=')).map(|(at, it)| (at.to_owned(), it.to_owned())),
        )
    };
    let (source, copy) = (cells(source).await, cells(copy).await);
    let differing = source.keys().chain(copy.keys()).filter(|at| source.get(*at) != copy.get(*at));
    let shown = |cell: Option<&String>| format!("{:.60}", cell.map_or("no row", String::as_str));
    let column = |at: &str| at.split(' ').next().unwrap().to_owned();
    differing.map(|at| (column(at), format!("{at}: {} and {}", shown(source.get(at)), shown(copy.get(at))))).collect()
}

async fn until_they_are_equal(source: &Db, copy: &Db, pipeline: &Pipeline) {
    let mut last = BTreeMap::new();
    until("the tables are equal", async || {
        tokio::time::sleep(ms(500)).await;
        assert_eq!(pipeline.reasons().await, [""; 0]);
        let found = differences(source, copy).await;
        if found != last && !found.contains_key("id") {
            println!("{}: {:#?}", pipeline.kafka.topic, found.values());
        }
        last = found;
        last.is_empty()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Kafka; run scripts/test"]
async fn a_table_of_every_type_is_copied_through_debezium_while_all_of_it_is_killed_and_replayed() {
    run_alone();
    let (cluster, rounds) = (Cluster::start().await, scaled(3, 30));
    let source = cluster.db();
    source.execute(&format!("{EVERY_TYPE}; {CHANGES}; SELECT setseed(0); CALL change(300)")).await;
    let unwrap = format!("transforms=route,unwrap\n{}", crate::docs::block("formats.md", "properties", "unwrap"));
    let (mut connectors, mut copies) = (Vec::new(), Vec::new());
    for (n, shape) in ["transforms=route".into(), format!("transforms=route\n{}", Connect::avro_converters()), unwrap]
        .iter()
        .enumerate()
    {
        let (kafka, copy) = (Kafka::start(1).await, Db::postgres().await);
        copy.execute(EVERY_TYPE).await;
        connectors.push(format!(
            "name=source{n}\nconnector.class=io.debezium.connector.postgresql.PostgresConnector\nplugin.name=pgoutput
             database.hostname=127.0.0.1\ndatabase.port={}\ndatabase.user=postgres\ndatabase.dbname=postgres
             slot.name=slot{n}\npublication.name=changes{n}\ntopic.prefix=source{n}\ninterval.handling.mode=string
             poll.interval.ms=50\ntransforms.route.type=org.apache.kafka.connect.transforms.RegexRouter
             transforms.route.regex=.*\ntransforms.route.replacement={}\n{shape}",
            cluster.port(),
            kafka.topic
        ));
        let settings = format!("{BY_ID}schema_registry = '{}'", registry());
        copies.push((Pipeline::on(kafka, &copy, &settings).await, copy, settings));
    }
    let mut connect = Connect::start(&copies[0].0.kafka.brokers, &connectors, None);
    for (pipeline, copy, _) in &copies {
        until_they_are_equal(&source, copy, pipeline).await;
    }
    // Until it has saved an offset, a crash has Debezium take a new snapshot, which says nothing of deleted rows.
    let after_the_snapshots = source.texts("SELECT pg_current_wal_lsn()::text").await.remove(0);
    let have_saved =
        format!("SELECT count(*) FROM pg_replication_slots WHERE confirmed_flush_lsn > '{after_the_snapshots}'");
    until("each connector has saved an offset", async || {
        source.execute("CALL change(5)").await;
        tokio::time::sleep(ms(500)).await;
        source.number(&have_saved).await == 3
    })
    .await;
    for round in 0..rounds {
        source.execute(&format!("SELECT setseed({round} / 100.0); CALL change(400)")).await;
        for (pipeline, ..) in &mut copies {
            let before = pipeline.sink.status().await["sinks"][0]["written"].clone();
            let is_writing =
                async || pipeline.sink.status().await["sinks"][0]["written"] != before || pipeline.lag().await == 0;
            until("it is writing", is_writing).await;
            pipeline.sink.kill().await;
            pipeline.restart().await;
        }
        if round % 5 == 1 {
            connect.crash().await;
        }
    }
    // The last change shows when Debezium has sent all that it is going to.
    source.execute("INSERT INTO t (id, whole) VALUES (-1, 0)").await;
    for (pipeline, copy, settings) in &copies {
        until_they_are_equal(&source, copy, pipeline).await;
        assert_eq!(pipeline.caught_up().await["stored_collisions"], 0);
        assert_eq!(tally(&pipeline.replay(copy, settings).await)[0], 0);
        assert_eq!(differences(&source, copy).await, BTreeMap::new());

        // Into an empty database, and into the table that `check` suggests.
        let fresh = Db::postgres().await;
        let sampled =
            Folder::with_config(&config(&fresh, &pipeline.kafka, settings)).run(&["check", "--sample", "--json"]).await;
        let create = sampled.json()["sinks"][0]["sample"]["statements"][0].as_str().unwrap().to_owned();
        // The source's `json` has a NUL, which no `jsonb` holds.
        fresh.execute(&create.replace("\"doc\" JSONB", "\"doc\" JSON")).await;
        assert_eq!(pipeline.replay(&fresh, settings).await["dead"], 0, "{create}");
        let sums = "SELECT concat_ws(' ', count(*), sum(price), sum(whole), max(instant), sum(length(large))) FROM t";
        assert_eq!(fresh.texts(sums).await, source.texts(sums).await);
    }
}
