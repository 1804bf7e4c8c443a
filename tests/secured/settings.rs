//! Parsing of the security settings.

use metafront::security::{AcceptorSettings, ConnectorSettings, NameRules, Secret, Token};

use crate::fixture::run_java;

#[tokio::test]
async fn auth_to_local_rules_produce_the_same_short_names_as_hadoop() {
    let rules = "
        RULE:[2:$1/$2@$0]([ndj]n/.*@A\\.COM)s/.*/hdfs/\r
        RULE:[2:$1@$0](etl@.*) s/oops// RULE:[1:$1]";
    assert!(rules.parse::<NameRules>().unwrap_err().contains("oops"));
    let rules = r"
        RULE:[2:$1/$2@$0]([ndj]n/.*@A\.COM)s/.*/hdfs/
        RULE:[2:$1@$0](keep@.*)
        RULE:[1:$1@$0](.*@AD\.COM)s/@.*///L
        RULE:[1:$1@$0](.*@B\.COM|x)s/[.@]/_/g
        RULE:[1:$1@$0](.*@C\.COM)s/[.@]/\$/ RULE:[2:$2;$1](.*;swap)s/(\w+);(\w+)/$2_x$1/L
        RULE:[1:$1](UP)/L
        DEFAULT";
    let principals = "alice alice@A.COM alice@a.com nn/h@A.COM xnn/h@A.COM nn/h@A.COMX keep/h@A.COM \
        Bob@AD.COM bob/h@AD.COM a.b@B.COM x@Z.COM a@C.COM a.b@C.COM swap/Host@Z.COM UP@Z.COM \
        a/b/c@A.COM a@b@A.COM /h@A.COM";
    let arguments: Vec<_> =
        [rules].into_iter().chain(principals.split(' ')).map(String::from).collect();
    // Java requires a KDC setting together with the realm, although it never contacts the KDC here.
    let realm_flags = ["-Djava.security.krb5.realm=A.COM", "-Djava.security.krb5.kdc=localhost"];
    let expected = run_java("3.1", ".", &realm_flags, "ShortNames", &arguments).await;

    let rules: NameRules = rules.parse().unwrap();
    let get_short_name = |principal| rules.get_short_name(principal, "A.COM").unwrap_or("-".into());
    assert_eq!(principals.split(' ').map(get_short_name).collect::<Vec<_>>(), expected);
    // Hadoop would split this at the escaped slash.
    assert_eq!(get_short_name(r"alice\/x@A.COM"), "-");
}

#[test]
fn secrets_are_loaded_and_redacted_in_output() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}open sesame\r\n").unwrap();
    let text =
        format!("tls = {{ password = 'open sesame', ca_password.file = {:?} }}", file.path());
    let settings: ConnectorSettings = toml::from_str(&text).unwrap();
    assert!(!format!("{settings:?} {}", Secret::new("sesame")).contains("sesame"));
    let tls = settings.tls.unwrap();
    assert_eq!(tls.password.as_ref().unwrap().expose(), "open sesame");
    assert_eq!(tls.password, tls.ca_password);
    assert!(!Token::parse("sesame").unwrap_err().to_string().contains("sesame"));
}

#[test]
fn invalid_security_setting_fails_with_a_specific_error() {
    for (text, expected) in [
        ("protection = 'auth'", "expected authentication, integrity, privacy"),
        ("protection = []", "at least one"),
        ("tls.cert = 'a'", "unknown field `cert`"),
        ("tls = { certificate = 'a', password.env = 'METAFRONT_UNSET' }", "METAFRONT_UNSET"),
        ("kerberos = { principal = 'a', keytab = 'b', auth_to_local = 'RULE:[1:$2]' }", "below 2"),
    ] {
        let error = toml::from_str::<AcceptorSettings>(text).unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    }
}
