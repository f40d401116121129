//! Every code of the narrow types, and the wide floats around every tie.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use restride::DataType::{self, *};
use restride::{Attributes, Buffer, Engine, ErrorKind, Fp8Overflow, Reorder, Result, Rounding};
use restride_bench::{Scenario, decode, encode, round_integer};
use restride_tests::{compiles_slowly, engines, has_f64, pack, run, runtime, takes, unpack};

use crate::desc;

/// The midpoints between neighbouring numbers of each narrow type, and past its largest.
fn ties() -> Vec<f64> {
    let mut ties = Vec::new();
    for ty in [F16, Bf16, F8E4m3, F8E5m2, F4E2m1] {
        let numbers: Vec<f64> = (0..1 << (ty.bits() - 1))
            .map(|code| decode(ty, code))
            .filter(|x| x.is_finite())
            .collect();
        ties.extend(numbers.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0));
        ties.push(1.5 * numbers[numbers.len() - 1] - 0.5 * numbers[numbers.len() - 2]);
    }
    ties.extend((0..=1 << 16).map(|whole| f64::from(whole) + 0.5));
    ties.extend((-150..130).flat_map(|power| {
        [2f64.powi(power), 2f64.powi(power) - 0.5, 2f64.powi(power) + 2f64.powi(power - 24)]
    }));
    ties.extend([0.0, f64::INFINITY, f64::NAN, 1e300]);
    ties
}

fn codes(ty: DataType) -> Vec<u64> {
    let around = |code: u64| [code.saturating_sub(1), code, code + 1];
    let signs = |code: u64| {
        [code, code ^ 1 << (ty.bits() - 1)].map(|code| code & u64::MAX >> (64 - ty.bits()))
    };
    match ty {
        F32 | F64 => ties()
            .into_iter()
            .flat_map(|tie| around(encode(ty, tie, false, false)))
            .flat_map(signs)
            .collect(),
        _ if ty.bits() <= 16 => (0..1 << ty.bits()).collect(),
        _ => (0..ty.bits())
            .flat_map(|power| {
                [1 << power, (1 << power) + (1 << power >> 24), (1 << power) + (1 << power >> 53)]
            })
            .flat_map(around)
            .flat_map(signs)
            .chain(integers_near_ties(ty))
            .collect(),
    }
}

/// The code of the float that is nearest to an integer, found by comparing exact distances.
fn nearest_float(to: DataType, value: i128, saturate_fp8: bool) -> u64 {
    match to {
        // Rust's casts from integers round once, to nearest even.
        F64 => (value as f64).to_bits(),
        F32 | E8m0 => encode(to, (value as f32).into(), false, saturate_fp8),
        // Rounding twice is off by one code at most.
        Bf16 if value.abs() > 256 => {
            let guess = encode(to, value as f64, false, false);
            let distance = |code: u64| (decode(to, code) as i128).abs_diff(value);
            (guess - 1..=guess + 1).min_by_key(|&code| (distance(code), code % 2)).unwrap()
        }
        // An f64 holds each integer that does not overflow.
        _ => encode(to, value as f64, false, saturate_fp8),
    }
}

/// Integers on both sides of the ties of bf16, f32 and f64, some so near that a wider float rounds
/// them onto the tie.
fn integers_near_ties(ty: DataType) -> Vec<u64> {
    let (least, greatest) = ty.integer_range().unwrap();
    let mut values = vec![least, greatest];
    for precision in [8, 24, 53] {
        for power in precision..ty.bits() {
            let (binade, half_step) = (1i128 << power, 1i128 << (power - precision));
            // These round down to even, up to even, and up to the next power of two.
            for tie in [binade + half_step, binade + 3 * half_step, 2 * binade - half_step] {
                let distances = [0, 1, 127, 128, 255, 256, 1023, 1024, 2047, 2048];
                let around =
                    distances.into_iter().flat_map(|distance| [tie - distance, tie + distance]);
                values.extend(around.flat_map(|value| [value, -value]));
            }
        }
    }
    values.retain(|value| (least..=greatest).contains(value));
    // An even count fills whole bytes of a 4-bit destination.
    values.resize(values.len().next_multiple_of(2), 0);
    values.into_iter().map(|value| value.rem_euclid(1 << ty.bits()) as u64).collect()
}

fn expected(from: DataType, to: DataType, code: u64, other_mode: bool) -> u64 {
    match (from.integer_range(), to.integer_range()) {
        _ if from == to => code,
        (Some((least, greatest)), range) => {
            let value = if from == Bool {
                code.min(1).into()
            } else {
                i128::from(code) + if i128::from(code) > greatest { 2 * least } else { 0 }
            };
            match range {
                Some(_) if to == Bool => (value != 0).into(),
                Some((least, greatest)) => {
                    value.clamp(least, greatest).rem_euclid(1 << to.bits()) as u64
                }
                None => nearest_float(to, value, !other_mode),
            }
        }
        _ => encode(to, decode(from, code), other_mode, !other_mode),
    }
}

fn assert_same(label: &str, to: DataType, inputs: &[u64], actual: &[u64], expected: &[u64]) {
    assert_eq!(actual.len(), expected.len());
    for ((input, &actual), &expected) in inputs.iter().zip(actual).zip(expected) {
        let same =
            actual == expected || (decode(to, actual).is_nan() && decode(to, expected).is_nan());
        assert!(same, "{label} to {to}: {input:#x} gives {actual:#x}, not {expected:#x}");
    }
}

#[test]
fn every_pair_of_types_converts_as_defined() {
    let engines = engines();
    for &from in DataType::ALL {
        let inputs = codes(from);
        let bytes = pack(from, inputs.iter().copied());
        for &to in DataType::ALL {
            let has_other_mode =
                [F32, F64].contains(&from) && (!to.is_float() || [F8E4m3, F8E5m2].contains(&to));
            for other_mode in [false, true].into_iter().take(1 + usize::from(has_other_mode)) {
                let mut attributes = Attributes::default();
                if other_mode {
                    attributes.fp8_overflow = Fp8Overflow::NonFinite;
                    attributes.rounding =
                        if to.is_float() { Rounding::NearestEven } else { Rounding::TowardZero };
                }
                let problem = Scenario::reorder(
                    desc(&[inputs.len()], from, "a"),
                    desc(&[inputs.len()], to, "a"),
                    attributes,
                );
                let is_double = [from, to].iter().any(|ty| [F64, U32, S64, U64].contains(ty))
                    && from != to
                    && (from.is_float() || to.is_float());
                let is_sampled = [from, to].contains(&F32)
                    || (from as usize + 2 * to as usize).is_multiple_of(5);
                let runs = |engine: &&Engine| {
                    (!is_double || has_f64(engine))
                        && (is_sampled || !compiles_slowly(engine))
                        && takes(engine, from as usize + to as usize)
                };
                if !engines.iter().any(|engine| runs(&engine)) {
                    continue;
                }
                let right =
                    Vec::from_iter(inputs.iter().map(|&code| expected(from, to, code, other_mode)));
                // Comparing code by code is slow, and most engines give the same bytes.
                let mut checked_outputs = Vec::new();
                for engine in engines.iter().filter(runs) {
                    let output = run(engine, &problem, &[&bytes]).unwrap().remove(0);
                    assert!(from != to || output == bytes, "{engine:?} changes the bits of {from}");
                    if !checked_outputs.contains(&output) {
                        let label = format!("{engine:?}: {from}");
                        assert_same(&label, to, &inputs, &unpack(to, &output), &right);
                        checked_outputs.push(output);
                    }
                }
            }
        }
    }
}

/// The pairs of types that a conversion through f32 or f64 would round twice.
const WIDE_PAIRS: [(DataType, DataType); 7] =
    [(S32, Bf16), (S64, F32), (S64, Bf16), (S64, E8m0), (U64, F32), (U64, Bf16), (U64, E8m0)];

#[test]
fn integers_are_rounded_once_by_every_implementation_and_call() -> Result<()> {
    assert_eq!(decode(Bf16, expected(S32, Bf16, 16_973_823, false)), 16_908_288.0);
    let just_above_a_tie = (1 << 60) + (1 << 36) + 1;
    assert_eq!(
        decode(F32, expected(S64, F32, just_above_a_tie, false)) as u64,
        (1 << 60) + (1 << 37)
    );

    for engine in engines() {
        let stream = engine.stream()?;
        for (from, to) in WIDE_PAIRS.into_iter().filter(|pair| pair.0 == S32 || has_f64(&engine)) {
            let inputs = integers_near_ties(from);
            let right = Vec::from_iter(inputs.iter().map(|&code| expected(from, to, code, false)));
            let [src, dst] = [from, to].map(|ty| desc(&[inputs.len()], ty, "a"));
            let values = stream.upload(&src, &pack(from, inputs.iter().copied()))?;
            let check = |how: &str, convert: &dyn Fn(&Buffer) -> Result<()>| -> Result<()> {
                let results = engine.alloc(&dst)?;
                convert(&results)?;
                let actual = unpack(to, &stream.read(&results)?);
                assert_same(&format!("{engine:?}, {how}: {from}"), to, &inputs, &actual, &right);
                Ok(())
            };
            check("one step", &|results| {
                stream.reorder(values.view(&src), results.view_mut(&dst))
            })?;
            for name in engine.implementations() {
                let reorder = match Reorder::builder(&src, &dst).implementation(name).build(&engine)
                {
                    Err(error) if error.kind() == ErrorKind::Unsupported && name != "ref:any" => {
                        continue;
                    }
                    built => built?,
                };
                check(name, &|results| reorder.bind(&values, results.view_mut(&dst)).run(&stream))?;
            }
        }
    }
    Ok(())
}

#[test]
fn the_reference_rounds_integers_once() {
    for (from, to) in WIDE_PAIRS {
        for code in integers_near_ties(from) {
            let right = expected(from, to, code, false);
            let actual = encode(to, round_integer(from, to, code), false, true);
            assert_eq!(actual, right, "{code:#x}: {from} to {to}");
        }
    }
}

#[test]
fn ml_dtypes_agrees_with_the_reference() {
    let Some(python) = runtime("RESTRIDE_PYTHON") else { return };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/python/cast.py");
    let mut command = Command::new(python);
    let mut child =
        command.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut cast = |from: DataType, to: DataType, codes: &[u64]| {
        let (requests, mut words) =
            (child.stdin.as_mut().unwrap(), pack(U64, codes.iter().copied()));
        writeln!(requests, "{from} {to} {}", codes.len()).unwrap();
        requests.write_all(&words).unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut words).unwrap();
        unpack(U64, &words)
    };
    for ty in [F16, Bf16, F8E4m3, F8E5m2, F4E2m1, E8m0, S4, U4] {
        let all = codes(ty);
        let ours: Vec<u64> =
            all.iter().map(|&code| encode(F32, decode(ty, code), false, false)).collect();
        assert_same(ty.name(), F32, &all, &ours, &cast(ty, F32, &all));

        // ml_dtypes wraps integers, rounds to e8m0, and has no rule for a NaN in f4_e2m1.
        let is_shared = |value: f64| match ty {
            E8m0 | S4 | U4 => decode(ty, encode(ty, value, false, false)) == value,
            F4E2m1 => !value.is_nan(),
            _ => true,
        };
        let singles: Vec<u64> = codes(F32)
            .into_iter()
            .chain(ours)
            .filter(|&code| is_shared(decode(F32, code)))
            .collect();
        let ours: Vec<u64> =
            singles.iter().map(|&code| encode(ty, decode(F32, code), false, false)).collect();
        assert_same("f32", ty, &singles, &ours, &cast(F32, ty, &singles));
    }
    assert!(child.wait().unwrap().success());
}
