//! Reads SentencePiece's `tokenizer.model`, which is a message of Protocol Buffers.

use std::path::Path;

use restride::Result;

use super::{Algorithm, Kind, Token, Vocabulary, check_fits};
use crate::checkpoint::source::open;
use crate::file::invalid;

// The numbers of the fields of the whole model, of a piece, of its trainer and of its normalizer.
const PIECE: u64 = 1;
const TRAINER: u64 = 2;
const NORMALIZER: u64 = 3;
const TEXT: u64 = 1;
const SCORE: u64 = 2;
const KIND: u64 = 3;
const MODEL_TYPE: u64 = 3;
const ADDS_SPACE: u64 = 3;

/// The value of [`MODEL_TYPE`] for BPE. Without the field, the model is a Unigram.
const BPE: u64 = 2;

struct Field<'a> {
    number: u64,
    value: Value<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Value<'a> {
    Integer(u64),
    Bytes(&'a [u8]),
}

fn integer(bytes: &mut &[u8]) -> Option<u64> {
    let len = 1 + bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    Some(bytes.split_off(..len)?.iter().rfold(0, |high, byte| high << 7 | u64::from(byte & 0x7f)))
}

/// The fields of a message, unless it is damaged.
fn fields(mut bytes: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let tag = integer(&mut bytes)?;
        let len = match tag & 7 {
            0 => None,
            1 => Some(8),
            2 => Some(usize::try_from(integer(&mut bytes)?).ok()?),
            5 => Some(4),
            _ => return None,
        };
        let value = match len {
            Some(len) => Value::Bytes(bytes.split_off(..len)?),
            None => Value::Integer(integer(&mut bytes)?),
        };
        all.push(Field { number: tag >> 3, value });
    }
    Some(all)
}

fn token(piece: &[Field<'_>]) -> Option<Token> {
    const KINDS: [Kind; 6] =
        [Kind::Normal, Kind::Unknown, Kind::Control, Kind::UserDefined, Kind::Unused, Kind::Byte];
    let mut token = Token { text: String::new(), kind: Kind::Normal, score: 0.0 };
    for field in piece {
        match (field.number, field.value) {
            (TEXT, Value::Bytes(text)) => token.text = str::from_utf8(text).ok()?.to_owned(),
            (SCORE, Value::Bytes(score)) => {
                token.score = f32::from_le_bytes(score.try_into().ok()?)
            }
            (KIND, Value::Integer(kind)) => {
                token.kind = KINDS.into_iter().find(|own| *own as u64 == kind)?
            }
            _ => {}
        }
    }
    Some(if token.kind == Kind::UserDefined {
        Token::user_defined(&token.text, token.score)
    } else {
        token
    })
}

struct Model {
    tokens: Vec<Token>,
    is_bpe: bool,
    adds_space: bool,
}

fn model(bytes: &[u8]) -> Option<Model> {
    let mut model = Model { tokens: Vec::new(), is_bpe: false, adds_space: true };
    for Field { number, value } in fields(bytes)? {
        let (PIECE | TRAINER | NORMALIZER, Value::Bytes(message)) = (number, value) else {
            continue;
        };
        let inner = fields(message)?;
        let has = |number, value| {
            inner.iter().any(|own| own.number == number && own.value == Value::Integer(value))
        };
        match number {
            PIECE => model.tokens.push(token(&inner)?),
            TRAINER => model.is_bpe = has(MODEL_TYPE, BPE),
            _ => model.adds_space = !has(ADDS_SPACE, 0),
        }
    }
    Some(model).filter(|own| !own.tokens.is_empty())
}

/// `count` is the number of the embedding's rows.
pub(super) fn read(path: &Path, count: usize) -> Result<Vocabulary> {
    let Some(Model { tokens, is_bpe, adds_space }) = model(&open(path)?) else {
        return Err(invalid(
            path,
            "is no SentencePiece model",
            "download it again, or save the tokenizer as a tokenizer.json with transformers",
        ));
    };
    let refuse =
        |problem| Err(invalid(path, problem, "convert the model to a folder, for another loader"));
    if !is_bpe {
        return refuse(
            "is a Unigram or another model that is not BPE, so llama.cpp would split a text in other places",
        );
    } else if !tokens.iter().any(|token| token.kind == Kind::Byte) {
        return refuse("has no tokens for bytes, which llama.cpp needs for a letter that has none");
    }
    check_fits(path, tokens.len(), count)?;
    Ok(Vocabulary { tokens, algorithm: Algorithm::SentencePiece { adds_space } })
}
