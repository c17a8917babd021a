//! Reads and checks the `OTEL_*` variables. The `opentelemetry` crates read the endpoint, the headers, the compression
//! and the resource by themselves.
//!
//! An error names a variable and never quotes one, since it may hold a secret.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use opentelemetry_otlp::Protocol;
use opentelemetry_sdk::trace::Sampler;
use steadfast_http::TlsFiles;

const MAX_QUEUE_SIZE: u64 = 1 << 20;
const DAY_MILLIS: u64 = 86_400_000;

pub(super) struct TracingSettings {
    pub(super) export: Export,
    pub(super) batching: Batching,
    pub(super) sampler: Sampler,
    /// Whether `OTEL_PROPAGATORS` leaves out the one that steadfast has.
    pub(super) wants_other_propagator: bool,
}

/// How spans reach the collector.
pub(super) struct Export {
    pub(super) protocol: Protocol,
    pub(super) tls: TlsFiles,
    /// The time for one batch, with its retries.
    pub(super) timeout: Duration,
}

pub(super) struct Batching {
    pub(super) queue_size: usize,
    pub(super) batch_size: usize,
    pub(super) delay: Duration,
}

/// Gives the value of a variable.
pub(super) struct Environment<F>(pub(super) F);

impl<F: Fn(&str) -> Option<String>> Environment<F> {
    /// `None` if tracing is off.
    pub(super) fn tracing(&self) -> Result<Option<TracingSettings>, String> {
        let is_on = match self.lists("OTEL_TRACES_EXPORTER", "otlp") {
            _ if self.lists("OTEL_SDK_DISABLED", "true") == Some(true) => false,
            None => self.text(&self.otlp("ENDPOINT")).is_some(),
            Some(true) => true,
            Some(false) if self.lists("OTEL_TRACES_EXPORTER", "none") == Some(true) => false,
            Some(false) => {
                return Err("OTEL_TRACES_EXPORTER names no exporter that steadfast has; use otlp or none".into());
            }
        };
        if !is_on {
            return Ok(None);
        }
        Ok(Some(TracingSettings {
            export: self.export()?,
            batching: self.batching()?,
            sampler: self.sampler()?,
            wants_other_propagator: self.lists("OTEL_PROPAGATORS", "tracecontext") == Some(false),
        }))
    }

    fn export(&self) -> Result<Export, String> {
        let name = self.otlp("PROTOCOL");
        let protocol = match self.word(&name).as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some("grpc") => Protocol::Grpc,
            Some(_) => return Err(format!("{name} has an unknown value; use http/protobuf, http/json or grpc")),
        };
        let name = self.otlp("ENDPOINT");
        if let Some(endpoint) = self.text(&name).filter(|_| protocol != Protocol::Grpc)
            && !reqwest::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        {
            return Err(format!("{name} is not an http or https URL; write it as http://127.0.0.1:4318"));
        }
        let file = |name| self.text(&self.otlp(name)).map(PathBuf::from);
        let mut tls = TlsFiles::default();
        tls.ca = file("CERTIFICATE");
        tls.identity = match (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY go together; set both".into()),
        };
        let timeout =
            self.timeout(&self.otlp("TIMEOUT"), 10_000)?.min(self.timeout("OTEL_BSP_EXPORT_TIMEOUT", 30_000)?);
        Ok(Export { protocol, tls, timeout })
    }

    fn batching(&self) -> Result<Batching, String> {
        let queue_size = self.number("OTEL_BSP_MAX_QUEUE_SIZE", 1..=MAX_QUEUE_SIZE, 2048)? as usize;
        let batch_size = self.number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 1..=MAX_QUEUE_SIZE, 512)? as usize;
        // With no delay at all, the SDK's thread would spin.
        let delay = Duration::from_millis(self.number("OTEL_BSP_SCHEDULE_DELAY", 0..=DAY_MILLIS, 5000)?.max(1));
        Ok(Batching { queue_size, batch_size: batch_size.min(queue_size), delay })
    }

    fn sampler(&self) -> Result<Sampler, String> {
        let name = self.word("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let root = name.strip_prefix("parentbased_");
        let sampler = match root.unwrap_or(&name) {
            "always_on" => Sampler::AlwaysOn,
            "always_off" => Sampler::AlwaysOff,
            "traceidratio" => match self.text("OTEL_TRACES_SAMPLER_ARG").map_or(Ok(1.0), |share| share.parse()) {
                Ok(share @ 0.0..=1.0) => Sampler::TraceIdRatioBased(share),
                _ => return Err("OTEL_TRACES_SAMPLER_ARG is not a number from 0 to 1; write 1% as 0.01".into()),
            },
            _ => {
                let known = "always_on, always_off or traceidratio, each with or without parentbased_";
                return Err(format!("OTEL_TRACES_SAMPLER has an unknown value; use {known}"));
            }
        };
        Ok(if root.is_some() { Sampler::ParentBased(sampler.into()) } else { sampler })
    }

    /// The name of an exporter's variable: the one for traces, if that is set.
    fn otlp(&self, setting: &str) -> String {
        let for_traces = format!("OTEL_EXPORTER_OTLP_TRACES_{setting}");
        if self.text(&for_traces).is_some() { for_traces } else { format!("OTEL_EXPORTER_OTLP_{setting}") }
    }

    /// An empty variable is not set.
    fn text(&self, name: &str) -> Option<String> {
        self.0(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn word(&self, name: &str) -> Option<String> {
        self.text(name).map(|text| text.to_lowercase())
    }

    /// Whether a list has this word, if it is set.
    fn lists(&self, name: &str, word: &str) -> Option<bool> {
        self.word(name).map(|list| list.split(',').any(|item| item.trim() == word))
    }

    fn number(&self, name: &str, range: RangeInclusive<u64>, default: u64) -> Result<u64, String> {
        let number = self.text(name).map_or(Some(default), |text| text.parse().ok().filter(|it| range.contains(it)));
        number.ok_or_else(|| format!("{name} is not a whole number from {} to {}", range.start(), range.end()))
    }

    /// 0 means no limit, for which a day stands in.
    fn timeout(&self, name: &str, default_millis: u64) -> Result<Duration, String> {
        let millis = self.number(name, 0..=DAY_MILLIS, default_millis)?;
        Ok(Duration::from_millis(if millis == 0 { DAY_MILLIS } else { millis }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("EXPORTER_OTLP_ENDPOINT", "http://collector:4318");

    fn read(variables: &[(&str, &str)]) -> Result<Option<TracingSettings>, String> {
        let find = |wanted: &str| variables.iter().find(|(name, _)| wanted.strip_prefix("OTEL_") == Some(name));
        Environment(|wanted: &str| find(wanted).map(|(_, value)| (*value).into())).tracing()
    }

    #[test]
    fn an_endpoint_or_the_exporter_turns_tracing_on_and_the_variables_for_traces_come_first() {
        let grpc = [ENDPOINT, ("EXPORTER_OTLP_PROTOCOL", "http/json"), ("EXPORTER_OTLP_TRACES_PROTOCOL", "gRPC\r")];
        for (variables, protocol) in [
            (&[][..], None),
            (&[("SERVICE_NAME", "shop"), ("EXPORTER_OTLP_ENDPOINT", " ")], None),
            (&[ENDPOINT], Some(Protocol::HttpBinary)),
            (&[("TRACES_EXPORTER", "console, OTLP")], Some(Protocol::HttpBinary)),
            (&[ENDPOINT, ("TRACES_EXPORTER", "None")], None),
            (&[ENDPOINT, ("SDK_DISABLED", "TRUE"), ("TRACES_EXPORTER", "zipkin")], None),
            (&grpc, Some(Protocol::Grpc)),
        ] {
            assert_eq!(read(variables).unwrap().map(|it| it.export.protocol), protocol, "{variables:?}");
        }
    }

    #[test]
    fn a_wrong_value_is_named() {
        for wrong in [
            ("TRACES_EXPORTER", "zipkin"),
            ("EXPORTER_OTLP_PROTOCOL", "http"),
            ("EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4318"),
            ("EXPORTER_OTLP_CLIENT_CERTIFICATE", "me.pem"),
            ("EXPORTER_OTLP_TIMEOUT", "10s"),
            ("BSP_MAX_QUEUE_SIZE", "18446744073709551615"),
            ("BSP_MAX_EXPORT_BATCH_SIZE", "0"),
            ("TRACES_SAMPLER", "xray"),
            ("TRACES_SAMPLER_ARG", "0,1"),
            ("TRACES_SAMPLER_ARG", "NaN"),
        ] {
            let problem = read(&[wrong, ENDPOINT, ("TRACES_SAMPLER", "TraceIdRatio")]).err().unwrap();
            assert!(problem.starts_with(&format!("OTEL_{} ", wrong.0)), "{problem}");
        }
    }

    #[test]
    fn no_time_is_ever_zero() {
        let zeros = [ENDPOINT, ("EXPORTER_OTLP_TIMEOUT", "0"), ("BSP_SCHEDULE_DELAY", "0")];
        let settings = read(&zeros).unwrap().unwrap();
        assert_eq!([settings.export.timeout, settings.batching.delay].map(|time| time.as_millis()), [30_000, 1]);
    }
}
