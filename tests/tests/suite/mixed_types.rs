//! The type that a concat picks for inputs of several types.

use restride::DataType::{self, *};
use restride::{Concat, Engine, ErrorKind, Result};
use restride_bench::{Driver, decode, encode};
use restride_tests::{pack, unpack};

use crate::{case, desc};

/// Every code of a narrow type. Of a wide one, those next to each power of two and to its negative,
/// among which are its extremes and numbers that need all of its precision.
fn telling_codes(ty: DataType) -> Vec<u64> {
    match ty.bits() {
        _ if ty == Bool => vec![0, 1],
        bits @ ..=16 => (0..1 << bits).collect(),
        bits => {
            let near_powers = (0..bits).flat_map(|power| [(1 << power) - 1, (1 << power) + 1]);
            near_powers.flat_map(|code: u64| [code, !code & u64::MAX >> (64 - bits)]).collect()
        }
    }
}

/// An element's value, in a form that is equal only for equal values.
#[derive(Debug, PartialEq)]
enum Exact {
    Whole(i128),
    Other(f64),
    NotANumber,
}

fn exact(ty: DataType, code: u64) -> Exact {
    match decode(ty, code) {
        _ if ty == S64 => Exact::Whole((code as i64).into()),
        _ if ty == U64 => Exact::Whole(code.into()),
        value if value.is_nan() => Exact::NotANumber,
        value if value.fract() == 0.0 && value.abs() < 1e30 => Exact::Whole(value as i128),
        value => Exact::Other(value),
    }
}

/// Whether `wide` has each value of `narrow`, found by trying them.
fn holds(wide: DataType, narrow: DataType) -> bool {
    telling_codes(narrow).into_iter().all(|code| {
        match (exact(narrow, code), wide.integer_range()) {
            (Exact::Whole(whole), Some((least, greatest))) => (least..=greatest).contains(&whole),
            (value, _) => exact(wide, encode(wide, decode(narrow, code), false, false)) == value,
        }
    })
}

fn picked(types: &[DataType]) -> Result<DataType> {
    let srcs = Vec::from_iter(types.iter().map(|&ty| desc(&[2], ty, "a")));
    Ok(Concat::builder(&srcs, 0).dst_desc()?.data_type())
}

#[test]
fn a_concat_picks_the_narrowest_type_that_holds_its_inputs_or_asks_for_one() {
    let all = || DataType::ALL.iter().copied();
    let holders: Vec<Vec<DataType>> =
        all().map(|narrow| all().filter(|&wide| holds(wide, narrow)).collect()).collect();
    // A triple with a repeat is a pair, or a single type.
    let triples = all().flat_map(|x| all().flat_map(move |y| all().map(move |z| [x, y, z])));
    for types in triples {
        let holds_all =
            |wide: &DataType| types.iter().all(|&ty| holders[ty as usize].contains(wide));
        let least_bits = all().filter(holds_all).map(DataType::bits).min();
        match picked(&types) {
            Ok(ty) if types == [types[0]; 3] => assert_eq!(ty, types[0]),
            Ok(ty) => assert!(holds_all(&ty) && Some(ty.bits()) == least_bits, "{types:?}: {ty}"),
            Err(error) => {
                assert_eq!(
                    (least_bits, error.kind()),
                    (None, ErrorKind::TypeMismatch),
                    "{types:?}"
                );
                assert!(error.fix().contains("dst_type"), "{error}");
            }
        }
    }
}

#[test]
fn among_types_of_one_width_an_inputs_own_comes_first_and_then_an_integer() -> Result<()> {
    let choices = [
        ([Bool, F4E2m1], F4E2m1),
        ([S8, Bf16], Bf16),
        ([S8, U8], S16),
        ([S4, U4], S8),
        ([S32, U32], S64),
        ([F8E4m3, F8E5m2], F16),
    ];
    for ([x, y], expected) in choices {
        assert_eq!([picked(&[x, y])?, picked(&[y, x])?], [expected; 2]);
    }
    Ok(())
}

#[test]
fn a_concat_of_any_two_types_changes_no_value() -> Result<()> {
    let (engine, mut joined_pairs) = (Engine::cpu(), 0);
    for (at, &x) in DataType::ALL.iter().enumerate() {
        for &y in DataType::ALL[at + 1..].iter().filter(|&&y| picked(&[x, y]).is_ok()) {
            let srcs = [x, y].map(|ty| desc(&[telling_codes(ty).len()], ty, "a"));
            let concat = Concat::builder(&srcs, 0).build(&engine)?;
            let mut joined = vec![0u8; concat.dst().size_in_bytes()];
            concat
                .bind(&[x, y].map(|ty| pack(ty, telling_codes(ty))), &mut joined)
                .run_and_wait()?;

            let to = concat.dst().data_type();
            let values = |ty| telling_codes(ty).into_iter().map(move |code| exact(ty, code));
            let actual = unpack(to, &joined).into_iter().map(|code| exact(to, code));
            assert!(actual.eq(values(x).chain(values(y))), "{x} and {y} as {to}");
            joined_pairs += 1;
        }
    }
    // That leaves out the 64-bit integers with 8 floats each, and u64 with 5 signed integers.
    assert_eq!(joined_pairs, 19 * 18 / 2 - 2 * 8 - 5);
    Ok(())
}

#[test]
fn a_case_picks_its_type_as_the_library_does() -> Result<()> {
    let dst_type = |line| Ok(case(Driver::Concat, line).problem()?.dsts[0].data_type());
    assert_eq!(dst_type("--sdt=s8:s32 1x3:1x3")?, S32);
    assert_eq!(dst_type("--sdt=s64:f32 --ddt=f16 --dtag=ba 1x3:1x3")?, F16);
    let error: restride::Error = dst_type("--sdt=s64:f32 1x3:1x3").unwrap_err();
    assert!(error.fix().contains("--ddt"), "{error}");
    Ok(())
}
