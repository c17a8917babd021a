//! A policy's spans and metrics, on a paused clock.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadfast::*;
use tokio::time::{Instant, sleep, timeout};
use tracing_subscriber::fmt::format::FmtSpan;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_is_a_span_around_its_attempts_and_waits() {
    let log = Log::default();
    let writer = log.clone();
    let lines = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    let lines = lines.with_span_events(FmtSpan::CLOSE).with_writer(move || writer.clone());
    tracing::subscriber::set_global_default(lines.finish()).unwrap();

    let policy = Policy::with(|settings| settings.name = "traced".into()).unwrap();
    let mut verdicts = [Verdict::TRANSIENT, Verdict::UNREACHABLE, Verdict::PERMANENT].into_iter();
    let attempt = async |_| {
        tracing::info!("working");
        Err::<(), _>("s3cret")
    };
    policy.idempotent(attempt).when(|_| verdicts.next().unwrap()).await.unwrap_err();

    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let own = log.lines().filter_map(|line| line.strip_prefix("call{dependency=\"traced\""));
    let spans = Vec::from_iter(own.filter(|line| line.ends_with(": close") || line.ends_with(": working")));
    let expected = [
        "}:attempt{retry_count=0}: working",
        "}:attempt{retry_count=0 cause=\"error\"}: close",
        "}:backoff: close",
        "}:attempt{retry_count=1}: working",
        "}:attempt{retry_count=1 cause=\"error\"}: close",
        "}:hold: close",
        "}:attempt{retry_count=1}: working",
        "}:attempt{retry_count=1 cause=\"error\"}: close",
        " attempts=2 stop=\"permanent\"}: close",
    ];
    assert_eq!(spans, expected, "{log}");
    assert!(log.contains("call{dependency=\"traced\"}: retrying") && !log.contains("s3cret"), "{log}");
}

#[tokio::test(start_paused = true)]
async fn histograms_count_every_call_and_its_phases_add_up_to_it() {
    let (policy, start) = (Policy::with(|settings| settings.histograms = true).unwrap(), Instant::now());
    let call = |verdicts: &'static [Verdict]| {
        let mut verdicts = verdicts.iter();
        let attempt = move |_| {
            let result = verdicts.next().copied().map_or(Ok(()), Err);
            async move {
                sleep(ms(25)).await;
                result
            }
        };
        policy.idempotent(attempt).when(|&verdict| verdict)
    };
    for verdicts in [&[][..], &[], &[Verdict::TRANSIENT], &[Verdict::UNREACHABLE]] {
        call(verdicts).await.unwrap();
    }
    timeout(ms(3), call(&[])).await.unwrap_err();

    let Durations { calls, attempts, backoffs, holds, .. } = policy.snapshot().durations.unwrap();
    assert_eq!([&calls, &attempts, &backoffs, &holds].map(Histogram::count), [5, 7, 1, 1]);
    assert_eq!([calls.sum(), attempts.sum() + backoffs.sum() + holds.sum()], [start.elapsed(); 2]);
    assert_eq!(Vec::from_iter(attempts.buckets().filter(|&(_, count)| count > 0)), [(ms(5), 1), (ms(25), 6)]);
    assert!(Policy::default().snapshot().durations.is_none());

    let page = Metrics::default().add("a\"b\n", &policy.snapshot()).add("a\"b\n", &policy.snapshot()).to_string();
    for line in [
        r#"steadfast_calls_total{route="a\"b\n"} 10"#,
        r#"steadfast_attempt_duration_seconds_bucket{route="a\"b\n",le="0.025"} 14"#,
        r#"steadfast_wait_duration_seconds_bucket{route="a\"b\n",kind="hold",le="+Inf"} 2"#,
    ] {
        assert!(page.lines().any(|it| it == line), "{line} is not in {page}");
    }
}
