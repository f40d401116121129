//! How another crate adds an implementation for one family of devices.
//!
//! Such an implementation is an *extension*. The other crate implements [`Extension`] and passes it
//! to [`Gpu::with_extensions`](crate::Gpu::with_extensions). The extension then gets a [`Request`]
//! for each *job*, which is the pieces of a stage that one kernel handles together. It either
//! declines, or calls [`Request::start`] and writes a kernel with the [`Generator`] that this
//! returns.

use std::ops::Range;

use restride_ir::symbolic::{Bits, Context, Expr, Mask, Place};
use restride_plan::{Plan, Side, Stage};
use restride_xpu::{Engine, KernelBlob};

pub use crate::declined::{Declined, require};
use crate::emit::{self, Emitted, Frame, Grid, Loaded, Neighbours, Source};
use crate::form::Form;
use crate::schedule::Point;

/// An implementation that is tried in addition to the ones that every device has.
///
/// # Safety
///
/// Its kernels must access only the elements that the [`Generator`] maps, and must store each point
/// once.
pub unsafe trait Extension: Send + Sync {
    /// Its name in [`Gpu::implementations`](crate::Gpu::implementations), by which a caller can ask
    /// for it.
    fn name(&self) -> &'static str;

    /// The name of the implementation that is to be tried just after this one. If no implementation
    /// has that name, this one is tried just before the last, `ref:any`.
    fn precedes(&self) -> &'static str;

    /// Whether it looks at more of the plan than the job's pieces, such as the tensors'
    /// descriptors. If so, a kernel is not cached once this extension has been tried for it,
    /// because the cache's key covers only the pieces.
    fn reads_descriptors(&self) -> bool;

    /// Writes the kernel of one job, or declines. It is asked only for work that computes each
    /// element by itself: not for a fill, a reduce, or a quantize that finds its own scales.
    fn generate<'a>(&self, request: &Request<'a>) -> Result<Generator<'a>, Declined>;
}

/// What an extension is asked to write a kernel for: one job of a plan.
#[derive(Debug)]
pub struct Request<'a> {
    /// The whole plan.
    pub plan: &'a Plan,
    /// The stage that the job belongs to.
    pub stage: &'a Stage,
    /// The engine that it is for.
    pub engine: &'a Engine,
    /// The cache blob that the caller gave. If there is one, kernels come from it and none is
    /// compiled.
    pub blob: Option<&'a KernelBlob<'a>>,
    pub(crate) form: &'a Form,
}

/// How many threads a kernel has, and how they are divided into work-groups and sub-groups.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    /// The number of work-groups.
    pub work_groups: u64,
    /// The number of threads in each.
    pub per_work_group: i64,
    /// The size of a sub-group, if the kernel depends on it.
    pub sub_group_size: Option<u32>,
}

/// Where one element is.
#[derive(Clone, Debug)]
pub struct Location {
    /// Its buffer.
    pub place: Place,
    /// Its offset there, in elements.
    pub offset: Expr,
}

impl<'a> Request<'a> {
    /// The coordinates that the job writes on each of the stage's axes.
    pub fn window(&self) -> Result<Vec<Range<i64>>, Declined> {
        let unknown = || Declined::new("sizes that are known at creation", "they vary");
        self.form.known_window().ok_or_else(unknown)
    }

    /// Starts a kernel. `description` says how the kernel shares its points among threads, and
    /// appears in [`Primitive::schedules`](crate::Primitive::schedules).
    pub fn start(&self, name: &str, description: String, threads: Threads) -> Generator<'a> {
        let grid = Grid::new(threads.work_groups, self.engine.info());
        let mut cx = grid.start_kernel(name, threads.per_work_group, threads.sub_group_size);
        let frame = Frame::new(&mut cx, self.form, grid);
        Generator { cx, frame, grid, description }
    }
}

/// A kernel that is being written, whose parameters are already declared.
///
/// Its methods take each *point* as a list with a coordinate on each of the stage's axes.
pub struct Generator<'a> {
    /// The context through which the extension adds its own instructions to the kernel.
    pub cx: Context,
    frame: Frame<'a>,
    grid: Grid,
    description: String,
}

impl std::fmt::Debug for Generator<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Generator").field("description", &self.description).finish_non_exhaustive()
    }
}

fn always_active(points: Vec<Vec<Expr>>) -> Vec<Point> {
    points.into_iter().map(|at| Point { at, active: Mask::always() }).collect()
}

impl Generator<'_> {
    /// Cuts the work-group's index into digits of these sizes, lowest first. For example, the sizes
    /// `[4, 3]` give `[index % 4, index / 4]`. There must be at least one size.
    pub fn group(&mut self, sizes: &[i64]) -> Vec<Expr> {
        let sizes: Vec<Expr> = sizes.iter().map(|&size| size.into()).collect();
        emit::unflatten(&mut self.cx, self.frame.work_group(), &sizes)
    }

    /// Loads, converts and stores these points, leaving out any that are outside
    /// [`Request::window`].
    pub fn move_points(&mut self, points: Vec<Vec<Expr>>) -> Result<(), Declined> {
        Ok(emit::move_points(&mut self.frame, &mut self.cx, &always_active(points), None)?)
    }

    /// Where a point is in a reorder's source or destination.
    pub fn locate(&mut self, side: Side, point: &[Expr]) -> Location {
        let class = &self.frame.form.classes[0];
        let operand = if side == Side::Source { class.src() } else { &class.dst };
        let element = self.frame.shared_element(&mut self.cx, operand, point, Mask::always());
        Location { place: self.frame.place(operand), offset: element.offset }
    }

    /// Runs a reorder's conversion. `source` has the source's element at each point, and the result
    /// has the destination's.
    pub fn convert(&mut self, points: Vec<Vec<Expr>>, source: Vec<Bits>) -> Vec<Bits> {
        let Self { cx, frame, .. } = self;
        let (class, points) = (&frame.form.classes[0], always_active(points));
        let mut loaded = Loaded::new(frame, cx, class, &points, Source::Supplied);
        loaded.supply(0..points.len(), &source);
        loaded.compute(frame, cx, 0..points.len(), Neighbours::StoreTheirOwn)
    }

    /// The kernel and its description.
    pub(crate) fn finish(self) -> (Emitted, String) {
        (Emitted { kernel: self.cx.builder.finish(), grid: self.grid }, self.description)
    }
}
