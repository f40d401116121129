//! Runs a primitive on arguments that its engine cannot reach.

mod pipeline;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use restride_common::{MemoryDesc, Result};
use restride_plan::{Plan, Stage};

use self::pipeline::Pipeline;
use super::Resolved;
use crate::argument::Data;
use crate::engine::Storage;
use crate::{Buffer, Stream, host};

/// A slice or a buffer that the engine cannot reach, and its copy on the engine.
struct Mirror<'a> {
    original: Data<'a>,
    copy: Buffer,
    /// The bytes that the views of it need before the run, and those that they may write.
    needed: Vec<Range<usize>>,
    written: Vec<Range<usize>>,
}

/// Copies such arguments to the engine, runs, and copies the destinations back. A large reorder's
/// source and destination travel in slices instead.
pub(crate) fn run(mut resolved: Resolved<'_>, stream: &Stream) -> Result<()> {
    let plan = resolved.primitive.plan().clone();
    let pipeline = Pipeline::new(&resolved)?;
    let mut mirrors: HashMap<usize, Mirror<'_>> = HashMap::new();
    for (at, arg) in plan.arguments().iter().enumerate() {
        let is_carried = pipeline.as_ref().is_some_and(|pipeline| pipeline.carries(at));
        if is_carried || resolved.is_local(&resolved.data[at]) {
            continue;
        }
        let data = &mut resolved.data[at];
        let (identity, len) = data.identity_and_len();
        let mirror = match mirrors.entry(identity) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let copy = stream.engine().alloc_bytes(len)?;
                let original = std::mem::replace(data, Data::Buffer(copy.clone()));
                new.insert(Mirror { original, copy, needed: Vec::new(), written: Vec::new() })
            }
        };
        *data = Data::Buffer(mirror.copy.clone());
        if !arg.is_written || keeps_old_bytes(&plan, &arg.desc) {
            mirror.needed.push(arg.desc.byte_range());
        }
        if arg.is_written {
            mirror.written.push(arg.desc.byte_range());
        }
    }
    for Mirror { original, copy, needed, .. } in mirrors.values_mut() {
        for range in union(needed) {
            send(original, range.clone(), stream, copy, range.start)?;
        }
    }
    match pipeline {
        Some(pipeline) => pipeline.run(resolved),
        None => resolved.run(stream),
    }?;
    for Mirror { original, copy, written, .. } in mirrors.values_mut() {
        for range in union(written) {
            receive(original, range.clone(), stream, copy, range.start)?;
        }
    }
    stream.wait()
}

/// The same bytes in as few ranges as possible. Each of many interleaved views spans most of its
/// buffer, which must still travel only once.
fn union(ranges: &mut [Range<usize>]) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    let mut joined: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => joined.push(range.clone()),
        }
    }
    joined
}

/// Whether a destination's old bytes matter, because a sum reads them or some are not written.
fn keeps_old_bytes(plan: &Plan, dst: &MemoryDesc) -> bool {
    let may_need_old_bytes =
        |stage: &Stage| !stage.lookups().is_empty() || stage.pieces()[0].reads_dst();
    let bits = dst.padded_dims().iter().product::<usize>() * dst.data_type().bits() as usize;
    bits != dst.byte_range().len() * 8 || plan.stages().iter().any(may_need_old_bytes)
}

/// Copies a range of an argument to an offset in a buffer of the stream's engine.
fn send(
    data: &Data<'_>,
    range: Range<usize>,
    stream: &Stream,
    to: &mut Buffer,
    offset: usize,
) -> Result<()> {
    match data {
        Data::Slice(bytes) => stream.write(to, offset, &bytes[range]),
        Data::SliceMut(bytes) => stream.write(to, offset, &bytes[range]),
        Data::Buffer(Buffer { storage: Storage::Host(buffer), .. }) => {
            stream.write(to, offset, &buffer.read()[range])
        }
        Data::Buffer(buffer) => {
            let mut bytes: Vec<u8> = host::zeros(range.len())?;
            buffer.engine().stream()?.read_into(buffer, range.start, &mut bytes)?;
            stream.write(to, offset, &bytes)
        }
        _ => unreachable!("a number is no buffer, and an array with gaps was copied"),
    }
}

/// The way back of [`send`].
fn receive(
    data: &mut Data<'_>,
    range: Range<usize>,
    stream: &Stream,
    from: &Buffer,
    offset: usize,
) -> Result<()> {
    match data {
        Data::SliceMut(bytes) => stream.read_into(from, offset, &mut bytes[range]),
        Data::Buffer(Buffer { storage: Storage::Host(buffer), .. }) => {
            stream.read_into(from, offset, &mut buffer.write()[range])
        }
        Data::Buffer(buffer) => {
            let mut bytes: Vec<u8> = host::zeros(range.len())?;
            stream.read_into(from, offset, &mut bytes)?;
            buffer.engine().stream()?.write(buffer, range.start, &bytes)
        }
        _ => unreachable!("a destination is writable, and an array with gaps was copied"),
    }
}
