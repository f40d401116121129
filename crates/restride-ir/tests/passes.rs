//! The passes and the symbolic rewrites keep every value.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use restride_ir::BinaryOp::*;
use restride_ir::symbolic::{Bits, Context, Element, Expr, Mask, Place, SendPlan};
use restride_ir::*;

const THREADS: u32 = 8;

/// Gives each thread of the grid a 64-bit input, and a place for a 64-bit result.
fn kernel(groups: u64, body: impl FnOnce(&mut Context, Value) -> Value) -> Kernel {
    let mut cx = Context::new(Builder::new("sample", THREADS, groups));
    let place = Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable: true }));
    let own = Element::at(&cx.group() * THREADS.into() + &cx.thread(), Mask::always());
    let plan = SendPlan::new(&cx, 64, &[own]);
    let input = plan.load(&mut cx, place)[0].code(&mut cx.builder, 64);
    let result = body(&mut cx, input);
    let result = Bits::of(&mut cx.builder, result);
    plan.store(&mut cx, place, &[vec![result]]).unwrap();
    cx.builder.finish()
}

fn run(features: Features, kernel: &VerifiedKernel, inputs: &[u64]) -> Vec<u64> {
    let mut bytes: Vec<u8> = inputs.iter().flat_map(|input| input.to_le_bytes()).collect();
    let groups = inputs.len() as u64 / u64::from(THREADS);
    interpret_as(features, kernel, groups, &[InterpArg::Buffers(vec![0])], &mut [&mut bytes])
        .unwrap();
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

/// The results before and after compiling for a target that has nothing, not even subnormals.
fn before_and_after(kernel: Kernel, inputs: &[u64]) -> [Vec<u64>; 2] {
    before_and_after_for(Features::default(), kernel, inputs)
}

fn before_and_after_for(bare: Features, kernel: Kernel, inputs: &[u64]) -> [Vec<u64>; 2] {
    let mut exact = Features::default();
    exact.subnormals = true;
    let before = run(exact, &verify(kernel.clone()).unwrap(), inputs);
    [before, run(bare, &compile(kernel, bare).unwrap(), inputs)]
}

/// A float's code in one of the ways that a kernel stores it, as an `I64`. All NaNs get one code.
fn stored(b: &mut Builder, x: Value, way: usize) -> Value {
    use SmallFloat::{Bf16, E2m1, E4m3, F16};
    let code = match way {
        0..4 => {
            let format = [F16, Bf16, E4m3, E2m1][way];
            b.convert(Conversion::Encode { format, saturate: true }, Type::I32, x)
        }
        4 => b.convert(Conversion::FloatToInt { signed: true, toward_zero: false }, Type::I32, x),
        _ if b.type_of(x) == Type::F32 => b.convert(Conversion::Bitcast, Type::I32, x),
        _ => b.convert(Conversion::Bitcast, Type::I64, x),
    };
    let is_narrow = b.type_of(code) == Type::I32;
    let code = if is_narrow { b.convert(Conversion::ZeroExtend, Type::I64, code) } else { code };
    let (is_nan, nan) = (b.compare(CompareOp::Ne, x, x), b.int(Type::I64, -1));
    b.select(is_nan, nan, code)
}

fn constant() -> impl Strategy<Value = i64> {
    let near_power = (0..63u32, -2..3i64).prop_map(|(power, by)| (1 << power) + by);
    prop_oneof![-40..100i64, 1..100_000i64, near_power.clone(), near_power.prop_map(|x| -x)]
}

/// An f64 and an f32 of one kind: tiny, huge, near 1 or anywhere, with few mantissa bits or many.
fn float() -> impl Strategy<Value = [f64; 2]> {
    let mantissa = prop_oneof![
        0..3u64,
        any::<u64>(),
        (0..8u64).prop_map(|high| high << 20 | high << 49),
        Just(u64::MAX)
    ];
    (0..2u64, 0..6usize, any::<u64>(), mantissa).prop_map(|(sign, kind, pick, mantissa)| {
        let bits = |stored: u32, bias: u64| {
            let exponents = [
                pick % 3,
                2 * bias + 1 - pick % 3,
                pick % (2 * bias + 2),
                bias - 150.min(bias) + pick % 40,
                bias - 7 + pick % 15,
                bias - 1 + pick % 3,
            ];
            (sign * (2 * bias + 2) + exponents[kind]) << stored | mantissa & ((1 << stored) - 1)
        };
        [f64::from_bits(bits(52, 1023)), f32::from_bits(bits(23, 127) as u32).into()]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn integer_programs_survive_the_passes(
        steps in prop::collection::vec((0..16usize, 0..64usize, 0..64usize, constant(), any::<bool>()), 1..14),
        inputs in prop::collection::vec(prop_oneof![any::<u64>(), constant().prop_map(|x| x as u64)], 24),
    ) {
        let kernel = kernel(3, |cx, input| {
            let b = &mut cx.builder;
            let mut values = vec![input, b.builtin(Builtin::Group), b.builtin(Builtin::Thread)];
            for &(kind, x, y, constant, immediate) in &steps {
                let (x, y) = (values[values.len() - 1 - x % values.len() / 2], values[y % values.len()]);
                let y = if immediate { b.int(Type::I64, constant) } else { y };
                values.push(match kind {
                    0..9 => b.binary([Add, Sub, Mul, And, And, Or, Xor, Min, Max][kind], x, y),
                    9 | 10 => b.binary_imm([Div, Rem][kind - 9], x, constant.abs().max(1)),
                    11..14 => b.binary_imm([Shl, Shr, Sar][kind - 11], x, constant.rem_euclid(64)),
                    _ => {
                        let holds = b.compare([CompareOp::Lt, CompareOp::Below][kind - 14], x, y);
                        b.select(holds, x, values[2])
                    }
                });
            }
            values.iter().fold(input, |all, &value| b.binary(Xor, all, value))
        });
        let [before, after] = before_and_after(kernel, &inputs);
        prop_assert_eq!(before, after);
    }

    #[test]
    fn float_operations_keep_their_values_without_the_target(
        single in any::<bool>(),
        operation in 0..11usize,
        xs in prop::collection::vec(float(), 32),
        y in float(),
        small_y in prop_oneof![-8.0..8.0f32, (-32..=32i8).prop_map(|quarters| f32::from(quarters) / 4.0)],
    ) {
        let (ty, other) = if single { (Type::F32, Type::F64) } else { (Type::F64, Type::F32) };
        let in_domain = |x: f64| match operation {
            4 if single => -x.abs(),
            6 => x.abs().min(x.abs().recip()),
            _ => x,
        };
        let inputs: Vec<u64> = xs.iter().map(|x| in_domain(x[usize::from(single)]).to_bits()).collect();
        let y = if operation == 10 { small_y.into() } else { y[usize::from(single)] };
        let kernel = kernel(4, |cx, input| {
            use UnaryOp::*;
            let b = &mut cx.builder;
            let resize = |b: &mut Builder, x, to| if b.type_of(x) == to { x } else { b.convert(Conversion::Resize, to, x) };
            let x = b.convert(Conversion::Bitcast, Type::F64, input);
            let (x, y) = (resize(b, x, ty), b.float(ty, y));
            let result = match operation {
                0 => resize(b, x, other),
                1 | 9 | 10 => b.binary(if operation == 1 { Div } else { Pow }, x, y),
                _ => b.unary([Sqrt, Exp, Expm1, Log, Log1p, Tanh, Erf][operation - 2], x),
            };
            let result = resize(b, result, Type::F64);
            b.convert(Conversion::Bitcast, Type::I64, result)
        });
        let [before, after] = before_and_after(kernel, &inputs);
        let (epsilon, least) = if single { (f32::EPSILON.into(), f32::MIN_POSITIVE.into()) } else { (f64::EPSILON, f64::MIN_POSITIVE) };
        let units = match operation { 0..3 => 0.0, 8 => 24.0, 9 | 10 if single && y.abs() <= 8.0 => 12.0, _ => 4.0 };
        for ((x, right), found) in inputs.into_iter().zip(before).zip(after) {
            let [x, right, found] = [x, right, found].map(f64::from_bits);
            let size = if single && operation == 8 { 0.25 } else { right.abs() };
            let close = right.is_finite() && (found - right).abs() < units * (epsilon * size).max(least);
            let same = right.to_bits() == found.to_bits() || right.is_nan() && found.is_nan();
            prop_assert!(same || close, "{ty:?} {operation} of {x:e}, {y:e}: {found:e}, not {right:e}");
        }
    }

    #[test]
    fn arithmetic_is_exact_on_a_target_that_flushes_subnormals(
        single in any::<bool>(),
        steps in prop::collection::vec((0..11usize, 0..3usize, 0..8usize, float(), any::<bool>()), 1..5),
        way in 0..7usize,
        has_f64 in any::<bool>(),
        pairs in prop::collection::vec((float(), float()), 64),
    ) {
        let ty = if single { Type::F32 } else { Type::F64 };
        // A double's partner has the double's low bits as its high ones.
        let pack = |(x, y): &([f64; 2], [f64; 2])| match single {
            true => u64::from((x[1] as f32).to_bits()) | u64::from((y[1] as f32).to_bits()) << 32,
            false => x[0].to_bits() & !0xffff | y[0].to_bits() >> 48,
        };
        let kernel = kernel(8, |cx, input| {
            let b = &mut cx.builder;
            let partner = if single { b.binary_imm(Shr, input, 32) } else { b.binary_imm(Shl, input, 48) };
            let mut values = Vec::from([partner, input].map(|bits| {
                let bits = if single { b.convert(Conversion::Truncate, Type::I32, bits) } else { bits };
                b.convert(Conversion::Bitcast, ty, bits)
            }));
            for &(kind, x, y, constant, immediate) in &steps {
                let (x, y) = (values[values.len() - 1 - x / 2], values[y % values.len()]);
                let y = if immediate { b.float(ty, constant[usize::from(single)]) } else { y };
                values.push(match kind {
                    0..6 => b.binary([Add, Sub, Mul, Mul, Mul, Div][kind], x, y),
                    6..9 => b.unary([UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Round][kind - 6], x),
                    _ => {
                        let holds = b.compare([CompareOp::Lt, CompareOp::Eq][kind - 9], x, y);
                        b.select(holds, x, values[0])
                    }
                });
            }
            stored(b, values[values.len() - 1], way)
        });
        let mut features = Features::default();
        features.f64 = has_f64;
        let [before, after] = before_and_after_for(features, kernel, &Vec::from_iter(pairs.iter().map(pack)));
        prop_assert_eq!(before, after);
    }

    #[test]
    fn expressions_keep_their_values(
        steps in prop::collection::vec((0..5usize, 0..16usize, 0..16usize, -9..25i64), 1..9),
        bound in -20..60i64,
    ) {
        let mut expected: Vec<Vec<i64>> = (0..40).map(|index| vec![index / 8, index % 8]).collect();
        let kernel = kernel(5, |cx, _| {
            let mut all = vec![cx.group(), cx.thread()];
            for &(kind, x, y, c) in &steps {
                let (x, y, divisor) = (all.len() - 1 - x % all.len() / 2, y % all.len(), c.abs() + 1);
                let small = |at: usize| expected.iter().all(|values| values[at].abs() < 1000);
                let kind = if kind == 4 && !(small(x) && small(y)) { 3 } else { kind };
                all.push(match kind {
                    0 => &all[x] * c + &all[y],
                    1 => all[x].clone() + c,
                    2 => cx.div_mod(&all[x], divisor).0,
                    3 => cx.div_mod(&all[x], divisor).1,
                    _ => cx.mul(&all[x], &all[y]),
                });
                for v in &mut expected {
                    v.push([v[x] * c + v[y], v[x] + c, v[x].div_euclid(divisor), v[x].rem_euclid(divisor), v[x].wrapping_mul(v[y])][kind]);
                }
            }
            let last = all.pop().unwrap();
            let (below, above) = (cx.less(&last, &Expr::from(bound)), cx.at_least(&last, &Expr::from(bound - 9)));
            let (inside, value) = (cx.lower_mask(&below.and(&above)), cx.lower(&(&cx.expand(&last) * 2)));
            let flagged = cx.builder.binary_imm(Add, value, 1);
            cx.builder.select(inside, flagged, value)
        });
        let expected = expected.iter().map(|values| values[values.len() - 1]);
        let expected: Vec<u64> = expected.map(|x| (2 * x + i64::from((bound - 9..bound).contains(&x))) as u64).collect();
        prop_assert_eq!(before_and_after(kernel, &[0; 40]), [expected.clone(), expected]);
    }
}

#[test]
fn proven_masks_vanish_and_indices_shrink() {
    let kernel = kernel(100, |cx, _| {
        let b = &mut cx.builder;
        let group = b.builtin(Builtin::Group);
        let (row, again) = (b.binary_imm(Div, group, 7), b.binary_imm(Div, group, 7));
        let (inside, sum) = (b.compare_imm(CompareOp::Lt, row, 15), b.binary(Add, row, again));
        b.select(inside, sum, group)
    });
    let text = compile(kernel, Features::default()).unwrap().to_string();
    for gone in ["div", "lt", "select", "load", "where", "i64 = mul", "i64 = add"] {
        assert!(!text.contains(gone), "{gone} in {text}");
    }
}

#[test]
fn subnormals_cost_a_check_only_where_they_can_change_a_code() {
    // Gives the branches and the checks of two elements that are multiplied by one scale.
    let cost = |source: Conversion, constant_scale: Option<f64>, way: usize| {
        let kernel = kernel(1, |cx, input| {
            let b = &mut cx.builder;
            let [first, second, scale] = [0, 16, 32].map(|shift| {
                let shifted = b.binary_imm(Shr, input, shift);
                b.convert(Conversion::Truncate, Type::I32, shifted)
            });
            let scale = match constant_scale {
                Some(scale) => b.float(Type::F32, scale),
                None => b.convert(Conversion::Bitcast, Type::F32, scale),
            };
            let [first, second] = [first, second].map(|bits| {
                let x = b.convert(source, Type::F32, bits);
                let product = b.binary(Mul, x, scale);
                stored(b, product, way)
            });
            b.binary(Xor, first, second)
        });
        let kernel = compile(kernel, Features::default()).unwrap();
        let count =
            |wanted: fn(&Op) -> bool| kernel.body().insts.iter().filter(|x| wanted(&x.op)).count();
        [
            count(|op| matches!(op, Op::If(..))),
            count(|op| matches!(op, Op::Compare(CompareOp::Below, ..))),
        ]
    };
    let (integer, float, to_fp8, to_f32) =
        (Conversion::IntToFloat { signed: true }, Conversion::Bitcast, 2, 5);
    assert_eq!(cost(integer, Some(0.5), to_f32), [0, 0]);
    assert_eq!(cost(float, Some(0.5), to_fp8), [0, 0]);
    // Only the scale is checked, from below, or from both sides.
    assert_eq!(cost(integer, None, to_f32), [1, 1]);
    assert_eq!(cost(float, None, to_fp8), [1, 2]);
    assert_eq!(cost(float, None, to_f32), [1, 3]);
}

#[test]
fn no_driver_sees_a_conversion_and_its_reverse() {
    let mut features = Features::default();
    features.f16_conversions = true;
    for (encodes, native_decodes) in [(false, 1), (true, 0)] {
        let kernel = kernel(1, |cx, input| {
            let (b, format) = (&mut cx.builder, SmallFloat::F16);
            let mut code = b.convert(Conversion::Truncate, Type::I32, input);
            if encodes {
                let x = b.convert(Conversion::Bitcast, Type::F32, code);
                code = b.convert(Conversion::Encode { format, saturate: false }, Type::I32, x);
            }
            let code = b.binary_imm(Max, code, 1);
            let x = b.convert(Conversion::Decode(format), Type::F32, code);
            let bits = b.convert(Conversion::Bitcast, Type::I32, x);
            b.convert(Conversion::ZeroExtend, Type::I64, bits)
        });
        let text = compile(kernel, features).unwrap().to_string();
        assert_eq!(text.matches("decode").count(), native_decodes, "{text}");
    }
}

#[test]
fn a_lone_nibble_cannot_be_stored() {
    let mut cx = Context::new(Builder::new("nibbles", THREADS, 1));
    let place = Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable: true }));
    let mut store = |pitch: i64| {
        let pair = [0, 1].map(|at| Element::at(&cx.thread() * pitch + at, Mask::always()));
        SendPlan::new(&cx, 4, &pair).store(&mut cx, place, &[vec![Bits::Zero; 2]])
    };
    assert_eq!((store(2), store(3)), (Ok(()), Err(symbolic::BridgeError::HalfByte)));
}

#[test]
fn the_bridge_refuses_what_a_surface_cannot_do() {
    use symbolic::{BridgeError, Plane, Rectangle};
    let mut cx = Context::new(Builder::new("plane", 16, 9).with_sub_groups(Some(16)));
    let (place, group) = (
        Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable: true })),
        cx.group(),
    );
    let mut send = |op, step: i64, count: &Expr| {
        let plane =
            Plane { base: &group * step, width: 64.into(), height: 8.into(), pitch: 64.into() };
        let rectangle = Rectangle::new(Default::default(), 4, count.clone());
        plane.send(&mut cx, op, place, &rectangle, &[]).map(|words| words.len())
    };
    assert_eq!(send(SendOp::Load, 512, &8.into()), Ok(8));
    assert_eq!(send(SendOp::AtomicAdd, 512, &8.into()), Err(BridgeError::AtomicOnSurface));
    assert_eq!(send(SendOp::Load, 512, &group), Err(BridgeError::SymbolicTile));
    assert!(matches!(send(SendOp::Load, 528, &8.into()), Err(BridgeError::Surface(_))));
}

#[test]
fn quotients_of_ordinary_floats_are_correctly_rounded_without_the_target() {
    let kernel = kernel((1 << 17) / u64::from(THREADS), |cx, input| {
        let b = &mut cx.builder;
        let [x, y] = [input, b.binary_imm(Shr, input, 32)].map(|half| {
            let bits = b.convert(Conversion::Truncate, Type::I32, half);
            b.convert(Conversion::Bitcast, Type::F32, bits)
        });
        let quotient = b.binary(Div, x, y);
        stored(b, quotient, 5)
    });
    let mantissas = [0, 1, 2, 0x40_0000, 0x55_5555, 0x7f_fffe, 0x7f_ffff];
    let edges =
        mantissas.iter().flat_map(|x| mantissas.map(|y| (x | y << 32) | 0x3f80_0000_3f80_0000));
    let leaping = (0u64..).map(|at| at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let inputs = Vec::from_iter(edges.chain(leaping).take(1 << 17));
    let [before, after] = before_and_after(kernel, &inputs);
    assert_eq!(inputs.iter().zip(before.iter().zip(&after)).find(|(_, (x, y))| x != y), None);
}
