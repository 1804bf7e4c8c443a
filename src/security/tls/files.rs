//! Loads certificates and keys from PEM or PKCS#12. The format is detected from the content.

use std::path::Path;
use std::sync::Arc;

use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use zeroize::Zeroizing;

use crate::security::{Result, Secret, SecurityError};

pub type Certificates = Vec<CertificateDer<'static>>;

#[derive(Default)]
struct Contents {
    /// In a chain, the leaf certificate is first.
    certificates: Certificates,
    keys: Vec<PrivateKeyDer<'static>>,
}

pub fn build_crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn load_identity(
    chain: &Path,
    key: Option<&Path>,
    password: Option<&Secret>,
) -> Result<CertifiedKey> {
    let Contents { certificates, mut keys } =
        read_file(chain, password, Pkcs12ImportPolicy::Strict)?;
    if certificates.is_empty() {
        return Err(SecurityError::from_file(chain, "the file contains no certificate with a key"));
    }
    if let Some(path) = key {
        keys = read_file(path, password, Pkcs12ImportPolicy::Strict)?.keys;
    }
    let build_error = |cause: String| SecurityError::from_file(key.unwrap_or(chain), cause);
    let [private_key] = <[_; 1]>::try_from(keys).map_err(|keys| {
        build_error(format!("expected one private key, and found {}", keys.len()))
    })?;
    CertifiedKey::from_der(certificates, private_key, &build_crypto_provider()).map_err(|error| {
        match error {
            rustls::Error::InconsistentKeys(_) => build_error(format!(
                "the key does not match the first certificate in {}",
                chain.display()
            )),
            rustls::Error::InvalidCertificate(_) => SecurityError::from_file(chain, error),
            _ => build_error("the key is not RSA of 2048 bits or more, ECDSA or Ed25519".into()),
        }
    })
}

pub fn load_trust_store(
    path: &Path,
    password: Option<&Secret>,
) -> Result<(RootCertStore, Certificates)> {
    let certificates = read_file(path, password, Pkcs12ImportPolicy::Raw)?.certificates;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    if roots.is_empty() {
        return Err(SecurityError::from_file(path, "the file contains no usable certificate"));
    }
    Ok((roots, certificates))
}

pub fn load_system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(SecurityError::Tls("the system trust store is empty: set tls.ca".into()));
    }
    Ok(roots)
}

fn read_file(
    path: &Path,
    password: Option<&Secret>,
    policy: Pkcs12ImportPolicy,
) -> Result<Contents> {
    let bytes = std::fs::read(path).map_err(|error| SecurityError::from_file(path, error))?;
    let bytes = Zeroizing::new(bytes);
    let text = Zeroizing::new(String::from_utf8_lossy(&bytes).into_owned());
    match bytes[..] {
        [0xfe, 0xed, 0xfe, 0xed, ..] => Err(format_conversion_hint(path, "JKS")),
        [0xce, 0xce, 0xce, 0xce, ..] => Err(format_conversion_hint(path, "JCEKS")),
        _ if text.contains("-----BEGIN ") => read_pem(text.trim_start_matches('\u{feff}')),
        [0x30, ..] => read_der(&bytes, password, policy),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err("the file is UTF-16: save it as UTF-8".into()),
        [] => Err("the file is empty".into()),
        _ => Err("the file is neither PEM nor PKCS#12".into()),
    }
    .map_err(|cause| SecurityError::from_file(path, cause))
}

fn format_conversion_hint(path: &Path, format: &str) -> String {
    let quote_path =
        |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    let converted = match path.with_extension("p12") {
        same if same == path => path.with_extension("converted.p12"),
        other => other,
    };
    format!(
        "the file is a {format} store. Convert it with: keytool -importkeystore -srckeystore {} \
         -srcstoretype {format} -destkeystore {} -deststoretype PKCS12",
        quote_path(path),
        quote_path(&converted),
    )
}

fn read_pem(text: &str) -> Result<Contents, String> {
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("the key is encrypted: decrypt it with `openssl pkey`, or use PKCS#12".into());
    }
    // The parser's errors quote the line, which may be part of a key.
    let describe_error = |_: pem::Error| "a PEM section is malformed or truncated";
    let bytes = text.as_bytes();
    let certificates = CertificateDer::pem_slice_iter(bytes).collect::<Result<_, _>>();
    let keys = PrivateKeyDer::pem_slice_iter(bytes).collect::<Result<_, _>>();
    Ok(Contents {
        certificates: certificates.map_err(describe_error)?,
        keys: keys.map_err(describe_error)?,
    })
}

fn read_der(
    bytes: &[u8],
    password: Option<&Secret>,
    policy: Pkcs12ImportPolicy,
) -> Result<Contents, String> {
    let mut contents = Contents::default();
    // `keytool -exportcert` without `-rfc` writes a single DER certificate.
    if x509_parser::parse_x509_certificate(bytes).is_ok() {
        contents.certificates.push(bytes.to_vec().into());
        return Ok(contents);
    }
    let store = KeyStore::from_pkcs12(bytes, password.map_or("", Secret::expose), policy);
    let store = store.map_err(|error| match (error, password) {
        (Pkcs12Error::MacError(_), Some(_)) => "the password is wrong".into(),
        (Pkcs12Error::MacError(_), None) => "this PKCS#12 store needs a password".into(),
        (error, _) => format!("cannot parse the file as a PKCS#12 store: {error}"),
    })?;
    let to_der = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
    for (_, entry) in store.entries() {
        match entry {
            KeyStoreEntry::PrivateKeyChain(chain) => {
                contents.keys.push(PrivatePkcs8KeyDer::from(chain.key().as_der().to_vec()).into());
                contents.certificates.extend(chain.certs().iter().map(to_der));
            }
            // A key store's trusted certificates are not part of its certificate chain.
            KeyStoreEntry::Certificate(trusted) if policy == Pkcs12ImportPolicy::Raw => {
                contents.certificates.push(to_der(trusted));
            }
            _ => {}
        }
    }
    Ok(contents)
}
