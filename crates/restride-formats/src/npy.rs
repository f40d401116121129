//! NumPy's `.npy` files.

use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order};
use restride::DataType::{self, *};
use restride::{DisplayDims, Engine, MemoryDesc, Reorder, Result};

use crate::file::{Bytes, invalid, write_whole};
use crate::tensor::{Tensor, byte_count, carrier};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself reads no longer header.
const MOST_HEADER_BYTES: usize = 10_000;

/// The void types are how NumPy saves those of `ml_dtypes`.
const TYPES: [(&str, DataType); 14] = [
    ("f8", F64),
    ("f4", F32),
    ("f2", F16),
    ("i8", S64),
    ("i4", S32),
    ("i2", S16),
    ("i1", S8),
    ("u8", U64),
    ("u4", U32),
    ("u2", U16),
    ("u1", U8),
    ("b1", Bool),
    ("V2", U16),
    ("V1", U8),
];

/// Bounds what the header parser allocates, recurses into and multiplies.
fn is_modest(bytes: &[u8]) -> bool {
    let (length, start) = match bytes.get(MAGIC.len()..12) {
        Some(&[1, _, low, high, ..]) => (u16::from_le_bytes([low, high]).into(), 10),
        Some(&[_, _, a, b, c, d]) => (u32::from_le_bytes([a, b, c, d]) as usize, 12),
        _ => return false,
    };
    let Some(text) = bytes.get(start..start + length).filter(|_| length <= MOST_HEADER_BYTES)
    else {
        return false;
    };
    let numbers = text
        .split(|byte| !byte.is_ascii_digit())
        .filter_map(|digits| str::from_utf8(digits).ok()?.parse::<f64>().ok());
    text.iter().filter(|byte| b"([{".contains(byte)).count() <= 8
        && numbers.map(|number| number.max(1.0)).product::<f64>() < 1e18
}

pub(crate) fn read(path: &Path, bytes: Bytes) -> Result<Tensor> {
    let resave = "save a plain array with numpy.save";
    if !bytes.starts_with(MAGIC) || !is_modest(&bytes) {
        return Err(invalid(path, "does not start with the header of a plain .npy array", resave));
    }
    let mut data = &bytes[..];
    let header = NpyHeader::from_reader(&mut data).map_err(|error| {
        invalid(
            path,
            format!("has a bad header: {}", error.to_string().lines().next().unwrap_or_default()),
            resave,
        )
    })?;
    let known = match header.dtype() {
        DType::Plain(ty) => TYPES
            .iter()
            .find(|known| ty.to_string()[1..] == *known.0)
            .map(|known| (known.1, ty.endianness())),
        _ => None,
    };
    let (data_type, endianness) = known.ok_or_else(|| {
        invalid(
            path,
            format!("holds {}", header.dtype().descr()),
            "convert it to floats, integers or bools",
        )
    })?;
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    if byte_count(data_type, &shape) != Some(data.len()) {
        let problem = format!(
            "has {} bytes of data, which is not {data_type} {}",
            data.len(),
            DisplayDims(&shape)
        );
        return Err(invalid(
            path,
            problem,
            "the file is cut or has more than one array; save it again",
        ));
    }
    let range = bytes.len() - data.len()..bytes.len();
    let mut tensor = Tensor { bytes, range, data_type, shape: Some(shape.clone()) };
    let replace = |tensor: &mut Tensor, bytes: Vec<u8>| {
        (tensor.range, tensor.bytes) = (0..bytes.len(), Bytes::Owned(bytes))
    };
    if endianness == Endianness::Big {
        let mut swapped = tensor.bytes().to_vec();
        swapped.chunks_mut(data_type.bits() as usize / 8).for_each(<[u8]>::reverse);
        replace(&mut tensor, swapped);
    }
    if header.order() == Order::Fortran {
        let rows = row_major(tensor.bytes(), data_type, &shape)?;
        replace(&mut tensor, rows);
    }
    Ok(tensor)
}

fn row_major(columns: &[u8], data_type: DataType, shape: &[usize]) -> Result<Vec<u8>> {
    let (backwards, axes): (Vec<usize>, Vec<usize>) =
        (0..shape.len()).rev().map(|axis| (shape[axis], axis)).unzip();
    let src = MemoryDesc::row_major(&backwards, data_type)?.permute(&axes)?;
    let (engine, mut rows) = (Engine::cpu(), vec![0u8; columns.len()]);
    let reorder =
        Reorder::builder(&src, &MemoryDesc::row_major(shape, data_type)?).build(&engine)?;
    reorder.bind(columns, &mut rows).run(&engine.stream()?).map(|()| rows)
}

/// Writes the header that NumPy would, since `npyz` writes only typed elements one by one.
pub(crate) fn write(path: &Path, data_type: DataType, shape: &[usize], bytes: &[u8]) -> Result<()> {
    let Some((code, _)) = TYPES.iter().find(|known| known.1 == data_type) else {
        let (data_type, shape) = carrier(data_type, shape);
        return write(path, data_type, &shape, bytes);
    };
    let order = if data_type.bits() == 8 { '|' } else { '<' };
    let sizes = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text = format!(
        "{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}"
    );
    let length = (MAGIC.len() + 5 + text.len()).next_multiple_of(64) - MAGIC.len() - 4;
    let text = format!("{text:width$}\n", width = length - 1);
    write_whole(path, &[MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes(), bytes])
}
