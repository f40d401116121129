//! Lays out a new GGUF file.

use ::bytes::BufMut;

use super::value::put_text;
use super::{DEFAULT_ALIGNMENT, Keys, MAGIC, Record};

const VERSION: u32 = 3;

pub(crate) struct Layout {
    pub(crate) header: Vec<u8>,
    /// Where each tensor starts in the file.
    pub(crate) starts: Vec<usize>,
    /// The file's size. Zeros fill all gaps, and follow the last tensor.
    pub(crate) len: usize,
}

pub(crate) fn layout(keys: &Keys, records: &[&Record]) -> Layout {
    let mut header = MAGIC.to_vec();
    header.put_u32_le(VERSION);
    header.put_u64_le(records.len() as u64);
    header.put_u64_le(keys.len() as u64);
    for (key, value) in keys {
        put_text(&mut header, key);
        value.write(&mut header);
    }
    let (mut offsets, mut end) = (Vec::new(), 0);
    for record in records {
        put_text(&mut header, &record.name);
        header.put_u32_le(record.shape.len() as u32);
        record.shape.iter().rev().for_each(|&size| header.put_u64_le(size as u64));
        header.put_u32_le(record.ty.id);
        header.put_u64_le(end as u64);
        offsets.push(end);
        end += record.size_in_bytes().next_multiple_of(DEFAULT_ALIGNMENT);
    }
    let data = header.len().next_multiple_of(DEFAULT_ALIGNMENT);
    Layout { header, starts: offsets.iter().map(|offset| data + offset).collect(), len: data + end }
}
