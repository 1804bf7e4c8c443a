//! The binary: flags, files, exit statuses and signals.

use metafront::record;
use metafront::thrift::{Encoding, MessageDecoder};
use metafront_test_support::fake_metastore::Stage;
use metafront_test_support::objects::build_database;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::fixture::{Fixture, Tool, forward};

#[test]
fn invalid_input_prints_one_line_and_preserves_files() {
    let (fixture, tool) = (Fixture::new(), Tool::new());
    let run = format!("run --target {}", fixture.target.uris());
    // The socket is bound but not listening, so the port stays reserved and refuses connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed_address = closed.local_addr().unwrap();
    tool.write("old.json", "kept");
    for command in ["run --json old.json --html new.html", "seed", "check", "record new.jsonl"] {
        tool.expect_error(
            &format!("{command} --target {closed_address}"),
            &format!("cannot connect to thrift://{closed_address}"),
        );
    }
    assert_eq!(
        (tool.read("old.json").as_str(), tool.0.path().read_dir().unwrap().count()),
        ("kept", 1)
    );

    tool.write(
        "s.toml",
        "\u{feff}skew = 1\r\n[[operation]]\r\nname = 'a'\r\nsteps = ['get_tabel']\r\n",
    );
    tool.expect_error(
        &format!("{run} --scenario s.toml"),
        "s.toml: line 4: unknown variant `get_tabel`",
    );
    tool.write("s.toml", "operation = [{ name = 'a', steps = ['drop_partition'] }]");
    tool.expect_error(&format!("{run} --scenario s.toml"), "only a partition that it added");
    tool.write("s.toml", "skew\u{a0}= 1");
    tool.expect_error(&format!("{run} --scenario s.toml"), "no-break space");
    tool.expect_error(&format!("{run} --preset spark"), "choose from read-only");
    tool.expect_error(&format!("{run} --preset stampede"), "run `seed`");
    tool.expect_error(&format!("{run} --rate 0"), "a rate must be");
    tool.expect_error(&format!("{run} --json no/such.json"), "no/such.json");
    tool.expect_error("report old.json", "not a complete metafront-load results file");
    tool.expect_error("report old.json --html old.json", "given twice");
}

#[test]
fn seed_does_not_modify_unseeded_databases() {
    let (fixture, tool) = (Fixture::new(), Tool::new());
    let seed = format!("seed --preset tiny --target {}", fixture.target.uris());
    tool.expect_error(
        &format!("{seed} --database Sales --databases 2"),
        "did not create the database sales",
    );
    tool.expect_error(
        &format!("{seed} --database sales --remove"),
        "did not create the database sales",
    );
    assert_eq!(fixture.metastore.lock_catalog().databases.len(), 1);

    fixture.call("create_database", record! { 1: build_database("metafront_load_7") });
    tool.expect_success(&format!("{seed} --databases 2"));
    tool.expect_success(&format!("{seed} --databases 2 --partitions 25"));
    assert_eq!(
        fixture
            .metastore
            .lock_catalog()
            .tables
            .values()
            .map(|table| table.partitions.len())
            .sum::<usize>(),
        150
    );
    tool.expect_success(&format!("{seed} --remove"));
    assert!(fixture.metastore.lock_catalog().databases.keys().eq(["metafront_load_7", "sales"]));
}

#[test]
fn thresholds_set_the_exit_status() {
    let (fixture, tool) = (Fixture::seeded(), Tool::new());
    tool.write("s.toml", &tool.expect_success("run --preset mixed --print"));
    let run = format!("run --target {} --scenario s.toml --operations 300", fixture.target.uris());
    tool.expect_success(&format!(
        "{run} --max-errors 0 --max-p99 1h --min-rate 0.1 --json good.json"
    ));
    assert_eq!(tool.run("report good.json --max-p99 1ns").status, 1);

    (0..9).for_each(|_| {
        fixture.metastore.set_breakpoint("add_partitions", Stage::Received).close_connection()
    });
    let failed = tool.run(&format!("{run} --max-errors 1% --json bad.json"));
    assert!(failed.status == 1 && failed.stdout.contains("FAIL"), "{}", failed.stdout);
    assert!(tool.run("report good.json bad.json").stdout.contains("p99 ratio"));
}

#[test]
fn sigint_prints_the_results_while_a_call_is_blocked() {
    let (fixture, tool) = (Fixture::seeded(), Tool::new());
    let mut breakpoint = fixture.metastore.set_breakpoint("drop_partition", Stage::Received);
    let running = tool.start(&format!(
        "run --target {} --preset mixed --duration 1h --json r.json",
        fixture.target.uris()
    ));
    fixture.runtime.block_on(breakpoint.wait_until_reached());
    let output = running.interrupt();
    assert!(
        output.status == 130 && output.stdout.contains("add_partitions"),
        "{}{}",
        output.stdout,
        output.stderr
    );
    let results = tool.read_results("r.json");
    assert!(results.interrupted && results.targets[0].missed == 1);
}

#[test]
fn each_encoding_is_detected() {
    let (fixture, tool) = (Fixture::seeded(), Tool::new());
    for encoding in Encoding::ALL {
        let listener = fixture.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, metastore) = (listener.local_addr().unwrap(), fixture.metastore.clone());
        // Like HMS, this server closes the connection on any other encoding.
        fixture.runtime.spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (mut client, mut decoder) =
                    (metastore.connect_client(), MessageDecoder::default());
                tokio::spawn(async move {
                    while let Ok(call) = decoder.read_message(&mut stream, usize::MAX).await
                        && call.header.encoding == encoding
                    {
                        let reply;
                        (client, reply) = forward(client, call).await;
                        stream.write_all(&reply.bytes).await.unwrap();
                    }
                });
            }
        });
        tool.expect_success(&format!(
            "run --target {address} --operations 100 --max-errors 0 --json r.json"
        ));
        assert_eq!(tool.read_results("r.json").targets[0].encoding, encoding.to_string());
    }
}

#[test]
fn names_are_escaped_in_html_and_text_reports() {
    let (fixture, tool) = (Fixture::seeded(), Tool::new());
    tool.expect_success(&format!(
        "run --target {} --operations 20 --json r.json",
        fixture.target.uris()
    ));
    let (mut results, name) =
        (tool.read_results("r.json"), "\"><script>alert(1)</script>\u{1b}[2J");
    let outcome = &mut results.targets[0];
    outcome.errors.push(Default::default());
    let strings = [&mut outcome.name, &mut outcome.methods[0].name, &mut outcome.errors[0].message];
    strings.into_iter().chain([&mut results.workload]).for_each(|text| *text = name.into());
    tool.write("r.json", &serde_json::to_string(&results).unwrap());

    assert!(!tool.expect_success("report r.json --html r.html").contains('\u{1b}'));
    let page = tool.read("r.html");
    assert!(
        page.contains("&quot;&gt;&lt;script&gt;")
            && !page.contains("<script")
            && !page.contains("http://")
    );
}
