//! Kafka as the receiver of a queue's jobs.

use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use steadfast::{InvalidSetting, Verdict};
use steadfast_queue::internal::{Deliver, MAX_PAYLOAD, Report, redact};
use steadfast_queue::{Delivery, Queue, Worker};

use crate::client;

/// Has `worker` publish a queue's jobs to the queue's `url`, which is `kafka://broker:9092/topic`.
///
/// The ordering key is the record's key, and the idempotency key is its header `idempotency-key`. A job is done once all
/// the replicas that are in sync have it.
pub fn publish(worker: Worker, queue: impl Into<Queue>) -> Worker {
    let queue = queue.into();
    let sender = sender(&queue);
    worker.deliver(queue, sender)
}

/// How a queue's jobs are sent, whatever the scheme of its URL.
pub fn sender(queue: &Queue) -> Result<Deliver, InvalidSetting> {
    let Some(address) = queue.url.as_deref().and_then(Address::of) else { return queue.sender() };
    let sender = Arc::new(Sender::new(queue, &address)?);
    Ok(Arc::new(move |delivery| sender.clone().send(delivery).boxed()))
}

/// A queue's URL without its secrets.
pub fn describe(url: &str) -> String {
    Address::of(url).map_or_else(|| redact(url), |it| format!("kafka://{}/{}", it.brokers, it.topic))
}

/// Not quite a URL, since it may list several brokers.
struct Address<'a> {
    login: Option<&'a str>,
    brokers: &'a str,
    topic: &'a str,
}

impl<'a> Address<'a> {
    fn of(url: &'a str) -> Option<Self> {
        let (_, rest) = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("kafka"))?;
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let (brokers, topic) = rest.split_once('/').unwrap_or((rest, ""));
        Some(Self { login, brokers, topic: topic.trim_end_matches('/') })
    }
}

struct Sender {
    config: ClientConfig,
    topic: String,
    headers: Vec<(String, String)>,
    /// Made at the first job, so that checking a config connects to nothing.
    producer: Mutex<Option<FutureProducer>>,
}

impl Sender {
    fn new(queue: &Queue, address: &Address<'_>) -> Result<Self, InvalidSetting> {
        let checked = client::check_brokers(address.brokers).and(client::check_topic(address.topic));
        checked.map_err(|problem| InvalidSetting::new("url", format!("{problem}, as in kafka://host:9092/topic")))?;
        if !queue.secrets.is_empty() {
            return Err(InvalidSetting::new("secret", "signs only webhooks; remove it"));
        }
        // librdkafka gives up before the attempt does, so that a record cannot arrive after the one that follows it.
        let mut defaults = vec![
            ("message.timeout.ms", queue.connect_timeout().as_millis().clamp(2, i32::MAX as u128).to_string()),
            ("linger.ms", "1".into()),
            ("message.max.bytes", (2 * MAX_PAYLOAD).to_string()),
            ("partitioner", "murmur2_random".into()),
        ];
        let (cert, key) = queue.tls.identity.clone().unzip();
        for (name, file) in
            [("ssl.ca.location", &queue.tls.ca), ("ssl.certificate.location", &cert), ("ssl.key.location", &key)]
        {
            defaults.extend(
                file.iter().flat_map(|file| [(name, file.display().to_string()), ("security.protocol", "ssl".into())]),
            );
        }
        if let Some((user, password)) = address.login.map(|login| login.split_once(':').unwrap_or((login, ""))) {
            let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
            defaults.extend([("security.protocol", "sasl_ssl".into()), ("sasl.mechanism", "SCRAM-SHA-512".into())]);
            defaults.extend([("sasl.username", decoded(user)), ("sasl.password", decoded(password))]);
        }
        let defaults: Vec<_> = defaults.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let fixed = [("bootstrap.servers", address.brokers), ("enable.idempotence", "true"), ("acks", "all")];
        let config = client::config(&defaults, &queue.kafka, &fixed)?;
        Ok(Self { config, topic: address.topic.into(), headers: queue.headers.clone(), producer: Mutex::default() })
    }

    fn producer(&self) -> KafkaResult<FutureProducer> {
        let mut producer = self.producer.lock();
        match producer.clone().filter(|producer| producer.client().fatal_error().is_none()) {
            Some(sound) => Ok(sound),
            None => self.config.create().map(|made| producer.insert(made).clone()),
        }
    }

    async fn send(self: Arc<Self>, delivery: Delivery) -> Report {
        let own = match delivery.headers_for_its_queue() {
            Ok(own) => own,
            Err(why) => return Report::unsendable(&why),
        };
        let queues = self.headers.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
        let ours = [
            ("content-type", Some(delivery.content_type())),
            ("traceparent", delivery.traceparent()),
            ("idempotency-key", Some(delivery.key().as_str())),
        ];
        let headers = own.iter().map(|(name, value)| (name.as_str(), Some(value.as_str()))).chain(queues).chain(ours);
        let headers = headers.filter(|(_, value)| value.is_some()).map(|(key, value)| Header { key, value });
        let mut record = FutureRecord::<str, _>::to(&self.topic).payload(delivery.payload());
        (record.key, record.headers) =
            (delivery.ordering_key(), Some(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)));
        let accepted = self.producer().and_then(|producer| producer.send_result(record).map_err(|(error, _)| error));
        match accepted {
            Err(error) => failed(&error, false),
            Ok(sending) => match sending.await {
                Ok(Ok(_)) => Report::new(Verdict::SUCCESS, None, ""),
                Ok(Err((error, _))) => failed(&error, true),
                Err(_) => Report::unknown("the producer was closed"),
            },
        }
    }
}

fn failed(error: &KafkaError, may_have_left: bool) -> Report {
    let verdict = match error.rdkafka_error_code() {
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord) => Verdict::PERMANENT,
        Some(Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => Verdict::REFUSED,
        _ if may_have_left => return Report::unknown(&error.to_string()),
        _ => Verdict::REFUSED,
    };
    Report::new(verdict, None, &error.to_string())
}
