//! The implementations that have a schedule, and what each of them asks of a form.
//!
//! They are called *general* because every device has them, unlike an extension. They are tried in
//! the order [`stream`], [`tile`], [`stage`], [`gather`]. The name `stage` comes from staging a box
//! in local memory, and not from the stages of a plan. The name `gather` comes from how a thread
//! collects the elements of a word, and has nothing to do with indices.

use std::cell::OnceCell;

use restride_plan::Work;
use restride_xpu::DeviceInfo;

use crate::declined::{Declined, require};
use crate::form::Form;
use crate::review;
use crate::schedule::{
    self, Candidate, LARGE_POINTS, MANY_LANES, Overhung, Path, Schedule, Tiling,
};

/// If source and destination share only runs of fewer bytes than this, local memory is faster.
const LEAST_STREAMED_BYTES: i64 = 32;
/// The cost model was fitted to tensors of [`LARGE_POINTS`] or more on GPUs with [`MANY_LANES`] or
/// more, and is less reliable elsewhere. So if a tensor is smaller, its size is open, or the GPU
/// has fewer lanes, a form with long runs goes through local memory only if the model says that
/// this saves at least this fraction of a copy's time.
const LEAST_GAIN: f64 = 0.07;
/// How many of the cheapest tilings are kept. One is not enough, because the cheapest may turn out
/// too large for local memory once its image is laid out.
const CANDIDATES: usize = 2;

/// Which tiling an implementation is to take.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    /// The cheapest of all. So [`stream`] declines if a tiling through local memory is cheaper than
    /// its own.
    Cheapest,
    /// The cheapest on the implementation's own [`Path`], because the caller has named the
    /// implementation.
    CheapestOnItsPath,
    /// A caller's tiling, which must be checked before it is used.
    Unchecked(&'a Tiling),
    /// A tiling that needs no check, because it was saved for the same form, or is one of the
    /// candidates that `schedule` has made for it.
    KnownSafe(&'a Tiling),
    /// A tiling that a review is trying, or that the kernel cache names as the winner of an earlier
    /// review. It needs no check either, because it is one of the form's candidates.
    Reviewed(&'a Tiling),
}

/// A form's best schedule on each path. Each is worked out when it is first asked for.
pub(crate) struct Tilings<'a> {
    form: &'a Form,
    overhung: OnceCell<Overhung<'a>>,
    info: &'a DeviceInfo,
    wanted: Wanted<'a>,
    best_by_path: [OnceCell<Option<Rated>>; 3],
}

/// A schedule with its estimated cost. A tiling that was given, and not ranked, has the cost 0.
#[derive(Clone)]
struct Rated {
    cost: f64,
    schedule: Schedule,
}

impl<'a> Tilings<'a> {
    pub(crate) fn new(form: &'a Form, info: &'a DeviceInfo, wanted: Wanted<'a>) -> Self {
        Self { form, overhung: OnceCell::new(), info, wanted, best_by_path: Default::default() }
    }

    fn overhung(&self) -> &Overhung<'a> {
        self.overhung.get_or_init(|| Overhung::new(self.form))
    }

    /// The form that schedules are made for. Its window is lengthened if it has an overhang, as
    /// [`Overhung`] explains.
    fn form(&self) -> &Form {
        &self.overhung().form
    }

    /// The wanted schedule on a path, or why there is none.
    fn best(&self, path: Path) -> Result<Rated, Declined> {
        let (form, info) = (self.form(), self.info);
        if let Wanted::Unchecked(tiling) | Wanted::KnownSafe(tiling) = self.wanted {
            let found = format_args!("the given tiling is {tiling:?}");
            require(tiling.path == path, format_args!("a tiling on the path {path:?}"), found)?;
        }
        if let Wanted::Reviewed(tiling) = self.wanted {
            require(tiling.path == path, "to be the fastest way", "another one is faster")?;
        }
        if let Wanted::Unchecked(tiling) = self.wanted {
            schedule::check_safe(form, tiling, info)?;
        }
        let rated = |cost, tiling| {
            Schedule::new(self.overhung(), tiling, info).map(|schedule| Rated { cost, schedule })
        };
        let best = self.best_by_path[path as usize].get_or_init(|| match self.wanted {
            Wanted::Unchecked(tiling) | Wanted::KnownSafe(tiling) | Wanted::Reviewed(tiling) => {
                rated(0.0, tiling.clone())
            }
            Wanted::Cheapest | Wanted::CheapestOnItsPath => {
                let mut candidates = schedule::cheapest(form, path, info, CANDIDATES).into_iter();
                candidates.find_map(|candidate| rated(candidate.cost, candidate.tiling))
            }
        });
        best.clone().ok_or_else(|| match form.per_group() {
            Some(_) => Declined::new("a box that holds whole groups", "they are too large"),
            None => {
                let found = format!("the device has {} bytes", info.local_memory_bytes);
                Declined::new("a box in local memory", found)
            }
        })
    }

    /// The wanted schedule through local memory, if the form can be staged at all.
    fn staged(&self) -> Result<Rated, Declined> {
        check_stageable(self.form())?;
        self.best(Path::Local)
    }

    /// The paths that an implementation would take for the form.
    fn suitable_paths(&self) -> Vec<Path> {
        let (streams, stages) = (has_long_runs(self.form()), check_stageable(self.form()).is_ok());
        let paths =
            [(Path::Vectors, streams), (Path::Local, stages), (Path::Words, !streams && !stages)];
        paths.into_iter().filter_map(|(path, suits)| suits.then_some(path)).collect()
    }
}

/// Declines a form that cannot go through local memory.
fn check_stageable(form: &Form) -> Result<(), Declined> {
    let needs = "all parts to meet in one tensor without gaps";
    require(form.one_src || form.one_dst, needs, "the outputs have padding between them")?;
    require(!matches!(form.work(), Work::Reduce(_)), "elements to store", "this only reduces")?;
    match schedule::strided_side(form) {
        Some(side) => {
            Err(Declined::new("src and dst to have a stride of 1", format!("{side} has none")))
        }
        None => Ok(()),
    }
}

/// The tilings of a form that a review would look at.
pub(crate) fn shortlist(form: &Form, info: &DeviceInfo) -> Vec<Tiling> {
    let tilings = Tilings::new(form, info, Wanted::Cheapest);
    review::shortlist(tilings.form(), &tilings.suitable_paths(), info)
}

/// Declines a stage that finds each group's scale in the same pass that quantizes the group, if two
/// passes would be faster. One pass needs boxes that hold whole groups. If a group is a whole
/// column of a matrix, for example, such boxes have very short runs.
pub(crate) fn check_one_pass_pays(form: &Form, tiling: &Tiling) -> Result<(), Declined> {
    /// Two passes read the source twice, and so move about this many times as many bytes as one
    /// pass.
    const TWO_PASSES: f64 = 1.7;
    /// A copy of this many points takes about as long as the extra launches of two passes do.
    const LAUNCH_POINTS: f64 = 4e6;
    if form.work().grouping().is_none() {
        return Ok(());
    }
    let beyond_two_passes = schedule::sector_waste(form, &tiling.extents) - TWO_PASSES;
    let points: f64 = form.window.iter().map(|span| span.extent as f64).product();
    let pays = beyond_two_passes * points < LAUNCH_POINTS;
    require(pays, "whole groups that make long runs", "a pass of their own is the faster way")
}

/// The first tilings to time when a form is tuned, sorted by rising cost. They are the cheapest
/// tiling of each of up to `count` boxes, on the paths that suit the form.
pub(crate) fn worth_timing(form: &Form, info: &DeviceInfo, count: usize) -> Vec<Tiling> {
    /// About how many tilings a box has.
    const TILINGS_OF_A_BOX: usize = 8;
    let tilings = Tilings::new(form, info, Wanted::CheapestOnItsPath);
    let cheapest = |path| schedule::cheapest(tilings.form(), path, info, count * TILINGS_OF_A_BOX);
    let mut all: Vec<Candidate> = tilings.suitable_paths().into_iter().flat_map(cheapest).collect();
    all.sort_by(Candidate::by_cost);
    let mut kept: Vec<Tiling> = Vec::new();
    for Candidate { tiling, .. } in all {
        if kept.iter().all(|own| own.path != tiling.path || own.extents != tiling.extents) {
            kept.push(tiling);
        }
    }
    kept.truncate(count);
    kept
}

/// Whether a form's sources and destinations share runs that are long enough for [`stream`]. A fill
/// has no source to compare, and counts as having long runs.
pub(crate) fn has_long_runs(form: &Form) -> bool {
    *form.work() == Work::Fill || schedule::shared_run_bytes(form) >= LEAST_STREAMED_BYTES
}

/// For sources and destinations that share long runs. Each thread loads vectors and stores the same
/// points as vectors, with no local memory.
pub(crate) fn stream(tilings: &Tilings<'_>) -> Result<Schedule, Declined> {
    let shared = schedule::shared_run_bytes(tilings.form());
    let needs = format_args!("src and dst to share runs of {LEAST_STREAMED_BYTES} bytes");
    require(shared >= LEAST_STREAMED_BYTES, needs, format_args!("they share {shared}"))?;
    let Rated { cost, schedule } = tilings.best(Path::Vectors)?;

    let points = tilings.form().extents().into_iter().fold(1, i64::saturating_mul);
    let is_surely_large = points >= LARGE_POINTS && tilings.form().known_window().is_some();
    let trusts_the_model = is_surely_large && tilings.info.lanes >= MANY_LANES;
    let gain = if trusts_the_model { 0.0 } else { LEAST_GAIN };
    let may_be_beaten = matches!(tilings.wanted, Wanted::Cheapest) && cost > 1.0 + gain;
    let is_beaten = may_be_beaten && tilings.staged().is_ok_and(|staged| staged.cost + gain < cost);
    require(!is_beaten, "runs that threads can take whole", "local memory is the faster way")?;
    Ok(schedule)
}

/// For a staged box with one source, and one destination whose rows need no skew, as in most
/// transposes. It has the same schedule as [`stage`], and only reports another name.
pub(crate) fn tile(tilings: &Tilings<'_>) -> Result<Schedule, Declined> {
    let form = tilings.form();
    require(form.one_src && form.one_dst, "one src and one dst", "there are several")?;
    let schedule = stage(tilings)?;
    let needs = format_args!("dst's rows to start on {}-byte boundaries", form.sector_bits / 8);
    require(!schedule.is_skewed(), needs, "they do not")?;
    Ok(schedule)
}

/// For sources and destinations in different orders. Each box is loaded in the source's order, goes
/// through local memory, and is stored in the destination's order.
pub(crate) fn stage(tilings: &Tilings<'_>) -> Result<Schedule, Declined> {
    Ok(tilings.staged()?.schedule)
}

/// For what the others decline, such as tensors with no stride of 1. Each thread loads the elements
/// for a word of the destination and stores that word.
pub(crate) fn gather(tilings: &Tilings<'_>) -> Result<Schedule, Declined> {
    Ok(tilings.best(Path::Words)?.schedule)
}
