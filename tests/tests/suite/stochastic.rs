//! Stochastic rounding has no bias, and depends on nothing but the seed and the logical index.

use restride::DataType::{self, *};
use restride::{Attributes, Engine, Rounding};
use restride_bench::{Scenario, decode};
use restride_tests::{engines, numbers, run, unpack};

use crate::desc;

const DIMS: [usize; 2] = [250, 264];
const COUNT: usize = DIMS[0] * DIMS[1];

/// Rounds row-major f32 values with these layouts on each side, and gives row-major codes.
fn round(
    engine: &Engine,
    values: &[u8],
    ty: DataType,
    (from, to): (&str, &str),
    seed: u64,
) -> Vec<u64> {
    let step = |engine: &Engine,
                src: (DataType, &str),
                dst: (DataType, &str),
                attributes,
                bytes: &[u8]| {
        let problem =
            Scenario::reorder(desc(&DIMS, src.0, src.1), desc(&DIMS, dst.0, dst.1), attributes);
        run(engine, &problem, &[bytes]).unwrap().remove(0)
    };
    let mut attributes = Attributes::default();
    attributes.rounding = Rounding::Stochastic { seed };
    let src = step(&Engine::cpu(), (F32, "ab"), (F32, from), Attributes::default(), values);
    let dst = step(engine, (F32, from), (ty, to), attributes, &src);
    unpack(ty, &step(&Engine::cpu(), (ty, to), (ty, "ab"), Attributes::default(), &dst))
}

#[test]
fn the_mean_of_many_roundings_is_the_value() {
    for (engine, ty) in engines()
        .iter()
        .flat_map(|engine| [F16, Bf16, F8E4m3, F8E5m2, F4E2m1].map(|ty| (engine, ty)))
    {
        // Between two subnormals, and between two normal numbers.
        for (code, share, sign) in [(0, 0.25, 1.0), (1 << (ty.bits() - 2), 0.8125, -1.0)] {
            let (low, high) = (sign * decode(ty, code), sign * decode(ty, code + 1));
            let codes = round(
                engine,
                &numbers(F32, vec![low + share * (high - low); COUNT]),
                ty,
                ("ab", "ab"),
                7 + code,
            );
            let count =
                |wanted: f64| codes.iter().filter(|&&code| decode(ty, code) == wanted).count();
            assert_eq!(count(low) + count(high), COUNT);
            let deviations = (count(high) as f64 - share * COUNT as f64)
                / (share * (1.0 - share) * COUNT as f64).sqrt();
            assert!(
                deviations.abs() < 4.0,
                "{engine:?} {ty}: {deviations} standard deviations off"
            );
        }
    }
}

#[test]
fn layouts_and_engines_round_alike() {
    let values = numbers(F32, (0..COUNT).map(|at| (at as f64 * 0.37).sin() * 5.0));
    for ty in [Bf16, F8E4m3, F4E2m1] {
        let expected = round(&Engine::cpu(), &values, ty, ("ab", "ab"), 1 << 40);
        assert_ne!(expected, round(&Engine::cpu(), &values, ty, ("ab", "ab"), 2 << 40));
        for (engine, tags) in engines()
            .iter()
            .flat_map(|engine| [("ba", "ab"), ("aB8b", "BA4b16a")].map(|tags| (engine, tags)))
        {
            assert!(
                round(engine, &values, ty, tags, 1 << 40) == expected,
                "{engine:?} {ty} {tags:?}"
            );
        }
    }
}
