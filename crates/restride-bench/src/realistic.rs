//! Seeded problems like those of real programs, large enough to time a GPU's memory.

use restride::{DataType, DisplayDims};

use crate::{Driver, Rng};

/// A problem moves from this many bytes up to about twice as many.
const LEAST_BYTES: usize = 256 << 20;
const LETTERS: &[u8] = b"abcdef";

/// A case in benchdnn's syntax.
pub fn realistic_case(seed: u64) -> (Driver, String) {
    let mut rng = Rng::new(seed);
    let (driver, words) = match rng.below(20) {
        0..7 => (Driver::Reorder, reorder(&mut rng)),
        7..11 => (Driver::Concat, concat(&mut rng)),
        11 => (Driver::Concat, narrow_parts(&mut rng)),
        12..14 => (Driver::Reorder, small_matrices(&mut rng)),
        14..17 => (Driver::Reorder, quantize(&mut rng)),
        17 => (Driver::Reorder, post_op(&mut rng)),
        _ => (Driver::Reorder, gather_or_scatter(&mut rng)),
    };
    (driver, format!("--reset {words}_n\"random_{seed}\""))
}

fn size(rng: &mut Rng) -> usize {
    match rng.below(10) {
        0..2 => rng.pick(&[2, 3, 3, 4, 5, 7]),
        2..4 => rng.pick(&[13, 17, 31, 49, 85, 127, 197, 257, 577, 1021]),
        4..7 => rng.pick(&[12, 14, 24, 28, 56, 80, 96, 112, 224, 320, 768]),
        _ => 8 << rng.below(7),
    }
}

/// Dims of at least this many elements, and under twice as many.
fn dims(rng: &mut Rng, rank: usize, elements: usize) -> Vec<usize> {
    loop {
        let mut dims: Vec<usize> = (0..rank).map(|_| size(rng)).collect();
        if rank == 2 && !rng.one_in(4) {
            dims[1] = rng.pick(&[1000, 2048, 3072, 4096, 4099, 5120, 11008, 14336, 30522, 50257]);
        }
        let others: usize = dims[1..].iter().product();
        if others <= elements {
            dims[0] = elements.div_ceil(others).next_multiple_of(rng.pick(&[1, 1, 2]));
            if dims[0] > 64 {
                dims[0] = dims[0].next_multiple_of(rng.pick(&[1, 32]));
            }
            return dims;
        }
    }
}

fn types(rng: &mut Rng) -> [DataType; 2] {
    use DataType::*;
    match rng.below(10) {
        0..5 => [rng.pick(&[F32, F32, F16, Bf16, Bf16, S8, U8, F8E4m3, U4, S64]); 2],
        5..7 => {
            rng.pick(&[[F32, Bf16], [F32, F16], [Bf16, F32], [F16, Bf16], [U8, F32], [F64, F32]])
        }
        7..9 => [rng.pick(&[F32, Bf16, F16]), rng.pick(&[S8, U8, F8E4m3, S4])],
        _ => [rng.pick(&[S8, F8E4m3, U4]), rng.pick(&[F32, Bf16, F16])],
    }
}

fn elements([src, dst]: [DataType; 2]) -> usize {
    LEAST_BYTES * 8 / (src.bits() + dst.bits()) as usize
}

/// Row-major, channels last, any other order, or blocked.
fn tag(rng: &mut Rng, dims: &[usize]) -> String {
    let mut order: Vec<usize> = (0..dims.len()).collect();
    let mut blocks = Vec::new();
    match rng.below(8) {
        0..2 => {}
        2 => order[1..].rotate_left(1),
        3..6 => (1..order.len()).for_each(|at| order.swap(at, rng.below(at + 1))),
        _ => {
            let choices: [&[(usize, usize)]; 5] = [
                &[(1, 8)],
                &[(1, 16)],
                &[(1, 32)],
                &[(0, 16), (1, 16)],
                &[(1, 8), (0, 16), (1, 2)],
            ];
            blocks.extend(rng.pick(&choices).iter().filter(|&&(dim, size)| dims[dim] >= 4 * size));
        }
    }
    let letter = |dim: usize| char::from(LETTERS[dim]);
    let is_blocked = |dim| blocks.iter().any(|block: &(usize, usize)| block.0 == dim);
    let outer = order
        .iter()
        .map(|&dim| if is_blocked(dim) { letter(dim).to_ascii_uppercase() } else { letter(dim) });
    outer.collect::<String>()
        + &blocks.iter().map(|&(dim, size)| format!("{size}{}", letter(dim))).collect::<String>()
}

/// One problem in six has a tensor that starts off a 16-byte boundary.
fn offsets(rng: &mut Rng, types: [DataType; 2]) -> String {
    let mut offsets = [0; 2];
    let side = rng.below(2);
    offsets[side] = rng.pick(&[1, 3, 5]) * if types[side].bits() == 4 { 2 } else { 1 };
    if rng.one_in(6) { format!("--offsets={}:{} ", offsets[0], offsets[1]) } else { String::new() }
}

fn reorder(rng: &mut Rng) -> String {
    let (types @ [src, dst], rank) = (types(rng), 2 + rng.below(5));
    let mut dims = dims(rng, rank, elements(types));
    if types.iter().any(|ty| ty.bits() == 4) {
        // Packed formats keep each row to whole bytes.
        dims.iter_mut().for_each(|size| *size = size.next_multiple_of(2));
    }
    let tags = (0..)
        .map(|_| [(); 2].map(|()| tag(rng, &dims)))
        .find(|tags| tags[0] != tags[1] || src != dst);
    let [stag, dtag] = tags.unwrap_or_default();
    let mut scales = String::new();
    if src != dst && src.bits().min(dst.bits()) <= 8 {
        let grouped = dims[rank - 1].is_multiple_of(32) && rng.one_in(2);
        let policy = if grouped {
            "per_tensor:f16:1x32"
        } else {
            rng.pick(&["common:0.5", "per_dim_0", "per_dim_1"])
        };
        scales = format!("--attr-scales={}:{policy} ", if src.bits() <= 8 { "src" } else { "dst" });
    }
    let offsets = offsets(rng, types);
    format!(
        "--sdt={src} --ddt={dst} --stag={stag} --dtag={dtag} {scales}{offsets}{}",
        DisplayDims(&dims)
    )
}

fn concat(rng: &mut Rng) -> String {
    let types = (0..).map(|_| types(rng)).find(|types| types.iter().all(|ty| ty.bits() > 4));
    let (types @ [src, dst], rank) = (types.unwrap_or([DataType::F32; 2]), 2 + rng.below(4));
    let (count, axis, ragged) =
        (rng.pick(&[2, 2, 2, 3, 3, 4, 8, 26, 64, 200]), 1 + rng.below(rank - 1), rng.one_in(2));
    let first = size(rng);
    let widths: Vec<usize> = (0..count).map(|_| if ragged { size(rng) } else { first }).collect();
    let total: usize = widths.iter().sum();
    let mut dims = dims(rng, rank, elements(types).div_ceil(total));
    dims[0] *= std::mem::replace(&mut dims[axis], total);
    let stag = tag(rng, &dims);
    let dtag = if rng.one_in(4) { tag(rng, &dims) } else { stag.clone() };
    let shapes = widths.into_iter().map(|width| {
        dims[axis] = width;
        DisplayDims(&dims).to_string()
    });
    let (shapes, offsets) = (shapes.collect::<Vec<_>>().join(":"), offsets(rng, types));
    format!("--axis={axis} --sdt={src} --ddt={dst} --stag={stag} --dtag={dtag} {offsets}{shapes}")
}

/// Columns of a table, each a few elements wide.
fn narrow_parts(rng: &mut Rng) -> String {
    use DataType::*;
    let (ty, count) = (rng.pick(&[U8, U8, F16, F32, S64]), rng.pick(&[3, 5, 12, 26, 60, 200]));
    let widest = rng.pick(&[4, 12, 30]);
    let widths: Vec<usize> = (0..count).map(|_| 1 + rng.below(widest)).collect();
    let rows = elements([ty; 2]).div_ceil(widths.iter().sum());
    let shapes: Vec<String> = widths.iter().map(|width| format!("{rows}x{width}")).collect();
    format!("--axis=1 --sdt={ty} --ddt={ty} {}", shapes.join(":"))
}

/// Many matrices of any sizes that are each transposed, such as images or clips of sound with their channels.
fn small_matrices(rng: &mut Rng) -> String {
    use DataType::*;
    let types @ [src, dst] =
        rng.pick(&[[U8; 2], [U8; 2], [S4; 2], [F16; 2], [U8, F16], [S16, F32]]);
    let [few, many] =
        [rng.pick(&[4, 16, 120]), rng.pick(&[16, 200, 5000])].map(|most| 2 + rng.below(most));
    let count = elements(types).div_ceil(few * many).next_multiple_of(2);
    let dims = rng.pick(&[[count, few, many], [count, many, few]]);
    format!("--sdt={src} --ddt={dst} --dtag=acb {}", DisplayDims(&dims))
}

/// A matrix with the width of a model's layer.
fn matrix(rng: &mut Rng, types: [DataType; 2]) -> [usize; 2] {
    let columns = rng.pick(&[768, 2048, 2880, 4096, 5120, 7168, 11008, 14336]);
    [elements(types).div_ceil(columns).next_multiple_of(rng.pick(&[2, 32, 128])), columns]
}

fn quantize(rng: &mut Rng) -> String {
    use DataType::*;
    let (dst, scales) = rng.pick(&[
        (S8, "per_dim_0"),
        (S8, "per_dim_1"),
        (F8E4m3, "per_dim_0"),
        (F8E4m3, "per_dim_1"),
        (F8E4m3, "per_tensor:f32:1x64"),
        (F8E4m3, "per_tensor:e8m0:1x32"),
        (F4E2m1, "per_tensor:e8m0:1x32"),
        (F4E2m1, "per_tensor:f8_e4m3:1x16"),
        (S4, "per_tensor:bf16:1x64"),
    ]);
    let (src, dtag) = (rng.pick(&[Bf16, Bf16, F16, F32]), rng.pick(&["ab", "ab", "ba"]));
    let dims = matrix(rng, [src, dst]);
    format!(
        "--sdt={src} --ddt={dst} --dtag={dtag} --attr-scales=dst:{scales} --quantize=scales {}",
        DisplayDims(&dims)
    )
}

fn post_op(rng: &mut Rng) -> String {
    let functions = ["relu", "gelu_erf", "gelu_tanh", "swish:1", "tanh", "logistic", "exp", "mish"];
    let (ty, function) =
        (rng.pick(&[DataType::Bf16, DataType::F16, DataType::F32]), rng.pick(&functions));
    let (dims, dtag) = (matrix(rng, [ty; 2]), rng.pick(&["ab", "ba"]));
    format!("--sdt={ty} --ddt={ty} --dtag={dtag} --attr-post-ops={function} {}", DisplayDims(&dims))
}

/// Rows of at least 256 bytes, from or to a table that has twice as many.
fn gather_or_scatter(rng: &mut Rng) -> String {
    use DataType::*;
    let types @ [src, dst] = rng.pick(&[[Bf16; 2], [F32; 2], [U8; 2], [F32, Bf16], [F16, F32]]);
    let columns = rng.pick(&[256, 300, 576, 768, 1025, 4096, 7168]);
    let (rows, side) = (elements(types).div_ceil(columns), rng.pick(&["src", "dst"]));
    format!("--sdt={src} --ddt={dst} --{side}-index=s64:{} {rows}x{columns}", 2 * rows)
}
