//! A problem with seeded data on an engine, and the comparison of its result with the reference.

use std::fmt;

use rayon::prelude::*;
use restride::{Binding, Buffer, Engine, Input, MemoryDesc, Output, Result, Stream};

use crate::data::{Contents, Purpose, Rng, code_at};
use crate::problem::{Crossing, Primitive, Problem, Slot};
use crate::reference::{Inputs, Reference, decode};

/// The bytes on each side of a destination that must stay as they are.
const GUARD_BYTES: usize = 256;
/// How many elements one thread checks at a time.
const CHUNK: usize = 1 << 14;

/// The first difference from the reference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch(String);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A problem with its buffers. Padding, gaps and destinations start as garbage.
pub struct Trial {
    problem: Problem,
    inputs: Inputs,
    srcs: Vec<Buffer>,
    dsts: Vec<Buffer>,
    parameters: Vec<Buffer>,
    dst_stream: Stream,
    keeps_subnormals: bool,
}

impl Trial {
    /// Fills the buffers. If `guarded`, each destination moves back to make room for guard bytes.
    pub fn new(problem: &Problem, stream: &Stream, seed: u64, guarded: bool) -> Result<Self> {
        let mut problem = problem.clone();
        // A view has no spare nibble, so a tensor with one keeps its place.
        for dst in problem.dsts.iter_mut().filter(|dst| guarded && dst.spare_nibble().is_none()) {
            *dst = dst.shifted(GUARD_BYTES as isize * 8 / dst.data_type().bits() as isize)?;
        }
        let mut rng = Rng::new(seed);
        let mut fill = |desc: &MemoryDesc, purpose, guard: usize| {
            Contents::random(&mut rng, desc.data_type(), purpose, desc.byte_range().end + guard)
        };
        let srcs = problem.srcs.iter().map(|src| fill(src, Purpose::Tensor, 0)).collect();
        let dsts = problem.dsts.iter().map(|dst| fill(dst, Purpose::Tensor, GUARD_BYTES)).collect();
        let parameters = problem.parameters()?.into_iter().map(|parameter| {
            let purpose = match parameter.slot {
                Slot::SrcZeroPoints | Slot::DstZeroPoints => Purpose::ZeroPoint,
                Slot::Operand(_) | Slot::Condition(_) => Purpose::Tensor,
                _ => Purpose::Scale,
            };
            let contents = fill(&parameter.desc, purpose, 0);
            (parameter, contents)
        });
        let inputs = Inputs { srcs, dsts, parameters: parameters.collect() };

        let side = |on_host| {
            if problem.crossing == Some(on_host) {
                Engine::cpu().stream()
            } else {
                Ok(stream.clone())
            }
        };
        let (src_stream, dst_stream) = (side(Crossing::ToDevice)?, side(Crossing::ToHost)?);
        Ok(Self {
            srcs: inputs.srcs.iter().map(|src| src.upload(&src_stream)).collect::<Result<_>>()?,
            dsts: inputs.dsts.iter().map(|dst| dst.upload(&dst_stream)).collect::<Result<_>>()?,
            parameters: inputs
                .parameters
                .iter()
                .map(|(_, values)| values.upload(stream))
                .collect::<Result<_>>()?,
            problem,
            inputs,
            dst_stream,
            keeps_subnormals: stream.engine().device().keeps_subnormals(),
        })
    }

    /// The problem, with its destinations where they are in their buffers.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The sources, the destinations, and the parameters in the order of [`Problem::parameters`].
    pub fn buffers(&self) -> [&[Buffer]; 3] {
        [&self.srcs, &self.dsts, &self.parameters]
    }

    /// Creates the primitive. If the descriptors come late, it is one for tensors elsewhere.
    pub fn create(&self, engine: &Engine, implementation: Option<&str>) -> Result<Primitive> {
        let mut problem = self.problem.clone();
        for src in problem.srcs.iter_mut().filter(|_| self.problem.described_late) {
            *src = src.shifted(64)?;
        }
        problem.create(engine, implementation)
    }

    /// Binds all buffers to the problem's primitive.
    pub fn bind<'a>(&'a self, primitive: &Primitive) -> Binding<'a> {
        let srcs: Vec<Input<'a>> =
            self.srcs.iter().zip(&self.problem.srcs).map(|(src, desc)| src.view(desc)).collect();
        let dsts: Vec<Output<'a>> = self
            .dsts
            .iter()
            .zip(&self.problem.dsts)
            .map(|(dst, desc)| dst.view_mut(desc))
            .collect();
        let parameters = self.inputs.parameters.iter().zip(&self.parameters);
        parameters.fold(primitive.bind(srcs, dsts), |binding, ((parameter, _), buffer)| {
            parameter.slot.bind(binding, buffer)
        })
    }

    /// Gives the destinations their first contents again.
    pub fn reset(&self) -> Result<()> {
        let mut dsts = self.inputs.dsts.iter().zip(&self.dsts);
        dsts.try_for_each(|(contents, dst)| contents.write(&self.dst_stream, &mut dst.clone()))
    }

    /// Compares the destinations with what one run must make of them: every element or about
    /// `sample` of them, and every byte that belongs to none. `scratch` is reused between calls.
    pub fn check(&self, sample: Option<usize>, scratch: &mut Vec<u8>) -> Result<Option<Mismatch>> {
        let reference = Reference::new(&self.problem, &self.inputs, self.keeps_subnormals);
        for (dst, buffer) in self.dsts.iter().enumerate() {
            scratch.resize(scratch.len().max(buffer.size_in_bytes()), 0);
            let bytes = &mut scratch[..buffer.size_in_bytes()];
            self.dst_stream.read_into(buffer, 0, bytes)?;
            let checked =
                Checked { reference: &reference, dst, desc: &self.problem.dsts[dst], bytes };
            if let Some(problem) =
                checked.elements(sample).or_else(|| checked.surroundings(&self.inputs.dsts[dst]))
            {
                return Ok(Some(Mismatch(format!("dst {dst} {problem}"))));
            }
        }
        Ok(None)
    }
}

/// One destination as it was read back.
struct Checked<'a> {
    reference: &'a Reference<'a>,
    dst: usize,
    desc: &'a MemoryDesc,
    bytes: &'a [u8],
}

impl Checked<'_> {
    fn count(&self) -> usize {
        if self.desc.is_empty() { 0 } else { self.desc.padded_dims().iter().product() }
    }

    /// Visits the index and the offset of the elements with these row-major numbers.
    fn visit<T>(
        &self,
        numbers: std::ops::Range<usize>,
        mut visit: impl FnMut(&[usize], usize) -> Option<T>,
    ) -> Option<T> {
        let dims = self.desc.padded_dims();
        let (mut index, mut carry) = (vec![0; dims.len()], numbers.start);
        for _ in numbers {
            for (at, size) in index.iter_mut().zip(dims).rev() {
                *at += carry;
                if *at < *size {
                    break;
                }
                (carry, *at) = (*at / size, *at % size);
            }
            carry = 1;
            if let Some(found) =
                visit(&index, self.reference.dsts[self.dst].offset(index.iter().copied()))
            {
                return Some(found);
            }
        }
        None
    }

    fn elements(&self, sample: Option<usize>) -> Option<String> {
        let (count, ty) = (self.count(), self.desc.data_type());
        let check = |index: &[usize], offset: usize| {
            let actual = code_at(self.bytes, ty.bits(), offset);
            let expected = self.reference.check(self.dst, index, actual).err()?;
            let [actual, expected] =
                [actual, expected].map(|code| format!("{:?} ({code:#x})", decode(ty, code)));
            Some(format!("has {actual} at {index:?}, not {expected}"))
        };
        match sample.filter(|&sample| sample < count) {
            // Both ends are always among the samples, since tails are what gets lost.
            Some(sample) => (0..sample).into_par_iter().find_map_first(|at| {
                let number = match at {
                    0 => 0,
                    1 => count - 1,
                    _ => Rng::new(at as u64).below(count),
                };
                self.visit(number..number + 1, check)
            }),
            None => (0..count.div_ceil(CHUNK)).into_par_iter().find_map_first(|chunk| {
                self.visit(chunk * CHUNK..count.min((chunk + 1) * CHUNK), check)
            }),
        }
    }

    /// Checks the nibbles that belong to no element.
    fn surroundings(&self, before: &Contents) -> Option<String> {
        let (width, range) = (self.desc.data_type().bits() as usize / 4, self.desc.byte_range());
        let spare = self.desc.spare_nibble();
        let inside = 2 * range.start..2 * range.end;
        let mut gaps = Vec::new();
        if self.count() * width + spare.iter().len() < inside.len() {
            gaps.resize(inside.len(), true);
            self.visit(0..self.count(), |_, offset| {
                gaps[offset * width - inside.start..][..width].fill(false);
                None::<()>
            });
        }
        let gaps = inside.clone().zip(gaps).filter(|gap| gap.1).map(|gap| gap.0);
        let mut kept = (0..inside.start).chain(gaps).chain(inside.end..2 * self.bytes.len());
        match kept.find(|&nibble| code_at(self.bytes, 4, nibble) != before.code(4, nibble)) {
            Some(nibble) => {
                Some(format!("was changed at byte {}, which belongs to no element", nibble / 2))
            }
            None => spare
                .filter(|&nibble| code_at(self.bytes, 4, nibble) != 0)
                .map(|_| "has a spare nibble that is not zero".to_owned()),
        }
    }
}
