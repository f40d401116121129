//! Seeded random quantizes.

use restride::DataType::{self, *};
use restride::{
    ExponentRule, MemoryDesc, Multiples, Operation, Result, Rounding, Scale, Scheme, Search,
    ZeroPoint,
};

use super::{Generator, Side};
use crate::Scenario;

/// A valid quantize with about `points` elements at most. A seed always gives the same one.
pub fn random_quantize(seed: u64, points: usize) -> Scenario {
    let mut generator = Generator::new(seed, points);
    generator.quantize().expect("the generator makes only valid descriptors")
}

/// As [`random_quantize`], with a search for its scales.
pub fn random_search(seed: u64, points: usize) -> Scenario {
    let mut generator = Generator::new(seed, points);
    generator.search().expect("the generator makes only valid descriptors")
}

/// As [`random_search`], with the choices that llama.cpp's blocks need. One in three does not search.
pub fn random_blocks(seed: u64, points: usize) -> Scenario {
    let mut generator = Generator::new(seed, points);
    generator.blocks().expect("the generator makes only valid descriptors")
}

impl Generator {
    fn blocks(&mut self) -> Result<Scenario> {
        let mut scenario = self.search()?;
        let (dims, to) = (scenario.srcs[0].dims().to_vec(), scenario.dsts[0].data_type());
        let Operation::Quantize(scheme) = &mut scenario.problem.operation else {
            unreachable!("it is a quantize")
        };
        let groups = scheme.scale.as_ref().groups().to_vec();
        let mut multiples = || -> Result<_> {
            let size =
                |dim| if groups.contains(&(dim, 1)) { self.rng.pick(&[1, dims[dim]]) } else { 1 };
            let sizes: Vec<usize> = (0..dims.len()).map(size).collect();
            let base = MemoryDesc::row_major(&sizes, self.rng.pick(&[F32, F16]))?;
            Ok((!self.rng.one_in(3)).then(|| Multiples::new(&base, self.rng.pick(&[15, 63, 127]))))
        };
        let (of_scales, of_offsets) = (multiples()?, multiples()?);
        (scheme.scale, scheme.global_scale) = (Scale::per_group(&groups), None);
        (scheme.exponent_rule, scheme.scale_multiples) = (ExponentRule::Floor, of_scales);
        scheme.code_bits =
            (!to.is_float()).then(|| 2 + self.rng.below(to.bits() as usize - 1) as u32);
        if scheme.zero_point.as_ref().is_some_and(|own| own.as_ref().value().is_none()) {
            scheme.zero_point = Some(ZeroPoint::per_group(&groups).data_type(F32));
            (scheme.fractional_zero_points, scheme.offset_multiples) = (true, of_offsets);
        } else {
            scheme.signed_scales = !self.rng.one_in(4);
        }
        scheme.search = scheme.search.take().filter(|_| !self.rng.one_in(3));
        Ok(scenario)
    }

    fn search(&mut self) -> Result<Scenario> {
        let mut scenario = self.quantize()?;
        let dims = scenario.srcs[0].dims().to_vec();
        let varying: Vec<usize> = dims.iter().map(|&size| self.rng.pick(&[1, size])).collect();
        let ty = self.rng.pick(&[F32, F32, F16, Bf16]);
        let weighted = Search::weighted(&self.any_desc(&varying, ty, false)?);
        if let Operation::Quantize(scheme) = &mut scenario.problem.operation {
            scheme.search = Some(self.rng.pick(&[Search::new(), weighted]));
            scheme.rounding = Rounding::default();
        }
        Ok(scenario)
    }

    pub(super) fn quantize(&mut self) -> Result<Scenario> {
        let dims = self.moved_dims()?;
        let from = self.rng.pick(&[F32, F16, Bf16]);
        let to = self.rng.pick(&[S8, U8, S4, U4, F8E4m3, F8E5m2, F4E2m1]);
        let (src, dst) = match self.rng.one_in(3) {
            true => (
                MemoryDesc::row_major(&self.dims_on(&dims, Side::Source), from)?,
                MemoryDesc::row_major(&self.dims_on(&dims, Side::Destination), to)?,
            ),
            false => (
                self.tensor(&dims, from, Side::Source)?,
                self.tensor(&dims, to, Side::Destination)?,
            ),
        };
        let mut scheme = self.scheme(dst.dims(), to)?;
        self.add_serving_choices(&mut scheme, &dims)?;
        let mut problem = Scenario::new(Operation::Quantize(scheme.into()), vec![src], vec![dst]);
        problem.described_late = self.rng.one_in(8);
        Ok(problem)
    }

    fn layout(&mut self, counts: &[usize], ty: DataType) -> Result<MemoryDesc> {
        match (self.rng.below(6), counts) {
            (0, &[rows, columns]) => MemoryDesc::swizzled_128x4(rows, columns, ty),
            (1 | 2, _) => self.any_desc(counts, ty, false),
            _ => MemoryDesc::row_major(counts, ty),
        }
    }

    fn scheme(&mut self, dims: &[usize], to: DataType) -> Result<Scheme> {
        let (mut groups, mut counts) = (Vec::new(), vec![1; dims.len()]);
        for dim in 0..dims.len() {
            if !self.rng.one_in(3) {
                let size = self.rng.pick(&[1, 1, 1, 2, 3, 8, 16, 32, 128]);
                let size = if self.is_scattered(dim) { 1 } else { size };
                groups.push((dim, size));
                counts[dim] = dims[dim].div_ceil(size);
            }
        }
        let is_asymmetric = !to.is_float() && self.rng.one_in(2);
        let ty = self.rng.pick(&[
            F32,
            F16,
            Bf16,
            F8E4m3,
            F8E5m2,
            if is_asymmetric { F32 } else { E8m0 },
        ]);
        let mut scheme = Scheme::new(Scale::per_group(&groups).layout(&self.layout(&counts, ty)?));
        if is_asymmetric {
            let ty = self.rng.pick(&[to, to, S32, F16]);
            let layout = self.layout(&counts, ty)?;
            scheme.zero_point = Some(ZeroPoint::per_group(&groups).layout(&layout));
        } else if let Some((0, greatest)) = to.integer_range() {
            scheme.zero_point = Some(ZeroPoint::value(greatest as i32 / 2 + 1));
        }
        if ty == E8m0 {
            let even = ExponentRule::Even { mantissa_bits: self.rng.pick(&[1, 3]) };
            scheme.exponent_rule = self.rng.pick(&[ExponentRule::Floor, ExponentRule::Ceil, even]);
        } else if ty.bits() == 8 && !is_asymmetric {
            let choices = [None, Some(Scale::single()), Some(Scale::value(0.003))];
            scheme.global_scale = self.rng.pick(&choices);
        }
        scheme.limit = self.rng.one_in(5).then(|| self.rng.pick(&[1.0, 7.0, 127.0]));
        scheme.zero_group_scale = self.rng.one_in(4).then_some(0.125);
        if self.rng.one_in(8) {
            let stochastic = Rounding::Stochastic { seed: self.rng.bits() };
            scheme.rounding = if to.is_float() { stochastic } else { Rounding::TowardZero };
        }
        Ok(scheme)
    }
}
