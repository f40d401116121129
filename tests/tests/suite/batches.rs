//! How many launches a batch takes, and how its arguments reach its items.

use restride::DataType::{self, *};
use restride::{Batch, Binary, Engine, ErrorKind, PostOp, Quantize, Reorder, Result, Scale};
use restride_bench::{Driver, Mode, Rng, Runner, Status};
use restride_tests::{engines, has_driver, heavy_share};

use crate::{case, desc};

#[test]
fn tensors_of_any_sizes_go_in_one_launch_for_each_kind() -> Result<()> {
    let mut rng = Rng::new(1);
    let shapes =
        Vec::from_iter((0..100).map(|_| format!("{}x{}", 1 + rng.below(40), 1 + rng.below(70))));
    for engine in engines() {
        for options in heavy_share(&engine, ["--ddt=bf16", "--ddt=f32 --dtag=ba"]) {
            // A software driver takes long over a kernel that can pick among many buffers.
            let shapes = &shapes[..if has_driver(&engine) { 9 } else { shapes.len() }];
            let case = case(Driver::Reorder, &format!("{options} {}", shapes.join(":")));
            let outcome = Runner::new(&engine)?.run(&case, Mode::Correctness);
            assert_eq!(outcome.status, Status::Passed, "{engine:?} {:?}", outcome.reason);
        }
    }
    let casts = case(Driver::Reorder, &format!("--ddt=bf16 {}", shapes.join(":")));
    let explanation = casts.create(&Engine::open("interp:h100")?)?.explain();
    assert_eq!(explanation.launches().len(), 1, "{explanation}");
    Ok(())
}

#[test]
fn an_argument_goes_to_all_items_unless_one_has_its_own() -> Result<()> {
    let pair = desc(&[2], F32, "a");
    let (plain, scaled) = (Reorder::builder(&pair, &pair), Scale::single());
    let items = [plain.clone().src_scale(scaled.clone()), plain.clone(), plain.src_scale(scaled)];
    for engine in engines() {
        let (batch, mut dsts) =
            (Batch::builder().items(items.clone()).build(&engine)?, [[0f32; 2]; 3]);
        let srcs = [&[1f32, 2.0]; 3];
        batch
            .bind(srcs, &mut dsts)
            .src_scales(&[3f32])
            .item(2)
            .src_scales(&[5f32])
            .run_and_wait()?;
        assert_eq!(dsts, [[3.0, 6.0], [1.0, 2.0], [5.0, 10.0]]);

        let refused = [
            (
                batch.bind(srcs, &mut dsts).item(0).src_scales(&[3f32]).run_and_wait(),
                "item 2 src scale: has no",
            ),
            (
                batch
                    .bind(srcs, &mut dsts)
                    .src_scales(&[3f32])
                    .item(1)
                    .src_scales(&[3f32])
                    .run_and_wait(),
                "item 1 src scale: is bound",
            ),
            (
                batch.bind(srcs, &mut dsts[..2]).src_scales(&[3f32]).run_and_wait(),
                "item 2 dst: has no",
            ),
        ];
        for (outcome, start) in refused {
            assert!(
                outcome.as_ref().is_err_and(|error| error.to_string().starts_with(start)),
                "{outcome:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn no_item_may_write_what_another_reads() -> Result<()> {
    let (pair, engine) = (desc(&[2], F32, "a"), Engine::cpu());
    let batch =
        Batch::builder().items([0, 1].map(|_| Reorder::builder(&pair, &pair))).build(&engine)?;
    let [x, mut y, mut z] = [(); 3].map(|()| engine.alloc(&pair).unwrap());
    let error = batch.bind([&x, &y.clone()], [&mut y, &mut z]).run_and_wait().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Overlap && error.to_string().contains("item 1 src"),
        "{error}"
    );
    Ok(())
}

#[test]
fn items_that_share_a_source_share_their_boxes() -> Result<()> {
    let dims = [4096, 7168];
    let one_way = |tag, groups: [(usize, usize); 2]| {
        let scale = Scale::per_group(&groups).data_type(E8m0);
        Quantize::builder(&desc(&dims, Bf16, "ab"), &desc(&dims, F8E4m3, tag), scale)
    };
    let both = [one_way("ab", [(0, 1), (1, 32)]), one_way("ba", [(0, 32), (1, 1)])];
    let batch =
        Batch::builder().items(both).shared_source().build(&Engine::open("interp:h100")?)?;
    let launches = batch.explain().launches();
    let boxes = Vec::from_iter(launches[0].split(" | ").map(|section| section.split(';').nth(1)));
    assert!(launches.len() == 1 && boxes.len() == 2 && boxes[0] == boxes[1], "{launches:?}");
    Ok(())
}

#[test]
fn a_blob_brings_a_batchs_kernel() -> Result<()> {
    let builder = Batch::builder().items([5, 300].map(|rows| {
        Reorder::builder(&desc(&[rows, 64], F32, "ab"), &desc(&[rows, 64], Bf16, "ba"))
    }));
    let (blob, engine) =
        (builder.clone().build(&Engine::open("interp")?)?.cache_blob()?, Engine::open("interp")?);
    // SAFETY: the blob was made just now.
    let restored = unsafe { builder.build_from_blob(&engine, &blob) }?;
    assert_eq!((restored.explain().launches().len(), engine.compilations()), (1, 0));
    Ok(())
}

#[test]
fn a_launch_on_cuda_holds_8_kinds_and_478_buffers() -> Result<()> {
    let engine = Engine::open("interp:h100")?;
    let launches = |types: &[DataType]| -> Result<usize> {
        let src = desc(&[4, 64], F32, "ab");
        let casts = types.iter().map(|&ty| Reorder::builder(&src, &desc(&[4, 64], ty, "ab")));
        Ok(Batch::builder().items(casts).build(&engine)?.explain().launches().len())
    };
    let kinds = [F16, Bf16, F8E4m3, F8E5m2, S8, U8, S16, U16, S32];
    assert_eq!([launches(&kinds[..8])?, launches(&kinds)?], [1, 2]);
    assert_eq!([launches(&[Bf16; 239])?, launches(&[Bf16; 240])?], [1, 2]);
    Ok(())
}

#[test]
fn a_view_that_is_replaced_leaves_no_descriptor_behind() -> Result<()> {
    let (rows, columns) = (desc(&[2, 2], F32, "ab"), desc(&[2, 2], F32, "ba"));
    let add = Reorder::builder(&rows, &rows).post_op(PostOp::Binary(Binary::Add, rows.clone()));
    let batch = Batch::builder().items([add.clone(), add]).build(&Engine::cpu())?;
    let (zeros, values) = ([0f32; 4], [1f32, 2.0, 3.0, 4.0]);
    let transposed = || restride::Input::from(&values).described(&columns);

    let mut sums = [[0f32; 4]; 2];
    let binding = batch.bind([&zeros; 2], &mut sums).operand(0, transposed());
    binding.item(1).operand(0, &values).run_and_wait()?;
    assert_eq!(sums, [[1.0, 3.0, 2.0, 4.0], values]);

    let binding = batch.bind([&zeros; 2], &mut sums).operand(0, transposed());
    binding.operand(0, &values).run_and_wait()?;
    assert_eq!(sums, [values; 2]);
    Ok(())
}
