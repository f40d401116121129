//! Checks the reductions against results that are known.

use bytemuck::{cast_slice, cast_slice_mut};
use restride_common::DataType;
use restride_common::function::Reduction;
use restride_cpu_kernels::reduce::Reduce;
use restride_cpu_kernels::{Loop, Simd};

#[test]
fn rows_and_columns_are_reduced() {
    let by_rows = [Loop { size: 19, from: 1, to: 0 }, Loop { size: 2, from: 19, to: 1 }];
    let by_columns = [Loop { size: 2, from: 1, to: 1 }, Loop { size: 19, from: 2, to: 0 }];
    let floats: Vec<u32> = (0..38).map(|at| (at as f32 - 20.0).to_bits().to_le()).collect();
    let nibbles: Vec<u8> = (0..38).map(|at| at % 16).collect();
    let maxima = |values: [f32; 2]| values.map(f32::to_bits);
    for simd in Simd::available() {
        let reduce = |reduction, data_type, codes: &[u8], [inner, outer]: [Loop; 2]| {
            let mut own = [0u32; 2];
            Reduce { reduction, data_type, inner, outer, codes, results: cast_slice_mut(&mut own) }
                .combine(simd);
            own.map(u32::from_le)
        };
        let of_floats =
            |reduction, loops| reduce(reduction, DataType::F32, cast_slice(&floats), loops);
        assert_eq!(of_floats(Reduction::LargestMagnitude, by_rows), maxima([20.0, 17.0]));
        assert_eq!(of_floats(Reduction::LargestPositive, by_rows), maxima([0.0, 17.0]));
        assert_eq!(of_floats(Reduction::LargestNegative, by_columns), maxima([20.0, 19.0]));
        let sum =
            |ty| reduce(Reduction::Sum { factor: 1 }, ty, &nibbles, by_rows).map(|sum| sum as i32);
        assert_eq!((sum(DataType::U4), sum(DataType::S4)), ([123, 132], [-5, 4]));
    }
}
