//! What a generic kernel may ask of an instruction set.

use bytemuck::Pod;

use super::{BLOCK, LINE, Words};

/// A vector of 16-byte lanes. Its functions may be called only if the processor has this vector's
/// instructions. A kernel knows that the processor has them if it holds an [`Isa`] whose `Wide`,
/// `Medium` or `Narrow` type is this vector.
pub(crate) trait Lanes: Pod {
    /// Loads each lane from the address that `lane` gives for its index.
    unsafe fn gather(lane: impl Fn(usize) -> *const u8) -> Self;

    /// Interleaves two vectors within each lane, as elements of `BYTES` bytes.
    /// The first result has the elements from the lanes' low halves, and the second has the rest.
    unsafe fn zip<const BYTES: usize>(self, other: Self) -> [Self; 2];

    /// Stores it around the caches, at an address that is aligned to its size. [`Isa::fence`] must
    /// follow before anything else accesses those bytes. This default body is an ordinary store,
    /// for the instruction sets that have no streamed stores here.
    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller gives the address of a vector.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

/// How many bytes one byte shuffle can pick from, and how many it gives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShuffleSizes {
    pub(crate) input: usize,
    pub(crate) output: usize,
}

/// A *pick* is one source vector of a byte shuffle, and the bytes that the result takes from it.
#[derive(Clone, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 needs all of it"))]
pub(crate) struct Pick {
    /// The offset at which the source vector starts.
    pub(crate) from: isize,
    /// For each byte of the result, its place in that vector, or 0x80 if it comes from elsewhere.
    pub(crate) places: [u8; 64],
    /// A bit for each byte of the result, which is set if that byte comes from this vector.
    pub(crate) mask: u64,
}

impl Pick {
    /// A source vector of which no byte is taken yet.
    pub(crate) fn of_nothing(from: isize) -> Self {
        Self { from, places: [0x80; 64], mask: 0 }
    }
}

/// Proof that the processor has a byte shuffle.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) trait Shuffler: Copy {
    /// What a shuffle gives.
    type Vector: Lanes;

    /// Loads the vector of each pick, and puts the picked bytes together. The picks must together
    /// fill the result.
    ///
    /// # Safety
    ///
    /// A whole vector can be read at each pick's offset from `from`.
    unsafe fn picked<const N: usize>(self, picks: &[Pick; N], from: *const u8) -> Self::Vector;

    /// As [`Isa::prefetch`].
    fn prefetch_source(self, at: *const u8);

    /// Gives a function that does the shuffle. It loads each pick's vector at that pick's offset
    /// from its first argument, and stores the picked bytes at its second argument.
    ///
    /// # Safety
    ///
    /// Wherever the function is called, a whole vector can be read at each pick, and a whole vector
    /// can be read and rewritten at the second argument.
    unsafe fn prepare<const N: usize>(self, picks: &[Pick; N]) -> impl Fn(*const u8, *mut u8);
}

/// As a [`Kernel`](super::Kernel), for any byte shuffle.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) trait ShuffleKernel {
    fn run<S: Shuffler>(self, shuffler: S);
}

/// How two words are compared. With a NaN, no comparison of floats holds.
#[derive(Clone, Copy)]
pub(crate) enum Comparison {
    LessFloats,
    EqualFloats,
    LessSigned,
}

/// What fills the upper bits of an integer that is widened.
#[derive(Clone, Copy)]
pub(crate) enum Extension {
    Zeros,
    Sign,
}

/// The two halves of a product of 64 bits.
pub(crate) struct Product<T> {
    pub(crate) low: T,
    pub(crate) high: T,
}

/// Declares operations on two vectors.
macro_rules! declare {
    ($($name:ident),*) => {
        $(fn $name(self, x: Self::Wide, y: Self::Wide) -> Self::Wide;)*
    };
}

/// Defines operations on two vectors, each by one of the processor's instructions.
#[allow(unused_macros, reason = "some targets have only the portable code")]
macro_rules! instructions {
    ($($name:ident => $instruction:expr),* $(,)?) => {$(
        #[inline(always)]
        fn $name(self, x: Self::Wide, y: Self::Wide) -> Self::Wide {
            let (x, y) = (bytemuck::cast(x), bytemuck::cast(y));
            // SAFETY: `self` proves that the processor has the instruction.
            bytemuck::cast(unsafe { $instruction(x, y) })
        }
    )*};
}
#[allow(unused_imports, reason = "some targets have only the portable code")]
pub(super) use instructions;

/// Proof that the processor has an instruction set, with that set's operations.
///
/// The operations on vectors treat them as *words* of 32 bits, which hold unsigned integers unless
/// the operation's name says otherwise. Kernels use these operations through
/// [`Words`] and [`Floats`](super::Floats). Codes in arrays are little-endian.
pub(crate) trait Isa: Copy {
    /// Its widest vector. The next two types are its narrower ones, and a set with fewer than three
    /// sizes repeats one.
    type Wide: Lanes;
    type Medium: Lanes;
    type Narrow: Lanes;
    /// As many of the widest vectors as hold a [`BLOCK`] of words.
    type Block: Pod + AsRef<[Self::Wide]> + AsMut<[Self::Wide]>;

    /// Whether the set is *native*, which means that its operations are the processor's own
    /// instructions and not portable Rust. A native set has instructions that convert f16s, and one
    /// that multiplies and adds.
    const IS_NATIVE: bool = true;

    declare!(and, or, xor, add, subtract, multiply, min, max);
    // The counts of these shifts must be below 32.
    declare!(shift_left, shift_right);
    declare!(add_floats, subtract_floats, multiply_floats, divide_floats);
    // Only `y` may be a NaN in these two, and the result is then a NaN.
    declare!(min_floats, max_floats);

    fn splat(self, word: u32) -> Self::Wide;

    fn multiply_wide(self, x: Self::Wide, factor: u32) -> Product<Self::Wide>;

    /// `x * y + z` in floats, which is rounded once or twice.
    fn multiply_add(self, x: Self::Wide, y: Self::Wide, z: Self::Wide) -> Self::Wide;

    /// The reciprocals of floats of moderate size, to about a unit in the last place.
    #[inline(always)]
    fn rough_reciprocal(self, x: Self::Wide) -> Self::Wide {
        self.divide_floats(self.splat(1f32.to_bits()), x)
    }

    /// The third word if the comparison holds between the first two, and else the fourth.
    fn select(self, comparison: Comparison, operands: [Self::Wide; 4]) -> Self::Wide;

    fn signed_to_floats(self, x: Self::Wide) -> Self::Wide;

    /// Rounds floats with magnitudes of up to 2^16 to the nearest integers, with ties to even. Only
    /// the low 16 bits of each result are valid. For a NaN, those bits are zero.
    fn round_to_integers(self, x: Self::Wide) -> Self::Wide;

    /// Rounds floats with magnitudes of up to 2^22 to the nearest whole floats, with ties to even.
    /// A zero may lose its sign.
    fn round_floats(self, x: Self::Wide) -> Self::Wide;

    fn widen_bytes(self, codes: [u8; BLOCK], extension: Extension) -> Self::Block;

    fn widen_16_bits(self, codes: [u16; BLOCK], extension: Extension) -> Self::Block;

    /// Converts f16s to f32s.
    fn widen_f16(self, codes: [u16; BLOCK]) -> Self::Block;

    /// Narrows words to their lowest bytes.
    fn narrow_to_bytes(self, words: Self::Block) -> [u8; BLOCK];

    /// Narrows words that are below 2^16 to 16 bits.
    fn narrow_to_16_bits(self, words: Self::Block) -> [u16; BLOCK];

    /// Narrows words to their upper 16 bits.
    #[inline(always)]
    fn narrow_to_upper_16_bits(self, words: Self::Block) -> [u16; BLOCK] {
        self.narrow_to_16_bits((Words::new(self, words) >> 16).block())
    }

    /// Converts f32s to f16s.
    fn narrow_to_f16(self, floats: Self::Block) -> [u16; BLOCK];

    /// Narrows words to their lowest bytes, and sets the bit with the number `sign_bit` in each
    /// byte whose counterpart in `floats` has its sign bit set.
    #[inline(always)]
    fn narrow_with_signs(
        self,
        words: Self::Block,
        floats: Self::Block,
        sign_bit: u32,
    ) -> [u8; BLOCK] {
        let signs = Words::new(self, floats) >> (31 - sign_bit) & 1 << sign_bit;
        self.narrow_to_bytes((Words::new(self, words) | signs).block())
    }

    /// Puts bytes that are below 16 two to a byte, the first of them in the low half.
    fn pack_nibbles(self, bytes: [u8; BLOCK]) -> [u8; BLOCK / 2];

    /// The reverse of [`Self::pack_nibbles`].
    fn unpack_nibbles(self, bytes: [u8; BLOCK / 2]) -> [u8; BLOCK];

    /// Replaces each byte, which is below 16, by the table's entry at that position.
    fn map_by_table(self, table: [u8; 16], bytes: [u8; BLOCK]) -> [u8; BLOCK];

    /// Gives the same block, but makes the compiler compute all its vectors before it uses any of
    /// them. To save registers, the compiler would otherwise take one vector through a whole chain
    /// of operations before it starts on the next.
    #[inline(always)]
    fn keep_together(self, block: Self::Block) -> Self::Block {
        block
    }

    /// Gives the same f16s, but keeps the compiler from computing them in narrower vectors.
    #[inline(always)]
    fn keep_whole(self, f16s: [u16; BLOCK]) -> [u16; BLOCK] {
        f16s
    }

    /// Copies `bytes` bytes with streamed stores. That number is 16, 32 or a multiple of 64.
    /// [`Isa::fence`] must follow before anything else accesses them. This is fast only if the rest
    /// of each cache line is stored at about the same time.
    ///
    /// # Safety
    ///
    /// Both pointers are valid for that many bytes, and `to` is aligned to that number or to a
    /// line.
    #[inline(always)]
    unsafe fn stream(self, from: *const u8, to: *mut u8, bytes: usize) {
        /// # Safety
        ///
        /// As above, and the processor has `V`.
        #[inline(always)]
        unsafe fn in_vectors<V: Lanes>(from: *const u8, to: *mut u8, bytes: usize) {
            for at in (0..bytes).step_by(size_of::<V>()) {
                // SAFETY: the caller gives valid addresses, and has the instructions.
                unsafe { from.add(at).cast::<V>().read_unaligned().stream(to.add(at)) }
            }
        }
        // SAFETY: the caller vouches for the addresses, and `self` proves the instructions.
        unsafe {
            match bytes {
                LINE.. => in_vectors::<Self::Wide>(from, to, bytes),
                32.. => in_vectors::<Self::Medium>(from, to, bytes),
                _ => in_vectors::<Self::Narrow>(from, to, bytes),
            }
        }
    }

    #[inline(always)]
    fn fence(self) {}

    #[inline(always)]
    fn prefetch(self, _: *const u8) {}
}
