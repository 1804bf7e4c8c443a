//! The largest write that users are known to send, under the default limits.

use std::time::Instant;

use metafront::record;
use metafront::thrift::{Value, View};
use metafront_load::block_on;
use metafront_load::report::format_count;
use metafront_test_support::{BINARY, Client, Testbed, objects};

use crate::fixture;
use crate::results::{TargetResults, format_megabytes};

const PARTITION_COUNT: usize = 100_000;

pub fn run(results: &mut TargetResults) {
    // Hive 4 inserts partitions in batches, whereas Hive 3 runs one statement for each row.
    let testbed = Testbed::start("--hive 4.2 --db postgres --heap 6g");
    let proxy = fixture::start_proxy(&testbed.members, &[]);
    let table = objects::build_table(&testbed.warehouse, "default", "bulk", &[("n", "int")]);
    // The partitions share a location, because creating directories would dominate the run time.
    let template = objects::build_partition(&table, &["0"]);
    let partitions = (0..PARTITION_COUNT)
        .map(|index| objects::with_field(&template, &[1], Value::list([index.to_string()])));
    let (elapsed, listed_count) = block_on(async {
        let mut client = Client::connect(proxy.address, BINARY).await;
        client.call_ok("create_table", record! { 1: table.clone() }).await;
        let started = Instant::now();
        client.call_ok("add_partitions", record! { 1: Value::list(partitions) }).await;
        let (elapsed, arguments) =
            (started.elapsed(), record! { 1: "default", 2: "bulk", 3: -1i16 });
        (
            elapsed,
            client
                .call("get_partition_names", arguments)
                .await
                .get_return_value()
                .and_then(View::list_len),
        )
    });
    results.add(
        format!("add_partitions of {} partitions succeeds", format_count(PARTITION_COUNT as u64)),
        format!(
            "{listed_count:?} listed after {elapsed:.0?}; {} resident",
            format_megabytes(proxy.get_memory_bytes("VmHWM"))
        ),
        listed_count == Some(PARTITION_COUNT),
    );
}
