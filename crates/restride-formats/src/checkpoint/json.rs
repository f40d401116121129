//! JSON as Python writes it, with `Infinity` and `NaN` among the numbers.

use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use restride::{Error, Result};
use serde_json::{Map, Value};

use crate::file::invalid;

pub(super) type Object = Map<String, Value>;

/// What Python's `json` module takes, and no more, since the loaders read the same text.
const AS_PYTHON: ParseOptions = ParseOptions {
    allow_non_finite_numbers: true,
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_extended_string_escapes: false,
};

/// A file that holds one JSON object.
pub(crate) struct Document {
    text: String,
    /// A number that is not finite is a string here.
    pub(super) object: Object,
}

impl Document {
    pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let refuse = |cause: &dyn std::fmt::Display| {
            invalid(path, format!("is no JSON object: {cause}"), "mend it, or download it again")
        };
        let text = str::from_utf8(bytes).map_err(|error| refuse(&error))?;
        // Editors on Windows add this mark, which Python would refuse in our output.
        let text = text.trim_start_matches('\u{feff}');
        let root = CstRootNode::parse(text, &AS_PYTHON).map_err(|error| refuse(&error))?;
        match root.to_serde_value() {
            Some(Value::Object(object)) => Ok(Self { text: text.to_owned(), object }),
            _ => Err(refuse(&"it does not start with {")),
        }
    }

    /// The file with `new` as its object. What did not change keeps its place and its spelling.
    pub(super) fn rewritten(&self, new: &Object) -> Result<String> {
        let root = CstRootNode::parse(&self.text, &AS_PYTHON)
            .map_err(|error| Error::internal("a JSON file that was read before", error))?;
        update(&root.object_value_or_set(), &self.object, new);
        Ok(root.to_string())
    }
}

/// Changes the text of the object `old` so that it says `new`.
fn update(text: &CstObject, old: &Object, new: &Object) {
    for property in text.properties() {
        let key = property.decoded_name().unwrap_or_default();
        match (old.get(&key), new.get(&key), property.object_value()) {
            (old, new, _) if old == new => {}
            (_, None, _) => property.remove(),
            (Some(Value::Object(old)), Some(Value::Object(new)), Some(inner)) => {
                update(&inner, old, new);
            }
            (_, Some(new), _) => property.set_value(as_input(new)),
        }
    }
    for (key, value) in new.iter().filter(|(key, _)| !old.contains_key(*key)) {
        text.append(key, as_input(value));
    }
}

fn as_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(as_input).collect()),
        Value::Object(object) => CstInputValue::Object(
            object.iter().map(|(key, value)| (key.clone(), as_input(value))).collect(),
        ),
    }
}

/// An object and every object under its keys, at any depth.
pub(super) fn objects(root: &Object) -> Vec<&Object> {
    let children = root.values().filter_map(Value::as_object).flat_map(objects);
    [root].into_iter().chain(children).collect()
}

/// Calls `change` on an object, and then on every object that is left under its keys.
pub(super) fn change_objects(root: &mut Object, change: &impl Fn(&mut Object)) {
    change(root);
    for child in root.values_mut().filter_map(Value::as_object_mut) {
        change_objects(child, change);
    }
}

#[test]
fn a_rewritten_file_keeps_the_order_and_the_numbers_of_what_did_not_change() {
    let text =
        "\u{feff}{\"z\": [NaN, -Infinity, 1e-05], \"y\": {\"old\": 1, \"x\": \"\\u0000NaN\"}}";
    let document = Document::parse(Path::new("config.json"), text.as_bytes()).unwrap();
    let mut new = document.object.clone();
    new["y"]["old"] = 2.into();
    let expected = text.trim_start_matches('\u{feff}').replace("\"old\": 1", "\"old\": 2");
    assert_eq!(document.rewritten(&new).unwrap(), expected);
}
