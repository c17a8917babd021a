//! How far a group is behind its topic. It asks the brokers, so it is right while the consumers are paused or gone.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::live::Live;
use crate::{Error, Settings};

const TIMEOUT: Duration = Duration::from_secs(3);
const INTERVAL: Duration = Duration::from_secs(2);

/// A client that never joins the group.
fn client(settings: &Settings) -> Result<BaseConsumer, Error> {
    settings.client()?.remove("group.instance.id").create().map_err(Error::kafka)
}

fn lag(client: &BaseConsumer, topic: &str) -> KafkaResult<i64> {
    // Its errors wait in a queue until they are polled.
    while client.poll(Duration::ZERO).is_some() {}
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT)?;
    if let Some(error) = metadata.topics().iter().find_map(|topic| topic.error()) {
        return Err(KafkaError::MetadataFetch(error.into()));
    }
    let all_at = |offset| {
        let (mut list, partitions) =
            (TopicPartitionList::new(), metadata.topics().iter().flat_map(|it| it.partitions()));
        partitions.into_iter().try_for_each(|it| list.add_partition_offset(topic, it.id(), offset)).map(|()| list)
    };
    let first = client.offsets_for_times(all_at(Offset::Beginning)?, TIMEOUT)?;
    let committed = client.committed_offsets(all_at(Offset::Invalid)?, TIMEOUT)?;
    let end = client.offsets_for_times(all_at(Offset::End)?, TIMEOUT)?;
    let at = |list: &TopicPartitionList, id| {
        list.find_partition(topic, id).and_then(|it| it.offset().to_raw()).unwrap_or(0).max(0)
    };
    let ids = end.elements().into_iter().map(|entry| entry.partition());
    Ok(ids.map(|id| (at(&end, id) - at(&committed, id).max(at(&first, id))).max(0)).sum())
}

/// The messages past the group's committed offsets.
pub async fn lag_now(settings: &Settings) -> Result<i64, Error> {
    let (client, topic, (tell, told)) = (client(settings)?, settings.topic.clone(), tokio::sync::oneshot::channel());
    // The answer does not wait for the client to close.
    tokio::task::spawn_blocking(move || tell.send(lag(&client, &topic)));
    told.await.map_err(Error::kafka)?.map_err(Error::kafka)
}

/// Keeps `live.lag` current until the guard is dropped.
pub(crate) fn watch(settings: &Settings, live: Arc<Mutex<Live>>) -> Result<DropGuard, Error> {
    let (client, topic, stop) = (client(settings)?, settings.topic.clone(), CancellationToken::new());
    let guard = stop.clone().drop_guard();
    let watch = move || {
        while let (lag, false) = (lag(&client, &topic).ok(), stop.is_cancelled()) {
            live.lock().lag = lag;
            std::thread::sleep(INTERVAL);
        }
    };
    std::thread::Builder::new().name("kafka-lag".into()).spawn(watch).map_err(Error::kafka)?;
    Ok(guard)
}
