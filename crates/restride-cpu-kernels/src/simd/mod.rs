//! The instruction sets, and how one generic kernel is compiled for each of them.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use restride_common::DataType::F16;
use restride_common::convert::{Mode, decode_f32, encode_f32};

/// The bytes of a cache line.
pub const LINE: usize = 64;

/// An instruction set that this processor has. All give the same bits.
#[derive(Clone, Copy, Debug)]
pub struct Simd(Token);

impl PartialEq for Simd {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(&self.0) == std::mem::discriminant(&other.0)
    }
}

/// A *token* is a value that can exist only if the processor has the instructions that it is named
/// for. Holding one makes it safe to run those instructions.
#[derive(Clone, Copy, Debug)]
enum Token {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512, x86::Avx2, Option<x86::Vbmi>),
}

/// A kernel that is passed by reference. Passing it by value would copy it with wide loads, and
/// such a load waits until all earlier stores, streamed ones too, have left the core.
struct Lent<'a, K>(&'a mut Option<K>);

impl<K> Lent<'_, K> {
    #[inline(always)]
    fn take(self) -> K {
        self.0.take().expect("a kernel is lent once")
    }
}

/// Runs a lent kernel with a token's instructions.
#[cfg(target_arch = "x86_64")]
macro_rules! enabled {
    ($token:ident, $kernel:ident) => {
        $token.enable(
            #[inline(always)]
            move || $kernel.take().run($token),
        )
    };
}

impl Simd {
    /// The instruction sets that this processor has, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let own = x86::Avx2::detect().map_or([None; 2], |avx2| {
            let wide = |avx512| Token::Avx512(avx512, avx2, x86::Vbmi::detect());
            [x86::Avx512::detect().map(wide), Some(Token::Avx2(avx2))]
        });
        #[cfg(not(target_arch = "x86_64"))]
        let own: [Option<Token>; 0] = [];
        own.into_iter().flatten().chain([Token::Portable]).map(Self)
    }

    /// `avx512`, `avx2` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Token::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(..) => "avx512",
        }
    }

    /// The sizes of its byte shuffle, if it has one.
    pub(crate) fn shuffle_sizes(self) -> Option<ShuffleSizes> {
        match self.0 {
            Token::Portable => None,
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) | Token::Avx512(.., None) => {
                Some(ShuffleSizes { input: 16, output: 32 })
            }
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(.., Some(_)) => Some(ShuffleSizes { input: 64, output: 64 }),
        }
    }

    /// Makes this thread's streamed stores visible to all that follows.
    pub fn fence(self) {
        struct Fence;
        impl Kernel for Fence {
            type Output = ();
            fn run<I: Isa>(self, isa: I) {
                isa.fence();
            }
        }
        self.run(Fence)
    }

    /// The bytes of its widest vector.
    pub(crate) fn vector_bytes(self) -> usize {
        struct Widest;
        impl Kernel for Widest {
            type Output = usize;
            fn run<I: Isa>(self, _: I) -> usize {
                size_of::<I::Wide>()
            }
        }
        self.run(Widest)
    }

    #[inline(always)]
    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        let kernel = Lent(&mut Some(kernel));
        match self.0 {
            Token::Portable => portable::run(kernel),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(isa) => enabled!(isa, kernel),
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(isa, ..) => enabled!(isa, kernel),
        }
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub(crate) fn shuffle(self, kernel: impl ShuffleKernel) {
        let kernel = Lent(&mut Some(kernel));
        match self.0 {
            Token::Portable => unreachable!("a shuffle is planned only where there is one"),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(avx2) | Token::Avx512(_, avx2, None) => enabled!(avx2, kernel),
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(.., Some(vbmi)) => enabled!(vbmi, kernel),
        }
    }
}

impl Default for Simd {
    /// The fastest instruction set that this processor has.
    fn default() -> Self {
        Self::available().next().unwrap_or(Self(Token::Portable))
    }
}

/// A kernel that can be compiled for any instruction set. Every function that it calls must be
/// inlined, or that function would not get the set's instructions.
pub(crate) trait Kernel {
    type Output;
    fn run<I: Isa>(self, isa: I) -> Self::Output;
}

/// Stops the compiler from rewriting the loop that calls this. It would otherwise turn a short loop
/// over vectors into a call of `memcpy`, or vectorize it again with scatters.
#[inline(always)]
pub(crate) fn keep_loop() {
    std::hint::black_box(());
}

/// A vector of 16-byte lanes. Its functions may be called only if the processor has this vector's
/// instructions. A value of an [`Isa`] that names the vector proves that.
pub(crate) trait Lanes: Copy {
    /// Loads each lane from the address that `lane` gives for its index.
    unsafe fn gather(lane: impl Fn(usize) -> *const u8) -> Self;

    /// Interleaves the elements of two vectors, which have `BYTES` bytes each, within each lane.
    /// The first result has the elements from the lanes' low halves, and the second has the rest.
    unsafe fn zip<const BYTES: usize>(self, other: Self) -> [Self; 2];
}

/// How many bytes one byte shuffle can pick from, and how many it gives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShuffleSizes {
    pub(crate) input: usize,
    pub(crate) output: usize,
}

/// A *pick* is one source vector of a byte shuffle, and the bytes that the result takes from it.
#[derive(Clone, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 has vector code"))]
pub(crate) struct Pick {
    /// The offset at which the source vector starts.
    pub(crate) from: usize,
    /// For each byte of the result, its place in that vector, or 0x80 if it is not from there.
    pub(crate) places: [u8; 64],
    /// A bit for each byte that is from there.
    pub(crate) mask: u64,
}

/// Proof that the processor has a byte shuffle.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) trait Shuffler: Copy {
    /// Gives a function that does the shuffle. It loads each pick's vector at that pick's offset
    /// from its first argument, and stores the picked bytes at its second argument.
    ///
    /// # Safety
    ///
    /// Wherever the function is called, a whole vector can be read at each pick, and a whole vector
    /// can be read and rewritten at the second argument.
    unsafe fn prepare<const N: usize>(self, picks: &[Pick; N]) -> impl Fn(*const u8, *mut u8);
}

/// As a [`Kernel`], for any byte shuffle.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) trait ShuffleKernel {
    fn run<S: Shuffler>(self, shuffler: S);
}

/// Proof that the processor has an instruction set. Its methods are the operations for which the
/// compiler would not find that set's instructions by itself.
pub(crate) trait Isa: Copy {
    /// Its widest vector. The next two types are its narrower ones, and a set with fewer than three
    /// sizes repeats one.
    type Wide: Lanes;
    type Medium: Lanes;
    type Narrow: Lanes;

    /// Whether it converts f16s, which are called *halves* here, in hardware.
    const HAS_HALVES: bool = false;
    /// Whether `pack_bytes` and `pack_pairs` are faster than the truncation that the compiler
    /// makes.
    const PACKS: bool = false;

    /// Narrows words that are below 2^8 to bytes.
    #[inline(always)]
    fn pack_bytes(self, words: [u32; 32]) -> [u8; 32] {
        words.map(|word| word as u8)
    }

    /// Narrows words that are below 2^16 to pairs of bytes, in little-endian order.
    #[inline(always)]
    fn pack_pairs(self, words: [u32; 16]) -> [u16; 16] {
        words.map(|word| (word as u16).to_le())
    }

    /// Adds 16 pairs of floats. This and the next two methods serve loops in which the compiler
    /// would not find the vector instructions by itself.
    #[inline(always)]
    fn add(self, x: [f32; 16], y: [f32; 16]) -> [f32; 16] {
        std::array::from_fn(|at| x[at] + y[at])
    }

    #[inline(always)]
    fn subtract(self, x: [f32; 16], y: [f32; 16]) -> [f32; 16] {
        std::array::from_fn(|at| x[at] - y[at])
    }

    #[inline(always)]
    fn multiply(self, x: [f32; 16], y: [f32; 16]) -> [f32; 16] {
        std::array::from_fn(|at| x[at] * y[at])
    }

    /// Copies a cache line with a streamed store. [`Isa::fence`] must follow before anything else
    /// accesses that line.
    ///
    /// # Safety
    ///
    /// Both pointers are valid for a line, and `to` is aligned to one.
    #[inline(always)]
    unsafe fn stream(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller promises that both pointers are valid for a line.
        unsafe { to.copy_from_nonoverlapping(from, LINE) }
    }

    #[inline(always)]
    fn fence(self) {}

    #[inline(always)]
    fn prefetch(self, _: *const u8) {}

    #[inline(always)]
    fn widen_halves(self, codes: &[u16; 16]) -> [f32; 16] {
        let mut values = [0.0; 16];
        for (value, &code) in values.iter_mut().zip(codes) {
            *value = decode_f32(F16, u16::from_le(code).into());
        }
        values
    }

    #[inline(always)]
    fn narrow_to_halves(self, values: &[f32; 16]) -> [u16; 16] {
        let mut codes = [0; 16];
        for (code, &value) in codes.iter_mut().zip(values) {
            *code = (encode_f32(F16, value, Mode::default()) as u16).to_le();
        }
        codes
    }
}
