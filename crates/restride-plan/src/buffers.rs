//! The checks that must wait until an execution gives its buffers: each buffer is large enough, and
//! no argument that is written overlaps another.

use restride_common::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use crate::overlap::{self, Conflict};
use crate::plan::check_count;
use crate::{BufferArg, Plan, Role};

/// What the checks need to know about a buffer.
#[derive(Clone, Copy, Debug)]
pub struct BufferFacts {
    /// Identifies the buffer: two arguments have the same number exactly if they are in one buffer.
    pub identity: usize,
    /// The size in bytes.
    pub len: u64,
}

impl Plan {
    /// Checks the buffers of an execution, given one entry for each of [`Plan::buffers`]. Several
    /// entries may be the same buffer, as long as no tensor that is written shares a byte with
    /// another tensor.
    pub fn check_buffers(&self, facts: &[BufferFacts]) -> Result<()> {
        check_count("buffers", facts.len(), self.buffers.len())?;
        self.check_first_buffers(facts)
    }

    /// As [`Self::check_buffers`], but given one entry for each of [`Plan::arguments`], and so none
    /// for the scratch buffers.
    pub fn check_arguments(&self, facts: &[BufferFacts]) -> Result<()> {
        check_count("buffers", facts.len(), self.arguments().len())?;
        self.check_first_buffers(facts)
    }

    /// Checks the first `facts.len()` of the plan's buffers.
    fn check_first_buffers(&self, facts: &[BufferFacts]) -> Result<()> {
        for (arg, facts) in self.buffers.iter().zip(facts) {
            self.check_size(arg, facts.len)?;
        }
        // Most executions have only a few buffers, and no two of them are the same.
        let is_repeated = |at: usize| facts[..at].iter().any(|x| x.identity == facts[at].identity);
        if facts.len() <= 8 && !(1..facts.len()).any(is_repeated) {
            return Ok(());
        }
        let range = |at: usize| self.buffers[at].desc.byte_range();
        let mut by_place: SmallVec<[usize; 8]> =
            (0..facts.len()).filter(|&at| !range(at).is_empty()).collect();
        by_place.sort_by_key(|&at| (facts[at].identity, range(at).start));
        for sharing in by_place.chunk_by(|&x, &y| facts[x].identity == facts[y].identity) {
            let lie_end_to_end = sharing.is_sorted_by(|&x, &y| range(x).end <= range(y).start);
            if lie_end_to_end || !sharing.iter().any(|&at| self.buffers[at].is_written) {
                continue;
            }
            if let Some(conflict) = overlap::find(&self.buffers, sharing) {
                return Err(self.overlap(conflict));
            }
        }
        Ok(())
    }

    /// Checks that there is a value for each of [`Plan::scalars`].
    pub fn check_scalars(&self, scalars: &[u64]) -> Result<()> {
        check_count("scalars", scalars.len(), self.scalars.len())
    }

    fn check_size(&self, BufferArg { item, role, desc, .. }: &BufferArg, len: u64) -> Result<()> {
        let needed = desc.byte_range().end;
        let fix_for_exact_size = match role {
            Role::SrcScale(_) | Role::DstScale(_) | Role::SrcZeroPoint | Role::DstZeroPoint => {
                Some("give one value of that type for each group")
            }
            Role::SrcGlobalScale | Role::DstGlobalScale => Some("give a single value of that type"),
            Role::Position => Some("give a single position, since a slide moves one whole window"),
            role if role.holds_indices() => Some(
                "give as many integers of that type as were described, or bind a view of the buffer",
            ),
            _ => None,
        };
        // The roles listed above must fill their buffer exactly, since a longer buffer suggests
        // that the caller has given more values than the execution would use. A view is exempt,
        // because it lies within a larger buffer. Any descriptor that was not made from a *tag*,
        // which is the name of a layout such as `nchw`, counts as a view here.
        let too_long = fix_for_exact_size.is_some()
            && desc.tag().is_some()
            && len > needed as u64
            && needed > 0;
        if len >= needed as u64 && !too_long {
            return Ok(());
        }
        let mut problem = format!("holds {len} bytes, but {desc} needs {needed}");
        let mut dims = desc.dims().iter().zip(desc.padded_dims()).enumerate();
        if let Some((dim, (size, padded))) = dims.find(|(_, (size, padded))| size != padded) {
            problem += &format!(" (dim {dim} is padded from {size} to {padded})");
        }
        let fix = fix_for_exact_size.unwrap_or("size the buffer with `MemoryDesc::size_in_bytes`");
        Err(Error::new(ErrorKind::BufferSize, self.name(*item, *role), problem, fix))
    }

    fn overlap(&self, conflict: Conflict) -> Error {
        let (dst, other) = (&self.buffers[conflict.written], &self.buffers[conflict.other]);
        let name = self.name(other.item, other.role);
        let problem = format!("{} overlaps {name}, {}, in one buffer", dst.desc, other.desc);
        let fix = "write to another buffer, or to a view that shares no byte with it";
        Error::new(ErrorKind::Overlap, self.name(dst.item, dst.role), problem, fix)
    }
}
