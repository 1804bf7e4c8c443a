//! Why the index cannot serve a read.

/// Why the index cannot prove that its reply equals that of HMS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum UnsupportedReason {
    /// The filter is invalid, or this version of HMS may parse it differently.
    #[strum(serialize = "filter_grammar")]
    Grammar,
    /// The key is unknown, or its type does not match the literal or the operator.
    KeyType,
    /// A stored value or the literal is not canonical, so the result depends on a cast.
    Cast,
    /// The result depends on the database's collation.
    Collation,
    /// A character is a wildcard to one evaluator and not to another.
    Wildcard,
    /// HMS does not filter by direct SQL with its default settings.
    Evaluator,
    /// Pruning would take more work than a few passes over the table.
    #[strum(serialize = "filter_complexity")]
    Complexity,
    /// A partition's name differs from the name that its values compose.
    IrregularName,
    /// A partition that was requested by name does not exist.
    #[strum(serialize = "partition_not_found")]
    NotFound,
    /// The call may exceed `limit.partition.request`, or HMS truncates it in an undefined order.
    #[strum(serialize = "partition_limit")]
    Limit,
    /// HMS encodes these partitions differently for this call.
    Layout,
}

impl UnsupportedReason {
    /// The value of the metric label.
    pub fn label(self) -> &'static str {
        self.into()
    }
}
