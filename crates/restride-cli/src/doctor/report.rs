//! What the doctor has found. This is also the form of `--json`.

use restride::{Device, Error};
use restride_bench::{Outcome, Status};
use serde::{Deserialize, Serialize};

/// A driver's log can be long, and its start tells the most.
const MOST_LINES: usize = 3;

/// One line that a probe prints.
#[derive(Serialize, Deserialize)]
pub(super) enum Finding {
    /// What it starts to do, as in "opening the device".
    Step(String),
    Missing(Advice),
    Device(DeviceReport),
    PassedOver(Advice),
    Uses(String),
    Declines {
        feature: String,
        reason: String,
    },
    Note(String),
    Check(Check),
    Fault(String),
    Done,
}

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) version: &'static str,
    pub(super) system: &'static str,
    pub(super) architecture: &'static str,
    pub(super) threads: usize,
    pub(super) runtimes: Vec<RuntimeReport>,
}

#[derive(Default, Serialize)]
pub(super) struct RuntimeReport {
    pub(super) runtime: &'static str,
    /// Whether its driver lists a device, of any use or not.
    pub(super) found: bool,
    pub(super) missing: Option<Advice>,
    pub(super) devices: Vec<DeviceReport>,
    pub(super) passed_over: Vec<Advice>,
    /// How it crashed or hung.
    pub(super) fault: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct DeviceReport {
    pub(super) engine: String,
    pub(super) name: String,
    pub(super) driver: String,
    pub(super) gpu: bool,
    pub(super) memory_bytes: Option<u64>,
    pub(super) max_buffer_bytes: Option<u64>,
    pub(super) uses: Vec<String>,
    pub(super) declines: Vec<Declined>,
    pub(super) notes: Vec<String>,
    pub(super) checks: Vec<Check>,
    /// How it crashed, hung or failed to open.
    pub(super) fault: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Declined {
    pub(super) feature: String,
    pub(super) reason: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Advice {
    pub(super) problem: String,
    pub(super) fix: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Check {
    pub(super) name: String,
    /// The words with which `restride bench` runs it again.
    pub(super) case: String,
    pub(super) status: String,
    pub(super) reason: Option<String>,
    #[serde(rename = "impl")]
    pub(super) implementation: Option<String>,
    pub(super) time_us: Option<f64>,
    /// Its speed as a share of a plain copy's.
    pub(super) fraction: Option<f64>,
}

/// The start of a message that may quote a driver, without the paths that could name its user.
pub(super) fn impersonal(message: &str) -> String {
    let words = message.lines().take(MOST_LINES).flat_map(str::split_whitespace);
    Vec::from_iter(words.map(|word| if word.contains(['/', '\\']) { "(a path)" } else { word }))
        .join(" ")
}

impl Report {
    pub(super) fn new(runtimes: Vec<RuntimeReport>) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            system: std::env::consts::OS,
            architecture: std::env::consts::ARCH,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            runtimes,
        }
    }

    pub(super) fn is_healthy(&self) -> bool {
        let mut runtimes = self.runtimes.iter();
        runtimes.all(|x| x.fault.is_none() && x.devices.iter().all(DeviceReport::is_healthy))
    }
}

impl RuntimeReport {
    pub(super) fn new(runtime: &'static str) -> Self {
        Self { runtime, ..Self::default() }
    }

    pub(super) fn add(&mut self, finding: Finding) {
        match finding {
            Finding::Missing(advice) => self.missing = Some(advice),
            Finding::Device(device) => self.devices.push(device),
            Finding::PassedOver(advice) => self.passed_over.push(advice),
            Finding::Fault(fault) => self.fault = Some(fault),
            _ => {}
        }
        self.found = !self.devices.is_empty() || !self.passed_over.is_empty();
    }
}

impl DeviceReport {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            engine: device.engine_name().to_owned(),
            name: device.name().to_owned(),
            driver: device.driver().to_owned(),
            gpu: device.is_gpu(),
            memory_bytes: device.memory_bytes(),
            max_buffer_bytes: device.max_buffer_bytes(),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, finding: Finding) {
        match finding {
            Finding::Uses(feature) => self.uses.push(feature),
            Finding::Declines { feature, reason } => {
                self.declines.push(Declined { feature, reason })
            }
            Finding::Note(note) => self.notes.push(note),
            Finding::Check(check) => self.checks.push(check),
            // The first fault is the cause of any other.
            Finding::Fault(fault) => _ = self.fault.get_or_insert(fault),
            _ => {}
        }
    }

    fn is_healthy(&self) -> bool {
        let is_fine = |check: &Check| {
            [Status::Passed, Status::Skipped].map(Status::name).contains(&&*check.status)
        };
        self.fault.is_none() && self.checks.iter().all(is_fine)
    }
}

impl Advice {
    pub(super) fn of(error: &Error) -> Self {
        Self { problem: error.problem().to_owned(), fix: error.fix().to_owned() }
    }
}

impl Check {
    pub(super) fn new(name: &str, case: String, outcome: Outcome) -> Self {
        Self {
            name: name.to_owned(),
            case,
            status: outcome.status.name().to_owned(),
            fraction: outcome.fraction(),
            reason: outcome.reason.as_deref().map(impersonal),
            implementation: outcome.implementation,
            time_us: outcome.time_us,
        }
    }
}

#[test]
fn a_drivers_log_loses_its_paths() {
    let log = "failed: /home/ada/.cache/1.cl:3: error\nin C:\\Users\\ada\\k.cl\nthird\nfourth";
    assert_eq!(impersonal(log), "failed: (a path) error in (a path) third");
}
