//! Runs a primitive on arguments that its engine cannot reach.

use std::collections::HashMap;

use restride_common::Result;
use restride_plan::Role;

use crate::argument::Data;
use crate::binding::Resolved;
use crate::{Buffer, Stream};

/// Copies such arguments to the engine, runs, and copies the destinations back.
pub(crate) fn run(mut resolved: Resolved<'_>, stream: &Stream) -> Result<()> {
    let plan = resolved.primitive.plan.clone();
    let mut copies: HashMap<usize, Buffer> = HashMap::new();
    let mut results = Vec::new();
    for (at, arg) in plan.buffers().iter().enumerate() {
        if resolved.is_local(&resolved.data[at]) {
            continue;
        }
        let copy = match &resolved.data[at] {
            Data::Buffer(buffer) => match copies.get(&buffer.identity()) {
                Some(copy) => copy.clone(),
                None => {
                    let copy =
                        stream.upload_slice(&buffer.engine().stream()?.read::<u8>(buffer)?)?;
                    copies.entry(buffer.identity()).or_insert(copy).clone()
                }
            },
            Data::Slice(bytes) => stream.upload_slice(bytes)?,
            Data::SliceMut(bytes) => stream.upload_slice(bytes)?,
            Data::Number(_) => unreachable!("a number is no buffer"),
        };
        let original = std::mem::replace(&mut resolved.data[at], Data::Buffer(copy.clone()));
        if let Role::Dst(_) = arg.role {
            results.push((copy, original));
        }
    }
    resolved.run(stream)?;
    for (copy, original) in results {
        match original {
            Data::SliceMut(bytes) => stream.read_into(&copy, 0, bytes)?,
            Data::Buffer(mut buffer) => {
                buffer.engine().stream()?.write(&mut buffer, 0, &stream.read::<u8>(&copy)?)?
            }
            _ => unreachable!("a destination is writable"),
        }
    }
    stream.wait()
}
