//! The name and help text of every metric.

pub(super) const COUNTERS: &[(&str, &str)] = &[
    ("metafront_calls_total", "Calls from clients, by method and outcome."),
    (
        "metafront_forwarded_total",
        "Reads that the cache or the partition index forwarded to HMS, by reason.",
    ),
    ("metafront_uncached_replies_total", "Fetched replies that were uncacheable, by reason."),
    ("metafront_flushes_total", "Invalidations of the entire cache, by cause."),
    (
        "metafront_upstream_calls_total",
        "Calls sent to HMS for clients or to fill the cache, by method.",
    ),
    ("metafront_upstream_connections_total", "Connections opened to HMS for calls."),
    ("metafront_partitions_loaded_total", "Partitions fetched to fill the index."),
    ("metafront_log_events_total", "Events read from the notification log."),
    (
        "metafront_database_queries_total",
        "Validation queries to the metastore's database, by kind.",
    ),
    ("metafront_database_query_microseconds_total", "Time spent in those queries, by kind."),
    ("metafront_refused_writes_total", "Alter calls rejected by the write guard."),
    (
        "metafront_checks_total",
        "Reads verified against HMS in shadow mode or by cache.verify, by result.",
    ),
    ("metafront_limit_refusals_total", "Calls and connections rejected, by the limit exceeded."),
    ("metafront_retries_total", "Calls retried after a failure on a member."),
    (
        "metafront_member_calls_total",
        "Calls sent to each member, excluding health checks and log polls.",
    ),
    ("metafront_member_ejections_total", "Ejections of each member from the pool."),
    ("metafront_reloads_total", "Configuration reloads, by result."),
    ("metafront_client_errors_total", "Client connections closed because of invalid input."),
    (
        "metafront_unserved_logins_total",
        "Logins that failed, or whose connection was tunnelled because a token's keys wrap it.",
    ),
    ("metafront_audit_lost_total", "Lines of the audit log that could not be written."),
];
pub(super) const GAUGES: &[(&str, &str)] = &[
    ("metafront_cache_bytes", "Memory used by the cache."),
    ("metafront_cache_limit_bytes", "The cache's memory budget (cache.size)."),
    ("metafront_resident_bytes", "The process's resident memory."),
    ("metafront_saved_seconds", "Estimated client time saved by cache hits."),
    ("metafront_log_lag_seconds", "Age of the last fully applied notification log position."),
    ("metafront_log_in_force", "1 while the notification log validates cached replies."),
    ("metafront_database_in_force", "1 while the metastore's database validates cached replies."),
    ("metafront_log_backlog_events", "Notification log events that are known but not yet applied."),
    ("metafront_shadow_saved_seconds", "Time that hits would have saved clients in shadow mode."),
    ("metafront_guard_bytes", "Memory used by the served versions that the write guard retains."),
    ("metafront_member_up", "1 while the member passes its health checks."),
    ("metafront_queued_calls", "Calls queued until a member has capacity."),
    ("metafront_client_connections", "Open client connections."),
];

pub(super) const LATENCY: (&str, &str) = (
    "metafront_call_seconds",
    "Latency from a call's last byte to its reply's last byte, by outcome.",
);
