//! benchdnn's syntax for reorder and concat: options with lists, problems and batch files.

mod attributes;
mod batch;
mod case;
mod dims;
mod eltwise;
mod lookups;
mod quantize;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;

use restride::{Error, ErrorKind, Result};

pub use self::attributes::{parse_attributes, parse_part_scales};
use self::batch::Batches;
pub use self::case::Case;
pub use self::dims::parse_dims;

/// All of oneDNN's lists together have 22,000 cases.
const MOST_CASES: usize = 1 << 18;
const MOST_BYTES: usize = 64 << 20;

/// The options that take a list, outermost first, and the drivers that have them.
const LISTS: [(&str, Option<Driver>); 21] = [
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
    ("scaling", Some(Driver::Reorder)),
    ("src-index", None),
    ("dst-index", None),
    ("count", None),
    ("varying-dim", None),
    ("items", None),
];
/// The options whose commas do not multiply the cases.
const FILTERS: [&str; 2] = ["impl", "skip-impl"];
/// benchdnn's global options, which the caller decides here.
const IGNORED: [&str; 2] = ["allow-enum-tags-only", "mode"];

/// The primitive that cases are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// The cases that a command line's options and problems stand for, with `--batch` followed. An
/// option's value comes after `=`, or as the next word.
pub fn parse(driver: Driver, words: &[impl AsRef<str>]) -> Result<Vec<Case>> {
    let (options, lasting, batches, cases) = Default::default();
    let mut parser = Parser { driver, options, lasting, batches, cases, bytes: 0 };
    parser.words(words)?;
    Ok(parser.cases)
}

struct Parser {
    driver: Driver,
    options: BTreeMap<&'static str, Rc<str>>,
    /// The command line's own filters, which outlast a `--reset`.
    lasting: BTreeMap<&'static str, Rc<str>>,
    batches: Batches,
    cases: Vec<Case>,
    /// About how much text the cases hold.
    bytes: usize,
}

impl Parser {
    fn words(&mut self, words: &[impl AsRef<str>]) -> Result<()> {
        let lists = LISTS.iter().filter(|list| list.1.is_none_or(|driver| driver == self.driver));
        let known: Vec<&str> = lists
            .map(|list| list.0)
            .chain(FILTERS)
            .chain(IGNORED)
            .chain(["batch", "reset"])
            .collect();
        let mut words = words.iter().map(AsRef::as_ref);
        while let Some(word) = words.next() {
            let Some(option) = word.strip_prefix("--") else {
                self.problem(word)?;
                continue;
            };
            let (name, value) =
                option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
            let Some(&name) = known.iter().find(|&&known| known == name) else {
                let known: Vec<String> = known.iter().map(|known| format!("--{known}")).collect();
                let known: Vec<&str> = known.iter().map(String::as_str).collect();
                return Err(Error::unknown("option", &format!("--{name}"), &known));
            };
            if name == "reset" {
                self.options.clone_from(&self.lasting);
                continue;
            }
            let value = value.or_else(|| words.next());
            let value = value
                .ok_or_else(|| invalid(word, "has no value", format!("write {word}=VALUE")))?;
            if !self.batches.is_inside() && FILTERS.contains(&name) {
                self.lasting.insert(name, value.into());
            }
            if name == "batch" {
                let words = self.batches.enter(Path::new(value))?;
                self.words(&words)?;
                self.batches.leave();
            } else {
                self.options.insert(name, value.into());
            }
        }
        Ok(())
    }

    fn problem(&mut self, text: &str) -> Result<()> {
        let mut case = Case::new(self.driver, text)?;
        let lists = LISTS.iter().filter_map(|&(name, _)| Some((name, &**self.options.get(name)?)));
        let count = lists.clone().fold(1usize, |n, x| n.saturating_mul(x.1.split(',').count()));
        let filters = FILTERS.map(|name| (name, self.options.get(name).map_or("", |x| x)));
        let shares = lists.clone().map(|x| x.1.len().div_ceil(x.1.split(',').count()));
        let each = text.len() + shares.chain(filters.map(|x| x.1.len())).sum::<usize>();
        self.bytes = self.bytes.saturating_add(count.saturating_mul(each));
        if count > MOST_CASES - self.cases.len() || self.bytes > MOST_BYTES {
            let problem = format!("makes over {MOST_CASES} cases, or {MOST_BYTES} bytes of them");
            let (argument, fix) = (format!("problem {text:.40}"), "shorten the options' lists");
            return Err(Error::new(ErrorKind::LimitExceeded, argument, problem, fix));
        }
        filters.into_iter().for_each(|(name, value)| case.set(name, value));
        let mut cases = vec![case];
        for (name, list) in lists {
            let mut longer = Vec::new();
            for case in cases {
                let copies = std::iter::repeat_n(case, list.split(',').count());
                for (mut case, value) in copies.zip(list.split(',')) {
                    case.set(name, value);
                    longer.push(case);
                }
            }
            cases = longer;
        }
        self.cases.extend(cases);
        Ok(())
    }
}
