//! The implementations that every device has, and what each of them asks of a form.

use std::borrow::Cow;
use std::cell::OnceCell;

use restride_xpu::DeviceInfo;

use crate::dispatch::Options;
use crate::extend::{Declined, require};
use crate::form::Form;
use crate::schedule::{self, Overhang, Path, Schedule};

/// Shorter runs than this are faster through local memory.
const LEAST_STREAMED_BYTES: i64 = 32;
/// The cost model knows large tensors on GPUs with wide sub-groups. Elsewhere, local memory must
/// promise to save this much of a copy's time.
const LEAST_GAIN: f64 = 0.07;
const LARGE_POINTS: i64 = 1 << 22;
const WIDE_LANES: u32 = 32;
/// How many tilings are tried, since one can turn out too large once its image is padded.
const SPARE_TILINGS: usize = 2;

/// The search for a form's schedule. It looks at each path only once.
pub(crate) struct Search<'a> {
    form: Cow<'a, Form>,
    overhang: Option<Overhang>,
    info: &'a DeviceInfo,
    options: Options<'a>,
    found: [OnceCell<Option<(f64, Schedule)>>; 3],
}

impl<'a> Search<'a> {
    pub(crate) fn new(form: &'a Form, info: &'a DeviceInfo, options: Options<'a>) -> Self {
        let (form, overhang) = Overhang::applied(form);
        Self { form, overhang, info, options, found: Default::default() }
    }

    /// The cheapest schedule on a path, and its cost.
    fn best(&self, path: Path) -> Result<(f64, Schedule), Declined> {
        let Self { ref form, overhang, info, .. } = *self;
        if let Some(tiling) = self.options.tiling {
            schedule::check_forced(form, path, tiling, info)?;
        }
        let found = self.found[path as usize].get_or_init(|| {
            let ranked = match self.options.tiling {
                Some(tiling) => vec![(0.0, tiling.clone())],
                None => schedule::tilings(form, path, info, SPARE_TILINGS),
            };
            ranked.into_iter().find_map(|(cost, tiling)| {
                Some((cost, Schedule::new(form, overhang, tiling, info)?))
            })
        });
        found.clone().ok_or_else(|| {
            if form.search().is_some() {
                return ("a box that holds whole groups".into(), "they are too large".into());
            }
            (
                "a box in local memory".into(),
                format!("the device has {} bytes", info.local_memory_bytes),
            )
        })
    }

    fn staged(&self) -> Result<(f64, Schedule), Declined> {
        let (form, found) = (&*self.form, "the outputs have padding between them");
        require(
            form.one_src || form.one_dst,
            "all parts to meet in one tensor without gaps",
            found,
        )?;
        require(!form.merges(), "a dst", "this only measures src")?;
        let strided = schedule::strided_side(form);
        require(
            strided.is_none(),
            "src and dst to have a stride of 1",
            format_args!("{} has none", strided.unwrap_or_default()),
        )?;
        self.best(Path::Local)
    }
}

pub(crate) fn streams(form: &Form) -> bool {
    schedule::shared_run_bytes(form) >= LEAST_STREAMED_BYTES
}

pub(crate) fn stream(search: &Search<'_>) -> Result<Schedule, Declined> {
    let shared = schedule::shared_run_bytes(&search.form);
    let needs = format_args!("src and dst to share runs of {LEAST_STREAMED_BYTES} bytes");
    require(shared >= LEAST_STREAMED_BYTES, needs, format_args!("they share {shared}"))?;
    let (cost, schedule) = search.best(Path::Vectors)?;
    let points = search.form.extents().into_iter().fold(1, i64::saturating_mul);
    let is_known = points >= LARGE_POINTS && search.info.lanes >= WIDE_LANES;
    let gain = if is_known { 0.0 } else { LEAST_GAIN };
    let has_rival = search.options.implementation.is_none() && cost > 1.0 + gain;
    let is_beaten = has_rival && search.staged().is_ok_and(|staged| staged.0 + gain < cost);
    require(!is_beaten, "runs that threads can take whole", "local memory is the faster way")?;
    Ok(schedule)
}

pub(crate) fn tile(search: &Search<'_>) -> Result<Schedule, Declined> {
    require(
        search.form.one_src && search.form.one_dst,
        "one src and one dst",
        "there are several",
    )?;
    let schedule = stage(search)?;
    require(!schedule.is_skewed(), "dst's rows to start on 32-byte boundaries", "they do not")?;
    Ok(schedule)
}

pub(crate) fn stage(search: &Search<'_>) -> Result<Schedule, Declined> {
    Ok(search.staged()?.1)
}

pub(crate) fn gather(search: &Search<'_>) -> Result<Schedule, Declined> {
    Ok(search.best(Path::Words)?.1)
}
