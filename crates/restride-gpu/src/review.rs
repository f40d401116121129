//! Takes a second look at the best tilings of a form that is hard to schedule.
//!
//! The cost model guesses what a thread does, and may be far off where sizes are odd or programs
//! are long. Writing a kernel takes about a millisecond, and shows exactly what a thread does. So
//! the *review* writes the kernels of a few promising tilings, the *shortlist*, and takes a
//! [`Census`] of each kernel. It then ranks those tilings again, with further terms that come from
//! the census. The winner is noted in the kernel cache on disk, so that a later process need not
//! repeat the review.

use restride_ir::Kernel;
use restride_xpu::{DeviceInfo, Engine};

use crate::census::Census;
use crate::form::Form;
use crate::schedule::{
    Candidate, Estimate, MANY_LANES, Overhung, Path, Schedule, Tiling, cheapest,
};

/// A form is *hard* if the tiling that the cost model ranks first has a higher cost than this once
/// its census is included. A plain copy has the cost 1. A form that is not hard has so little to
/// gain that its review would pick a slower tiling about as often as a faster one.
pub(crate) const HARD_COST: f64 = 1.35;
/// A form with fewer points gets no review. The review would take longer than it saves, even over
/// thousands of executions.
const LEAST_POINTS: i64 = 1 << 22;
/// How many tilings the shortlist has from the cheapest path. It has a third as many from each
/// other path.
const SHORTLISTED: usize = 24;
/// At most this many of the shortlist's tilings on one path have the same box.
const OF_ONE_BOX: usize = 3;
/// The most threads of the host that write a review's kernels.
const MOST_THREADS: usize = 16;

/// Whether a review could be worth its time, should the form turn out to be [hard](HARD_COST). The
/// form must be known to be large, which needs built-in sizes. The GPU must be like those that the
/// review's weights were fitted on, since on others its ranking would be no better than a guess.
pub(crate) fn may_pay(form: &Form, info: &DeviceInfo) -> bool {
    let points = form.extents().into_iter().fold(1, i64::saturating_mul);
    points >= LEAST_POINTS && form.known_window().is_some() && info.lanes >= MANY_LANES
}

/// What the kernel cache calls its note on a form's review.
fn subject(form: &Form) -> String {
    format!("the review of {form:?}")
}

/// The tiling that has won an earlier review of a form, if the kernel cache has a note of it.
pub(crate) fn earlier_winner(form: &Form, engine: &Engine) -> Option<Tiling> {
    serde_json::from_slice(&engine.note(subject(form))?).ok()
}

/// Notes the winner of a form's review in the kernel cache.
pub(crate) fn keep_winner(form: &Form, engine: &Engine, winner: &Tiling) {
    engine.keep_note(subject(form), serde_json::to_vec(winner).expect("it is plain data"));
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

/// A schedule's estimate including the terms from the census of its optimized kernel. None if its
/// tiling does not fit the device.
pub(crate) fn estimate(
    form: &Form,
    schedule: &Schedule,
    kernel: &Kernel,
    info: &DeviceInfo,
) -> Option<Estimate> {
    let form = Overhung::new(form).form;
    let estimate = Estimate::of(&form, &schedule.tiling, info)?;
    Some(estimate.with_census(&form, schedule, Census::of(kernel), info))
}

/// The kernel that a review has written for one tiling, with its cost once its census is included.
pub(crate) struct Reviewed<T> {
    pub(crate) cost: f64,
    pub(crate) chosen: T,
}

/// Calls `write` for each of these tilings, on several threads of the host, and returns the
/// cheapest result. In a tie, the earliest tiling wins. A tiling for which `write` returns None is
/// left out.
pub(crate) fn cheapest_of<T: Send>(
    tilings: &[Tiling],
    write: impl Fn(&Tiling) -> Option<Reviewed<T>> + Sync,
) -> Option<Reviewed<T>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let by_cost = |x: &Reviewed<T>, y: &Reviewed<T>| x.cost.total_cmp(&y.cost);
    let cheapest = |chunk: &[Tiling]| chunk.iter().filter_map(&write).min_by(by_cost);
    std::thread::scope(|scope| {
        let chunks = tilings.chunks(tilings.len().div_ceil(threads).max(1));
        let writing = Vec::from_iter(chunks.map(|chunk| scope.spawn(|| cheapest(chunk))));
        let all =
            writing.into_iter().filter_map(|own| own.join().expect("a review does not panic"));
        all.min_by(by_cost)
    })
}
