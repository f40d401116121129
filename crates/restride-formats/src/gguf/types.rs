//! The types of a GGUF file's tensors.
//!
//! A *block* is a fixed number of elements in a fixed number of bytes. Its elements fall into groups, and a value
//! is its code's number times its group's scale, with the group's offset if there is one.

use restride::DataType;

use self::Meaning::{Centred, Listed, Signed, Unsigned};
use super::fields::{Field, field};

pub(crate) struct Type {
    pub(crate) id: u32,
    pub(crate) name: &'static str,
    /// How many elements a block has. For a plain type that is 1.
    pub(crate) elements: usize,
    pub(crate) bytes: usize,
    pub(crate) contents: Contents,
}

pub(crate) enum Contents {
    Plain(DataType),
    Blocks(Block),
    /// restride knows only the size of its blocks.
    Opaque,
}

pub(crate) struct Block {
    /// How many elements share a scale.
    pub(crate) group: usize,
    pub(crate) codes: Integers,
    pub(crate) scales: Scales,
    pub(crate) offsets: Offsets,
}

/// Small integers, and what they stand for.
#[derive(Clone, Copy)]
pub(crate) struct Integers {
    pub(crate) fields: &'static [Field],
    pub(crate) meaning: Meaning,
}

#[derive(Clone, Copy)]
pub(crate) enum Meaning {
    /// Each has this many bits, and stands for itself.
    Unsigned(u32),
    /// Each has this many bits, and the middle one stands for 0.
    Centred(u32),
    /// Each is a byte with a sign.
    Signed,
    Listed(&'static [i8; 16]),
}

/// A float of a block, and for each group the integer that multiplies it, unless the block is one group.
#[derive(Clone, Copy)]
pub(crate) struct Floats {
    /// Where the f16 is.
    pub(crate) base: usize,
    pub(crate) multipliers: Option<Integers>,
}

#[derive(Clone, Copy)]
pub(crate) enum Scales {
    Floats(Floats),
    /// The block starts with a byte for each group, which has this value.
    Bytes(fn(u8) -> f32),
}

#[derive(Clone, Copy)]
pub(crate) enum Offsets {
    None,
    Added(Floats),
    Subtracted(Floats),
}

impl Type {
    pub(crate) fn with_id(id: u32) -> Option<&'static Self> {
        ALL.iter().copied().find(|known| known.id == id)
    }

    pub(crate) fn bytes_for(&self, elements: usize) -> usize {
        elements / self.elements * self.bytes
    }

    pub(crate) fn plain(&self) -> Option<DataType> {
        match self.contents {
            Contents::Plain(data_type) => Some(data_type),
            Contents::Blocks(_) | Contents::Opaque => None,
        }
    }
}

impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

const fn plain(id: u32, name: &'static str, bytes: usize, data_type: DataType) -> Type {
    Type { id, name, elements: 1, bytes, contents: Contents::Plain(data_type) }
}

const fn blocks(id: u32, name: &'static str, [elements, bytes]: [usize; 2], block: Block) -> Type {
    Type { id, name, elements, bytes, contents: Contents::Blocks(block) }
}

const fn opaque(id: u32, name: &'static str, [elements, bytes]: [usize; 2]) -> Type {
    Type { id, name, elements, bytes, contents: Contents::Opaque }
}

const fn integers(fields: &'static [Field], meaning: Meaning) -> Integers {
    Integers { fields, meaning }
}

const fn float_at(base: usize) -> Floats {
    Floats { base, multipliers: None }
}

const fn multiples(base: usize, fields: &'static [Field], meaning: Meaning) -> Floats {
    Floats { base, multipliers: Some(integers(fields, meaning)) }
}

/// A block that is one group, and starts with its scale.
const fn one_group(codes: Integers, offsets: Offsets) -> Block {
    Block { group: 32, codes, scales: Scales::Floats(float_at(0)), offsets }
}

/// Q4_K and Q5_K have 6 bits for each of eight scales and offsets. Those of the last four are in two places.
const fn with_six_bits(codes: Integers) -> Block {
    const SCALES: &[Field] = &[
        field(4, 6, 4).only_from(0),
        field(12, 4, 4).only_from(4),
        field(4, 2, 4).starting_at_bit(6).above(4).only_from(4),
    ];
    const OFFSETS: &[Field] = &[
        field(8, 6, 4).only_from(0),
        field(12, 4, 4).starting_at_bit(4).only_from(4),
        field(8, 2, 4).starting_at_bit(6).above(4).only_from(4),
    ];
    Block {
        group: 32,
        codes,
        scales: Scales::Floats(multiples(0, SCALES, Unsigned(6))),
        offsets: Offsets::Subtracted(multiples(2, OFFSETS, Unsigned(6))),
    }
}

const NONLINEAR: Meaning =
    Listed(&[-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]);
/// Twice the values of e2m1, which makes them integers. Their scales are halved in return.
const DOUBLED_E2M1: Meaning = Listed(&[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);

/// llama.cpp takes no byte for a NaN here, and in the next function.
fn half_of_e8m0(byte: u8) -> f32 {
    (f64::from(byte) - 128.0).exp2() as f32
}

fn half_of_unsigned_e4m3(byte: u8) -> f32 {
    let (exponent, mantissa) = ((byte >> 3) & 15, byte & 7);
    match exponent {
        _ if byte == 0x7f => 0.0,
        0 => f32::from(mantissa) / 1024.0,
        _ => f32::from(8 + mantissa) * f32::from(1u16 << exponent) / 2048.0,
    }
}

pub(crate) const F32: Type = plain(0, "F32", 4, DataType::F32);
pub(crate) const F16: Type = plain(1, "F16", 2, DataType::F16);
pub(crate) const BF16: Type = plain(30, "BF16", 2, DataType::Bf16);

pub(crate) const Q4_0: Type =
    blocks(2, "Q4_0", [32, 18], one_group(integers(&[field(2, 4, 16)], Centred(4)), Offsets::None));
pub(crate) const Q4_1: Type = blocks(
    3,
    "Q4_1",
    [32, 20],
    one_group(integers(&[field(4, 4, 16)], Unsigned(4)), Offsets::Added(float_at(2))),
);
pub(crate) const Q5_0: Type = {
    let codes = integers(&[field(6, 4, 16), field(2, 1, 1).above(4)], Centred(5));
    blocks(6, "Q5_0", [32, 22], one_group(codes, Offsets::None))
};
pub(crate) const Q5_1: Type = {
    let codes = integers(&[field(8, 4, 16), field(4, 1, 1).above(4)], Unsigned(5));
    blocks(7, "Q5_1", [32, 24], one_group(codes, Offsets::Added(float_at(2))))
};
pub(crate) const Q8_0: Type =
    blocks(8, "Q8_0", [32, 34], one_group(integers(&[field(2, 8, 32)], Signed), Offsets::None));

const Q2_K: Type = {
    let block = Block {
        group: 16,
        codes: integers(&[field(16, 2, 32)], Unsigned(2)),
        scales: Scales::Floats(multiples(80, &[field(0, 4, 16)], Unsigned(4))),
        offsets: Offsets::Subtracted(multiples(
            82,
            &[field(0, 4, 16).starting_at_bit(4)],
            Unsigned(4),
        )),
    };
    blocks(10, "Q2_K", [256, 84], block)
};
const Q3_K: Type = {
    let block = Block {
        group: 16,
        codes: integers(&[field(32, 2, 32), field(0, 1, 32).above(2)], Centred(3)),
        scales: Scales::Floats(multiples(
            108,
            &[field(96, 4, 8), field(104, 2, 4).above(4)],
            Centred(6),
        )),
        offsets: Offsets::None,
    };
    blocks(11, "Q3_K", [256, 110], block)
};
pub(crate) const Q4_K: Type =
    blocks(12, "Q4_K", [256, 144], with_six_bits(integers(&[field(16, 4, 32)], Unsigned(4))));
pub(crate) const Q5_K: Type = {
    let codes = integers(&[field(48, 4, 32), field(16, 1, 32).above(4)], Unsigned(5));
    blocks(13, "Q5_K", [256, 176], with_six_bits(codes))
};
pub(crate) const Q6_K: Type = {
    let block = Block {
        group: 16,
        codes: integers(&[field(0, 4, 64), field(128, 2, 32).above(4)], Centred(6)),
        scales: Scales::Floats(multiples(208, &[field(192, 8, 16)], Signed)),
        offsets: Offsets::None,
    };
    blocks(14, "Q6_K", [256, 210], block)
};

const IQ4_NL: Type = blocks(
    20,
    "IQ4_NL",
    [32, 18],
    one_group(integers(&[field(2, 4, 16)], NONLINEAR), Offsets::None),
);
const IQ4_XS: Type = {
    let block = Block {
        group: 32,
        codes: integers(&[field(8, 4, 16)], NONLINEAR),
        scales: Scales::Floats(multiples(
            0,
            &[field(4, 4, 1), field(2, 2, 1).above(4)],
            Centred(6),
        )),
        offsets: Offsets::None,
    };
    blocks(23, "IQ4_XS", [256, 136], block)
};
const MXFP4: Type = {
    let (codes, scales) = (integers(&[field(1, 4, 16)], DOUBLED_E2M1), Scales::Bytes(half_of_e8m0));
    blocks(39, "MXFP4", [32, 17], Block { group: 32, codes, scales, offsets: Offsets::None })
};
const NVFP4: Type = {
    let (codes, scales) =
        (integers(&[field(4, 4, 8)], DOUBLED_E2M1), Scales::Bytes(half_of_unsigned_e4m3));
    blocks(40, "NVFP4", [64, 36], Block { group: 16, codes, scales, offsets: Offsets::None })
};

const ALL: &[&Type] = &[
    &F32,
    &F16,
    &BF16,
    &Q4_0,
    &Q4_1,
    &Q5_0,
    &Q5_1,
    &Q8_0,
    &Q2_K,
    &Q3_K,
    &Q4_K,
    &Q5_K,
    &Q6_K,
    &IQ4_NL,
    &IQ4_XS,
    &MXFP4,
    &NVFP4,
    &plain(24, "I8", 1, DataType::S8),
    &plain(25, "I16", 2, DataType::S16),
    &plain(26, "I32", 4, DataType::S32),
    &plain(27, "I64", 8, DataType::S64),
    &plain(28, "F64", 8, DataType::F64),
    &opaque(16, "IQ2_XXS", [256, 66]),
    &opaque(17, "IQ2_XS", [256, 74]),
    &opaque(18, "IQ3_XXS", [256, 98]),
    &opaque(19, "IQ1_S", [256, 50]),
    &opaque(21, "IQ3_S", [256, 110]),
    &opaque(22, "IQ2_S", [256, 82]),
    &opaque(29, "IQ1_M", [256, 56]),
    &opaque(34, "TQ1_0", [256, 54]),
    &opaque(35, "TQ2_0", [256, 66]),
];

/// llama.cpp's name for the mix of types that a file's `general.file_type` stands for.
pub(crate) fn name_of_file_type(number: u64) -> Option<&'static str> {
    Some(match number {
        0 => "f32",
        1 => "f16",
        2 => "Q4_0",
        3 => "Q4_1",
        7 => "Q8_0",
        8 => "Q5_0",
        9 => "Q5_1",
        10 => "Q2_K",
        11 => "Q3_K_S",
        12 => "Q3_K_M",
        13 => "Q3_K_L",
        14 => "Q4_K_S",
        15 => "Q4_K_M",
        16 => "Q5_K_S",
        17 => "Q5_K_M",
        18 => "Q6_K",
        25 => "IQ4_NL",
        30 => "IQ4_XS",
        32 => "bf16",
        38 => "MXFP4_MOE",
        39 => "NVFP4",
        _ => return None,
    })
}
