//! The loop of a recode, which is compiled for each pair of types.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, cast};
use restride_common::DataType;

use super::{Arrays, Formula, HALF_BLOCK, Packing, Parameters, Recode, Scaling};
use crate::convert::Pattern;
use crate::convert::blocks::{decode, encode};
use crate::convert::fixed::{Fixed, with_fixed};
use crate::simd::{BLOCK, Floats, Isa, Kernel, LINE, Simd, keep_loop};
use crate::{Pair, Stores};

/// Evaluates to `Some($body)`, with `$src` and `$dst` as the [`Fixed`] types of a pair. It gives
/// None unless both types are in the lists below, and at least one is a float of 16 or 32 bits.
macro_rules! with_pair {
    ($src:ident, $dst:ident = $types:expr, $body:expr) => {
        with_pair!($src, $dst = $types, $body; [F32, Bf16, F16], [S16, S8, U8, S4, U4, F8E4m3, F8E5m2, F4E2m1])
    };
    ($src:ident, $dst:ident = $types:expr, $body:expr; $wide:tt, $narrow:tt) => {
        with_fixed!(
            $src = $types.from,
            $wide,
            with_fixed!($dst = $types.to, $wide, Some($body), with_fixed!($dst = $types.to, $narrow, Some($body), None)),
            with_fixed!($src = $types.from, $narrow, with_fixed!($dst = $types.to, $wide, Some($body), None), None)
        )
    };
}

pub(super) fn exists(types: Pair<DataType>) -> bool {
    with_pair!(_S, _D = types, ()).is_some()
}

/// Some rows of a recode, with addresses that are valid for all of its reach.
pub(super) struct Checked<'a> {
    pub(super) recode: &'a Recode,
    pub(super) arrays: &'a Arrays<'a>,
    pub(super) rows: Range<usize>,
    pub(super) codes: Pair<*mut u8>,
    pub(super) parameters: Parameters<*mut f32>,
}

impl Checked<'_> {
    pub(super) fn run(&self, simd: Simd) {
        with_pair!(S, D = self.recode.formula.types, simd.run(Between::<S, D>(self, PhantomData)))
            .expect("it is planned only where it exists");
    }
}

/// The values of a parameter for each half of a block.
type Halves = [[f32; HALF_BLOCK]; 2];

/// Where the values of a parameter are for the blocks of one stretch.
#[derive(Clone, Copy)]
struct Values {
    /// The address of the values for each half of the first block.
    halves: [*const f32; 2],
    /// A mask for an element's position in the stretch. It is all ones if the values are
    /// consecutive, and 0 if all elements share one value.
    advance: usize,
}

impl Values {
    /// The values of a stretch, of which the first is at `first`. If the stretch is only half a
    /// block, the next stretch fills the other half, and `next` is the distance to its values.
    ///
    /// If all elements share one value, that value is repeated in `copies`, so that a single loop
    /// serves both patterns.
    ///
    /// # Safety
    ///
    /// The values are within the reach.
    #[inline(always)]
    unsafe fn new(
        pattern: Pattern,
        first: *const f32,
        next: Option<u32>,
        copies: &mut Halves,
    ) -> Self {
        if pattern == Pattern::Consecutive {
            let second = first.wrapping_add(next.map_or(HALF_BLOCK, |stride| stride as usize));
            return Self { halves: [first, second], advance: usize::MAX };
        }
        // SAFETY: the caller promises that the values can be read.
        unsafe {
            copies[0] = [first.read_unaligned(); _];
            if let Some(stride) = next {
                copies[1] = [first.add(stride as usize).read_unaligned(); _];
            }
        }
        Self {
            halves: [copies[0].as_ptr(), copies[usize::from(next.is_some())].as_ptr()],
            advance: 0,
        }
    }

    /// The values for the block that starts at this element of the stretch.
    ///
    /// # Safety
    ///
    /// The block is within the stretch.
    #[inline(always)]
    unsafe fn of_block<I: Isa>(self, isa: I, element: usize) -> Floats<I> {
        // SAFETY: a stretch's values are within the reach, or are copies.
        let half = |at: usize| unsafe {
            self.halves[at].add(element & self.advance).cast::<[f32; HALF_BLOCK]>().read_unaligned()
        };
        Floats::of(isa, cast([half(0), half(1)]))
    }
}

/// A block that is ready to be encoded, and the address at which it is to be stored. A null address
/// means that there is no block yet.
struct Decoded<I: Isa> {
    numbers: Floats<I>,
    to: *mut u8,
}

impl<I: Isa> Decoded<I> {
    /// # Safety
    ///
    /// A block can be written at `self.to`. With streamed stores, that address is aligned to the
    /// size of the block's codes or to a cache line.
    #[inline(always)]
    unsafe fn store<T: Fixed>(self, formula: &Formula, stores: Stores) {
        let Self { numbers, to } = self;
        if to.is_null() {
            return;
        }
        let (isa, codes) = (numbers.isa(), encode::<I, T>(numbers, formula.saturate_fp8));
        // SAFETY: the caller vouches for the place.
        unsafe {
            if const { T::TYPE.bits() == 4 } && formula.packings.to == Packing::Pairs {
                store(isa, isa.pack_nibbles(cast(codes)), to, stores);
            } else {
                store(isa, codes, to, stores);
            }
        }
    }
}

/// The kernel for a pair of types.
struct Between<'a, S, D>(&'a Checked<'a>, PhantomData<(S, D)>);

impl<S: Fixed, D: Fixed> Kernel for Between<'_, S, D> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        if const { I::IS_NATIVE } {
            // SAFETY: only `Recode::run` runs this kernel. It has checked the reach, and its caller
            // rules out races.
            unsafe { self.rows(isa) }
        } else {
            unreachable!("it is planned only where it exists");
        }
    }
}

impl<S: Fixed, D: Fixed> Between<'_, S, D> {
    /// # Safety
    ///
    /// As for [`Recode::run`].
    #[inline(always)]
    unsafe fn rows<I: Isa>(self, isa: I) {
        let Checked {
            recode: Recode { formula, rows, .. },
            arrays,
            rows: range,
            codes,
            parameters,
        } = self.0;
        let (formula, stores) = (*formula, arrays.stores);
        let has_zero_point = formula.has_zero_point && !(S::TYPE.is_float() && D::TYPE.is_float());
        let (src_bytes, dst_bytes) =
            (offsets::<S>(formula.packings.from), offsets::<D>(formula.packings.to));
        let mut copies = Parameters::<Halves>::default();
        // A block is encoded only after the next one has been decoded. The processor then has two
        // short chains of instructions to work on, and not one long one.
        let mut waiting = Decoded { numbers: Floats::splat(isa, 0.0), to: std::ptr::null_mut() };
        for at in range.clone() {
            let row = &rows[at];
            let later = at + arrays.rows_ahead;
            let ahead = match later.checked_sub(rows.len()) {
                None => codes.from.wrapping_add(src_bytes(rows[later].starts.from as usize)),
                Some(later) => {
                    arrays.next_source.wrapping_add(src_bytes(rows[later].starts.from as usize))
                }
            };
            let from = codes.from.wrapping_add(src_bytes(row.starts.from as usize));
            let to = codes.to.wrapping_add(dst_bytes(row.starts.to as usize));
            // Stretches of half a block are taken two at a time.
            let are_halves = row.len as usize == HALF_BLOCK;
            let (together, last) = if are_halves { (2, 0) } else { (1, row.len as usize - BLOCK) };
            let mut stretch = 0;
            while stretch < row.count as usize {
                let unused = Values { halves: [std::ptr::null(); 2], advance: 0 };
                let mut values = Parameters { scale: unused, zero_point: unused };
                macro_rules! find {
                    ($name:ident) => {{
                        let first =
                            row.firsts.$name as usize + stretch * row.strides.$name as usize;
                        let next = are_halves.then_some(row.strides.$name);
                        // SAFETY: the reach covers the values of each stretch.
                        values.$name = unsafe {
                            Values::new(
                                formula.patterns.$name,
                                parameters.$name.add(first),
                                next,
                                &mut copies.$name,
                            )
                        };
                    }};
                }
                if formula.scaling != Scaling::None {
                    find!(scale);
                }
                if has_zero_point {
                    find!(zero_point);
                }
                let (start, mut element) = (stretch * row.len as usize, 0);
                loop {
                    for line in 0..(BLOCK * size_of::<S::Stored>()).div_ceil(LINE) {
                        isa.prefetch(ahead.wrapping_add(src_bytes(start + element) + line * LINE));
                    }
                    // SAFETY: the block is within its row, and the caller vouches for streamed
                    // stores.
                    unsafe {
                        let numbers = load::<I, S>(
                            isa,
                            from.add(src_bytes(start + element)),
                            formula.packings.from,
                        );
                        let numbers = Self::scaled(isa, &formula, numbers, values, element);
                        let to = to.add(dst_bytes(start + element));
                        std::mem::replace(&mut waiting, Decoded { numbers, to })
                            .store::<D>(&formula, stores);
                    }
                    keep_loop();
                    if element == last {
                        break;
                    }
                    element = last.min(element + BLOCK);
                }
                stretch += together;
            }
        }
        // SAFETY: the block is within its row, and the caller vouches for streamed stores.
        unsafe { waiting.store::<D>(&formula, stores) }
    }

    /// Applies the zero point and the scale to the block that starts at this element of its stretch.
    ///
    /// # Safety
    ///
    /// The values are that stretch's, for each parameter that the formula has.
    #[inline(always)]
    unsafe fn scaled<I: Isa>(
        isa: I,
        formula: &Formula,
        mut numbers: Floats<I>,
        Parameters { scale, zero_point }: Parameters<Values>,
        element: usize,
    ) -> Floats<I> {
        // SAFETY: the caller vouches for the values.
        unsafe {
            if const { !S::TYPE.is_float() } && formula.has_zero_point {
                numbers = numbers - zero_point.of_block(isa, element);
            }
            numbers = match formula.scaling {
                Scaling::Times => numbers * scale.of_block(isa, element),
                Scaling::Over => numbers / scale.of_block(isa, element),
                Scaling::None => numbers,
            };
            if const { !D::TYPE.is_float() } && formula.has_zero_point {
                numbers = numbers + zero_point.of_block(isa, element);
            }
        }
        numbers
    }
}

/// The function that gives the bytes of a number of elements.
#[inline(always)]
fn offsets<T: Fixed>(packing: Packing) -> impl Fn(usize) -> usize {
    let halving = u32::from(T::TYPE.bits() == 4 && packing == Packing::Pairs);
    move |elements| (elements * size_of::<T::Stored>()) >> halving
}

/// # Safety
///
/// A block can be read at the address.
#[inline(always)]
unsafe fn load<I: Isa, T: Fixed>(isa: I, from: *const u8, packing: Packing) -> Floats<I> {
    // SAFETY: the caller gives the address of a block.
    unsafe {
        if const { T::TYPE.bits() == 4 } && packing == Packing::Pairs {
            decode::<I, T>(isa, cast(isa.unpack_nibbles(from.cast::<[u8; HALF_BLOCK]>().read())))
        } else {
            decode::<I, T>(isa, from.cast::<[T::Stored; BLOCK]>().read_unaligned())
        }
    }
}

/// # Safety
///
/// The codes can be written at the address. With streamed stores, the address is aligned to their
/// size or to a cache line.
#[inline(always)]
unsafe fn store<I: Isa, Codes: Pod>(isa: I, codes: Codes, to: *mut u8, stores: Stores) {
    // SAFETY: the caller vouches for the address.
    unsafe {
        match stores {
            Stores::Streamed => isa.stream((&raw const codes).cast(), to, size_of::<Codes>()),
            Stores::Cached => to.cast::<Codes>().write_unaligned(codes),
        }
    }
}
