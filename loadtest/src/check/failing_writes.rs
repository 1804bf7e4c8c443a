//! Writes that must fail in HMS. They must not affect the writes of other clients.

use metafront::hms::TableName;
use metafront::record;
use metafront::thrift::Value;

use crate::client::calls::{self, build_table_call};
use crate::client::{Call, Connection};
use crate::{Error, seed};

const KEY: &str = "slot";

/// Creates both tables, with different columns, and returns the calls that fail on them.
pub async fn prepare_failing_writes(
    connection: &mut Connection,
    [source, target]: &[TableName; 2],
) -> Result<Vec<Call>, Error> {
    let source_table = seed::build_table(source, 3, &[(KEY, "string")]);
    for table in [source_table.clone(), seed::build_table(target, 4, &[(KEY, "string")])] {
        connection.fetch_value(&Call::new("create_table", record! { 1: table })).await?;
    }
    let build_partition =
        |value| calls::build_partition(source, &source_table, Value::list([value]), 0);
    let add_existing = calls::add_partitions(vec![build_partition("existing")]);
    connection.fetch_value(&add_existing).await?;

    let exchange = record! {
        1: Value::map([(KEY, "existing")]),
        2: source.database.as_str(),
        3: source.table.as_str(),
        4: target.database.as_str(),
        5: target.table.as_str(),
    };
    Ok(vec![
        // HMS leaves its transaction open after this call fails.
        Call::new("exchange_partitions", exchange),
        add_existing,
        build_table_call("alter_partition", source, [build_partition("missing")]),
        calls::drop_partition(source, Value::list(["missing"])),
    ])
}
