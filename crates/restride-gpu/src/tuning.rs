//! Shows how the cost model ranks a plan's tilings, for programs that time those or fit the model.
//!
//! The *cost model* estimates a tiling's time as a weighted sum of *terms*. Each term counts one
//! thing that takes time, such as a thread's loads.

use std::sync::Arc;

use restride_plan::Plan;
use restride_xpu::DeviceInfo;

use crate::form::{Form, Job, Openness, classes_by_job};
use crate::schedule::{self, Candidate, Estimate, Overhung, Path, Schedule, TermAmount, Tiling};
use crate::{emit, general, review};

/// The tilings of the first *job* of a plan's main stage. A job is the pieces that one kernel
/// handles together. [`Choice::tiled`](crate::Choice::tiled) turns any of these tilings into a
/// choice.
#[derive(Debug)]
pub struct Tuning<'a> {
    form: Arc<Form>,
    info: &'a DeviceInfo,
}

impl<'a> Tuning<'a> {
    /// Prepares the ranking for a plan on a device. None if the plan has nothing to do.
    pub fn new(plan: &Plan, info: &'a DeviceInfo) -> Option<Self> {
        let stage = plan.stages().iter().find(|stage| plan.is_main(stage))?;
        let job = Job::new(plan, stage, &classes_by_job(stage, info)[0], Openness::Nothing, info);
        Some(Self { form: job.form, info })
    }

    /// The `count` cheapest tilings on a path, the cheapest first.
    pub fn cheapest(&self, path: Path, count: usize) -> Vec<Candidate> {
        schedule::cheapest(&Overhung::new(&self.form).form, path, self.info, count)
    }

    /// The cheapest tilings on all suitable paths, with only a few for any one box. If a job is
    /// large and its cheapest tiling turns out slow, a *review* writes the kernels of these and
    /// picks one.
    pub fn shortlist(&self) -> Vec<Tiling> {
        general::shortlist(&self.form, self.info)
    }

    /// How much a tiling has of each term of the cost, including the terms that a review counts in
    /// its kernel. None if the tiling does not fit the device, or if its kernel cannot be written.
    pub fn terms(&self, tiling: &Tiling) -> Option<Vec<TermAmount>> {
        let (form, info) = (&*self.form, self.info);
        let overhung = Overhung::new(form);
        // A schedule may only be made for a tiling that fits, which is one that has an estimate.
        Estimate::of(&overhung.form, tiling, info)?;
        let schedule = Schedule::new(&overhung, tiling.clone(), info)?;
        let written = emit::boxes("review", form, &schedule, info).ok()?.kernel;
        let kernel = restride_ir::compile(written, info.features).ok()?;
        Some(review::estimate(form, &schedule, &kernel, info)?.terms())
    }
}
