//! Every code of the narrow types, and the wide floats around every tie.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use restride::DataType::{self, *};
use restride::{Attributes, Engine, Fp8Overflow, Rounding};
use restride_bench::{Problem, decode, encode};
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
            .collect(),
    }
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
                None if [from, to].iter().any(|ty| [F64, U32, S64, U64].contains(ty)) => {
                    encode(to, value as f64, false, !other_mode)
                }
                None => encode(to, (value as f32).into(), false, !other_mode),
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
                let problem = Problem::reorder(
                    desc(&[inputs.len()], from, "a"),
                    desc(&[inputs.len()], to, "a"),
                    attributes,
                );
                let expected: Vec<u64> =
                    inputs.iter().map(|&code| expected(from, to, code, other_mode)).collect();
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
                for engine in engines.iter().filter(runs) {
                    let actual = unpack(to, &run(engine, &problem, &[&bytes]).unwrap()[0]);
                    assert!(
                        from != to || actual == inputs,
                        "{engine:?} changes the bits of {from}"
                    );
                    assert_same(&format!("{engine:?}: {from}"), to, &inputs, &actual, &expected);
                }
            }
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
