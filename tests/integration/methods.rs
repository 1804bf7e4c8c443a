//! Compares the method table with the Thrift service definitions in Hive's jars.

use std::collections::BTreeSet;

use metafront::hms::{
    Class, Effect, Method, ObjectKind, Output, SelectorField, Subject, TableFieldIds,
};
use metafront_test_support::run_testbed_command;
use serde_json::Value;

const VERSIONS: [&str; 6] = ["2.3", "3.1", "4.0.0", "4.0", "4.1", "4.2"];

fn load_service(version: &str) -> Value {
    serde_json::from_str(&run_testbed_command(&["methods", "--hive", version])).unwrap()
}

#[test]
fn method_table_lists_exactly_the_methods_of_all_versions() {
    let jar_methods: BTreeSet<String> = VERSIONS
        .iter()
        .flat_map(|version| {
            load_service(version)["methods"]
                .as_object()
                .unwrap()
                .keys()
                .cloned()
                .collect::<Vec<_>>()
        })
        .collect();
    let table_methods: BTreeSet<String> =
        Method::all().iter().map(|method| method.name.to_owned()).collect();
    assert_eq!(table_methods.len(), Method::all().len(), "the method table has duplicate names");
    assert_eq!(
        jar_methods.symmetric_difference(&table_methods).collect::<Vec<_>>(),
        Vec::<&String>::new()
    );
}

#[test]
fn method_table_field_ids_match_the_thrift_definitions() {
    for version in VERSIONS {
        let service = load_service(version);
        for (name, definition) in service["methods"].as_object().unwrap() {
            let class = Method::from_name(name).unwrap().class;
            let checker = MethodChecker {
                service: &service,
                definition,
                label: format!("{name} in {version}"),
            };
            assert_eq!(
                definition["oneway"] == true,
                matches!(class, Class::Oneway | Class::Shutdown),
                "{}",
                checker.label
            );
            if name.starts_with("alter_table")
                || name.starts_with("alter_partition")
                || name.starts_with("rename_")
            {
                assert_eq!(
                    checker
                        .find_field("result", &[ObjectKind::Table.get_meta_exception_field()])
                        .unwrap()
                        .1,
                    "MetaException",
                    "{}",
                    checker.label
                );
            }
            match class {
                Class::Read(subject) => checker.check_read(subject),
                Class::Write(effects) => {
                    effects.iter().for_each(|&effect| checker.check_write(effect))
                }
                _ => {}
            }
        }
    }
}

struct MethodChecker<'a> {
    service: &'a Value,
    definition: &'a Value,
    label: String,
}

impl MethodChecker<'_> {
    /// Returns the lowercase name and type of the field at `path`. `root` is `args` or `result`.
    fn find_field(&self, root: &str, path: &[i16]) -> Option<(String, String)> {
        let (mut fields, mut name_and_type) = (&self.definition[root], None);
        for id in path {
            let field = fields.as_array()?.iter().find(|field| field["id"] == *id)?;
            let type_name = field["type"].as_str().unwrap();
            fields = &self.service["structs"]
                [type_name.trim_start_matches("list<").trim_end_matches('>')];
            name_and_type =
                Some((field["name"].as_str().unwrap().to_lowercase(), type_name.to_owned()));
        }
        name_and_type
    }

    #[track_caller]
    fn assert_argument(&self, path: &[i16], name_substrings: &[&str], type_names: &[&str]) {
        assert!(self.find_field("args", path).is_some(), "{}: no field at {path:?}", self.label);
        self.assert_optional_argument(path, name_substrings, type_names);
    }

    /// Passes if the field is absent, since some fields exist only in later versions.
    #[track_caller]
    fn assert_optional_argument(
        &self,
        path: &[i16],
        name_substrings: &[&str],
        type_names: &[&str],
    ) {
        let Some((name, type_name)) = self.find_field("args", path) else { return };
        let is_match = name_substrings.iter().any(|substring| name.contains(substring))
            && type_names.contains(&type_name.as_str());
        assert!(
            is_match,
            "{}: {path:?} is {name}: {type_name}, expected {name_substrings:?}: {type_names:?}",
            self.label
        );
    }

    fn assert_result_type(&self, path: &[i16], type_names: &[&str]) {
        let (_, type_name) = self.find_field("result", &[&[0], path].concat()).unwrap();
        assert!(
            type_names.contains(&type_name.as_str()),
            "{} returns {type_name} at {path:?}",
            self.label
        );
    }

    fn check_database(&self, path: &[i16]) {
        self.assert_argument(path, &["db", "database", "name"], &["string"]);
    }

    fn check_table(&self, ids: TableFieldIds) {
        self.assert_argument(
            &build_field_path(ids, &[ids.database]),
            &["db", "database"],
            &["string"],
        );
        let is_drop_table = self.label.starts_with("drop_table");
        self.assert_argument(
            &build_field_path(ids, &[ids.table]),
            if is_drop_table { &["name"] } else { &["tbl", "table"] },
            &["string"],
        );
        let (name, _) = self.find_field("args", &build_field_path(ids, &[ids.table])).unwrap();
        assert!(!name.contains("db"), "{}: {name} is not a table name field", self.label);
        if let Some(id) = ids.catalog {
            self.assert_optional_argument(&build_field_path(ids, &[id]), &["cat"], &["string"]);
        }
    }

    fn check_read(&self, subject: Subject) {
        let ids = match subject {
            Subject::Databases | Subject::AllTables | Subject::Functions => return,
            Subject::Database(path) | Subject::TableNames(path) => {
                return self.check_database(path);
            }
            Subject::Tables { database, tables, .. } => {
                self.assert_result_type(tables, &["list<Table>"]);
                return self.check_database(database);
            }
            Subject::Table(ids, path) => {
                self.assert_result_type(path, &["Table"]);
                ids
            }
            Subject::Statistics(ids)
            | Subject::Constraints(ids)
            | Subject::Relations(ids)
            | Subject::Partitions(ids, _) => ids,
        };
        self.check_table(ids);
        for id in 1..20 {
            let is_write_ids = self
                .find_field("args", &build_field_path(ids, &[id]))
                .is_some_and(|(name, _)| name.contains("writeid"));
            assert!(
                !is_write_ids || ids.write_ids == Some(id),
                "{}: field {id} holds write ids, but is not declared in the method table",
                self.label
            );
        }
        let Subject::Partitions(_, Some(signature)) = subject else { return };
        match signature.selector_field {
            SelectorField::All => {}
            SelectorField::Filter(id) => {
                self.assert_argument(&build_field_path(ids, &[id]), &["filter"], &["string"])
            }
            SelectorField::Spec(id) | SelectorField::Values(id) => {
                self.assert_argument(&build_field_path(ids, &[id]), &["val"], &["list<string>"])
            }
            SelectorField::Names(id) => {
                self.assert_argument(&build_field_path(ids, &[id]), &["names"], &["list<string>"])
            }
            SelectorField::Name(id) => {
                self.assert_argument(&build_field_path(ids, &[id]), &["part_name"], &["string"])
            }
        }
        if let Some(id) = signature.max {
            self.assert_argument(
                &build_field_path(ids, &[id]),
                &["max"],
                &[if signature.output == Output::Specs { "i32" } else { "i16" }],
            );
        }
        if let Some(id) = signature.skip_columns {
            self.assert_argument(&build_field_path(ids, &[id]), &["skipcolumn"], &["bool"]);
            self.assert_argument(&build_field_path(ids, &[id + 1]), &["include"], &["string"]);
            self.assert_argument(&build_field_path(ids, &[id + 2]), &["exclude"], &["string"]);
        }
        let return_type = match signature.output {
            Output::Partitions => "list<Partition>",
            Output::Partition => "Partition",
            Output::Names => "list<string>",
            Output::Count => "i32",
            Output::Specs => "list<PartitionSpec>",
        };
        self.assert_result_type(if signature.is_wrapped { &[1] } else { &[] }, &[return_type]);
    }

    fn check_write(&self, effect: Effect) {
        match effect {
            Effect::Everything
            | Effect::EverythingIf(_)
            | Effect::Functions
            | Effect::Privileges => {}
            Effect::Database(path) | Effect::WholeDatabase(path) => self.check_database(path),
            Effect::Table(ids) | Effect::WholeTable(ids) => self.check_table(ids),
            Effect::AlterTable { ids, table, cascade, context } => {
                self.check_table(ids);
                self.assert_argument(
                    &build_field_path(ids, &[table]),
                    &["tbl", "table"],
                    &["Table"],
                );
                cascade.inspect(|&id| {
                    self.assert_argument(&build_field_path(ids, &[id]), &["cascade"], &["bool"])
                });
                context.inspect(|&id| {
                    self.assert_argument(
                        &build_field_path(ids, &[id]),
                        &["context"],
                        &["EnvironmentContext"],
                    )
                });
            }
            Effect::Partitions { ids, values, names, .. } => {
                self.check_table(ids);
                values.iter().for_each(|path| {
                    self.assert_argument(&build_field_path(ids, path), &["val"], &["list<string>"])
                });
                names.iter().for_each(|path| {
                    self.assert_argument(
                        &build_field_path(ids, path),
                        &["name"],
                        &["string", "list<string>"],
                    )
                });
            }
        }
    }
}

fn build_field_path(ids: TableFieldIds, path: &[i16]) -> Vec<i16> {
    [ids.struct_path, path].concat()
}
