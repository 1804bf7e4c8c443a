//! Generates a random table and random writes to it.

use fastrand::Rng;
use metafront::hms::partition_name::DEFAULT_VALUE;
use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::Client;
use metafront_test_support::objects::{
    self, build_columns, build_partition, build_partition_name, build_statistics,
    get_partition_values, with_entry, with_field,
};

/// Lets HMS resolve s3a and hdfs locations without connecting to either file system.
pub const FILE_SYSTEM_OPTIONS: &str = "--core-set fs.s3a.impl=org.apache.hadoop.fs.http.HttpFileSystem \
                                fs.hdfs.impl=org.apache.hadoop.fs.http.HttpFileSystem";

/// A partition key's type, and the values from which partitions and literals are sampled.
type KeyDomain = (&'static str, &'static [&'static str]);

const SIMPLE_DOMAINS: &[KeyDomain] = &[
    ("date", &["2023-12-31", "2024-01-05", "2024-01-15", "2024-02-29", "2024-10-01", "1999-07-04"]),
    ("int", &["0", "1", "2", "10", "12", "-1", "100"]),
    ("string", &["US", "DE", "UK", "U", "USA", "C01", "C10"]),
    ("string", &["2024-01-05", "2024-01-15", "2024-01", "2023-12-31", "2024-02-01"]),
];
#[rustfmt::skip]
const EDGE_CASE_DOMAINS: &[KeyDomain] = &[
    ("date", &["2024-01-05", "2024-01-15", "2024-11-02", "0001-01-01", "9999-12-31", DEFAULT_VALUE]),
    ("date", &["2024-01-05", "2024-1-5", "2024-01-15", "2024-02-01"]),
    ("bigint", &["1", "7", "11", "-9223372036854775807", "9223372036854775807", DEFAULT_VALUE]),
    ("int", &["1", "01", "2", "10", "+3"]),
    ("string", &["us_east_1", "us_west_2", "eu_west_1", "local", DEFAULT_VALUE]),
    ("string", &["us", "US", "Us", "de", "Zed", "a", "B", "a ", " a"]),
    ("string", &["a_b", "a.b", "axb", "a-b", "a b", "ab", "a%b", "a", "a_h_1"]),
    ("string", &["a/b", "a=b", "a%2Fb", "a:b", "a#b", "a'b", "a\"b", "a\\b", "a*", "a+b", "(a)", "a|b", "a$", "[a]", "a}", "a?", "a^"]),
    ("string", &["é", "e", "É", "f", "São Paulo", "日本", "ß", "ss", "😀", "z"]),
    ("string", &["Zurich", "Zürich", "Zyrich", "Straße", "Strase", "Bern", "Be\u{ad}rn", "Орёл", "ОРЕЛ", "Омск"]),
    ("string", &["10:30", "09:15", "10:05", "23:59"]),
    ("varchar(10)", &["US", "DE", "UK", "1"]),
    ("boolean", &["true", "false"]),
    ("timestamp", &["2024-01-05 00:00:00", "2024-01-05 10:30:00"]),
];
const KEY_NAMES: &[&str] = &["d", "h", "c", "event_date", "region", "date", "k_1", "kx1"];
const SIMPLE_NAME_COUNT: usize = 5;

#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub type_name: &'static str,
    pub candidate_values: &'static [&'static str],
}

pub struct RandomTable {
    pub name: String,
    /// The table has no edge case, so the index must evaluate every Spark filter on it.
    pub is_simple: bool,
    pub keys: Vec<Key>,
    pub table: Value,
    /// The partitions that HMS returned after the last write.
    pub partitions: Vec<Value>,
}

pub fn choose_item<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

impl RandomTable {
    pub async fn create(rng: &mut Rng, warehouse: &str, client: &mut Client) -> Self {
        let is_simple = rng.u8(..4) == 0;
        let mut names =
            if is_simple { &KEY_NAMES[..SIMPLE_NAME_COUNT] } else { KEY_NAMES }.to_vec();
        rng.shuffle(&mut names);
        names.truncate(rng.usize(1..=3));
        let keys: Vec<_> = (names.into_iter())
            .map(|name| {
                let domains =
                    if is_simple || rng.u8(..4) == 0 { SIMPLE_DOMAINS } else { EDGE_CASE_DOMAINS };
                let &(type_name, candidate_values) = choose_item(rng, domains);
                Key { name, type_name, candidate_values }
            })
            .collect();
        let key_columns: Vec<_> = keys.iter().map(|key| (key.name, key.type_name)).collect();
        let name = format!("facts_{}", rng.u32(..));
        let mut table = objects::build_table(warehouse, "db", &name, &key_columns);
        match rng.u8(..16) {
            _ if is_simple => {}
            0 => table.set_path(&[7, 7, 4], "a described serde"),
            1 => table.set_path(&[7, 11], record! { 1: Value::list(["id"]), 2: Value::list([Value::list(["1"])]), 3: objects::build_empty_parameters() }),
            2 => table = with_entry(&table, &[9], "hive.hcatalog.partition.spec.grouping.enabled", "true"),
            3 => table = with_field(&with_field(&table, &[7, 8], Value::list(["id"])), &[7, 9], Value::list([record! { 1: "id", 2: 1 }])),
            _ => {}
        }
        client.call_ok("create_table", record! { 1: table.clone() }).await;
        let random_table = Self { name, is_simple, keys, table, partitions: Vec::new() };
        for _ in 0..rng.usize(3..25) {
            client.call("add_partition", record! { 1: random_table.generate_partition(rng) }).await;
        }
        random_table
    }

    pub fn generate_values(&self, rng: &mut Rng) -> Vec<&'static str> {
        self.keys.iter().map(|key| *choose_item(rng, key.candidate_values)).collect()
    }

    /// Returns the values of an existing partition with a probability of 7/8.
    pub fn sample_values(&self, rng: &mut Rng) -> Vec<&str> {
        if self.partitions.is_empty() || rng.u8(..8) == 0 {
            self.generate_values(rng)
        } else {
            get_partition_values(choose_item(rng, &self.partitions))
        }
    }

    fn generate_partition(&self, rng: &mut Rng) -> Value {
        let mut new_partition = build_partition(&self.table, &self.generate_values(rng));
        let directory = objects::get_string(&self.table, &[7, 2]);
        match rng.u8(..3) {
            0 => new_partition.set_path(&[6, 2], format!("{directory}/elsewhere/{}", rng.u16(..))),
            // HMS assigns the default location.
            _ => {
                new_partition.set_path(&[6], remove_field(new_partition.get_path(&[6]).unwrap(), 2))
            }
        }
        for key in ["numRows", "note", "spark.sql.statistics.totalSize", "Note_2"] {
            if rng.bool() {
                new_partition = with_entry(
                    &new_partition,
                    &[7],
                    key,
                    &choose_item(rng, &["7", "123456", "", "text", "x"])
                        .repeat(*choose_item(rng, &[1, 1, 1, 1, 1, 1, 1, 1, 1, 2])),
                );
            }
        }
        new_partition
    }

    /// Sends one random write through the proxy, which may fail, and reloads the table from HMS.
    pub async fn apply_random_write(
        &mut self,
        rng: &mut Rng,
        client: &mut Client,
        direct: &mut Client,
    ) {
        let (table, values) = (self.name.as_str(), self.sample_values(rng));
        let (name, value_list) =
            (build_partition_name(&self.table, &values), Value::list(values.iter().copied()));
        let mut old_partition = self
            .partitions
            .iter()
            .find(|partition| objects::get_partition_values(partition) == values)
            .cloned()
            .unwrap_or(build_partition(&self.table, &values));
        let skip_statistics = objects::build_skip_statistics_context();
        let (method, arguments) = match rng.u8(..12) {
            0 => ("add_partition", record! { 1: self.generate_partition(rng) }),
            1 => (
                "add_partitions_req",
                record! { 1: record! { 1: "DB", 2: table, 3: Value::list([self.generate_partition(rng)]), 4: true } },
            ),
            2 => (
                "append_partition",
                record! { 1: "db", 2: table, 3: Value::list(self.generate_values(rng)) },
            ),
            3 => (
                "drop_partition",
                record! { 1: "db", 2: table.to_uppercase(), 3: value_list, 4: false },
            ),
            4 => ("drop_partition_by_name", record! { 1: "db", 2: table, 3: name, 4: false }),
            5 => (
                "drop_partitions_req",
                record! { 1: record! { 1: "db", 2: table, 3: record! { 1: Value::list([name]) }, 4: false } },
            ),
            6 => {
                old_partition.set_path(&[1], Value::list(self.generate_values(rng)));
                ("rename_partition", record! { 1: "db", 2: table, 3: value_list, 4: old_partition })
            }
            7 => (
                "update_partition_column_statistics",
                record! { 1: build_statistics("db", table, Some(&name), rng.i64(1..99)) },
            ),
            8 | 9 => {
                let root = choose_item(
                    rng,
                    &["s3a://bucket/facts", "hdfs://cluster/facts", "file:/moved"],
                );
                old_partition.set_path(
                    &[6, 2],
                    format!("{root}/{}", if rng.bool() { &name } else { "custom" }),
                );
                let new_partition =
                    with_entry(&old_partition, &[7], "note", &"long ".repeat(rng.usize(..80)));
                (
                    "alter_partition_with_environment_context",
                    record! { 1: "db", 2: table, 3: new_partition, 4: skip_statistics },
                )
            }
            choice => {
                let mut new_table =
                    with_entry(&self.table, &[9], "numRows", &rng.u16(..).to_string());
                if rng.bool() {
                    let extra = format!("extra{}", rng.u8(..3));
                    new_table.set_path(
                        &[7, 1],
                        build_columns(&[("id", "bigint"), ("note", "string"), (&extra, "string")]),
                    );
                }
                let context = if choice == 10 {
                    skip_statistics
                } else {
                    with_entry(&skip_statistics, &[1], "CASCADE", "true")
                };
                (
                    "alter_table_with_environment_context",
                    record! { 1: "db", 2: table, 3: new_table, 4: context },
                )
            }
        };
        client.call(method, arguments).await;
        self.table = direct.get_table("db", table).await;
        self.partitions = direct.get_partitions("db", table).await;
    }
}

fn remove_field(object: &Value, id: i16) -> Value {
    let Value::Struct(mut fields) = object.clone() else { panic!("not a struct") };
    fields.remove(&id);
    Value::Struct(fields)
}
