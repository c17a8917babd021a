//! The partitions that a consumer owns, as the group's rebalances change them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::Message;
use crate::offsets::Lineage;

pub(crate) type Client = BaseConsumer<Assignment>;

#[derive(Default)]
pub(crate) struct Partition {
    /// Read, and not yet in a batch.
    pub(crate) waiting: Vec<Message>,
    /// The offset after the last one read.
    pub(crate) read_to: i64,
    /// `None` until the group's committed offset has been looked at.
    pub(crate) lineage: Option<Lineage>,
    /// Its offsets have gone backwards, as when the topic is made anew.
    pub(crate) rewound: bool,
    /// The offset after the last one written.
    pub(crate) written_to: Option<i64>,
    pub(crate) revoked: Arc<AtomicBool>,
}

/// Only the reader's thread uses it, but librdkafka's callbacks get no more than a shared reference.
pub(crate) struct Assignment {
    pub(crate) name: String,
    pub(crate) topic: String,
    pub(crate) partitions: Mutex<BTreeMap<i32, Partition>>,
    pub(crate) paused: AtomicBool,
    /// Something has been written that Kafka may not know of.
    pub(crate) uncommitted: AtomicBool,
}

impl Assignment {
    pub(crate) fn of(settings: &crate::Settings) -> Self {
        let (partitions, paused, uncommitted) = Default::default();
        Self { name: settings.name.clone(), topic: settings.topic.clone(), partitions, paused, uncommitted }
    }

    /// Asks Kafka to remember these offsets.
    pub(crate) fn commit<'a>(
        &self,
        client: &Client,
        offsets: impl Iterator<Item = (i32, i64, &'a Lineage)>,
        mode: CommitMode,
    ) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (partition, offset, lineage) in offsets {
            let mut entry = list.add_partition(&self.topic, partition);
            entry.set_offset(Offset::Offset(offset))?;
            entry.set_metadata(lineage.metadata(offset));
        }
        if list.count() == 0 { Ok(()) } else { client.commit(&list, mode) }
    }

    pub(crate) fn commit_written(&self, client: &Client) {
        if self.uncommitted.swap(false, Relaxed) {
            let partitions = self.partitions.lock();
            let written = partitions.iter().filter_map(|(&id, it)| Some((id, it.written_to?, it.lineage.as_ref()?)));
            self.commit_callback(self.commit(client, written, CommitMode::Async), &TopicPartitionList::new());
        }
    }

    /// A partition keeps its pause while another consumer has it, so both states are applied.
    pub(crate) fn apply_pause(&self, client: &Client, partitions: &TopicPartitionList) {
        let applied = if self.paused.load(Relaxed) { client.pause(partitions) } else { client.resume(partitions) };
        applied.unwrap_or_else(|error| self.warn(error));
    }

    pub(crate) fn warn(&self, problem: impl std::fmt::Display) {
        tracing::warn!(target: "steadfast", dependency = self.name, "Kafka: {problem}");
    }
}

impl ClientContext for Assignment {
    fn error(&self, _: KafkaError, reason: &str) {
        self.warn(reason);
    }
}

impl ConsumerContext for Assignment {
    fn pre_rebalance(&self, client: &Client, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(revoked) = rebalance {
            self.commit_written(client);
            let mut partitions = self.partitions.lock();
            let lost = revoked.elements().into_iter().filter_map(|entry| partitions.remove(&entry.partition()));
            lost.for_each(|partition| partition.revoked.store(true, Relaxed));
        }
    }

    fn post_rebalance(&self, client: &Client, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(assigned) = rebalance {
            self.apply_pause(client, assigned);
            tracing::info!(target: "steadfast", dependency = self.name, partitions = assigned.count(), "was given partitions");
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        if let Err(error) = result.and_then(|()| offsets.elements().iter().try_for_each(|entry| entry.error())) {
            self.uncommitted.store(true, Relaxed);
            tracing::info!(target: "steadfast", dependency = self.name, "the offsets will be committed later: {error}");
        }
    }
}
