//! Builds arguments for any method from its Thrift signature.

use metafront::thrift::Value as ThriftValue;
use serde_json::Value;

pub const DATABASE: &str = "sweep";
pub const SOURCE_TABLE: &str = "source";
/// Its columns differ from those of `SOURCE_TABLE`.
pub const TARGET_TABLE: &str = "target";
/// Deeper structs are all optional or recursive.
const MAX_DEPTH: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// Every argument is null.
    NoArguments,
    MissingDatabase,
    MissingTable,
    /// The table exists, and every other string is malformed.
    InvalidValues,
    /// The table, the partition and the column exist, so many methods succeed.
    ExistingObjects,
    /// PostgreSQL rejects every string, which fails the methods that accept anything else.
    NulCharacters,
}

impl Variant {
    pub const ALL: [Self; 6] = [
        Self::NoArguments,
        Self::MissingDatabase,
        Self::MissingTable,
        Self::InvalidValues,
        Self::ExistingObjects,
        Self::NulCharacters,
    ];
}

pub struct ArgumentBuilder<'a> {
    /// The output of `testbed methods`.
    pub service: &'a Value,
    pub method: &'a str,
    pub variant: Variant,
}

impl ArgumentBuilder<'_> {
    pub fn build_arguments(&self) -> ThriftValue {
        match self.variant {
            Variant::NoArguments => ThriftValue::Struct([].into()),
            _ => self.build_struct(self.method, &self.service["methods"][self.method]["args"], 0),
        }
    }

    fn build_struct(&self, owner: &str, fields: &Value, depth: usize) -> ThriftValue {
        const UNIONS: [&str; 2] = ["ColumnStatisticsData", "RequestPartsSpec"];
        let field_count = if UNIONS.contains(&owner) { 1 } else { usize::MAX };
        let fields = fields.as_array().unwrap().iter().take(field_count).filter_map(|field| {
            let name = field["name"].as_str().unwrap().to_lowercase().replace('_', "");
            let value = self.build_value(owner, &name, field["type"].as_str().unwrap(), depth)?;
            Some((field["id"].as_i64().unwrap() as i16, value))
        });
        ThriftValue::Struct(fields.collect())
    }

    fn build_value(
        &self,
        owner: &str,
        name: &str,
        type_name: &str,
        depth: usize,
    ) -> Option<ThriftValue> {
        let build_element = |type_name: &str| self.build_value(owner, name, type_name, depth);
        let strip_container = |prefix| type_name.strip_prefix(prefix)?.strip_suffix('>');
        // HMS rejects these before it reaches the code under test.
        if ["validwriteid", "skewed", "creationmetadata"]
            .iter()
            .any(|substring| name.contains(substring))
        {
            return None;
        }
        Some(match type_name {
            "bool" => false.into(),
            "byte" | "i8" => ThriftValue::Byte(1),
            "i16" => ThriftValue::I16(1),
            "i32" => ThriftValue::I32(1),
            "i64" => ThriftValue::I64(1),
            "double" => ThriftValue::Double(0),
            "string" | "binary" => self.choose_string(owner, name).into(),
            "map<string,string>" => ThriftValue::map([("k", self.choose_string(owner, "value"))]),
            _ if type_name.starts_with("map<") => ThriftValue::Map([].into()),
            _ if let Some(type_name) = strip_container("list<") => {
                ThriftValue::List(vec![build_element(type_name)?])
            }
            _ if let Some(type_name) = strip_container("set<") => {
                ThriftValue::Set(vec![build_element(type_name)?])
            }
            _ if depth == MAX_DEPTH => return None,
            _ => self.build_struct(type_name, &self.service["structs"][type_name], depth + 1),
        })
    }

    fn choose_string(&self, owner: &str, name: &str) -> &'static str {
        let name_contains =
            |substrings: &[&str]| substrings.iter().any(|substring| name.contains(substring));
        let is_name_of = |substring| name == "name" && owner.to_lowercase().contains(substring);
        let is_database = name_contains(&["db", "database"]) || is_name_of("database");
        let is_table = name_contains(&["tbl", "tablename"]) || is_name_of("table");
        match self.variant {
            _ if name_contains(&["catname", "catalog"]) => "hive",
            // HMS then chooses a directory in the testbed's warehouse.
            _ if name_contains(&["location", "path", "uri", "url"]) => "",
            Variant::NulCharacters => "nul\0",
            Variant::MissingDatabase if is_database => "missing_database",
            _ if is_database => DATABASE,
            Variant::MissingDatabase | Variant::MissingTable if is_table => "missing_table",
            _ if is_table && name.starts_with("dest") => TARGET_TABLE,
            _ if is_table => SOURCE_TABLE,
            Variant::InvalidValues => "invalid)(",
            _ if name_contains(&["partname", "partitionname"]) || name == "names" => "k=1",
            _ if name_contains(&["val"]) => "1",
            _ if name_contains(&["filter"]) => "k = \"1\"",
            _ if name_contains(&["coltype"]) || name == "type" => "boolean",
            _ if name_contains(&["engine"]) => "hive",
            _ => "id",
        }
    }
}
