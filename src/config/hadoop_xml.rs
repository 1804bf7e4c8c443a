//! Hadoop's XML configuration files, with includes, final values and `${variables}`.

use std::collections::HashMap;
use std::path::Path;

use roxmltree::{Document, Node, ParsingOptions};

use super::error::ConfigError;
use super::file::read_text;

/// Hadoop's limit on variable substitutions in one value.
const MAX_SUBSTITUTIONS: usize = 20;
/// Bounds the recursion if files include each other.
const MAX_INCLUDES: usize = 20;

#[derive(Default)]
pub(super) struct Properties {
    values: HashMap<String, Property>,
    include_count: usize,
}

struct Property {
    value: String,
    is_final: bool,
}

impl Properties {
    /// Later values replace earlier ones.
    pub fn add_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let build_error = |message: String| ConfigError::Parse(path.into(), message);
        let text = read_text(path)?;
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(text.trim(), options)
            .map_err(|error| build_error(format!("the file is not well-formed XML: {error}")))?;
        let root = document.root_element();
        if !["configuration", "property"].contains(&root.tag_name().name()) {
            return Err(build_error("the root element is not <configuration>".into()));
        }
        let mut unused_fallbacks = Vec::new();
        for element in root.descendants() {
            if element.ancestors().any(|ancestor| unused_fallbacks.contains(&ancestor)) {
                continue;
            }
            match element.tag_name().name() {
                "property" => self.add_property(element),
                "include" => {
                    self.include_count += 1;
                    if self.include_count > MAX_INCLUDES {
                        return Err(build_error(format!(
                            "more than {MAX_INCLUDES} includes: check for an include cycle"
                        )));
                    }
                    let href = element.attribute("href").unwrap_or_default();
                    let included = path.with_file_name("").join(href.trim_start_matches("file:"));
                    if included.exists() || find_child(element, "fallback").is_none() {
                        self.add_file(&included)?;
                        unused_fallbacks.extend(find_child(element, "fallback"));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_property(&mut self, property: Node<'_, '_>) {
        let get_field = |name| {
            let join_text = |node: Node<'_, '_>| {
                node.children()
                    .filter(Node::is_text)
                    .filter_map(|node| node.text())
                    .collect::<String>()
            };
            let text = find_child(property, name)
                .map(join_text)
                .or(property.attribute(name).map(Into::into));
            text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let (Some(name), Some(value)) = (get_field("name"), get_field("value")) else { return };
        if !self.values.get(&name).is_some_and(|existing| existing.is_final) {
            let is_final = get_field("final").as_deref() == Some("true");
            self.values.insert(name, Property { value, is_final });
        }
    }

    pub fn get(&self, name: &str) -> Result<Option<String>, String> {
        let Some(mut value) = self.values.get(name).map(|property| property.value.clone()) else {
            return Ok(None);
        };
        for _ in 0..MAX_SUBSTITUTIONS {
            let parts = value
                .split_once("${")
                .and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
            let Some((before, (variable, after))) = parts else { return Ok(Some(value)) };
            let Some(replacement) = self.resolve_variable(variable) else {
                // The message omits the variable's name, which may be part of a password.
                return Err(format!("{name} contains a ${{variable}} that has no value"));
            };
            value = format!("{before}{replacement}{after}");
        }
        Err(format!(
            "{name} needs more than {MAX_SUBSTITUTIONS} ${{variable}} substitutions: \
             check for a circular reference"
        ))
    }

    fn resolve_variable(&self, name: &str) -> Option<String> {
        let Some(name) = name.strip_prefix("env.").or(name.strip_prefix("env:")) else {
            return self.values.get(name).map(|property| property.value.clone());
        };
        let (name, default) =
            name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default)));
        std::env::var(name).ok().filter(|value| !value.is_empty()).or(default.map(Into::into))
    }
}

fn find_child<'a, 'input>(parent: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    parent.children().find(|child| child.tag_name().name() == name)
}
