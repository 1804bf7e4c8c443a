//! Read counts by table, and full partition scans by client. The names come from clients, so they
//! are stored here in bounded memory instead of in metric labels.

use std::cmp::Reverse;
use std::hash::Hash;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::hms::TableName;

/// When a map reaches this size, the half with the fewest reads is evicted.
const MAX_KEYS: usize = 2048;
/// HMS's limit on the length of a table name.
const MAX_NAME_LENGTH: usize = 256;

/// A sampled read that represents `weight` reads.
pub struct TableRead<'a> {
    pub table: TableName,
    pub weight: u32,
    pub is_hit: bool,
    pub latency: Duration,
    /// The client's user and address, if the read requested every partition.
    pub full_scan_client: Option<(Option<&'a str>, IpAddr)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableUsage {
    pub table: String,
    pub reads: u64,
    pub hits: u64,
    /// The sum of the reads' latencies.
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FullScanUsage {
    pub user: Option<String>,
    pub client: IpAddr,
    #[serde(flatten)]
    pub usage: TableUsage,
}

#[derive(Default)]
pub struct Usage {
    tables: BoundedCounts<TableName>,
    full_scans: BoundedCounts<(TableName, Option<String>, IpAddr)>,
}

impl Usage {
    pub fn record_read(&self, read: TableRead<'_>) {
        let user = read.full_scan_client.and_then(|(user, _)| user);
        let names = [&*read.table.database, &read.table.table, user.unwrap_or_default()];
        if names.iter().any(|name| name.len() > MAX_NAME_LENGTH) {
            return;
        }
        let reads = u64::from(read.weight);
        let counts = Counts {
            reads,
            hits: reads * u64::from(read.is_hit),
            total_latency: read.latency * read.weight,
        };
        if let Some((_, client)) = read.full_scan_client {
            self.full_scans
                .add((read.table.clone(), user.map(str::to_owned), client.to_canonical()), counts);
        }
        self.tables.add(read.table, counts);
    }

    pub fn get_hottest_tables(&self, limit: usize) -> Vec<TableUsage> {
        self.tables
            .get_top(limit)
            .into_iter()
            .map(|(name, counts)| counts.to_usage(&name))
            .collect()
    }

    pub fn get_full_scans(&self, limit: usize) -> Vec<FullScanUsage> {
        let scans = self.full_scans.get_top(limit).into_iter();
        scans
            .map(|((name, user, client), counts)| FullScanUsage {
                user,
                client,
                usage: counts.to_usage(&name),
            })
            .collect()
    }
}

#[derive(Clone, Copy, Default)]
struct Counts {
    reads: u64,
    hits: u64,
    total_latency: Duration,
}

impl Counts {
    fn to_usage(self, name: &TableName) -> TableUsage {
        let table = format!("{}.{}", name.database, name.table);
        TableUsage {
            table,
            reads: self.reads,
            hits: self.hits,
            seconds: self.total_latency.as_secs_f64(),
        }
    }
}

struct BoundedCounts<K>(Mutex<HashMap<K, Counts>>);

impl<K> Default for BoundedCounts<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> BoundedCounts<K> {
    fn add(&self, key: K, increment: Counts) {
        let mut counts_by_key = self.0.lock();
        if counts_by_key.len() == MAX_KEYS {
            let mut entries: Vec<_> = counts_by_key.drain().collect();
            entries.select_nth_unstable_by_key(MAX_KEYS / 2, |(_, counts)| Reverse(counts.reads));
            counts_by_key.extend(entries.drain(..MAX_KEYS / 2));
        }
        let counts = counts_by_key.entry(key).or_default();
        counts.reads += increment.reads;
        counts.hits += increment.hits;
        counts.total_latency += increment.total_latency;
    }

    fn get_top(&self, limit: usize) -> Vec<(K, Counts)> {
        let mut entries: Vec<_> = self.0.lock().clone().into_iter().collect();
        entries.sort_unstable_by_key(|(_, counts)| Reverse(counts.reads));
        entries.truncate(limit);
        entries
    }
}
