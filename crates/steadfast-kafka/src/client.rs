//! librdkafka's properties, checked without connecting. No error quotes a value, since one may be a password.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use steadfast::InvalidSetting;

/// librdkafka's second names for the properties that are fixed here.
const ALIASES: [(&str, &str); 2] = [("metadata.broker.list", "bootstrap.servers"), ("request.required.acks", "acks")];

/// `given` may change `defaults`, but not `fixed`.
pub(crate) fn config(
    defaults: &[(&str, &str)],
    given: &[(String, String)],
    fixed: &[(&str, &str)],
) -> Result<ClientConfig, InvalidSetting> {
    let wrong = |name: &str, problem| InvalidSetting::new("kafka", format!("has {name:?}, {problem}"));
    let mut config = ClientConfig::new();
    config.set("client.id", "steadfast").extend(defaults.iter().map(|&(name, value)| (name.into(), value.into())));
    for (name, value) in given {
        let main = ALIASES.iter().find(|(alias, _)| alias == name).map_or(name.as_str(), |(_, main)| main);
        if fixed.iter().any(|&(fixed, needed)| fixed == main && needed != value) {
            return Err(wrong(name, "which steadfast sets by itself; remove it"));
        }
        match ClientConfig::new().set(name, value).create_native_config() {
            Ok(_) => config.set(if name == "sasl.mechanisms" { "sasl.mechanism" } else { name }, value),
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                return Err(wrong(name, "which is not a property of librdkafka; see its CONFIGURATION.md"));
            }
            Err(_) => return Err(wrong(name, "with a value that librdkafka does not take; see its CONFIGURATION.md")),
        };
    }
    // An OpenSSL that is built in does not know where this system keeps its authorities.
    if cfg!(feature = "tls") && config.get("ssl.ca.location").or(config.get("ssl.ca.pem")).is_none() {
        config.set("ssl.ca.location", "probe");
    }
    config.extend(fixed.iter().map(|&(name, value)| (name.into(), value.into())));
    Ok(config)
}

pub(crate) fn check_brokers(brokers: &str) -> Result<(), &'static str> {
    let is_broker = |broker: &str| {
        let host = match broker.rsplit_once(':').filter(|_| !broker.ends_with(']')) {
            Some((host, port)) => port.parse::<u16>().map_or("", |_| host),
            None => broker,
        };
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:[]".contains(&byte))
    };
    let valid = brokers.split(',').map(str::trim).all(is_broker);
    valid.then_some(()).ok_or("has something that is not a broker; write each as host:9092")
}

/// This also keeps out `^`, which librdkafka would take for the start of a pattern.
pub(crate) fn check_topic(topic: &str) -> Result<(), &'static str> {
    let valid = (1..=249).contains(&topic.len())
        && topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    valid.then_some(()).ok_or("does not name a topic; use 1 to 249 letters, digits, _, - and .")
}
