//! What the tuning tool needs to know of the cost model.

use restride_plan::Plan;
use restride_xpu::DeviceInfo;

use crate::form::{Form, Job, Varying, batches};
use crate::schedule::{self, Overhang, Path, Tiling};

/// The tilings of a plan's first launch, for tuning.
#[derive(Debug)]
pub struct Tuning<'a> {
    form: Form,
    info: &'a DeviceInfo,
}

impl<'a> Tuning<'a> {
    /// None if the plan has nothing to do.
    pub fn new(plan: &Plan, info: &'a DeviceInfo) -> Option<Self> {
        let form = Job::new(plan, batches(plan, info).first()?, Varying::Nothing).form;
        Some(Self { form: Overhang::applied(&form).0.into_owned(), info })
    }

    /// The `count` cheapest on a path, with their estimated costs.
    pub fn cheapest(&self, path: Path, count: usize) -> Vec<(f64, Tiling)> {
        schedule::tilings(&self.form, path, self.info, count)
    }

    /// How much a tiling has of each term of the cost. None if it does not fit the device.
    pub fn terms(&self, tiling: &Tiling) -> Option<Vec<(&'static str, f64)>> {
        schedule::terms(&self.form, tiling, self.info)
    }
}
