//! A destination whose place is read from a buffer when the work runs.

use crate::{DataType, Error, ErrorKind, MemoryDesc, Result};

/// Makes a destination a window that moves along one dim of a larger tensor, as a token's slot does
/// in a KV cache. Its position is one integer in a buffer, which is read when the work runs, so a
/// recorded graph or command buffer can be replayed for the next slot.
///
/// At a position where the window would leave the tensor, the primitive writes nothing at all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Slide {
    whole: MemoryDesc,
    dim: usize,
    position_type: DataType,
}

/// The places that a sliding window can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Track {
    /// How many positions there are, from 0 on.
    pub positions: usize,
    /// How many elements lie between one position and the next.
    pub stride: isize,
}

impl Slide {
    /// Slides along `dim` of `whole`. The destination is the window of `whole` at its origin.
    pub fn along(whole: &MemoryDesc, dim: usize) -> Self {
        Self { whole: whole.clone(), dim, position_type: DataType::S32 }
    }

    /// Reads the position as s32, which is the default, or as s64.
    pub fn position_type(self, position_type: DataType) -> Self {
        Self { position_type, ..self }
    }

    /// The tensor that the window moves in.
    pub fn whole(&self) -> &MemoryDesc {
        &self.whole
    }

    /// The type of the position.
    pub fn type_of_position(&self) -> DataType {
        self.position_type
    }

    /// Where a window can go, or why it cannot slide.
    pub fn track(&self, window: &MemoryDesc) -> Result<Track> {
        let Self { whole, dim, position_type } = self;
        let refuse = |problem: String, fix: &str| {
            Err(Error::new(ErrorKind::InvalidArgument, "slide", problem, fix))
        };
        if ![DataType::S32, DataType::S64].contains(position_type) {
            return refuse(format!("has a position of type {position_type}"), "use s32 or s64");
        } else if *dim >= whole.rank() {
            return refuse(format!("is along dim {dim} of {whole}"), "count its dims from 0");
        }
        let ([block], true) =
            (whole.blocks_of(*dim), whole.padded_dims()[*dim] == whole.dims()[*dim])
        else {
            let problem = format!("is along dim {dim} of {whole}, which is blocked or padded");
            return refuse(problem, "slide along a plain dim");
        };
        let mut dims = whole.dims().to_vec();
        dims[*dim] = window.dims().get(*dim).map_or(0, |&size| size.min(dims[*dim]));
        let first = whole.window(&dims, &vec![0; dims.len()])?;
        if first != *window {
            let problem = format!("moves {window}, but its first window in {whole} is {first}");
            return refuse(
                problem,
                "make the destination with `MemoryDesc::window`, at the origin",
            );
        }
        Ok(Track { positions: whole.dims()[*dim] - dims[*dim] + 1, stride: block.stride })
    }
}
