//! `xe:any`: a concat whose sub-groups take neighbouring channels, one element a thread, along a
//! chunk of another dim.

use restride_common::{MemoryDesc, OperationKind};
use restride_gpu::extend::{Declined, Extension, Generator, Request, Threads, require};
use restride_ir::symbolic::Expr;
use restride_plan::{Plan, Role};
use restride_xpu::DeviceInfo;

const MOST_INPUTS: usize = 16;
const MOST_DIMS: usize = 6;
const CHANNELS: usize = 1;
const LONGEST_CHUNK: usize = 1024;
/// Without sub-groups, more threads than this are slower than the general schedules.
const MOST_SCALAR_THREADS: usize = 32_768;
/// A thread takes this much of a chunk, with all its loads under way at once. More threads take the rest.
const MOST_UNROLLED: usize = 8;
/// The sub-groups of a work-group, each with a stretch of its own.
const STRETCHES: i64 = 4;

pub(crate) struct XeAny;

#[derive(Debug, PartialEq, Eq)]
struct Choices {
    sub_group_size: usize,
    iteration_dim: usize,
    chunk: usize,
}

/// The innermost block, as its dim and size.
fn innermost(desc: &MemoryDesc) -> Option<(usize, usize)> {
    desc.nearest_tag().inner_blocks().last().copied()
}

fn sub_group_size(srcs: &[&MemoryDesc], dst: &MemoryDesc, device: &DeviceInfo) -> usize {
    let fits = |&size: &usize| {
        let has_channels_together = |desc: &&MemoryDesc| match innermost(dst) {
            Some(_) => {
                innermost(desc).is_some_and(|(dim, block)| dim == CHANNELS && block % size == 0)
            }
            None => desc.strides()[CHANNELS] == 1,
        };
        device.sub_group_sizes.contains(&(size as u32))
            && device.intel.is_none_or(|gpu| size as u32 <= gpu.max_sub_group_size)
            && srcs.iter().all(|src| src.dims()[CHANNELS] % size == 0)
            && srcs.iter().chain([&dst]).all(has_channels_together)
    };
    [32, 16, 8].into_iter().find(fits).unwrap_or(1)
}

fn choose(plan: &Plan, device: &DeviceInfo) -> Result<Choices, Declined> {
    require(
        plan.operation() == OperationKind::Concat,
        "a concat",
        format_args!("this is a {}", plan.operation()),
    )?;
    let srcs = plan.buffers().iter().filter(|arg| matches!(arg.role, Role::Src(_)));
    let srcs: Vec<&MemoryDesc> = srcs.map(|arg| &arg.desc).collect();
    let (dst, axis) = (&plan.buffers()[srcs.len()].desc, plan.join_dim().unwrap_or_default());
    require(
        srcs.len() <= MOST_INPUTS,
        format_args!("at most {MOST_INPUTS} inputs"),
        format_args!("there are {}", srcs.len()),
    )?;
    require(
        dst.rank() <= MOST_DIMS,
        format_args!("at most {MOST_DIMS} dims"),
        format_args!("there are {}", dst.rank()),
    )?;

    let sub_group_size = if axis == CHANNELS { sub_group_size(&srcs, dst, device) } else { 1 };
    let (padded, others) = (dst.padded_dims(), (0..dst.rank()).filter(|&dim| dim != axis));
    let longest = others.max_by_key(|&dim| padded[dim]);
    let (points, mut chunk) =
        (padded.iter().product::<usize>(), longest.map_or(1, |dim| padded[dim].min(LONGEST_CHUNK)));
    let threads =
        device.intel.map_or(device.compute_units, |gpu| gpu.eu_count * gpu.threads_per_eu) as usize;
    while chunk > 1 && points.div_ceil(chunk * sub_group_size) < 4 * threads {
        chunk = chunk.div_ceil(2);
    }

    let together = "channels that fill sub-groups on axis 1";
    let needs = format_args!("{together}, or at most {MOST_SCALAR_THREADS} threads");
    require(
        sub_group_size > 1 || points / chunk <= MOST_SCALAR_THREADS,
        needs,
        format_args!("it has {}", points / chunk),
    )?;
    if innermost(dst).is_none() {
        require(
            sub_group_size > 1,
            format_args!("a blocked dst, or {together}"),
            format_args!("dst is {dst}"),
        )?;
        require(
            dst.rank() <= 2 || chunk > 1,
            "a blocked dst, or enough elements for chunks",
            format_args!("dst is {dst}"),
        )?;
    }
    Ok(Choices { sub_group_size, iteration_dim: longest.unwrap_or(0), chunk })
}

// SAFETY: the generator makes every access, and the boxes of the threads do not overlap.
unsafe impl Extension for XeAny {
    fn name(&self) -> &'static str {
        "xe:any"
    }

    /// The schedules before that move a word or more for each thread of a message.
    fn precedes(&self) -> &'static str {
        "gather"
    }

    fn reads_descriptors(&self) -> bool {
        true
    }

    fn generate<'a>(&self, request: &Request<'a>) -> Result<Generator<'a>, Declined> {
        let Choices { sub_group_size, iteration_dim, chunk } =
            choose(request.plan, request.engine.info())?;
        let (window, dst) = (request.window()?, &request.plan.pieces()[0].dst.mapping);
        // The plan merges dims, so the channels and the iteration dim are found again among its axes.
        let across =
            (0..window.len()).min_by_key(|&axis| dst.axes[axis].lowest_stride()).unwrap_or(0);
        let others = (0..window.len()).filter(|&axis| axis != across);
        let along = others.max_by_key(|&axis| window[axis].end - window[axis].start);
        let lanes = if sub_group_size > 1 { sub_group_size as i64 } else { 16 };
        let unrolled = along.map_or(1, |_| chunk.min(MOST_UNROLLED) as i64);

        let mut extents = vec![1; window.len()];
        extents[across] = lanes;
        let stretch = (along.unwrap_or(across), extents[along.unwrap_or(across)] * unrolled);
        extents[stretch.0] = stretch.1 * STRETCHES;
        let counts: Vec<i64> = window
            .iter()
            .zip(&extents)
            .map(|(range, size)| (range.end - 1) / size - range.start / size + 1)
            .collect();
        let description = format!(
            "sub-groups of {sub_group_size}, in chunks of {chunk} along dim {iteration_dim}"
        );
        let threads = Threads {
            work_groups: counts.iter().product::<i64>() as u64,
            per_work_group: lanes * STRETCHES,
            sub_group_size: (sub_group_size > 1).then_some(lanes as u32),
        };
        let mut generator = request.start("xe_any", description, threads);

        let boxes = generator.group(&counts).into_iter().zip(window.iter().zip(&extents));
        let mut first: Vec<Expr> =
            boxes.map(|(index, (range, &size))| &(index + range.start / size) * size).collect();
        let (sub_group, lane) = generator.cx.div_mod(&generator.cx.thread(), lanes);
        first[across] = lane + &first[across];
        first[stretch.0] = &sub_group * stretch.1 + &first[stretch.0];
        let point = |step: i64| {
            let mut point = first.clone();
            point[stretch.0] = point[stretch.0].clone() + step;
            point
        };
        generator.move_points((0..unrolled).map(point).collect()).map(|()| generator)
    }
}

#[cfg(test)]
mod tests {
    use restride_common::DataType::F16;
    use restride_xpu::Engine;

    use super::*;

    /// The choices for two equal inputs, or what is needed.
    fn choices(
        profile: &str,
        dims: &[usize],
        tag: &str,
        axis: usize,
    ) -> Result<(usize, usize, usize), String> {
        let (src, mut joined) = (MemoryDesc::new(dims, F16, tag).unwrap(), dims.to_vec());
        joined[axis] *= 2;
        let plan = Plan::concat(
            &[src.clone(), src],
            &[],
            axis as isize,
            &MemoryDesc::new(&joined, F16, tag).unwrap(),
        );
        let chosen = choose(&plan.unwrap(), Engine::interpreter(Some(profile)).unwrap().info());
        chosen
            .map(|chosen| (chosen.sub_group_size, chosen.iteration_dim, chosen.chunk))
            .map_err(|declined| declined.needs)
    }

    #[test]
    fn sub_groups_chunks_and_refusals_follow_the_rules() {
        assert_eq!(choices("pvc", &[32, 64, 56, 56], "aBx32b", 1), Ok((32, 3, 14)));
        assert_eq!(choices("dg2", &[32, 64, 56, 56], "aBx32b", 1), Ok((16, 3, 28)));
        assert_eq!(choices("dg2", &[6, 24], "ab", 1), Ok((8, 0, 1)));
        assert_eq!(choices("pvc", &[2, 64, 5], "aBx16b", 0), Ok((1, 1, 1)));
        assert!(choices("pvc", &[6, 24], "ab", 1).unwrap_err().contains("fill sub-groups"));
        assert!(choices("pvc", &[2, 64, 5], "axb", 1).unwrap_err().contains("chunks"));
        assert!(
            choices("pvc", &[512, 64, 56, 56], "aBx16b", 0).unwrap_err().contains("32768 threads")
        );
    }
}
