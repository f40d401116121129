//! Whatever tiling the cost model may prefer one day gives the reference kernel's bytes.

use std::sync::Arc;

use restride::{ErrorKind, Result};
use restride_bench::Driver::{Concat, Reorder};
use restride_bench::{Mode, Rng, Runner, Scenario, Status, random_problem};
use restride_gpu::{Candidate, Choice, Gpu, Options, Path, Tiling, Tuning};
use restride_plan::{Plan, Role};
use restride_tests::{engines, has_driver, heavy_share, unless_declined};

use crate::case;

/// Bytes for each buffer, which are ordinary numbers in every type.
fn varied(plan: &Plan) -> Vec<Vec<u8>> {
    let mut rng = Rng::new(1);
    let mut fill = |len: usize| Vec::from_iter((0..len).map(|_| 0x21 + rng.below(30) as u8));
    plan.buffers().iter().map(|arg| fill(arg.desc.byte_range().end)).collect()
}

/// What becomes of the buffers' contents, or None if the implementation declines.
fn result(
    gpu: &Gpu,
    plan: &Arc<Plan>,
    mut contents: Vec<Vec<u8>>,
    options: Options<'_>,
) -> Result<Option<Vec<Vec<u8>>>> {
    let Some(primitive) = unless_declined(gpu.create(Arc::clone(plan), options))? else {
        return Ok(None);
    };
    let stream = gpu.engine().stream()?;
    let buffers =
        contents.iter().map(|bytes| gpu.engine().upload(bytes)).collect::<Result<Vec<_>>>()?;
    let scalars: Vec<u64> = plan.scalars().iter().map(|scalar| scalar.bits).collect();
    primitive.bind(&buffers, &scalars)?.run(&stream)?;
    for ((arg, buffer), bytes) in plan.buffers().iter().zip(&buffers).zip(&mut contents) {
        if matches!(arg.role, Role::Dst(_)) {
            stream.read(buffer, 0, bytes)?;
        }
    }
    Ok(Some(contents))
}

/// Checks `count` tilings of each path among those that are `wanted`, and gives how many ran.
fn check(
    gpu: &Gpu,
    problem: &Scenario,
    count: usize,
    wanted: fn(&Tiling) -> bool,
) -> Result<usize> {
    let plan = Arc::new(Plan::of(problem)?);
    let contents = varied(&plan);
    let Some(tuning) = Tuning::new(&plan, gpu.engine().info()) else { return Ok(0) };
    let expected = result(gpu, &plan, contents.clone(), Options::only("ref:any"))?
        .expect("the reference takes every problem");
    let mut ran = 0;
    for path in [Path::Vectors, Path::Local] {
        let mut tilings = tuning.cheapest(path, 200);
        tilings.retain(|ranked| wanted(&ranked.tiling));
        for Candidate { tiling, .. } in tilings.iter().step_by(tilings.len().div_ceil(count).max(1))
        {
            let (mut options, choice) = (Options::default(), Choice::tiled(tiling.clone()));
            options.choice = Some(&choice);
            if let Some(actual) = result(gpu, &plan, contents.clone(), options)? {
                let mut bytes = actual.iter().flatten().zip(expected.iter().flatten());
                let wrong = (actual != expected).then(|| bytes.position(|pair| pair.0 != pair.1));
                assert_eq!(wrong, None, "{tiling:?} of {problem:?} on {:?}", gpu.engine());
                ran += 1;
            }
        }
    }
    Ok(ran)
}

#[test]
fn a_kernel_that_cannot_be_built_does_not_count_as_declined() -> Result<()> {
    let gpu = Gpu::new(restride_xpu::Engine::interpreter(None)?);
    gpu.engine().allow_compiling(false);
    let checked = check(&gpu, &case(Reorder, "--dtag=ba 64x64").problem()?, 1, |_| true);
    assert_eq!(checked.unwrap_err().kind(), ErrorKind::NotCached);
    Ok(())
}

#[test]
fn narrow_parts_and_odd_rows_in_whole_vectors() -> Result<()> {
    let ragged =
        |rows: usize| [3, 1, 17, 6, 2, 11, 5].map(|width| format!("{rows}x{width}")).join(":");
    let has_spans: fn(&Tiling) -> bool = |own| own.path == Path::Local && !own.converts_first;
    let is_widened: fn(&Tiling) -> bool =
        |own| own.path == Path::Local && !own.converts_first && !own.realigns;
    let is_one_run: fn(&Tiling) -> bool = |own| own.extents[1] % 2 == 1 && own.extents[2] % 2 == 1;
    let cases = [
        (Concat, format!("--sdt=u8 --ddt=u8 --axis=1 {}", ragged(256)), has_spans),
        (Concat, format!("--sdt=u8 --ddt=f16 --axis=1 --offsets=3:0 {}", ragged(211)), has_spans),
        (Concat, format!("--sdt=f32 --ddt=s8 --axis=1 {}", ragged(97)), has_spans),
        (Concat, format!("--sdt=f64 --ddt=f64 --axis=1 {}", ragged(33)), has_spans),
        (Reorder, "--sdt=u8 --ddt=u8 --dtag=acb 3x13x1111".into(), is_widened),
        (Reorder, "--sdt=f16 --ddt=s8 --dtag=acb --offsets=1:0 2x7x555".into(), is_widened),
        (Reorder, "--sdt=u8 --ddt=u8 --dtag=cba --offsets=7:0 131x3x101".into(), is_widened),
        (Reorder, "--sdt=u16 --ddt=u16 --dtag=ba --offsets=0:3 528x67".into(), is_widened),
        (Reorder, "--sdt=s4 --ddt=s4 --dtag=cba 262x3x203".into(), is_widened),
        (
            Reorder,
            "--sdt=u4 --ddt=f16 --dtag=ba --attr-scales=src:per_dim_1 77x301".into(),
            is_widened,
        ),
        (Reorder, "--sdt=u8 --ddt=u8 --dtag=acb --offsets=5:3 7x13x61".into(), is_one_run),
        (Reorder, "--sdt=s4 --ddt=s4 --dtag=acb 10x29x37".into(), is_one_run),
        (Reorder, "--sdt=bf16 --ddt=u8 --dtag=acb --attr-post-ops=sum 5x31x33".into(), is_one_run),
    ];
    for engine in engines().iter().filter(|engine| engine.runtime().is_some()) {
        let gpu = Gpu::new(engine.runtime().unwrap().clone());
        for (driver, line, wanted) in heavy_share(engine, &cases) {
            let count = if has_driver(engine) { 1 } else { 4 };
            assert!(check(&gpu, &case(*driver, line).problem()?, count, *wanted)? > 0, "{line}");
        }
    }
    Ok(())
}

#[test]
fn spans_of_rows_that_are_wider_than_a_round_go_in_strips() -> Result<()> {
    let gpu = Gpu::new(restride_xpu::Engine::interpreter(None)?);
    let parts = Vec::from_iter((0..90).map(|part| format!("70x{}", 1 + part * 7 % 23))).join(":");
    let problem = case(Concat, &format!("--sdt=u8 --ddt=u8 --axis=1 {parts}")).problem()?;
    assert!(check(&gpu, &problem, 4, |own| own.path == Path::Local && !own.converts_first)? > 1);
    Ok(())
}

#[test]
fn a_hard_form_takes_the_winner_of_a_review_of_its_shortlist() -> Result<()> {
    let gpu = Gpu::new(restride_xpu::Engine::interpreter(None)?);
    let mut overruled = 0;
    for dims in ["1355736x11x18", "877242x102x3", "412978x130x5", "2760x79x1231"] {
        let problem = case(Reorder, &format!("--sdt=s4 --ddt=s4 --dtag=acb {dims}")).problem()?;
        let plan = Arc::new(Plan::of(&problem)?);
        let shortlist = Tuning::new(&plan, gpu.engine().info()).unwrap().shortlist();
        let chosen = gpu.create(plan, Options::default())?.choices().remove(0).tiling.unwrap();
        assert!(shortlist.contains(&chosen), "{dims}");
        overruled += usize::from(chosen != shortlist[0]);
    }
    assert!(overruled > 0);
    Ok(())
}

#[test]
fn a_scale_for_each_column_of_a_large_matrix_is_found_in_a_pass_of_its_own() -> Result<()> {
    let launches = |dims: &str| {
        let line =
            format!("--sdt=bf16 --ddt=s8 --attr-scales=dst:per_dim_1 --quantize=scales {dims}");
        let primitive = case(Reorder, &line).create(&restride::Engine::open("interp")?)?;
        Ok::<_, restride::Error>(primitive.explain().to_string().matches("work-groups").count())
    };
    assert_eq!([launches("16384x7168")?, launches("512x7168")?], [4, 1]);
    assert_eq!(launches("--dtag=ba 6272x14336")?, 4);
    Ok(())
}

#[test]
fn misaligned_runs_and_ragged_parts() -> Result<()> {
    let realigns: fn(&Tiling) -> bool = |tiling| tiling.realigns;
    let by_piece: fn(&Tiling) -> bool = |tiling| tiling.by_piece;
    let in_rows: fn(&Tiling) -> bool = |tiling| tiling.path == Path::Local && tiling.extents[0] > 1;
    let cases = [
        (Concat, "--sdt=u8 --ddt=u8 --axis=1 37x101:37x2:37x31:37x1:37x257:37x64", in_rows),
        (
            Concat,
            "--sdt=bf16 --ddt=s8 --axis=2 --stag=acb --dtag=abc 9x3x85:9x3x2:9x3x31:9x3x7:9x3x197",
            in_rows,
        ),
        (Reorder, "--sdt=u8 --ddt=u8 --strides=211x1:1x67 67x203", realigns),
        (Reorder, "--sdt=bf16 --ddt=s8 --dtag=ba --offsets=1:3 35x131", realigns),
        (Reorder, "--sdt=u4 --ddt=f16 --dtag=ba --offsets=2:0 40x198", realigns),
        (Concat, "--sdt=u8 --ddt=u8 --axis=0 3001:67:33:1290:4097:35:801", by_piece),
        (
            Concat,
            "--sdt=f16 --ddt=f32 --axis=1 --offsets=0:1 5x301:5x2:5x97:5x1:5x1000:5x64",
            by_piece,
        ),
        (
            Concat,
            "--sdt=f32 --ddt=s8 --axis=1 --dtag=aB64b 3x300:3x70:3x5:3x901:3x33:3x129",
            by_piece,
        ),
    ];
    for engine in engines().iter().filter(|engine| engine.runtime().is_some()) {
        let gpu = Gpu::new(engine.runtime().unwrap().clone());
        for (driver, line, wanted) in cases {
            let count = if has_driver(engine) { 1 } else { 4 };
            let ran = check(&gpu, &case(driver, line).problem()?, count, wanted)?;
            assert!(ran > 0, "{line} on {engine:?}");
        }
    }
    Ok(())
}

#[test]
fn misaligned_destinations_are_stored_in_whole_sectors() -> Result<()> {
    let (early, skewed) = ("boxes start", "skewed");
    let scales = "--attr-scales=dst:per_tensor:f16:1x32";
    let cases = [
        (Reorder, "--sdt=u4 --ddt=u4 --stag=ba --offsets=0:6 66x2112", early),
        (Reorder, &format!("--sdt=bf16 --ddt=s4 {scales} --offsets=1:62 6x2112"), early),
        (Reorder, "--ddt=f16 --stag=cba --attr-post-ops=sum --offsets=0:15 3x11x528", early),
        (Concat, "--axis=0 --stag=ba:ab --dtag=ab --offsets=0:7 35x264:9x264", early),
        (Reorder, "--sdt=u4 --ddt=u4 --stag=ba --offsets=0:6 130x2114", skewed),
        (Reorder, "--sdt=bf16 --ddt=s4 --dtag=ba 2054x288", skewed),
    ];
    for engine in engines().iter().filter(|engine| engine.runtime().is_some()) {
        let (gpu, mut runner) = (Gpu::new(engine.runtime().unwrap().clone()), Runner::new(engine)?);
        for (driver, line, how) in cases {
            let case = case(driver, line);
            let outcome = runner.run(&case, Mode::Correctness);
            assert_eq!(outcome.status, Status::Passed, "{engine:?} {line}: {:?}", outcome.reason);
            if engine.device().engine_name() == "interp" {
                let explained = case.create(engine)?.explain().to_string();
                assert!(explained.contains(how), "{line}: {explained}");
                assert!(check(&gpu, &case.problem()?, 4, |_| true)? > 1, "{line}");
            }
        }
    }
    Ok(())
}

#[test]
fn rows_that_share_a_byte_with_their_neighbours_are_tiled_too() -> Result<()> {
    let cases = [
        "--sdt=s4 --ddt=s4 --dtag=acb 3x133x261",
        "--sdt=u4 --ddt=u4 --dtag=ba 391x67",
        "--sdt=f16 --ddt=s4 --dtag=cba --attr-post-ops=sum 263x3x35",
        "--sdt=u4 --ddt=u4 --strides=70x1:1x265 262x70",
    ];
    for engine in engines().iter().filter(|engine| engine.runtime().is_some()) {
        let gpu = Gpu::new(engine.runtime().unwrap().clone());
        for line in heavy_share(engine, &cases) {
            let count = if has_driver(engine) { 1 } else { 6 };
            let is_staged = |tiling: &Tiling| tiling.path == Path::Local;
            assert!(check(&gpu, &case(Reorder, line).problem()?, count, is_staged)? > 0, "{line}");
        }
    }
    Ok(())
}

#[test]
fn a_box_can_hold_a_scales_group_that_neither_side_runs_along() -> Result<()> {
    let gpu = Gpu::new(restride_xpu::Engine::interpreter(None)?);
    let line = "--sdt=s8 --ddt=f16 --stag=acb --dtag=cba --attr-scales=src:per_tensor:f16:1x32";
    let problem = case(Reorder, &format!("{line} 48x80x64")).problem()?;
    let holds_group = |tiling: &Tiling| matches!(tiling.extents[..], [2..48, 2..80, 32]);
    assert!(check(&gpu, &problem, 2, holds_group)? > 0);
    Ok(())
}

#[test]
fn the_search_finds_the_cheapest_tiling_behind_many_boxes_that_look_better() -> Result<()> {
    let engine = restride::Engine::open("interp:h100")?;
    let dims = [3, 3, 31, 16].map(|width| format!("21120x8x2x{width}x3")).join(":");
    let line = format!("--sdt=u8 --ddt=f32 --stag=ebacd --dtag=deacb --axis=3 {dims}");
    let plan = Plan::of(&*case(Concat, &line).problem()?)?;
    let tuning = Tuning::new(&plan, engine.runtime().unwrap().info()).unwrap();
    let [few, many] = [2, 1000].map(|count| tuning.cheapest(Path::Local, count).remove(0).tiling);
    assert_eq!(few, many);
    Ok(())
}

#[test]
fn random_problems_in_many_tilings() -> Result<()> {
    let gpu = Gpu::new(restride_xpu::Engine::interpreter(None)?);
    let each = (0..60).map(|seed| check(&gpu, &random_problem(seed, 20_000), 4, |_| true));
    assert!(each.sum::<Result<usize>>()? > 120);
    Ok(())
}

fn forced(gpu: &Gpu, plan: &Arc<Plan>, tiling: &Tiling) -> Result<restride_gpu::Primitive> {
    let (mut options, choice) = (Options::default(), Choice::tiled(tiling.clone()));
    options.choice = Some(&choice);
    gpu.create(Arc::clone(plan), options)
}

#[test]
fn a_stored_choice_gives_the_same_kernel() -> Result<()> {
    let gpu = Gpu::new(restride_xpu::Engine::interpreter(None)?);
    for line in ["--dtag=ba 300x200", "--ddt=s8 4000", "--dtag=aB16b 7x33"] {
        let plan = Arc::new(Plan::of(&*case(Reorder, line).problem()?)?);
        let chosen = gpu.create(Arc::clone(&plan), Options::default())?;
        let stored = serde_json::to_string(&chosen.choices()[0]).unwrap();
        let (mut options, choice) = (Options::default(), serde_json::from_str(&stored).unwrap());
        options.choice = Some(&choice);
        let again = gpu.create(plan, options)?;
        assert_eq!(again.choices(), chosen.choices());
        assert!(again.kernels()[0].0 == chosen.kernels()[0].0, "{line}");
    }
    Ok(())
}

#[test]
fn a_forced_tiling_whose_box_cuts_a_group_is_refused() -> Result<()> {
    let gpu = Gpu::new(restride_xpu::Engine::interpreter(None)?);
    let scales = "--attr-scales=dst:per_tensor:f32:1x128 --quantize=scales";
    for (path, tag) in [(Path::Vectors, "ab"), (Path::Local, "ba")] {
        let line = format!("--ddt=s8 --dtag={tag} {scales} 64x512");
        let plan = Arc::new(Plan::of(&*case(Reorder, &line).problem()?)?);
        let mut tiling =
            Tuning::new(&plan, gpu.engine().info()).unwrap().cheapest(path, 1).remove(0).tiling;
        forced(&gpu, &plan, &tiling)?;
        for extent in [64, 192] {
            *tiling.extents.last_mut().unwrap() = extent;
            let error = forced(&gpu, &plan, &tiling).unwrap_err();
            assert!(error.to_string().contains("whole groups"), "{error}");
        }
    }
    Ok(())
}

/// Changes one of a tiling's choices to anything at all.
fn disturb(tiling: &mut Tiling, rng: &mut Rng) {
    let number = rng.pick(&[-32, 0, 1, 2, 3, 4, 8, 24, 32, 33, 64, 96, 256, 1 << 40]);
    let axis = rng.below(tiling.extents.len());
    match rng.below(12) {
        0..3 => tiling.extents[axis] = number,
        3 => tiling.extents.push(number),
        4 | 5 => tiling.threads = number,
        6 | 7 => tiling.vector = number,
        8 => tiling.converts_first ^= true,
        9 => tiling.realigns ^= true,
        10 => tiling.by_piece ^= true,
        _ => tiling.path = rng.pick(&[Path::Vectors, Path::Words, Path::Local]),
    }
}

#[test]
fn any_forced_tiling_is_refused_or_gives_the_right_bytes_without_a_race() -> Result<()> {
    let gpu = Gpu::new(restride_xpu::Engine::interpreter(None)?);
    let (mut refused, mut ran) = (0, 0);
    for seed in 0..60 {
        let generate = if seed % 2 == 0 { random_problem } else { restride_bench::random_quantize };
        let (problem, mut rng) = (generate(seed, 3000), Rng::new(seed));
        if problem.srcs[0].is_empty() {
            continue;
        }
        let plan = Arc::new(Plan::of(&problem)?);
        let Some(tuning) = Tuning::new(&plan, gpu.engine().info()) else { continue };
        // The interpreter stops at a race or a stray access.
        let outcome = |primitive: restride_gpu::Primitive| -> Result<Vec<Vec<u8>>> {
            let (mut contents, stream) = (varied(&plan), gpu.engine().stream()?);
            let upload = |bytes: &Vec<u8>| gpu.engine().upload(bytes);
            let buffers = contents.iter().map(upload).collect::<Result<Vec<_>>>()?;
            let scalars = Vec::from_iter(plan.scalars().iter().map(|scalar| scalar.bits));
            primitive.bind(&buffers, &scalars)?.run(&stream)?;
            buffers
                .iter()
                .zip(&mut contents)
                .try_for_each(|(all, bytes)| stream.read(all, 0, bytes))?;
            Ok(contents)
        };
        let tilings = [Path::Vectors, Path::Local].map(|path| tuning.cheapest(path, 4));
        let mut expected = None;
        for Candidate { mut tiling, .. } in tilings.into_iter().flatten() {
            disturb(&mut tiling, &mut rng);
            match forced(&gpu, &plan, &tiling) {
                Err(error) if error.kind() == restride::ErrorKind::Unsupported => refused += 1,
                primitive => {
                    let usual = || outcome(gpu.create(Arc::clone(&plan), Options::default())?);
                    let expected = expected.get_or_insert_with(|| usual().unwrap());
                    assert!(outcome(primitive?)? == *expected, "seed {seed}: {tiling:?}");
                    ran += 1;
                }
            }
        }
    }
    assert!(refused > 100 && ran > 20, "{refused} were refused and {ran} ran");
    Ok(())
}
