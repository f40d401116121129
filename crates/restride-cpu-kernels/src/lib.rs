//! The innermost loops of restride's CPU engine, compiled for each instruction set.
//!
//! A *kernel* here knows only the bytes that it is given, and nothing of plans or threads. Most
//! kernels work in a *workspace*, which is a thread's own memory and small enough to stay in its
//! cache.
//!
//! A *line* is a cache line, of [`LINE`] bytes. A *streamed* store writes a whole line to memory
//! without bringing it into the caches. A *nibble* is an element of 4 bits. A kernel's two *sides*
//! are the array that it reads and the array that it writes. Its *reach* on a side is how many
//! bytes of that array it may access, counted from the start.
//!
//! A *memory* is one borrowed range of bytes, which holds a tensor or a workspace. A side's
//! *finest* loop is the one in which that side has its least stride.
//!
//! In this crate, a *block* is always the [`BLOCK`](convert::BLOCK) numbers that a kernel computes
//! with side by side, and never a layout's block. A *word* is 32 bits, and a *lane* is 16 bytes of
//! a vector.
//!
//! | Module | Its kernels |
//! |---|---|
//! | [`copy`] | bring bytes from tensors into a workspace, and back |
//! | [`moves`] | change the order of elements |
//! | [`convert`] | decode elements to numbers, compute with those, and encode them |
//! | [`reduce`] | take a maximum or a sum of each group of elements |
//! | [`search`] | sum the errors that a scale gives each group |
//!
//! Each kernel takes a [`Simd`], which picks the instructions. No public function that leads to
//! vector code is generic, so all that code is compiled here, and only once.
//!
//! ```
//! use restride_common::DataType;
//! use restride_cpu_kernels::Simd;
//! use restride_cpu_kernels::convert::{GRAIN, Number};
//!
//! let (codes, mut numbers) = ([0xff; GRAIN], [0f32; GRAIN]);
//! f32::decode_all(Simd::default(), DataType::S8, &codes, &mut numbers);
//! assert_eq!(numbers, [-1.0; GRAIN]);
//! ```

pub mod convert;
pub mod copy;
mod memory;
pub mod moves;
pub mod reduce;
pub mod search;
mod simd;

pub use memory::{Access, SharedBytes};
use restride_common::DataType;
pub use simd::{LINE, Simd};

/// The bytes of an element in a workspace, where even a nibble has a whole byte.
#[inline]
pub fn element_bytes(ty: DataType) -> usize {
    ty.bits().div_ceil(8) as usize
}

/// One value for the side that is read, and one for the side that is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair<T> {
    /// The value for the side that is read.
    pub from: T,
    /// The value for the side that is written.
    pub to: T,
}

/// A loop that goes through two arrays at once. A `Loop<isize>` may go backward through the first.
#[derive(Clone, Copy, Debug)]
pub struct Loop<Stride = usize> {
    /// How many iterations it has.
    pub size: usize,
    /// Its stride in the array that is read.
    pub from: Stride,
    /// Its stride in the array that is written.
    pub to: usize,
}

impl Loop {
    /// Whether each stride of `next` is this loop's stride times its size, so that the two loops
    /// can be merged into one.
    #[inline]
    pub fn is_continued_by(self, next: Self) -> bool {
        self.signed().is_continued_by_signed(next.signed())
    }

    /// The same loop, in the type that could go backward.
    #[inline]
    pub fn signed(self) -> Loop<isize> {
        Loop { size: self.size, from: self.from as isize, to: self.to }
    }
}

impl Loop<isize> {
    /// As [`Loop::is_continued_by`].
    #[inline]
    fn is_continued_by_signed(self, next: Self) -> bool {
        self.from * self.size as isize == next.from && self.to * self.size == next.to
    }

    /// None if it goes backward.
    fn forward(self) -> Option<Loop> {
        Some(Loop { size: self.size, from: self.from.try_into().ok()?, to: self.to })
    }
}

/// Whether stores to a tensor go through the caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stores {
    /// The stores go through the caches, as ordinary stores do.
    #[default]
    Cached,
    /// Whole cache lines bypass the caches. [`Simd::fence`] must follow before anything else reads
    /// or writes those lines.
    Streamed,
}
