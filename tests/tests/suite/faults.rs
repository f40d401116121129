//! Inputs on which other tensor libraries have given wrong results in public.

use restride::DataType::{self, *};
use restride::{Attributes, Concat, Engine, ErrorKind, MemoryDesc, Operation, ZeroPoint};
use restride_bench::{Scenario, decode};
use restride_tests::{engines, numbers, pack, run, unpack};

use crate::desc;

const GUARD: usize = 64;

/// Expects these bytes from every implementation of every engine, between guard bands of `ff`.
#[track_caller]
fn expect(problem: &Scenario, srcs: &[&[u8]], expected: &[u8]) {
    expect_on(&engines(), problem, srcs, expected);
}

#[track_caller]
fn expect_on(engines: &[Engine], problem: &Scenario, srcs: &[&[u8]], expected: &[u8]) {
    let mut guarded = problem.clone();
    let dst = &mut guarded.dsts[0];
    let front = if dst.spare_nibble().is_some() { 0 } else { GUARD };
    if front > 0 {
        *dst = dst.shifted(front as isize * 8 / dst.data_type().bits() as isize).unwrap();
    }
    let expected = [&[0xff; GUARD][..front], expected, &[0xff; GUARD]].concat();
    for engine in engines {
        let stream = engine.stream().unwrap();
        let srcs: Vec<_> = srcs.iter().map(|src| stream.upload_slice(src).unwrap()).collect();
        for name in engine.implementations() {
            let primitive = match guarded.create(engine, Some(name)) {
                Err(error) if error.kind() == ErrorKind::Unsupported && name != "ref:any" => {
                    continue;
                }
                created => created.unwrap(),
            };
            let mut dst = stream.upload_slice(&vec![0xffu8; expected.len()]).unwrap();
            primitive.bind(&srcs, [&mut dst]).run(&stream).unwrap();
            assert!(stream.read::<u8>(&dst).unwrap() == expected, "{engine:?} {name}");
        }
    }
}

fn reorder(src: MemoryDesc, dst: MemoryDesc) -> Scenario {
    Scenario::reorder(src, dst, Attributes::default())
}

/// A concat into the layout that it picks, or else into that of `tag`.
fn concat(axis: isize, srcs: Vec<MemoryDesc>, tag: Option<&str>) -> Scenario {
    let picked = Concat::builder(&srcs, axis).dst_desc().unwrap();
    let dst = tag.map_or(picked.clone(), |tag| desc(picked.dims(), picked.data_type(), tag));
    Scenario::new(Operation::Concat { axis, scales: Vec::new() }, srcs, vec![dst])
}

fn view(dims: &[usize], ty: DataType, strides: &[isize], offset: usize) -> MemoryDesc {
    MemoryDesc::with_strides(dims, ty, strides, offset).unwrap()
}

fn convert(from: DataType, to: DataType, count: usize) -> Scenario {
    reorder(desc(&[count], from, "a"), desc(&[count], to, "a"))
}

#[test]
fn source_padding_does_not_leak() {
    const PLANE: u32 = 16 * 256;
    let blocked = |channels: u32, value: &dyn Fn(u32, u32, u32) -> f64| {
        let blocks = channels.div_ceil(16);
        numbers(
            F16,
            (0..2 * blocks * PLANE * 16).map(|at| {
                value(
                    at / 16 / PLANE / blocks,
                    at / 16 / PLANE % blocks * 16 + at % 16,
                    at / 16 % PLANE,
                )
            }),
        )
    };
    let value = |n: u32, c: u32, at: u32| f64::from((n * 701 + c * 31 + at) % 2000);
    let srcs = [0, 24].map(|first| {
        blocked(24, &|n, c, at| if c < 24 { value(n, first + c, at) } else { f64::NAN })
    });
    let problem = concat(1, vec![desc(&[2, 24, 16, 256], F16, "aBcd16b"); 2], Some("aBcd16b"));
    expect(&problem, &[&srcs[0], &srcs[1]], &blocked(48, &value));
}

#[test]
fn mixed_layouts_with_a_part_filled_block() {
    let blocked =
        numbers(F32, (0..64).map(|at| if at % 16 < 8 { at % 16 * 4 + at / 16 } else { -1 }));
    let problem =
        concat(1, ["aBcd16b", "abcd"].map(|tag| desc(&[1, 8, 2, 2], F32, tag)).into(), None);
    expect(&problem, &[&blocked, &numbers(F32, 32..64)], &numbers(F32, 0..64));
}

#[test]
fn an_odd_count_of_nibbles() {
    let problem = reorder(desc(&[3, 3], U4, "ab"), desc(&[3, 3], U4, "ba"));
    expect(&problem, &[&[0x10, 0x32, 0x54, 0x76, 0xf8]], &[0x30, 0x16, 0x74, 0x52, 0x08]);
}

#[test]
fn a_zero_point_on_an_odd_shape() {
    let (dims, mut attributes) = ([1, 32, 128, 33], Attributes::default());
    attributes.src_zero_point = Some(ZeroPoint::value(1));
    let problem = Scenario::reorder(desc(&dims, U8, "adbc"), desc(&dims, F32, "abcd"), attributes);
    let expected = numbers(F32, (0..4096 * 33).map(|at| (at % 33 * 4096 + at / 33) % 251 - 1));
    expect(&problem, &[&numbers(U8, (0..4096 * 33).map(|at| at % 251))], &expected);
}

/// The f32 values of these offsets, with `ff` at the others.
fn with_gaps(len: u32, value: impl Fn(u32) -> Option<u32>) -> Vec<u8> {
    pack(
        F32,
        (0..len).map(|at| value(at).map_or(u32::MAX, |value| (value as f32).to_bits()).into()),
    )
}

#[test]
fn equal_strides_are_no_flat_copy() {
    let strided = view(&[2, 2, 3, 2], F32, &[48, 100, 8, 3], 0);
    let offsets: Vec<u32> =
        (0..24).map(|at| at / 12 * 48 + at / 6 % 2 * 100 + at / 2 % 3 * 8 + at % 2 * 3).collect();
    expect(
        &reorder(strided.clone(), strided),
        &[&numbers(F32, 0..168)],
        &with_gaps(168, |at| offsets.contains(&at).then_some(at)),
    );
}

#[test]
fn destination_strides_are_kept() {
    let problem = reorder(desc(&[2, 3], F32, "ba"), view(&[2, 3], F32, &[8, 1], 0));
    expect(
        &problem,
        &[&numbers(F32, [0, 3, 1, 4, 2, 5])],
        &with_gaps(11, |at| (at % 8 < 3).then_some(at / 8 * 3 + at % 8)),
    );
}

#[test]
fn a_permuted_view_of_full_length() {
    let problem =
        reorder(view(&[1, 3, 8, 8], F32, &[192, 1, 24, 3], 0), desc(&[1, 3, 8, 8], F32, "abcd"));
    expect(
        &problem,
        &[&numbers(F32, 0..192)],
        &numbers(F32, (0..192).map(|at| at % 64 * 3 + at / 64)),
    );
}

#[test]
fn the_tail_when_every_dim_is_odd() {
    let problem = reorder(desc(&[27, 31, 31], F32, "abc"), desc(&[27, 31, 31], F32, "bca"));
    expect(
        &problem,
        &[&numbers(F32, 0..25_947)],
        &numbers(F32, (0..25_947).map(|at| at % 27 * 961 + at / 27)),
    );
}

#[test]
fn negative_and_zero_strides() {
    let reversed = reorder(view(&[3, 3], S32, &[3, -1], 2), desc(&[3, 3], S32, "ab"));
    expect(&reversed, &[&numbers(S32, 0..9)], &numbers(S32, [2, 1, 0, 5, 4, 3, 8, 7, 6]));
    let repeated = reorder(view(&[2, 3], F32, &[3, 0], 0), desc(&[2, 3], F32, "ab"));
    expect(&repeated, &[&numbers(F32, 1..7)], &numbers(F32, [1, 1, 1, 4, 4, 4]));
}

#[test]
fn the_stride_of_a_unit_dim_means_nothing() {
    let problem = concat(1, vec![view(&[1, 1], F32, &[1024, 1024], 0); 2], None);
    expect(&problem, &[&numbers(F32, [1]), &numbers(F32, [2])], &numbers(F32, [1, 2]));
}

#[test]
fn odd_offsets_on_either_side() {
    let problem = concat(0, vec![desc(&[3], F32, "a"), desc(&[4096], F32, "a")], None);
    expect(&problem, &[&numbers(F32, 0..3), &numbers(F32, 3..4099)], &numbers(F32, 0..4099));
    expect(
        &reorder(view(&[8], F32, &[1], 1), desc(&[8], F16, "a")),
        &[&numbers(F32, 0..9)],
        &numbers(F16, 1..9),
    );
}

#[test]
fn more_sources_than_a_launch_takes() {
    // The cases share kernels, which are slow to compile with this many arguments.
    let engines = engines();
    for (count, ty, width) in [(32, F32, 16), (512, F16, 4), (513, F16, 4), (601, F16, 4)] {
        let srcs: Vec<Vec<u8>> = (0..count).map(|at| numbers(ty, vec![at; width])).collect();
        let problem = concat(0, vec![desc(&[1, width], ty, "ab"); srcs.len()], None);
        expect_on(
            &engines,
            &problem,
            &srcs.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            &srcs.concat(),
        );
    }
}

#[test]
fn an_axis_out_of_range_is_an_error() {
    for (engine, axis) in
        engines().iter().flat_map(|engine| [-5, 4, 100, isize::MIN].map(|axis| (engine, axis)))
    {
        let error = Concat::builder(&vec![desc(&[1, 2, 3, 4], F32, "abcd"); 2], axis)
            .build(engine)
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidArgument
                && error.problem().contains(&axis.to_string()),
            "{error}"
        );
    }
}

#[test]
fn concat_carries_the_layout_through() {
    for engine in engines() {
        let concat = Concat::builder(&vec![desc(&[200, 512, 28, 28], F16, "acdb"); 2], 0)
            .build(&engine)
            .unwrap();
        assert_eq!(*concat.dst(), desc(&[400, 512, 28, 28], F16, "acdb"));
    }
}

#[test]
fn fp8_saturates_and_rounds_once() {
    let values = [448.0, 464.0, 465.0, 1000.0, -1000.0, f32::from_bits(0x3f88_0001)].repeat(8);
    expect(
        &convert(F32, F8E4m3, 48),
        &[&numbers(F32, values)],
        &[0x7e, 0x7e, 0x7e, 0x7e, 0xfe, 0x39].repeat(8),
    );
}

#[test]
fn an_fp8_nan_is_no_number() {
    for engine in engines() {
        let codes = unpack(
            F32,
            &run(&engine, &convert(F8E4m3, F32, 3), &[&[0x7f, 0xff, 0x7e]]).unwrap()[0],
        );
        assert_eq!(
            format!("{:?}", codes.iter().map(|&code| decode(F32, code)).collect::<Vec<_>>()),
            "[NaN, NaN, 448.0]",
            "{engine:?}"
        );
    }
}

#[test]
fn integers_saturate_and_take_nan_as_zero() {
    let values = [f64::NAN, 2147483648.0, 3e9, f64::INFINITY, -3e9].repeat(8);
    expect(
        &convert(F32, S32, 40),
        &[&numbers(F32, values)],
        &numbers(S32, [0, i32::MAX, i32::MAX, i32::MAX, i32::MIN].repeat(8)),
    );
}
