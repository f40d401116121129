//! What became of a case, and of many.

use std::fmt;

use restride::{ErrorKind, Result};

use crate::limit::{MOST_PLAUSIBLE_FRACTION, is_above_limit};

/// How a case ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It gave the reference's bytes.
    Passed,
    /// It gave others, or an error.
    Failed,
    /// It is valid, but the engine refused it.
    Unimplemented,
    /// It is out of scope, or too large for the device.
    Skipped,
}

impl Status {
    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Unimplemented => "unimplemented",
            Self::Skipped => "skipped",
        }
    }
}

/// What became of a case.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// Why, unless it passed.
    pub reason: Option<String>,
    /// The implementation that ran it.
    pub implementation: Option<String>,
    /// The bytes that it must move.
    pub bytes: Option<usize>,
    /// The microseconds of one run.
    pub time_us: Option<f64>,
    /// The microseconds of a plain copy that moves as many bytes.
    pub copy_us: Option<f64>,
    /// The milliseconds that creating the primitive took.
    pub create_ms: Option<f64>,
}

impl Outcome {
    pub(crate) fn passed() -> Self {
        Self {
            status: Status::Passed,
            reason: None,
            implementation: None,
            bytes: None,
            time_us: None,
            copy_us: None,
            create_ms: None,
        }
    }

    pub(crate) fn end(&mut self, status: Status, reason: impl ToString) {
        (self.status, self.reason) = (status, Some(reason.to_string()));
    }

    pub(crate) fn after(mut self, result: Result<()>) -> Self {
        if let Err(error) = result {
            let status = match error.kind() {
                ErrorKind::Unsupported => Status::Unimplemented,
                ErrorKind::OutOfMemory => Status::Skipped,
                _ => Status::Failed,
            };
            self.end(status, error);
        }
        self
    }

    /// Its speed as a share of a plain copy's.
    pub fn fraction(&self) -> Option<f64> {
        Some(self.copy_us? / self.time_us?)
    }

    /// Whether it is large and was over 1.1 times as fast as the copy, which was then timed twice.
    /// Its result is still right, but the copy was no limit for it.
    pub fn is_above_limit(&self) -> bool {
        let measured = self.bytes.zip(self.fraction());
        measured.is_some_and(|(bytes, fraction)| is_above_limit(bytes, fraction))
    }

    /// One line of JSON.
    pub fn to_json(&self, case: &crate::Case, engine: &restride::Engine) -> String {
        use serde_json::json;
        let rounded = |value: Option<f64>| json!(value.map(|value| (value * 1e3).round() / 1e3));
        let fields = [
            ("name", json!(case.name())),
            ("case", json!(case.to_string())),
            ("engine", json!(engine.device().engine_name())),
            ("impl", json!(self.implementation)),
            ("status", json!(self.status.name())),
            ("reason", json!(self.reason)),
            ("bytes", json!(self.bytes)),
            ("time_us", rounded(self.time_us)),
            ("copy_us", rounded(self.copy_us)),
            ("fraction", rounded(self.fraction())),
            ("create_ms", rounded(self.create_ms)),
            ("above_limit", json!(self.is_above_limit())),
        ];
        format!("{{{}}}", fields.map(|(key, value)| format!("\"{key}\": {value}")).join(", "))
    }
}

/// Counts of outcomes, and their speeds.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    counts: [usize; 4],
    fractions: Vec<f64>,
    above_limit: usize,
}

impl Summary {
    /// Counts one more.
    pub fn add(&mut self, outcome: &Outcome) {
        self.counts[outcome.status as usize] += 1;
        self.fractions.extend(outcome.fraction());
        self.above_limit += usize::from(outcome.is_above_limit());
    }

    /// How many ended this way.
    pub(crate) fn count(&self, status: Status) -> usize {
        self.counts[status as usize]
    }

    /// Whether none failed or was unimplemented.
    pub fn is_success(&self) -> bool {
        self.count(Status::Failed) + self.count(Status::Unimplemented) == 0
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [Status::Passed, Status::Failed, Status::Unimplemented, Status::Skipped];
        f.write_str(
            &all.map(|status| format!("{} {}", self.count(status), status.name())).join(", "),
        )?;
        let Some(worst) = self.fractions.iter().copied().reduce(f64::min) else { return Ok(()) };
        let mean = self.fractions.iter().map(|fraction| fraction.ln()).sum::<f64>()
            / self.fractions.len() as f64;
        write!(f, "; of copy speed: geometric mean {:.3}, worst {worst:.3}", mean.exp())?;
        if self.above_limit > 0 {
            write!(
                f,
                "; {} above the limit (large, and over {MOST_PLAUSIBLE_FRACTION} of a copy that \
                 was timed twice)",
                self.above_limit
            )?;
        }
        Ok(())
    }
}

#[test]
fn a_large_case_above_its_limit_passes_and_is_flagged() {
    let summary_of = |bytes, copy_us| {
        let (bytes, copy_us) = (Some(bytes), Some(copy_us));
        let mut summary = Summary::default();
        summary.add(&Outcome { bytes, copy_us, time_us: Some(100.0), ..Outcome::passed() });
        assert!(summary.is_success());
        summary.to_string()
    };
    let flagged = summary_of(1 << 30, 120.0);
    assert!(flagged.starts_with("1 passed") && flagged.contains("1 above the limit"), "{flagged}");
    assert!(!summary_of(1 << 30, 105.0).contains("above"));
    assert!(!summary_of(1 << 10, 120.0).contains("above"));
}
