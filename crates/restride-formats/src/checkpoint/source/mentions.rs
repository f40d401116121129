//! Finds the files that a model's card, configurations and code may name.

use std::sync::LazyLock;

use fancy_regex::Regex;

use crate::checkpoint::loaders::table::MEDIA_FILES;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

/// The pictures and the like that a card links to.
pub(super) fn pictures(card: &str) -> impl Iterator<Item = String> {
    let words = card.split(|letter: char| letter.is_whitespace() || "()<>\"'=?#".contains(letter));
    let links = words.filter(|word| MEDIA_FILES.matches(word));
    links.map(|link| link.trim_start_matches("./").replace("%20", " "))
}

/// The paths that a configuration or Python code may mean, from its own folder. Most are no files.
pub(super) fn paths(text: &str) -> Vec<String> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| compiled(r#"["']([\w./-]+)["']"#));
    /// `from .package import names`, whose names may be in brackets on several lines.
    static IMPORT: LazyLock<Regex> =
        LazyLock::new(|| compiled(r"from\s+\.([\w.]*)\s+import\s+(\([^)]*\)|.*)"));

    let mut paths = Vec::new();
    for found in QUOTED.captures_iter(text).flatten() {
        let quoted = &found[1];
        paths.push(quoted.to_owned());
        // A configuration names custom code as `file.Class`.
        let class = quoted.split_once('.').filter(|(_, end)| end.starts_with(char::is_uppercase));
        paths.extend(class.map(|(file, _)| format!("{file}.py")));
    }
    for found in IMPORT.captures_iter(text).flatten() {
        let mut package = String::new();
        for part in found[1].split('.').filter(|part| !part.is_empty()) {
            package += part;
            paths.extend([format!("{package}.py"), format!("{package}/__init__.py")]);
            package += "/";
        }
        for name in found[2].split(|letter: char| !letter.is_alphanumeric() && letter != '_') {
            paths.extend([format!("{package}{name}.py"), format!("{package}{name}/__init__.py")]);
        }
    }
    paths
}
