//! What the status page and `metafront status` show.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Diagnostics, Finding};
use crate::backend::Backend;
use crate::config::Mode;
use crate::telemetry::{FullScanUsage, Sample, TableUsage};
use crate::upstream::MemberReport;

const MAX_ROWS: usize = 20;

/// Counts are since the start.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub uptime_seconds: u64,
    pub mode: Mode,
    /// `false` if nothing can be cached. The first finding then says why.
    pub can_cache: bool,
    pub findings: Vec<Finding>,
    pub members: Vec<MemberReport>,
    /// By outcome.
    pub calls: BTreeMap<String, u64>,
    /// Reads that the cache forwarded to HMS, by reason.
    pub forwarded: BTreeMap<String, u64>,
    /// An estimate.
    pub saved_seconds: f64,
    pub client_connections: u64,
    pub queued_calls: u64,
    pub cache_bytes: u64,
    pub cache_limit_bytes: u64,
    pub resident_bytes: u64,
    /// Missing unless the log is followed.
    pub log_lag_seconds: Option<f64>,
    pub log_backlog_events: u64,
    pub hottest_tables: Vec<TableUsage>,
    pub largest_tables: Vec<IndexedTable>,
    #[serde(rename = "whole_fetches")]
    pub full_scans: Vec<FullScanUsage>,
    pub history: Vec<Sample>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IndexedTable {
    pub table: String,
    pub partitions: u32,
    pub bytes: u64,
}

impl Status {
    pub fn collect(backend: &Backend) -> Self {
        backend.run_maintenance();
        let (telemetry, diagnostics) = (&backend.environment.telemetry, Diagnostics::new(backend));
        let snapshot = telemetry.get_snapshot();
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: telemetry.started.elapsed().as_secs(),
            mode: backend.environment.mode(),
            can_cache: diagnostics.can_cache(),
            findings: diagnostics.list_findings(),
            members: backend.pool.report_members(),
            calls: snapshot.calls,
            forwarded: snapshot.forwarded,
            saved_seconds: snapshot.saved_seconds,
            client_connections: snapshot.client_connections,
            queued_calls: snapshot.queued_calls,
            cache_bytes: snapshot.cache_bytes,
            cache_limit_bytes: snapshot.cache_limit_bytes,
            resident_bytes: snapshot.resident_bytes,
            log_lag_seconds: snapshot.log_lag_seconds,
            log_backlog_events: backend.validator.log.get_backlog(),
            hottest_tables: telemetry.usage.get_hottest_tables(MAX_ROWS),
            largest_tables: list_largest_tables(backend),
            full_scans: telemetry.usage.get_full_scans(MAX_ROWS),
            history: telemetry.get_history(),
        }
    }
}

fn list_largest_tables(backend: &Backend) -> Vec<IndexedTable> {
    let mut indexes = backend.list_indexes();
    indexes.sort_by_cached_key(|index| Reverse(index.partitions.get_weight()));
    let tables = indexes.iter().filter_map(|index| {
        let name = &index.calls.name;
        Some(IndexedTable {
            table: format!("{}.{}", name.database, name.table),
            partitions: index.partitions.get_snapshot()?.names.count(),
            bytes: index.partitions.get_weight() as u64,
        })
    });
    tables.take(MAX_ROWS).collect()
}
