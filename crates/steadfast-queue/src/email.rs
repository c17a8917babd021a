//! Delivery by SMTP. The payload is a whole RFC 5322 message, and its headers give the envelope.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lettre::address::{Address, Envelope};
use lettre::transport::smtp::Error;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, CertificateStore, Identity, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use mailparse::{MailAddr, MailHeader, MailHeaderMap};
use sha2::{Digest, Sha256};
use steadfast::{InvalidSetting, Verdict};
use steadfast_http::BoxError;
use steadfast_http::internal::{TlsError, TlsFiles, TlsWatch};
use url::Url;

use crate::delivery::Report;
use crate::{Delivery, Queue};

pub(crate) struct Sender {
    host: String,
    port: u16,
    implicit_tls: bool,
    /// A login is never sent in the clear.
    requires_tls: bool,
    login: Option<Credentials>,
    tls: TlsWatch<TlsParameters>,
    connect_timeout: Duration,
}

fn tls_parameters(host: &str, files: &TlsFiles) -> Result<TlsParameters, BoxError> {
    // This gives the errors that name the file.
    files.client()?;
    let mut builder = TlsParameters::builder(host.into());
    if let Some(ca) = &files.ca {
        builder = builder
            .certificate_store(CertificateStore::None)
            .add_root_certificate(Certificate::from_pem(&std::fs::read(ca)?)?);
    }
    if let Some((cert, key)) = &files.identity {
        builder = builder.identify_with(Identity::from_pem(&std::fs::read(cert)?, &std::fs::read(key)?)?);
    }
    Ok(builder.build_rustls()?)
}

impl Sender {
    pub(crate) fn new(queue: &Queue, url: &Url) -> Result<Self, InvalidSetting> {
        let wrong = |problem| InvalidSetting::new("url", problem);
        let host = url.host_str().ok_or(wrong("has no host; write it as smtp://user:password@mail.example.com:587"))?;
        let (host, implicit_tls) = (host.trim_matches(['[', ']']).to_owned(), url.scheme() == "smtps");
        if url.query().is_some_and(|query| query != "tls=required") {
            return Err(wrong("has an option that is not known; the only one is ?tls=required"));
        }
        for (setting, is_set) in [("secret", !queue.secrets.is_empty()), ("headers", !queue.headers.is_empty())] {
            if is_set {
                return Err(InvalidSetting::new(setting, "is not used for email; remove it"));
            }
        }
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty())
            .then(|| Credentials::new(decoded(url.username()), decoded(url.password().unwrap_or(""))));
        let name = host.clone();
        let tls = TlsWatch::new(queue.tls.clone(), move |files| tls_parameters(&name, files).map_err(TlsError::other));
        Ok(Self {
            host,
            port: url.port().unwrap_or(if implicit_tls { 465 } else { 25 }),
            implicit_tls,
            requires_tls: login.is_some() || url.query().is_some(),
            login,
            tls: tls.map_err(|error| InvalidSetting::new("tls", format!("file {error}")))?,
            connect_timeout: queue.connect_timeout(),
        })
    }

    pub(crate) async fn send(self: Arc<Self>, delivery: Delivery) -> Report {
        if let Err(why) = delivery.headers_for_its_queue() {
            return Report::unsendable(&why);
        }
        let (envelope, message) = match prepare(&delivery) {
            Ok(prepared) => prepared,
            Err(why) => return Report::unsendable(why),
        };
        let mut connection = match tokio::time::timeout(self.connect_timeout, self.connect()).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(error)) => {
                return answered(&error).unwrap_or_else(|| Report::new(Verdict::REFUSED, None, &error.to_string()));
            }
            Err(_) => return Report::new(Verdict::REFUSED, None, "connecting timed out"),
        };
        match connection.send(&envelope, &message).await {
            Ok(accepted) => {
                // The message is accepted, whatever becomes of the goodbye.
                tokio::spawn(
                    async move { tokio::time::timeout(Duration::from_secs(1), connection.quit()).await.is_ok() },
                );
                Report::new(Verdict::SUCCESS, Some(accepted.code().into()), "")
            }
            Err(error) if error.is_client() => Report::unsendable(&error.to_string()),
            Err(error) => answered(&error).unwrap_or_else(|| Report::unknown(&error.to_string())),
        }
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, Error> {
        let (tls, us) = (self.tls.fresh(), ClientId::default());
        let implicit = self.implicit_tls.then(|| tls.clone());
        let mut connection =
            AsyncSmtpConnection::connect_tokio1((self.host.as_str(), self.port), None, &us, implicit, None).await?;
        if !self.implicit_tls && (self.requires_tls || connection.can_starttls()) {
            connection.starttls(tls, &us).await?;
        }
        if let Some(login) = &self.login {
            connection.auth(&[Mechanism::Plain, Mechanism::Login], login).await?;
        }
        Ok(connection)
    }
}

fn answered(error: &Error) -> Option<Report> {
    Some(Report::new(error.is_transient().into(), Some(error.status()?.into()), &error.to_string()))
}

/// The envelope, and the message as it is sent: with CRLF line ends, no `Bcc`, and the same `Message-ID` and `Date` in
/// every attempt.
fn prepare(delivery: &Delivery) -> Result<(Envelope, Vec<u8>), &'static str> {
    let payload = delivery.payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&delivery.payload).trim_ascii_start();
    let (headers, _) = mailparse::parse_headers(payload).map_err(|_| "the payload is not an RFC 5322 message")?;
    let from = addresses(&headers, &["From"])?.into_iter().next().ok_or("the message has no From header")?;
    let envelope = Envelope::new(Some(from.clone()), addresses(&headers, &["To", "Cc", "Bcc"])?);
    let envelope = envelope.map_err(|_| "the message has no To, Cc or Bcc header")?;

    let digest = Sha256::new().chain_update(delivery.key.as_str()).chain_update(payload).finalize();
    let id: String = digest[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    let created = SystemTime::UNIX_EPOCH + Duration::from_millis(delivery.created_at.clamp(0, 1 << 47) as u64);
    let added = [
        ("Message-ID", format!("<{id}@{}>", from.domain())),
        ("Date", httpdate::fmt_http_date(created).replace("GMT", "+0000")),
    ];
    let added = added.iter().filter(|(name, _)| headers.get_first_header(name).is_none());
    let mut message: Vec<u8> = added.flat_map(|(name, value)| format!("{name}: {value}\r\n").into_bytes()).collect();

    let (mut in_head, mut in_bcc) = (true, false);
    // A bare CR becomes a line end too, so that no server can take one for the end of the message.
    for line in payload
        .split(|&byte| byte == b'\n')
        .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'))
    {
        in_head &= !line.is_empty();
        let name = line.split(|&byte| byte == b':').next().unwrap_or_default();
        in_bcc = in_head
            && if matches!(line[0], b' ' | b'\t') { in_bcc } else { name.trim_ascii().eq_ignore_ascii_case(b"bcc") };
        if !in_bcc {
            message.extend_from_slice(line);
            message.extend_from_slice(b"\r\n");
        }
    }
    // The connection ends the last line itself.
    message.truncate(message.len().saturating_sub(if payload.ends_with(b"\n") { 4 } else { 2 }));
    Ok((envelope, message))
}

fn addresses(headers: &[MailHeader<'_>], names: &[&str]) -> Result<Vec<Address>, &'static str> {
    const WRONG: &str = "the message has an address that is not well-formed";
    let mut found = Vec::new();
    for header in names.iter().flat_map(|name| headers.get_all_headers(name)) {
        for entry in mailparse::addrparse_header(header).map_err(|_| WRONG)?.iter() {
            let members = match entry {
                MailAddr::Single(single) => std::slice::from_ref(single),
                MailAddr::Group(group) => &group.addrs,
            };
            members
                .iter()
                .try_for_each(|member| member.addr.parse().map(|address| found.push(address)))
                .map_err(|_| WRONG)?;
        }
    }
    Ok(found)
}
