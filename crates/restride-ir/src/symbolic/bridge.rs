//! Lowers a send plan to concrete sends. Symbolic terms stay in the offsets and the masks.

use std::convert::Infallible;

use super::bits::{Bits, pack, unpack};
use super::context::Context;
use super::expr::Expr;
use super::mask::Mask;
use super::send::{Message, SendPlan};
use crate::{BinaryOp, Conversion, LocalId, Memory, ParamId, Send, SendOp, Type, Value};

/// The memory that a plan's elements are in.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// The buffers of a parameter.
    Global(ParamId),
    /// A local array.
    Local(LocalId),
}

/// Why a plan has no concrete form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BridgeError {
    /// Another thread may own the byte's other half.
    #[error("a 4-bit element may be stored without the other half of its byte")]
    HalfByte,
}

impl SendPlan {
    /// Emits the loads, and gives each element of the tile. Those masked off are zero.
    pub fn load(&self, cx: &mut Context, place: Place) -> Vec<Bits> {
        let mut tile = vec![Bits::Zero; self.tile_size];
        for message in &self.messages {
            let words = if message.parts.is_empty() {
                self.load_words(cx, place, message, &message.mask)
            } else {
                let whole = cx.lower_mask(&message.mask);
                let Ok(words) = cx.branch(whole, |cx, whole| {
                    Ok::<_, Infallible>(match whole {
                        true => self.load_words(cx, place, message, &Mask::always()),
                        false => self.load_parts(cx, place, &message.parts),
                    })
                });
                words
            };
            for (slot, bits) in
                message.slots.iter().zip(unpack(&words, message.slots.len(), self.bits))
            {
                slot.elements.iter().for_each(|&element| tile[element] = bits);
            }
        }
        tile
    }

    fn load_parts(&self, cx: &mut Context, place: Place, parts: &[Message]) -> Vec<Value> {
        let loaded = parts.iter().flat_map(|part| {
            unpack(&self.load_words(cx, place, part, &part.mask), part.slots.len(), self.bits)
        });
        let loaded: Vec<Bits> = loaded.collect();
        pack(&mut cx.builder, &loaded, self.bits)
    }

    fn load_words(
        &self,
        cx: &mut Context,
        place: Place,
        message: &Message,
        mask: &Mask,
    ) -> Vec<Value> {
        let send = self.send(cx, SendOp::Load, place, message, mask);
        let mut words = cx.builder.send(send).into_vec();
        if self.is_half_byte(message) {
            let parity = cx.div_mod(&message.offset, 2).1;
            let shift = cx.lower(&(&parity * 4));
            let shift = cx.builder.convert(Conversion::Truncate, Type::I32, shift);
            words[0] = cx.builder.binary(BinaryOp::Shr, words[0], shift);
        }
        words
    }

    /// Emits the stores. Each layer has all elements of the tile, and an element is stored as the
    /// bitwise or of its layers.
    pub fn store(
        &self,
        cx: &mut Context,
        place: Place,
        layers: &[Vec<Bits>],
    ) -> Result<(), BridgeError> {
        for message in &self.messages {
            if message.parts.is_empty() {
                self.store_words(cx, place, message, &message.mask, layers)?;
                continue;
            }
            let whole = cx.lower_mask(&message.mask);
            cx.branch(whole, |cx, whole| {
                match whole {
                    true => self.store_words(cx, place, message, &Mask::always(), layers)?,
                    false => (message.parts.iter()).try_for_each(|part| {
                        self.store_words(cx, place, part, &part.mask, layers)
                    })?,
                }
                Ok(Vec::new())
            })?;
        }
        Ok(())
    }

    fn store_words(
        &self,
        cx: &mut Context,
        place: Place,
        message: &Message,
        mask: &Mask,
        layers: &[Vec<Bits>],
    ) -> Result<(), BridgeError> {
        if self.is_half_byte(message) {
            return Err(BridgeError::HalfByte);
        }
        let mut send = self.send(cx, SendOp::Store, place, message, mask);
        let b = &mut cx.builder;
        send.data.resize(send.words(), b.int(Type::I32, 0));
        for layer in layers {
            let elements: Vec<_> =
                message.slots.iter().map(|slot| layer[slot.elements[0]]).collect();
            for (word, more) in send.data.iter_mut().zip(pack(b, &elements, self.bits)) {
                *word = b.binary(BinaryOp::Or, *word, more);
            }
        }
        b.send(send);
        Ok(())
    }

    fn is_half_byte(&self, message: &Message) -> bool {
        self.bits == 4 && message.slots.len() == 1
    }

    fn send(
        &self,
        cx: &mut Context,
        op: SendOp,
        place: Place,
        message: &Message,
        mask: &Mask,
    ) -> Send {
        let address: Expr = match self.bits {
            4 => cx.div_mod(&message.offset, 2).0,
            bits => &message.offset * (bits / 8),
        };
        let memory = match place {
            Place::Local(local) => Memory::Local(local),
            Place::Global(param) => {
                let index = cx.lower(&message.buffer);
                Memory::Global(cx.builder.buffer(param, index))
            }
        };
        Send {
            op,
            memory,
            offset: cx.lower(&address.without_constant()),
            displacement: address.constant,
            bytes: self.bytes(message),
            mask: Some(cx.lower_mask(mask)),
            data: Default::default(),
        }
    }
}
