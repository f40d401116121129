//! Many views of one buffer in one call: whether they overlap is decided exactly, and quickly.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use restride::DataType::{self, *};
use restride::{Engine, ErrorKind, MAX_PARTS, MemoryDesc, Operation, Problem, Result, Scale};
use restride_bench::{Mode, Rng, Runner, Scenario, Status, random_problem};
use restride_plan::{BufferFacts, Plan};

use crate::desc;

/// Checks a plan's arguments as if all were views of one huge buffer, but for its parameters.
fn check_in_one_buffer(plan: &Plan, tensor_count: usize) -> Result<()> {
    let facts = plan.buffers().iter().enumerate().map(|(at, arg)| BufferFacts {
        identity: if at < tensor_count { 0 } else { at },
        len: arg.desc.byte_range().end as u64,
    });
    plan.check_buffers(&facts.collect::<Vec<_>>())
}

/// Each byte of each element, padding included.
fn bytes_of(view: &MemoryDesc) -> Vec<usize> {
    let (sizes, bits) = (view.padded_dims(), view.data_type().bits() as usize);
    let mut bytes = Vec::new();
    for mut rest in 0..if view.is_empty() { 0 } else { sizes.iter().product() } {
        let mut index = Vec::new();
        for size in sizes {
            index.push(rest % size);
            rest /= size;
        }
        let first_bit = view.offset_of(&index).unwrap() * bits;
        bytes.extend(first_bit / 8..(first_bit + bits).div_ceil(8));
    }
    bytes
}

fn overlaps_byte_by_byte(Problem { srcs, dsts, .. }: &Problem) -> bool {
    let mut writers = HashMap::new();
    for (at, dst) in dsts.iter().enumerate() {
        if bytes_of(dst).into_iter().any(|byte| *writers.entry(byte).or_insert(at) != at) {
            return true;
        }
    }
    srcs.iter().flat_map(bytes_of).any(|byte| writers.contains_key(&byte))
}

/// A concat or a split whose parts are small windows of one blocked tensor.
fn windows(rng: &mut Rng) -> Result<Scenario> {
    let tag = rng.pick(&["abc", "cba", "Abc4a", "aBC3b2c", "ABc2a4b2a", "CaB5c2b"]);
    let (ty, dims) = (rng.pick(&[U4, U8, F32]), [9, 11, 14]);
    let whole = MemoryDesc::new(&dims, ty, tag)?;
    let mut sizes = dims.map(|_| 1 + rng.below(5));
    let mut parts = Vec::new();
    for _ in 0..1 + rng.below(8) {
        sizes[1] = 1 + rng.below(6);
        let origin = [0, 1, 2].map(|dim| rng.below(dims[dim] - sizes[dim] + 1));
        parts.push(whole.window(&sizes, &origin)?);
    }
    sizes[1] = parts.iter().map(|part| part.dims()[1]).sum();
    let joined = MemoryDesc::row_major(&sizes, ty)?.shifted(rng.below(4000) as isize)?;
    Ok(joining_or_cutting(rng.one_in(4), parts, joined))
}

/// A concat or a split of views with any strides. Those that are read may overlap themselves.
fn strided(rng: &mut Rng) -> Result<Scenario> {
    let (joins, rows, common_factor) = (rng.one_in(2), 1 + rng.below(9), rng.pick(&[1, 2, 6, 16]));
    let widths = Vec::from_iter((0..1 + rng.below(4)).map(|_| 1 + rng.below(7)));
    let mut view = |width: usize, is_read: bool| {
        let mut strides =
            [1 + rng.below(40), 1 + rng.below(40)].map(|x| (x * common_factor) as isize);
        if is_read {
            strides = strides.map(|stride| stride * rng.pick(&[1, 1, -1, 0]));
        } else {
            strides[0] += strides[1] * (width as isize - 1);
        }
        let ty = rng.pick(&[U4, U8, U8, F16, F32]);
        MemoryDesc::from_lowest(&[rows, width], ty, &strides)?.shifted(rng.below(60) as isize)
    };
    let parts = widths.iter().map(|&width| view(width, joins)).collect::<Result<_>>()?;
    Ok(joining_or_cutting(joins, parts, view(widths.iter().sum(), !joins)?))
}

fn joining_or_cutting(joins: bool, parts: Vec<MemoryDesc>, whole: MemoryDesc) -> Scenario {
    match joins {
        true => {
            Scenario::new(Operation::Concat { axis: 1, scales: Vec::new() }, parts, vec![whole])
        }
        false => {
            Scenario::new(Operation::Split { axis: 1, scales: Vec::new() }, vec![whole], parts)
        }
    }
}

/// One of the suite's random problems, with each tensor moved to a random place.
fn moved(rng: &mut Rng) -> Result<Scenario> {
    let mut problem = random_problem(rng.bits(), 60);
    let room = 1 << rng.below(14);
    let Problem { srcs, dsts, .. } = &mut problem.problem;
    for view in srcs.iter_mut().chain(dsts) {
        *view = view.shifted(rng.below(room) as isize)?;
    }
    Ok(problem)
}

#[test]
fn views_are_refused_exactly_if_a_written_byte_is_in_two() -> Result<()> {
    for (generate, count) in [(windows as fn(&mut Rng) -> _, 3000), (strided, 6000), (moved, 1000)]
    {
        let mut refusals = 0;
        for seed in 0..count {
            let problem: Scenario = generate(&mut Rng::new(seed))?;
            let checked =
                check_in_one_buffer(&Plan::of(&problem)?, problem.srcs.len() + problem.dsts.len());
            let expected = overlaps_byte_by_byte(&problem).then_some(ErrorKind::Overlap);
            assert_eq!(checked.err().map(|error| error.kind()), expected, "{problem:?}");
            refusals += u64::from(expected.is_some());
        }
        assert!((count / 10..count * 9 / 10).contains(&refusals), "{refusals} of {count}");
    }
    Ok(())
}

#[test]
fn huge_interleaved_views_are_told_apart_by_their_layouts() -> Result<()> {
    const ROWS: usize = 1 << 36;
    let view =
        |strides: [isize; 2], offset| MemoryDesc::with_strides(&[ROWS, 2], U8, &strides, offset);
    let blocked = desc(&[ROWS, 8], U8, "AB16a4b");
    let disjoint_pairs = [
        // The even and the odd columns of an image whose width is odd.
        (view([5, 2], 0)?, view([5, 2], 1)?),
        (view([5, 2], 0)?, view([10, 2], 5 * ROWS / 2 + 1)?),
        (view([8, 4], 0)?, view([18, 6], 1)?),
        (blocked.narrow(1, 1..3)?, blocked.narrow(1, 3..5)?),
    ];
    for (src, dst) in disjoint_pairs {
        let check = |dst| check_in_one_buffer(&Plan::reorder(&src, dst, &Default::default())?, 2);
        check(&dst)?;
        let one_byte_earlier = dst.shifted(-1).or_else(|_| blocked.narrow(1, 2..4))?;
        assert_eq!(check(&one_byte_earlier).unwrap_err().kind(), ErrorKind::Overlap);
    }
    Ok(())
}

/// A tensor, and views of it that join on dim 0 and share no byte.
struct Scattering {
    name: &'static str,
    whole: MemoryDesc,
    views: Vec<MemoryDesc>,
}

/// Ways in which `count` views, which is a power of 4, can lie in one tensor.
fn scatterings(count: usize, ty: DataType) -> Result<Vec<Scattering>> {
    // An odd factor puts the tokens in another order, as a server's roles are.
    let roles = || (0..count).map(|token| token * 7919 % count);
    let tokens = |name, whole: MemoryDesc| -> Result<Scattering> {
        let views = roles().map(|role| whole.narrow(0, role..role + 1)).collect::<Result<_>>()?;
        Ok(Scattering { name, whole, views })
    };
    let (dims, side, wide) = ([count, 2, 16], count.isqrt(), count as isize);
    let mut all = vec![
        tokens("blocked tokens", desc(&dims, ty, "AbC16a8c"))?,
        tokens("heads outermost", desc(&dims, ty, "bac"))?,
        tokens("tokens innermost", desc(&dims, ty, "bca"))?,
        tokens(
            "padded rows",
            MemoryDesc::with_strides(&dims, ty, &[1, 16 * wide + 51, wide + 3], 0)?,
        )?,
    ];

    // Upright bricks, of which each column starts at another height.
    let wall = desc(&[4 * side, side], ty, "ab");
    let brick = |role: usize| wall.window(&[3, 1], &[role / side * 3 + role % side, role % side]);
    let views = roles().map(brick).collect::<Result<_>>()?;
    all.push(Scattering { name: "bricks", whole: wall, views });

    let own_stride = |role: usize| {
        MemoryDesc::with_strides(&[1, 3], ty, &[1, wide * (1 + role as isize % 7)], role)
    };
    let views = roles().map(own_stride).collect::<Result<_>>()?;
    all.push(Scattering { name: "several strides", whole: desc(&[15, count], ty, "ab"), views });
    Ok(all)
}

/// Splits a tensor into the views and joins it again. Gives the time of the slower of the two calls.
fn there_and_back(
    engine: &Engine,
    Scattering { name, whole, views }: &Scattering,
) -> Result<Duration> {
    let mut dims = views[0].dims().to_vec();
    dims[0] *= views.len();
    let (stream, joined) = (engine.stream()?, MemoryDesc::row_major(&dims, whole.data_type())?);
    let bytes = Vec::from_iter((0..joined.size_in_bytes()).map(|at| (at % 251) as u8));
    let (src, dst) = (stream.upload(&joined, &bytes)?, engine.alloc(&joined)?);
    let cache = Engine::cpu().alloc(whole)?;

    let start = Instant::now();
    stream.split(src.view(&joined), 0, views.iter().map(|view| cache.view_mut(view)))?;
    let splitting = start.elapsed();
    stream.concat(views.iter().map(|view| cache.view(view)), 0, dst.view_mut(&joined))?;
    let joining = start.elapsed() - splitting;
    assert!(stream.read::<u8>(&dst)? == bytes, "{name} on {engine:?}");
    Ok(splitting.max(joining))
}

#[test]
fn the_most_views_that_a_call_takes_are_not_compared_in_pairs() -> Result<()> {
    for scattering in scatterings(MAX_PARTS, F16)? {
        // It takes under a second. Two thousand million pairs would take minutes.
        let time = there_and_back(&Engine::cpu(), &scattering)?;
        assert!(time < Duration::from_secs(15), "{}: {time:?}", scattering.name);
    }
    Ok(())
}

#[test]
fn one_repeated_view_among_thousands_is_found_and_named() -> Result<()> {
    for Scattering { name, whole, mut views } in scatterings(4096, F16)? {
        views[3000] = views[17].clone();
        let mut dims = views[0].dims().to_vec();
        dims[0] *= views.len();
        let src = MemoryDesc::row_major(&dims, F16)?.shifted(whole.size_in_bytes() as isize)?;
        let error = check_in_one_buffer(&Plan::split(&src, 0, &views, &[])?, 4097).unwrap_err();
        let names_both = ["dst 17", "dst 3000"].iter().all(|dst| error.to_string().contains(dst));
        assert!(error.kind() == ErrorKind::Overlap && names_both, "{name}: {error}");
    }
    Ok(())
}

#[test]
fn interleaved_views_of_another_engines_buffer_travel_together() -> Result<()> {
    let engine = Engine::open("interp")?;
    scatterings(16, F16)?.iter().try_for_each(|views| there_and_back(&engine, views).map(drop))
}

/// A concat or a split that has many parts of a few kinds, each part at an offset of its own.
fn recurring_parts(seed: u64) -> Result<Scenario> {
    let rng = &mut Rng::new(seed);
    // Short rows make narrow parts, of which the CPU puts up to 256 into one region.
    let (count, rows, columns) = rng.pick(&[(900, 1, 3), (600, 2, 8), (40, 5, 130), (24, 64, 72)]);
    let (types, tags) = ([U4, S8, F16, F32], ["abc", "acb", "bca", "Abc4a", "aBC4b8c", "AbC16a8c"]);
    let (ty, joins, scaling) = (rng.pick(&types), rng.one_in(2), rng.below(4));
    let mut kinds = Vec::new();
    for _ in 0..rng.pick(&[1, 1, 2, 3]) {
        let own_type = if rng.one_in(3) { rng.pick(&types) } else { ty };
        kinds.push(desc(&[rng.pick(&[1, 1, 2, 4, 5]), rows, columns], own_type, rng.pick(&tags)));
    }
    let (mut parts, mut scales) = (Vec::new(), Vec::new());
    for at in 0..count {
        parts.push(kinds[at % kinds.len()].shifted(rng.pick(&[0, 0, 0, 1, 64]))?);
        scales.push(match scaling {
            0 => Some(Scale::value(1.0 + at as f32 / 64.0)),
            1 => Some(Scale::per_dim(rng.pick(&[0, 0, 0, 2]))),
            _ => None,
        });
    }
    let length = parts.iter().map(|part| part.dims()[0]).sum();
    let whole = vec![desc(&[length, rows, columns], ty, rng.pick(&tags))];
    Ok(match joins {
        true => Scenario::new(Operation::Concat { axis: 0, scales }, parts, whole),
        false => Scenario::new(Operation::Split { axis: 0, scales }, whole, parts),
    })
}

#[test]
fn parts_that_share_their_plan_on_the_cpu_keep_their_own_buffers_offsets_and_scales() {
    let (mut runner, mut ran) = (Runner::new(&Engine::cpu()).unwrap(), 0);
    for seed in 0..60 {
        let outcome =
            runner.run_problem(&recurring_parts(seed).unwrap(), Some("tile"), Mode::Correctness);
        let is_right = [Status::Passed, Status::Unimplemented].contains(&outcome.status);
        assert!(is_right, "seed {seed}: {:?}", outcome.reason);
        ran += usize::from(outcome.status == Status::Passed);
    }
    assert!(ran > 50, "{ran}");
}
