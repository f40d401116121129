//! Seeded test data.

use restride::{Buffer, DataType, Result, Stream};

use crate::number::{decode, encode};

/// A prime number of 8-byte words, so that no stride of a tensor is likely to match it.
const PERIOD: usize = 8 * 30_011;

/// A scale can take a smaller number among the subnormals of an `f32`.
const TINY: f64 = 1e-30;

/// SplitMix64: the same numbers for a seed on every machine and in every release.
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    /// Starts a sequence.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A number below `bound`, which is positive.
    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    /// True once in `times`.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// One of these, which are not empty.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

/// What values stand for, which decides their range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Unless it is `odd`, it has nothing near the subnormals, on which some processors stall.
    Tensor {
        odd: bool,
    },
    /// What is quantized. If it is `odd`, it may have stretches of extreme values, and a few NaNs.
    Weights {
        odd: bool,
    },
    /// If it is `odd`, a few are so small or large that they take ordinary numbers to the subnormals.
    Scale {
        odd: bool,
    },
    ZeroPoint,
}

/// The contents of a buffer of any size: a pattern, repeated.
#[derive(Clone)]
pub(crate) struct Contents {
    pattern: Vec<u8>,
    pub(crate) len: usize,
}

impl Contents {
    pub(crate) fn random(rng: &mut Rng, ty: DataType, purpose: Purpose, len: usize) -> Self {
        let bits = ty.bits() as usize;
        let mut pattern = vec![0; len.next_multiple_of(8).clamp(8, PERIOD)];
        let mut weights = match purpose {
            Purpose::Weights { odd } => Some(Weights::new(rng, odd)),
            _ => None,
        };
        for index in 0..pattern.len() * 8 / bits {
            let code = match &mut weights {
                Some(weights) => encode(ty, weights.next(rng), false, true),
                None => random_code(rng, ty, purpose) & u64::MAX >> (64 - bits),
            };
            let is_tiny =
                purpose == Purpose::Tensor { odd: false } && decode(ty, code).abs() < TINY;
            let code = if is_tiny { encode(ty, 0.0, false, true) } else { code };
            let bytes = (code << (index * bits % 8)).to_le_bytes();
            pattern[index * bits / 8..]
                .iter_mut()
                .zip(&bytes[..bits.div_ceil(8)])
                .for_each(|(byte, new)| *byte |= new);
        }
        Self { pattern, len }
    }

    /// Bytes that were read back.
    pub(crate) fn exactly(mut bytes: Vec<u8>) -> Self {
        let len = bytes.len();
        bytes.resize(len.next_multiple_of(8).max(8), 0);
        Self { pattern: bytes, len }
    }

    /// The code of the element at an offset.
    pub(crate) fn code(&self, bits: u32, offset: usize) -> u64 {
        let per_pattern = self.pattern.len() * 8 / bits as usize;
        code_at(&self.pattern, bits, offset % per_pattern)
    }

    /// Fills a buffer of this length. All but the first pattern is copied on the device.
    pub(crate) fn write(&self, stream: &Stream, buffer: &mut Buffer) -> Result<()> {
        let mut filled = self.pattern.len().min(self.len);
        stream.write(buffer, 0, &self.pattern[..filled])?;
        while filled < self.len {
            let more = filled.min(self.len - filled);
            stream.copy((&buffer.clone(), 0), (buffer, filled), more)?;
            filled += more;
        }
        stream.wait()
    }

    pub(crate) fn upload(&self, stream: &Stream) -> Result<Buffer> {
        let mut buffer = stream.engine().alloc_bytes(self.len)?;
        self.write(stream, &mut buffer).map(|()| buffer)
    }
}

pub(crate) fn code_at(bytes: &[u8], bits: u32, offset: usize) -> u64 {
    if bits == 4 {
        return u64::from(bytes[offset / 2] >> (offset % 2 * 4) & 0xf);
    }
    let size = bits as usize / 8;
    bytes[offset * size..][..size].iter().rev().fold(0, |code, &byte| code << 8 | u64::from(byte))
}

/// Values in stretches that each have a size and a range of their own.
struct Weights {
    sizes: &'static [f64],
    /// One in this many is not finite.
    rarity: usize,
    /// What is left of the stretch, its size and its centre.
    stretch: (usize, f64, f64),
}

impl Weights {
    fn new(rng: &mut Rng, odd: bool) -> Self {
        const SIZES: [f64; 11] = [1.0, 0.02, 7.0, 300.0, 0.0, 1e-6, 1e-9, 3e4, 1e-36, 1e-41, 1e38];
        let kinds = if odd { rng.pick(&[3, 5, 8, 10, 11]) } else { 3 };
        let rarity = if odd && rng.one_in(4) { 300 } else { usize::MAX };
        Self { sizes: &SIZES[..kinds], rarity, stretch: (0, 0.0, 0.0) }
    }

    fn next(&mut self, rng: &mut Rng) -> f64 {
        if self.stretch.0 == 0 {
            let centre = rng.pick(&[0.0, 0.0, 0.0, 1.0, -1.0]);
            self.stretch = (rng.pick(&[5, 40, 150, 700]), rng.pick(self.sizes), centre);
        }
        self.stretch.0 -= 1;
        if rng.one_in(self.rarity) {
            return rng.pick(&[f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        }
        // Coarse steps make ties, in the elements and in the rules for exponents.
        let steps = rng.pick(&[8, 1 << 24]);
        (rng.below(2 * steps + 1) as f64 / steps as f64 - 1.0 + self.stretch.2) * self.stretch.1
    }
}

fn random_code(rng: &mut Rng, ty: DataType, purpose: Purpose) -> u64 {
    const EDGES: [f64; 14] = [
        0.0,
        0.5,
        1.5,
        2.5,
        127.5,
        255.5,
        464.0,
        61440.0,
        65520.0,
        2147483648.0,
        1e19,
        1e-40,
        f64::INFINITY,
        f64::NAN,
    ];
    const EXTREME_SCALES: [f64; 5] = [1e-41, 1e-38, 1e-20, 1e20, 1e38];
    let fraction = (rng.bits() >> 11) as f64 / (1u64 << 53) as f64;
    let value = match (purpose, rng.below(16)) {
        (Purpose::Scale { .. }, 0..4) => rng.pick(&[0.125, 0.5, 1.0, 2.0]),
        (Purpose::Scale { odd: true }, 4) => rng.pick(&EXTREME_SCALES) * (1.0 + fraction),
        (Purpose::Scale { .. }, _) => 0.05 + 3.0 * fraction,
        (Purpose::ZeroPoint, _) => (16.0 * fraction - 8.0) * if ty.is_float() { 1.0 } else { 2.0 },
        (_, 0..3) => return rng.bits(),
        (_, 3) => rng.pick(&EDGES) * rng.pick(&[1.0, -1.0]),
        (_, 4..7) => (rng.below(65) as f64 - 32.0) / 4.0,
        _ if !ty.is_float() && ty.bits() <= 8 && ty != DataType::Bool => return rng.bits(),
        (Purpose::Tensor { odd: true }, 7) if ty.is_float() => {
            let least_normal = [f64::from(f32::MIN_POSITIVE), f64::MIN_POSITIVE];
            let kinds = if ty == DataType::F64 { 2 } else { 1 };
            rng.pick(&least_normal[..kinds]) * rng.pick(&[1e-6, 1.0, 8.0]) * (2.0 * fraction - 1.0)
        }
        (_, 7..11) => 8.0 * fraction - 4.0,
        _ => 600.0 * fraction - 300.0,
    };
    encode(ty, value, false, true)
}
