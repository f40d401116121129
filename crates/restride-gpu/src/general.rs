//! The implementations that have a schedule, and what each of them asks of a form.

use std::cell::OnceCell;

use restride_plan::Work;
use restride_xpu::DeviceInfo;

use crate::declined::{Declined, require};
use crate::form::Form;
use crate::schedule::{self, Overhung, Path, Schedule, Tiling};

/// Shorter runs than this are faster through local memory.
const LEAST_STREAMED_BYTES: i64 = 32;
/// The cost model was fitted to large tensors on GPUs with many lanes. Elsewhere, local memory is
/// used for long runs only if it promises to save this much of a copy's time.
const LEAST_GAIN: f64 = 0.07;
const LARGE_POINTS: i64 = 1 << 22;
const MANY_LANES: u32 = 32;
/// How many candidates are kept, since the best may turn out too large once its image is padded.
const CANDIDATES: usize = 2;

/// Which tiling an implementation is to take.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    /// The cheapest. An implementation declines if a later one has a cheaper tiling.
    Cheapest,
    /// The cheapest that it has itself.
    CheapestOnItsPath,
    /// This one, if it turns out to be safe.
    Unchecked(&'a Tiling),
    /// This one, which was a candidate for the same form.
    KnownSafe(&'a Tiling),
}

/// A form's best schedule on each path. Each is worked out when it is first asked for.
pub(crate) struct Tilings<'a> {
    form: &'a Form,
    overhung: OnceCell<Overhung<'a>>,
    info: &'a DeviceInfo,
    wanted: Wanted<'a>,
    best_by_path: [OnceCell<Option<Rated>>; 3],
}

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

    /// The form that is scheduled.
    fn form(&self) -> &Form {
        &self.overhung().form
    }

    fn best(&self, path: Path) -> Result<Rated, Declined> {
        let (form, info) = (self.form(), self.info);
        if let Wanted::Unchecked(tiling) = self.wanted {
            schedule::check_safe(form, path, tiling, info)?;
        }
        let rated = |cost, tiling| {
            Schedule::new(self.overhung(), tiling, info).map(|schedule| Rated { cost, schedule })
        };
        let best = self.best_by_path[path as usize].get_or_init(|| match self.wanted {
            Wanted::Unchecked(tiling) | Wanted::KnownSafe(tiling) => rated(0.0, tiling.clone()),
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

    fn staged(&self) -> Result<Rated, Declined> {
        let form = self.form();
        let needs = "all parts to meet in one tensor without gaps";
        require(form.one_src || form.one_dst, needs, "the outputs have padding between them")?;
        require(!matches!(form.work(), Work::Reduce(_)), "elements to store", "this only reduces")?;
        if let Some(side) = schedule::strided_side(form) {
            return Err(Declined::new(
                "src and dst to have a stride of 1",
                format!("{side} has none"),
            ));
        }
        self.best(Path::Local)
    }
}

/// Whether a form's sources and destinations share runs that are long enough for [`stream`].
pub(crate) fn has_long_runs(form: &Form) -> bool {
    *form.work() == Work::Fill || schedule::shared_run_bytes(form) >= LEAST_STREAMED_BYTES
}

/// Each thread loads and stores the same vectors.
pub(crate) fn stream(tilings: &Tilings<'_>) -> Result<Schedule, Declined> {
    let shared = schedule::shared_run_bytes(tilings.form());
    let needs = format_args!("src and dst to share runs of {LEAST_STREAMED_BYTES} bytes");
    require(shared >= LEAST_STREAMED_BYTES, needs, format_args!("they share {shared}"))?;
    let Rated { cost, schedule } = tilings.best(Path::Vectors)?;

    let points = tilings.form().extents().into_iter().fold(1, i64::saturating_mul);
    let trusts_the_model = points >= LARGE_POINTS && tilings.info.lanes >= MANY_LANES;
    let gain = if trusts_the_model { 0.0 } else { LEAST_GAIN };
    let may_be_beaten = matches!(tilings.wanted, Wanted::Cheapest) && cost > 1.0 + gain;
    let is_beaten = may_be_beaten && tilings.staged().is_ok_and(|staged| staged.cost + gain < cost);
    require(!is_beaten, "runs that threads can take whole", "local memory is the faster way")?;
    Ok(schedule)
}

/// A plain transpose, which is what [`stage`] does for two tensors with aligned rows.
pub(crate) fn tile(tilings: &Tilings<'_>) -> Result<Schedule, Declined> {
    let form = tilings.form();
    require(form.one_src && form.one_dst, "one src and one dst", "there are several")?;
    let schedule = stage(tilings)?;
    let needs = format_args!("dst's rows to start on {}-byte boundaries", form.sector_bits / 8);
    require(!schedule.is_skewed(), needs, "they do not")?;
    Ok(schedule)
}

/// Each box goes through local memory.
pub(crate) fn stage(tilings: &Tilings<'_>) -> Result<Schedule, Declined> {
    Ok(tilings.staged()?.schedule)
}

/// Each thread collects words of the destination, element by element.
pub(crate) fn gather(tilings: &Tilings<'_>) -> Result<Schedule, Declined> {
    Ok(tilings.best(Path::Words)?.schedule)
}
