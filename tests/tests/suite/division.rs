//! A division before a narrow type, at the quotients where one wrong bit would change the code.

use restride::DataType::{F4E2m1, F8E4m3, F8E5m2, F16, F32, S8};
use restride::{Reorder, Result, Scale, Scaling};
use restride_bench::{Rng, decode, encode};
use restride_tests::{engines, heavy_share, unpack};

use crate::desc;

fn nudged(x: f32, steps: i32) -> f32 {
    f32::from_bits(x.to_bits().wrapping_add_signed(steps))
}

/// Divisors of any sign and size. The hardest ones lie next to a number with few bits.
fn divisor(rng: &mut Rng) -> f32 {
    let exponent = if rng.one_in(8) { rng.below(255) } else { 100 + rng.below(50) } as u32;
    let (mantissa, kept) = (rng.bits() as u32 & 0x7f_ffff, rng.pick(&[0, 1, 3, 5, 11, 23]));
    let bits =
        u32::from(rng.one_in(8)) << 31 | exponent << 23 | mantissa >> (23 - kept) << (23 - kept);
    nudged(f32::from_bits(bits), rng.below(5) as i32 - 2)
}

#[test]
fn quotients_next_to_a_tie_give_the_code_of_an_exact_division() -> Result<()> {
    const SPECIAL: [f32; 8] = [0.0, -0.0, f32::INFINITY, f32::NAN, f32::MAX, -1e-45, 1e-38, 1.0];
    for engine in engines() {
        for to in heavy_share(&engine, [F8E4m3, F8E5m2, F4E2m1, S8, F16]) {
            let mut rng = Rng::new(to as u64);
            let mut pairs = Vec::from_iter(SPECIAL.iter().flat_map(|&x| SPECIAL.map(|y| (x, y))));
            while pairs.len() < 20_000 {
                let (code, scale) = (rng.below(1 << to.bits()) as u64 & !1, divisor(&mut rng));
                let other = if code > 0 && rng.one_in(2) { code - 1 } else { code + 1 };
                let tie = (decode(to, code) + decode(to, other)) / 2.0;
                pairs.extend((-2..=2).map(|steps| (nudged(tie as f32 * scale, steps), scale)));
            }
            pairs.truncate(20_000);
            let (values, scales): (Vec<f32>, Vec<f32>) = pairs.iter().copied().unzip();
            let [src, dst] = [F32, to].map(|ty| desc(&[pairs.len()], ty, "a"));
            let reorder = Reorder::builder(&src, &dst)
                .dst_scale(Scale::per_dim(0))
                .scaling(Scaling::Division);
            let mut bytes = vec![0u8; dst.size_in_bytes()];
            reorder.build(&engine)?.bind(&values, &mut bytes).dst_scales(&scales).run_and_wait()?;
            for ((x, scale), found) in pairs.into_iter().zip(unpack(to, &bytes)) {
                let expected = encode(to, (x / scale).into(), false, true);
                let both_nan = decode(to, found).is_nan() && (x / scale).is_nan();
                assert!(
                    found == expected || both_nan,
                    "{engine:?}: {x:e} / {scale:e} is {found:#x} of {to}"
                );
            }
        }
    }
    Ok(())
}
