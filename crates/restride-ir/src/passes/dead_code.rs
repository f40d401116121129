//! Removes what no store or barrier depends on, and numbers the rest afresh.

use super::{Pass, rebuild};
use crate::ids::BlockId;
use crate::kernel::Kernel;
use crate::op::Op;
use crate::send::SendOp;

struct Renumber;

impl Pass for Renumber {}

pub(super) fn remove(mut kernel: Kernel) -> Kernel {
    let mut live = vec![false; kernel.value_count()];
    sweep(&mut kernel, BlockId::new(0), &mut live);
    rebuild(&kernel, &mut Renumber)
}

fn sweep(kernel: &mut Kernel, id: BlockId, live: &mut [bool]) {
    let mut block = std::mem::take(&mut kernel.blocks[id.index()]);
    block.yields.iter().for_each(|value| live[value.index()] = true);
    block.insts.reverse();
    block.insts.retain_mut(|inst| {
        let needed = inst.results.iter().any(|value| live[value.index()])
            | match inst.op {
                Op::Barrier => true,
                Op::Send(ref send) => send.op != SendOp::Load,
                Op::If(..) | Op::Loop(_) => {
                    let inner = inst.op.blocks();
                    inner.iter().for_each(|&inner| sweep(kernel, inner, live));
                    inner.iter().any(|&inner| !kernel.block(inner).insts.is_empty())
                }
                _ => false,
            };
        if needed {
            inst.op.for_each_operand(|value| live[value.index()] = true);
        }
        needed
    });
    block.insts.reverse();
    kernel.blocks[id.index()] = block;
}
