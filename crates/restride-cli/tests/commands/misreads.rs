//! Names, shapes and types that could be taken for something else.

use restride::DataType::{F4E2m1, U8, U16, U32};

use crate::folder::{Array, Folder, varied};

#[test]
fn bare_bytes_are_not_written_under_the_name_of_another_format() {
    let folder = Folder::new();
    folder.put_floats("x.npy", &[2], &[1.0, 2.0]);
    folder.write("kept.pt", "a model");
    let names = [
        ("x.npz", ".npz file"),
        ("kept.pt", ".pt file"),
        ("x.csv", ".csv file"),
        ("x.npy.gz", ".gz file"),
        ("m.safetensor:w", "almost as a safetensors file"),
        ("x.nyp", "almost as a .npy file"),
        ("newdir/", "names a folder"),
    ];
    for (name, cause) in names {
        folder.refuses(&format!("reorder x.npy {name}"), &[cause]);
        folder.refuses(&format!("concat x.npy x.npy --axis=0 -o {name}"), &[cause]);
        folder.refuses(&format!("split x.npy --axis=0 -o first.npy {name}"), &[cause]);
    }
}

#[test]
fn a_row_of_scales_is_not_taken_for_a_column() {
    const SCALE_ROWS: &str = "reorder x.npy y.npy --attr-scales=src:per_dim_0 --src-scales=s.npy";
    let folder = Folder::new();
    folder.put_floats("x.npy", &[4, 4], &[1.0; 16]);
    let scales = [1.0, 2.0, 3.0, 4.0];
    folder.put_floats("s.npy", &[1, 4], &scales);
    folder.refuses(SCALE_ROWS, &["--src-scales", "has the shape 1x4", "reads 4x1"]);
    let add_to_rows = "reorder x.npy y.npy --attr-post-ops=add:f32:per_dim_0 --operand=s.npy";
    folder.refuses(add_to_rows, &["--operand", "has the shape 1x4"]);
    for shape in [&[4, 1][..], &[4]] {
        folder.put_floats("s.npy", shape, &scales);
        folder.run(SCALE_ROWS);
        assert_eq!(folder.floats("y.npy"), scales.map(|scale| [scale; 4]).concat());
    }
}

#[test]
fn text_is_refused_by_its_name_and_raw_bytes_are_never_judged() {
    const TEXT: &str = "1.0\n2.0\n3.0\n4.0\n";
    let folder = Folder::new();
    folder.put_floats("x.npy", &[4], &[1.0; 4]);
    let scaled_by =
        |name: &str| format!("reorder x.npy y.npy --attr-scales=src:per_dim_0 --src-scales={name}");
    for name in ["s.txt", "s.csv", "s.json"] {
        folder.write(name, TEXT);
        folder.refuses(&scaled_by(name), &[name, "neither reads nor writes"]);
        folder.refuses(&format!("reorder {name} y.npy --sdt=f32 --dims=4"), &[name]);
    }
    folder.write("s.bin", TEXT);
    folder.run(&scaled_by("s.bin"));
    assert_eq!(folder.get("y.npy").bytes, TEXT.as_bytes());
}

#[test]
fn unsigned_integers_carry_only_the_types_that_their_format_lacks() {
    let folder = Folder::new();
    folder.put_floats("x.npy", &[1], &[1.0]);
    for file in ["u.npy", "u.safetensors:u"] {
        folder.put(file, U16, &[1], &0x3f80u16.to_le_bytes());
        folder.refuses(&format!("reorder {file} y.npy --sdt=float16"), &["holds u16, not f16"]);
        folder.put(file, U32, &[1], &2u32.to_le_bytes());
        let scaled = format!("reorder x.npy y.npy --attr-scales=src:per_dim_0 --src-scales={file}");
        folder.refuses(&scaled, &["holds u32, not f32"]);
        folder.put(file, U8, &[1], &[200]);
        let shifted = "reorder x.npy y.npy --attr-zero-points=src:per_dim_0:s8 --src-zero-points";
        folder.refuses(&format!("{shifted}={file}"), &["holds u8, not s8"]);
    }
    folder.put("u.npy", U16, &[1], &0x3f80u16.to_le_bytes());
    folder.run("reorder u.npy y.npy --sdt=bf16 --ddt=f32");
    assert_eq!(folder.floats("y.npy"), [1.0]);
}

#[test]
fn an_operand_file_means_the_same_for_every_post_op() {
    let folder = Folder::new();
    let weights = varied(&[2, 2, 2]);
    folder.put_floats("x.npy", &[2, 2, 2], &[-1.0; 8]);
    folder.put_floats("w.npy", &[2, 2, 2], &weights);
    for post_op in ["prelu:per_tensor", "mul:f32:per_tensor"] {
        folder.run(&format!("reorder x.npy y.npy --attr-post-ops={post_op} --operand=w.npy"));
        assert_eq!(folder.floats("y.npy"), Vec::from_iter(weights.iter().map(|x| -x)), "{post_op}");
    }
}

#[test]
fn four_bit_rows_of_odd_length_come_back_only_with_their_dims() {
    let folder = Folder::new();
    let values = [0.0, 1.0, 2.0, 3.0, 4.0, 6.0];
    for (shape, dims) in [(&[2, 3][..], "2x3"), (&[5], "5")] {
        folder.put_floats("x.npy", shape, &values[..shape.iter().product()]);
        for (file, ty) in
            [("q.npy", "u4"), ("q.safetensors:q", "s4"), ("q.safetensors:q", "f4_e2m1")]
        {
            folder.run(&format!("reorder x.npy {file} --ddt={ty}"));
            // PyTorch takes safetensors' F4 only in whole pairs along the last axis.
            assert_eq!(folder.get(file).data_type, U8);
            let back = format!("reorder {file} y.npy --sdt={ty} --ddt=f32");
            folder.refuses(&back, &["--dims"]);
            folder.run(&format!("{back} --dims={dims}"));
            assert_eq!(folder.get("y.npy"), folder.get("x.npy"));
        }
    }
    folder.put_floats("x.npy", &[3, 2], &values);
    folder.run("reorder x.npy q.safetensors:q --ddt=f4_e2m1");
    assert_eq!(folder.get("q.safetensors:q"), Array::new(F4E2m1, &[3, 2], &[0x20, 0x54, 0x76]));
}
