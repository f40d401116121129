//! The parameters of eltwise post-ops: usual values, missing ones and spare ones. And the tolerance of the transcendental ones.

use std::f64::consts::{PI, SQRT_2};

use restride::DataType::{Bf16, F16, F32, F64};
use restride::{Eltwise, Engine, ErrorKind, Operation, PostOp, Reorder, Result};
use restride_bench::{Driver, decode, encode};
use restride_tests::{cpus, engines, has_f64, pack, run, unpack};

use crate::{case, desc};

const INPUTS: [f32; 3] = [-2.0, 1.0, 4.0];

fn apply(post_op: &str) -> Result<[f32; 3]> {
    let written = case(Driver::Reorder, &format!("--attr-post-ops={post_op} 3"));
    // A failure is printed as its case, which must mean the same when it is read again.
    let problem = case(Driver::Reorder, &written.to_string()).problem()?;
    assert_eq!(format!("{problem:?}"), format!("{:?}", written.problem()?));
    let Operation::Reorder(attributes) = problem.operation.clone() else {
        unreachable!("it is a reorder")
    };
    let builder = Reorder::builder(&problem.srcs[0], &problem.dsts[0]).attributes(*attributes);
    let mut results = [0.0; 3];
    builder.build(&Engine::cpu())?.bind(&INPUTS, &mut results).run_and_wait()?;
    Ok(results)
}

#[test]
fn a_missing_parameter_has_its_usual_value() -> Result<()> {
    // What the functions of `torch.nn.functional` give for the inputs.
    let usual = [
        ("relu", [0.0, 1.0, 4.0]),
        ("hardswish", [-1.0 / 3.0, 2.0 / 3.0, 4.0]),
        ("hardsigmoid", [1.0 / 6.0, 2.0 / 3.0, 1.0]),
        ("swish", [-0.238_405_84, 0.731_058_6, 3.928_055]),
        ("elu", [-0.864_664_7, 1.0, 4.0]),
        ("eltwise_elu_use_dst_for_bwd", [-0.864_664_7, 1.0, 4.0]),
        ("soft_relu", [0.126_928, 1.313_261_6, 4.018_15]),
    ];
    let given = [
        ("relu:0.5", [-1.0, 1.0, 4.0]),
        ("hardsigmoid:0.2", [0.1, 0.7, 1.0]),
        ("hardswish:0.25:0.25", [0.0, 0.5, 4.0]),
        ("swish:0", [-1.0, 0.5, 2.0]),
        ("elu:2", [-1.729_329_4, 1.0, 4.0]),
        ("soft_relu:-1", [-2.126_928, -0.313_261_7, -0.018_15]),
        ("linear:2", [-4.0, 2.0, 8.0]),
        ("linear:2:1", [-3.0, 3.0, 9.0]),
        ("clip:0:inf", [0.0, 1.0, 4.0]),
        ("clip_v2:-1:2", [-1.0, 1.0, 2.0]),
        ("pow:3:2", [12.0, 3.0, 48.0]),
    ];
    for (post_op, expected) in usual.into_iter().chain(given) {
        let actual = apply(post_op)?;
        let is_close = actual.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-5);
        assert!(is_close, "{post_op} gives {actual:?}");
    }
    Ok(())
}

#[test]
fn a_parameter_with_no_usual_value_is_required() {
    let incomplete = [
        ("clip", "lacks ALPHA", "clip:ALPHA:BETA"),
        ("clip:0", "lacks BETA", "clip:ALPHA:BETA"),
        ("clip_v2:-1", "lacks BETA", "clip_v2:ALPHA:BETA"),
        ("pow", "lacks ALPHA", "ALPHA * x^BETA"),
        ("pow:2", "lacks BETA", "ALPHA * x^BETA"),
        ("linear", "lacks ALPHA", "linear:ALPHA[:BETA]"),
    ];
    for (post_op, problem, fix) in incomplete {
        let error = apply(post_op).unwrap_err();
        assert!(error.problem().contains(problem) && error.fix().contains(fix), "{error}");
    }
}

#[test]
fn a_spare_parameter_is_refused() -> Result<()> {
    let by_count = [
        ("", "abs square sqrt round tanh exp log logistic mish gelu_tanh gelu_erf"),
        (":1", "relu elu soft_relu swish"),
        (":1:2", "linear clip clip_v2 hardsigmoid hardswish pow"),
    ];
    for (parameters, names) in by_count {
        for name in names.split(' ') {
            apply(&format!("{name}{parameters}"))?;
            let error = apply(&format!("{name}{parameters}:3")).unwrap_err();
            assert!(error.problem().contains("spare parameter \"3\""), "{error}");
        }
    }
    Ok(())
}

#[test]
fn a_soft_relu_that_could_only_give_infinities_is_refused() {
    let (row, post_op) = (desc(&[3], F32, "a"), PostOp::Eltwise(Eltwise::SoftRelu { alpha: 0.0 }));
    let error = Reorder::builder(&row, &row).post_op(post_op).build(&Engine::cpu()).unwrap_err();
    assert_eq!((error.kind(), error.argument()), (ErrorKind::InvalidArgument, "post-op 0"));
}

/// On a device that flushes subnormals, a kernel finds them by a float's bits without the sign. A NaN that kept
/// its sign there would pass for one.
#[test]
fn a_nan_of_either_sign_stays_one() -> Result<()> {
    for engine in engines() {
        for ty in [F32, F64].into_iter().filter(|&ty| ty == F32 || has_f64(&engine)) {
            let [nan, negative] = [f64::NAN, -2.25].map(|x| encode(ty, x, false, false));
            let sign = 1 << (ty.bits() - 1);
            let src = pack(ty, [nan, nan ^ sign, negative]);
            for chain in ["sqrt+linear:2:1", "linear:2:0+sqrt+square", "log+sqrt"] {
                let words = format!("--sdt={ty} --ddt={ty} --attr-post-ops={chain} 3");
                let dsts = run(&engine, &case(Driver::Reorder, &words).problem()?, &[&src])?;
                let results = Vec::from_iter(unpack(ty, &dsts[0]).iter().map(|&x| decode(ty, x)));
                assert!(results.iter().all(|x| x.is_nan()), "{engine:?} {words}: {results:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_long_chain_is_emitted_once_in_a_loop() -> restride::Result<()> {
    let line = format!("--dtag=acdb --attr-post-ops={} 2x67x9x9", ["mish"; 20].join("+"));
    let primitive = case(Driver::Reorder, &line).create(&restride::Engine::open("interp:h100")?)?;
    let lines = primitive.explain().emit(restride::Emit::Ptx)?.split(|&byte| byte == b'\n').count();
    assert!(lines < 10_000, "{lines} lines");
    let line =
        "--dtag=acdb --attr-post-ops=add:f32:per_dim_1+sum+tanh+tanh+tanh+tanh+tanh+tanh 2x67x9x9";
    for engine in restride_tests::engines() {
        let outcome = restride_bench::Runner::new(&engine)?
            .run(&case(Driver::Reorder, line), restride_bench::Mode::Correctness);
        assert_eq!(
            outcome.status,
            restride_bench::Status::Passed,
            "{engine:?}: {:?}",
            outcome.reason
        );
    }
    Ok(())
}

#[test]
fn every_f16_and_bf16_gives_a_result_within_the_tolerance() -> Result<()> {
    type Formula = fn(f64) -> f64;
    fn soft(x: f64) -> f64 {
        x.max(0.0) + (-x.abs()).exp().ln_1p()
    }
    let formulas: [(&str, Formula); 13] = [
        ("elu:1.5", |x| if x > 0.0 { x } else { 1.5 * x.exp_m1() }),
        ("tanh", f64::tanh),
        ("exp", f64::exp),
        ("log", f64::ln),
        ("logistic", |x| 1.0 / (1.0 + (-x).exp())),
        ("soft_relu:1", soft),
        ("swish:1", |x| x / (1.0 + (-x).exp())),
        ("mish", |x| x * soft(x).tanh()),
        ("gelu_tanh", |x| {
            x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x * x * x)).tanh())
        }),
        ("gelu_erf", |x| x / 2.0 * (1.0 + libm::erf(x / SQRT_2))),
        ("pow:1:2.25", |x| x.powf(2.25)),
        ("pow:1:3", |x| x.powi(3)),
        ("pow:1:-0.5", |x| x.powf(-0.5)),
    ];
    // The interpreter and the software drivers would take too long over so many values.
    let mut fast_engines = cpus();
    fast_engines
        .extend(restride_tests::engines().into_iter().filter(|engine| engine.device().is_gpu()));
    for (engine, ty) in fast_engines.iter().flat_map(|engine| [(engine, F16), (engine, Bf16)]) {
        for (name, formula) in formulas {
            let problem = case(
                Driver::Reorder,
                &format!("--sdt={ty} --ddt=f32 --attr-post-ops={name} 65536"),
            )
            .problem()?;
            let results = unpack(F32, &run(engine, &problem, &[&pack(ty, 0..1 << 16)])?[0]);
            for (x, ours) in
                (0..).zip(results).map(|(code, ours)| (decode(ty, code), decode(F32, ours)))
            {
                let exact = f64::from(formula(x) as f32);
                let floor = if name.starts_with("gelu") { x.abs().max(1.0) } else { 1.0 };
                let is_near =
                    exact.is_finite() && (ours - exact).abs() <= 4e-6 * (exact.abs() + floor);
                let is_equal = ours == exact || ours.is_nan() && exact.is_nan();
                assert!(
                    is_near || is_equal,
                    "{engine:?}: {name} of {x:e} is {ours:e}, not {exact:e}"
                );
            }
        }
    }
    Ok(())
}
