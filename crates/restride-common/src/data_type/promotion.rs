//! Which types hold all values of which others.

use super::DataType::{self, *};

/// The numbers of a float type: those of up to `precision` bits that are multiples of
/// `2^least_exponent`, up to `largest`.
struct Floats {
    precision: u32,
    least_exponent: i32,
    largest: f64,
    has_infinity: bool,
}

impl DataType {
    /// The narrowest type that holds every value of each of these types. It is one of them if one
    /// will do, and otherwise an integer rather than a float of the same width.
    ///
    /// There is none for u64 with a signed integer, for a 64-bit integer with a float, or for an
    /// empty list.
    ///
    /// ```
    /// # use restride_common::DataType::{self, *};
    /// assert_eq!(DataType::narrowest_holding(&[S8, U8]), Some(S16));
    /// assert_eq!(DataType::narrowest_holding(&[F16, Bf16]), Some(F32));
    /// assert_eq!(DataType::narrowest_holding(&[S64, F32]), None);
    /// ```
    pub fn narrowest_holding(types: &[Self]) -> Option<Self> {
        if types.is_empty() {
            return None;
        }
        let wide_enough = Self::ALL.iter().filter(|wide| types.iter().all(|&ty| wide.holds(ty)));
        // Of two floats that tie, the earlier one in `ALL` has the longer mantissa.
        wide_enough
            .min_by_key(|wide| (!types.contains(wide), wide.bits(), wide.is_float()))
            .copied()
    }

    /// Whether every value of `other` is also a value of this type.
    fn holds(self, other: Self) -> bool {
        if self == other {
            return true;
        }
        if let Some((least, greatest)) = self.integer_range() {
            return other
                .integer_range()
                .is_some_and(|(low, high)| least <= low && high <= greatest);
        }
        // An e8m0 has no zero, which every other type has.
        self != E8m0 && self.floats().includes(&other.floats())
    }

    /// For an integer type, the least set of floats that includes its values.
    fn floats(self) -> Floats {
        let (precision, least_exponent, largest) = match self {
            F64 => (53, -1074, f64::MAX),
            F32 => (24, -149, f32::MAX.into()),
            F16 => (11, -24, 65504.0),
            Bf16 => (8, -133, f32::from_bits(0x7f7f_0000).into()),
            F8E4m3 => (4, -9, 448.0),
            F8E5m2 => (3, -16, 57344.0),
            F4E2m1 => (2, -1, 6.0),
            E8m0 => (1, -127, (1u128 << 127) as f64),
            S64 | U64 | S32 | U32 | S16 | U16 | S8 | U8 | S4 | U4 | Bool => {
                let (least, greatest) = self.integer_range().unwrap_or_default();
                (greatest.count_ones(), 0, greatest.max(-least) as f64)
            }
        };
        let has_infinity = matches!(self, F64 | F32 | F16 | Bf16 | F8E5m2);
        Floats { precision, least_exponent, largest, has_infinity }
    }
}

impl Floats {
    fn includes(&self, other: &Self) -> bool {
        self.precision >= other.precision
            && self.least_exponent <= other.least_exponent
            && self.largest >= other.largest
            && (self.has_infinity || !other.has_infinity)
    }
}
