//! benchdnn's syntax for reorder and concat: options with lists, problems and batch files.

mod attributes;
mod case;
mod quantize;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use restride::{Error, ErrorKind, Result};

pub use self::attributes::{parse_attributes, parse_part_scales};
pub use self::case::Case;

/// Deeper than this, a batch file can only be including itself.
const MOST_NESTED_FILES: usize = 32;
const MOST_CASES: usize = 1 << 21;

/// The options that take a list, outermost first, and the drivers that have them.
const LISTS: [(&str, Option<Driver>); 15] = [
    ("sdt", None),
    ("ddt", None),
    ("stag", None),
    ("dtag", None),
    ("axis", Some(Driver::Concat)),
    ("strides", Some(Driver::Reorder)),
    ("offsets", None),
    ("oflag", Some(Driver::Reorder)),
    ("cross-engine", Some(Driver::Reorder)),
    ("attr-scales", None),
    ("attr-zero-points", Some(Driver::Reorder)),
    ("attr-post-ops", Some(Driver::Reorder)),
    ("attr-rounding-mode", Some(Driver::Reorder)),
    ("runtime-dim-mask", Some(Driver::Reorder)),
    ("quantize", Some(Driver::Reorder)),
];
/// The options whose commas do not multiply the cases.
const FILTERS: [&str; 2] = ["impl", "skip-impl"];
/// benchdnn's global options, which the caller decides here.
const IGNORED: [&str; 2] = ["allow-enum-tags-only", "mode"];

/// The primitive that cases are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// `--reorder`.
    Reorder,
    /// `--concat`.
    Concat,
}

fn invalid(argument: impl Display, problem: impl Display, fix: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, argument, problem, fix)
}

fn number<T: std::str::FromStr>(argument: &str, text: &str) -> Result<T> {
    text.parse().map_err(|_| {
        let fix = format!("give one that fits an {}", std::any::type_name::<T>());
        invalid(argument, format!("{text:?} is not a valid number"), fix)
    })
}

/// Reads dims such as `2x16x3x4`.
pub fn parse_dims(text: &str) -> Result<Vec<usize>> {
    let dims = text.split('x').map(str::parse).collect::<Result<_, _>>();
    dims.map_err(|_| {
        invalid("dims", format!("{text:?} is malformed"), "write sizes joined by x, as in 2x16x3x4")
    })
}

/// The cases that a command line's options and problems stand for, with `--batch` followed. An
/// option's value comes after `=`, or as the next word.
pub fn parse(driver: Driver, words: &[String]) -> Result<Vec<Case>> {
    let mut parser = Parser {
        driver,
        options: BTreeMap::new(),
        lasting: BTreeMap::new(),
        folders: Vec::new(),
        cases: Vec::new(),
    };
    parser.words(words, 0)?;
    Ok(parser.cases)
}

struct Parser {
    driver: Driver,
    options: BTreeMap<&'static str, String>,
    /// The command line's own filters, which outlast a `--reset`.
    lasting: BTreeMap<&'static str, String>,
    /// Where the batch files so far were.
    folders: Vec<PathBuf>,
    cases: Vec<Case>,
}

impl Parser {
    fn words(&mut self, words: &[String], depth: usize) -> Result<()> {
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let Some(option) = word.strip_prefix("--") else {
                self.problem(word)?;
                continue;
            };
            if option == "reset" {
                self.options.clone_from(&self.lasting);
                continue;
            }
            let (name, value) =
                option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
            let lists =
                LISTS.iter().filter(|list| list.1.is_none_or(|driver| driver == self.driver));
            let known: Vec<&str> =
                lists.map(|list| list.0).chain(FILTERS).chain(IGNORED).chain(["batch"]).collect();
            let Some(&name) = known.iter().find(|&&known| known == name) else {
                return Err(invalid(
                    "option",
                    format!("--{name} is unknown here"),
                    format!("use --reset, --{}", known.join(", --")),
                ));
            };
            let value = value.or_else(|| words.next().map(String::as_str));
            let value = value
                .ok_or_else(|| invalid(word, "has no value", format!("write {word}=VALUE")))?;
            if depth == 0 && FILTERS.contains(&name) {
                self.lasting.insert(name, value.to_owned());
            }
            match name {
                "batch" => self.batch(Path::new(value), depth)?,
                _ => drop(self.options.insert(name, value.to_owned())),
            }
        }
        Ok(())
    }

    fn batch(&mut self, name: &Path, depth: usize) -> Result<()> {
        if depth >= MOST_NESTED_FILES {
            return Err(invalid(
                "--batch",
                format!("{} includes itself", name.display()),
                "break the cycle",
            ));
        }
        let nearby = self.folders.iter().rev().map(|folder| folder.join(name));
        let path = [name.to_owned()]
            .into_iter()
            .chain(nearby)
            .find(|path| path.is_file())
            .unwrap_or(name.to_owned());
        let text = std::fs::read_to_string(&path).map_err(|error| {
            invalid(
                "--batch",
                format!("{} cannot be read: {error}", path.display()),
                "name a text file of cases",
            )
        })?;
        self.folders.extend(path.parent().map(Path::to_owned));
        self.words(&tokens(&text), depth + 1)
    }

    fn problem(&mut self, text: &str) -> Result<()> {
        let mut case = Case::new(self.driver, text)?;
        for name in FILTERS {
            case.set(name, self.options.get(name).map_or("", String::as_str));
        }
        let mut cases = vec![case];
        for (name, list) in
            LISTS.iter().filter_map(|&(name, _)| Some((name, self.options.get(name)?)))
        {
            if self.cases.len() + cases.len() * list.split(',').count() > MOST_CASES {
                return Err(invalid(
                    format!("--{name}"),
                    format!("makes over {MOST_CASES} cases"),
                    "shorten the lists",
                ));
            }
            let with = |case: &Case, value| {
                let mut case = case.clone();
                case.set(name, value);
                case
            };
            cases = cases
                .iter()
                .flat_map(|case| list.split(',').map(move |value| with(case, value)))
                .collect();
        }
        self.cases.extend(cases);
        Ok(())
    }
}

/// The words of a batch file, without comments and with `\` gluing words together.
fn tokens(text: &str) -> Vec<String> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    let words =
        lines.flat_map(|line| line.split_whitespace().take_while(|word| !word.starts_with('#')));
    let (mut tokens, mut glue): (Vec<String>, bool) = (Vec::new(), false);
    for word in words {
        let bare = word.trim_end_matches('\\');
        match tokens.last_mut() {
            Some(last) if glue || bare.is_empty() => last.push_str(bare),
            _ => tokens.push(bare.to_owned()),
        }
        glue = bare != word;
    }
    tokens
}
