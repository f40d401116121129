//! The buffers of a problem that is no batch, and the comparison of their contents with the reference.

use std::borrow::Cow;

use restride::{Binding, Buffer, Engine, MemoryDesc, Operation, Result, Role, Stream};

use super::{GUARD_BYTES, Values};
use crate::checked::Checked;
use crate::data::{Contents, Purpose, Rng};
use crate::indices::integers;
use crate::reference::{Inputs, Reference, check_compensation};
use crate::scenario::{Crossing, Scenario};

pub(super) struct Item {
    pub(super) problem: Scenario,
    inputs: Inputs,
    pub(super) srcs: Vec<Buffer>,
    pub(super) dsts: Vec<Buffer>,
    pub(super) parameters: Vec<Buffer>,
    stream: Stream,
    dst_stream: Stream,
}

impl Item {
    pub(super) fn new(
        problem: Scenario,
        stream: &Stream,
        rng: &mut Rng,
        values: Values,
    ) -> Result<Self> {
        let odd = values == Values::Odd;
        let fill = |rng: &mut Rng, desc: &MemoryDesc, purpose, guard: usize| {
            Contents::random(rng, desc.data_type(), purpose, desc.byte_range().end + guard)
        };
        let tensor = Purpose::Tensor { odd };
        let purpose = problem.scheme().map_or(tensor, |_| Purpose::Weights { odd });
        let srcs = problem.srcs.iter().map(|src| fill(rng, src, purpose, 0)).collect();
        let dsts = problem.dsts.iter().map(|dst| fill(rng, dst, tensor, GUARD_BYTES)).collect();
        let parameters = problem.parameters()?.into_iter().map(|parameter| {
            let mut filled = |purpose| fill(rng, &parameter.desc, purpose, 0);
            let contents = match parameter.role {
                Role::SrcZeroPoint | Role::DstZeroPoint => filled(Purpose::ZeroPoint),
                Role::Operand(_) | Role::Condition(_) | Role::Importance => filled(purpose),
                role if role.holds_indices() => {
                    integers(rng, &problem, role, problem.indices, values)
                }
                _ => filled(Purpose::Scale { odd }),
            };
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
        let parameters = inputs.parameters.iter().map(|(_, values)| values.upload(stream));
        Ok(Self {
            srcs: inputs.srcs.iter().map(|src| src.upload(&src_stream)).collect::<Result<_>>()?,
            dsts: inputs.dsts.iter().map(|dst| dst.upload(&dst_stream)).collect::<Result<_>>()?,
            parameters: parameters.collect::<Result<_>>()?,
            problem,
            inputs,
            stream: stream.clone(),
            dst_stream,
        })
    }

    pub(super) fn share_source_of(&mut self, first: &Self) {
        (self.srcs, self.inputs.srcs) = (first.srcs.clone(), first.inputs.srcs.clone());
    }

    /// Takes over each of another item's indices that is like its own, as keys and values share theirs.
    pub(super) fn share_indices_of(&mut self, first: &Self) {
        let slices = |item: &Self, role| {
            let Scenario { problem, .. } = &item.problem;
            let (index, tensor) = match role {
                Role::SrcIndex => (problem.src_index.clone()?, &problem.srcs[0]),
                Role::DstIndex => (problem.dst_index.clone()?, &problem.dsts[0]),
                _ => return None,
            };
            Some((tensor.dims()[index.dim], index.desc))
        };
        for (theirs, buffer) in first.inputs.parameters.iter().zip(&first.parameters) {
            let role = theirs.0.role;
            let is_alike = slices(first, role).is_some_and(|own| Some(own) == slices(self, role));
            let ours = self.inputs.parameters.iter().position(|(own, _)| own.role == role);
            if let Some(at) = ours.filter(|_| is_alike) {
                (self.inputs.parameters[at], self.parameters[at]) =
                    (theirs.clone(), buffer.clone());
            }
        }
    }

    pub(super) fn bind_parameters<'a>(&self, binding: Binding<'a>) -> Binding<'a> {
        let parameters = self.inputs.parameters.iter().zip(&self.parameters);
        parameters.fold(binding, |binding, ((parameter, _), buffer)| {
            match self.problem.finds(parameter.role) {
                true => binding.output(parameter.role, &mut buffer.clone()),
                false => binding.input(parameter.role, buffer),
            }
        })
    }

    pub(super) fn reset(&self) -> Result<()> {
        let mut dsts = self.inputs.dsts.iter().zip(&self.dsts);
        dsts.try_for_each(|(contents, dst)| contents.write(&self.dst_stream, &mut dst.clone()))
    }

    /// See [`Reference::faults`].
    pub(super) fn faults(&self) -> Vec<String> {
        Reference::new(&self.problem, &self.inputs).faults()
    }

    /// Says which buffer has been written, if any.
    pub(super) fn check_untouched(&self) -> Result<Option<String>> {
        let parameters =
            self.parameters.iter().zip(self.inputs.parameters.iter().map(|own| &own.1));
        for (number, (buffer, before)) in
            self.dsts.iter().zip(&self.inputs.dsts).chain(parameters).enumerate()
        {
            let bytes = self.stream.read::<u8>(buffer)?;
            if (0..bytes.len()).any(|at| u64::from(bytes[at]) != before.code(8, at)) {
                return Ok(Some(format!("buffer {number} was written by a run that was refused")));
            }
        }
        Ok(None)
    }

    /// A written tensor as it is checked. Where only some slices are written, a spare nibble is not.
    fn as_checked(&self, desc: &MemoryDesc) -> Result<MemoryDesc> {
        if self.problem.leaves_slices_alone() { desc.shifted(0) } else { Ok(desc.clone()) }
    }

    /// See [`Trial::check`](super::Trial::check).
    pub(super) fn check(
        &self,
        sample: Option<usize>,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<String>> {
        let (mut inputs, mut found) = (Cow::Borrowed(&self.inputs), Vec::new());
        let points: usize = self.problem.moved_dims(0).iter().product();
        for (at, (parameter, before)) in self.inputs.parameters.iter().enumerate() {
            if self.problem.scheme().is_some() && points > 0 && self.problem.finds(parameter.role) {
                let bytes = self.stream.read::<u8>(&self.parameters[at])?;
                inputs.to_mut().parameters[at].1 = Contents::exactly(bytes.clone());
                found.push((bytes, parameter, before));
            }
        }
        let reference = Reference::new(&self.problem, &inputs);
        for (bytes, parameter, before) in found {
            let check =
                |index: &[usize], actual| reference.check_found(parameter, index, actual, before);
            // A large group takes as long as many small ones.
            let per_group = (points / parameter.desc.element_count().max(1)).max(1);
            let sample = sample.map(|sample| (32 * sample / per_group).clamp(2, sample));
            let desc = self.as_checked(&parameter.desc)?;
            let checked = Checked::new(&desc, &bytes, &check);
            if let Some(problem) = checked.elements(sample).or_else(|| checked.surroundings(before))
            {
                return Ok(Some(format!("{:?} {problem}", parameter.role)));
            }
        }
        for (dst, buffer) in self.dsts.iter().enumerate() {
            scratch.resize(scratch.len().max(buffer.size_in_bytes()), 0);
            let bytes = &mut scratch[..buffer.size_in_bytes()];
            self.dst_stream.read_into(buffer, 0, bytes)?;
            let check = |index: &[usize], actual| reference.check(dst, index, actual);
            let desc = self.as_checked(&self.problem.dsts[dst])?;
            let checked = Checked::new(&desc, bytes, &check);
            if let Some(problem) =
                checked.elements(sample).or_else(|| checked.surroundings(&self.inputs.dsts[dst]))
            {
                return Ok(Some(format!("dst {dst} {problem}")));
            }
        }
        self.check_compensations(scratch, sample)
    }

    /// Compares a reorder's compensations with the sums of its destination's bytes, which are known to be right.
    fn check_compensations(&self, dst: &[u8], sample: Option<usize>) -> Result<Option<String>> {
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
                return Ok(Some(format!("compensation {number} {problem}")));
            }
        }
        Ok(None)
    }
}
