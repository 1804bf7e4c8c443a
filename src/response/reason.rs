//! Why the cache does not answer a read, or does not store a reply.

use crate::partition_index::UnsupportedReason;

/// Each variant's label is documented in docs/monitoring.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ForwardReason {
    /// HMS authorizes each user, and its results may not be cached.
    Authorization,
    CacheOff,
    /// The client has called `setMetaConf`.
    ConnectionSettings,
    /// A query to the metastore's database failed.
    DatabaseFailed,
    Exception,
    /// A cache rule excludes the object.
    Excluded,
    /// The index lacks current names, and forwarding costs less than listing them.
    IndexUnready,
    LogLagging,
    /// A call that the proxy made for the read failed.
    LookupFailed,
    NoValidation,
    RemoteDatabase,
    TableKind,
    TooLarge,
    /// The last reply to the same call could not be cached.
    #[strum(serialize = "unshared")]
    Uncacheable,
    /// The index cannot prove what HMS would answer.
    Unsupported(UnsupportedReason),
    UnusualCall,
    WriteIds,
    WriteRunning,
}

impl ForwardReason {
    pub fn to_label(self) -> &'static str {
        match self {
            Self::Unsupported(reason) => reason.into(),
            _ => self.into(),
        }
    }
}
