//! The fixture, configurations and call arguments that the scenarios share.

use std::sync::Arc;
use std::time::Duration;

use metafront::record;
use metafront::thrift::{Message, Value};
use metafront::upstream::Health;
use metafront_test_support::fake_metastore::{Catalog, FakeMetastore};
use metafront_test_support::objects::{self, build_partition, get_string, with_field};
use metafront_test_support::{Client, InProcessProxy};
use tokio::task::JoinHandle;

/// Entries outlive the test, so any change that a read observes is due to an invalidation.
pub const LONG_STALENESS_CONFIG: &str = "cache.max_staleness = '10m'";

/// A TTL cache, for a metastore without a notification log.
pub const SHORT_STALENESS_CONFIG: &str = "cache.max_staleness = '2s'";

/// `SHORT_STALENESS_CONFIG`, and an unchanged list of names validates a large partition list.
pub const PARTITION_TTL_CONFIG: &str = "cache.max_staleness = '2s'\ncache.partition_ttl = '5m'";

pub const CACHE_OFF_CONFIG: &str = "cache.mode = 'off'";

/// A proxy and a fake metastore that has the table `sales.orders`, partitioned by `day`.
pub struct Fixture {
    pub hms: FakeMetastore,
    pub proxy: InProcessProxy,
    /// Connected to the proxy.
    pub client: Client,
    /// Connected to the first member, bypassing the proxy.
    pub direct_client: Client,
}

/// Returns once every other task is blocked.
pub async fn wait_until_idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Advances virtual time by slightly more than `seconds`.
pub async fn advance_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    wait_until_idle().await;
}

pub fn build_sales_table(name: &str) -> Value {
    objects::build_table("file:/warehouse", "sales", name, &[("day", "string")])
}

pub fn build_orders_table() -> Value {
    build_sales_table("orders")
}

pub fn build_day_partition(day: usize) -> Value {
    build_partition(&build_orders_table(), &[&format!("{day:05}")])
}

pub fn build_get_table_args() -> Value {
    record! { 1: record! { 1: "sales", 2: "orders" } }
}

pub fn build_list_partitions_args() -> Value {
    record! { 1: "sales", 2: "orders", 3: -1i16 }
}

pub fn build_alter_owner_args(owner: &str) -> Value {
    record! { 1: "sales", 2: "orders", 3: with_field(&build_orders_table(), &[3], owner) }
}

pub fn build_alter_partition_args(day: usize, location: &str) -> Value {
    record! { 1: "sales", 2: "orders", 3: with_field(&build_day_partition(day), &[6, 2], location) }
}

/// Builds arguments that identify one partition, for `get_partition` or `drop_partition`.
pub fn build_partition_args(day: usize) -> Value {
    record! { 1: "sales", 2: "orders", 3: build_day_partition(day).get_path(&[1]).unwrap().clone(), 4: false }
}

pub async fn get_owner(client: &mut Client) -> String {
    get_string(&client.get_table("sales", "orders").await, &[3]).to_owned()
}

impl Fixture {
    pub async fn new(config_toml: &str) -> Self {
        Self::with_members(1, config_toml, |_| {}).await
    }

    pub async fn with_members(
        member_count: usize,
        config_toml: &str,
        configure: impl FnOnce(&mut Catalog),
    ) -> Self {
        let hms = FakeMetastore::new(member_count);
        configure(&mut hms.lock_catalog());
        let mut direct_client = hms.connect_client();
        direct_client
            .call_ok("create_database", record! { 1: objects::build_database("sales") })
            .await;
        direct_client.call_ok("create_table", record! { 1: build_orders_table() }).await;
        let proxy = InProcessProxy::start(Arc::new(hms.clone()), &hms.uris(), config_toml).await;
        wait_until_idle().await;
        hms.clear_calls();
        Self { client: proxy.connect_client(), hms, proxy, direct_client }
    }

    /// Adds the partitions of days `0..count`, bypassing the proxy.
    pub async fn add_partitions(&mut self, count: usize) {
        self.direct_client
            .call_ok(
                "add_partitions",
                record! { 1: Value::list((0..count).map(build_day_partition)) },
            )
            .await;
    }

    pub async fn get_owner(&mut self) -> String {
        get_owner(&mut self.client).await
    }

    /// Sends a call on a new connection. The task returns `None` if the proxy closes it.
    pub fn spawn_call(
        &self,
        method: &'static str,
        arguments: Value,
    ) -> JoinHandle<Option<Message>> {
        let mut client = self.proxy.connect_client();
        tokio::spawn(async move { client.try_call(method, arguments).await.ok() })
    }

    /// Asserts that the proxy lists the same partitions as the metastore, then waits for the
    /// background index update.
    pub async fn assert_partitions_match(&mut self) {
        let through_proxy = self.client.get_partitions("sales", "orders").await;
        let name = metafront::hms::TableName::new("sales", "orders");
        assert!(
            through_proxy.iter().eq(self.hms.lock_catalog().tables[&name].partitions.values()),
            "the proxy and the metastore list different partitions"
        );
        wait_until_idle().await;
    }

    /// Counts the calls of `method` that members 0 and 1 have received.
    pub fn count_calls_per_member(&self, method: &str) -> [usize; 2] {
        [0, 1].map(|member| {
            self.hms.get_calls(method).iter().filter(|received| received.member == member).count()
        })
    }

    pub fn get_member_health(&self) -> Vec<Health> {
        self.proxy.app.pool.report_members().iter().map(|member| member.health).collect()
    }

    pub fn count_loaded_partitions(&self) -> u64 {
        self.proxy.get_metric("partitions_loaded_total")
    }
}
