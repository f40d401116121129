//! How many launches a batch takes, and how its arguments reach its items.

use restride::DataType::{Bf16, E8m0, F8E4m3, F32};
use restride::{Batch, Engine, ErrorKind, Quantize, Reorder, Result, Scale};
use restride_bench::{Driver, Mode, Rng, Runner, Status};
use restride_tests::{engines, has_driver, share};

use crate::{case, desc};

#[test]
fn tensors_of_any_sizes_go_in_one_launch_for_each_kind() -> Result<()> {
    let mut rng = Rng::new(1);
    let shapes =
        Vec::from_iter((0..100).map(|_| format!("{}x{}", 1 + rng.below(40), 1 + rng.below(70))));
    for engine in engines() {
        for options in share(&engine, ["--ddt=bf16", "--ddt=f32 --dtag=ba"]) {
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
