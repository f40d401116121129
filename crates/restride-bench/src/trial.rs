//! A problem with seeded data on an engine, and the comparison of its result with the reference.

use std::borrow::Cow;
use std::fmt;

use restride::{Binding, Buffer, Engine, MemoryDesc, Operation, Primitive, Result, Role, Stream};

use crate::checked::Checked;
use crate::data::{Contents, Purpose, Rng};
use crate::reference::{Inputs, Reference, check_compensation};
use crate::scenario::{Crossing, Scenario};

/// The bytes on each side of a destination that must stay as they are.
const GUARD_BYTES: usize = 256;

/// The first difference from the reference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch(String);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Mismatch {}

/// What a trial's tensors hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// Nothing near the subnormals, on which some processors stall. These are for timing.
    Ordinary,
    /// Subnormals too, and for a quantize stretches of extreme values and a few NaNs.
    Odd,
}

impl Scenario {
    /// The same problem, with each destination moved back to make room for guard bytes before it.
    pub fn guarded(mut self) -> Result<Self> {
        // A view has no spare nibble, so a tensor with one keeps its place.
        for dst in self.dsts.iter_mut().filter(|dst| dst.spare_nibble().is_none()) {
            *dst = dst.shifted(GUARD_BYTES as isize * 8 / dst.data_type().bits() as isize)?;
        }
        Ok(self)
    }
}

/// A problem with its buffers. Padding, gaps and destinations start as garbage.
pub struct Trial {
    problem: Scenario,
    inputs: Inputs,
    srcs: Vec<Buffer>,
    dsts: Vec<Buffer>,
    parameters: Vec<Buffer>,
    stream: Stream,
    dst_stream: Stream,
}

impl Trial {
    /// Fills the buffers. Guard bytes follow each destination, and in a [`Scenario::guarded`] they
    /// also come before it.
    pub fn new(problem: Scenario, stream: &Stream, seed: u64, values: Values) -> Result<Self> {
        let (mut rng, odd) = (Rng::new(seed), values == Values::Odd);
        let mut fill = |desc: &MemoryDesc, purpose, guard: usize| {
            Contents::random(&mut rng, desc.data_type(), purpose, desc.byte_range().end + guard)
        };
        let tensor = Purpose::Tensor { odd };
        let purpose = problem.scheme().map_or(tensor, |_| Purpose::Weights { odd });
        let srcs = problem.srcs.iter().map(|src| fill(src, purpose, 0)).collect();
        let dsts = problem.dsts.iter().map(|dst| fill(dst, tensor, GUARD_BYTES)).collect();
        let parameters = problem.parameters()?.into_iter().map(|parameter| {
            let purpose = match parameter.role {
                Role::SrcZeroPoint | Role::DstZeroPoint => Purpose::ZeroPoint,
                Role::Operand(_) | Role::Condition(_) => tensor,
                _ => Purpose::Scale { odd },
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
            stream: stream.clone(),
            dst_stream,
        })
    }

    /// Its problem.
    pub fn problem(&self) -> &Scenario {
        &self.problem
    }

    /// The sources, the destinations, and the parameters in the order of [`Scenario::parameters`].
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
        let srcs = self.srcs.iter().zip(&self.problem.srcs).map(|(src, desc)| src.view(desc));
        let dsts = self.dsts.iter().zip(&self.problem.dsts).map(|(dst, desc)| dst.view_mut(desc));
        let parameters = self.inputs.parameters.iter().zip(&self.parameters);
        parameters.fold(primitive.bind(srcs, dsts), |binding, ((parameter, _), buffer)| {
            if self.problem.scheme().is_some() || matches!(parameter.role, Role::Compensation(_)) {
                binding.output(parameter.role, &mut buffer.clone())
            } else {
                binding.input(parameter.role, buffer)
            }
        })
    }

    /// Gives the destinations their first contents again.
    pub(crate) fn reset(&self) -> Result<()> {
        let mut dsts = self.inputs.dsts.iter().zip(&self.dsts);
        dsts.try_for_each(|(contents, dst)| contents.write(&self.dst_stream, &mut dst.clone()))
    }

    /// Compares the destinations with what one run must make of them: every element or about
    /// `sample` of them, and every byte that belongs to none. `scratch` is reused between calls.
    pub fn check(&self, sample: Option<usize>, scratch: &mut Vec<u8>) -> Result<Option<Mismatch>> {
        let mut inputs = Cow::Borrowed(&self.inputs);
        let mut found = Vec::new();
        if self.problem.scheme().is_some() && !self.problem.srcs[0].is_empty() {
            for (buffer, (_, contents)) in
                self.parameters.iter().zip(&mut inputs.to_mut().parameters)
            {
                let mut bytes = vec![0; buffer.size_in_bytes()];
                self.stream.read_into(buffer, 0, &mut bytes)?;
                *contents = Contents::exactly(bytes.clone());
                found.push(bytes);
            }
        }
        let reference = Reference::new(&self.problem, &inputs);
        for (bytes, (parameter, before)) in found.iter().zip(&self.inputs.parameters) {
            let check = |index: &[usize], actual| reference.check_found(parameter, index, actual);
            // A large group takes as long as many small ones.
            let per_group = self.problem.srcs[0].element_count() / parameter.desc.element_count();
            let sample = sample.map(|sample| (32 * sample / per_group).clamp(2, sample));
            let checked = Checked::new(&parameter.desc, bytes, &check);
            if let Some(problem) = checked.elements(sample).or_else(|| checked.surroundings(before))
            {
                return Ok(Some(Mismatch(format!("{:?} {problem}", parameter.role))));
            }
        }
        for (dst, buffer) in self.dsts.iter().enumerate() {
            scratch.resize(scratch.len().max(buffer.size_in_bytes()), 0);
            let bytes = &mut scratch[..buffer.size_in_bytes()];
            self.dst_stream.read_into(buffer, 0, bytes)?;
            let check = |index: &[usize], actual| reference.check(dst, index, actual);
            let checked = Checked::new(&self.problem.dsts[dst], bytes, &check);
            if let Some(problem) =
                checked.elements(sample).or_else(|| checked.surroundings(&self.inputs.dsts[dst]))
            {
                return Ok(Some(Mismatch(format!("dst {dst} {problem}"))));
            }
        }
        self.check_compensations(scratch, sample)
    }

    /// Compares a reorder's compensations with the sums of its destination's bytes, which are known to be right.
    fn check_compensations(&self, dst: &[u8], sample: Option<usize>) -> Result<Option<Mismatch>> {
        let Operation::Reorder(attributes) = &self.problem.operation else { return Ok(None) };
        for (buffer, (parameter, before)) in self.parameters.iter().zip(&self.inputs.parameters) {
            let Role::Compensation(number) = parameter.role else { continue };
            let (bytes, compensation) =
                (self.stream.read::<u8>(buffer)?, &attributes.compensations[number]);
            let check = |index: &[usize], actual| {
                check_compensation(compensation, &self.problem.dsts[0], dst, index, actual)
            };
            let checked = Checked::new(&parameter.desc, &bytes, &check);
            if let Some(problem) = checked.elements(sample).or_else(|| checked.surroundings(before))
            {
                return Ok(Some(Mismatch(format!("compensation {number} {problem}"))));
            }
        }
        Ok(None)
    }
}

impl std::fmt::Debug for Trial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trial").field("problem", &self.problem).finish_non_exhaustive()
    }
}
