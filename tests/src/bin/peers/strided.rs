//! The `strided-perm` crate as a peer.

use anyhow::Result;
use restride::{MemoryDesc, Operation};
use restride_plan::Plan;
use strided_view::{StridedView, StridedViewMut};
use threadteam::{Exec, Pool};

use crate::job::{Job, Timer};

/// None unless the problem only permutes or joins tensors of whole bytes without blocks.
pub(crate) fn run(pool: &Pool, job: &mut Job, timer: Timer) -> Result<Option<f64>> {
    let problem = &job.problem;
    let is_plain = |desc: &MemoryDesc| (0..desc.rank()).all(|dim| desc.blocks_of(dim).len() == 1);
    let copies = Plan::of(problem)?.pieces().iter().all(|piece| piece.work.is_copy());
    if !copies || !problem.srcs.iter().chain(&problem.dsts).all(is_plain) {
        return Ok(None);
    }
    match problem.dsts[0].data_type().bits() {
        8 => permute::<u8>(pool, job, timer).map(Some),
        16 => permute::<u16>(pool, job, timer).map(Some),
        // Its fastest kernels are for floats.
        32 => permute::<f32>(pool, job, timer).map(Some),
        64 => permute::<f64>(pool, job, timer).map(Some),
        _ => Ok(None),
    }
}

fn permute<T: bytemuck::Pod + Send + Sync>(
    pool: &Pool,
    job: &mut Job,
    timer: Timer,
) -> Result<f64> {
    let strides = job.problem.dsts[0].strides();
    let axis = match job.problem.operation {
        Operation::Concat { axis, .. } => axis.rem_euclid(strides.len() as isize) as usize,
        _ => 0,
    };
    let views = job.srcs.iter().zip(&job.problem.srcs).map(|(bytes, src)| {
        StridedView::<T>::new(bytemuck::cast_slice(bytes), src.dims(), &src.strides(), 0)
    });
    let views = views.collect::<Result<Vec<_>, _>>()?;
    let dst: &mut [T] = bytemuck::cast_slice_mut(&mut job.dst);
    let mut copy_all = || -> Result<()> {
        let mut offset = 0;
        for view in &views {
            let mut window = StridedViewMut::new(dst, view.dims(), &strides, offset)?;
            let threads = Exec::new(pool, rayon::current_num_threads())?;
            strided_perm::copy_into(&mut window, view, threads)?;
            offset += view.dims()[axis] as isize * strides[axis];
        }
        Ok(())
    };
    let mut failure = None;
    let time_us = timer(&mut || {
        if let Err(error) = copy_all() {
            failure = Some(error);
        }
    });
    failure.map_or(Ok(time_us), Err)
}
