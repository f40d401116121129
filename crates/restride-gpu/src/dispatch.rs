//! The ordered list of implementations, and why each one declines.

use restride_common::{Error, Result};
use restride_ir::Kernel;
use restride_plan::{Plan, Refusal, candidates};
use restride_xpu::DeviceInfo;

use crate::emit::{self, Grid};
use crate::form::{Form, Job, Varying, batches};
use crate::schedule::{self, Path, Schedule, Tiling};

/// Shorter runs than this are faster through local memory.
const LEAST_STREAMED_BYTES: i64 = 32;

/// What an implementation needs, and what it found instead.
type Declined = (String, String);
type Attempt = fn(&Form, &DeviceInfo, Option<&Tiling>) -> Result<Schedule, Declined>;

pub(crate) const REFERENCE: &str = "ref:any";

/// The last one has no schedule, and takes every job.
const IMPLEMENTATIONS: [(&str, Option<Attempt>); 5] = [
    ("stream", Some(stream)),
    ("tile", Some(tile)),
    ("stage", Some(stage)),
    ("gather", Some(gather)),
    (REFERENCE, None),
];

/// The names of the implementations, in the order in which they are tried.
pub fn implementations() -> Vec<&'static str> {
    IMPLEMENTATIONS.iter().map(|entry| entry.0).collect()
}

/// What a caller can ask of dispatch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// The only implementation to try.
    pub implementation: Option<&'a str>,
    /// Whether problems of other sizes will follow, so that a kernel should serve them too.
    pub varying_shapes: bool,
    #[doc(hidden)]
    pub tiling: Option<&'a Tiling>,
}

/// The implementation that took a form.
pub(crate) struct Choice {
    pub(crate) implementation: &'static str,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) schedule: Option<Schedule>,
    pub(crate) grid: Grid,
}

impl Choice {
    pub(crate) fn groups(&self, job: &Job) -> u64 {
        match &self.schedule {
            Some(schedule) => emit::box_count(&job.window, schedule),
            None => emit::reference_groups(job),
        }
    }
}

pub(crate) fn check_name(name: Option<&str>) -> Result<Option<&'static str>> {
    let list = candidates(&IMPLEMENTATIONS, |entry| entry.0, name)?;
    Ok(name.map(|_| list[0].0))
}

/// The first implementation that takes a form, and its kernel. There is no kernel if that is the
/// reference and the form has several destinations: it takes them one by one.
pub(crate) fn dispatch(
    form: &Form,
    info: &DeviceInfo,
    options: Options<'_>,
) -> Result<(Choice, Option<Kernel>)> {
    let mut refusals = Vec::new();
    for &(implementation, attempt) in
        candidates(&IMPLEMENTATIONS, |entry| entry.0, options.implementation)?
    {
        let Some(attempt) = attempt else {
            let emitted = form.one_dst.then(|| emit::reference(form, info)).transpose();
            let emitted = emitted.map_err(|error| Error::internal(implementation, error))?;
            let (kernel, grid) = emitted.unzip();
            let grid = grid.unwrap_or(Grid { per_launch: 0, total: 0 });
            return Ok((Choice { implementation, refusals, schedule: None, grid }, kernel));
        };
        let emitted = whole_bytes(form)
            .and_then(|()| attempt(form, info, options.tiling))
            .and_then(|schedule| {
                let emitted = emit::boxes(implementation, form, &schedule, info);
                Ok((
                    emitted
                        .map_err(|error| ("to store whole bytes".to_owned(), error.to_string()))?,
                    schedule,
                ))
            });
        match emitted {
            Ok(((kernel, grid), schedule)) => {
                return Ok((
                    Choice { implementation, refusals, schedule: Some(schedule), grid },
                    Some(kernel),
                ));
            }
            Err((needs, found)) => {
                let refusal = Refusal::new(implementation, needs, found);
                tracing::debug!("{refusal}");
                refusals.push(refusal);
            }
        }
    }
    Err(refusals.remove(0).into())
}

fn require(holds: bool, needs: impl ToString, found: impl ToString) -> Result<(), Declined> {
    if holds { Ok(()) } else { Err((needs.to_string(), found.to_string())) }
}

fn whole_bytes(form: &Form) -> Result<(), Declined> {
    let whole = form.classes.iter().all(|class| class.spare_nibble.is_none());
    require(whole, "to store whole bytes", "dst has an odd number of 4-bit elements")
}

/// The cheapest schedule on a path.
fn best(
    form: &Form,
    path: Path,
    info: &DeviceInfo,
    given: Option<&Tiling>,
) -> Result<Schedule, Declined> {
    let ranked = match given {
        Some(tiling) => vec![(0.0, tiling.clone())],
        None => schedule::tilings(form, path, info),
    };
    ranked.into_iter().find_map(|(_, tiling)| Schedule::new(form, tiling, info)).ok_or_else(|| {
        (
            "a box in local memory".into(),
            format!("the device has {} bytes", info.local_memory_bytes),
        )
    })
}

pub(crate) fn streams(form: &Form) -> bool {
    schedule::shared_run_bytes(form) >= LEAST_STREAMED_BYTES
}

fn stream(form: &Form, info: &DeviceInfo, given: Option<&Tiling>) -> Result<Schedule, Declined> {
    let shared = schedule::shared_run_bytes(form);
    let needs = format_args!("src and dst to share runs of {LEAST_STREAMED_BYTES} bytes");
    require(shared >= LEAST_STREAMED_BYTES, needs, format_args!("they share {shared}"))?;
    best(form, Path::Vectors, info, given)
}

fn tile(form: &Form, info: &DeviceInfo, given: Option<&Tiling>) -> Result<Schedule, Declined> {
    require(form.one_src && form.one_dst, "one src and one dst", "there are several")?;
    let schedule = stage(form, info, given)?;
    require(!schedule.is_skewed(), "dst's rows to start on 32-byte boundaries", "they do not")?;
    Ok(schedule)
}

fn stage(form: &Form, info: &DeviceInfo, given: Option<&Tiling>) -> Result<Schedule, Declined> {
    let found = "the outputs have padding between them";
    require(form.one_src || form.one_dst, "all parts to meet in one tensor without gaps", found)?;
    let strided = schedule::strided_side(form);
    require(
        strided.is_none(),
        "src and dst to have a stride of 1",
        format_args!("{} has none", strided.unwrap_or_default()),
    )?;
    best(form, Path::Local, info, given)
}

fn gather(form: &Form, info: &DeviceInfo, given: Option<&Tiling>) -> Result<Schedule, Declined> {
    best(form, Path::Words, info, given)
}

/// The tilings of a plan's first launch with their estimated costs, cheapest first, for tuning.
pub fn tilings(plan: &Plan, path: Path, info: &DeviceInfo) -> Vec<(f64, Tiling)> {
    let first =
        batches(plan, info).first().map(|classes| Job::new(plan, classes, Varying::Nothing));
    first.map_or(Vec::new(), |job| schedule::tilings(&job.form, path, info))
}
