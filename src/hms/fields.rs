//! Field ids of the metastore's objects. They are the same in every version that has them.

pub mod database {
    pub const LOCATION: i16 = 3;
    pub const PARAMETERS: i16 = 4;
    pub const CATALOG: i16 = 8;
    pub const TYPE: i16 = 11;
    pub const REMOTE: i64 = 2;
}

pub mod function {
    pub const NAME: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const CATALOG: i16 = 9;
}

pub mod table {
    pub const NAME: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const CREATE_TIME: i16 = 4;
    pub const STORAGE: i16 = 7;
    pub const PARTITION_KEYS: i16 = 8;
    pub const PARAMETERS: i16 = 9;
    pub const TYPE: i16 = 12;
    pub const CREATION_METADATA: i16 = 16;
    pub const ID: i16 = 25;
}

pub mod partition {
    pub const VALUES: i16 = 1;
    pub const CREATE_TIME: i16 = 4;
    pub const LAST_ACCESS_TIME: i16 = 5;
    pub const STORAGE: i16 = 6;
    pub const PARAMETERS: i16 = 7;
    pub const PRIVILEGES: i16 = 8;
    pub const WRITE_ID: i16 = 10;
}

pub mod storage {
    pub const COLUMNS: i16 = 1;
    pub const LOCATION: i16 = 2;
    pub const SERDE: i16 = 7;
    pub const PARAMETERS: i16 = 10;
    pub const SKEW: i16 = 11;
}

pub mod serde {
    pub const PARAMETERS: i16 = 3;
}

pub mod column {
    pub const NAME: i16 = 1;
    pub const TYPE: i16 = 2;
    pub const COMMENT: i16 = 3;
}
