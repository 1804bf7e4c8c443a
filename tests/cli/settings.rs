//! Configuration from the config file, the environment and hive-site.xml.

use std::path::Path;

use metafront::config::Config;
use metafront::security::Protection;

use crate::{get_path, run_cli, run_cli_with_env, write_temp_file};

fn check_config(settings: impl AsRef<[u8]>) -> (i32, String) {
    run_cli(&[
        "check-config",
        "--upstream",
        "hms",
        "--config",
        get_path(&write_temp_file(settings)),
    ])
}

/// Does not run `check-config`, which would open the keytabs and certificates that the file names.
fn assert_config_is_valid(file: &str) {
    let result = Config::load(Path::new(file)).and_then(|config| config.validate());
    result.unwrap_or_else(|error| panic!("{file} is invalid: {error}"));
}

#[test]
fn every_example_in_conf_is_valid() {
    for example in ["minimal", "pool", "secured"] {
        assert_config_is_valid(&format!("conf/{example}.toml"));
    }
}

/// Users have config files like these fixtures, so a failure is a breaking change in the proxy.
/// Do not update the fixtures.
#[test]
fn config_files_of_release_e9cda9a_remain_valid() {
    for name in ["minimal", "pool", "secured", "all_settings", "ticket_cache"] {
        let file = format!("tests/cli/fixtures/e9cda9a/{name}.toml");
        assert_config_is_valid(&file);
        if matches!(name, "minimal" | "pool") {
            let (exit_code, output) = run_cli(&["check-config", "--config", &file]);
            assert_eq!(exit_code, 0, "{file}: {output}");
        }
    }
}

#[test]
fn invalid_setting_error_includes_its_location_and_a_hint() {
    for (settings, expected_substrings) in [
        ("[cache]\nsiez = '1GiB'", ["line 2", "`size`"]),
        ("cache.max_staleness = 2", ["line 1", "such as 500ms"]),
        ("cache.size = '2 gigs'", ["line 1", "such as 512MiB"]),
        ("upstream.uris = 'http://hms'", ["line 1", "thrift://HOST:PORT"]),
        ("upstream.max_connections = 0", ["upstream.max_connections", "zero"]),
        ("cache.rules = [{ match = 'a,b' }]", ["line 1", "its own rule"]),
        ("admin = 'localhost:9083'", ["127.0.0.1:9083", "twice"]),
        ("methods.alter_table = 'read'", ["methods.alter_table", "built in"]),
    ] {
        let (exit_code, message) = check_config(settings);
        assert!(
            exit_code == 2
                && expected_substrings.iter().all(|substring| message.contains(substring)),
            "{message}"
        );
    }
    assert!(run_cli(&["serve"]).1.contains("--upstream thrift://HOST:9083"));
}

#[test]
fn config_accepts_bom_crlf_whitespace_and_mixed_case() {
    assert_eq!(
        check_config("\u{feff}upstream.uris = ' THRIFT://a:1/, b ,[::1]:2,'\r\ncache.size = '2 gb'\r\ncache.ttl = '1d'").0,
        0
    );
}

#[test]
fn config_accepts_utf_16_and_latin_1_comments() {
    let utf16_bytes: Vec<u8> =
        "\u{feff}cache.ttl = '1d'\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        (check_config(utf16_bytes).0, check_config(b"# Gr\xf6\xdfe\ncache.ttl = '1d'").0),
        (0, 0)
    );
}

#[test]
fn flags_override_the_environment_which_overrides_the_file() {
    let file = write_temp_file("listen = '127.0.0.1:9084'\nupstream.uris = 'hms'");
    let config = ("METAFRONT_CONFIG", get_path(&file));
    assert_eq!(run_cli_with_env(&[config], &["check-config"]).0, 2);
    let environment = [config, ("METAFRONT_LISTEN", "127.0.0.1:1")];
    assert_eq!(run_cli_with_env(&environment, &["check-config"]).0, 0);
    assert_eq!(
        run_cli_with_env(&environment, &["check-config", "--listen", "127.0.0.1:9084"]).0,
        2
    );
}

#[test]
fn insecure_or_invalid_security_config_fails_without_printing_the_password() {
    for (settings, expected_message) in [
        ("upstream.kerberos = {}", "[clients.kerberos]"),
        ("upstream.password = 'hunter2'", "clients.passwords"),
        ("upstream.tls.certificate = 'a.pem'\nclients.tls.certificate = 'b.pem'", "client_ca"),
        ("clients.passwords = true", "upstream.password"),
        ("clients.tokens = true", "[upstream.kerberos]"),
        ("upstream.password = hunter2", "line 1"),
        ("upstream.pasword = 'hunter2'", "`password`"),
        ("clients.tls.certificate = 'absent.pem'", "absent.pem"),
    ] {
        let (exit_code, message) = check_config(settings);
        assert!(
            exit_code == 2 && message.contains(expected_message) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn upstream_equal_to_the_listen_address_fails_validation() {
    for flags in [&["localhost"][..], &["127.0.0.1:7", "--listen", "0.0.0.0:7"]] {
        let (exit_code, message) = run_cli(&[&["check-config", "--upstream"], flags].concat());
        assert!(exit_code == 2 && message.contains("the proxy's own address"), "{message}");
    }
}

fn format_property(name: &str, value: &str) -> String {
    format!("<property>\r\n  <name> {name} </name>\r\n  <value>{value}</value>\r\n</property>")
}

fn load_hive_site(files: &[(&str, String)]) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, body) in files {
        let body = body.replace("DIRECTORY", directory.path().to_str().unwrap());
        let text = format!(
            "\u{feff}<?xml version=\"1.0\"?>\r\n<?xml-stylesheet type=\"text/xsl\" href=\"configuration.xsl\"?>\
             <!-- ours --><configuration xmlns:xi=\"http://www.w3.org/2001/XInclude\">{body}</configuration>"
        );
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let mut config =
        Config { hive_site: Some(directory.path().join("hive-site.xml")), ..Config::default() };
    config.apply_hive_site().and_then(|()| config.validate()).map_err(|error| error.to_string())?;
    Ok(config)
}

#[test]
fn hive_site_uris_are_parsed_with_hadoop_semantics() {
    let format_uris = |value| format_property("hive.metastore.uris", value);
    let bodies = [
        format_uris("\r\n thrift://a:9083,\r\n thrift://b:9083,\r\n"),
        format_uris("old")
            + &format_uris("a,<!-- c, -->b")
            + &format!("<!-- {} -->", format_uris("unused"))
            + &format_uris(""),
        format_uris("old") + &format_property("metastore.thrift.uris", "<![CDATA[a,b]]>"),
        format_uris("a,b").replace("</value>", "</value><final>true</final>")
            + &format_uris("later"),
        format!(
            "<xi:include href=\"more.xml\"><xi:fallback>{}</xi:fallback></xi:include>",
            format_uris("spare")
        ),
        format_uris("${first},${env.METAFRONT_UNSET:-b}") + &format_property("first", "a"),
        "<xi:include href=\"more.xml\"/><xi:include href=\"none.xml\"><xi:fallback/></xi:include>"
            .into(),
    ];
    for body in bodies {
        let config =
            load_hive_site(&[("hive-site.xml", body.clone()), ("more.xml", format_uris("a,b"))])
                .unwrap();
        assert_eq!(config.upstream.uris, "a,b".parse().unwrap(), "{body}");
    }
    for (body, expected_message) in [
        (String::new(), "no hive.metastore.uris"),
        (format_uris("a") + "<property>", "not well-formed"),
        (format_uris("${nobody}"), "has no value"),
        (format_uris("${hive.metastore.uris}"), "circular reference"),
        ("<xi:include href=\"hive-site.xml\"/>".into(), "include cycle"),
        (
            format_uris("a") + &format_property("metastore.server.thrift.transport.mode", "http"),
            "http",
        ),
        (
            format_uris("zk:2181")
                + &format_property("metastore.service.discovery.mode", "zookeeper"),
            "ZooKeeper",
        ),
    ] {
        let message = load_hive_site(&[("hive-site.xml", body)]).unwrap_err();
        assert!(
            message.contains("hive-site.xml") && message.contains(expected_message),
            "{message}"
        );
    }
}

#[test]
fn hive_site_and_core_site_configure_client_and_upstream_security() {
    let build_hive_site = |keytab| {
        let settings = [
            ("uris", "a"),
            ("sasl.enabled", "TRUE"),
            ("kerberos.principal", "hive/_HOST@EXAMPLE.COM"),
            ("kerberos.keytab.file", keytab),
            ("use.SSL", "true"),
            ("truststore.path", "ca.p12"),
        ];
        (
            "hive-site.xml",
            settings
                .map(|(name, value)| format_property(&format!("hive.metastore.{name}"), value))
                .concat(),
        )
    };
    let rules = "RULE:[1:$1@$0](.*@OTHER)s/@.*//\r\n DEFAULT";
    let core_site = format_property("hadoop.rpc.protection", "privacy")
        + &format_property("hadoop.security.auth_to_local", rules);
    let config = load_hive_site(&[
        build_hive_site("DIRECTORY/keys"),
        ("core-site.xml", core_site),
        ("keys", String::new()),
    ])
    .unwrap();
    let (login, listener) = (config.upstream.kerberos.unwrap(), config.clients.kerberos.unwrap());
    assert_eq!([&login.service_principal, &listener.principal], ["hive/_HOST@EXAMPLE.COM"; 2]);
    assert_eq!(listener.auth_to_local.get_short_name("ann@OTHER", "EXAMPLE.COM").unwrap(), "ann");
    assert_eq!(
        [config.clients.protection, config.upstream.protection],
        [(); 2].map(|()| Protection::Privacy.into())
    );
    assert_eq!(config.upstream.tls.unwrap().ca.unwrap(), Path::new("ca.p12"));

    assert!(
        load_hive_site(&[build_hive_site("/absent")])
            .unwrap_err()
            .contains("a keytab that the proxy can read")
    );
}
