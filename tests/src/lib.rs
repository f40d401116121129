//! One conformance suite for all of restride's engines. The tests are in `tests/`.

#![allow(missing_debug_implementations, reason = "not published")]

pub mod dnnl;
pub mod stress;

/// The examples in the README and the manual run.
#[cfg(doctest)]
#[doc = concat!(
    include_str!("../../README.md"),
    include_str!("../../docs/engines.md"),
    include_str!("../../docs/interop.md"),
    include_str!("../../docs/layouts.md"),
    include_str!("../../docs/library.md"),
    include_str!("../../docs/quantization.md"),
    include_str!("../../docs/serving.md"),
)]
struct Manual;

/// The examples in the released manual still run.
#[cfg(doctest)]
#[doc = include_str!("../released/examples.md")]
struct ReleasedManual;

use std::collections::BTreeMap;
use std::path::PathBuf;

use restride::{DataType, Engine, ErrorKind, MemoryDesc, Problem};
use restride_bench::{Case, Driver, Mode, Runner, Scenario, Status, encode, parse, random_problem};

/// The engines that `RESTRIDE_ENGINES` lists, or those that need no driver. A listed one that is
/// missing fails the test. `cpus` is the CPU with each instruction set that it has.
pub fn engines() -> Vec<Engine> {
    let names =
        std::env::var("RESTRIDE_ENGINES").unwrap_or_else(|_| "cpus,interp,interp:minimal".into());
    let each = names.split(',').flat_map(|name| match name {
        "cpus" => cpus(),
        _ => vec![open(name).unwrap_or_else(|error| panic!("{error}"))],
    });
    each.collect()
}

/// The CPU with each instruction set that it has.
pub fn cpus() -> Vec<Engine> {
    let open = |name| match Engine::open(name) {
        Err(error) if error.kind() == ErrorKind::EngineUnavailable && name != "cpu:portable" => {
            None
        }
        opened => Some(opened.unwrap()),
    };
    ["cpu:avx512", "cpu:avx2", "cpu:portable"].into_iter().filter_map(open).collect()
}

/// What was created, or None if the engine or the implementation declined the problem. Any other
/// error, such as a kernel that does not compile, stays one.
pub fn unless_declined<T>(created: restride::Result<T>) -> restride::Result<Option<T>> {
    match created {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        created => created.map(Some),
    }
}

/// As [`Engine::open`]. `vulkan:bare` is a Vulkan device with no optional feature but f64.
pub fn open(name: &str) -> restride::Result<Engine> {
    if name != "vulkan:bare" {
        return Engine::open(name);
    }
    let mut features = restride::vulkan::Features::default();
    (features.shader_int64, features.shader_float64) = (true, true);
    restride::vulkan::open_with(0, Some(features), None).map(Engine::from_runtime)
}

/// Whether an engine compiles its kernels with a real driver, which takes a while for each.
pub fn has_driver(engine: &Engine) -> bool {
    !["cpu", "interp"].iter().any(|name| engine.device().engine_name().starts_with(name))
}

/// Whether an engine is a software driver, which has only a sample of some tests' kernels compiled.
pub fn compiles_slowly(engine: &Engine) -> bool {
    has_driver(engine) && !engine.device().is_gpu()
}

/// Whether an engine runs a long test's case with this index. Those that `RESTRIDE_SAMPLED` lists
/// take turns at every third.
pub fn takes(engine: &Engine, case: usize) -> bool {
    has_turn("RESTRIDE_SAMPLED", engine, case, 3)
}

/// The cases that an engine [`takes`].
pub fn share<T>(engine: &Engine, cases: impl IntoIterator<Item = T>) -> Vec<T> {
    (0..).zip(cases).filter(|case| takes(engine, case.0)).map(|case| case.1).collect()
}

/// As [`takes`], for a test whose kernels are *heavy*: they are large, and so slow to compile and to interpret.
/// The engines that `RESTRIDE_SAMPLED_IF_HEAVY` lists take turns at every sixth.
pub fn takes_heavy(engine: &Engine, case: usize) -> bool {
    has_turn(SAMPLED_IF_HEAVY, engine, case, HEAVY_TURNS)
}

/// The heavy cases that an engine [takes](takes_heavy). Of a short list it gets twice as many, so that it gets some.
pub fn heavy_share<T>(engine: &Engine, cases: impl IntoIterator<Item = T>) -> Vec<T> {
    let cases = Vec::from_iter(cases);
    let turns = if cases.len() < HEAVY_TURNS { HEAVY_TURNS / 2 } else { HEAVY_TURNS };
    let taken = (0..).zip(cases).filter(|case| has_turn(SAMPLED_IF_HEAVY, engine, case.0, turns));
    taken.map(|case| case.1).collect()
}

const SAMPLED_IF_HEAVY: &str = "RESTRIDE_SAMPLED_IF_HEAVY";
const HEAVY_TURNS: usize = 6;

/// `variable` lists the engines that take turns.
fn has_turn(variable: &str, engine: &Engine, case: usize, turns: usize) -> bool {
    let sampled = std::env::var(variable).unwrap_or_default();
    let name = engine.device().engine_name();
    let turn = sampled.split_terminator(',').position(|listed| name.starts_with(listed));
    turn.is_none_or(|turn| case % turns == turn % turns)
}

/// Whether an engine takes the types whose arithmetic is in f64.
pub fn has_f64(engine: &Engine) -> bool {
    engine.runtime().is_none_or(|runtime| runtime.info().features.f64)
}

/// A variable that `cargo xtask runtimes` exports. Without it a test says so and ends, but fails in CI.
pub fn runtime(variable: &str) -> Option<String> {
    let value = std::env::var(variable).ok();
    if value.is_none() {
        assert!(
            std::env::var("CI").as_deref() != Ok("true"),
            "{variable} is not set; run `cargo xtask test`"
        );
        eprintln!("left out, since {variable} is not set");
    }
    value
}

/// Runs a problem with no parameters on these sources. Gives its destinations, which start as `ff`.
pub fn run(engine: &Engine, problem: &Scenario, srcs: &[&[u8]]) -> restride::Result<Vec<Vec<u8>>> {
    let mut dsts: Vec<Vec<u8>> =
        problem.dsts.iter().map(|dst| vec![0xff; dst.byte_range().end]).collect();
    problem.create(engine, None)?.bind(srcs.iter().copied(), &mut dsts).run(&engine.stream()?)?;
    Ok(dsts)
}

/// The descriptor of a dense tensor whose tag is known to be valid.
pub fn desc(dims: &[usize], ty: DataType, tag: &str) -> MemoryDesc {
    MemoryDesc::new(dims, ty, tag).unwrap()
}

/// The one case that a line of benchdnn's words spells.
pub fn case(driver: Driver, line: &str) -> Case {
    parse(driver, &Vec::from_iter(line.split(' '))).unwrap().remove(0)
}

/// The cases of batch files that are named `*.reorder` or `*.concat`.
pub fn cases(files: &[PathBuf]) -> restride::Result<Vec<Case>> {
    let each = files.iter().map(|file| {
        let joins = file.extension().is_some_and(|extension| extension == "concat");
        let driver = if joins { Driver::Concat } else { Driver::Reorder };
        parse(driver, &[format!("--batch={}", file.display())])
    });
    Ok(each.collect::<restride::Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Elements' codes as the bytes of a dense tensor.
pub fn pack(ty: DataType, codes: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let codes: Vec<u64> = codes.into_iter().collect();
    match ty.bits() as usize {
        4 => codes
            .chunks(2)
            .map(|pair| pair.iter().rfold(0, |byte, &code| byte << 4 | code as u8))
            .collect(),
        bits => {
            // This crate is not optimized, so a loop is faster here than nested iterators.
            let mut bytes = Vec::with_capacity(codes.len() * bits / 8);
            for code in codes {
                bytes.extend_from_slice(&code.to_le_bytes()[..bits / 8]);
            }
            bytes
        }
    }
}

/// The way back of [`pack`].
pub fn unpack(ty: DataType, bytes: &[u8]) -> Vec<u64> {
    match ty.bits() as usize {
        4 => bytes.iter().flat_map(|byte| [byte & 0xf, byte >> 4]).map(u64::from).collect(),
        bits => bytes
            .chunks(bits / 8)
            .map(|element| {
                let mut code = [0; 8];
                code[..element.len()].copy_from_slice(element);
                u64::from_le_bytes(code)
            })
            .collect(),
    }
}

/// Numbers as the bytes of a dense tensor.
pub fn numbers(ty: DataType, values: impl IntoIterator<Item = impl Into<f64>>) -> Vec<u8> {
    pack(ty, values.into_iter().map(|value| encode(ty, value.into(), false, true)))
}

/// Runs random problems on every implementation that accepts them, and gives how many each took.
/// The error lists what failed.
pub fn conformance(
    engine: &Engine,
    seeds: impl IntoIterator<Item = u64>,
    points: usize,
) -> Result<Accepted, String> {
    conformance_of(engine, seeds, |seed| random_problem(seed, points))
}

/// How many problems each implementation took.
pub type Accepted = BTreeMap<&'static str, usize>;

/// What tells a problem from others, in a few lines.
fn outline(problem: &Problem) -> String {
    let sides = [&problem.srcs, &problem.dsts]
        .map(|descs| Vec::from_iter(descs.iter().map(ToString::to_string)));
    let indices = [&problem.src_index, &problem.dst_index]
        .map(|index| index.as_ref().map(|own| format!("{} on {}", own.desc, own.dim)));
    let count = problem.count.as_ref().map(|own| format!("{} on {}", own.desc, own.dim));
    let Problem { operation, varying_dim, .. } = problem;
    format!(
        "  {sides:?}\n  indices {indices:?}, count {count:?}, varying {varying_dim:?}\n  {operation:?}"
    )
}

/// As [`conformance`], with the problems that `generate` makes of the seeds.
pub fn conformance_of(
    engine: &Engine,
    seeds: impl IntoIterator<Item = u64>,
    generate: impl Fn(u64) -> Scenario,
) -> Result<Accepted, String> {
    let mut runner = Runner::new(engine).map_err(|error| error.to_string())?;
    let (mut accepted, mut failures) = (BTreeMap::new(), Vec::new());
    let lacks_f64 = !has_f64(engine);
    for seed in seeds {
        let problem = generate(seed);
        for name in engine.implementations() {
            let outcome = runner.run_problem(&problem, Some(name), Mode::Correctness);
            match outcome.status {
                Status::Passed => *accepted.entry(name).or_default() += 1,
                Status::Unimplemented if name != "ref:any" => {}
                Status::Unimplemented
                    if lacks_f64
                        && outcome
                            .reason
                            .as_ref()
                            .is_some_and(|reason| reason.contains("needs f64")) =>
                {
                    *accepted.entry("lacks f64").or_default() += 1;
                }
                _ => {
                    let reason = outcome.reason.unwrap_or_default();
                    failures.push(format!("seed {seed} on {name}: {reason}"));
                    failures.extend(problem.items().iter().map(outline));
                }
            }
        }
    }
    if failures.is_empty() { Ok(accepted) } else { Err(failures.join("\n")) }
}
