//! One sample kernel on each target. That the output runs right is the conformance suite's job.

use restride_ir::symbolic::{Bits, Context, Element, Place, Requirement, SendPlan};
use restride_ir::*;

/// Converts pairs of f32 to f16 through local memory, with a length given at launch.
fn sample() -> VerifiedKernel {
    let mut cx = Context::new(Builder::new("sample", 32, 1000));
    let [src, dst] = [false, true]
        .map(|writable| Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable })));
    let local = Place::Local(cx.builder.local(128));
    let len = cx.parameter(Requirement { multiple: 1, least: 0, greatest: 64_000 });
    let plan = |cx: &Context, bits, first: symbolic::Expr| {
        let pair = [0, 1].map(|at| {
            Element::at(
                first.clone() + at,
                cx.less(&(&cx.group() * 64 + &(&cx.thread() * 2) + at), &len),
            )
        });
        SendPlan::new(cx, bits, &pair)
    };
    let (own, global) = (&cx.thread() * 2, &cx.group() * 64 + &(&cx.thread() * 2));
    let singles = plan(&cx, 32, global.clone()).load(&mut cx, src);
    let halves = singles.iter().map(|single| {
        let b = &mut cx.builder;
        let bits = single.code(b, 32);
        let value = b.convert(Conversion::Bitcast, Type::F32, bits);
        Bits::Field(
            b.convert(
                Conversion::Encode { format: SmallFloat::F16, saturate: false },
                Type::I32,
                value,
            ),
            0,
        )
    });
    let halves = [halves.collect()];
    plan(&cx, 16, own.clone()).store(&mut cx, local, &halves).unwrap();
    cx.builder.barrier();
    let halves = [plan(&cx, 16, own).load(&mut cx, local)];
    plan(&cx, 16, global).store(&mut cx, dst, &halves).unwrap();
    let mut features = Features::default();
    features.f16_conversions = true;
    compile(cx.builder.finish(), features).unwrap()
}

#[test]
fn ir() {
    insta::assert_snapshot!(sample());
}

#[test]
fn opencl_c() {
    insta::assert_snapshot!(restride_codegen::opencl_c(&sample()).unwrap());
}

#[test]
fn spirv() {
    use rspirv::binary::Disassemble;
    let module = rspirv::dr::load_bytes(restride_codegen::spirv(&sample()).unwrap()).unwrap();
    insta::assert_snapshot!(module.disassemble());
}

#[test]
fn spirv_vulkan() {
    use rspirv::binary::Disassemble;
    let shader = restride_codegen::spirv_vulkan(&sample(), &Default::default()).unwrap();
    insta::assert_snapshot!(rspirv::dr::load_words(shader.words).unwrap().disassemble());
}

#[test]
fn ptx() {
    insta::assert_snapshot!(restride_codegen::ptx(&sample()).unwrap());
}
