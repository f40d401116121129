//! `reorder`, `concat`, `split`, `bench` and `explain`.

use restride::DataType::{self, S8, U8};

use crate::folder::{Array, Folder};

/// Has `image.npy`: the bytes 0 to 11 as 1x2x2x3.
fn with_image() -> Folder {
    let folder = Folder::new();
    folder.put("image.npy", U8, &[1, 2, 2, 3], &Vec::from_iter(0..12));
    folder
}

const PLANAR: [u8; 12] = [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11];

#[test]
fn a_file_has_its_physical_shape() {
    let folder = with_image();
    for engine in ["cpu", "interp:pvc"] {
        folder.run(&format!(
            "reorder image.npy planar.npy --stag nhwc --dtag=nchw --engine {engine}"
        ));
        assert_eq!(folder.get("planar.npy"), Array::new(U8, &[1, 3, 2, 2], &PLANAR));
    }
    folder.run("reorder planar.npy blocked.safetensors:x --dtag=nChw4c");
    assert_eq!(
        folder.get("blocked.safetensors:x"),
        Array::new(U8, &[1, 1, 2, 2, 4], &[0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0])
    );
    folder.run("reorder blocked.safetensors raw.bin --stag=nChw4c --dims=1x3x2x2 --dtag=nchw");
    folder.run("reorder raw.bin blocked.safetensors:y --dims=1x3x2x2 --sdt=u8 --dtag=nhwc");
    assert_eq!(folder.get("blocked.safetensors:y"), folder.get("image.npy"));
    assert_eq!(folder.get("blocked.safetensors:x").shape, [1, 1, 2, 2, 4]);
}

#[test]
fn types_that_numpy_lacks_travel_as_unsigned_integers() {
    let folder = with_image();
    folder.run("reorder image.npy half.npy --ddt=bf16");
    assert_eq!(folder.get("half.npy").data_type, DataType::U16);
    folder.run("reorder half.npy packed.npy --sdt=bf16 --ddt=u4 --stag=nhwc --dtag=nchw");
    assert_eq!(
        folder.get("packed.npy"),
        Array::new(U8, &[1, 3, 2, 1], &[0x30, 0x96, 0x41, 0xa7, 0x52, 0xb8])
    );
    folder.run("reorder packed.npy odd.npy --sdt=u4 --dtag=nhwc");
    folder.run("reorder odd.npy back.npy --sdt=u4 --stag=nhwc --dims=1x3x2x2 --ddt=u8");
    assert_eq!(folder.get("back.npy"), folder.get("image.npy"));
}

#[test]
fn fortran_order_and_big_endian_arrays_keep_their_values() {
    let folder = with_image();
    let header = format!("{:117}\n", "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }");
    folder.write(
        "odd.npy",
        [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]]
            .concat(),
    );
    folder.run("reorder odd.npy plain.npy --ddt=u8");
    assert_eq!(folder.get("plain.npy"), Array::new(U8, &[2, 3], &[1, 2, 3, 4, 5, 6]));
}

#[test]
fn an_index_gathers_along_an_axis() {
    let folder = with_image();
    let put = |name, indices: &[i64]| {
        let bytes = Vec::from_iter(indices.iter().flat_map(|index| index.to_le_bytes()));
        folder.put(name, DataType::S64, &[indices.len()], &bytes);
    };
    put("picks.npy", &[2, -1]);
    put("none.npy", &[]);
    folder.put_floats("floats.npy", &[1], &[0.0]);
    for engine in ["cpu", "interp"] {
        folder.run(&format!(
            "reorder image.npy out.npy --src-index=picks.npy --axis -1 --engine={engine}"
        ));
        assert_eq!(
            folder.get("out.npy"),
            Array::new(U8, &[1, 2, 2, 2], &[2, 0, 5, 0, 8, 0, 11, 0])
        );
        let too_large =
            format!("reorder image.npy out.npy --src-index=picks.npy --engine={engine}");
        folder.refuses(&too_large, &["src index: is 2 at 0, but src has 1 slices"]);
    }
    folder.run("reorder image.npy empty.npy --src-index=none.npy");
    assert_eq!(folder.get("empty.npy").shape, [0, 2, 2, 3]);
    folder
        .refuses("reorder image.npy out.npy --src-index=floats.npy", &["src index", "f32", "s64"]);
    folder
        .refuses("reorder image.npy out.npy --src-index=picks.npy --axis=4", &["--axis", "4 dims"]);
}

#[test]
fn attributes_read_their_files() {
    let folder = with_image();
    folder.put_floats("x.npy", &[2, 2], &[1.0, -2.0, 3.0, 400.0]);
    folder.put_floats("scales.npy", &[2], &[0.5, 2.0]);
    folder.put_floats("bias.npy", &[2], &[10.0, 20.0]);
    folder.put("old.npy", S8, &[2, 2], &[1, 2, 3, 4]);
    folder.run(
        "reorder x.npy q.npy --ddt=s8 --attr-scales=src:common:2+dst:per_dim_1 --dst-scales=scales.npy --attr-zero-points=dst:common:-1 \
         --attr-post-ops=relu+add:f32:per_dim_0+sum --operand=bias.npy --accumulate=old.npy",
    );
    assert_eq!(folder.get("q.npy"), Array::new(S8, &[2, 2], &[25, 5, 57, 127]));
}

#[test]
fn a_concat_of_mixed_types_keeps_every_value_or_asks_for_a_type() {
    let folder = with_image();
    let as_s32 = |values: &[i32]| Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes()));
    folder.put("small.npy", S8, &[3], &[1, -2i8 as u8, 3]);
    folder.put("large.npy", DataType::S32, &[3], &as_s32(&[300, -70_000, 5]));
    folder.run("concat small.npy large.npy -o both.npy --axis=0");
    let both = as_s32(&[1, -2, 3, 300, -70_000, 5]);
    assert_eq!(folder.get("both.npy"), Array::new(DataType::S32, &[6], &both));

    folder.put("unsigned.npy", DataType::U64, &[1], &9u64.to_le_bytes());
    let line = "concat small.npy unsigned.npy -o both.npy --axis=0";
    let refusal = folder.output(line);
    let message = String::from_utf8_lossy(&refusal.stderr);
    assert_eq!(refusal.status.code(), Some(2));
    assert!(message.contains("s8 and u64") && message.contains("--ddt"), "{message}");
    folder.run(&format!("{line} --ddt=s32"));
    assert_eq!(folder.get("both.npy").bytes, as_s32(&[1, -2, 3, 9]));
}

#[test]
fn split_undoes_concat() {
    let folder = with_image();
    folder.put_floats("alpha.npy", &[1, 1, 2, 2], &[50.0, 51.0, 52.0, 53.0]);
    folder.run("concat image.npy alpha.npy -o rgba.npy --axis -3 --ddt=u8 --stag=nhwc:nchw --attr-scales=msrc1:common:2");
    assert_eq!(
        folder.get("rgba.npy"),
        Array::new(U8, &[1, 2, 2, 4], &[0, 1, 2, 100, 3, 4, 5, 102, 6, 7, 8, 104, 9, 10, 11, 106])
    );
    folder.run("split rgba.npy -o rgb.npy a.npy --axis=1 --sizes=3:1 --stag=nhwc --dtag=:nchw --ddt=:f32 --attr-scales=mdst1:common:2");
    assert_eq!(
        [folder.get("rgb.npy"), folder.get("a.npy")],
        [folder.get("image.npy"), folder.get("alpha.npy")]
    );
}

#[test]
fn bad_calls_say_why_and_leave_the_output_alone() {
    let folder = with_image();
    folder.put_floats("two.npy", &[2], &[1.0, 2.0]);
    folder.put_floats("set.safetensors:weight", &[1], &[1.0]);
    let image = folder.read("image.npy");
    let files: [(&str, &[u8]); 6] = [
        ("out.npy", b"kept"),
        ("raw.bin", b"12345"),
        ("cut.npy", &image[..image.len() - 1]),
        ("text.npy", b"1,2,3"),
        ("bad.safetensors", b"{}"),
        ("loop", b"--batch=loop"),
    ];
    files.iter().for_each(|(name, bytes)| folder.write(name, bytes));
    let calls = [
        ("reorder image.npy out.npy --dims=1x3x2x2", 2, "is 1x2x2x3, but u8 1x3x2x2"),
        ("reorder image.npy out.npy --dtag=nchq", 2, "dst tag: \"nchq\""),
        ("reorder raw.bin out.npy --sdt=f32 --dims=4294967296x4294967296", 2, "over 2^63 bits"),
        (
            "reorder raw.bin out.npy --sdt=u8 --dims=2x3",
            2,
            "holds 5 bytes, but u8 2x3 as ab needs 6",
        ),
        ("reorder raw.bin out.npy", 2, "--dims and --sdt"),
        ("reorder image.npy out.npy --attr-scales=dst:per_dim_3", 2, "add --dst-scales=FILE"),
        (
            "reorder image.npy out.npy --attr-scales=dst:per_dim_3 --dst-scales=two.npy",
            2,
            "holds 8 bytes",
        ),
        (
            "reorder image.npy out.npy --attr-scales=dst:per_dim_1:f16 --dst-scales=two.npy",
            2,
            "holds f32, not f16",
        ),
        ("reorder image.npy out.npy --src-scales=two.npy", 2, "no attribute reads it"),
        ("reorder image.npy out.npy --attr-scales=src:16", 2, "dim 4"),
        ("reorder image.npy out.npy --attr-post-ops=sum", 2, "--accumulate"),
        ("reorder image.npy out.npy --engine=opencl", 1, "install"),
        ("reorder image.npy out.npy --engine=tpu", 2, "\"tpu\""),
        ("reorder missing.npy out.npy", 2, "missing.npy"),
        ("reorder cut.npy out.npy", 2, "has 11 bytes"),
        ("reorder text.npy out.npy", 2, "header"),
        ("reorder bad.safetensors:x out.npy", 2, "no valid safetensors"),
        ("reorder set.safetensors:wieght out.npy", 2, "\"weight\""),
        ("reorder image.npy nowhere/out.npy", 2, "folder"),
        ("concat image.npy two.npy -o out.npy --axis=0", 2, "src 1: is 2"),
        ("concat image.npy image.npy -o out.npy --axis=4", 2, "from -4 to 3"),
        ("split image.npy -o out.npy b.npy --axis=3", 2, "3 is no multiple of 2"),
        ("bench --reorder --sdt=f33 2x3", 2, "\"f33\""),
        ("bench --reorder --axis=1 2x3", 2, "\"--axis\" is unknown"),
        ("bench --reorder --dtga=ba 2x3", 2, "did you mean --dtag?"),
        ("reorder image.npy out.npy --engine=vulcan", 2, "did you mean vulkan?"),
        ("reorder image.npy out.npy --attr-post-ops=gelu", 2, "did you mean gelu_"),
        ("reorder image.npy out.npy --attr-post-ops=rleu", 2, "did you mean relu?"),
        ("reorder image.npy out.npy --attr-scales=dst:per_dim1", 2, "did you mean per_dim_1?"),
        ("reorder image.npy out.npy --impl=tiel", 2, "did you mean tile?"),
        ("reodrer image.npy out.npy", 2, "'reorder'"),
        ("bench --reorder --batch=loop", 2, "includes itself"),
        ("bench --concat --impl=jit 2x3:2x3", 2, "\"jit\""),
        ("bench 2x3", 2, "--reorder"),
    ];
    for (line, status, message) in calls {
        let output = folder.output(line);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && stderr.contains(message),
            "{line}: {} {stderr}",
            output.status
        );
    }
    assert_eq!(folder.read("out.npy"), b"kept");
    assert_eq!(folder.contents("").len(), files.len() + 3);
}

#[test]
fn bench_expands_batch_files_and_reports_json() {
    let folder = with_image();
    folder.write(
        "inner",
        "--ddt=s8, \\\r\n  u8 # a comment\r\n4x8_n\"x:1*3\"\r\n--reset --ddt=s8 --oflag=zp_comp:1 2x2",
    );
    folder.write("outer", "--sdt=f32,bf16 --attr-post-ops=,sum:0.5 --batch=inner\n--reset --strides=-9x1:16x2 --cross-engine=gpu2cpu 3x5");
    let lines = folder.run("bench --reorder --batch outer --json --engine=interp --impl=gather");
    let rows: Vec<serde_json::Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    let statuses: Vec<_> = rows.iter().map(|row| row["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["passed"; 10]);
    assert_eq!(rows[3]["case"], "--impl=gather --sdt=f32 --ddt=u8 --attr-post-ops=sum:0.5 4x8");
    assert_eq!(
        (&rows[3]["name"], &rows[3]["bytes"], &rows[9]["impl"]),
        (&"x:1*3".into(), &192.into(), &"gather".into())
    );

    let timed: serde_json::Value =
        folder.run("bench --concat --mode=P --json 64x3:64x5").parse().unwrap();
    let [time, copy, fraction] =
        ["time_us", "copy_us", "fraction"].map(|key| timed[key].as_f64().unwrap());
    assert!(time > 0.0 && (fraction - copy / time).abs() < 0.01, "{timed}");

    let declined = folder.output("bench --reorder --engine=interp --impl=stream --dtag=ba (64,64)");
    assert_eq!(declined.status.code(), Some(1));
    let rerun = "restride bench --reorder --engine=interp --mode=C --impl=stream --dtag=ba 64x64";
    assert!(String::from_utf8_lossy(&declined.stdout).contains(rerun));
}

#[test]
fn explain_gives_reasons_and_kernels() {
    let folder = with_image();
    let report = folder.run("explain --reorder --engine=interp --dtag=acdb 8x64x32x32");
    assert!(
        report.contains(
            "stream declined: needs src and dst to share runs of 32 bytes, but they share 4"
        ),
        "{report}"
    );
    assert!(
        report.contains("tile runs it") && report.contains("[0..8, 0..64, 0..1024]"),
        "{report}"
    );
    assert_eq!(folder.run("explain --concat --emit=opencl -o k.cl 4x64:4x64"), "");
    assert!(
        std::fs::read_to_string(folder.path("k.cl")).unwrap().contains("void restride_stream(")
    );
    assert_eq!(folder.run("devices --json").parse::<serde_json::Value>().unwrap()["engine"], "cpu");
}

/// The most seconds for work that takes well under one, unless its time grows quadratically.
const MOST_SECONDS: u64 = 20;

#[test]
fn a_concat_reads_the_header_of_one_file_once() {
    const COUNT: usize = 12_000;
    let folder = Folder::new();
    let values = Vec::from_iter((0..COUNT).map(|at| at as f32));
    folder.put_floats("all.npy", &[COUNT], &values);
    let parts = String::from_iter((0..COUNT).map(|at| format!("p.safetensors:{at} ")));
    let start = std::time::Instant::now();
    folder.run(&format!("split all.npy -o {parts} --axis=0"));
    folder.run(&format!("concat {parts} -o back.npy --axis=0"));
    assert!(start.elapsed().as_secs() < MOST_SECONDS, "{:?}", start.elapsed());
    assert_eq!(folder.floats("back.npy"), values);
}

#[test]
#[cfg(target_os = "linux")]
fn a_concat_takes_more_files_than_a_process_may_map() {
    // Each file has a whole page, and its links count as other files.
    const BYTES: usize = 4096;
    let folder = Folder::new();
    let names = Vec::from_iter((0..restride::MAX_PARTS).map(|at| at.to_string()));
    for (at, name) in names.iter().enumerate() {
        match at {
            0..251 => folder.write(name, [at as u8; BYTES]),
            _ => std::fs::hard_link(folder.path(&names[at % 251]), folder.path(name)).unwrap(),
        }
    }
    folder.run(&format!("concat {} -o all.bin --axis=0 --sdt=u8 --dims={BYTES}", names.join(" ")));
    let all = folder.read("all.bin");
    assert_eq!(all.len(), names.len() * BYTES);
    assert!(all.chunks(BYTES).enumerate().all(|(at, part)| part == [(at % 251) as u8; BYTES]));
}
