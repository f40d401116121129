//! Shows how the cost model ranks a plan's tilings, for programs that time those or fit the model.
//!
//! The *cost model* estimates a tiling's time as a weighted sum of *terms*. Each term counts one
//! thing that takes time, such as a thread's loads.

use restride_plan::Plan;
use restride_xpu::DeviceInfo;

use crate::form::{Form, Job, Openness, classes_by_launch};
use crate::schedule::{self, Candidate, Overhung, Path, TermAmount, Tiling};

/// The tilings of the first launch of a plan's main stage. [`Choice::tiled`](crate::Choice::tiled)
/// turns one into a choice.
#[derive(Debug)]
pub struct Tuning<'a> {
    form: Form,
    info: &'a DeviceInfo,
}

impl<'a> Tuning<'a> {
    /// Prepares the ranking for a plan on a device. None if the plan has nothing to do.
    pub fn new(plan: &Plan, info: &'a DeviceInfo) -> Option<Self> {
        let stage = plan.stages().iter().find(|stage| plan.is_main(stage))?;
        let job =
            Job::new(plan, stage, &classes_by_launch(stage, info)[0], Openness::Nothing, info);
        Some(Self { form: Overhung::new(&job.form).form.into_owned(), info })
    }

    /// The `count` cheapest tilings on a path, the cheapest first.
    pub fn cheapest(&self, path: Path, count: usize) -> Vec<Candidate> {
        schedule::cheapest(&self.form, path, self.info, count)
    }

    /// How much a tiling has of each term of the cost. None if it does not fit the device.
    pub fn terms(&self, tiling: &Tiling) -> Option<Vec<TermAmount>> {
        schedule::terms(&self.form, tiling, self.info)
    }
}
