//! Targets with TLS and SASL.

use metafront::record;
use metafront::security::{Accepted, Acceptor, AcceptorSettings};
use metafront_load::block_on;
use metafront_test_support::Testbed;
use tokio::net::{TcpListener, TcpStream};

use crate::fixture::{Fixture, Tool};

const PASSWORD: &str = "hunter2";

#[test]
fn kerberos_and_a_token_over_tls_on_a_real_metastore() {
    if Testbed::rerun_in_subprocess() {
        return;
    }
    let (hms, tool) = (Testbed::start("--hive 3.1 --db derby --kerberos --tls"), Tool::new());
    let token = block_on(async {
        let mut alice = hms.connect_client_as(hms.members[0], "alice").await;
        alice.call_ok("get_delegation_token", record! { 1: "alice", 2: "alice" }).await
    });
    let (token, uris) = (token.as_str().unwrap(), hms.uris());
    let tls = format!("tls.ca = {:?}\n", hms.get_tls_file("ca_pem"));
    let login =
        format!("principal = {:?}, keytab = {:?}", hms.get_principal("bob"), hms.get_keytab("bob"));
    tool.write("kerberos.toml", &format!("{tls}kerberos = {{ {login} }}"));
    tool.write("token.toml", &format!("{tls}token = '{token}'"));

    tool.expect_success(&format!("seed --preset tiny --target {uris} --security token.toml"));
    let targets = format!("--target a={uris} --target b={uris}");
    let printed = tool.expect_success(&format!(
        "run {targets} --security b=token.toml --security kerberos.toml --preset trino \
         --operations 8 --connections 2 --max-errors 0 --json r.json --html r.html"
    ));
    let results = tool.read_results("r.json");
    assert_eq!(results.targets[0].security, "Kerberos over TLS");
    assert_eq!(results.targets[1].security, "delegation token over TLS");
    assert!(!(printed + &tool.read("r.json") + &tool.read("r.html")).contains(token));

    tool.write("no-login.toml", &tls);
    tool.expect_error(&format!("run --target {uris} --security no-login.toml"), "--security");
    tool.expect_error(&format!("run --target {uris}"), "--security");
}

/// Starts a SASL PLAIN server that accepts `PASSWORD` and forwards to the fixture's metastore.
fn start_password_server(fixture: &Fixture) -> String {
    let listener = fixture.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, port) = (listener.local_addr().unwrap(), fixture.target.addresses[0].port);
    let acceptor =
        Acceptor::new(&AcceptorSettings { passwords: true, ..Default::default() }).unwrap();
    fixture.runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(Accepted::Password(login)) = acceptor.accept(stream).await else { continue };
            if login.password.expose() != PASSWORD {
                login.fail_login("wrong password").await;
                continue;
            }
            let mut client = login.accept_login().await.unwrap();
            let mut upstream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut upstream).await },
            );
        }
    });
    format!("thrift://{address}")
}

#[test]
fn plain_and_password_targets_in_one_run() {
    let (fixture, tool) = (Fixture::seeded(), Tool::new());
    let (plain_uri, password_uri) = (fixture.target.uris(), start_password_server(&fixture));
    let run = format!(
        "run --target open={plain_uri} --target locked={password_uri} --security locked=s.toml --user ann \
         --connections 1 --operations 20 --max-errors 0 --json r.json --html r.html"
    );
    tool.write("s.toml", &format!("user = 'ann'\npassword = '{PASSWORD}'"));
    let printed = tool.expect_success(&run);
    let results = tool.read_results("r.json");
    assert!(results.targets.iter().map(|outcome| &outcome.security).eq(["plain", "password"]));
    assert!(!(printed + &tool.read("r.json") + &tool.read("r.html")).contains(PASSWORD));

    let record =
        format!("record r.jsonl --listen 127.0.0.1:0 --target {password_uri} --security s.toml");
    tool.expect_error(&record, "does not accept a login");
    tool.expect_error(&run.replace("locked=s.toml", "lock=s.toml"), "no target is named \"lock\"");
    tool.expect_error(&format!("{run} --security locked=s.toml"), "twice");
    for (text, expected) in [
        ("user = 'ann'\npassword = 'not hunter2'", "authentication failed: wrong password"),
        ("user = 'ann'\npassword = hunter2", "s.toml: line 2"),
        ("user = 'ann'\npasword = 'hunter2'", "unknown field `pasword`"),
        ("password = 'hunter2'", "a user with a password"),
        ("token = 'hunter2'", "not a delegation token"),
        ("protection = 'privacy'", "none of tls"),
    ] {
        tool.write("s.toml", text);
        assert!(!tool.expect_error(&run, expected).contains(PASSWORD));
    }
}
