//! Lowers a send plan to concrete sends. Symbolic terms stay in the offsets and the masks.

mod realign;

use std::convert::Infallible;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::bits::{Bits, pack, unpack};
use super::context::Context;
use super::expr::Expr;
use super::mask::Mask;
use super::send::{Element, Message, SendPlan};
use crate::{
    BinaryOp, Conversion, LocalId, Memory, ParamId, SendKind, SendMessage, SendOp, Type, Value,
};

/// The memory that a plan's elements are in.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// The buffers of a parameter.
    Global(ParamId),
    /// A local array.
    Local(LocalId),
}

/// Why a plan has no concrete form.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BridgeError {
    /// Another thread may own the byte's other half.
    #[error("a 4-bit element may be stored without the other half of its byte")]
    HalfByte,
    /// The hardware has no such message.
    #[error("an atomic has no form for a surface")]
    AtomicOnSurface,
    /// A message's shape is part of its instruction.
    #[error("a tile's size is still symbolic")]
    SymbolicTile,
    /// It cannot be shown that a surface keeps this rule.
    #[error("a surface may not have {0}")]
    Surface(&'static str),
}

/// Prints the message, since this is what `unwrap` shows to people.
impl std::fmt::Debug for BridgeError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl SendPlan {
    /// Emits the loads, and gives each element of the tile. Those masked off are zero.
    pub fn load(&self, cx: &mut Context, place: Place) -> Vec<Bits> {
        let mut tile = vec![Bits::Zero; self.tile_size];
        let mut in_blocks = FxHashMap::default();
        for block in self.blocks(cx, place) {
            let send = self.block(cx, SendOp::Load, place, &block);
            in_blocks.extend(block.zip(cx.builder.send(send)));
        }
        let load = |(at, message): (usize, &Message)| match in_blocks.get(&at) {
            Some(&word) => vec![word],
            None => self.load_message(cx, place, message),
        };
        let loaded: Vec<Vec<Value>> = self.messages.iter().enumerate().map(load).collect();
        for (message, mut words) in self.messages.iter().zip(loaded) {
            if message.realigned {
                let loaded = if message.parts.is_empty() { &Mask::always() } else { &message.mask };
                let address = self.address(cx, message);
                words = realign::join(cx, &address, loaded, &words);
            }
            for (slot, bits) in
                message.slots.iter().zip(unpack(&words, message.slots.len(), self.bits))
            {
                slot.elements.iter().for_each(|&element| tile[element] = bits);
            }
        }
        tile
    }

    /// A message's words, or their pieces if it is realigned.
    fn load_message(&self, cx: &mut Context, place: Place, message: &Message) -> Vec<Value> {
        if message.parts.is_empty() {
            return self.load_words(cx, place, message, &message.mask);
        }
        let whole = cx.lower_mask(&message.mask);
        let Ok(words) = cx.branch(whole, |cx, whole| {
            if whole {
                return Ok::<_, Infallible>(self.load_words(cx, place, message, &Mask::always()));
            }
            let words = self.load_parts(cx, place, &message.parts);
            Ok(if message.realigned { realign::pieces_of(&mut cx.builder, words) } else { words })
        });
        words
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
        if message.realigned {
            let run = (&self.address(cx, message), i64::from(self.bytes(message) / 4));
            return realign::load(cx, (place, &message.buffer), run, mask);
        }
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
        let blocks = self.blocks(cx, place);
        for block in &blocks {
            let mut send = self.block(cx, SendOp::Store, place, block);
            send.data = self.messages[block.clone()]
                .iter()
                .flat_map(|message| self.words(cx, message, layers))
                .collect();
            cx.builder.send(send);
        }
        for (at, message) in self.messages.iter().enumerate() {
            if !blocks.iter().any(|block| block.contains(&at)) {
                self.store_message(cx, place, message, layers)?;
            }
        }
        Ok(())
    }

    fn store_message(
        &self,
        cx: &mut Context,
        place: Place,
        message: &Message,
        layers: &[Vec<Bits>],
    ) -> Result<(), BridgeError> {
        if message.parts.is_empty() {
            return self.store_words(cx, place, message, &message.mask, layers);
        }
        // Each narrow store to global memory is a request of its own, so an edge takes few.
        let quarters = matches!(place, Place::Global(_)).then(|| message.quarters()).flatten();
        let (whole, parts) = (cx.lower_mask(&message.mask), quarters.as_ref());
        cx.branch(whole, |cx, whole| {
            match whole {
                true => self.store_words(cx, place, message, &Mask::always(), layers)?,
                false => (parts.unwrap_or(&message.parts).iter())
                    .try_for_each(|part| self.store_message(cx, place, part, layers))?,
            }
            Ok(Vec::new())
        })?;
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
        let send = self.send(cx, SendOp::Store, place, message, mask);
        let data = self.words(cx, message, layers).into();
        cx.builder.send(SendMessage { data, ..send });
        Ok(())
    }

    fn words(&self, cx: &mut Context, message: &Message, layers: &[Vec<Bits>]) -> Vec<Value> {
        let b = &mut cx.builder;
        let mut words = vec![b.int(Type::I32, 0); usize::from(self.bytes(message)).div_ceil(4)];
        for layer in layers {
            let elements: Vec<_> =
                message.slots.iter().map(|slot| layer[slot.elements[0]]).collect();
            for (word, more) in words.iter_mut().zip(pack(b, &elements, self.bits)) {
                *word = b.binary(BinaryOp::Or, *word, more);
            }
        }
        words
    }

    /// Emits a prefetch for each message, where all of it is accessed.
    pub fn prefetch(&self, cx: &mut Context, place: Place) {
        for message in &self.messages {
            let send = self.send(cx, SendOp::Prefetch, place, message, &message.mask);
            cx.builder.send(send);
        }
    }

    /// Adds to each element of a tile of 32-bit ones, atomically. An `I32` is added as an integer,
    /// with one atomic for all that share an address. An `F32` is added as a float, on its own.
    pub fn add(&self, cx: &mut Context, place: Place, addends: &[Value]) {
        for single in self.singles() {
            let b = &mut cx.builder;
            let own = single.slots[0].elements.iter().map(|&element| addends[element]);
            let (floats, integers): (Vec<_>, Vec<_>) =
                own.partition(|&x| b.type_of(x) == Type::F32);
            let sum = integers.into_iter().reduce(|x, y| b.binary(BinaryOp::Add, x, y));
            let mut atomics = Vec::from_iter(sum.map(|sum| (SendOp::AtomicAdd, sum)));
            for float in floats {
                let bits = b.convert(Conversion::Bitcast, Type::I32, float);
                atomics.push((SendOp::AtomicFloatAdd, bits));
            }
            for (op, addend) in atomics {
                let send = self.send(cx, op, place, &single, &single.mask);
                cx.builder.send(SendMessage { data: smallvec![addend], ..send });
            }
        }
    }

    /// Raises each element of a tile of signed 32-bit ones to at least its value, with one atomic
    /// for all that share an address.
    pub fn raise(&self, cx: &mut Context, place: Place, values: &[Value]) {
        for single in self.singles() {
            let own = single.slots[0].elements.iter().map(|&element| values[element]);
            let greatest = own.reduce(|x, y| cx.builder.binary(BinaryOp::Max, x, y));
            let send = self.send(cx, SendOp::AtomicMax, place, &single, &single.mask);
            cx.builder.send(SendMessage { data: greatest.into_iter().collect(), ..send });
        }
    }

    /// Replaces the only element of a tile of 32-bit ones atomically, and gives what it held. That is
    /// zero if its mask fails.
    pub fn exchange(&self, cx: &mut Context, place: Place, value: Value) -> Value {
        let Some(only) = self.messages.first() else { return cx.builder.int(Type::I32, 0) };
        let send = self.send(cx, SendOp::AtomicExchange, place, only, &only.mask);
        cx.builder.send(SendMessage { data: smallvec![value], ..send })[0]
    }

    /// A message for each slot.
    fn singles(&self) -> impl Iterator<Item = Message> {
        self.messages.iter().flat_map(|message| {
            (0..).zip(&message.slots).map(|(distance, slot)| Message {
                offset: message.offset.clone() + distance,
                slots: vec![slot.clone()],
                mask: slot.mask.clone(),
                ..message.clone()
            })
        })
    }

    /// The runs of messages that each make one block: a sub-group's threads take neighbouring
    /// elements, and each message continues where the last one ends.
    fn blocks(&self, cx: &Context, place: Place) -> Vec<Range<usize>> {
        let (Place::Global(_), Some((lane, lanes))) = (place, cx.whole_sub_group()) else {
            return Vec::new();
        };
        let starts_block = |message: &Message| {
            let start = message.offset.clone() - &(lane * message.slots.len() as i64);
            let alignment = 128 / self.bits;
            (message.parts.is_empty() && self.bytes(message) <= 4 && !self.is_half_byte(message))
                && !(cx.is_per_lane(&start)
                    || cx.is_per_lane(&message.buffer)
                    || cx.is_mask_per_lane(&message.mask))
                && start.split(alignment).1 == Expr::default()
        };
        let (mut blocks, mut at) = (Vec::new(), 0);
        while let Some(first) = self.messages.get(at) {
            let len = first.slots.len();
            let continues = |&(index, next): &(usize, &Message)| {
                (&next.buffer, &next.mask, next.slots.len(), next.parts.len())
                    == (&first.buffer, &first.mask, len, 0)
                    && next.offset == first.offset.clone() + (index * len) as i64 * lanes
            };
            let run = self.messages[at..].iter().take(8).enumerate().take_while(continues).count();
            let count = if starts_block(first) { 1 << run.ilog2() } else { 0 };
            blocks.extend((count > 0).then_some(at..at + count));
            at += count.max(1);
        }
        blocks
    }

    fn block(
        &self,
        cx: &mut Context,
        op: SendOp,
        place: Place,
        block: &Range<usize>,
    ) -> SendMessage {
        let mut first = self.messages[block.start].clone();
        if let Some((lane, _)) = cx.whole_sub_group() {
            first.offset = first.offset - &(lane * first.slots.len() as i64);
        }
        SendMessage {
            kind: SendKind::Block(block.len() as u8),
            ..self.send(cx, op, place, &first, &first.mask)
        }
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
    ) -> SendMessage {
        let address = self.address(cx, message);
        cx.message(op, (place, &message.buffer), &address, self.bytes(message), mask)
    }

    fn address(&self, cx: &mut Context, message: &Message) -> Expr {
        match self.bits {
            4 => cx.div_mod(&message.offset, 2).0,
            bits => &message.offset * (bits / 8),
        }
    }
}

impl Context {
    /// As [`SendPlan::load`], but it also takes long runs in words when they may start at any byte.
    pub fn load(&mut self, bits: u32, tile: &[Element], place: Place) -> Vec<Bits> {
        SendPlan::of(self, bits, tile, true).load(self, place)
    }

    /// A scattered message at a byte of a place's buffer.
    pub(super) fn message(
        &mut self,
        op: SendOp,
        (place, buffer): (Place, &Expr),
        address: &Expr,
        bytes: u8,
        mask: &Mask,
    ) -> SendMessage {
        let memory = match place {
            Place::Local(local) => Memory::Local(local),
            Place::Global(param) => {
                let index = self.lower(buffer);
                Memory::Global(self.builder.buffer(param, index))
            }
        };
        let send =
            SendMessage::new(op, memory, self.lower_address(address.without_constant()), bytes);
        SendMessage { displacement: address.constant, mask: Some(self.lower_mask(mask)), ..send }
    }
}
