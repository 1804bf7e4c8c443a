//! The concurrent actors of one seeded run.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use metafront::hms::{Dialect, TableName};
use metafront::record;
use metafront::thrift::Value;
use metafront_test_support::fake_metastore::{FakeMetastore, MemberState};
use metafront_test_support::objects::{
    build_database, build_partition, build_table, get_entry, get_partition_values, get_string,
    get_strings, with_entry, with_field,
};
use metafront_test_support::{Client, InProcessProxy};
use tokio::time::{Instant, sleep};

use crate::history::{History, ObjectId, Read, Timestamp, Write};

/// More than 100, so that the proxy treats a full listing as a large list.
const PARTITION_COUNT: usize = 130;
const WRITTEN_PARTITION_COUNT: usize = 4;
const DURATION: Duration = Duration::from_secs(12);
const WRITE_METHODS: [&str; 4] =
    ["alter_table", "add_partition", "alter_partition", "drop_partition"];

pub struct Scenario {
    pub seed: u64,
    pub has_log: bool,
    pub max_staleness: Duration,
}

struct Simulation {
    hms: FakeMetastore,
    proxies: Vec<InProcessProxy>,
    table: Value,
    started: Instant,
    sequence: Cell<u64>,
    history: RefCell<History>,
}

impl Scenario {
    pub async fn run(self) -> History {
        let mut rng = Rng::with_seed(self.seed);
        let hms = FakeMetastore::new(2);
        hms.lock_catalog().dialect =
            rng.choice([Dialect::Hive2, Dialect::Hive3, Dialect::Hive4]).unwrap();
        if self.has_log {
            hms.lock_catalog().enable_notification_log();
        }
        let (table, mut direct_client) =
            (build_table("file:/w", "db", "t", &[("k", "string")]), hms.connect_client());
        direct_client.call_ok("create_database", record! { 1: build_database("db") }).await;
        for name in ["t", "marked"] {
            direct_client
                .call_ok(
                    "create_table",
                    record! { 1: with_field(&with_field(&table, &[1], name), &[3], "0") },
                )
                .await;
        }
        let mut config_toml = "cache.quarantine = '1s'".to_owned();
        if !self.max_staleness.is_zero() {
            config_toml += &format!("\ncache.max_staleness = '{:?}'", self.max_staleness);
        }
        let mut proxies = Vec::new();
        for _ in 0..2 {
            proxies.push(
                InProcessProxy::start(Arc::new(hms.clone()), &hms.uris(), &config_toml).await,
            );
        }
        let started = Instant::now();
        let simulation = Simulation {
            hms,
            proxies,
            table,
            started,
            sequence: Cell::new(0),
            history: RefCell::default(),
        };
        direct_client.call_ok("add_partitions", record! { 1: Value::list((0..PARTITION_COUNT).map(|index| simulation.build_partition(index, 0))) }).await;
        for object in (0..PARTITION_COUNT).map(Some).chain([None]) {
            let now = simulation.now();
            simulation.history.borrow_mut().writes.push(Write {
                object,
                state: Some(0),
                proxy: None,
                started_at: now,
                acknowledged_at: Some(now),
            });
        }

        let mut fault_rng = rng.fork();
        simulation.hms.set_fault_injector(move |_, _, _| match fault_rng.u16(..400) {
            0 => None,
            1..12 => Some(Duration::from_millis(fault_rng.u64(..150))),
            12..100 => Some(Duration::from_millis(fault_rng.u64(..4))),
            _ => Some(Duration::ZERO),
        });
        let mut actors = vec![
            simulation.inject_faults(rng.fork()).boxed_local(),
            simulation.run_lost_update_probe(rng.fork()).boxed_local(),
        ];
        actors.extend(
            (0..WRITTEN_PARTITION_COUNT)
                .map(Some)
                .chain([None])
                .map(|object| simulation.run_writer(object, rng.fork()).boxed_local()),
        );
        actors.extend(
            (0..6).map(|reader| simulation.run_reader(reader % 2, rng.fork()).boxed_local()),
        );
        join_all(actors).await;

        let mut history = simulation.history.take();
        history.hit_count =
            simulation.proxies.iter().map(|proxy| proxy.get_metric("calls_total hit")).sum();
        history.received_writes = WRITE_METHODS
            .iter()
            .flat_map(|method| simulation.hms.get_calls(method))
            .map(|received| received.call.body().raw.to_vec())
            .collect();
        history
    }
}

impl Simulation {
    fn now(&self) -> Timestamp {
        Timestamp {
            sequence: self.sequence.replace(self.sequence.get() + 1),
            time: self.started.elapsed(),
        }
    }

    /// Sleeps for less than `max_millis`, and returns whether the simulation is still running.
    async fn sleep_randomly(&self, rng: &mut Rng, max_millis: u64) -> bool {
        sleep(Duration::from_millis(rng.u64(..max_millis))).await;
        self.started.elapsed() < DURATION
    }

    fn build_partition(&self, index: usize, version: u64) -> Value {
        with_entry(
            &build_partition(&self.table, &[&format!("{index:03}")]),
            &[7],
            "version",
            &version.to_string(),
        )
    }

    fn connect_client(&self, proxy: Option<usize>) -> Client {
        proxy
            .map_or_else(|| self.hms.connect_client(), |proxy| self.proxies[proxy].connect_client())
    }

    async fn run_writer(&self, object: ObjectId, mut rng: Rng) {
        let mut version = 0;
        while self.sleep_randomly(&mut rng, 1500).await {
            version += 1;
            let proxy = rng.choice([None, Some(0), Some(1)]).unwrap();
            let partition_exists = |index| {
                self.hms.lock_catalog().tables[&TableName::new("db", "t")]
                    .partitions
                    .contains_key(&format!("k={index:03}"))
            };
            let (method, arguments, state) = match object {
                None => (
                    "alter_table",
                    record! { 1: "db", 2: "T", 3: with_field(&self.table, &[3], version.to_string()) },
                    Some(version),
                ),
                Some(index) if !partition_exists(index) => (
                    "add_partition",
                    record! { 1: self.build_partition(index, version) },
                    Some(version),
                ),
                Some(index) if rng.bool() => (
                    "alter_partition",
                    record! { 1: "db", 2: "t", 3: self.build_partition(index, version) },
                    Some(version),
                ),
                Some(index) => (
                    "drop_partition",
                    record! { 1: "db", 2: "t", 3: Value::list([format!("{index:03}")]), 9: version as i64 },
                    None,
                ),
            };
            let started_at = self.now();
            let reply = self.connect_client(proxy).try_call(method, arguments).await;
            let acknowledged_at = reply.as_ref().ok().map(|_| self.now());
            // The write guard may reject a blind write, which then has no effect.
            if reply.is_err() || reply.is_ok_and(|reply| reply.is_success()) {
                self.history.borrow_mut().writes.push(Write {
                    object,
                    state,
                    proxy,
                    started_at,
                    acknowledged_at,
                });
            }
        }
    }

    async fn run_reader(&self, proxy: usize, mut rng: Rng) {
        while self.sleep_randomly(&mut rng, 250).await {
            let first_index = rng.usize(..WRITTEN_PARTITION_COUNT);
            let (method, selector, requested) = match rng.u8(..8) {
                0 | 1 => ("get_table", Value::I16(0), 0..0),
                2 => (
                    "get_partition",
                    Value::list([format!("{first_index:03}")]),
                    first_index..first_index + 1,
                ),
                3 => (
                    "get_partitions_by_names",
                    Value::list((0..WRITTEN_PARTITION_COUNT).map(|index| format!("k={index:03}"))),
                    0..WRITTEN_PARTITION_COUNT,
                ),
                4 => ("get_partition_names", Value::I16(-1), 0..PARTITION_COUNT),
                5 => ("get_partitions_ps_with_auth", Value::list([""]), 0..PARTITION_COUNT),
                6 => (
                    "get_partitions_by_filter",
                    format!("k >= \"{first_index:03}\"").into(),
                    first_index..PARTITION_COUNT,
                ),
                _ => ("get_partitions", Value::I16(-1), 0..PARTITION_COUNT),
            };
            let started_at = self.now();
            let Ok(reply) = self
                .connect_client(Some(proxy))
                .try_call(method, record! { 1: "db", 2: "t", 3: selector })
                .await
            else {
                continue;
            };
            let returned = reply.get_return_value().and_then(Value::decode);
            let parse_state = |partition: &Value| {
                (
                    get_partition_values(partition)[0].parse().unwrap(),
                    get_entry(partition, &[7], "version").unwrap().parse().unwrap(),
                )
            };
            let versions: Vec<(usize, u64)> = match (method, &returned) {
                ("get_table", _) | ("get_partition", None) => Vec::new(),
                ("get_partition", Some(partition)) => vec![parse_state(partition)],
                ("get_partition_names", Some(names)) => {
                    get_strings(names).iter().map(|name| (name[2..].parse().unwrap(), 0)).collect()
                }
                (_, partitions) => {
                    partitions.as_ref().unwrap().items().iter().map(parse_state).collect()
                }
            };
            let find_version = |index| {
                versions.iter().find(|(other, _)| *other == index).map(|&(_, version)| version)
            };
            let mut observed: Vec<_> =
                requested.map(|index| (Some(index), find_version(index))).collect();
            observed.extend(
                returned
                    .filter(|_| method == "get_table")
                    .map(|table| (None, get_string(&table, &[3]).parse().ok())),
            );
            let is_existence_only = method == "get_partition_names";
            let ended_at = self.now();
            self.history.borrow_mut().reads.push(Read {
                method,
                proxy,
                started_at,
                ended_at,
                observed,
                is_existence_only,
            });
        }
    }

    /// Adds a marker parameter to a table directly, then reads the table through a proxy and writes
    /// it back. Records the marker if that write removes it.
    async fn run_lost_update_probe(&self, mut rng: Rng) {
        let get_stored_table =
            || self.hms.lock_catalog().tables[&TableName::new("db", "marked")].object.clone();
        let get_args = record! { 1: "db", 2: "marked" };
        while self.sleep_randomly(&mut rng, 800).await {
            let (marker, mut client) =
                (format!("marker {}", self.now().sequence), self.connect_client(Some(0)));
            let _ = client.try_call("get_table", get_args.clone()).await;
            if self
                .connect_client(None)
                .try_call(
                    "alter_table",
                    with_field(
                        &get_args,
                        &[3],
                        with_entry(&get_stored_table(), &[9], &marker, "set"),
                    ),
                )
                .await
                .is_err()
            {
                continue;
            }
            let Ok(reply) = client.try_call("get_table", get_args.clone()).await else { continue };
            let copy = Value::decode(reply.get_return_value().unwrap()).unwrap();
            let _ = client
                .try_call(
                    "alter_table",
                    with_field(&get_args, &[3], with_field(&copy, &[3], marker.as_str())),
                )
                .await;
            if get_entry(&get_stored_table(), &[9], &marker).is_none() {
                self.history.borrow_mut().lost_markers.push(marker);
            }
        }
    }

    async fn inject_faults(&self, mut rng: Rng) {
        while self.sleep_randomly(&mut rng, 3000).await {
            let member = rng.usize(..2);
            match rng.u8(..4) {
                0 => self.hms.set_member_state(member, MemberState::Down),
                1 => self.hms.set_member_state(member, MemberState::Unresponsive),
                // The log cleaner repeatedly deletes events before the proxies have polled them.
                _ => {
                    for _ in 0..200 {
                        self.hms.lock_catalog().log.events.clear();
                        sleep(Duration::from_millis(2)).await;
                    }
                }
            }
            self.sleep_randomly(&mut rng, 800).await;
            self.hms.set_member_state(member, MemberState::Up);
        }
    }
}
