//! JSON as Python writes it, with `Infinity` and `NaN` among the numbers.

use std::path::Path;

use restride::Result;
use serde_json::{Map, Value};

use crate::file::invalid;

pub(super) type Object = Map<String, Value>;

/// Starts a string that stands for one of [`WORDS`].
const MARK: &str = "\\u0000number ";
const WORDS: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Object> {
    let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let (mut text, mut is_quoted) = (Vec::with_capacity(rest.len()), false);
    while let Some(&byte) = rest.first() {
        let word = WORDS.iter().find(|word| !is_quoted && rest.starts_with(word.as_bytes()));
        let length = word.map_or(1 + usize::from(byte == b'\\'), |word| word.len());
        let (taken, after) = rest.split_at(length.min(rest.len()));
        match word {
            Some(word) => text.extend(format!("\"{MARK}{word}\"").bytes()),
            None => text.extend(taken),
        }
        is_quoted ^= byte == b'"';
        rest = after;
    }
    serde_json::from_slice(&text).map_err(|error| {
        invalid(path, format!("is no JSON object: {error}"), "mend it, or download it again")
    })
}

pub(super) fn print(value: &Value) -> String {
    let unmark = |text: String, word: &&str| text.replace(&format!("\"{MARK}{word}\""), word);
    WORDS.iter().fold(format!("{value:#}\n"), unmark)
}
