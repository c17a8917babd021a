//! A fresh topic for each test: on librdkafka's mock cluster, or on the brokers that `STEADFAST_TEST_KAFKA` names.

use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

type Mock = MockCluster<'static, DefaultProducerContext>;
type Order = Box<dyn FnOnce(&Mock) + Send>;

pub struct Kafka {
    pub brokers: String,
    pub topic: String,
    partitions: i32,
    producer: FutureProducer,
    /// To the thread that owns the mock cluster.
    orders: Option<Sender<Order>>,
}

/// The key and the value of the `n`th synthetic reading.
pub fn reading(n: u32) -> (String, String) {
    let (patient, second, rate) = (format!("p{:03}", n % 1000), n / 1000, 50 + n % 70);
    let time = format!("2026-03-01T{:02}:{:02}:{:02}Z", second / 3600, second / 60 % 60, second % 60);
    let value = format!(r#"{{"patient_id":"{patient}","event_time":"{time}","heart_rate":{rate}}}"#);
    (patient, value)
}

fn client(brokers: &str) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers).clone()
}

impl Kafka {
    pub async fn start(partitions: i32) -> Self {
        let Ok(brokers) = std::env::var("STEADFAST_TEST_KAFKA") else { return Self::mock(partitions) };
        let (kafka, admin) = (
            Self::at(brokers.clone(), partitions, None),
            client(&brokers).create::<AdminClient<DefaultClientContext>>(),
        );
        let topic = NewTopic::new(&kafka.topic, partitions, TopicReplication::Fixed(-1));
        admin.unwrap().create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        kafka
    }

    /// For a test that injects faults. Each partition keeps only 5 MiB.
    pub fn mock(partitions: i32) -> Self {
        crate::share_the_machine();
        let ((orders, ordered), (tell, told)) = (channel::<Order>(), channel());
        std::thread::spawn(move || {
            let cluster = MockCluster::new(1).unwrap();
            tell.send(cluster.bootstrap_servers()).unwrap();
            ordered.into_iter().for_each(|order| order(&cluster));
        });
        let kafka = Self::at(told.recv().unwrap(), partitions, Some(orders));
        let topic = kafka.topic.clone();
        kafka.with_mock(move |cluster| cluster.create_topic(&topic, partitions, 1).unwrap());
        kafka
    }

    fn at(brokers: String, partitions: i32, orders: Option<Sender<Order>>) -> Self {
        let producer =
            client(&brokers).set("enable.idempotence", "true").set("batch.num.messages", "1000").create().unwrap();
        Self { topic: format!("vitals-{:x}", fastrand::u64(..)), brokers, partitions, producer, orders }
    }

    pub fn with_mock(&self, order: impl FnOnce(&Mock) + Send + 'static) {
        let (done, is_done) = channel();
        let order = move |cluster: &Mock| {
            order(cluster);
            done.send(()).unwrap();
        };
        self.orders.as_ref().unwrap().send(Box::new(order)).unwrap();
        is_done.recv().unwrap();
    }

    /// Sends keys and values in order. An empty value is sent as a tombstone.
    pub async fn send<K: AsRef<str>, V: AsRef<[u8]>>(&self, records: impl IntoIterator<Item = (K, V)>) {
        let mut sending = Vec::new();
        for (key, value) in records {
            let mut record = FutureRecord::to(&self.topic).key(key.as_ref());
            record.payload = Some(value.as_ref()).filter(|value| !value.is_empty());
            sending.push(self.producer.send_result(record).unwrap());
            if sending.len() == 50_000 {
                futures_util::future::join_all(sending.drain(..))
                    .await
                    .into_iter()
                    .for_each(|sent| _ = sent.unwrap().unwrap());
            }
        }
        futures_util::future::join_all(sending).await.into_iter().for_each(|sent| _ = sent.unwrap().unwrap());
    }

    /// The first `count` records to arrive.
    pub async fn read(&self, count: usize) -> Vec<OwnedMessage> {
        let (consumer, mut all) = (
            client(&self.brokers).set("group.id", "reader").create::<BaseConsumer>().unwrap(),
            TopicPartitionList::new(),
        );
        (0..self.partitions).for_each(|id| all.add_partition_offset(&self.topic, id, Offset::Beginning).unwrap());
        consumer.assign(&all).unwrap();
        let mut read = Vec::new();
        crate::until("the records arrive", async || {
            read.extend(std::iter::from_fn(|| Some(consumer.poll(Duration::ZERO)?.ok()?.detach())));
            read.len() >= count
        })
        .await;
        read
    }
}
