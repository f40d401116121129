//! Times each case on the CPU engine, and then with oneDNN and `strided-perm` on as many threads and
//! the same kind of pages. It prints a line of JSON for each, with the times in microseconds.

use std::ffi::c_int;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use memmap2::MmapMut;
use rayon::prelude::*;
use restride::{Attributes, DataType, Engine, MemoryDesc, PostOp, QuantParam};
use restride_bench::{Mode, Operation, Problem, Rng, Runner, Status};
use restride_plan::Program;
use restride_tests::dnnl::{Attr, DST, Desc, Dnnl, MULTIPLE_SRC, SCALES, SRC, ZERO_POINTS};
use restride_tests::{cases, numbers, plan};
use strided_view::{StridedView, StridedViewMut};
use threadteam::{Exec, Pool};

#[derive(Parser)]
struct Args {
    /// Batch files, named `*.reorder` or `*.concat`.
    files: Vec<PathBuf>,
    #[arg(long, default_value = "cpu")]
    engine: String,
    /// oneDNN's library. Without it, that peer is left out.
    #[arg(long)]
    dnnl: Option<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut runner = Runner::new(&Engine::open(&args.engine)?)?;
    let (dnnl, pool) = (
        args.dnnl.as_deref().map(Dnnl::open),
        Pool::builder().threads(rayon::current_num_threads()).build()?,
    );
    for case in cases(&args.files)? {
        let (outcome, problem) = (runner.run(&case, Mode::Performance), case.problem()?);
        ensure!(outcome.status == Status::Passed, "{outcome:?}");
        let of_dnnl = dnnl.as_ref().map(|dnnl| with_dnnl(dnnl, &problem)).transpose()?.flatten();
        let line = serde_json::json!({
            "name": case.name(),
            "case": case.to_string(),
            "time_us": outcome.time_us,
            "copy_us": outcome.copy_us,
            "peers": { "oneDNN": of_dnnl, "strided-perm": with_strided_perm(&pool, &problem)? },
        });
        println!("{line}");
    }
    Ok(())
}

/// As the engines are timed, but a run of over a tenth of a second is repeated only once.
fn time(mut run: impl FnMut()) -> f64 {
    let mut batch = |runs: usize| {
        let start = Instant::now();
        (0..runs).for_each(|_| run());
        start.elapsed().as_secs_f64() * 1e6 / runs as f64
    };
    let first = batch(1);
    let runs = ((2e4 / first) as usize).clamp(1, 1000);
    let warm = batch(runs);
    if warm > 1e5 {
        return warm.min(first);
    }
    let mut times = [(); 5].map(|()| batch(runs));
    times.sort_by(f64::total_cmp);
    times[2]
}

/// Memory that repeats a pattern.
fn pages(len: usize, pattern: &[u8]) -> Result<MmapMut> {
    let mut pages = MmapMut::map_anon(len)?;
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    pages.par_chunks_mut(pattern.len()).for_each(|own| own.copy_from_slice(&pattern[..own.len()]));
    Ok(pages)
}

/// Bytes that are ordinary numbers in every type.
fn varied(desc: &MemoryDesc) -> Result<MmapMut> {
    let mut rng = Rng::new(0);
    pages(desc.size_in_bytes(), &[(); 1 << 16].map(|()| 0x30 + rng.below(32) as u8))
}

/// None if it refuses the problem, or if that has groups, which only its reference code takes.
fn with_dnnl(dnnl: &Dnnl, Problem { operation, srcs, dsts, .. }: &Problem) -> Result<Option<f64>> {
    let (mut attr, dst) = (Attr::default(), dnnl.desc_of(&dsts[0]));
    let mut parameters: Vec<(c_int, c_int, &QuantParam)> = Vec::new();
    match operation {
        Operation::Reorder(attributes) => {
            let Attributes {
                src_scale, dst_scale, src_zero_point, dst_zero_point, post_ops, ..
            } = &**attributes;
            for (arg, scale, zero_point) in
                [(SRC, src_scale, src_zero_point), (DST, dst_scale, dst_zero_point)]
            {
                parameters.extend(scale.iter().map(|scale| (SCALES, arg, scale.as_ref())));
                parameters.extend(zero_point.iter().map(|zero| (ZERO_POINTS, arg, zero.as_ref())));
            }
            if let Some(&PostOp::Sum { scale, .. }) = post_ops.first() {
                attr.sum = Some(scale);
            }
        }
        Operation::Concat { scales, .. } => {
            let each = (MULTIPLE_SRC..).zip(scales);
            parameters.extend(
                each.filter_map(|(arg, scale)| Some((SCALES, arg, scale.as_ref()?.as_ref()))),
            );
        }
        _ => return Ok(None),
    }
    let mut buffers = Vec::new();
    for (kind, arg, parameter) in parameters {
        if parameter.groups().iter().any(|group| group.1 > 1) {
            return Ok(None);
        }
        let dims = parameter.groups().iter().map(|group| group.0);
        let count: usize = dims.clone().map(|dim| dsts[0].dims()[dim]).product();
        let (masks, ty) = match kind {
            SCALES => (&mut attr.scales, DataType::F32),
            _ => (&mut attr.zero_points, DataType::S32),
        };
        masks.push((arg, dims.map(|dim| 1 << dim).sum()));
        buffers.push((
            kind | arg,
            dnnl.desc(&[count], ty, "a"),
            pages(4 * count, &numbers(ty, [2, 3]))?,
        ));
    }
    let descs: Vec<Desc> = srcs.iter().map(|src| dnnl.desc_of(src)).collect();
    let (first, pd) = match operation {
        Operation::Concat { axis, .. } => {
            (MULTIPLE_SRC, dnnl.concat(&descs, *axis as usize, Some(dst), &attr).map(|both| both.0))
        }
        _ => (SRC, dnnl.reorder(descs[0], dst, &attr)),
    };
    let Some(pd) = pd else { return Ok(None) };
    buffers.push((DST, dst, varied(&dsts[0])?));
    for (arg, (&desc, src)) in (first..).zip(descs.iter().zip(srcs)) {
        buffers.push((arg, desc, varied(src)?));
    }
    Ok(Some(dnnl.with_primitive(pd, &mut buffers, |run| time(run))))
}

/// None unless the problem only permutes or joins tensors of whole bytes without blocks.
fn with_strided_perm(pool: &Pool, problem: &Problem) -> Result<Option<f64>> {
    let is_plain = |desc: &MemoryDesc| (0..desc.rank()).all(|dim| desc.blocks_of(dim).len() == 1);
    let copies = plan(problem)?.pieces().iter().all(|piece| *piece.program == Program::Copy);
    let applies = copies && problem.srcs.iter().chain(&problem.dsts).all(is_plain);
    Ok(match problem.dsts[0].data_type().bits() {
        8 if applies => Some(permute::<u8>(pool, problem)?),
        16 if applies => Some(permute::<u16>(pool, problem)?),
        // Its fastest kernels are for floats.
        32 if applies => Some(permute::<f32>(pool, problem)?),
        64 if applies => Some(permute::<f64>(pool, problem)?),
        _ => None,
    })
}

fn permute<T: bytemuck::Pod + Send + Sync>(
    pool: &Pool,
    Problem { operation, srcs, dsts, .. }: &Problem,
) -> Result<f64> {
    let axis = if let Operation::Concat { axis, .. } = operation { *axis as usize } else { 0 };
    let (mut dst, strides) = (varied(&dsts[0])?, dsts[0].strides());
    let inputs = srcs.iter().map(varied).collect::<Result<Vec<_>>>()?;
    let views = inputs.iter().zip(srcs).map(|(bytes, src)| {
        StridedView::<T>::new(bytemuck::cast_slice(bytes), src.dims(), &src.strides(), 0)
    });
    let views = views.collect::<Result<Vec<_>, _>>()?;
    let mut run = || -> Result<()> {
        let mut offset = 0;
        for view in &views {
            let mut window = StridedViewMut::new(
                bytemuck::cast_slice_mut(&mut dst),
                view.dims(),
                &strides,
                offset,
            )?;
            strided_perm::copy_into(
                &mut window,
                view,
                Exec::new(pool, rayon::current_num_threads())?,
            )?;
            offset += view.dims()[axis] as isize * strides[axis];
        }
        Ok(())
    };
    run().context("strided-perm refused a case")?;
    Ok(time(|| drop(run())))
}
