//! The kernels for arrays against the functions of single numbers.

use bytemuck::{cast_slice, cast_slice_mut};
use restride_common::DataType::{self, *};
use restride_common::convert::Mode;

use super::*;
use crate::{Pair, Simd, element_bytes};

fn code(codes: &[u32], ty: DataType, at: usize) -> u64 {
    let bytes = &cast_slice::<u32, u8>(codes)[at * element_bytes(ty)..][..element_bytes(ty)];
    bytes.iter().rev().fold(0, |code, &byte| code << 8 | u64::from(byte))
}

fn values() -> Vec<f32> {
    (0..4 * GRAIN).map(|at| (at as f32 - 100.0).powi(3) / 4096.0).collect()
}

#[test]
fn arrays_are_encoded_and_decoded_as_single_numbers_are() {
    for simd in Simd::available() {
        for ty in [F16, Bf16, F8E4m3, F8E5m2, F4E2m1, S32, U16, S8, U8, S4, U4] {
            let (values, mut codes, mut back) = (values(), [0u32; 4 * GRAIN], [0f32; 4 * GRAIN]);
            let bytes = &mut cast_slice_mut(&mut codes)[..values.len() * element_bytes(ty)];
            f32::encode_all(simd, ty, Mode::default(), &values, bytes);
            f32::decode_all(simd, ty, bytes, &mut back);
            for (at, value) in values.iter().enumerate() {
                assert_eq!(code(&codes, ty, at), value.encode(ty, Mode::default()), "{ty} {value}");
                assert_eq!(back[at].to_bits(), f32::decode(ty, code(&codes, ty, at)).to_bits());
            }
        }
    }
}

#[test]
fn each_stretch_is_scaled_by_its_own_value() {
    let types = Pair { from: F32, to: S8 };
    let stretches =
        [Stretch { start: 0, len: 40, from: 1 }, Stretch { start: 40, len: 88, from: 0 }];
    for simd in Simd::available().filter(|&simd| Scaling::exists(simd, types)) {
        let src: Vec<u32> = values().iter().map(|value| value.to_bits().to_le()).collect();
        let mut codes = [0u32; GRAIN];
        Scaling {
            types,
            src: cast_slice(&src),
            dst: cast_slice_mut(&mut codes),
            scale: Parameter { stretches: &stretches, values: &[3.0, 0.5], pattern: Pattern::Same },
            zero_point: None,
            saturate_fp8: false,
            prefetch_distance: 0,
        }
        .run(simd);
        for (at, value) in values()[..128].iter().enumerate() {
            let scaled = value * if at < 40 { 0.5 } else { 3.0 };
            assert_eq!(code(&codes, S8, at), scaled.encode(S8, Mode::default()));
        }
    }
}
