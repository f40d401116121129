//! Recognizes the ways to split a text into words that are built into llama.cpp.
//!
//! They are known by their patterns and not by their vocabularies, so a model with more tokens has the same one.

use serde_json::Value as Json;

pub(super) struct Known {
    /// Its name in llama.cpp.
    pub(super) name: &'static str,
    /// Each splits the pieces that the one before has left.
    patterns: &'static [&'static str],
    /// Whether a word that is a token is taken whole, even if no merges lead to it.
    ignores_merges: bool,
    /// Whether llama.cpp starts a text with a token, unless it is told not to.
    pub(super) assumes_bos: bool,
}

const DIGIT: &str = r"\p{N}";
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const KNOWN: &[Known] = &[
    Known { name: "llama-bpe", patterns: &[LLAMA3], ignores_merges: true, assumes_bos: true },
    Known { name: "smaug-bpe", patterns: &[LLAMA3], ignores_merges: false, assumes_bos: false },
    Known { name: "tekken", patterns: &[TEKKEN], ignores_merges: true, assumes_bos: true },
    Known { name: "qwen2", patterns: &[QWEN2], ignores_merges: false, assumes_bos: false },
    Known { name: "smollm", patterns: &[DIGIT, GPT2], ignores_merges: false, assumes_bos: false },
    Known { name: "gpt-2", patterns: &[GPT2], ignores_merges: false, assumes_bos: false },
];

/// The last step must turn bytes into letters.
pub(super) fn recognize(steps: &[&Json], ignores_merges: bool) -> Option<&'static Known> {
    let (last, splits) = steps.split_last()?;
    if last["type"] != "ByteLevel" || last["add_prefix_space"] == true {
        return None;
    }
    let mut patterns: Vec<&str> = splits.iter().copied().map(pattern).collect::<Option<_>>()?;
    patterns.extend((last["use_regex"] != false).then_some(GPT2));
    KNOWN.iter().find(|known| known.patterns == patterns && known.ignores_merges == ignores_merges)
}

/// The pattern whose matches a step makes pieces of their own.
fn pattern(step: &Json) -> Option<&str> {
    let isolates = step["behavior"] == if step["invert"] == true { "Removed" } else { "Isolated" };
    match step["type"].as_str()? {
        "Split" if isolates => step["pattern"]["Regex"].as_str(),
        "Digits" if step["individual_digits"] == true => Some(DIGIT),
        _ => None,
    }
}
