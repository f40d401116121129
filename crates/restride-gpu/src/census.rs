//! Takes a kernel's *census*, which counts what one thread does by going through the kernel's
//! instructions. The cost model can only estimate those counts.

use restride_ir::{Block, Conversion, Inst, Kernel, Memory, Op, Type};

/// What one thread of an optimized kernel does.
///
/// The emitter puts the usual case, such as a vector that lies wholly inside the tensor, into the
/// first arm of each branch. So only the first arms count, except in [`Self::rare_instructions`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Census {
    /// Its instructions other than messages. Constants, parameters, the indices of the thread and
    /// of its work-group, barriers, bitcasts and truncations are not counted. An instruction whose
    /// result is a 64-bit integer counts twice.
    arithmetic: f64,
    /// Its loads and stores in global memory.
    pub(crate) messages: f64,
    /// Its loads and stores in local memory.
    pub(crate) local_messages: f64,
    /// The instructions in the second arms of its branches.
    pub(crate) rare_instructions: f64,
    /// The most 32-bit registers that it needs at one time, if the driver does not reorder its
    /// instructions.
    pub(crate) registers: f64,
    /// The local memory of its whole work-group.
    pub(crate) local_bytes: f64,
}

impl Census {
    pub(crate) fn of(kernel: &Kernel) -> Self {
        let local_bytes = kernel.locals().iter().sum::<u32>().into();
        let mut census = Self { registers: most_registers(kernel), local_bytes, ..Self::default() };
        census.add_block(kernel, kernel.body(), 1.0);
        census
    }

    pub(crate) fn instructions(self) -> f64 {
        self.arithmetic + self.messages + self.local_messages
    }

    /// Adds a [`Block`] of instructions that runs this many times.
    fn add_block(&mut self, kernel: &Kernel, block: &Block, times: f64) {
        for Inst { op, results, .. } in &block.insts {
            match op {
                Op::Const(..) | Op::Param(_) | Op::Builtin(_) | Op::Barrier => {}
                Op::Convert(Conversion::Bitcast | Conversion::Truncate, ..) => {}
                Op::Send(send) if matches!(send.memory, Memory::Local(_)) => {
                    self.local_messages += times;
                }
                Op::Send(_) => self.messages += times,
                Op::If(_, usual, rare) => {
                    self.add_block(kernel, kernel.block(*usual), times);
                    let mut aside = Self::default();
                    aside.add_block(kernel, kernel.block(*rare), times);
                    self.rare_instructions += aside.instructions() + aside.rare_instructions;
                }
                Op::Loop(repeated) => {
                    let count = kernel.insts().find_map(|inst| match inst.op {
                        Op::Const(_, bits) if inst.results[0] == repeated.count => Some(bits),
                        _ => None,
                    });
                    let times = times * count.unwrap_or(1) as f64;
                    self.add_block(kernel, kernel.block(repeated.body), times);
                    self.arithmetic += times * repeated.initial.len() as f64;
                }
                _ if kernel.type_of(results[0]) == Type::I64 => self.arithmetic += 2.0 * times,
                _ => self.arithmetic += times,
            }
        }
    }
}

/// How many registers a value of this type takes. Conditions have registers of their own.
fn words(ty: Type) -> f64 {
    match ty {
        Type::I64 | Type::F64 => 2.0,
        Type::Bool => 0.0,
        _ => 1.0,
    }
}

/// Works out [`Census::registers`] by going backwards through the kernel's outermost instructions.
/// A value takes its registers between its definition and its last use. Constants, and values that
/// are defined inside a branch or a loop, are not counted.
fn most_registers(kernel: &Kernel) -> f64 {
    let mut is_outer = vec![false; kernel.value_count()];
    for inst in kernel.body().insts.iter().filter(|inst| !matches!(inst.op, Op::Const(..))) {
        inst.results.iter().for_each(|value| is_outer[value.index()] = true);
    }
    let (mut is_held, mut held, mut most) = (vec![false; kernel.value_count()], 0.0, 0f64);
    for inst in kernel.body().insts.iter().rev() {
        for result in inst.results.iter().filter(|value| is_held[value.index()]) {
            held -= words(kernel.type_of(*result));
        }
        let mut pending = vec![inst];
        while let Some(Inst { op, .. }) = pending.pop() {
            pending.extend(op.blocks().into_iter().flat_map(|id| &kernel.block(id).insts));
            op.clone().for_each_operand(|value| {
                if is_outer[value.index()] && !std::mem::replace(&mut is_held[value.index()], true)
                {
                    held += words(kernel.type_of(*value));
                }
            });
        }
        most = most.max(held);
    }
    most
}
