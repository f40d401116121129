//! Buffers on which a plan can be timed.

use restride_common::{DataType, MemoryDesc, Result, Role};
use restride_plan::{BufferArg, BufferId, Plan, Stage};
use restride_xpu::{Buffer, Stream};

/// A buffer repeats a pattern of this length.
const PATTERN_BYTES: usize = 1 << 16;

/// Allocates each of a plan's buffers, and fills it with ordinary numbers or with valid indices.
pub fn sample_buffers(plan: &Plan, stream: &Stream) -> Result<Vec<Buffer>> {
    let filled = |(id, arg): (BufferId, &BufferArg)| match integers(plan, id) {
        Some(bytes) => stream.engine().upload(&bytes),
        None => with_ordinary_numbers(stream, &arg.desc),
    };
    BufferId::each(plan.buffers()).map(filled).collect()
}

/// The bytes of a buffer that a lookup reads. Counts are so large that they skip no point, and
/// indices are scattered over their whole range.
fn integers(plan: &Plan, buffer: BufferId) -> Option<Vec<u8>> {
    const LARGE_PRIME: u64 = 2_654_435_761;
    let mut lookups = plan.stages().iter().flat_map(Stage::lookups);
    let bound = lookups.find(|lookup| lookup.integers.buffer() == Some(buffer))?.rule.bound();
    let BufferArg { role, desc, .. } = &plan.buffers()[buffer];
    let integer = |at: u64| match role {
        Role::Count => i32::MAX as u64,
        _ => at.wrapping_mul(LARGE_PRIME) % bound.unwrap_or(1).max(1) as u64,
    };
    let size = desc.data_type().bits() as usize / 8;
    let bytes = (0..).flat_map(|at| integer(at).to_le_bytes().into_iter().take(size));
    Some(bytes.take(desc.byte_range().end).collect())
}

/// A buffer whose bytes are ordinary numbers of its type. Zeros and tiny numbers may take other
/// branches of a kernel, and so give other times.
fn with_ordinary_numbers(stream: &Stream, desc: &MemoryDesc) -> Result<Buffer> {
    let least = if desc.data_type() == DataType::E8m0 { 0x70 } else { 0x30 };
    let bytes = desc.byte_range().end as u64;
    let buffer = stream.engine().alloc(bytes)?;
    let pattern = (0..PATTERN_BYTES.min(bytes as usize)).map(|at| least + (at * 7 % 23) as u8);
    let pattern: Vec<u8> = pattern.collect();
    stream.write(&buffer, 0, &pattern)?;
    let mut filled = pattern.len() as u64;
    while filled < bytes {
        stream.copy(&buffer, 0, &buffer, filled, filled.min(bytes - filled))?;
        filled *= 2;
    }
    Ok(buffer)
}
