//! The stages that compute compensations, after the main stage has written the destination.
//!
//! A *compensation* is a tensor of sums of the destination's integers over some of its dims, each
//! multiplied by a factor. An integer matrix product uses such sums to correct for an offset in its
//! other operand.

use restride_common::DataType::{S4, S8, S32, U4, U8};
use restride_common::{Compensation, DisplayDims, Error, ErrorKind, MemoryDesc, Result, Role};

use super::Draft;
use crate::{Accumulator, Reduce, Reduction, Stage, Work};

impl Draft<'_> {
    /// Adds two stages for each compensation: a fill that clears its sums, and a reduce that adds
    /// the destination's elements to them.
    pub(super) fn add_compensations(&mut self, compensations: &[Compensation]) -> Result<()> {
        let dst = self.dst(0);
        for (number, Compensation { sums, factor, .. }) in compensations.iter().enumerate() {
            let role = Role::Compensation(number);
            check_sums(&self.name(role), sums, self.desc(dst))?;
            if self.leaves_slices_alone() {
                let (problem, fix) = (
                    "sums all of dst, but only some slices are written",
                    "leave out the dst index and the count",
                );
                return Err(Error::new(ErrorKind::InvalidArgument, self.name(role), problem, fix));
            }
            let buffer = self.add_output(role, sums.clone())?;
            self.add_fill(buffer);

            let dims = self.desc(dst).dims();
            let sums = self.broadcast_operand(buffer, dims);
            let sum = Accumulator { reduction: Reduction::Sum { factor: *factor }, distance: 0 };
            let piece = self.piece(
                dims,
                sums,
                vec![self.operand(dst)],
                Work::Reduce(Reduce { prelude: None, accumulators: vec![sum] }),
            );
            self.add_stage(Stage::single(piece));
        }
        Ok(())
    }
}

fn check_sums(name: &str, sums: &MemoryDesc, dst: &MemoryDesc) -> Result<()> {
    let mismatch = |kind, problem: String, fix| Err(Error::new(kind, name, problem, fix));
    if ![S8, U8, S4, U4].contains(&dst.data_type()) {
        let problem = format!("sums the codes of dst, which is {}", dst.data_type());
        return mismatch(ErrorKind::TypeMismatch, problem, "convert to s8, u8, s4 or u4");
    }
    if sums.data_type() != S32 {
        return mismatch(ErrorKind::TypeMismatch, format!("is {}", sums.data_type()), "use s32");
    }
    let fits =
        |dim: usize| [1, dst.dims()[dim], dst.padded_dims()[dim]].contains(&sums.dims()[dim]);
    if sums.rank() != dst.rank() || !(0..dst.rank()).all(fits) {
        let problem = format!("is {}, but dst is {dst}", DisplayDims(sums.dims()));
        let fix = "give it dst's rank, with 1 on the dims to sum over and dst's size on the others";
        return mismatch(ErrorKind::DimsMismatch, problem, fix);
    }
    Ok(())
}
