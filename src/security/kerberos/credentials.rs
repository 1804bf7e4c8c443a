//! Principal names and keytabs, for both the client and the server side.

use std::ffi::CString;
use std::path::Path;

use super::gss::{Credentials, Name, Store, Usage};
use crate::security::{Result, SecurityError};

/// Replaces `_HOST` as Hadoop does: only if it is the entire second component, and in lower case.
pub fn substitute_host(
    principal: &str,
    get_host: impl FnOnce() -> Result<String>,
) -> Result<String> {
    match principal.split_once("/_HOST") {
        Some((service, realm)) if realm.is_empty() || realm.starts_with('@') => {
            Ok(format!("{service}/{}{realm}", get_host()?.to_lowercase()))
        }
        _ => Ok(principal.to_owned()),
    }
}

/// Replaces `_HOST` with `hostname`. The default is the local host's fully qualified name, which
/// is found by a reverse DNS lookup, as in Java.
pub fn substitute_local_host(principal: &str, hostname: Option<&str>) -> Result<String> {
    substitute_host(principal, || {
        if let Some(hostname) = hostname {
            return Ok(hostname.to_owned());
        }
        let short_name = dns_lookup::get_hostname()?;
        let address =
            dns_lookup::lookup_host(&short_name).ok().and_then(|mut addresses| addresses.next());
        let qualified_name = address.and_then(|address| dns_lookup::lookup_addr(&address).ok());
        Ok(qualified_name.unwrap_or(short_name))
    })
}

/// Returns MIT's `TYPE:path` name. Without the prefix, a colon in `path` would delimit a type.
pub fn build_store_name(store_type: &str, path: &Path) -> Result<CString> {
    CString::new([store_type.as_bytes(), b":", path.as_os_str().as_encoded_bytes()].concat())
        .map_err(|error| SecurityError::from_file(path, error))
}

/// Fails unless `keytab` has a key for `principal`. The library rereads the keytab at each use.
pub fn load_keytab(principal: &str, keytab: &Path, mut store: Store) -> Result<Credentials> {
    std::fs::File::open(keytab).map_err(|error| SecurityError::from_file(keytab, error))?;
    // A missing library or an invalid principal must not be reported as a keytab error.
    Name::new(principal)?;
    store.push((c"keytab", build_store_name("FILE", keytab)?));
    Credentials::acquire(Some(principal), Usage::Accept, &store)
        .map_err(|error| SecurityError::from_file(keytab, error))
}
