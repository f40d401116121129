//! Transposes part of the program's own Level Zero memory, in its context and between its events.

use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use restride::DataType::F32;
// A real program has bindings of its own. Only raw handles pass between those and restride.
use restride::ze::ffi;
use restride::{Buffer, Engine, MemoryDesc, Reorder, Stream, ze};

fn main() -> Result<()> {
    let check = |status: u32| (status == 0).then_some(()).with_context(|| format!("{status:#x}"));
    let ze::Handles { driver, mut device, .. } = ze::handles(&ze::open(0)?)?;
    let (rows, columns) =
        (MemoryDesc::new(&[2, 3], F32, "ab")?, MemoryDesc::new(&[2, 3], F32, "ba")?);
    let values = [0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let [mut context, mut pool, mut arena, mut written, mut done] = [null_mut(); 5];
    let mut lists = [null_mut(); 2];

    // SAFETY: each object is destroyed after its last use, the two wrapped ranges are apart, and the
    // events order the transfer, the reorder and the host's read.
    let result = unsafe {
        let loader = libloading::Library::new("libze_loader.so.1")?;
        let api = ffi::Functions::find(&loader).map_err(anyhow::Error::msg)?;
        check((api.zeContextCreate)(driver, &Default::default(), &mut context))?;
        let in_order = ffi::ze_command_queue_desc_t {
            flags: ffi::ZE_COMMAND_QUEUE_FLAG_IN_ORDER,
            ..Default::default()
        };
        for list in &mut lists {
            check((api.zeCommandListCreateImmediate)(context, device, &in_order, list))?;
        }
        let two = ffi::ze_event_pool_desc_t {
            flags: ffi::ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: 2,
            ..Default::default()
        };
        check((api.zeEventPoolCreate)(context, &two, 1, &mut device, &mut pool))?;
        for (index, event) in (0..).zip([&mut written, &mut done]) {
            let desc = ffi::ze_event_desc_t {
                index,
                signal: ffi::ZE_EVENT_SCOPE_FLAG_HOST,
                ..Default::default()
            };
            check((api.zeEventCreate)(pool, &desc, event))?;
        }
        check((api.zeMemAllocHost)(context, &Default::default(), 52, 64, &mut arena))?;
        check((api.zeCommandListAppendMemoryCopy)(
            lists[0],
            arena,
            values.as_ptr().cast(),
            28,
            null_mut(),
            0,
            null_mut(),
        ))?;
        check((api.zeCommandListAppendBarrier)(lists[0], written, 0, null_mut()))?;
        {
            let runtime = ze::adopt(driver, device, Some(context))?;
            let (engine, list) =
                (Engine::from_runtime(runtime.clone()), ze::adopt_list(&runtime, lists[1])?);
            let src = Buffer::from_runtime(&engine, ze::wrap(&runtime, arena.byte_add(4), 24)?)?;
            let mut dst =
                Buffer::from_runtime(&engine, ze::wrap(&runtime, arena.byte_add(28), 24)?)?;
            let reorder = Reorder::builder(&rows, &columns).build(&engine)?;
            ze::wait_for(&list, written)?;
            reorder.bind(&src, &mut dst).run(&Stream::from_runtime(&engine, list.clone())?)?;
            ze::signal(&list, done)?;
            check((api.zeEventHostSynchronize)(done, u64::MAX))?;
        }
        let result = arena.byte_add(28).cast::<[f32; 6]>().read();
        check((api.zeMemFree)(context, arena))?;
        lists.into_iter().try_for_each(|list| check((api.zeCommandListDestroy)(list)))?;
        [written, done].into_iter().try_for_each(|event| check((api.zeEventDestroy)(event)))?;
        check((api.zeEventPoolDestroy)(pool))
            .and_then(|()| check((api.zeContextDestroy)(context)))?;
        result
    };
    ensure!(result == [1.0, 4.0, 2.0, 5.0, 3.0, 6.0], "{result:?}");
    println!("{result:?}");
    Ok(())
}
