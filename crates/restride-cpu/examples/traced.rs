//! Runs one small reorder for each of the CPU's hot loops, for `cargo xtask instructions` to trace
//! in an emulator.
//!
//! For each reorder it prints a line with the number of elements and a name. Each execution lies
//! between two calls of [`mark`].

use restride_common::DataType::{self, *};
use restride_common::{Attributes, Eltwise, MemoryDesc, PostOp, Result, Rounding, Scale};
use restride_cpu::{Memory, Options, Primitive};
use restride_plan::Plan;

/// The emulator's trace has the name of this function, and so shows where an execution starts and
/// ends.
#[inline(never)]
fn mark() {
    std::hint::black_box(());
}

fn trace(name: &str, src: MemoryDesc, dst: MemoryDesc, attributes: Attributes) -> Result<()> {
    let plan = Plan::reorder(&src, &dst, &attributes)?;
    let mut buffers =
        Vec::from_iter(plan.buffers().iter().map(|own| vec![0x3c; own.desc.byte_range().end]));
    let mut memories =
        Vec::from_iter(buffers.iter_mut().zip(plan.buffers()).map(|(bytes, own)| {
            if own.is_written { Memory::Write(bytes) } else { Memory::Read(bytes) }
        }));
    let positions = Vec::from_iter(0..memories.len());
    let scalars = Vec::from_iter(plan.scalars().iter().map(|scalar| scalar.bits));
    let primitive = Primitive::new(plan.into(), Options::default())?;
    mark();
    primitive.run(&mut memories, &positions, &scalars)?;
    mark();
    println!("{} {name}", src.element_count());
    Ok(())
}

fn with(change: impl FnOnce(&mut Attributes)) -> Attributes {
    let mut attributes = Attributes::default();
    change(&mut attributes);
    attributes
}

fn main() -> Result<()> {
    for (name, dims, ty) in [
        ("transpose of f32", [128, 240], F32),
        ("transpose of f16", [256, 240], F16),
        ("transpose of u8", [256, 240], U8),
        ("transpose of u4", [256, 480], U4),
        ("3 channels of u8 to planes", [16384, 3], U8),
        ("13 planes of u8 to channels", [13, 4096], U8),
    ] {
        let [src, dst] = ["ab", "ba"].map(|tag| MemoryDesc::new(&dims, ty, tag));
        trace(name, src?, dst?, Attributes::default())?;
    }
    // Only a stage of this size goes straight into its destination.
    let [src, dst] = ["abc", "acb"].map(|tag| MemoryDesc::new(&[8192, 3, 3], F32, tag));
    trace("transposes of 3x3 f32", src?, dst?, Attributes::default())?;
    let matrix = |ty: DataType| MemoryDesc::row_major(&[8, 4096], ty);
    for (from, to) in [(F32, Bf16), (F32, F16), (F16, F32)] {
        trace(&format!("{from} to {to}"), matrix(from)?, matrix(to)?, Attributes::default())?;
    }
    let groups = || Some(Scale::per_group(&[(0, 1), (1, 128)]));
    for narrow in [F8E4m3, F4E2m1, S8, S4] {
        let scaled = with(|own| own.dst_scale = groups());
        trace(&format!("bf16 to {narrow} with scales"), matrix(Bf16)?, matrix(narrow)?, scaled)?;
        let scaled = with(|own| own.src_scale = groups());
        trace(&format!("{narrow} to bf16 with scales"), matrix(narrow)?, matrix(Bf16)?, scaled)?;
    }
    for (name, function) in [
        ("gelu_erf", Eltwise::GeluErf),
        ("swish", Eltwise::Swish { alpha: 1.0 }),
        ("tanh", Eltwise::Tanh),
        ("log", Eltwise::Log),
    ] {
        let post_op = with(|own| own.post_ops.push(PostOp::Eltwise(function)));
        trace(&format!("{name} of bf16"), matrix(Bf16)?, matrix(Bf16)?, post_op)?;
    }
    let stochastic = with(|own| own.rounding = Rounding::Stochastic { seed: 1 });
    trace("f32 to bf16, stochastically", matrix(F32)?, matrix(Bf16)?, stochastic)
}
