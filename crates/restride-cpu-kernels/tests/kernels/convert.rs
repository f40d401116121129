//! Compares the kernels for arrays with the functions of single numbers.

use bytemuck::{cast_slice, cast_slice_mut};
use restride_common::DataType::{self, *};
use restride_common::convert::{Mode, philox, round_stochastic_f64};
use restride_common::function::{BinaryFn, UnaryFn};
use restride_cpu_kernels::convert::recode::{
    Arrays, Formula, Packing, Parameters, Recode, Row, Scaling,
};
use restride_cpu_kernels::convert::{
    Draw, Float, GRAIN, IndexRun, Number, Operation, Pattern, binary, unary,
};
use restride_cpu_kernels::{Pair, SharedBytes, Simd, Stores, element_bytes};

fn code(codes: &[u32], ty: DataType, at: usize) -> u64 {
    let bytes = &cast_slice::<u32, u8>(codes)[at * element_bytes(ty)..][..element_bytes(ty)];
    bytes.iter().rev().fold(0, |code, &byte| code << 8 | u64::from(byte))
}

fn values() -> Vec<f32> {
    (0..4 * GRAIN).map(|at| (at as f32 - 100.0).powi(3) / 4096.0).collect()
}

/// Every f32 that has a bf16's bits, with its two neighbours, and then 2^16 random ones. These
/// include all ties of the floats of up to 8 bits.
fn hard_values() -> Vec<f32> {
    let near = (0..1u32 << 16)
        .flat_map(|code| [u32::MAX, 0, 1].map(|distance| (code << 16).wrapping_add(distance)));
    near.chain((0..1 << 16).map(|at| philox(1, at))).map(f32::from_bits).collect()
}

fn is_same(x: f32, y: f32) -> bool {
    x.to_bits() == y.to_bits() || x.is_nan() && y.is_nan()
}

#[test]
fn arrays_are_encoded_and_decoded_as_single_numbers_are() {
    let values = hard_values();
    for (simd, saturate_fp8) in Simd::available().flat_map(|simd| [(simd, true), (simd, false)]) {
        for ty in [F16, Bf16, F8E4m3, F8E5m2, F4E2m1, E8m0, S32, S16, U16, S8, U8, S4, U4, Bool] {
            let mode = Mode { toward_zero: false, saturate_fp8 };
            let (mut codes, mut back) = (vec![0u32; values.len()], values.clone());
            let bytes = &mut cast_slice_mut(&mut codes)[..values.len() * element_bytes(ty)];
            f32::encode_all(simd, ty, mode, &values, bytes);
            f32::decode_all(simd, ty, bytes, &mut back);
            for (at, value) in values.iter().enumerate() {
                let own = code(&codes, ty, at);
                // The hardware keeps a part of a NaN's payload in an f16.
                let is_right = own == value.encode(ty, mode)
                    || ty == F16 && value.is_nan() && back[at].is_nan();
                assert!(
                    is_right && is_same(back[at], f32::decode(ty, own)),
                    "{} {ty} {value:e}",
                    simd.name()
                );
            }
        }
    }
}

#[test]
fn a_recode_gives_each_stretch_its_own_values_and_stores_only_its_rows() {
    let types = Pair { from: F32, to: S4 };
    let row = |from, to, len, count, scale| Row {
        starts: Pair { from, to },
        len,
        count,
        firsts: Parameters { scale, zero_point: from },
        strides: Parameters { scale: 1, zero_point: len },
    };
    let rows = vec![row(1, 2, 40, 2, 0), row(100, 90, 16, 4, 2), row(170, 160, 86, 1, 1)];
    let formula = Formula {
        types,
        packings: Pair { from: Packing::Bytes, to: Packing::Pairs },
        scaling: Scaling::Over,
        has_zero_point: true,
        patterns: Parameters { scale: Pattern::Same, zero_point: Pattern::Consecutive },
        saturate_fp8: true,
    };
    let (values, scales) = (values(), [30f32, 50.0, 0.3, 2.0, 7.0, 11.0]);
    let zero_points = Vec::from_iter((0..values.len()).map(|at| (at % 5) as f32));
    let mut expected = [0xf; 4 * GRAIN];
    for (row, at) in rows.iter().flat_map(|row| (0..row.elements()).map(move |at| (row, at))) {
        let (from, scale) =
            (row.starts.from as usize + at, row.firsts.scale as usize + at / row.len as usize);
        let number = values[from] / scales[scale] + zero_points[from];
        expected[row.starts.to as usize + at] = number.encode(S4, Mode::default()) as u8;
    }
    let recode = Recode::new(formula, rows);
    for simd in Simd::available().filter(|&simd| Formula::exists(simd, types)) {
        let mut codes = [0xff; 2 * GRAIN];
        let arrays = Arrays {
            codes: Pair {
                from: SharedBytes::reading(cast_slice(&values)),
                to: SharedBytes::writing(&mut codes),
            },
            parameters: Parameters {
                scale: SharedBytes::reading(cast_slice(&scales)),
                zero_point: SharedBytes::reading(cast_slice(&zero_points)),
            },
            stores: Stores::Cached,
            rows_ahead: 1,
            next_source: std::ptr::null(),
        };
        // SAFETY: there is no other thread, and the arrays are apart.
        unsafe { recode.run(simd, &arrays, 0..3) };
        assert_eq!(codes.map(|byte| [byte & 0xf, byte >> 4]).as_flattened(), expected);
    }
}

#[test]
fn each_element_draws_the_word_of_its_index() {
    let long = [
        IndexRun { start: 0, len: 301, index: 3 },
        IndexRun { start: 301, len: 147, index: 1 << 40 },
    ];
    let short = Vec::from_iter((0..64).map(|at| IndexRun {
        start: 7 * at,
        len: 7,
        index: 1000 * u64::from(at),
    }));
    for (simd, runs) in Simd::available().flat_map(|simd| [(simd, &long[..]), (simd, &short[..])]) {
        // With the last base, the generator's counters pass 2^32.
        for (base, stride) in [(0, 1), (77, 4099), ((1 << 34) - 150, 1)] {
            let (seed, mut words) = (0x0123_4567_89ab_cdef, [0; 448]);
            Draw { seed, base, stride, runs, words: &mut words }.draw(simd);
            let indices = runs.iter().flat_map(|run| {
                (0..run.len).map(move |at| base + run.index + u64::from(at) * stride)
            });
            assert!(
                indices.map(|index| philox(seed, index)).eq(words),
                "{} {base} {stride}",
                simd.name()
            );
        }
    }
}

#[test]
fn arrays_are_rounded_stochastically_as_single_numbers_are() {
    let values = hard_values();
    // A tiny value is rounded up only by a small random word, so many of the words are made small.
    let words = Vec::from_iter((0..values.len() as u64).map(|at| philox(2, at) >> (at % 32)));
    for (simd, ty) in
        Simd::available().flat_map(|simd| [F16, Bf16, F8E4m3, F8E5m2, F4E2m1].map(|ty| (simd, ty)))
    {
        let mut results = values.clone();
        f32::compute(simd, Operation::RoundRandomly(ty, &values, &words), &mut results);
        for ((&value, &word), result) in values.iter().zip(&words).zip(results) {
            let expected = round_stochastic_f64(ty, value.into(), word) as f32;
            assert!(is_same(result, expected), "{} {ty} {value:e} {word}", simd.name());
        }
    }
}

/// Checks each transcendental function against the math library. The error may be `tolerance` times
/// the sum of the exact magnitude and `floor`.
fn check_functions<F: Float>(tolerance: f64, floor: f64) {
    let values = Vec::from_iter(hard_values().into_iter().map(|value| F::nearest(value.into())));
    let check =
        |name: &dyn std::fmt::Debug, x: F, ours: F, exact: F, tolerance: f64, floor: f64| {
            let [x, ours, exact]: [f64; 3] = [x, ours, exact].map(Into::into);
            let is_near =
                (ours - exact).abs() <= tolerance * (exact.abs() + floor) && exact.is_finite();
            let is_equal = ours == exact || ours.is_nan() && exact.is_nan();
            assert!(is_near || is_equal, "{name:?} of {x:e} is {ours:e}, not {exact:e}");
        };
    for simd in Simd::available() {
        let mut results = values.clone();
        for (function, domain) in [
            (UnaryFn::Exp, f64::NEG_INFINITY..=f64::INFINITY),
            (UnaryFn::Exp2, -126.0..=127.0),
            (UnaryFn::Expm1, f64::NEG_INFINITY..=0.0),
            (UnaryFn::Log, f64::NEG_INFINITY..=f64::INFINITY),
            (UnaryFn::Log1p, 0.0..=1.0),
            (UnaryFn::Tanh, f64::NEG_INFINITY..=f64::INFINITY),
            (UnaryFn::Erf, f64::NEG_INFINITY..=f64::INFINITY),
        ] {
            F::compute(simd, Operation::Unary(function, &values), &mut results);
            let (tolerance, floor) =
                if function == UnaryFn::Erf { (3.0 * tolerance, 1.0) } else { (tolerance, floor) };
            for (&x, &ours) in values.iter().zip(&results) {
                if domain.contains(&x.into()) || x.into().is_nan() {
                    check(&function, x, ours, unary(function, x), tolerance, floor);
                }
            }
        }
        for y in [0.0, 1.0, -1.0, 2.0, 3.0, -0.5, 2.2, 301.0, 1e30, f64::NEG_INFINITY, f64::NAN]
            .map(F::nearest)
        {
            F::compute(
                simd,
                Operation::Binary(BinaryFn::Pow, [&values, &vec![y; values.len()]]),
                &mut results,
            );
            for (&x, &ours) in values.iter().zip(&results) {
                check(
                    &("Pow", y.into()),
                    x,
                    ours,
                    binary(BinaryFn::Pow, x, y),
                    4.0 * tolerance,
                    floor,
                );
            }
        }
    }
}

#[test]
fn transcendental_functions_are_within_a_few_units_in_the_last_place() {
    check_functions::<f32>(5.0 * f64::from(f32::EPSILON), f32::MIN_POSITIVE.into());
    check_functions::<f64>(5.0 * f64::EPSILON, f64::MIN_POSITIVE);
}
