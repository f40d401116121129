//! The format of the files in `tests/timings`, which have a line of JSON for each case.

use anyhow::{Context, Result};
use clap::ValueEnum;
use restride_bench::{Case, Driver, parse};
use restride_gpu::{Tiling, Tuning};
use restride_plan::Plan;
use restride_xpu::{DeviceInfo, DeviceKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The devices on which the repository's timings were taken. Each has a file of its name.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum TimedDevice {
    H100Cuda,
    H200Cuda,
    H200Vulkan,
}

impl TimedDevice {
    /// What it is like, as far as that bears on a kernel.
    fn info(self) -> DeviceInfo {
        let mut info = DeviceInfo::minimal("timed", "any", DeviceKind::Gpu);
        info.describe_cuda((9, 0), 132, 80 << 30);
        if self != Self::H100Cuda {
            info.bytes_per_cycle = 18;
        }
        if self == Self::H200Vulkan {
            info.features = Default::default();
            (info.features.f64, info.features.f16_conversions) = (true, true);
        }
        info
    }

    /// The speed of a copy, which counts as 1.
    fn bytes_per_microsecond(self) -> f64 {
        match self {
            Self::H100Cuda => 3e6,
            Self::H200Cuda | Self::H200Vulkan => 4.2e6,
        }
    }
}

/// The fields of a tiling, in the order in which a timing lists them.
const FIELDS: [&str; 8] = [
    "path",
    "extents",
    "threads",
    "vector",
    "converts_first",
    "dst_axes_first",
    "realigns",
    "by_piece",
];

#[derive(Serialize, Deserialize)]
pub(crate) struct TimedCase {
    /// The case in benchdnn's syntax.
    case: String,
    timings: Vec<Timing>,
}

/// A list of the microseconds that a run took, and then its tiling's [`FIELDS`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Timing(Vec<Value>);

impl Timing {
    pub(crate) fn new(tiling: &Tiling, seconds: f64) -> Self {
        let (microseconds, fields) = (json!((seconds * 1e7).round() / 10.0), json!(tiling));
        Self([microseconds].into_iter().chain(FIELDS.map(|name| fields[name].clone())).collect())
    }

    fn tiling(&self) -> Result<Tiling> {
        let fields = FIELDS.map(str::to_owned).into_iter().zip(self.0.iter().skip(1).cloned());
        Ok(serde_json::from_value(Map::from_iter(fields).into())?)
    }
}

impl TimedCase {
    pub(crate) fn new(case: &Case, timings: Vec<Timing>) -> Self {
        Self { case: case.to_string(), timings }
    }
}

/// Prints a line of JSON for each timed case in a file. It has each tiling's speed as a fraction of a
/// copy's, and its amount of each term of the cost model as that is now.
pub(crate) fn print_terms(file: &std::path::Path, device: TimedDevice) -> Result<()> {
    let info = &device.info();
    for line in std::fs::read_to_string(file)?.lines() {
        let TimedCase { case, timings } = serde_json::from_str(line)?;
        let words = Vec::from_iter(case.split(' '));
        let has_parts = words.last().is_some_and(|dims| dims.contains(':'));
        let problem = parse(if has_parts { Driver::Concat } else { Driver::Reorder }, &words)?[0]
            .problem()?;
        let tuning = Tuning::new(&Plan::of(&problem)?, info).context("a case is empty")?;
        let mut rows = Vec::new();
        for timing in &timings {
            let Some(terms) = tuning.terms(&timing.tiling()?) else { continue };
            let microseconds = timing.0[0].as_f64().context("a timing starts with a number")?;
            let fraction = problem.bytes()? as f64 / microseconds / device.bytes_per_microsecond();
            let terms =
                Map::from_iter(terms.iter().map(|term| (term.name.to_owned(), json!(term.amount))));
            rows.push(json!({ "fraction": fraction, "terms": terms }));
        }
        println!("{}", json!({ "case": case, "tilings": rows }));
    }
    Ok(())
}
