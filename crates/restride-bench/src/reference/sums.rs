//! What one sum of a compensation must be, straight from the definition.

use restride::{Compensation, MemoryDesc};

use super::Locator;
use crate::data::code_at;
use crate::number;

/// Checks the code at an index of the sums, given the destination's bytes. The error is the right code.
pub(crate) fn check_compensation(
    compensation: &Compensation,
    dst: &MemoryDesc,
    bytes: &[u8],
    index: &[usize],
    actual: u64,
) -> Result<(), u64> {
    let (locator, ty, sums) = (Locator::new(dst), dst.data_type(), compensation.sums.dims());
    // The range of each dim that this sum runs over. It is empty in the padding.
    let range = |dim: usize| match index[dim] {
        at if at >= sums[dim] => 0..0,
        _ if sums[dim] == 1 => 0..dst.dims()[dim],
        at => at..dst.dims()[dim].min(at + 1),
    };
    let ranges: Vec<_> = (0..dst.rank()).map(range).collect();
    let element = |mut rest: usize| {
        let point = ranges.iter().map(|range| {
            let within = rest % range.len();
            rest /= range.len();
            range.start + within
        });
        number::integer(ty, code_at(bytes, ty.bits(), locator.offset(point)))
    };
    let sum: i128 = (0..ranges.iter().map(|range| range.len()).product()).map(element).sum();
    let expected = u64::from((sum * i128::from(compensation.factor)) as u32);
    if actual == expected { Ok(()) } else { Err(expected) }
}
