//! The value of one of a GGUF file's keys.

use ::bytes::{Buf, BufMut, Bytes};
use restride::Result;
use serde_json::{Value as Json, json};

use super::Cursor;

// The numbers by which a file tells the types of its values.
const U8: u32 = 0;
const I8: u32 = 1;
const U16: u32 = 2;
const I16: u32 = 3;
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
const U64: u32 = 10;
const I64: u32 = 11;
const F64: u32 = 12;

/// A longer array, such as a vocabulary, is shown by its length alone.
const MOST_SHOWN_ITEMS: u64 = 128;

/// It has the bytes that a file has, so it is written again unchanged.
#[derive(Clone)]
pub(crate) struct Value {
    kind: u32,
    bytes: Bytes,
}

/// A type that values and the items of arrays can have.
pub(crate) trait Item {
    const KIND: u32;

    fn put(&self, bytes: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($ty:ty => $kind:ident),*) => {$(
        impl Item for $ty {
            const KIND: u32 = $kind;

            fn put(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}
numbers!(u32 => U32, i32 => I32, f32 => F32);

impl Item for bool {
    const KIND: u32 = BOOL;

    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }
}

impl Item for &str {
    const KIND: u32 = STRING;

    fn put(&self, bytes: &mut Vec<u8>) {
        put_text(bytes, self);
    }
}

pub(super) fn put_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.put_u64_le(text.len() as u64);
    bytes.extend(text.as_bytes());
}

impl Value {
    pub(crate) fn of<T: Item>(item: T) -> Self {
        let mut bytes = Vec::new();
        item.put(&mut bytes);
        Self { kind: T::KIND, bytes: bytes.into() }
    }

    pub(crate) fn array<T: Item>(items: impl ExactSizeIterator<Item = T>) -> Self {
        let mut bytes = T::KIND.to_le_bytes().to_vec();
        bytes.put_u64_le(items.len() as u64);
        items.for_each(|item| item.put(&mut bytes));
        Self { kind: ARRAY, bytes: bytes.into() }
    }

    pub(super) fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        let kind = cursor.u32()?;
        Ok(Self { kind, bytes: cursor.passing(|cursor| skip(cursor, kind))? })
    }

    pub(super) fn write(&self, bytes: &mut Vec<u8>) {
        bytes.put_u32_le(self.kind);
        bytes.extend_from_slice(&self.bytes);
    }

    pub(crate) fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes.get(size_of::<u64>()..)?).ok().filter(|_| self.kind == STRING)
    }

    /// Its number, if that is an integer and not negative.
    pub(crate) fn integer(&self) -> Option<u64> {
        self.to_json().as_u64()
    }

    pub(crate) fn to_json(&self) -> Json {
        next_as_json(&mut self.bytes.clone(), self.kind)
    }
}

fn skip(cursor: &mut Cursor<'_>, kind: u32) -> Result<()> {
    let (kind, count) = if kind == ARRAY { (cursor.u32()?, cursor.u64()?) } else { (kind, 1) };
    let size = match kind {
        U8 | I8 | BOOL => 1,
        U16 | I16 => 2,
        U32 | I32 | F32 => 4,
        U64 | I64 | F64 => 8,
        STRING => {
            // Each has at least its length, so a wrong count is found without walking the whole file.
            cursor.check_has(count.saturating_mul(size_of::<u64>() as u64))?;
            return (0..count).try_for_each(|_| {
                let len = cursor.u64()?;
                cursor.take(len).map(drop)
            });
        }
        _ => return cursor.refuse(format!("it has a value of the type {kind}")),
    };
    cursor.take(count.saturating_mul(size)).map(drop)
}

/// [`skip`] has checked that the bytes are there.
fn next_as_json(bytes: &mut Bytes, kind: u32) -> Json {
    match kind {
        U8 => bytes.get_u8().into(),
        I8 => bytes.get_i8().into(),
        U16 => bytes.get_u16_le().into(),
        I16 => bytes.get_i16_le().into(),
        U32 => bytes.get_u32_le().into(),
        I32 => bytes.get_i32_le().into(),
        U64 => bytes.get_u64_le().into(),
        I64 => bytes.get_i64_le().into(),
        // By way of its text, 1e-5 does not become 9.99999974e-6.
        F32 => bytes.get_f32_le().to_string().parse::<f64>().ok().into(),
        F64 => bytes.get_f64_le().into(),
        BOOL => (bytes.get_u8() != 0).into(),
        STRING => {
            let len = bytes.get_u64_le() as usize;
            String::from_utf8_lossy(&bytes.split_to(len)).into()
        }
        _ => match (bytes.get_u32_le(), bytes.get_u64_le()) {
            (kind, count @ ..=MOST_SHOWN_ITEMS) => {
                (0..count).map(|_| next_as_json(bytes, kind)).collect()
            }
            (_, count) => json!({"length": count}),
        },
    }
}
