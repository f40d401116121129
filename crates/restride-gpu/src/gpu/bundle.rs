//! Chooses how each section of a bundle shares its jobs among work-groups.
//!
//! Each section starts with the decision that it would get in a kernel of its own. But a kernel has
//! one size of work-group, and sections that share a source should also share their boxes.

use restride_xpu::DeviceInfo;

use crate::choose::Decision;
use crate::emit::REFERENCE_THREADS;
use crate::form::{BundleForm, SectionForm};
use crate::schedule::{self, Estimate, Overhung, Path, Schedule, Tiling};

/// How many of one section's tilings are tried for a box that suits the others too.
const BOXES_TRIED: usize = 24;

/// The decisions of a bundle's sections, all for one size of work-group.
pub(super) struct Agreed {
    pub(super) decisions: Vec<Decision>,
    pub(super) threads: i64,
}

/// Makes the sections' own decisions agree. None if one does not fit the others' work-groups.
pub(super) fn agree(
    form: &BundleForm,
    mut decisions: Vec<Decision>,
    info: &DeviceInfo,
) -> Option<Agreed> {
    let mut first = 0;
    for sharing in form.sections.chunk_by(|_, next| next.shares_source) {
        let own = &mut decisions[first..][..sharing.len()];
        let schedules = share_boxes(sharing, own_paths(own), info);
        for (decision, schedule) in own.iter_mut().zip(schedules) {
            *decision = decision.clone().with_schedule(schedule);
        }
        first += sharing.len();
    }
    // A box that fits a work-group also fits a larger one, so all sections take the largest size.
    let sizes = decisions.iter().filter_map(Decision::schedule).map(|own| own.tiling.threads);
    let threads = sizes.max().unwrap_or(REFERENCE_THREADS);
    let resized = |(section, decision): (&SectionForm, Decision)| {
        let Some(own) = decision.schedule() else {
            return Some(decision.with_reference_threads(threads));
        };
        let overhung = Overhung::new(&section.form);
        let tiling = Tiling { threads, ..own.tiling.clone() };
        Estimate::of(&overhung.form, &tiling, info)?;
        let mut schedule = Schedule::new(&overhung, tiling, info)?;
        (schedule.order, schedule.sub_group_size) = (own.order.clone(), None);
        Some(decision.with_schedule(schedule))
    };
    let decisions = form.sections.iter().zip(decisions).map(resized).collect::<Option<_>>()?;
    Some(Agreed { decisions, threads })
}

/// The path of each decision, or None if one has no schedule.
fn own_paths(decisions: &[Decision]) -> Option<Vec<Path>> {
    decisions.iter().map(|own| Some(own.schedule()?.tiling.path)).collect()
}

/// Schedules for sections that share a source, with the same boxes in the same order. The list is
/// empty for a lone section, or if no box suits them all.
fn share_boxes(
    sections: &[SectionForm],
    paths: Option<Vec<Path>>,
    info: &DeviceInfo,
) -> Vec<Schedule> {
    let Some(paths) = paths.filter(|_| sections.len() > 1) else { return Vec::new() };
    let forms: Vec<Overhung<'_>> = sections.iter().map(|own| Overhung::new(&own.form)).collect();
    let each = || forms.iter().zip(paths.iter().copied());
    // A staged box must suit the orders of both source and destination, so it is the hardest to
    // find. A staged section therefore proposes the boxes, if there is one.
    let (first_to_choose, path) =
        each().max_by_key(|&(_, path)| path == Path::Local).expect("there are two");
    let like = |model: &Tiling| {
        let like = |(own, path): (&Overhung<'_>, Path)| {
            schedule::cheapest_like(&own.form, path, model, info)
        };
        each().map(like).collect::<Option<Vec<_>>>()
    };
    let models = schedule::cheapest(&first_to_choose.form, path, info, BOXES_TRIED);
    let mut options: Vec<_> = models.iter().filter_map(|model| like(&model.tiling)).collect();
    let cost = |all: &[schedule::Candidate]| all.iter().map(|own| own.cost).sum::<f64>();
    options.sort_by(|x, y| cost(x).total_cmp(&cost(y)));
    let schedules = |all: Vec<schedule::Candidate>| {
        let each = forms.iter().zip(all).map(|(form, own)| Schedule::new(form, own.tiling, info));
        each.collect::<Option<Vec<_>>>()
    };
    let mut schedules = options.into_iter().find_map(schedules).unwrap_or_default();
    if let Some((first, others)) = schedules.split_first_mut() {
        others.iter_mut().for_each(|other| other.order.clone_from(&first.order));
    }
    schedules
}
