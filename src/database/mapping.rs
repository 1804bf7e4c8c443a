//! Which rows hold a table or a database, and which Thrift field each column becomes.

use crate::hms::Dialect::{self, Hive2, Hive3, Hive4};
use crate::thrift::Path;

/// A column of the object's own row, or of a row that it references.
pub(super) struct Column(pub Path, pub Dialect, pub &'static str);

#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// `PARAM_KEY` and `PARAM_VALUE`.
    Map,
    /// A list in the order of `INTEGER_IDX`. Each item is a string, or has these fields from id 1.
    List(&'static [&'static str]),
    /// Not mapped, so an object that has such rows never equals its rows.
    Unmapped,
}

/// Rows that belong to the object.
pub(super) struct ChildTable {
    pub path: Path,
    pub name: &'static str,
    pub layout: Layout,
    /// The index in `Mapping::id_columns` of the value that `parent_column` has.
    pub id_index: usize,
    pub parent_column: &'static str,
}

pub(super) struct Mapping {
    /// The joins that lead to the object's row. `DBS` has the alias `d`.
    pub from: &'static str,
    /// The path and the column of each part of the object's name. The catalog is the last.
    pub name_columns: &'static [(i16, &'static str)],
    pub id_columns: &'static [&'static str],
    pub columns: &'static [Column],
    pub children: &'static [ChildTable],
    /// Top-level fields that HMS derives from the others and from the request.
    pub derived_fields: &'static [i16],
}

const fn child(
    path: Path,
    name: &'static str,
    layout: Layout,
    id_index: usize,
    parent_column: &'static str,
) -> ChildTable {
    ChildTable { path, name, layout, id_index, parent_column }
}

#[rustfmt::skip]
pub(super) static TABLE: Mapping = Mapping {
    from: r#""DBS" d JOIN "TBLS" t ON t."DB_ID" = d."DB_ID" LEFT JOIN "SDS" s ON s."SD_ID" = t."SD_ID"
             LEFT JOIN "SERDES" e ON e."SERDE_ID" = s."SERDE_ID""#,
    name_columns: &[(1, r#"t."TBL_NAME""#), (2, r#"d."NAME""#), (17, r#"d."CTLG_NAME""#)],
    id_columns: &[r#"t."TBL_ID""#, r#"s."SD_ID""#, r#"s."SERDE_ID""#, r#"s."CD_ID""#],
    columns: &[
        Column(&[1], Hive2, r#"t."TBL_NAME""#),
        Column(&[2], Hive2, r#"d."NAME""#),
        Column(&[3], Hive2, r#"t."OWNER""#),
        Column(&[4], Hive2, r#"t."CREATE_TIME""#),
        Column(&[5], Hive2, r#"t."LAST_ACCESS_TIME""#),
        Column(&[6], Hive2, r#"t."RETENTION""#),
        Column(&[10], Hive2, r#"t."VIEW_ORIGINAL_TEXT""#),
        Column(&[11], Hive2, r#"t."VIEW_EXPANDED_TEXT""#),
        Column(&[12], Hive2, r#"t."TBL_TYPE""#),
        Column(&[15], Hive2, r#"CASE WHEN t."IS_REWRITE_ENABLED" THEN 1 ELSE 0 END"#),
        Column(&[17], Hive3, r#"d."CTLG_NAME""#),
        Column(&[18], Hive3, r#"CASE COALESCE(t."OWNER_TYPE", 'USER') WHEN 'USER' THEN 1 WHEN 'ROLE' THEN 2 WHEN 'GROUP' THEN 3 ELSE 0 END"#),
        Column(&[19], Hive4, r#"t."WRITE_ID""#),
        Column(&[25], Hive4, r#"t."TBL_ID""#),
        Column(&[7, 2], Hive2, r#"s."LOCATION""#),
        Column(&[7, 3], Hive2, r#"s."INPUT_FORMAT""#),
        Column(&[7, 4], Hive2, r#"s."OUTPUT_FORMAT""#),
        Column(&[7, 5], Hive2, r#"CASE WHEN s."IS_COMPRESSED" THEN 1 ELSE 0 END"#),
        Column(&[7, 6], Hive2, r#"s."NUM_BUCKETS""#),
        Column(&[7, 12], Hive2, r#"CASE WHEN s."IS_STOREDASSUBDIRECTORIES" THEN 1 ELSE 0 END"#),
        Column(&[7, 7, 1], Hive2, r#"e."NAME""#),
        Column(&[7, 7, 2], Hive2, r#"e."SLIB""#),
        Column(&[7, 7, 4], Hive3, r#"e."DESCRIPTION""#),
        Column(&[7, 7, 5], Hive3, r#"e."SERIALIZER_CLASS""#),
        Column(&[7, 7, 6], Hive3, r#"e."DESERIALIZER_CLASS""#),
        Column(&[7, 7, 7], Hive3, r#"NULLIF(e."SERDE_TYPE", 0)"#),
    ],
    children: &[
        child(&[8], "PARTITION_KEYS", Layout::List(&["PKEY_NAME", "PKEY_TYPE", "PKEY_COMMENT"]), 0, "TBL_ID"),
        child(&[9], "TABLE_PARAMS", Layout::Map, 0, "TBL_ID"),
        child(&[7, 1], "COLUMNS_V2", Layout::List(&["COLUMN_NAME", "TYPE_NAME", "COMMENT"]), 3, "CD_ID"),
        child(&[7, 7, 3], "SERDE_PARAMS", Layout::Map, 2, "SERDE_ID"),
        child(&[7, 8], "BUCKETING_COLS", Layout::List(&["BUCKET_COL_NAME"]), 1, "SD_ID"),
        child(&[7, 9], "SORT_COLS", Layout::List(&["COLUMN_NAME", "ORDER"]), 1, "SD_ID"),
        child(&[7, 10], "SD_PARAMS", Layout::Map, 1, "SD_ID"),
        child(&[7, 11, 1], "SKEWED_COL_NAMES", Layout::List(&["SKEWED_COL_NAME"]), 1, "SD_ID"),
        child(&[7, 11, 2], "SKEWED_VALUES", Layout::Unmapped, 1, "SD_ID_OID"),
        child(&[7, 11, 3], "SKEWED_COL_VALUE_LOC_MAP", Layout::Unmapped, 1, "SD_ID"),
    ],
    // The access type and the required capabilities.
    derived_fields: &[22, 23, 24],
};

#[rustfmt::skip]
pub(super) static DATABASE: Mapping = Mapping {
    from: r#""DBS" d"#,
    name_columns: &[(1, r#"d."NAME""#), (8, r#"d."CTLG_NAME""#)],
    id_columns: &[r#"d."DB_ID""#],
    columns: &[
        Column(&[1], Hive2, r#"d."NAME""#),
        Column(&[2], Hive2, r#"d."DESC""#),
        Column(&[3], Hive2, r#"d."DB_LOCATION_URI""#),
        Column(&[6], Hive2, r#"d."OWNER_NAME""#),
        Column(&[7], Hive2, r#"CASE d."OWNER_TYPE" WHEN 'USER' THEN 1 WHEN 'ROLE' THEN 2 WHEN 'GROUP' THEN 3 END"#),
        Column(&[8], Hive3, r#"d."CTLG_NAME""#),
        Column(&[9], Hive4, r#"COALESCE(d."CREATE_TIME", 0)"#),
        Column(&[10], Hive4, r#"d."DB_MANAGED_LOCATION_URI""#),
        Column(&[11], Hive4, r#"CASE d."TYPE" WHEN 'NATIVE' THEN 1 ELSE 0 END"#),
    ],
    children: &[child(&[4], "DATABASE_PARAMS", Layout::Map, 0, "DB_ID")],
    derived_fields: &[],
};
