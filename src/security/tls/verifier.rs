//! Verifies a server by the Web PKI rules, unless its leaf certificate is in the trust store.
//!
//! Such a pinned certificate usually comes from `keytool -genkeypair` or `openssl req -x509`. Java
//! accepts it even if it is marked as a CA, or has its host name only in the subject.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::files::{Certificates, build_crypto_provider};
use crate::security::SecurityError;

#[derive(Debug)]
pub struct Verifier {
    webpki: Arc<WebPkiServerVerifier>,
    pinned: Certificates,
}

impl Verifier {
    pub fn new(roots: RootCertStore, pinned: Certificates) -> Result<Self, SecurityError> {
        let webpki =
            WebPkiServerVerifier::builder_with_provider(roots.into(), build_crypto_provider())
                .build()
                .map_err(|error| SecurityError::Tls(error.to_string()))?;
        Ok(Self { webpki, pinned })
    }
}

fn verify_pinned(
    der: &CertificateDer<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<(), Error> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
    let (now, validity) = (now.as_secs() as i64, certificate.validity());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    if !matches!(certificate.subject_alternative_name(), Ok(None)) {
        return verify_server_name(&ParsedCertificate::try_from(der)?, name);
    }
    let subjects = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    let presented: Vec<_> = subjects.map(str::to_owned).collect();
    if presented.iter().any(|subject| subject.eq_ignore_ascii_case(&name.to_str())) {
        return Ok(());
    }
    Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented }.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned[..] == leaf[..]) {
            return verify_pinned(leaf, name, now).map(|()| ServerCertVerified::assertion());
        }
        self.webpki.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}
