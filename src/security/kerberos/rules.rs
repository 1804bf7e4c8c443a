//! Hadoop's `auth_to_local` rules, which map a principal to a user name.

use std::str::FromStr;

use regex_lite::{Captures, Regex};

use crate::security::error::sanitize_message;
use crate::security::{Result, SecurityError};

/// As in Hadoop, no part can contain its closing delimiter, even if escaped.
const SYNTAX: &str = r"(?x)^ (?: DEFAULT | RULE: \[ (?<components>\d+) : (?<format>[^\]]*) \]
    (?: \( (?<filter>[^)]*) \) )?
    (?: s/ (?<from>[^/]*) / (?<to>[^/]*) / (?<all>g)? )? ) /? (?<lower>L)?";

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct NameRules {
    text: String,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
enum Rule {
    /// Maps a principal in the default realm to its first component.
    Default,
    Custom {
        components: usize,
        format: Template,
        filter: Option<Regex>,
        substitution: Option<Substitution>,
        is_lowercase: bool,
    },
}

#[derive(Clone, Debug)]
struct Substitution {
    from: Regex,
    to: Template,
    is_global: bool,
}

/// Text with placeholders such as `$1`.
#[derive(Clone, Debug)]
struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Literal(char),
    Value(usize),
}

impl Template {
    fn parse(text: &str, value_count: usize, has_escapes: bool) -> Result<Self, String> {
        let (mut parts, mut characters) = (Vec::new(), text.chars());
        while let Some(character) = characters.next() {
            parts.push(match character {
                '$' => {
                    let index = characters.next().and_then(|digit| digit.to_digit(10));
                    let index =
                        index.map(|index| index as usize).filter(|&index| index < value_count);
                    Part::Value(
                        index
                            .ok_or(format!("$ must be followed by a number below {value_count}"))?,
                    )
                }
                '\\' if has_escapes => {
                    Part::Literal(characters.next().ok_or("trailing backslash")?)
                }
                other => Part::Literal(other),
            });
        }
        Ok(Self(parts))
    }

    fn render<'a>(&self, value: impl Fn(usize) -> &'a str) -> String {
        let mut text = String::new();
        for part in &self.0 {
            match *part {
                Part::Literal(character) => text.push(character),
                Part::Value(index) => text.push_str(value(index)),
            }
        }
        text
    }
}

impl Rule {
    fn new(parts: &Captures<'_>) -> Result<Self, String> {
        let get_group = |name| parts.name(name).map(|group| group.as_str());
        let compile_regex = |pattern: &str| Regex::new(pattern).map_err(|error| error.to_string());
        let Some(components) = get_group("components") else { return Ok(Self::Default) };
        let components = usize::from(components.parse::<u8>().map_err(|error| error.to_string())?);
        let substitution = match get_group("from").map(compile_regex).transpose()? {
            Some(from) => {
                let to = Template::parse(&parts["to"], from.captures_len(), true)?;
                Some(Substitution { from, to, is_global: get_group("all").is_some() })
            }
            None => None,
        };
        Ok(Self::Custom {
            components,
            format: Template::parse(&parts["format"], components + 1, false)?,
            filter: get_group("filter")
                .map(|filter| compile_regex(&format!("^(?:{filter})$")))
                .transpose()?,
            substitution,
            is_lowercase: get_group("lower").is_some(),
        })
    }

    /// `values` are the realm and then the components.
    fn apply(&self, values: &[&str], default_realm: &str) -> Option<String> {
        let Self::Custom { components, format, filter, substitution, is_lowercase } = self else {
            return (values[0] == default_realm).then(|| values[1].to_owned());
        };
        let mut name =
            (values.len() == components + 1).then(|| format.render(|index| values[index]))?;
        if filter.as_ref().is_some_and(|filter| !filter.is_match(&name)) {
            return None;
        }
        if let Some(Substitution { from, to, is_global }) = substitution {
            let replacement = |groups: &Captures<'_>| {
                to.render(|index| groups.get(index).map_or("", |group| group.as_str()))
            };
            name = from.replacen(&name, if *is_global { 0 } else { 1 }, replacement).into_owned();
        }
        Some(if *is_lowercase { name.to_lowercase() } else { name })
    }
}

impl NameRules {
    /// Applies the first matching rule. A name without a realm or host is returned unchanged.
    pub fn get_short_name(&self, principal: &str, default_realm: &str) -> Result<String> {
        let (name, realm) = principal.split_once('@').unwrap_or((principal, ""));
        let values: Vec<_> = [realm].into_iter().chain(name.split('/')).collect();
        // Backslashes are disallowed, because the split above ignores escaped separators.
        let is_well_formed = values.len() <= 3
            && !values[1..].contains(&"")
            && !realm.contains(['/', '@'])
            && !principal.contains('\\');
        let user = match values[..] {
            _ if !is_well_formed => None,
            [_, name] if name == principal => Some(name.to_owned()),
            _ => self.rules.iter().find_map(|rule| rule.apply(&values, default_realm)),
        };
        user.filter(|user| !user.is_empty() && !user.contains(['/', '@'])).ok_or_else(|| {
            let principal = sanitize_message(principal.as_bytes());
            SecurityError::from_handshake(format!(
                "no auth_to_local rule maps {principal} to a user"
            ))
        })
    }
}

impl FromStr for NameRules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let syntax = Regex::new(SYNTAX).expect("SYNTAX is a valid regex");
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while let Some(line) = rest.lines().next() {
            let build_error = |cause| format!("the auth_to_local rule at {line:?}: {cause}");
            let parts = syntax.captures(rest).ok_or_else(|| {
                build_error("expected DEFAULT or RULE:[n:format](regex)s/from/to/".to_owned())
            })?;
            rules.push(Rule::new(&parts).map_err(build_error)?);
            rest = rest[parts[0].len()..].trim_start();
        }
        Ok(Self { text: text.to_owned(), rules })
    }
}

impl TryFrom<String> for NameRules {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Default for NameRules {
    fn default() -> Self {
        Self { text: "DEFAULT".into(), rules: vec![Rule::Default] }
    }
}

impl PartialEq for NameRules {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
