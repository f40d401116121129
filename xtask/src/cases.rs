//! The benchmark's case files, in `tests/cases`.

use anyhow::Result;

use crate::shell::root;

pub(crate) const FILES: [&str; 3] = ["ttc57.reorder", "models.reorder", "models.concat"];
pub(crate) const QUANTIZES: &str = "quantize.reorder";
/// Jobs of the kinds that are hard to schedule.
pub(crate) const SLOW: [&str; 4] =
    ["slow.reorder", "slow.concat", "varied.reorder", "varied.concat"];

/// `reorder` or `concat`.
pub(crate) fn driver(file: &str) -> &str {
    file.rsplit('.').next().unwrap_or_default()
}

pub(crate) fn read(file: &str) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(root().join("tests/cases").join(file))?;
    Ok(text.lines().filter(|line| line.starts_with("--")).map(str::to_owned).collect())
}
