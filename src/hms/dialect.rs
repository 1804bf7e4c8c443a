//! The major versions of HMS, which differ in grammar and behaviour.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    Hive2,
    Hive3,
    Hive4,
}
