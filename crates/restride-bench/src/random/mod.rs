//! Seeded random problems, small enough to interpret and odd enough to find faults.

mod quantize;
mod serving;

use restride::DataType::{self, *};
use restride::{
    Attributes, Binary, Eltwise, Fp8Overflow, MemoryDesc, Operation, PostOp, Result, Rounding,
    Scale, ZeroPoint,
};

pub use self::quantize::{random_blocks, random_quantize, random_search};
pub use self::serving::random_serving;
use self::serving::{Serving, Side};
use crate::Scenario;
use crate::data::Rng;

const SIZES: [usize; 24] =
    [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 8, 13, 16, 16, 17, 24, 32, 33, 48, 64, 67, 128, 200, 259];

/// A valid problem with about `points` elements at most. A seed always gives the same one.
pub fn random_problem(seed: u64, points: usize) -> Scenario {
    let mut generator = Generator::new(seed, points);
    generator.problem().expect("the generator makes only valid descriptors")
}

/// A size for each dim that a parameter varies on.
type Groups = Vec<(usize, usize)>;

struct Generator {
    rng: Rng,
    points: usize,
    /// Present if the problems are to have what inference engines need, such as indices.
    serving: Option<Serving>,
}

impl Generator {
    fn new(seed: u64, points: usize) -> Self {
        Self { rng: Rng::new(seed), points, serving: None }
    }

    fn problem(&mut self) -> Result<Scenario> {
        let mut problem = if self.rng.below(5) < 3 { self.reorder()? } else { self.parts()? };
        problem.described_late = self.rng.one_in(6);
        Ok(problem)
    }

    fn dims(&mut self, least_rank: usize, points: usize) -> Vec<usize> {
        let rank = self.rng.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 9]).max(least_rank);
        let mut dims: Vec<usize> = (0..rank).map(|_| self.rng.pick(&SIZES)).collect();
        if rank <= 2 {
            dims.iter_mut().for_each(|dim| *dim *= self.rng.pick(&[1, 1, 3, 4, 16]));
        }
        while dims.iter().product::<usize>() > points.max(1) {
            let dim = &mut dims[self.rng.below(rank)];
            *dim = dim.div_ceil(2);
        }
        if rank > 0 && self.rng.one_in(40) {
            dims[self.rng.below(rank)] = 0;
        }
        dims
    }

    fn data_type(&mut self) -> DataType {
        let all = self.rng.one_in(2);
        self.rng.pick(if all { DataType::ALL } else { &[F32, F32, F16, Bf16, S32, S8, U8, U4] })
    }

    fn tag(&mut self, rank: usize) -> String {
        let mut order: Vec<u8> = (b'a'..).take(rank).collect();
        for _ in 0..self.rng.pick(&[0, 1, 1, 4]).min(rank) {
            order.swap(self.rng.below(rank), self.rng.below(rank));
        }
        let mut blocks = String::new();
        for _ in 0..self.rng.pick(&[0, 0, 0, 0, 1, 1, 2, 3]).min(2 * rank) {
            let letter = &mut order[self.rng.below(rank)];
            let sizes: &[usize] =
                if blocks.is_empty() { &[2, 3, 4, 8, 16, 24] } else { &[2, 2, 3, 4] };
            blocks +=
                &format!("{}{}", self.rng.pick(sizes), char::from(letter.to_ascii_lowercase()));
            letter.make_ascii_uppercase();
        }
        order.into_iter().map(char::from).chain(blocks.chars()).collect()
    }

    /// A whole tensor, or a view of some kind.
    fn desc(
        &mut self,
        dims: &[usize],
        ty: DataType,
        tag: &str,
        is_read: bool,
    ) -> Result<MemoryDesc> {
        let whole = MemoryDesc::new(dims, ty, tag)?;
        match self.rng.below(12) {
            0 => whole.shifted(self.rng.pick(&[1, 2, 3, 8, 20, 64])),
            1 | 2 => {
                let mut margin =
                    |_| if self.rng.one_in(2) { self.rng.pick(&[1, 2, 5, 8]) } else { 0 };
                let origin: Vec<usize> =
                    (0..dims.len()).map(|dim| if dim < 4 { margin(dim) } else { 0 }).collect();
                let outer: Vec<usize> = (0..dims.len())
                    .map(|dim| dims[dim] + origin[dim] + if dim < 3 { margin(dim) } else { 0 })
                    .collect();
                MemoryDesc::new(&outer, ty, tag)?.window(dims, &origin)
            }
            3 if !whole.is_empty() => {
                let (mut strides, mut offset) = (vec![0isize; dims.len()], 0);
                let mut stride = self.rng.pick(&[1, 1, 1, 2, 3]);
                for &dim in whole.nearest_tag().order().iter().rev() {
                    strides[dim] =
                        stride * if is_read { self.rng.pick(&[1, 1, 1, 0, -1]) } else { 1 };
                    offset += (dims[dim] - 1) * (-strides[dim]).max(0) as usize;
                    stride = stride * dims[dim] as isize + self.rng.pick(&[0, 0, 1, 8]);
                }
                MemoryDesc::with_strides(dims, ty, &strides, offset)
            }
            _ => Ok(whole),
        }
    }

    fn any_desc(&mut self, dims: &[usize], ty: DataType, is_read: bool) -> Result<MemoryDesc> {
        let tag = self.tag(dims.len());
        self.desc(dims, ty, &tag, is_read)
    }

    fn reorder(&mut self) -> Result<Scenario> {
        let (dims, from) = (self.moved_dims()?, self.data_type());
        let to = if self.rng.one_in(3) { from } else { self.data_type() };
        let (src, dst) =
            (self.tensor(&dims, from, Side::Source)?, self.tensor(&dims, to, Side::Destination)?);
        let attributes =
            if self.rng.one_in(2) { self.attributes(&dims, to)? } else { Attributes::default() };
        Ok(Scenario::reorder(src, dst, attributes))
    }

    fn parts(&mut self) -> Result<Scenario> {
        let count = self.rng.pick(&[1, 2, 2, 2, 3, 3, 4, 5, 7, 12, 21]);
        let mut dims = self.dims(1, self.points / count);
        let (rank, joins) = (dims.len(), !self.rng.one_in(3));
        let (axis, ty, tag) = (self.rng.below(rank), self.data_type(), self.tag(rank));
        let [same_width, same_tag, same_type, all_scaled] =
            [3, 2, 2, 8].map(|times| self.rng.one_in(times));
        let (views, some_scaled) = (self.rng.one_in(3), self.rng.one_in(5));
        let (mut parts, mut scales) = (Vec::new(), Vec::new());
        let [of_parts, of_whole] = if joins {
            [Side::Source, Side::Destination]
        } else {
            [Side::Destination, Side::Source]
        };
        self.pick_lookups(&dims, Some(axis))?;
        for _ in 0..count {
            let mut own = self.dims_on(&dims, of_parts);
            if !same_width {
                own[axis] = self.rng.pick(&[
                    0,
                    1,
                    2,
                    3,
                    dims[axis],
                    dims[axis],
                    dims[axis] / 2,
                    dims[axis] + 8,
                ]);
            }
            let own_type = if same_type || self.rng.one_in(2) { ty } else { self.data_type() };
            let own_tag = if same_tag || self.rng.one_in(2) { tag.clone() } else { self.tag(rank) };
            parts.push(if views {
                self.desc(&own, own_type, &own_tag, joins)
            } else {
                MemoryDesc::new(&own, own_type, &own_tag)
            }?);
            scales.push(match all_scaled {
                true => Some(Scale::value(self.factor())),
                false => {
                    (some_scaled && self.rng.one_in(2)).then(|| self.scale(&own)).transpose()?
                }
            });
        }
        dims[axis] = parts.iter().map(|part| part.dims()[axis]).sum();
        let whole_type = if self.rng.one_in(3) { self.data_type() } else { ty };
        let whole_tag = if self.rng.one_in(3) { self.tag(rank) } else { tag };
        let whole =
            vec![self.desc(&self.dims_on(&dims, of_whole), whole_type, &whole_tag, !joins)?];
        let axis = axis as isize - self.rng.pick(&[0, 0, rank as isize]);
        Ok(match joins {
            true => Scenario::new(Operation::Concat { axis, scales }, parts, whole),
            false => Scenario::new(Operation::Split { axis, scales }, whole, parts),
        })
    }

    fn factor(&mut self) -> f32 {
        self.rng.pick(&[0.5, 2.0, 0.3, 1.7, -3.0, 1.0, 100.0])
    }

    /// The groups of a parameter, and perhaps a layout of its own.
    fn groups(&mut self, dims: &[usize], ty: DataType) -> Result<(Groups, Option<MemoryDesc>)> {
        let (mut groups, mut counts) = (Vec::new(), vec![1; dims.len()]);
        for dim in 0..dims.len() {
            if self.rng.one_in(2) {
                let size = self.rng.pick(&[1, 1, 1, 2, 3, 8, 32]);
                groups.push((dim, size));
                counts[dim] = dims[dim].div_ceil(size);
            }
        }
        Ok((groups, self.rng.one_in(5).then(|| self.any_desc(&counts, ty, true)).transpose()?))
    }

    fn scale(&mut self, dims: &[usize]) -> Result<Scale> {
        if self.rng.one_in(4) {
            return Ok(Scale::value(self.factor()));
        }
        let ty = self.rng.pick(&[F32, F32, F32, F16, Bf16, F8E4m3, F8E5m2, E8m0]);
        let (groups, layout) = self.groups(dims, ty)?;
        Ok(layout.iter().fold(Scale::per_group(&groups).data_type(ty), Scale::layout))
    }

    fn zero_point(&mut self, dims: &[usize]) -> Result<ZeroPoint> {
        if self.rng.one_in(3) {
            return Ok(ZeroPoint::value(self.rng.pick(&[0, 1, -3, 128])));
        }
        let ty = self.rng.pick(&[S32, S32, S8, U8, S4, U4, F32, F16]);
        let (groups, layout) = self.groups(dims, ty)?;
        Ok(layout.iter().fold(ZeroPoint::per_group(&groups).data_type(ty), ZeroPoint::layout))
    }

    fn attributes(&mut self, dims: &[usize], to: DataType) -> Result<Attributes> {
        let mut attributes = Attributes::default();
        let [src, dst] = [Side::Source, Side::Destination].map(|side| self.dims_on(dims, side));
        attributes.src_scale = self.rng.one_in(3).then(|| self.scale(&src)).transpose()?;
        attributes.dst_scale = self.rng.one_in(3).then(|| self.scale(&dst)).transpose()?;
        attributes.src_zero_point =
            self.rng.one_in(4).then(|| self.zero_point(&src)).transpose()?;
        attributes.dst_zero_point =
            self.rng.one_in(4).then(|| self.zero_point(&dst)).transpose()?;
        attributes.src_global_scale = self.rng.one_in(10).then(Scale::single);
        attributes.dst_global_scale = self.rng.one_in(10).then(|| Scale::value(self.factor()));
        for _ in 0..self.rng.pick(&[0, 0, 1, 1, 2, 4]) {
            attributes.post_ops.push(self.post_op(dims, to)?);
        }
        // The tolerance is that of one function, so none has another post-op after it.
        if self.rng.one_in(6) {
            use Eltwise::*;
            let (alpha, beta) = (self.factor(), self.rng.pick(&[2.0, 0.5, -1.0, 1.3]));
            let functions = [
                Elu { alpha },
                Tanh,
                Exp,
                Log,
                Logistic,
                SoftRelu { alpha },
                Swish { alpha },
                Mish,
                GeluTanh,
                GeluErf,
                Pow { alpha, beta },
            ];
            attributes.post_ops.extend(
                (![E8m0, Bool].contains(&to)).then(|| PostOp::Eltwise(self.rng.pick(&functions))),
            );
        }
        if !to.is_float() && self.rng.one_in(4) {
            attributes.rounding = Rounding::TowardZero;
        } else if [F16, Bf16, F8E4m3, F8E5m2, F4E2m1].contains(&to) && self.rng.one_in(3) {
            attributes.rounding = Rounding::Stochastic { seed: self.rng.bits() };
        }
        attributes.fp8_overflow = self.rng.pick(&[Fp8Overflow::Saturate, Fp8Overflow::NonFinite]);
        Ok(attributes)
    }

    fn operand(&mut self, dims: &[usize]) -> Result<MemoryDesc> {
        let own: Vec<usize> = dims.iter().map(|&size| self.rng.pick(&[size, size, 1])).collect();
        let ty = self.data_type();
        self.any_desc(&own, ty, true)
    }

    fn post_op(&mut self, dims: &[usize], to: DataType) -> Result<PostOp> {
        use {Binary::*, Eltwise::*};
        let (alpha, beta) = (self.factor(), self.factor());
        Ok(match self.rng.below(8) {
            0..3 => {
                let same_width: Vec<_> =
                    DataType::ALL.iter().filter(|ty| ty.bits() == to.bits()).copied().collect();
                let data_type = self.rng.one_in(5).then(|| self.rng.pick(&same_width));
                PostOp::Sum { scale: alpha, zero_point: self.rng.pick(&[0, 0, 3]), data_type }
            }
            3 | 4 => {
                let clip = Clip { alpha: alpha.min(beta), beta: alpha.max(beta) };
                PostOp::Eltwise(self.rng.pick(&[
                    Relu { alpha },
                    Linear { alpha, beta },
                    clip,
                    Abs,
                    Square,
                    Sqrt,
                    Round,
                    HardSigmoid { alpha, beta },
                    HardSwish { alpha, beta },
                ]))
            }
            5 | 6 => PostOp::Binary(
                self.rng.pick(&[Add, Sub, Mul, Div, Min, Max, Ge, Gt, Le, Lt, Eq, Ne]),
                self.operand(dims)?,
            ),
            _ if self.rng.one_in(2) => PostOp::Prelu(self.operand(dims)?),
            _ => PostOp::Select { other: self.operand(dims)?, condition: self.operand(dims)? },
        })
    }
}
