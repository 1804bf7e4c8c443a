//! The `outcome` label of metrics and logs.

/// How a call was answered.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Outcome {
    /// Served from the cache, or from a fill that another call started.
    Hit,
    /// Served by the cache after a fetch from HMS.
    Miss,
    /// A cacheable read that bypassed the cache.
    Forward,
    /// Forwarded because the method is neither cached nor invalidates the cache.
    #[strum(serialize = "pass")]
    Passthrough,
    Write,
    /// A call about the connection itself, answered by the proxy.
    Local,
    /// Answered with an error that the proxy generated.
    #[strum(serialize = "refused")]
    Rejected,
    /// Not answered: the connection was closed.
    Failed,
    /// Served from the cache without validation, because no member was available.
    Stale,
}
