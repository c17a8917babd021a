//! A process that changes while it runs.

use http::Request;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::json;
use steadfast_testkit::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::chains::inbound;
use crate::keys::{KEYED, problem};
use crate::process::{Folder, outbound};
use crate::queues::until_there_are;
use crate::sinks::{NINE, VITALS, caught_up, create_vitals, vital};
use crate::streams::{answering_once, echoing_tunnels};

on_both!(with Kafka: only_the_queues_and_sinks_that_changed_are_disturbed);

#[tokio::test]
async fn no_call_fails_through_ten_reloads_and_streams_and_tunnels_go_on() {
    let (services, (mut events, body)) =
        ([(); 2].map(|()| Server::start(|_| Reply::status(200).after(ms(30)))), streamed());
    let (streaming, echoing) = (answering_once(body), echoing_tunnels());
    // With one attempt there is no hold and no retry to hide a fault.
    let config = |round: usize| {
        let (service, timeout) = (&services[round.saturating_sub(4) % 2].url, format!("timeout = '{}s'", 20 + round));
        let others =
            [("events", &streaming.url), ("tunnel", &echoing.url)].map(|(name, url)| outbound(name, url, &timeout));
        let routes = outbound("api", service, &format!("{timeout}\nattempts = 1")) + &inbound(service, &timeout);
        routes + &if round < 8 { others.concat() } else { String::new() }
    };
    let folder = Folder::new();
    let steadfast = folder.serve(&config(0)).await;
    let mut stream = Client::http1().open(Request::get(steadfast.listener("events")), whole("")).await;
    let upgrade =
        Request::get(steadfast.listener("tunnel")).header("connection", "upgrade").header("upgrade", "websocket");
    let mut tunnel = TokioIo::new(hyper::upgrade::on(Client::http1().open(upgrade, whole("")).await).await.unwrap());

    let (urls, admin) =
        ([steadfast.listener("api"), steadfast.listener("front")], steadfast.admin("").replace("http://", ""));
    let reloading = async {
        for round in 1..=10 {
            let received = services[0].count() + services[1].count();
            until("more calls", async || services[0].count() + services[1].count() >= (received + 60).min(1000)).await;
            steadfast.write_config(&config(round));
            match round % 3 {
                0 => steadfast.signal("HUP").await,
                1 => assert_eq!(post(&steadfast.admin("/v1/reload"), &[], "").await.status, 200),
                _ => assert!(folder.run(&["reload", "--admin", &admin]).await.out.contains("changed outbound.api")),
            }
            until("it reloads", async || steadfast.log().matches("reloaded: ").count() == round).await;
        }
    };
    let (answers, ()) = tokio::join!(load(200, 6, |n| Request::post(&urls[n as usize % 2])), reloading);
    assert_eq!(answers.iter().find(|answer| answer.status != 200), None);
    assert_eq!(services[0].count() + services[1].count(), 1200);

    let status = steadfast.status().await;
    assert_eq!((&status["outbound"][0]["calls"], &status["inbound"][0]["admitted"]), (&json!(600), &json!(600)));
    assert_eq!(status["outbound"].as_array().unwrap().len(), 1);
    events.send_data("still here".into()).await.unwrap();
    assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), "still here");
    tunnel.write_u8(7).await.unwrap();
    assert_eq!(tunnel.read_u8().await.unwrap(), 7);
    assert!(tokio::net::TcpStream::connect(&steadfast.listener("events")[7..]).await.is_err());
}

#[tokio::test]
async fn a_changed_route_keeps_its_connections_its_breaker_and_its_calls_own_times() {
    let service = Server::start(|seen| match seen.uri.path() {
        "/slow" => Reply::status(200).after(ms(3000)),
        path => Reply::status(path[1..].parse().unwrap()),
    });
    let config = |timeout: &str| {
        let breaker = "breaker = { trip = 'ratio', min_calls = 4, open = '1h', open_max = '1h' }";
        format!(
            "threads = 1\n{}",
            outbound("api", &service.url, &format!("attempts = 1\ntimeout = '{timeout}'\n{breaker}"))
        )
    };
    let steadfast = Folder::new().serve(&config("1h")).await;
    let call = async |path: &str| get(&format!("{}/{path}", steadfast.url)).await.status;
    let meanwhile = async {
        until("the slow call is sent", async || service.count() == 1).await;
        steadfast.reload(&config("1s")).await
    };
    let (slow, reloaded) = tokio::join!(call("slow"), meanwhile);
    assert_eq!((slow, &reloaded.json()["changed"]), (200, &json!(["outbound.api"])));
    assert_eq!((call("slow").await, service.seen()[1].connection), (504, 0));
    assert_eq!([call("500").await, call("500").await, call("200").await], [500, 500, 503]);
    steadfast.reload(&config("2s")).await;
    assert_eq!((call("200").await, service.count()), (503, 4));
}

#[tokio::test]
async fn calls_that_wait_for_an_absent_upstream_go_to_its_new_address() {
    let (gone, moved) = (Port::default(), Server::statuses(&[201]));
    let steadfast =
        Folder::new().serve(&outbound("api", &gone.url(), "hold = { for = '1min' }\ndeadline = '1min'")).await;
    let meanwhile = async {
        steadfast.logs("holding calls").await;
        steadfast.reload(&outbound("api", &moved.url, "hold = false")).await;
    };
    assert_eq!(tokio::join!(post(&steadfast.url, &[], "order"), meanwhile).0.status, 201);
    until("the hold is off", async || steadfast.status().await["outbound"][0]["hold"].is_null()).await;
}

#[tokio::test]
async fn a_write_that_may_have_reached_the_old_upstream_is_not_retried_at_the_new_one() {
    let (old, new) = (Server::start(|_| Reply::hang()), Server::statuses(&[200]));
    let config = |upstream: &Server| outbound("api", &upstream.url, "retry_writes = 'keyed'\ntimeout = '5s'");
    let steadfast = Folder::new().serve(&config(&old)).await;
    let meanwhile = async {
        until("both calls are sent", async || old.count() == 2).await;
        steadfast.reload(&config(&new)).await;
    };
    let (write, read, ()) = tokio::join!(post(&steadfast.url, KEYED, "charge"), get(&steadfast.url), meanwhile);
    assert!(write.text().contains("the upstream has changed"), "{write:?}");
    assert_eq!((read.status, new.count()), (200, 1));
}

#[tokio::test]
async fn a_hold_that_is_turned_off_keeps_nobody_waiting() {
    let gone = Port::default();
    let steadfast = Folder::new().serve(&outbound("api", &gone.url(), "hold = { for = '1h' }\ndeadline = '1h'")).await;
    let meanwhile = async {
        steadfast.logs("holding calls").await;
        steadfast.reload(&outbound("api", &gone.url(), "hold = false\nbreaker = false")).await;
        get(&steadfast.url).await
    };
    let both = tokio::time::timeout(ms(60_000), async { tokio::join!(get(&steadfast.url), meanwhile) }).await.unwrap();
    assert!(both.0.status >= 502 && both.1.status == 502, "{both:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn the_stores_options_can_change_unless_they_lead_to_other_tables() {
    let (db, service) = (Db::postgres().await, Server::statuses(&[201]));
    db.execute("CREATE SCHEMA other").await;
    let config = |option: &str| {
        let url = format!("{}{}{option}", db.url, if db.url.contains('?') { '&' } else { '?' });
        crate::keys::config(&Db::at(url), &service.url, "", "")
    };
    let steadfast = Folder::new().serve(&config("application_name=first")).await;
    post(&steadfast.url, KEYED, "").await;
    assert_eq!(
        steadfast.reload(&config("application_name=second")).await.json()["changed"],
        json!(["inbound.front", "store"])
    );
    steadfast.write_config(&config("options=-c%20search_path%3Dother"));
    assert!(post(&steadfast.admin("/v1/reload"), &[], "").await.text().contains("that change needs a restart"));
    assert_eq!(post(&steadfast.url, KEYED, "").await.header("idempotent-replayed"), "true");
}

#[tokio::test]
async fn a_guard_keeps_its_count_under_a_new_limit_and_keys_keep_their_answers() {
    let service = Server::start(|seen| if seen.uri.path() == "/hang" { Reply::hang() } else { Reply::status(201) });
    let config =
        |limit: &str| inbound(&service.url, &format!("max_in_flight = {limit}\nidempotency.scope = 'X-Account-Id'"));
    let steadfast = Folder::new().serve(&config("'auto'")).await;
    let url = format!("{}/hang", steadfast.url);
    let _hanging = tokio::spawn(async move { Client::http1().try_send(Request::get(url), whole("")).await });
    assert_eq!(post(&steadfast.url, KEYED, "hat").await.status, 201);
    until("one request hangs", async || service.count() == 2).await;
    steadfast.reload(&config("1")).await;
    assert_eq!(get(&steadfast.url).await.status, 503);
    steadfast.reload(&config("2")).await;
    assert_eq!(post(&steadfast.url, KEYED, "hat").await.header("idempotent-replayed"), "true");
    assert_eq!(steadfast.status().await["inbound"][0]["keys"]["ran"], 1);
}

#[tokio::test]
async fn a_reload_that_fails_changes_nothing_and_says_why_in_the_log_the_command_and_the_dashboard() {
    let (old, new, admin, free) =
        (Server::statuses(&[200]), Server::statuses(&[201]), Address::default(), Address::default());
    let (own_port, free) = (Address::default(), free.socket_address());
    let config = |top: &str, upstream: &str, rest: &str| {
        let (admin, listen) = (admin.socket_address(), own_port.socket_address());
        format!(
            "admin = '{admin}'\n{top}\n[outbound.api]\nlisten = '{listen}'\nupstream = '{upstream}'\n[queue.hooks]\n{rest}"
        )
    };
    let folder = Folder::with_config(&config("threads = 1", &old.url, ""));
    let steadfast = folder.start(folder.command(&["run"])).await;
    let further =
        |name: &str, listen: String| format!("[outbound.{name}]\nlisten = '{listen}'\nupstream = '{}'\n", new.url);
    let taken = further("free", free.to_string()) + &further("taken", old.address.to_string());
    let wider = config("threads = 1", &new.url, "")
        .replace(&own_port.url()[7..], &format!("0.0.0.0:{}", own_port.socket_address().port()));
    for (file, code, cause) in [
        (config("threads = 1", &new.url, "attempts = 0"), 2, "steadfast.toml:7: attempts is 0".into()),
        (config("threads = 1", &new.url, "url = \"s3cret"), 2, "steadfast.toml:7: this is not valid TOML".into()),
        (
            config("threads = 1", &new.url, &taken),
            1,
            format!("steadfast.toml:11: listen is {}, which is in use", old.address),
        ),
        (
            config("threads = 3", &new.url, ""),
            2,
            "steadfast.toml:2: threads cannot change while 1 are running; that change needs a restart".into(),
        ),
        (
            config("threads = 1\nstore = 'sqlite://b.db'", &new.url, ""),
            2,
            "steadfast.db; that change needs a restart".into(),
        ),
        (wider, 1, format!("this process has as {}; that change needs a restart", own_port.socket_address())),
    ] {
        folder.write("steadfast.toml", file);
        let ran = folder.run(&["reload"]).await;
        assert!(ran.code == code && ran.err.contains(&cause), "{cause}: {}", ran.err);
        steadfast.logs(&cause).await;
        assert!(get(&steadfast.admin("/dashboard")).await.text().contains(&cause));
        assert!(get(&steadfast.admin("/metrics")).await.text().contains("steadfast_reload_failed 1"));
        assert_eq!((get(&steadfast.url).await.status, get(&steadfast.admin("/healthz")).await.status), (200, 200));
    }
    assert!(tokio::net::TcpStream::connect(free).await.is_err() && !steadfast.log().contains("s3cret"));
    folder.write("steadfast.toml", config("threads = 1", &new.url, ""));
    assert_eq!(folder.run(&["reload", "--json"]).await.json()["changed"], json!(["outbound.api"]));
    assert_eq!(get(&steadfast.url).await.status, 201);
    assert_eq!(steadfast.status().await["reloads"], json!({ "applied": 1, "failed": 6, "error": null }));
}

#[tokio::test]
async fn secrets_in_files_are_read_again_and_the_admin_token_can_itself_be_rotated() {
    let (receiver, admin, folder) = (Server::statuses(&[200]), Address::default(), Folder::new());
    let (address, url) = (admin.socket_address(), &receiver.url);
    folder.write("steadfast.toml", format!(
        "admin = '{address}'\nadmin_token = '${{file:token}}'\n[queue.hooks]\nurl = '{url}'\nheaders.X-Login = '${{file:token}}'"
    ));
    folder.write("token", "first\n");
    let steadfast = folder.start(folder.command(&["run"])).await;
    let call = async |path: &str, token: &str| {
        post(&steadfast.admin(path), &[("authorization", &format!("Bearer {token}"))], "{}").await.status
    };
    folder.write("token", "second\n");
    assert_eq!((call("/v1/queues/hooks/jobs", "second").await, call("/v1/reload", "third").await), (401, 401));
    assert!(folder.run(&["reload"]).await.out.contains("changed queue.hooks, admin"));
    assert_eq!(
        (call("/v1/queues/hooks/jobs", "first").await, call("/v1/queues/hooks/jobs", "second").await),
        (401, 202)
    );
    until("the job is sent", async || receiver.headers("x-login") == ["second"]).await;
}

#[tokio::test]
async fn a_listener_that_gains_tls_keeps_its_port_and_ends_its_plain_connections() {
    let (service, folder) = (Server::statuses(&[200]), Folder::new());
    folder.write_certificates(&Authority::default());
    let steadfast = folder.serve(&inbound(&service.url, "")).await;
    let plain = Client::http1();
    assert_eq!(plain.send(Request::get(&steadfast.url), "").await.status, 200);
    let secure = outbound("api", &steadfast.url.replace("http:", "https:"), "tls.ca = 'ca.pem'");
    steadfast.reload(&(inbound(&service.url, "tls = { cert = 'me.pem', key = 'me.key' }") + &secure)).await;
    until("plain requests fail", async || plain.try_send(Request::get(&steadfast.url), whole("")).await.is_err()).await;
    assert_eq!(get(&steadfast.listener("api")).await.status, 200);
}

async fn only_the_queues_and_sinks_that_changed_are_disturbed(db: Db) {
    let (receiver, kafka, folder) =
        (Server::start(|_| Reply::status(200).after(ms(3000))), Kafka::start(1).await, Folder::new());
    create_vitals(&db).await;
    let config = |sink: &str, queue: &str, route: &str| {
        let queue = format!("[queue.hooks]\nurl = '{}'\non_unknown = 'dead'\n{queue}\n", receiver.url);
        // A changed queue's attempts outlast even the time that a shutdown would give them.
        format!(
            "drain = '1s'\n{}{queue}{}",
            crate::sinks::config(&db, &kafka, &format!("{VITALS}{sink}\n")),
            outbound("api", &receiver.url, route)
        )
    };
    let steadfast = folder.serve(&config("", "", "")).await;
    for (round, (file, changed)) in [
        (config("", "", "attempts = 2"), json!(["outbound.api"])),
        (config("", "concurrency = 5", "attempts = 2"), json!(["queue.hooks"])),
        (config("on_collision = 'keep'", "concurrency = 5", "attempts = 2"), json!(["sink.vitals"])),
    ]
    .into_iter()
    .enumerate()
    {
        post(&steadfast.admin("/v1/queues/hooks/jobs"), &[], "job").await;
        until("the job is under way", async || receiver.count() == round + 1).await;
        assert_eq!(steadfast.reload(&file).await.json()["changed"], changed);
        kafka.send([vital(&round.to_string(), NINE, 60)]).await;
        assert_eq!(caught_up(&folder, &steadfast).await["written"], round + 1);
        until_there_are(&steadfast, "done", round as u32 + 1).await;
    }
    assert_eq!((receiver.count(), &steadfast.status().await["queues"][0]["attempts"]), (3, &json!({ "done": 3 })));
}

#[tokio::test]
async fn a_sink_that_dies_is_restarted_and_only_healthz_says_so_meanwhile() {
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
    let (db, kafka, folder) = (Db::sqlite(), Kafka::mock(1), Folder::new());
    create_vitals(&db).await;
    // Only a static member of a group can be fenced.
    let config = crate::sinks::config(&db, &kafka, VITALS).replace("kafka = {", "kafka = { group.instance.id = 'a',");
    let steadfast = folder.serve(&config).await;
    let fenced = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_FENCED_INSTANCE_ID; 1000];
    kafka.with_mock(move |cluster| cluster.request_errors(RDKafkaApiKey::Heartbeat, &fenced));
    let probe = async |path: &str| get(&steadfast.admin(path)).await;
    until("health says so", async || {
        let (health, others) = (probe("/healthz").await, [probe("/readyz").await.status, probe("/livez").await.status]);
        assert_eq!(others, [200, 200]);
        health.status != 200 && problem(&health) == "503 component_down" && health.text().contains("sink.vitals")
    })
    .await;
    kafka.with_mock(|cluster| cluster.clear_request_errors(RDKafkaApiKey::Heartbeat));
    kafka.send([vital("a", NINE, 60)]).await;
    assert_eq!(caught_up(&folder, &steadfast).await["written"], 1);
    until("it is well", async || probe("/healthz").await.status == 200).await;
    assert!(!probe("/metrics").await.text().contains(r#"component_restarts_total{component="sink.vitals"} 0"#));
    #[cfg(target_os = "linux")]
    for name in ["kafka", "kafka-lag"] {
        until("the dead clients' threads have ended", async || steadfast.threads_named(name) == 1).await;
    }
}

#[tokio::test]
async fn a_proxy_with_no_file_outlives_a_hangup() {
    let service = Server::statuses(&[200]);
    let proxy = crate::process::proxy(&[&service.url]).await;
    proxy.signal("HUP").await;
    proxy.logs("reloaded: no component has changed").await;
    assert_eq!(get(&proxy.url).await.status, 200);
}
