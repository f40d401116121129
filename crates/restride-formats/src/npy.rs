//! NumPy's `.npy` files.

use std::path::Path;
use std::sync::Arc;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::CstRootNode;
use restride::DataType::{self, *};
use restride::{DisplayDims, Engine, MemoryDesc, Reorder, Result};
use serde_json::Value;

use crate::bytes::{Bytes, BytesMut};
use crate::file::{failed, invalid};
use crate::inspection::TensorSummary;
use crate::tensor::{Tensor, byte_count, carrier};

const MAGIC: &[u8] = b"\x93NUMPY";
/// As many as NumPy takes.
pub(crate) const MOST_AXES: usize = 64;
/// NumPy itself reads no longer header.
const MOST_HEADER_BYTES: usize = 10_000;

const TYPES: [(&str, DataType); 12] = [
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
];
/// How NumPy saves the types of `ml_dtypes`, by their bits. It gives a 4-bit element a byte.
const NAMELESS: [(&str, u32); 2] = [("V2", 16), ("V1", 8)];

/// What ml_dtypes calls float8_e5m2. NumPy itself cannot read it.
const E5M2_CODE: &str = "f1";

/// Whether NumPy has no such type, so that a file has it as unsigned integers or as nameless bytes.
pub(crate) fn lacks(data_type: DataType) -> bool {
    !TYPES.iter().any(|known| known.1 == data_type)
}

/// The header's text and where the data starts, unless the parser would allocate, recurse or multiply
/// too much.
fn modest_header(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let (length, start) = match *bytes.strip_prefix(MAGIC)?.get(..6)? {
        [1, _, low, high, ..] => (u16::from_le_bytes([low, high]).into(), 10),
        [_, _, a, b, c, d] => (u32::from_le_bytes([a, b, c, d]) as usize, 12),
        _ => return None,
    };
    let text = bytes[start..].get(..length).filter(|_| length <= MOST_HEADER_BYTES)?;
    let numbers = text
        .split(|byte| !byte.is_ascii_digit())
        .filter_map(|digits| str::from_utf8(digits).ok()?.parse::<f64>().ok());
    let is_modest = text.iter().filter(|byte| b"([{".contains(byte)).count() <= 8
        && numbers.map(|number| number.max(1.0)).product::<f64>() < 1e18;
    is_modest.then_some((text, start + length))
}

/// What a header says.
struct Header {
    /// A type as in `<f4`, or a list of fields.
    descr: Value,
    is_fortran: bool,
    shape: Vec<usize>,
}

impl Header {
    /// The text is a dictionary in Python's spelling. With its tuples as lists and its booleans in
    /// lower case, that is JSON with single quotes and trailing commas.
    fn parse(text: &[u8]) -> Result<Self, String> {
        let mut json = String::from_utf8_lossy(text).into_owned();
        for (python, plain) in [("(", "["), (")", "]"), ("True", "true"), ("False", "false")] {
            json = json.replace(python, plain);
        }
        // Python 2 wrote a size as `3L`.
        for digit in '0'..='9' {
            json = json.replace(&format!("{digit}L"), &digit.to_string());
        }
        let root = CstRootNode::parse(&json, &ParseOptions::default());
        let mut fields =
            root.map_err(|error| error.to_string())?.to_serde_value().unwrap_or_default();
        let shape = serde_json::from_value(fields["shape"].clone());
        Ok(Self {
            shape: shape.map_err(|_| "its shape is no tuple of sizes")?,
            is_fortran: fields["fortran_order"].as_bool().ok_or("it has no fortran_order")?,
            descr: fields.get_mut("descr").ok_or("it has no descr")?.take(),
        })
    }
}

/// The header, and where the data starts.
fn header_of(path: &Path, bytes: &[u8]) -> Result<(Header, usize)> {
    let resave = "save a plain array with numpy.save";
    let Some((text, start)) = modest_header(bytes) else {
        return Err(invalid(path, "does not start with the header of a plain .npy array", resave));
    };
    let header = Header::parse(text)
        .map_err(|reason| invalid(path, format!("has a bad header: {reason}"), resave))?;
    Ok((header, start))
}

/// What the header says of the array. A type that restride lacks has NumPy's name for it.
pub(crate) fn summary(path: &Path, bytes: &[u8]) -> Result<TensorSummary> {
    let (Header { descr, shape, .. }, start) = header_of(path, bytes)?;
    let known = descr.as_str().and_then(|descr| element(path, descr, None).ok());
    Ok(TensorSummary {
        name: path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        type_name: known.map_or(descr.to_string(), |own| own.to_string()),
        shape,
        bytes: (bytes.len() - start) as u64,
    })
}

/// `stated` is the type of elements that the file does not name.
pub(crate) fn read(path: &Path, bytes: Arc<Bytes>, stated: Option<DataType>) -> Result<Tensor> {
    let (Header { descr, is_fortran, shape }, start) = header_of(path, &bytes)?;
    let Some(descr) = descr.as_str() else {
        return Err(invalid(path, format!("holds records ({descr})"), "save one field at a time"));
    };
    let (data_type, is_big_endian) = (element(path, descr, stated)?, descr.starts_with('>'));
    let range = start..bytes.len();
    if byte_count(data_type, &shape) != Some(range.len()) {
        let (held, dims) = (range.len(), DisplayDims(&shape));
        let problem = format!("has {held} bytes of data, which is not {data_type} {dims}");
        let fix = "the file is cut or has more than one array; save it again";
        return Err(invalid(path, problem, fix));
    }
    if !is_big_endian && !is_fortran {
        return Ok(Tensor::new(bytes, range, data_type, shape));
    }
    let mut copy = BytesMut::scratch(range.len())
        .map_err(|error| failed(path, "rearranged in a temporary file", &error))?;
    if is_fortran {
        to_row_major(&bytes[range.clone()], (data_type, &shape), &mut copy)?;
    } else {
        copy.copy_from_slice(&bytes[range.clone()]);
    }
    if is_big_endian {
        copy.chunks_mut(data_type.bits() as usize / 8).for_each(<[u8]>::reverse);
    }
    Ok(Tensor::new(Arc::new(Bytes::Copied(copy)), 0..range.len(), data_type, shape))
}

fn element(path: &Path, descr: &str, stated: Option<DataType>) -> Result<DataType> {
    let refuse =
        |what: &str, fix: &str| Err(invalid(path, format!("holds {what} ({descr:?})"), fix));
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    if let Some(known) = TYPES.iter().find(|known| known.0 == code) {
        return Ok(known.1);
    }
    if code == E5M2_CODE
        && let Some(other) = stated.filter(|&stated| stated != F8E5m2)
    {
        return Err(invalid(
            path,
            format!("holds {F8E5m2}, not {other}"),
            format!("state {F8E5m2}"),
        ));
    }
    let nameless = if code == E5M2_CODE { "V1" } else { code };
    match (NAMELESS.iter().find(|known| known.0 == nameless), stated) {
        (Some(known), Some(stated)) if stated.bits() == known.1 && lacks(stated) => Ok(stated),
        (Some((_, bits)), _) => refuse(
            &format!("elements of {bits} bits whose type it does not name"),
            "state which type of ml_dtypes it is (--sdt), and cast 4-bit arrays to int8 before saving",
        ),
        _ if code.starts_with('c') => {
            refuse("complex numbers", "save them as pairs of floats, with a.view(a.real.dtype)")
        }
        _ if code.starts_with('f') => {
            refuse("long doubles, whose format depends on the machine", "save them as float64")
        }
        _ => refuse("no numbers", "convert it to floats, integers or bools"),
    }
}

fn to_row_major(columns: &[u8], (ty, shape): (DataType, &[usize]), rows: &mut [u8]) -> Result<()> {
    let (backwards, axes): (Vec<usize>, Vec<usize>) =
        (0..shape.len()).rev().map(|axis| (shape[axis], axis)).unzip();
    let (src, engine) = (MemoryDesc::row_major(&backwards, ty)?.permute(&axes)?, Engine::cpu());
    let reorder = Reorder::builder(&src, &MemoryDesc::row_major(shape, ty)?).build(&engine)?;
    reorder.bind(columns, rows).run_and_wait()
}

/// A header of version 1, padded to 64 bytes.
pub(crate) fn header(data_type: DataType, shape: &[usize]) -> Vec<u8> {
    let Some((code, _)) = TYPES.iter().find(|known| known.1 == data_type) else {
        let (data_type, shape) = carrier(data_type, shape);
        return header(data_type, &shape);
    };
    let order = if data_type.bits() == 8 { '|' } else { '<' };
    let sizes = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text = format!(
        "{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}"
    );
    let length = (MAGIC.len() + 5 + text.len()).next_multiple_of(64) - MAGIC.len() - 4;
    let text = format!("{text:width$}\n", width = length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}
