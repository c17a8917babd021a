//! Queues and sinks, as components. One that has changed finishes its work under way, and its successor then starts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use steadfast_kafka::internal::Sink;
use steadfast_queue::Queue;
use steadfast_queue::internal::{Deliver, Handle};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;

use super::store::StorePart;
use super::supervisor::Component;
use crate::check;
use crate::config::SinkConfig;
use crate::exit::Exit;

/// Both may run at once, as two processes do. Waiting only keeps a queue within its `concurrency`.
const WAIT_FOR_PREDECESSOR: Duration = Duration::from_secs(20);

/// Passes from each version of a queue or a sink to the next.
#[derive(Clone, Default)]
struct Turn(Arc<Mutex<()>>);

impl Turn {
    async fn take(&self, stop: &CancellationToken) -> Option<OwnedMutexGuard<()>> {
        stop.run_until_cancelled(tokio::time::timeout(WAIT_FOR_PREDECESSOR, self.0.clone().lock_owned())).await?.ok()
    }
}

/// What is in the certificate files that a Kafka client's properties name. The client reads them only when it is made.
#[derive(PartialEq)]
struct KafkaFiles(Vec<Option<Vec<u8>>>);

impl KafkaFiles {
    fn read(properties: &[(String, String)]) -> Self {
        let paths = properties.iter().filter(|(name, _)| name.ends_with(".location"));
        Self(paths.map(|(_, path)| std::fs::read(path).ok()).collect())
    }
}

pub(super) struct QueuePart {
    name: String,
    pub(super) settings: Queue,
    kafka_files: KafkaFiles,
    store: Arc<StorePart>,
    pub(super) handle: Arc<Handle>,
    deliver: Deliver,
    turn: Turn,
    /// Ends the attempts under way, and hands their jobs back.
    give_up: CancellationToken,
}

impl QueuePart {
    pub(super) fn plan(
        wanted: &Queue,
        store: &Arc<StorePart>,
        old: &[Arc<Self>],
        give_up: &CancellationToken,
    ) -> Result<Arc<Self>, Exit> {
        let (old, kafka_files) =
            (old.iter().find(|old| old.settings.name == wanted.name), KafkaFiles::read(&wanted.kafka));
        let is_same = |old: &&Arc<Self>| {
            old.settings == *wanted && old.kafka_files == kafka_files && Arc::ptr_eq(&old.store, store)
        };
        if let Some(old) = old.filter(is_same) {
            return Ok(old.clone());
        }
        let (queue, deliver) = steadfast_kafka::internal::with_sender(wanted.clone());
        Ok(Arc::new(Self {
            name: format!("queue.{}", wanted.name),
            settings: wanted.clone(),
            kafka_files,
            store: store.clone(),
            handle: Arc::new(Handle::new(queue, store.store.clone(), old.map(|old| &*old.handle))),
            deliver: deliver?,
            turn: old.map(|old| old.turn.clone()).unwrap_or_default(),
            give_up: give_up.clone(),
        }))
    }
}

impl Component for QueuePart {
    fn name(&self) -> &str {
        &self.name
    }

    fn serves_callers(&self) -> bool {
        false
    }

    fn describe(&self) -> Option<String> {
        Some(check::queue::what_is_done(&self.settings))
    }

    fn run(self: Arc<Self>, stop: CancellationToken) -> BoxFuture<'static, Result<(), String>> {
        let working = async move {
            let _turn = self.turn.take(&stop).await;
            if !stop.is_cancelled() {
                steadfast_queue::internal::work(self.handle.clone(), self.deliver.clone(), stop, self.give_up.clone())
                    .await;
            }
            Ok(())
        };
        working.boxed()
    }
}

pub(super) struct SinkPart {
    name: String,
    config: SinkConfig,
    kafka_files: KafkaFiles,
    pub(super) sink: Arc<Sink>,
    turn: Turn,
}

impl SinkPart {
    pub(super) async fn plan(wanted: &SinkConfig, old: &[Arc<Self>]) -> Result<Arc<Self>, Exit> {
        let old = old.iter().find(|old| old.config.name() == wanted.name());
        let kafka_files = KafkaFiles::read(&wanted.settings.consumer.kafka);
        let is_same = |old: &&Arc<Self>| {
            (&old.config.settings, &old.config.database.value, &old.kafka_files)
                == (&wanted.settings, &wanted.database.value, &kafka_files)
        };
        if let Some(old) = old.filter(is_same) {
            return Ok(old.clone());
        }
        Ok(Arc::new(Self {
            name: format!("sink.{}", wanted.name()),
            config: wanted.clone(),
            kafka_files,
            sink: Arc::new(old.iter().map(|old| &*old.sink).fold(wanted.open().await?, Sink::after)),
            turn: old.map(|old| old.turn.clone()).unwrap_or_default(),
        }))
    }
}

impl Component for SinkPart {
    fn name(&self) -> &str {
        &self.name
    }

    fn serves_callers(&self) -> bool {
        false
    }

    fn describe(&self) -> Option<String> {
        Some(check::sink::what_is_done(&self.config.settings))
    }

    fn run(self: Arc<Self>, stop: CancellationToken) -> BoxFuture<'static, Result<(), String>> {
        let consuming = async move {
            let _turn = self.turn.take(&stop).await;
            if stop.is_cancelled() { Ok(()) } else { self.sink.run(&stop).await.map_err(|error| error.to_string()) }
        };
        consuming.boxed()
    }
}
