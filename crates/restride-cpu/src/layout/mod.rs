//! Cuts a plan into regions, in which every operand's offset is linear in a few loops.

mod alike;
mod cache;
mod groups;
mod image;
mod segments;
mod stripes;
mod tiling;

use restride_common::DataType;
use restride_plan::{Mapping, Plan, Program};
use smallvec::SmallVec;

pub(crate) use self::alike::Translation;
pub(crate) use self::groups::{group_loops, has_whole_groups};
pub(crate) use self::image::{Array, Style};
pub(crate) use self::segments::{Outline, Outlines, Placement, outlines};
pub(crate) use self::tiling::{Ranges, Tiling};

pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// The bytes of an element in scratch memory, where one of 4 bits has a byte.
pub(crate) fn element_bytes(ty: DataType) -> usize {
    ty.bits().div_ceil(8) as usize
}

/// A loop over an axis, in steps of `weight` indices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dim {
    pub(crate) axis: usize,
    pub(crate) weight: i64,
    pub(crate) size: i64,
}

/// The points of some loops, for each point of a region's shared loops.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nest {
    /// Which of the plan's pieces it is in.
    pub(crate) piece: usize,
    pub(crate) origin: Few<i64>,
    pub(crate) dims: Few<Dim>,
}

impl Nest {
    /// An operand's strides in its own loops, and then in the shared ones.
    pub(crate) fn strides(&self, mapping: &Mapping, shared: &[Dim]) -> Few<i64> {
        let stride = |dim: &Dim| {
            let (map, start) = (&mapping.axes[dim.axis], self.origin[dim.axis]);
            map.offset(start + dim.weight) - map.offset(start)
        };
        self.dims.iter().chain(shared).map(stride).collect()
    }

    /// Whether its source and destination start with different loops.
    pub(crate) fn transposes(&self, plan: &Plan, shared: &[Dim]) -> bool {
        let [src, dst] = self.first_loops(plan, shared);
        src != dst
    }

    /// Whether it only copies runs, which are too long to be transposed as elements.
    pub(crate) fn copies_runs(&self, plan: &Plan, shared: &[Dim]) -> bool {
        let (piece, [src, dst]) = (&plan.pieces()[self.piece], self.first_loops(plan, shared));
        let run = src.and_then(|at| self.dims.iter().chain(shared).nth(at));
        let widest = 64 / i64::from(piece.dst.data_type.bits());
        *piece.program == Program::Copy && src == dst && run.is_some_and(|run| run.size > widest)
    }

    /// The finest loop of its source, and that of its destination.
    fn first_loops(&self, plan: &Plan, shared: &[Dim]) -> [Option<usize>; 2] {
        let piece = &plan.pieces()[self.piece];
        [&piece.inputs[0], &piece.dst].map(|operand| {
            let strides = self.strides(&operand.mapping, shared);
            (0..strides.len()).min_by_key(|&at| strides[at].unsigned_abs())
        })
    }

    pub(crate) fn sizes(&self) -> Few<usize> {
        self.dims.iter().map(|dim| dim.size as usize).collect()
    }

    pub(crate) fn points(&self) -> i64 {
        self.dims.iter().map(|dim| dim.size).product()
    }
}

/// A part of one destination that a box puts together. What no cell covers is padding.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) whole: Nest,
    pub(crate) cells: Vec<Nest>,
}
