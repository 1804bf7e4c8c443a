//! TLS, SASL and authorization, tested against real metastores, a real KDC and Hive's Java client.
//!
//! With `METAFRONT_EVERY_RELEASE` set, every protection level is tested on every Hive release.

mod authorization;
mod fixture;
mod kerberos;
mod passwords;
mod settings;
mod tls;
