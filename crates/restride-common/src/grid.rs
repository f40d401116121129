//! The numbers that a type of codes can hold, in a form that rounds to them with a few float operations.

use crate::DataType;
use crate::convert::{Mode, decode_f32, encode_f32};

/// Adding this times the distance between two neighbours of a grid, and subtracting it again, rounds
/// an f32 to the grid. Where that distance is 1, the sum has the integer in its low bits.
pub const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// The finite numbers of a type of up to 8 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// The least of them.
    pub least: f32,
    /// The greatest of them.
    pub greatest: f32,
    /// How they lie in between.
    pub gaps: Gaps,
}

// No grid has a NaN or a -0.
impl Eq for Grid {}

impl std::hash::Hash for Grid {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        [self.least, self.greatest].map(f32::to_bits).hash(state);
    }
}

/// The distances between the neighbours of a [`Grid`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gaps {
    /// All are 1.
    Integers,
    /// They double with each power of two.
    Floats {
        /// The gap above a power of two, as a share of that power.
        epsilon: f32,
        /// Below this power of two, the gaps shrink no more.
        least_normal: f32,
    },
}

impl Grid {
    /// The integers that have only this many bits, with a sign if these have one.
    pub fn with_bits(self, bits: u32) -> Self {
        let count = (1u32 << bits) as f32;
        let least = if self.least < 0.0 { -count / 2.0 } else { 0.0 };
        Self { least, greatest: least + count - 1.0, gaps: Gaps::Integers }
    }

    /// The grid of an integer type, or of fp8 or fp4.
    pub fn of(ty: DataType) -> Self {
        if let Some((least, greatest)) = ty.integer_range() {
            return Self { least: least as f32, greatest: greatest as f32, gaps: Gaps::Integers };
        }
        let code_of = |number| encode_f32(ty, number, Mode::default());
        let greatest = decode_f32(ty, code_of(f32::MAX));
        let epsilon = decode_f32(ty, code_of(1.0) + 1) - 1.0;
        let gaps = Gaps::Floats { epsilon, least_normal: decode_f32(ty, 1) / epsilon };
        Self { least: -greatest, greatest, gaps }
    }
}

#[test]
fn the_grids_of_floats_have_their_formats_figures() {
    let floats = |greatest: f32, epsilon, least_normal| Grid {
        least: -greatest,
        greatest,
        gaps: Gaps::Floats { epsilon, least_normal },
    };
    assert_eq!(Grid::of(DataType::F4E2m1), floats(6.0, 0.5, 1.0));
    assert_eq!(Grid::of(DataType::F8E4m3), floats(448.0, 0.125, 1.0 / 64.0));
    assert_eq!(Grid::of(DataType::F8E5m2), floats(57344.0, 0.25, 1.0 / 16384.0));
}
