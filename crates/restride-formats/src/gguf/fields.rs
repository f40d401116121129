//! Moves small integers out of the bits of blocks, and into them.

/// Where a block has some bits of each of a list of integers.
///
/// A *run* of neighbouring integers has those bits in neighbouring bytes. The next run has the next higher
/// bits of the same bytes, until they are full, and then the following bytes.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    first_byte: usize,
    /// How many bits it has of each integer.
    width: usize,
    run: usize,
    /// The first run's lowest bit in its bytes.
    first_bit: usize,
    /// Which of an integer's own bits is the lowest here.
    significance: usize,
    /// If it has only one run, the integer with which that starts.
    only_from: Option<usize>,
}

/// The lowest `width` bits of all integers, from this byte on.
pub(crate) const fn field(first_byte: usize, width: usize, run: usize) -> Field {
    Field { first_byte, width, run, first_bit: 0, significance: 0, only_from: None }
}

impl Field {
    /// The same for the bits above an integer's lowest `bits`.
    pub(crate) const fn above(self, bits: usize) -> Self {
        Self { significance: bits, ..self }
    }

    pub(crate) const fn starting_at_bit(self, first_bit: usize) -> Self {
        Self { first_bit, ..self }
    }

    /// The same for one run alone, which starts with this integer.
    pub(crate) const fn only_from(self, first: usize) -> Self {
        Self { only_from: Some(first), ..self }
    }
}

/// One run of one field.
struct Run {
    first_integer: usize,
    first_byte: usize,
    len: usize,
    mask: u8,
    bit_in_byte: usize,
    bit_in_integer: usize,
}

fn runs(fields: &[Field], count: usize) -> Vec<Run> {
    let of_field = |&field: &Field| {
        let runs = if field.only_from.is_some() { 1 } else { count / field.run };
        let in_a_byte = 8 / field.width;
        (0..runs).map(move |number| Run {
            first_integer: field.only_from.unwrap_or(0) + number * field.run,
            first_byte: field.first_byte + number / in_a_byte * field.run,
            len: field.run,
            mask: u8::MAX >> (8 - field.width),
            bit_in_byte: field.first_bit + number % in_a_byte * field.width,
            bit_in_integer: field.significance,
        })
    };
    fields.iter().flat_map(of_field).collect()
}

/// Adds the bits of `mask` that each byte of `from` has from one bit on, to each byte of `to` from another on.
fn add_bits(from: &[u8], from_bit: usize, mask: u8, to: &mut [u8], to_bit: usize) {
    // The mask drops what a shift moves into a neighbouring byte, so a word takes eight at a time.
    let ((from_words, from_rest), (to_words, to_rest)) = (from.as_chunks(), to.as_chunks_mut());
    let masks = u64::from_le_bytes([mask; 8]);
    for (from, to) in from_words.iter().zip(to_words) {
        let bits = (u64::from_le_bytes(*from) >> from_bit) & masks;
        *to = (u64::from_le_bytes(*to) | bits << to_bit).to_le_bytes();
    }
    for (from, to) in from_rest.iter().zip(to_rest) {
        *to |= ((from >> from_bit) & mask) << to_bit;
    }
}

/// The `count` integers of each block, as a byte each.
pub(crate) fn unpack(fields: &[Field], count: usize, blocks: &[u8], block_bytes: usize) -> Vec<u8> {
    let (runs, mut all) = (runs(fields, count), vec![0; blocks.len() / block_bytes * count]);
    for (block, integers) in blocks.chunks(block_bytes).zip(all.chunks_mut(count)) {
        for run in &runs {
            let (from, to) = (
                &block[run.first_byte..][..run.len],
                &mut integers[run.first_integer..][..run.len],
            );
            add_bits(from, run.bit_in_byte, run.mask, to, run.bit_in_integer);
        }
    }
    all
}

/// The way back, into blocks in which these fields are zero.
pub(crate) fn pack(fields: &[Field], all: &[u8], blocks: &mut [u8], block_bytes: usize) {
    let count = all.len() / (blocks.len() / block_bytes);
    let runs = runs(fields, count);
    for (block, integers) in blocks.chunks_mut(block_bytes).zip(all.chunks(count)) {
        for run in &runs {
            let (from, to) = (
                &integers[run.first_integer..][..run.len],
                &mut block[run.first_byte..][..run.len],
            );
            add_bits(from, run.bit_in_integer, run.mask, to, run.bit_in_byte);
        }
    }
}
