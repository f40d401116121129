//! The values of `--src-index`, `--dst-index` and `--count`.

use restride::{Count, DataType, Index, MemoryDesc, Result};

use super::{invalid, number};

/// An index as a case spells it.
pub(super) struct IndexOption {
    data_type: DataType,
    /// How many slices its tensors have.
    slices: usize,
    dim: usize,
    /// See [`IndexPattern::run`](crate::IndexPattern::run).
    pub(super) run: usize,
}

fn checked_dim(option: &str, text: Option<&&str>, rank: usize) -> Result<usize> {
    let dim = number(option, text.unwrap_or(&"0"))?;
    if dim >= rank {
        return Err(invalid(
            option,
            format!("is on dim {dim}, but there are {rank}"),
            "count dims from 0",
        ));
    }
    Ok(dim)
}

impl IndexOption {
    /// Reads `TYPE:SLICES[:DIM[:RUN]]`.
    pub(super) fn parse(option: &str, value: &str, rank: usize) -> Result<Self> {
        let fields: Vec<&str> = value.split(':').collect();
        if !(2..=4).contains(&fields.len()) {
            let fix = "write TYPE:SLICES[:DIM[:RUN]], as in s64:4096";
            return Err(invalid(option, format!("{value:?} is malformed"), fix));
        }
        Ok(Self {
            data_type: fields[0].parse()?,
            slices: number(option, fields[1])?,
            dim: checked_dim(option, fields.get(2), rank)?,
            run: number(option, fields.get(3).unwrap_or(&"1"))?,
        })
    }

    /// The dims of the tensor that an index looks up, given those that are moved.
    pub(super) fn tensor_dims(index: &Option<Self>, moved: &[usize]) -> Vec<usize> {
        let mut dims = moved.to_vec();
        index.iter().for_each(|own| dims[own.dim] = own.slices);
        dims
    }

    pub(super) fn index(&self, moved: &[usize]) -> Result<Index> {
        Ok(Index::along(self.dim, &MemoryDesc::row_major(&[moved[self.dim]], self.data_type)?))
    }
}

/// Reads `TYPE[:DIM[:MASK]]`. The mask has a bit for each dim along which the counts differ.
pub(super) fn parse_count(value: &str, moved: &[usize]) -> Result<Count> {
    const OPTION: &str = "--count";
    let fields: Vec<&str> = value.split(':').collect();
    let mask: u32 = number(OPTION, fields.get(2).unwrap_or(&"0"))?;
    if fields.len() > 3 || mask >> moved.len() != 0 {
        let fix = "write TYPE[:DIM[:MASK]], with a bit for each dim that has counts of its own";
        return Err(invalid(OPTION, format!("{value:?} is malformed"), fix));
    }
    let size = |(dim, &size): (usize, &usize)| if mask >> dim & 1 == 1 { size } else { 1 };
    let dims: Vec<usize> = moved.iter().enumerate().map(size).collect();
    let desc = MemoryDesc::row_major(&dims, fields[0].parse()?)?;
    Ok(Count::along(checked_dim(OPTION, fields.get(1), moved.len())?, &desc))
}
