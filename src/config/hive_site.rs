//! Imports from hive-site.xml the settings that the flags and the configuration file leave unset.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::error::ConfigError;
use super::hadoop_xml::Properties;
use super::settings::Config;
use crate::security::{KerberosLogin, Protections, Secret, TlsClient, TlsServer};

struct HiveSite(Properties);

impl HiveSite {
    /// Like Hadoop, first reads core-site.xml from the directory of `path` or `HADOOP_CONF_DIR`.
    fn read(path: &Path) -> Result<Self, ConfigError> {
        let hadoop_core_site = std::env::var_os("HADOOP_CONF_DIR")
            .map(|directory| Path::new(&directory).join("core-site.xml"));
        let core_site = [path.with_file_name("core-site.xml")]
            .into_iter()
            .chain(hadoop_core_site)
            .find(|file| file.exists());
        let mut properties = Properties::default();
        core_site
            .as_deref()
            .into_iter()
            .chain([path])
            .try_for_each(|file| properties.add_file(file))?;
        Ok(Self(properties))
    }

    /// Since Hive 3, each property also has a name without `hive.`, which takes precedence.
    fn get(&self, suffix: &str) -> Result<Option<String>, String> {
        match self.0.get(&format!("metastore.{suffix}"))? {
            None => self.0.get(&format!("hive.metastore.{suffix}")),
            value => Ok(value),
        }
    }

    fn is_one_of(&self, suffix: &str, values: &[&str]) -> Result<bool, String> {
        Ok(self.get(suffix)?.is_some_and(|value| {
            values.iter().any(|expected| value.eq_ignore_ascii_case(expected))
        }))
    }

    fn get_secret(&self, suffix: &str) -> Result<Option<Secret>, String> {
        Ok(self.get(suffix)?.map(Secret::new))
    }

    /// A client's hive-site.xml often refers to key files that exist only on the server.
    fn get_readable_path(&self, suffix: &str) -> Result<Option<PathBuf>, String> {
        Ok(self.get(suffix)?.map(PathBuf::from).filter(|path| File::open(path).is_ok()))
    }
}

impl Config {
    pub fn apply_hive_site(&mut self) -> Result<(), ConfigError> {
        let Some(path) = self.hive_site.clone() else { return Ok(()) };
        let path = if path.is_dir() { path.join("hive-site.xml") } else { path };
        let site = HiveSite::read(&path)?;
        let result = self.apply_uris(&site).and(self.apply_tls(&site)).and(self.apply_sasl(&site));
        result.map_err(|error| ConfigError::Parse(path, error))
    }

    fn apply_uris(&mut self, site: &HiveSite) -> Result<(), String> {
        if site.is_one_of("server.thrift.transport.mode", &["http"])?
            || site.is_one_of("client.transport.mode", &["http"])?
        {
            return Err("the transport mode is http, and the proxy supports only binary".into());
        }
        if !self.upstream.uris.0.is_empty() {
            return Ok(());
        }
        if site.is_one_of("service.discovery.mode", &["zookeeper"])? {
            return Err("the URIs refer to ZooKeeper: pass the metastore URIs in --upstream".into());
        }
        let uris = site.get("thrift.uris")?.or(site.get("uris")?);
        let uris = uris
            .ok_or("the file has no hive.metastore.uris: pass the metastore URIs in --upstream")?;
        self.upstream.uris =
            uris.parse().map_err(|error| format!("hive.metastore.uris: {error}"))?;
        Ok(())
    }

    fn apply_tls(&mut self, site: &HiveSite) -> Result<(), String> {
        if !site.is_one_of("use.SSL", &["true"])? {
            return Ok(());
        }
        if self.upstream.tls.is_none() {
            let ca = site.get("truststore.path")?.map(PathBuf::from);
            let ca_password = site.get_secret("truststore.password")?;
            self.upstream.tls = Some(TlsClient { ca, ca_password, ..TlsClient::default() });
        }
        if let (None, Some(certificate)) =
            (&self.clients.tls, site.get_readable_path("keystore.path")?)
        {
            let (key, client_ca, client_ca_password) = (None, None, None);
            let password = site.get_secret("keystore.password")?;
            self.clients.tls =
                Some(TlsServer { certificate, key, password, client_ca, client_ca_password });
        }
        let is_loopback = [self.listen]
            .into_iter()
            .chain(self.lean_listen)
            .all(|address| address.ip().is_loopback());
        match self.clients.tls.is_some() || is_loopback {
            true => Ok(()),
            false => {
                Err("TLS is enabled, but hive.metastore.keystore.path is unset or unreadable: \
                 set [clients.tls]"
                    .into())
            }
        }
    }

    fn apply_sasl(&mut self, site: &HiveSite) -> Result<(), String> {
        self.clients.passwords |= site
            .is_one_of("authentication", &["ldap", "custom", "config"])?
            || site.is_one_of("client.auth.mode", &["plain"])?;
        if !site.is_one_of("sasl.enabled", &["true"])?
            && !site.is_one_of("authentication", &["kerberos"])?
        {
            return Ok(());
        }
        let service = site.get("kerberos.principal")?;
        let service =
            service.ok_or("Kerberos is enabled, but hive.metastore.kerberos.principal is unset")?;
        let keytab = site.get_readable_path("kerberos.keytab.file")?;
        let login = self.upstream.kerberos.get_or_insert_with(|| KerberosLogin {
            principal: keytab.as_ref().map(|_| service.clone()),
            keytab: keytab.clone(),
            ..KerberosLogin::default()
        });
        if login.service_principal == KerberosLogin::default().service_principal {
            login.service_principal.clone_from(&service);
        }
        if keytab.is_some() {
            self.clients.kerberos.get_or_insert_default();
        }
        if let Some(listener) = &mut self.clients.kerberos {
            if listener.principal.is_empty() {
                listener.principal = service;
            }
            if listener.keytab.as_os_str().is_empty() {
                listener.keytab = keytab.unwrap_or_default();
            }
        }
        if let (Some(listener), Some(rules)) =
            (&mut self.clients.kerberos, site.0.get("hadoop.security.auth_to_local")?)
            && listener.auth_to_local == Default::default()
        {
            listener.auth_to_local =
                rules.parse().map_err(|error| format!("hadoop.security.auth_to_local: {error}"))?;
        }
        if let Some(levels) = site.0.get("hadoop.rpc.protection")? {
            let levels: Protections =
                levels.parse().map_err(|error| format!("hadoop.rpc.protection: {error}"))?;
            for protection in [&mut self.clients.protection, &mut self.upstream.protection] {
                if *protection == Protections::default() {
                    protection.clone_from(&levels);
                }
            }
        }
        Ok(())
    }
}
