//! Dispatch, and sharing a plan's work among threads.

use std::sync::{Arc, OnceLock};

use restride_common::{Error, ErrorKind, Result};
use restride_plan::{BufferFacts, Plan, REFERENCE, Refusal, candidates};

use crate::layout::{Few, Translation};
use crate::memory::{Memory, Shared};
use crate::reference;
use crate::region::{Choices, Placed, Regions};
use crate::simd::Simd;
use crate::threads::share;
use crate::transfer::Place;
use crate::worker::{Arguments, Needs, Size, Worker};

/// The points in one of the reference's tasks.
const REFERENCE_POINTS: usize = 4096;

const STREAM: &str = "stream";
const TILE: &str = "tile";

/// The names of the implementations, in the order in which they are tried.
pub fn implementations() -> Vec<&'static str> {
    vec![STREAM, TILE, REFERENCE]
}

/// What a caller can ask of dispatch.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The instruction set.
    pub simd: Simd,
    /// The only implementation to try.
    pub implementation: Option<&'a str>,
}

/// A plan that is ready to run.
pub struct Primitive {
    plan: Arc<Plan>,
    simd: Simd,
    implementation: &'static str,
    refusals: Vec<Refusal>,
    /// The reference has none.
    regions: Option<Regions>,
    needs: Needs,
    /// The number of the task after the last of each placed region, or else of each piece.
    ends: Vec<usize>,
    size: Size,
    /// The same with loads that keep to the elements, once a gapped memory has needed it.
    exact: OnceLock<Result<Box<Primitive>>>,
}

impl Primitive {
    /// Takes the first implementation that accepts the plan, or else the one named.
    pub fn new(plan: Arc<Plan>, options: Options<'_>) -> Result<Self> {
        let Options { simd, implementation } = options;
        let size = Size::of(&plan);
        Self::dispatch(plan, Choices { simd, spans_gaps: true, size }, implementation)
    }

    fn dispatch(plan: Arc<Plan>, choices: Choices, implementation: Option<&str>) -> Result<Self> {
        let (names, mut refusals) = (implementations(), Vec::new());
        let regions =
            (implementation != Some(REFERENCE)).then(|| Regions::new(&plan, choices)).flatten();
        for &name in candidates(&names, |name| name, implementation)? {
            let refusal = match (name, &regions) {
                (_, None) if plan.pieces().iter().any(|x| x.search.is_some() && !x.merges()) => {
                    Refusal::new(name, "boxes that hold whole groups", "it has none for these")
                }
                (STREAM | TILE, None) => {
                    Refusal::new(name, "blocks and groups that line up", "they seldom do")
                }
                (STREAM, Some(all))
                    if all.distinct.iter().any(|region| !region.staged.steps.is_empty()) =>
                {
                    Refusal::new(
                        name,
                        "a plain copy of long runs",
                        "elements are converted or rearranged",
                    )
                }
                _ => return Ok(Self { refusals, ..Self::with(plan, choices, name, regions) }),
            };
            tracing::debug!("{refusal}");
            refusals.push(refusal);
        }
        Err(refusals.remove(0).into())
    }

    fn with(
        plan: Arc<Plan>,
        Choices { simd, size, .. }: Choices,
        implementation: &'static str,
        regions: Option<Regions>,
    ) -> Self {
        let mut ends: Vec<usize> = match &regions {
            Some(regions) => {
                regions.each_placed().map(|placed| placed.region.tiling.boxes()).collect()
            }
            None => plan
                .pieces()
                .iter()
                .map(|x| reference::points(x).div_ceil(REFERENCE_POINTS))
                .collect(),
        };
        (1..ends.len()).for_each(|at| ends[at] += ends[at - 1]);
        let needs = regions.as_ref().map(|all| Needs::of(&all.distinct)).unwrap_or_default();
        // So a run on this thread need not allocate.
        Worker::with(needs, |_| {});
        Self {
            plan,
            simd,
            implementation,
            refusals: Vec::new(),
            regions,
            needs,
            ends,
            size,
            exact: OnceLock::new(),
        }
    }

    /// The implementation that runs it.
    pub fn implementation(&self) -> &'static str {
        self.implementation
    }

    /// Why earlier implementations declined.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// A line for each region of equal boxes, on how it does their work.
    pub fn schedules(&self) -> Vec<String> {
        let regions = self.regions.iter().flat_map(Regions::each_placed);
        regions.map(|placed| format!("{}: {}", self.simd.name(), placed.region)).collect()
    }

    /// Checks and runs the plan. `buffers` says which memory each of its buffers is, and `scalars`
    /// holds the bits of its scalars.
    pub fn run(
        &self,
        memories: &mut [Memory<'_>],
        buffers: &[usize],
        scalars: &[u64],
    ) -> Result<()> {
        let (mut facts, mut shared) = (Few::new(), Few::new());
        memories.iter_mut().for_each(|memory| shared.push(Shared::new(memory)));
        for &identity in buffers {
            let len = shared.get(identity).map_or(0, |memory| memory.len as u64);
            facts.push(BufferFacts { identity, len });
        }
        self.plan.check_buffers(&facts)?;
        self.plan.check_scalars(scalars)?;
        let mut memories = Few::new();
        for (&index, arg) in buffers.iter().zip(self.plan.buffers()) {
            let usable = shared.get(index).filter(|memory| memory.writable || !arg.is_written);
            memories.push(*usable.ok_or_else(|| {
                let (name, problem) = (
                    arg.role.name(self.plan.primitive()),
                    format!("memory {index} is missing or read-only"),
                );
                let fix = "give a `Memory::Write` for a destination";
                Error::new(ErrorKind::InvalidArgument, name, problem, fix)
            })?);
        }
        let merges = self.plan.pieces().first().is_some_and(|piece| piece.merges());
        let mut each = self.plan.buffers().iter().zip(&memories);
        if merges && let Some((arg, _)) = each.find(|x| x.0.is_written && !x.1.has_words()) {
            let (name, fix) = (arg.role.name(self.plan.primitive()), "align it to 4 bytes");
            return Err(Error::new(ErrorKind::InvalidArgument, name, "is misaligned", fix));
        }
        let mut position = 0;
        if let Some(given) = self.plan.position() {
            let desc = &self.plan.buffers()[given.buffer].desc;
            let unused = 64 - desc.data_type().bits();
            // SAFETY: nothing else uses the memory yet.
            let code = unsafe { memories[given.buffer].read(64 - unused, desc.offset() as i64) };
            position = (code << unused) as i64 >> unused;
            if !(0..given.count).contains(&position) {
                return Ok(());
            }
        }
        let mut code = self;
        if self.reads_gaps(|at| memories[at].is_gapped) {
            let choices = Choices { simd: self.simd, spans_gaps: false, size: self.size };
            let exact = || Self::dispatch(Arc::clone(&self.plan), choices, None).map(Box::new);
            code = self.exact.get_or_init(exact).as_ref().map_err(Error::clone)?;
        }
        code.run_checked(&Arguments {
            plan: &self.plan,
            simd: self.simd,
            memories: &memories,
            scalars,
            position,
            size: self.size,
            translation: &Translation::default(),
        });
        Ok(())
    }

    /// Which region or piece a task is in, and its index there.
    fn task(&self, number: usize) -> (usize, usize) {
        let at = self.ends.partition_point(|&end| end <= number);
        (at, number - at.checked_sub(1).map_or(0, |before| self.ends[before]))
    }

    /// Whether a load takes in the gaps of one of these buffers.
    fn reads_gaps(&self, counts: impl Fn(usize) -> bool) -> bool {
        self.regions.iter().flat_map(Regions::each_placed).any(|Placed { region, translation }| {
            region.staged.loads.iter().any(|load| match load.ends[0].place {
                Place::Buffer(planned) if load.has_gaps => {
                    counts(translation.replacement(planned).buffer)
                }
                _ => false,
            })
        })
    }

    fn run_checked(&self, args: &Arguments<'_>) {
        let work = |numbers: &mut dyn Iterator<Item = usize>| {
            let tasks = numbers.map(|number| self.task(number));
            // SAFETY: each task runs once, tasks do not overlap, and neither do the buffers. Gaps
            // that may be written are read only where there is one thread.
            unsafe {
                match &self.regions {
                    Some(regions) => Worker::with(self.needs, |worker| {
                        worker.run(
                            args,
                            self.needs,
                            tasks.map(|(at, index)| (regions.placed(at), index)),
                        )
                    }),
                    None => tasks.for_each(|(at, index)| {
                        let (piece, first) = (&self.plan.pieces()[at], index * REFERENCE_POINTS);
                        reference::run(
                            args,
                            piece,
                            first..reference::points(piece).min(first + REFERENCE_POINTS),
                        )
                    }),
                }
            }
        };
        let count = self.ends.last().copied().unwrap_or(0);
        if self.size == Size::Small || self.reads_gaps(|at| args.memories[at].writable) {
            work(&mut (0..count));
        } else {
            share(count, work);
        }
        for piece in self.plan.pieces() {
            if let Some(offset) = piece.spare_nibble {
                // SAFETY: the other threads are done.
                unsafe {
                    args.memories[piece.dst.buffer].write(
                        4,
                        offset + args.shift(piece.dst.buffer),
                        0,
                    )
                };
            }
        }
    }
}

impl std::fmt::Debug for Primitive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Primitive").field("schedules", &self.schedules()).finish_non_exhaustive()
    }
}
