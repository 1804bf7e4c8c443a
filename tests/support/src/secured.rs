//! The proxy's configuration for a secured testbed.

use std::fmt::Write;

use crate::Testbed;

impl Testbed {
    /// Returns TOML that applies the members' security settings to both the client side and the
    /// upstream side. It uses dotted keys, so the caller can append more lines.
    pub fn build_proxy_config(&self) -> String {
        let uris: Vec<_> =
            self.members.iter().map(|member| format!("{}:{}", Self::HOST, member.port())).collect();
        let mut config = format!("upstream.uris = {uris:?}\n");
        let mut append_setting =
            |key: &str, value: &str| writeln!(config, "{key} = {value:?}").unwrap();
        if self.has_feature("tls") {
            append_setting("upstream.tls.ca", self.get_property("/tls/ca_pem"));
            append_setting("clients.tls.certificate", self.get_property("/tls/server_pem"));
            append_setting("clients.tls.key", self.get_property("/tls/server_key"));
        }
        if self.has_feature("kerberos") {
            append_setting("upstream.kerberos.principal", self.get_principal("metafront"));
            append_setting(
                "upstream.kerberos.keytab",
                self.get_property("/kerberos/keytabs/metafront"),
            );
            append_setting("upstream.protection", self.get_property("/kerberos/protection"));
            append_setting("clients.kerberos.principal", "hive/_HOST");
            append_setting("clients.kerberos.hostname", Self::HOST);
            append_setting("clients.kerberos.keytab", self.get_property("/kerberos/keytabs/hive"));
            append_setting(
                "clients.kerberos.replay_cache",
                &format!("{}/proxy.rcache", self.get_property("/dir")),
            );
            append_setting("clients.protection", self.get_property("/kerberos/protection"));
        }
        if self.has_feature("passwords") {
            append_setting("upstream.password", self.get_property("/passwords/metafront"));
            config.push_str("clients.passwords = true\n");
        }
        config
    }
}
