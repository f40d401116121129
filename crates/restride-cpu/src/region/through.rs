//! Transposes a box from the source straight into the destination.

use std::fmt;

use restride_plan::{Plan, Program};

use super::Choices;
use crate::layout::{Array, Few, Nest, Style, Target, Tiling, element_bytes};
use crate::moves::{Ahead, Loop, Loops, Transpose, in_bytes};
use crate::simd::{Isa, Kernel, LINE};
use crate::transfer::{End, Place, Transfer};
use crate::worker::{Arguments, Size, Tensor};

/// Each loop whose last box is shorter doubles the sizes that boxes have.
const MOST_SIZES: usize = 16;
/// On AMD's cores, rows that are a multiple of this apart are faster through scratch memory.
const CROWDED_BYTES: usize = 4096;

/// The way for a region's boxes of one size.
#[derive(Debug)]
pub(crate) struct Through {
    counts: Few<i64>,
    transpose: Transpose,
    /// The source and the destination, each with its bytes from a box's first element to its last.
    sides: [(End, usize); 2],
    /// How many of their strides are the cell's own, and the bytes of an element.
    own: usize,
    bytes: usize,
    /// An offset in each line of a box's source.
    lines: Vec<u32>,
}

impl Through {
    /// One for each size of box that allows it.
    pub(super) fn all(
        plan: &Plan,
        choices: Choices,
        targets: &[Target],
        tiling: &Tiling,
    ) -> Vec<Self> {
        let [Target { whole, cells }] = targets else { return Vec::new() };
        let [cell] = &cells[..] else { return Vec::new() };
        let piece = &plan.pieces()[cell.piece];
        let only_copies = *piece.program == Program::Copy
            && piece.search.is_none()
            && cell.points() == whole.points();
        if choices.size == Size::Small || !only_copies || piece.dst.data_type.bits() < 8 {
            return Vec::new();
        }
        tiling
            .of_each_size()
            .take(MOST_SIZES)
            .filter_map(|tiling| Self::new(plan, choices, cell, tiling))
            .collect()
    }

    fn new(plan: &Plan, choices: Choices, cell: &Nest, tiling: Tiling) -> Option<Self> {
        let (piece, sizes, own) = (&plan.pieces()[cell.piece], tiling.sizes(cell), cell.dims.len());
        let bytes = element_bytes(piece.dst.data_type);
        let [src, dst] = [&piece.inputs[0], &piece.dst]
            .map(|x| End::in_nest(cell, Place::Buffer(x.buffer), &x.mapping, &tiling));
        let from = Array::in_source(&sizes, &src.strides, bytes)?;
        let to = Array::in_tensor(&sizes, &dst.strides, bytes)?;
        let is_crowded =
            |&stride: &usize| stride > 0 && (stride * bytes).is_multiple_of(CROWDED_BYTES);
        if to.strides.iter().any(is_crowded) {
            return None;
        }
        let each = sizes.iter().zip(from.strides.iter().zip(&to.strides));
        let loops: Loops =
            each.map(|(size, (&from, &to))| Loop { size: size.0, from, to }).collect();
        let loops = in_bytes(&loops, bytes);
        let transpose = Transpose::new(choices.simd, loops[0].size, &loops[1..])
            .filter(|own| choices.size != Size::Streamed || own.stores_lines(choices.simd))?;
        let image = End::of(&Array::new(&sizes, &src.strides, bytes, Style::EXACT));
        let load =
            Transfer::new([src.clone(), image], 8 * bytes as u32, (&sizes, own), Style::EXACT);
        let lines = load.source_lines(&tiling.counts);
        let sides = [(src, from.len * bytes), (dst, to.len * bytes)];
        Some(Self { counts: tiling.counts, transpose, sides, own, bytes, lines })
    }

    /// Where the box with these ranges starts on each side. None if it has another size, or if
    /// its streamed stores would not be whole lines.
    #[inline(always)]
    pub(crate) fn ends(&self, args: &Arguments<'_>, ranges: &[(i64, i64)]) -> Option<[*mut u8; 2]> {
        if !ranges.iter().map(|range| &range.1).eq(&self.counts) {
            return None;
        }
        let [from, to] = self.sides.each_ref().map(|(end, reach)| {
            let Place::Buffer(buffer) = end.place else { unreachable!("it has no image") };
            let Tensor { memory, shift } = args.tensor(buffer);
            memory.at((end.first(self.own, ranges) + shift) * self.bytes as i64, *reach)
        });
        (args.size != Size::Streamed || to.addr().is_multiple_of(LINE)).then_some([from, to])
    }

    /// The source of the box with these ranges.
    pub(crate) fn ahead(&self, args: &Arguments<'_>, ranges: &[(i64, i64)]) -> Ahead<'_> {
        self.ends(args, ranges)
            .map(|[start, _]| Ahead { start, lines: &self.lines })
            .unwrap_or_default()
    }

    /// Writes a box that has [`Self::ends`], and meanwhile prefetches another.
    ///
    /// # Safety
    ///
    /// No other thread accesses the box's destination, or stores to its source.
    pub(crate) unsafe fn run(&self, args: &Arguments<'_>, ranges: &[(i64, i64)], ahead: Ahead<'_>) {
        let ends = self.ends(args, ranges).expect("its task checked it");
        args.simd.run(Run {
            transpose: &self.transpose,
            ends,
            ahead,
            streams: args.size == Size::Streamed,
        })
    }
}

/// A box whose ends were checked.
struct Run<'a> {
    transpose: &'a Transpose,
    ends: [*mut u8; 2],
    ahead: Ahead<'a>,
    streams: bool,
}

impl Kernel for Run<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let Self { transpose, ends: [from, to], ahead, streams } = self;
        // SAFETY: a transpose keeps to its elements, which are in the memories and this thread's.
        unsafe {
            if streams {
                transpose.stream(isa, from, to, ahead)
            } else {
                transpose.run::<I>(0..transpose.tiles(), from, to)
            }
        }
    }
}

impl fmt::Display for Through {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("transpose straight into dst")
    }
}
