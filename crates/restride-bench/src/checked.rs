//! Compares a buffer's elements with the reference, and the bytes around them with their old values.

use rayon::prelude::*;
use restride::MemoryDesc;

use crate::data::{Contents, Rng, code_at};
use crate::number::decode;
use crate::reference::Locator;

/// How many elements one thread checks at a time.
const CHUNK: usize = 1 << 14;

/// Checks the code at an index. The error is a right code.
type Check<'a> = &'a (dyn Fn(&[usize], u64) -> std::result::Result<(), u64> + Sync);

/// One buffer that was written, as it was read back.
pub(crate) struct Checked<'a> {
    desc: &'a MemoryDesc,
    locator: Locator,
    bytes: &'a [u8],
    check: Check<'a>,
}

impl<'a> Checked<'a> {
    pub(crate) fn new(desc: &'a MemoryDesc, bytes: &'a [u8], check: Check<'a>) -> Self {
        Self { desc, locator: Locator::new(desc), bytes, check }
    }

    fn count(&self) -> usize {
        if self.desc.is_empty() { 0 } else { self.desc.padded_dims().iter().product() }
    }

    /// Visits the index and the offset of the elements with these row-major numbers.
    fn visit<T>(
        &self,
        numbers: std::ops::Range<usize>,
        mut visit: impl FnMut(&[usize], usize) -> Option<T>,
    ) -> Option<T> {
        let dims = self.desc.padded_dims();
        let (mut index, mut carry) = (vec![0; dims.len()], numbers.start);
        for _ in numbers {
            for (at, size) in index.iter_mut().zip(dims).rev() {
                *at += carry;
                if *at < *size {
                    break;
                }
                (carry, *at) = (*at / size, *at % size);
            }
            carry = 1;
            if let Some(found) = visit(&index, self.locator.offset(index.iter().copied())) {
                return Some(found);
            }
        }
        None
    }

    pub(crate) fn elements(&self, sample: Option<usize>) -> Option<String> {
        let (count, ty) = (self.count(), self.desc.data_type());
        let check = |index: &[usize], offset: usize| {
            let actual = code_at(self.bytes, ty.bits(), offset);
            let expected = (self.check)(index, actual).err()?;
            let [actual, expected] =
                [actual, expected].map(|code| format!("{:?} ({code:#x})", decode(ty, code)));
            Some(format!("has {actual} at {index:?}, not {expected}"))
        };
        match sample.filter(|&sample| sample < count) {
            // Both ends are always among the samples, since tails are what gets lost.
            Some(sample) => (0..sample).into_par_iter().find_map_first(|at| {
                let number = match at {
                    0 => 0,
                    1 => count - 1,
                    _ => Rng::new(at as u64).below(count),
                };
                self.visit(number..number + 1, check)
            }),
            None => (0..count.div_ceil(CHUNK)).into_par_iter().find_map_first(|chunk| {
                self.visit(chunk * CHUNK..count.min((chunk + 1) * CHUNK), check)
            }),
        }
    }

    /// Checks the nibbles that belong to no element.
    pub(crate) fn surroundings(&self, before: &Contents) -> Option<String> {
        let (width, range) = (self.desc.data_type().bits() as usize / 4, self.desc.byte_range());
        let spare = self.desc.spare_nibble();
        let inside = 2 * range.start..2 * range.end;
        let mut gaps = Vec::new();
        if self.count() * width + spare.iter().len() < inside.len() {
            gaps.resize(inside.len(), true);
            self.visit(0..self.count(), |_, offset| {
                gaps[offset * width - inside.start..][..width].fill(false);
                None::<()>
            });
        }
        let gaps = inside.clone().zip(gaps).filter(|gap| gap.1).map(|gap| gap.0);
        let mut kept = (0..inside.start).chain(gaps).chain(inside.end..2 * self.bytes.len());
        match kept.find(|&nibble| code_at(self.bytes, 4, nibble) != before.code(4, nibble)) {
            Some(nibble) => {
                Some(format!("was changed at byte {}, which belongs to no element", nibble / 2))
            }
            None => spare
                .filter(|&nibble| code_at(self.bytes, 4, nibble) != 0)
                .map(|_| "has a spare nibble that is not zero".to_owned()),
        }
    }
}
