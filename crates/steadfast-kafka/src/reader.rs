//! The thread that polls Kafka. It gathers the next batch while the last is being written, and it goes on polling
//! however long that takes, so that the consumer keeps its place in the group.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::mpsc::Sender;

use crate::Message;
use crate::assignment::{Assignment, Client};
use crate::offsets::{Lineage, Span};

const MAX_MESSAGES: usize = 5000;
const MAX_BYTES: usize = 8 << 20;
/// A pause throws away what has been fetched, so a write gets this long before one begins.
const PAUSE_AFTER: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(50);
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Reader {
    pub(crate) client: Client,
    pub(crate) batches: Sender<Vec<Span>>,
    /// Each batch comes back here once it is written. It closes when the consumer stops.
    pub(crate) written: Receiver<Vec<Span>>,
}

impl Reader {
    /// Reads until the writer has gone or the client cannot go on, and then leaves the group.
    pub(crate) fn run(self) -> KafkaResult<()> {
        let read = self.read();
        self.assignment().commit_written(&self.client);
        read
    }

    fn assignment(&self) -> &Assignment {
        self.client.context()
    }

    fn read(&self) -> KafkaResult<()> {
        self.client.subscribe(&[&self.assignment().topic])?;
        let (mut writing_since, mut commit_at) = (None::<Instant>, Instant::now());
        loop {
            let full = self.gather(if writing_since.is_some() { Duration::ZERO } else { TICK })?;
            // Freed at the end of the turn, when the writer has its next batch.
            let written = self.written.recv_timeout(if writing_since.is_some() { TICK } else { Duration::ZERO });
            match &written {
                Ok(spans) => {
                    self.note_written(spans);
                    writing_since = None;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            let mut stuck = writing_since.is_some_and(|since| since.elapsed() >= PAUSE_AFTER);
            if writing_since.is_none() {
                match self.take_batch() {
                    Ok(spans) if spans.is_empty() => {}
                    Ok(spans) => writing_since = self.batches.try_send(spans).ok().map(|()| Instant::now()),
                    Err(error) => {
                        self.assignment().warn(error);
                        stuck = true;
                    }
                }
            }
            let paused = stuck && full;
            if self.assignment().paused.swap(paused, Relaxed) != paused {
                self.assignment().apply_pause(&self.client, &self.client.assignment()?);
            }
            if Instant::now() >= commit_at {
                self.assignment().commit_written(&self.client);
                commit_at = Instant::now() + COMMIT_INTERVAL;
            }
        }
    }

    /// Takes what has arrived, waiting up to `wait` for the first. It always polls. Says whether a batch is full.
    fn gather(&self, mut wait: Duration) -> KafkaResult<bool> {
        let partitions = &self.assignment().partitions;
        let (mut count, mut bytes) = (partitions.lock().values().flat_map(|partition| &partition.waiting))
            .fold((0, 0), |(count, bytes), message| (count + 1, bytes + message.size()));
        loop {
            match self.client.poll(std::mem::take(&mut wait)) {
                Some(Ok(message)) => {
                    let (message, mut partitions) = (Message::copy_of(&message), partitions.lock());
                    let partition = partitions.entry(message.partition()).or_default();
                    if message.offset() < partition.read_to {
                        (partition.rewound, partition.lineage, partition.written_to) = (true, None, None);
                    }
                    (count, bytes, partition.read_to) = (count + 1, bytes + message.size(), message.offset() + 1);
                    partition.waiting.push(message);
                    if count < MAX_MESSAGES && bytes < MAX_BYTES {
                        continue;
                    }
                }
                Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) => return Err(fatal),
                // The context has logged it, and librdkafka recovers by itself.
                Some(Err(_)) | None => {}
            }
            return Ok(count >= MAX_MESSAGES || bytes >= MAX_BYTES);
        }
    }

    fn note_written(&self, spans: &[Span]) {
        let mut partitions = self.assignment().partitions.lock();
        for span in spans.iter().filter(|span| !span.revoked.load(Relaxed)) {
            if let Some(partition) = partitions.get_mut(&span.partition).filter(|it| it.lineage.is_some()) {
                partition.written_to = Some(span.next);
            }
        }
        self.assignment().uncommitted.store(true, Relaxed);
    }

    fn take_batch(&self) -> KafkaResult<Vec<Span>> {
        self.find_lineages()?;
        let mut partitions = self.assignment().partitions.lock();
        let spans = partitions.iter_mut().filter(|(_, it)| !it.waiting.is_empty()).filter_map(|(&partition, it)| {
            let (lineage, messages) = (it.lineage.clone()?, std::mem::take(&mut it.waiting));
            Some(Span { partition, lineage, next: it.read_to, messages, revoked: it.revoked.clone() })
        });
        Ok(spans.collect())
    }

    /// A new lineage is committed to Kafka before anything is written under it.
    fn find_lineages(&self) -> KafkaResult<()> {
        let Assignment { topic, partitions, .. } = self.assignment();
        let mut unknown = TopicPartitionList::new();
        for (&id, _) in partitions.lock().iter().filter(|(_, it)| it.lineage.is_none()) {
            unknown.add_partition(topic, id);
        }
        if unknown.count() == 0 {
            return Ok(());
        }
        let (mut found, mut begun) = (Vec::new(), Vec::new());
        for entry in self.client.committed_offsets(unknown, LOOKUP_TIMEOUT)?.elements() {
            entry.error()?;
            let (id, partitions) = (entry.partition(), partitions.lock());
            let Some(partition) = partitions.get(&id) else { continue };
            let first = partition.waiting.iter().map(Message::offset).min().unwrap_or(partition.read_to);
            let ours = match entry.offset() {
                Offset::Offset(committed) if committed <= first && !partition.rewound => {
                    Lineage::of(committed, entry.metadata())
                }
                _ => None,
            };
            match ours {
                Some(lineage) => found.push((id, first, lineage)),
                None => begun.push((id, first, Lineage::new())),
            }
        }
        let offsets = begun.iter().map(|(id, first, lineage)| (*id, *first, lineage));
        self.assignment().commit(&self.client, offsets, CommitMode::Sync)?;
        for (id, _, lineage) in found.into_iter().chain(begun) {
            partitions.lock().entry(id).and_modify(|it| (it.lineage, it.rewound) = (Some(lineage), false));
        }
        Ok(())
    }
}
