//! Each kind of message, from the bridge to every engine that runs the IR.

use restride::DataType::{F32, U16, U32};
use restride::Result;
use restride_ir::symbolic::{
    Bits, Context, Element, Expr, Mask, Place, Plane, Rectangle, SendPlan,
};
use restride_ir::{Builder, Features, Param, SendOp, Type, compile};
use restride_tests::{engines, numbers};
use restride_xpu::{Arg, Engine};

fn runtimes() -> Vec<Engine> {
    engines().iter().filter_map(|engine| engine.runtime().cloned()).collect()
}

/// Runs 3 work-groups of 32 threads from `input` to as many zeros, and gives those.
fn run(
    engine: &Engine,
    features: Features,
    sub_groups: Option<u32>,
    input: &[u8],
    body: impl FnOnce(&mut Context, [Place; 2]),
) -> Result<Vec<u8>> {
    let mut cx = Context::new(Builder::new("messages", 32, 3).with_sub_groups(sub_groups));
    let places = [false, true]
        .map(|writable| Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable })));
    body(&mut cx, places);
    let kernel = engine.kernel(&compile(cx.builder.finish(), features).unwrap())?;
    let (stream, output, mut bytes) =
        (engine.stream()?, engine.alloc(input.len() as u64)?, input.to_vec());
    // SAFETY: these kernels also run in the interpreter, which would report a fault.
    stream.launch(&unsafe {
        kernel.bind(
            3,
            vec![Arg::Buffers(vec![engine.upload(input)?]), Arg::Buffers(vec![output.clone()])],
        )
    }?)?;
    stream.read(&output, 0, &mut bytes).map(|()| bytes)
}

fn plan(cx: &Context, bits: u32, offsets: impl IntoIterator<Item = Expr>) -> SendPlan {
    SendPlan::new(
        cx,
        bits,
        &offsets.into_iter().map(|offset| Element::at(offset, Mask::always())).collect::<Vec<_>>(),
    )
}

#[test]
fn a_loop_loads_and_carries_its_values_on_every_engine() -> Result<()> {
    // Two values change places in each iteration, and one of them grows by a word of the input.
    let alternate = |cx: &mut Context, [input, output]: [Place; 2]| {
        let (own, zero) = (&cx.group() * 32 + &cx.thread(), cx.builder.int(Type::I32, 0));
        let sums = cx.repeat(3, &[zero, zero], |cx, iteration, sums| {
            let word = plan(cx, 32, [&iteration * 32 + &cx.thread()]).load(cx, input)[0];
            let word = word.code(&mut cx.builder, 32);
            vec![sums[1], cx.builder.binary(restride_ir::BinaryOp::Add, sums[0], word)]
        });
        plan(cx, 32, [own]).store(cx, output, &[vec![Bits::Field(sums[1], 0)]]).unwrap();
    };
    for engine in runtimes() {
        let output = run(&engine, engine.info().features, None, &numbers(U32, 0..96), alternate)?;
        assert_eq!(output, numbers(U32, (0..96).map(|at| at % 32 * 2 + 64)), "{engine:?}");
    }
    Ok(())
}

#[test]
fn atomics_add_up_in_local_and_global_memory() -> Result<()> {
    let add = |cx: &mut Context, [input, output]: [Place; 2], float: bool| {
        let (local, own) = (Place::Local(cx.builder.local(128)), plan(cx, 32, [cx.thread()]));
        let typed = |cx: &mut Context, bits: Bits| {
            let code = bits.code(&mut cx.builder, 32);
            if float {
                cx.builder.convert(restride_ir::Conversion::Bitcast, Type::F32, code)
            } else {
                code
            }
        };
        own.prefetch(cx, input);
        own.store(cx, local, &[vec![Bits::Zero]]).unwrap();
        own.prefetch(cx, local);
        cx.builder.barrier();
        let (value, bin) = (own.load(cx, input)[0], cx.div_mod(&cx.thread(), 2).1);
        let value = typed(cx, value);
        plan(cx, 32, [bin]).add(cx, local, &[value]);
        cx.builder.barrier();
        let sum = own.load(cx, local)[0];
        let sum = typed(cx, sum);
        own.add(cx, output, &[sum]);
    };
    for (engine, ty) in runtimes().iter().flat_map(|engine| [U32, F32].map(|ty| (engine, ty))) {
        for features in [engine.info().features, Features::default()] {
            let output = run(engine, features, None, &numbers(ty, 0..32), |cx, places| {
                add(cx, places, ty == F32)
            })?;
            assert_eq!(
                output,
                numbers(ty, [3 * 240, 3 * 256].into_iter().chain([0; 30])),
                "{engine:?} {ty}"
            );
        }
    }
    Ok(())
}

#[test]
fn blocks_give_neighbouring_threads_neighbouring_elements() -> Result<()> {
    for engine in runtimes().iter().filter(|engine| engine.info().features.blocks) {
        for (bits, count, features) in [
            (8, 8, engine.info().features),
            (16, 2, engine.info().features),
            (32, 4, engine.info().features),
            (16, 4, Features::default()),
        ] {
            let (size, total) = (bits as usize / 8, 96 * count as usize);
            let input: Vec<u8> = (0..total * size).map(|at| (at % 251) as u8).collect();
            let output = run(engine, features, Some(16), &input, |cx, [input, output]| {
                let thread = &cx.group() * 32 + &cx.thread();
                let (sub_group, lane) = cx.div_mod(&thread, 16);
                let elements = plan(
                    cx,
                    bits,
                    (0..count).map(|at| &sub_group * (16 * count) + &lane + 16 * at),
                )
                .load(cx, input);
                plan(cx, bits, (0..count).map(|at| &thread * count + at))
                    .store(cx, output, &[elements])
                    .unwrap();
            })?;
            let count = count as usize;
            let source =
                |at: usize| at / (16 * count) * 16 * count + at % count * 16 + at / count % 16;
            assert_eq!(
                output,
                (0..total)
                    .flat_map(|at| input[source(at) * size..][..size].to_vec())
                    .collect::<Vec<_>>(),
                "{engine:?} {bits}"
            );
        }
    }
    Ok(())
}

#[test]
fn rectangles_are_clipped_to_their_surface() -> Result<()> {
    for engine in runtimes().iter().filter(|engine| engine.info().features.surfaces) {
        // Rows of 48 halves hold 40. The rectangles cover 48 columns and 8 of the 9 rows, from row 1.
        let output = run(
            engine,
            engine.info().features,
            Some(16),
            &numbers(U16, 0..48 * 9),
            |cx, [input, output]| {
                let plane = |height: i64| Plane {
                    base: 0.into(),
                    width: 80.into(),
                    height: height.into(),
                    pitch: 96.into(),
                };
                let corner = [&cx.group() * 16, &cx.div_mod(&cx.thread(), 16).0 * 4 + 1];
                let rectangle = Rectangle::new(corner, 2, 4.into());
                let rows = plane(7).send(cx, SendOp::Load, input, &rectangle, &[]).unwrap();
                let rows: Vec<_> = rows
                    .into_iter()
                    .map(|row| cx.builder.binary_imm(restride_ir::BinaryOp::Add, row, 1))
                    .collect();
                plane(8).send(cx, SendOp::Store, output, &rectangle, &rows).unwrap();
            },
        )?;
        let expected = (0..48 * 9).map(|at| match (at / 48, at % 48) {
            (1..7, ..40) => at + 1,
            (7, ..40) => 1,
            _ => 0,
        });
        assert_eq!(output, numbers(U16, expected), "{engine:?}");
    }
    Ok(())
}
