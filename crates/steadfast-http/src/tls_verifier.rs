//! Verifies a server against a `ca` file, which may hold its authority or its own self-signed certificate, or else
//! lets any server pass.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

/// What a client lets pass that it would refuse by default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leniency {
    /// A certificate that is itself in the `ca` file, whatever its names and dates.
    pub any_listed_certificate: bool,
    /// Any server at all, if there is no `ca` file.
    pub anyone_without_ca: bool,
}

#[derive(Debug)]
pub(crate) enum Trust {
    Anyone,
    Listed { listed: Vec<CertificateDer<'static>>, by_authority: Arc<WebPkiServerVerifier>, leniency: Leniency },
}

#[derive(Debug)]
pub(crate) struct Verifier {
    pub(crate) trust: Trust,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust::Listed { listed, by_authority, leniency } = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        if leniency.any_listed_certificate && listed.contains(shown) {
            return Ok(ServerCertVerified::assertion());
        }
        match by_authority.verify_server_cert(shown, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a certificate as an authority, which webpki refuses from a server. It reports
            // that, and an unknown issuer, only of a certificate whose dates it has accepted.
            Err(Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if listed.contains(shown) =>
            {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name).map(|()| ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
