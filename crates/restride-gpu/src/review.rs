//! Takes a second look at the best tilings of a form that is hard to schedule.
//!
//! The cost model guesses what a thread does, and may be far off where sizes are odd or programs
//! are long. Writing a kernel takes about a millisecond, and shows exactly what a thread does. So
//! the *review* writes the kernels of a few promising tilings, the *shortlist*, and takes a
//! [`Census`] of each kernel. It then ranks those tilings again, with further terms that come from
//! the census.

use restride_ir::Kernel;
use restride_xpu::DeviceInfo;

use crate::census::Census;
use crate::emit;
use crate::form::Form;
use crate::schedule::{
    Candidate, Estimate, MANY_LANES, Overhung, Path, Schedule, Tiling, cheapest,
};

/// A form is *hard* if the tiling that the cost model ranks first has a higher cost than this once
/// its census is included. A plain copy has the cost 1. A form that is not hard has so little to
/// gain that its review would pick a slower tiling about as often as a faster one.
const HARD_COST: f64 = 1.35;
/// A form with fewer points gets no review. The review would take longer than it saves, even over
/// thousands of executions.
const LEAST_POINTS: i64 = 1 << 22;
/// How many tilings the shortlist has from the cheapest path. It has a third as many from each
/// other path.
const SHORTLISTED: usize = 24;
/// At most this many of the shortlist's tilings on one path have the same box.
const OF_ONE_BOX: usize = 3;
/// The most threads of the host that write a review's kernels.
const MOST_THREADS: usize = 8;

/// Whether a review may pay for a form, if that turns out to be hard. The form must be known to be
/// large, which needs built-in sizes. The GPU must be like those that the review's weights were
/// fitted on, since on others its ranking would be no better than a guess.
pub(crate) fn may_pay(form: &Form, info: &DeviceInfo) -> bool {
    let points = form.extents().into_iter().fold(1, i64::saturating_mul);
    points >= LEAST_POINTS && form.known_window().is_some() && info.lanes >= MANY_LANES
}

/// Whether a form is [hard](HARD_COST). `usual` is the schedule that the cost model ranks first,
/// and `kernel` is that schedule's optimized kernel.
pub(crate) fn is_hard(form: &Form, usual: &Schedule, kernel: &Kernel, info: &DeviceInfo) -> bool {
    let form = Overhung::new(form).form;
    Estimate::of(&form, &usual.tiling, info).is_some_and(|estimate| {
        estimate.with_census(&form, usual, Census::of(kernel), info).reviewed_cost() > HARD_COST
    })
}

/// The shortlist: the cheapest tilings on each of these paths, but only a few for any one box.
pub(crate) fn shortlist(form: &Form, paths: &[Path], info: &DeviceInfo) -> Vec<Tiling> {
    let of_path = |&path: &Path| {
        let mut kept: Vec<Candidate> = Vec::new();
        for candidate in cheapest(form, path, info, 4 * SHORTLISTED) {
            let alike = kept.iter().filter(|own| own.tiling.extents == candidate.tiling.extents);
            if alike.count() < OF_ONE_BOX {
                kept.push(candidate);
            }
        }
        (!kept.is_empty()).then_some(kept)
    };
    let mut lists: Vec<Vec<Candidate>> = paths.iter().filter_map(of_path).collect();
    lists.sort_by(|x, y| x[0].by_cost(&y[0]));
    let lengths = std::iter::once(SHORTLISTED).chain(std::iter::repeat(SHORTLISTED / 3));
    let kept = lists.into_iter().zip(lengths).flat_map(|(list, len)| list.into_iter().take(len));
    kept.map(|candidate| candidate.tiling).collect()
}

/// A tiling's estimate including the terms from its kernel's census. None if the tiling does not
/// fit the device, or if its kernel cannot be written.
pub(crate) fn reviewed(form: &Form, tiling: &Tiling, info: &DeviceInfo) -> Option<Estimate> {
    let overhung = Overhung::new(form);
    let estimate = Estimate::of(&overhung.form, tiling, info)?;
    let schedule = Schedule::new(&overhung, tiling.clone(), info)?;
    let written = emit::boxes("review", form, &schedule, info).ok()?.kernel;
    let census = Census::of(&*restride_ir::compile(written, info.features).ok()?);
    Some(estimate.with_census(&overhung.form, &schedule, census, info))
}

/// The tiling that is cheapest once its census is included. In a tie, the earliest in `tilings`
/// wins.
pub(crate) fn best(form: &Form, tilings: &[Tiling], info: &DeviceInfo) -> Option<Tiling> {
    let rated = |tiling: &Tiling| {
        Some(Candidate {
            cost: reviewed(form, tiling, info)?.reviewed_cost(),
            tiling: tiling.clone(),
        })
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    std::thread::scope(|scope| {
        let chunks = tilings.chunks(tilings.len().div_ceil(threads).max(1));
        let start =
            |chunk| scope.spawn(move || Vec::from_iter(<[_]>::iter(chunk).filter_map(rated)));
        let writing = Vec::from_iter(chunks.map(start));
        let all = writing.into_iter().flat_map(|own| own.join().expect("a review does not panic"));
        all.min_by(Candidate::by_cost).map(|candidate| candidate.tiling)
    })
}
