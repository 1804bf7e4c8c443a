//! Removes secrets from recordings. Methods, settings and parameters use allow-lists, since no
//! deny-list of secret names could be complete.

use std::sync::LazyLock;

use metafront::hms::{Class, Method};
use metafront::thrift::{Message, Value};
use regex::bytes::{Regex, RegexBuilder};
use wildmatch::WildMatch;

const MASK_BYTE: u8 = b'x';

/// Every setting that `setMetaConf` accepts in any version, without the prefix.
const ALLOWED_SETTINGS: [&str; 8] = [
    "try.direct.sql",
    "try.direct.sql.ddl",
    "client.capability.check",
    "client.socket.timeout",
    "partition.name.whitelist.pattern",
    "disallow.incompatible.col.type.changes",
    "partition.order.expr",
    "expression.proxy",
];

/// Parameters that affect the behaviour of HMS or its clients.
const ALLOWED_PARAMETERS: &str = "EXTERNAL CASCADE DO_NOT_UPDATE_STATS STATS_GENERATED COLUMN_STATS_ACCURATE
    alterTableOpType ifPurge auto.purge external.table.purge TRANSLATED_TO_EXTERNAL numFiles numRows
    numPartitions numFilesErasureCoded totalSize rawDataSize transient_lastDdlTime last_modified_time
    transactional transactional_properties bucketing_version serialization.format field.delim
    line.delim path table_type metadata_location previous_metadata_location storage_handler
    spark.sql.create.version spark.sql.partitionProvider spark.sql.sources.provider
    spark.sql.sources.schema* spark.sql.statistics.* metafront.load.*";

const SECRET_WORDS: &str =
    "passw|pwd|secret|token|credential|signature|(access|account|api|private).?key";

fn compile_pattern(text: &str) -> Regex {
    RegexBuilder::new(text).unicode(false).build().expect("a valid pattern")
}

static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(&format!("(?i){SECRET_WORDS}")));

/// In each pattern, group 1 is a secret inside a longer string, as in `password=...` or
/// `//user:...@host`.
static INLINE_SECRETS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    let value = r#"("[^"]*"|'[^']*'|[^\s&;"']+)"#;
    let words = SECRET_WORDS.replace('(', "(?:");
    [
        compile_pattern(&format!(r"(?i)(?:{words}|\bsig\b)[\w.-]*\s*=\s*{value}")),
        compile_pattern(&format!(r#"(?i)(?:{words})[\w.-]*"\s*:\s*("[^"]*")"#)),
        compile_pattern(r"//([^/:@\s]*:(?:\d*[^\d/@\s][^@\s]*|\d*))@"),
        compile_pattern(r"(?i)(?:\bs3[an]?://[^/:@\s]+:|:thin:)([^@\s]+)@"),
        compile_pattern(r"(?i)\bhttps?://([^/@\s]+)@"),
    ]
});

/// Returns the arguments to store and whether any value was masked, or `None` if the call must not
/// be recorded.
pub fn redact_call(call: &Message) -> Option<(Value, bool)> {
    let name = call.name();
    let contains_secrets =
        ["token", "master_key", "dataconnector"].iter().any(|word| name.contains(word));
    let get_first_argument = || call.body().field(1)?.as_str();
    let is_recorded = match Method::from_name(name)?.class {
        Class::Read(_)
        | Class::Write(_)
        | Class::UncachedRead
        | Class::LogRead
        | Class::SetUser => !contains_secrets,
        Class::SetConf => {
            let key =
                get_first_argument()?.trim_start_matches("hive.").strip_prefix("metastore.")?;
            ALLOWED_SETTINGS.contains(&key)
        }
        // Tokens, keys, locks and transactions, none of which could be replayed.
        Class::Passthrough | Class::Oneway | Class::Shutdown => false,
    };
    let mut arguments = Value::decode(is_recorded.then(|| call.body())?)?;
    let mut masked = mask_secrets(&mut arguments);
    if name == "get_config_value" && arguments.get_path(&[2]).and_then(Value::as_str) > Some("") {
        // The caller's default value could be a secret.
        arguments.set_path(&[2], "");
        masked = true;
    }
    Some((arguments, masked))
}

fn mask_secrets(value: &mut Value) -> bool {
    let mut masked = false;
    match value {
        Value::Bytes(bytes) => {
            for pattern in INLINE_SECRETS.iter() {
                let ranges = pattern
                    .captures_iter(bytes)
                    .filter_map(|captures| Some(captures.get(1)?.range()));
                for range in ranges.collect::<Vec<_>>() {
                    // Quotes are preserved, so that a filter still parses.
                    let secret = bytes[range].iter_mut().filter(|byte| !b"\"'".contains(byte));
                    secret.for_each(|byte| *byte = MASK_BYTE);
                    masked = true;
                }
            }
        }
        Value::Struct(fields) => {
            fields.values_mut().for_each(|field| masked |= mask_secrets(field))
        }
        Value::List(items) | Value::Set(items) => {
            items.iter_mut().for_each(|item| masked |= mask_secrets(item))
        }
        Value::Map(entries) => {
            for (mut key, mut value) in std::mem::take(entries) {
                match &mut value {
                    Value::Bytes(text)
                        if !text.is_empty() && !key.as_str().is_some_and(is_allowed_parameter) =>
                    {
                        // Rounding up preserves the approximate size and hides the exact length.
                        *text = vec![MASK_BYTE; text.len().next_multiple_of(16)];
                        masked = true;
                    }
                    value => masked |= mask_secrets(value),
                }
                masked |= mask_secrets(&mut key);
                entries.insert(key, value);
            }
        }
        _ => {}
    }
    masked
}

fn is_allowed_parameter(key: &str) -> bool {
    static PATTERNS: LazyLock<Vec<WildMatch>> =
        LazyLock::new(|| ALLOWED_PARAMETERS.split_whitespace().map(WildMatch::new).collect());
    PATTERNS.iter().any(|pattern| pattern.matches(key)) && !SECRET_NAME.is_match(key.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask_text(text: &str) -> String {
        let mut value = Value::from(text);
        assert_eq!(mask_secrets(&mut value), value.as_str() != Some(text));
        value.as_str().unwrap().into()
    }

    #[test]
    fn masks_only_the_secrets_in_a_string() {
        assert_eq!(mask_text("s3a://AKIA:ab/c@bucket/t"), "s3a://xxxxxxxxx@bucket/t");
        assert_eq!(mask_text("mysql://root:1234@db"), "mysql://xxxxxxxxx@db");
        assert_eq!(
            mask_text("jdbc:h2://h?user=a&Password=p4ss&x=1"),
            "jdbc:h2://h?user=a&Password=xxxx&x=1"
        );
        assert_eq!(mask_text("https://h/t?sv=1&sig=abc"), "https://h/t?sv=1&sig=xxx");
        assert_eq!(mask_text("params__api_key = \"a b\""), "params__api_key = \"xxx\"");
        for secret in [
            "password=ab,SECRET",
            "s3a://AKIA:12/SECRET@b",
            r#"{"password": "SECRET"}"#,
            "jdbc:oracle:thin:scott/SECRET@db",
            "https://SECRET@git/x",
        ] {
            assert!(!mask_text(secret).contains("SECRET"), "{secret}");
        }
        for plain in [
            "s3a://bucket/user=a@b/t",
            "hdfs://nn:8020/user/a@b/t",
            "abfss://box@account.dfs.core.windows.net/t",
            "struct<password:string>",
            "event_date >= \"2023-01-01\" and design = \"a\"",
        ] {
            assert_eq!(mask_text(plain), plain);
        }
    }
}
