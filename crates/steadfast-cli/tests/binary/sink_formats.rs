//! What a sink makes of Avro, Protobuf, JSON Schema and Connect's JSON, and what `check --sample` shows of them.

use serde_json::{Value, json};
use steadfast_testkit::*;
use tokio::process::{Child, Command};

use crate::process::{Folder, output_of, python};
use crate::sinks::{Pipeline, config, tally};

on_both!(
    with Kafka:
    avro_from_confluents_serializer_fills_the_table_that_check_suggests,
    protobuf_from_confluents_serializer_fills_the_table_that_check_suggests,
    json_schema_from_confluents_serializer_fills_the_table_that_check_suggests,
    connects_logical_types_are_stored_as_what_they_mean,
    a_number_with_no_type_is_dead_until_its_unit_is_named
);

fn orders(registry: &str) -> String {
    format!("table = 'orders'\nkey_columns = 'id'\non_tombstone = 'delete'\nschema_registry = {registry}\n")
}

async fn serialize(kafka: &Kafka, format: &str, version: &str) {
    let (mut command, folder) = (python("crates/steadfast-cli/tests/serializers.py"), Folder::new());
    output_of(command.args([&kafka.brokers, &kafka.topic, &registry(), format, version]).current_dir(folder.path("")))
        .await;
}

async fn sample(folder: &Folder) -> Value {
    folder.run(&["check", "--sample", "--json"]).await.json()["sinks"][0]["sample"].clone()
}

async fn avro_from_confluents_serializer_fills_the_table_that_check_suggests(db: Db) {
    fills_the_table_that_check_suggests(db, "avro").await;
}

async fn protobuf_from_confluents_serializer_fills_the_table_that_check_suggests(db: Db) {
    fills_the_table_that_check_suggests(db, "protobuf").await;
}

async fn json_schema_from_confluents_serializer_fills_the_table_that_check_suggests(db: Db) {
    fills_the_table_that_check_suggests(db, "json").await;
}

async fn fills_the_table_that_check_suggests(db: Db, format: &str) {
    let (kafka, settings) = (Kafka::start(1).await, orders(&format!("'{}'", registry())));
    serialize(&kafka, format, "first").await;
    let folder = Folder::with_config(&config(&db, &kafka, &settings));
    db.execute(sample(&folder).await["statements"][0].as_str().unwrap()).await;
    let row = &sample(&folder).await["messages"][0]["row"];
    assert_eq!([&row["id"], &row["price"], &row["day"]], ["1", "-123.45", "2026-03-01"]);
    let shown = folder.run(&["check", "--sample"]).await.out;
    assert!(shown.contains("write") && shown.contains("-123.45"), "{shown}");
    let own_tables = match db.file() {
        Some(_) => "SELECT count(*) FROM sqlite_master WHERE name LIKE 'steadfast%'",
        None => "SELECT count(*) FROM pg_class WHERE relname LIKE 'steadfast%'",
    };
    assert_eq!((db.number(own_tables).await, db.number("SELECT count(*) FROM orders").await), (0, 0));

    // The sink gets the first order, so the samples have committed nothing.
    let pipeline = Pipeline::on(kafka, &db, &settings).await;
    assert_eq!(tally(&pipeline.caught_up().await), [1, 0, 0, 0]);
    let as_expected = match db.file() {
        Some(_) => {
            r#"price = '-123.45' AND placed = '9999-12-31T23:59:59.123000Z' AND opens = '09:30:00.000000' AND raw = x'00ff10'
               AND tags ->> 1 = 'b"' AND weight = 0.1"#
        }
        None => {
            r#"price = -123.45 AND placed = '9999-12-31T23:59:59.123Z' AND opens = '09:30' AND raw = '\x00ff10'
               AND tags = ARRAY['a', 'b"'] AND weight::text = '0.1'"#
        }
    };
    let matching = format!(
        "SELECT count(*) FROM orders WHERE {as_expected} AND day = '2026-03-01' AND state = 'PAID' AND note IS NULL
         AND token = '0a0b0c0d-0000-4000-8000-000000000001' AND CAST(counts ->> 'x' AS TEXT) = '1' AND address ->> 'city' = 'Oslo'"
    );
    assert_eq!(db.number(&matching).await, 1, "{row}");

    serialize(&pipeline.kafka, format, "second").await;
    let add = r#"ALTER TABLE orders ADD COLUMN "coupon" BIGINT"#;
    let missing = pipeline.caught_up().await["missing_columns"][0].as_str().unwrap().to_owned();
    assert_eq!(missing.replace("\"orders\"", "orders"), add);
    pipeline.sink.logs(&missing).await;
    db.execute(&missing).await;
    serialize(&pipeline.kafka, format, "second").await;
    assert_eq!(pipeline.caught_up().await["missing_columns"], json!([]));
    assert_eq!(db.number("SELECT coupon FROM orders WHERE id = 2").await, 7);

    // A tombstone, a schema that the registry does not have, and a value that is cut short.
    let first = pipeline.kafka.read(1).await.remove(0);
    let [key, value] = [rdkafka::Message::key(&first), rdkafka::Message::payload(&first)].map(Option::unwrap);
    let key = str::from_utf8(key).map(String::from).unwrap_or_else(|_| r#"{"id": 1}"#.into());
    let status =
        pipeline.send([&b""[..], b"\0\x7f\xff\xff\xffx", &value[..value.len() - 3]].map(|value| (&key, value))).await;
    assert_eq!((db.number(&matching).await, &status["dead"]), (1, &json!(2)));
    let reasons = pipeline.reasons().await;
    assert!(reasons[0].contains("does not have") && reasons[1].contains("does not fit its schema"), "{reasons:?}");
}

/// nginx, which gives the registry TLS and a login.
async fn guard_the_registry(folder: &Folder, address: &Address) -> Child {
    let (here, registry) = (folder.path("").display().to_string(), registry());
    folder.write("logins", "me:{PLAIN}s3cret@/\n");
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {here};")).concat();
    folder.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid {here}/pid; events {{}} http {{ access_log off; {temporary} server {{
                 listen {} ssl; ssl_certificate me.pem; ssl_certificate_key me.key;
                 auth_basic registry; auth_basic_user_file logins; location / {{ proxy_pass {registry}/; }} }} }}",
            address.socket_address()
        ),
    );
    let mut nginx = Command::new("nginx");
    nginx.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin").args([
        "-e",
        "log",
        "-p",
        &here,
        "-c",
        "nginx.conf",
    ]);
    let nginx = nginx.kill_on_drop(true).spawn().unwrap();
    address.until_it_listens().await;
    nginx
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn no_message_dies_of_a_registry_that_is_away_or_refuses_the_sink() {
    let (db, kafka, address, files) = (Db::sqlite(), Kafka::start(1).await, Address::default(), Folder::new());
    db.execute("CREATE TABLE orders (id BIGINT PRIMARY KEY, price TEXT)").await;
    files.write_certificates(&Authority::default());
    serialize(&kafka, "avro", "first").await;
    let with = |login: &str, path: &str, tls: &str| {
        orders(&format!("{{ url = 'https://me:{login}@{}/{path}', tls = {{ {tls} }} }}", address.socket_address()))
    };
    let (ca, right) = (format!("ca = '{}'", files.path("ca.pem").display()), "${TOKEN}%40%2F");
    let pipeline = Pipeline::on(kafka, &db, &with(right, "", "")).await;
    pipeline.until_it_is_stalled_by("refused").await;
    let _nginx = guard_the_registry(&files, &address).await;
    pipeline.until_it_is_stalled_by("certificate").await;
    for (settings, cause) in [(with("s3cret", "", &ca), "401"), (with(right, "wrong", &ca), "check the URL's path")] {
        pipeline.sink.reload(&config(&db, &pipeline.kafka, &settings)).await;
        pipeline.until_it_is_stalled_by(cause).await;
    }
    pipeline.sink.reload(&config(&db, &pipeline.kafka, &with(right, "", &ca))).await;
    let status = pipeline.caught_up().await;
    assert_eq!((tally(&status), &status["problem"]), ([1, 0, 0, 0], &Value::Null));
    assert!(!pipeline.sink.log().contains("s3cret"));
}

/// As Connect's `JsonConverter` writes it. Each field is its name, its schema and its value.
fn enveloped(fields: &[(&str, Value, Value)]) -> String {
    let (mut schemas, mut payload) = (Vec::new(), json!({}));
    for (name, schema, value) in fields {
        schemas.push(schema.clone());
        (schemas.last_mut().unwrap()["field"], payload[name]) = (json!(name), value.clone());
    }
    json!({ "schema": { "type": "struct", "fields": schemas }, "payload": payload }).to_string()
}

async fn connects_logical_types_are_stored_as_what_they_mean(db: Db) {
    let (decimal, bytes) = if db.file().is_some() { ("TEXT", "BLOB") } else { ("NUMERIC(10, 2)", "BYTEA") };
    db.execute(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, day DATE, price {decimal}, raw {bytes}, at TIMESTAMPTZ, payload TEXT, days INT, mask INT)"
    ))
    .await;
    let named = |kind: &str, name: &str| json!({ "type": kind, "name": name, "parameters": { "scale": "2" } });
    let id = ("id", json!({ "type": "int32" }), json!(1));
    let value = enveloped(&[
        ("day", named("int32", "io.debezium.time.Date"), json!(20513)),
        ("price", named("bytes", "org.apache.kafka.connect.data.Decimal"), json!("z8c=")),
        ("raw", json!({ "type": "bytes" }), json!("AP8Q")),
        ("at", named("int64", "org.apache.kafka.connect.data.Timestamp"), json!(1_772_355_600_000_i64)),
        (
            "mask",
            json!({ "type": "bytes", "name": "io.debezium.data.Bits", "parameters": { "length": "8" } }),
            json!("BQ=="),
        ),
        ("payload", json!({ "type": "string" }), json!("its own")),
    ]);
    let settings = "table = 't'\nkey_columns = 'id'\non_tombstone = 'delete'\ncolumns.days = '/payload/day'";
    let (pipeline, key) = (Pipeline::start(&db, settings).await, enveloped(&[id]));
    assert_eq!(tally(&pipeline.send([(&key, &value)]).await), [1, 0, 0, 0]);
    let raw = if db.file().is_some() { "x'00ff10'" } else { r"'\x00ff10'" };
    let matching = format!(
        "SELECT count(*) FROM t WHERE id = 1 AND day = '2026-03-01' AND price = '-123.45' AND raw = {raw}
         AND at = '2026-03-01T09:00:00.000000Z' AND days = 20513 AND mask = 5 AND payload = 'its own'"
    );
    assert_eq!(db.number(&matching).await, 1);
    pipeline.send([(&key, r#"{"schema": null, "payload": null}"#)]).await;
    assert_eq!(db.number("SELECT count(*) FROM t").await, 0);
}

async fn a_number_with_no_type_is_dead_until_its_unit_is_named(db: Db) {
    let bytes = if db.file().is_some() { "BLOB" } else { "BYTEA" };
    db.execute(&format!("CREATE TABLE t (id INT PRIMARY KEY, day DATE, at TIMESTAMPTZ, raw {bytes})")).await;
    let settings = "table = 't'\nkey_columns = 'id'\n";
    let pipeline = Pipeline::start(&db, settings).await;
    let values = [
        json!({ "id": 1, "day": 20513, "raw": "AP8Q" }).to_string(),
        json!({ "id": 2, "day": "9999-12-31", "at": "9999-12-31T23:59:59Z" }).to_string(),
        json!({ "id": 3, "day": "-infinity", "at": "infinity" }).to_string(),
        "\0\0\0\0\u{1}\u{2}".into(),
    ];
    pipeline.send(values.map(|value| ("k", value))).await;
    let reasons = pipeline.reasons().await;
    assert!(reasons[0].contains(r#"as = "epoch_days""#) && reasons[1].contains("set schema_registry"), "{reasons:?}");
    let told = format!("{settings}columns = {{ day.as = 'epoch_days', raw.as = 'base64' }}");
    pipeline.folder.write("steadfast.toml", config(&db, &pipeline.kafka, &told));
    assert_eq!(pipeline.folder.run(&["sinks", "redrive"]).await.out, "1 redriven; 1 still dead\n");
    let stored = "SELECT count(*) FROM t WHERE (day, length(raw)) = ('2026-03-01', 3)
        OR (day, at) = ('9999-12-31', '9999-12-31T23:59:59.000000Z') OR (day, at) = ('-infinity', 'infinity')";
    assert_eq!(db.number(stored).await, 3);
}
