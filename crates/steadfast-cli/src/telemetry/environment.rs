//! Reads the `OTEL_*` variables that the `opentelemetry` crates leave to their user. Those crates read the others.

use std::path::PathBuf;
use std::time::Duration;

use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Protocol};
use steadfast_http::TlsFiles;

/// How spans reach the collector.
#[derive(Debug, PartialEq)]
pub(super) struct Export {
    pub(super) protocol: Protocol,
    pub(super) tls: TlsFiles,
    /// The time for one batch, with its retries.
    pub(super) timeout: Duration,
}

impl Export {
    /// `None` if tracing is off. An error names a variable and never quotes one, since it may hold a secret.
    pub(super) fn read(environment: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let variable =
            |name: &str| environment(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let word = |name: &str| variable(name).map(|text| text.to_lowercase());
        let otlp = |name: &str| {
            let names = [format!("OTEL_EXPORTER_OTLP_TRACES_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
            names.into_iter().find_map(|name| Some((variable(&name)?, name)))
        };
        let is_on = match word("OTEL_TRACES_EXPORTER").as_deref() {
            _ if word("OTEL_SDK_DISABLED").as_deref() == Some("true") => false,
            None => otlp("ENDPOINT").is_some(),
            Some("none") => false,
            Some(list) if list.split(',').any(|exporter| exporter.trim() == "otlp") => true,
            Some(_) => return Err("OTEL_TRACES_EXPORTER names no exporter that steadfast has; use otlp or none".into()),
        };
        if !is_on {
            return Ok(None);
        }
        let protocol = match otlp("PROTOCOL") {
            None => Protocol::HttpBinary,
            Some((value, name)) => match &*value.to_lowercase() {
                "http/protobuf" => Protocol::HttpBinary,
                "http/json" => Protocol::HttpJson,
                "grpc" => Protocol::Grpc,
                _ => return Err(format!("{name} has an unknown value; use http/protobuf, http/json or grpc")),
            },
        };
        if let Some((endpoint, name)) = otlp("ENDPOINT").filter(|_| protocol != Protocol::Grpc)
            && !reqwest::Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        {
            return Err(format!("{name} is not an http or https URL; write it as http://127.0.0.1:4318"));
        }
        let file = |name| otlp(name).map(|(path, _)| PathBuf::from(path));
        let mut tls = TlsFiles::default();
        tls.ca = file("CERTIFICATE");
        tls.identity = match (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY go together; set both".into()),
        };
        let millis = otlp("TIMEOUT").and_then(|(millis, _)| millis.parse().ok()).filter(|&millis| millis > 0);
        let timeout = millis.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        Ok(Some(Self { protocol, tls, timeout }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_or_the_exporter_turns_tracing_on_and_the_variables_for_traces_come_first() {
        let endpoint = ("EXPORTER_OTLP_ENDPOINT", "http://collector:4318");
        let on = |protocol| Ok(Some(protocol));
        let cases: [(&[(&str, &str)], _); 11] = [
            (&[], Ok(None)),
            (&[("SERVICE_NAME", "shop"), ("EXPORTER_OTLP_ENDPOINT", " ")], Ok(None)),
            (&[endpoint], on(Protocol::HttpBinary)),
            (&[("TRACES_EXPORTER", "console, OTLP")], on(Protocol::HttpBinary)),
            (&[endpoint, ("TRACES_EXPORTER", "None")], Ok(None)),
            (&[endpoint, ("SDK_DISABLED", "TRUE"), ("TRACES_EXPORTER", "zipkin")], Ok(None)),
            (
                &[endpoint, ("EXPORTER_OTLP_PROTOCOL", "http/json"), ("EXPORTER_OTLP_TRACES_PROTOCOL", "gRPC\r")],
                on(Protocol::Grpc),
            ),
            (&[endpoint, ("TRACES_EXPORTER", "zipkin")], Err("OTEL_TRACES_EXPORTER")),
            (&[endpoint, ("EXPORTER_OTLP_PROTOCOL", "http")], Err("OTEL_EXPORTER_OTLP_PROTOCOL")),
            (&[("EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4318")], Err("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")),
            (&[endpoint, ("EXPORTER_OTLP_CLIENT_KEY", "me.key")], Err("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE")),
        ];
        for (variables, expected) in cases {
            let find = |wanted: &str| variables.iter().find(|(name, _)| wanted.strip_prefix("OTEL_") == Some(name));
            let read = Export::read(|wanted| find(wanted).map(|(_, value)| (*value).into()));
            let outcome = read.as_ref().map(|export| export.as_ref().map(|export| export.protocol));
            assert_eq!(outcome.map_err(|problem| problem.split(' ').next().unwrap()), expected, "{variables:?}");
        }
    }
}
