//! The instruction sets, and how one generic kernel is compiled for each of them.

mod block;
mod isa;
#[cfg(all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"))]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use self::block::BLOCK;
pub(crate) use self::block::{Floats, Words};
pub(crate) use self::isa::{
    Comparison, Extension, Isa, Lanes, Pick, Product, ShuffleKernel, ShuffleSizes, Shuffler,
};

/// The bytes of a cache line.
pub const LINE: usize = 64;

/// An instruction set that this processor has. All sets give the same bits, except in the last
/// places of transcendental functions, and in the sign and payload of a computed NaN.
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
    #[cfg(all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"))]
    Neon(neon::Neon),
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
#[allow(unused_macros, reason = "some targets have only the portable code")]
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
        let tokens = [
            #[cfg(target_arch = "x86_64")]
            (x86::Avx512::detect().zip(x86::Avx2::detect()))
                .map(|(avx512, avx2)| Token::Avx512(avx512, avx2, x86::Vbmi::detect())),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Token::Avx2),
            #[cfg(all(
                target_arch = "aarch64",
                target_endian = "little",
                target_feature = "neon"
            ))]
            Some(Token::Neon(neon::Neon)),
            Some(Token::Portable),
        ];
        tokens.into_iter().flatten().map(Self)
    }

    /// `avx512`, `avx2`, `neon` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Token::Portable => "portable",
            #[cfg(all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"))]
            Token::Neon(_) => "neon",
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
            #[cfg(all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"))]
            Token::Neon(_) => Some(ShuffleSizes { input: 16, output: 16 }),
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

    /// Whether it is [native](Isa::IS_NATIVE).
    pub(crate) fn is_native(self) -> bool {
        !matches!(self.0, Token::Portable)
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
            #[cfg(all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"))]
            Token::Neon(isa) => enabled!(isa, kernel),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(isa) => enabled!(isa, kernel),
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(isa, ..) => enabled!(isa, kernel),
        }
    }

    #[inline(always)]
    #[allow(unused_variables, reason = "some targets have no shuffle")]
    pub(crate) fn shuffle(self, kernel: impl ShuffleKernel) {
        let kernel = Lent(&mut Some(kernel));
        match self.0 {
            Token::Portable => unreachable!("a shuffle is planned only where there is one"),
            #[cfg(all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"))]
            Token::Neon(neon) => enabled!(neon, kernel),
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

/// The array whose element at each position is `value` of that position. Unlike `array::from_fn` it
/// is always inlined, and so becomes vector code.
#[inline(always)]
pub(crate) fn each<T: bytemuck::Pod, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut all = [T::zeroed(); N];
    for (at, own) in all.iter_mut().enumerate() {
        *own = value(at);
    }
    all
}
