//! Which certificates a relay may show.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use steadfast_http::internal::{TlsError, TlsFiles};

#[derive(Debug)]
enum Trust {
    /// Mail that may go in the clear is safer encrypted to an unknown peer, as RFC 7435 says.
    Anyone,
    /// The certificates of `tls.ca`: as authorities, or as the relay's very own, which is often self-signed.
    Listed(Vec<CertificateDer<'static>>, Arc<WebPkiServerVerifier>),
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

pub(super) fn client(files: &TlsFiles, requires_tls: bool) -> Result<Arc<ClientConfig>, TlsError> {
    let mut config = files.client()?;
    let provider = config.crypto_provider().clone();
    let trust = match files.listed_certificates()? {
        Some(listed) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(listed.iter().cloned());
            let by_authority = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            Trust::Listed(listed, by_authority.map_err(TlsError::other)?)
        }
        None if requires_tls => return Ok(config.into()),
        None => Trust::Anyone,
    };
    let algorithms = provider.signature_verification_algorithms;
    config.dangerous().set_certificate_verifier(Arc::new(Verifier { trust, algorithms }));
    Ok(config.into())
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
        match &self.trust {
            Trust::Listed(listed, by_authority) if !listed.contains(shown) => {
                by_authority.verify_server_cert(shown, intermediates, name, ocsp, now)
            }
            Trust::Listed(..) | Trust::Anyone => Ok(ServerCertVerified::assertion()),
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
