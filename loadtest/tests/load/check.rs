//! `check` against deliberately faulty endpoints. `real_metastore` tests it against caches.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metafront::record;
use metafront::thrift::{Message, MessageKind};
use metafront_load::check::ConsistencyCheck;
use metafront_load::{Control, Results, seed};
use metafront_test_support::fake_metastore::FakeMetastore;
use metafront_test_support::{Client, decode_body};

use crate::fixture::{Fixture, forward, serve};

/// Runs `check` on the metastore and `faulty_endpoint`. Returns the failed rules and the results.
fn run_check(
    fixture: &Fixture,
    faulty_endpoint: SocketAddr,
    write_to: usize,
) -> (Vec<String>, Results) {
    // HMS assigns a directory to each database, but the fake metastore does not.
    fixture
        .metastore
        .lock_catalog()
        .databases
        .get_mut(seed::DATABASE)
        .unwrap()
        .set_path(&[3], "file:/seeded");
    let targets = vec![fixture.target.clone(), faulty_endpoint.into()];
    let check = ConsistencyCheck {
        write_to: vec![targets[write_to].name.clone()],
        targets,
        database: seed::DATABASE.into(),
        duration: Duration::from_millis(1500),
        writers: 4,
        readers: 2,
        max_staleness: Duration::ZERO,
        lost_after: Duration::from_millis(200),
    };
    let results = fixture.runtime.block_on(check.run(&Control::default())).unwrap();
    assert!(
        fixture.metastore.lock_catalog().tables.keys().all(|name| !name.table.starts_with("check"))
    );
    let failed = results.rule_results.iter().filter(|rule_result| !rule_result.passed);
    (failed.map(|rule_result| rule_result.rule.clone()).collect(), results)
}

fn start_faulty_endpoint<F>(
    fixture: &Fixture,
    handle: impl Fn(Client, Message) -> F + Clone + Send + 'static,
) -> SocketAddr
where
    F: Future<Output = (Client, Message)> + Send + 'static,
{
    let metastore = fixture.metastore.clone();
    fixture.runtime.block_on(serve(move || metastore.connect_client(), handle))
}

#[test]
fn acknowledged_but_discarded_write_is_reported_as_lost() {
    let fixture = Fixture::seeded();
    let faulty_endpoint = start_faulty_endpoint(&fixture, async |client, call: Message| match call
        .name()
    {
        name @ "alter_partition" => {
            (client, Message::new(call.header.encoding, MessageKind::Reply, name, 0, &record! {}))
        }
        _ => forward(client, call).await,
    });
    // The endpoint also acknowledges the `alter_partition` that must fail.
    assert_eq!(run_check(&fixture, faulty_endpoint, 1).0, ["equal replies", "no lost write"]);
}

#[test]
fn write_sent_twice_is_reported_as_duplicate() {
    let fixture = Fixture::seeded();
    let faulty_endpoint = start_faulty_endpoint(&fixture, async |mut client, call: Message| {
        if call.name() == "drop_partition" {
            (client, _) = forward(client, call.clone()).await;
        }
        forward(client, call).await
    });
    assert_eq!(run_check(&fixture, faulty_endpoint, 1).0, ["no duplicate write"]);
}

#[test]
fn modified_reply_is_reported_with_its_field_path() {
    let fixture = Fixture::seeded();
    let faulty_endpoint = start_faulty_endpoint(&fixture, async |client, call: Message| {
        let (client, reply) = forward(client, call).await;
        let mut body = decode_body(&reply);
        if reply.name() == "get_table_req" {
            body.set_path(&[0, 1, 3], "somebody");
        }
        (client, Message::new(reply.header.encoding, reply.header.kind, reply.name(), 0, &body))
    });
    let (failed, results) = run_check(&fixture, faulty_endpoint, 0);
    assert_eq!(failed, ["equal replies"]);
    let example = &results.targets[1].consistency.as_ref().unwrap().examples[0];
    assert!(
        example.ends_with("field 1, field 3: \"somebody\", not \"metafront-load\"."),
        "{example}"
    );
}

#[test]
fn write_in_leaked_transaction_is_lost_although_the_proxy_returns_it() {
    let fixture = Fixture::seeded();
    // `uncommitted` receives every write. After the failed exchange, only clients of the faulty
    // endpoint see those writes.
    let (uncommitted, has_leaked) = (FakeMetastore::new(1), Arc::new(AtomicBool::new(false)));
    let faulty_endpoint = start_faulty_endpoint(&fixture, move |client, call: Message| {
        let (uncommitted, has_leaked) = (uncommitted.connect_client(), has_leaked.clone());
        async move {
            has_leaked.fetch_or(call.name() == "exchange_partitions", SeqCst);
            let is_on_check_table = call.bytes.windows(6).any(|window| window == b"check_");
            let (_, uncommitted_reply) = forward(uncommitted, call.clone()).await;
            match is_on_check_table && has_leaked.load(SeqCst) && call.name() != "drop_table" {
                true => (client, uncommitted_reply),
                false => forward(client, call).await,
            }
        }
    });
    assert!(run_check(&fixture, faulty_endpoint, 1).0.contains(&"no lost write".into()));
}

#[test]
fn moved_partition_in_cached_long_list_is_reported_as_stale() {
    let fixture = Fixture::seeded();
    let long_lists = Arc::new(Mutex::new(HashMap::new()));
    let faulty_endpoint = start_faulty_endpoint(&fixture, move |client, call: Message| {
        let long_lists = long_lists.clone();
        async move {
            let (client, reply) = forward(client, call.clone()).await;
            match reply.get_return_value().and_then(|list| list.list_len()) {
                Some(101..) => {
                    (client, long_lists.lock().unwrap().entry(call.bytes).or_insert(reply).clone())
                }
                _ => (client, reply),
            }
        }
    });
    assert!(run_check(&fixture, faulty_endpoint, 0).0.contains(&"no stale read".into()));
}

#[test]
fn successful_invalid_write_is_reported_as_mismatch() {
    let fixture = Fixture::seeded();
    let faulty_endpoint = start_faulty_endpoint(&fixture, async |client, call: Message| match call
        .name()
    {
        name @ "exchange_partitions" => {
            (client, Message::new(call.header.encoding, MessageKind::Reply, name, 0, &record! {}))
        }
        _ => forward(client, call).await,
    });
    assert_eq!(run_check(&fixture, faulty_endpoint, 1).0, ["equal replies"]);
}
