//! Runs a kernel one work-group at a time, with all its threads in step.

mod memory;
mod send;

use self::memory::{Globals, Local};
use crate::eval;
use crate::features::Features;
use crate::ids::{BlockId, Value};
use crate::kernel::{Block, Inst, Kernel, Param};
use crate::op::{Builtin, Conversion, Loop, Op, Type};
use crate::verify::VerifiedKernel;

/// The value of one parameter.
#[derive(Clone, Debug)]
pub enum InterpArg {
    /// A number's bits, zero-extended.
    Scalar(u64),
    /// Positions in the list of buffers.
    Buffers(Vec<usize>),
}

/// A thing that hardware may forgive silently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The grid or the arguments are not what the kernel declares.
    Launch,
    /// An access outside its memory, or through a buffer index that does not exist.
    OutOfBounds,
    /// An address that is no multiple of the access's width.
    Misaligned,
    /// A store to a buffer that is not declared writable.
    ReadOnly,
    /// A load of local memory that nothing has stored.
    Unwritten,
    /// Two unordered accesses to one byte, of which at least one is a store.
    Race,
    /// A barrier that only some threads reach.
    DivergentBarrier,
    /// A sub-group's message that only some of its threads reach, or reach with other operands.
    DivergentMessage,
    /// A surface or a rectangle that breaks the hardware's rules.
    Surface,
    /// A zero divisor, or a shift by the type's width or more.
    Arithmetic,
}

/// Why the interpreter stopped, and where.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{kind:?}: {message}")]
pub struct Fault {
    kind: FaultKind,
    message: String,
}

/// Prints the message, since this is what `unwrap` shows to people.
impl std::fmt::Debug for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl Fault {
    fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> FaultKind {
        self.kind
    }
}

/// Runs `groups` work-groups on these buffers, and stops at the first fault.
pub fn interpret(
    kernel: &VerifiedKernel,
    groups: u64,
    args: &[InterpArg],
    buffers: &mut [&mut [u8]],
) -> Result<(), Fault> {
    interpret_as(
        Features { subnormals: true, ..Features::default() },
        kernel,
        groups,
        args,
        buffers,
    )
}

/// As [`interpret`], but as badly as a target with these features may. One without subnormals takes
/// them for zero in every operand and result of a float operation.
pub fn interpret_as(
    features: Features,
    kernel: &VerifiedKernel,
    groups: u64,
    args: &[InterpArg],
    buffers: &mut [&mut [u8]],
) -> Result<(), Fault> {
    check_launch(kernel, groups, args, buffers.len())?;
    let threads: Vec<usize> = (0..kernel.group_size() as usize).collect();
    let mut group = Group {
        kernel,
        features,
        args,
        index: 0,
        size: threads.len(),
        values: vec![0; kernel.value_count() * threads.len()],
        globals: Globals::new(kernel, args, buffers),
        locals: kernel.locals().iter().map(|&bytes| Local::new(bytes)).collect(),
    };
    for index in 0..groups {
        group.index = index;
        group.locals.iter_mut().for_each(Local::clear);
        group.block(kernel.body(), &threads)?;
    }
    Ok(())
}

fn check_launch(
    kernel: &Kernel,
    groups: u64,
    args: &[InterpArg],
    buffers: usize,
) -> Result<(), Fault> {
    let fits = |(param, arg): (&Param, &InterpArg)| match (param, arg) {
        (&Param::Scalar { ty, range }, &InterpArg::Scalar(bits)) => {
            range.is_none_or(|(low, high)| (low..=high).contains(&ty.signed(bits)))
        }
        (&Param::Buffers { count, .. }, InterpArg::Buffers(list)) => {
            list.len() == count as usize && list.iter().all(|&index| index < buffers)
        }
        _ => false,
    };
    let params = kernel.params();
    let message = if groups > kernel.max_groups() {
        format!("{groups} groups are more than {}", kernel.max_groups())
    } else if args.len() != params.len() || !params.iter().zip(args).all(fits) {
        format!("{args:?} do not fit {params:?}")
    } else {
        return Ok(());
    };
    Err(Fault::new(FaultKind::Launch, message))
}

struct Group<'a, 'b> {
    kernel: &'a Kernel,
    features: Features,
    args: &'a [InterpArg],
    index: u64,
    size: usize,
    /// Each value's bits in every thread. A buffer is its parameter above its 32-bit index.
    values: Vec<u64>,
    globals: Globals<'a, 'b>,
    locals: Vec<Local>,
}

impl Group<'_, '_> {
    fn get(&self, value: Value, thread: usize) -> u64 {
        self.values[value.index() * self.size + thread]
    }

    fn set(&mut self, value: Value, thread: usize, bits: u64) {
        self.values[value.index() * self.size + thread] = bits;
    }

    fn fill(&mut self, result: Value, threads: &[usize], bits: impl Fn(&Self, usize) -> u64) {
        for &thread in threads {
            self.set(result, thread, bits(self, thread));
        }
    }

    /// A value as the target's float operations see it, or as they leave it.
    #[inline(always)]
    fn flushed(&self, value: Value, bits: u64) -> u64 {
        if self.features.subnormals { bits } else { eval::flush(self.kernel.type_of(value), bits) }
    }

    /// A thread's value as an operation reads it. This function is always inlined, because calls
    /// to it would take a quarter of the interpreter's time.
    #[inline(always)]
    fn operand(&self, value: Value, thread: usize) -> u64 {
        self.flushed(value, self.get(value, thread))
    }

    /// Gives each of `targets` the bits of the value at the same position in `sources`.
    fn assign(&mut self, targets: &[Value], sources: &[Value], threads: &[usize]) {
        for (&target, &source) in targets.iter().zip(sources) {
            self.fill(target, threads, |group, thread| group.get(source, thread));
        }
    }

    fn block(&mut self, block: &Block, threads: &[usize]) -> Result<(), Fault> {
        for inst in &block.insts {
            match inst.op {
                Op::If(condition, then, otherwise) => {
                    let (taken, others): (Vec<usize>, Vec<usize>) =
                        threads.iter().partition(|&&thread| self.get(condition, thread) != 0);
                    self.inner_block(then, &inst.results, &taken)?;
                    self.inner_block(otherwise, &inst.results, &others)?;
                }
                Op::Loop(ref repeated) => self.repeat(repeated, &inst.results, threads)?,
                _ => self.inst(inst, threads).map_err(|Fault { kind, message }| {
                    let place = self.kernel.line(inst);
                    Fault::new(kind, format!("{message}, in group {}: `{place}`", self.index))
                })?,
            }
        }
        Ok(())
    }

    /// Runs a block on these threads, and leaves what it yields in `results`.
    fn inner_block(
        &mut self,
        id: BlockId,
        results: &[Value],
        threads: &[usize],
    ) -> Result<(), Fault> {
        let block = self.kernel.block(id);
        if !threads.is_empty() {
            self.block(block, threads)?;
        }
        self.assign(results, &block.yields, threads);
        Ok(())
    }

    /// Between the iterations, the carried values wait in the loop's results.
    fn repeat(
        &mut self,
        repeated: &Loop,
        results: &[Value],
        threads: &[usize],
    ) -> Result<(), Fault> {
        let params = &self.kernel.block(repeated.body).params;
        self.assign(results, &repeated.initial, threads);
        let mut running = threads.to_vec();
        for iteration in 0.. {
            running
                .retain(|&thread| iteration < Type::I32.signed(self.get(repeated.count, thread)));
            if running.is_empty() {
                break;
            }
            self.fill(params[0], &running, |_, _| iteration as u64);
            self.assign(&params[1..], results, &running);
            self.inner_block(repeated.body, results, &running)?;
        }
        Ok(())
    }

    fn inst(&mut self, Inst { op, results }: &Inst, threads: &[usize]) -> Result<(), Fault> {
        let kernel = self.kernel;
        match *op {
            Op::Const(_, bits) => self.fill(results[0], threads, |_, _| bits),
            Op::Param(param) => {
                if let InterpArg::Scalar(bits) = self.args[param.index()] {
                    let bits = bits & kernel.type_of(results[0]).all_ones();
                    self.fill(results[0], threads, |_, _| bits);
                }
            }
            Op::Buffer(param, index) => self.fill(results[0], threads, |g, t| {
                (param.index() as u64) << 32 | g.get(index, t).min(u32::MAX.into())
            }),
            Op::Builtin(Builtin::Group) => self.fill(results[0], threads, |g, _| g.index),
            Op::Builtin(Builtin::Thread) => self.fill(results[0], threads, |_, t| t as u64),
            Op::Unary(op, x) => {
                let ty = kernel.type_of(x);
                self.fill(results[0], threads, |g, t| {
                    g.flushed(x, eval::unary(op, ty, g.operand(x, t)))
                });
            }
            Op::Binary(op, x, y) => {
                let ty = kernel.type_of(x);
                for &thread in threads {
                    let (x, y) = (self.operand(x, thread), self.operand(y, thread));
                    let bits = eval::binary(op, ty, x, y).ok_or_else(|| {
                        Fault::new(
                            FaultKind::Arithmetic,
                            format!("thread {thread} has {x} and {y}"),
                        )
                    })?;
                    self.set(results[0], thread, self.flushed(results[0], bits));
                }
            }
            Op::Compare(op, x, y) => {
                let ty = kernel.type_of(x);
                let holds =
                    |g: &Self, t| eval::compare(op, ty, g.operand(x, t), g.operand(y, t)).into();
                self.fill(results[0], threads, holds);
            }
            Op::Select(condition, x, y) => self.fill(results[0], threads, |g, t| {
                g.operand(if g.get(condition, t) != 0 { x } else { y }, t)
            }),
            Op::Convert(Conversion::Bitcast, _, x) => {
                self.fill(results[0], threads, |g, t| g.get(x, t));
            }
            Op::Convert(conversion, to, x) => {
                let from = kernel.type_of(x);
                let bits = |g: &Self, t| {
                    g.flushed(results[0], eval::convert(conversion, from, to, g.operand(x, t)))
                };
                self.fill(results[0], threads, bits);
            }
            Op::Send(ref send) => self.send(send, results, threads)?,
            Op::Barrier if threads.len() == self.size => {
                self.locals.iter_mut().for_each(Local::barrier);
            }
            Op::Barrier => {
                let message = format!("{} of {} threads arrive", threads.len(), self.size);
                return Err(Fault::new(FaultKind::DivergentBarrier, message));
            }
            Op::If(..) | Op::Loop(_) => unreachable!("a block runs the blocks inside it"),
        }
        Ok(())
    }
}
