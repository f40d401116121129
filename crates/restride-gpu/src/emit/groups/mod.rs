//! Reduces the groups in a box, between the loads of its source and its program.
//!
//! Each group has a word of local memory for each reduction, and all threads combine their elements
//! into those words. Then one thread, the group's *owner*, finishes it. In a reduce, the owner
//! combines the words into the *accumulators*, which are the groups' running results in the
//! destination. In a map, it computes and stores the found inputs, such as a scale, and leaves
//! their codes in the same words for all threads to read. If the work tries several candidate
//! scales, a [`search`] picks one before the owner finds the inputs.

mod search;

use restride_common::DataType;
use restride_ir::BinaryOp::{And, Max, Mul, Shl, Xor};
use restride_ir::symbolic::{Bits, Context, Element, Expr, Mask, Place, SendPlan};
use restride_ir::{Builder, Conversion, Type, Value};
use restride_plan::{Accumulator, Grouping, InputId, Reduction, Work};

use super::convert::{self, Typed};
use super::frame::Frame;
use super::loaded::{Loaded, Source};
use super::own_box::OwnBox;
use super::program::Reads;
use super::{Stored, unflatten};
use crate::form::Class;
use crate::schedule::{Groups, Point};

/// What an element brings to a reduction, as a signed integer: its *key*. Keys let atomics on
/// integers do every reduction.
///
/// For a sum, the key is the element times the sum's factor. For a maximum, it is the float's code
/// moved to the top bits. Its sign bit is then cleared or flipped as the reduction needs, so that
/// only an element which does not count has a negative key. The bits below the code may hold
/// anything, since they only order equal codes.
fn key(b: &mut Builder, reduction: Reduction, element: Typed) -> Value {
    let Bits::Field(word, position) = element.bits else { return b.int(Type::I32, 0) };
    let on_top =
        |b: &mut Builder| b.binary_imm(Shl, word, 32 - i64::from(element.ty.bits()) - position);
    let (op, x, constant) = match reduction {
        Reduction::LargestPositive => return on_top(b),
        Reduction::LargestMagnitude => (And, on_top(b), i32::MAX),
        Reduction::LargestNegative => (Xor, on_top(b), i32::MIN),
        Reduction::Sum { factor } => (Mul, convert::number(b, element), factor),
    };
    b.binary_imm(op, x, constant.into())
}

/// A reduction's result, from the combined keys of a source of this type.
fn result(reduction: Reduction, key: Value, src: DataType) -> Typed {
    let ty = reduction.result_type(src);
    Typed { bits: Bits::Field(key, 32 - i64::from(ty.bits())), ty }
}

/// The results of all of a class's reductions, from one group's combined keys.
fn results(class: &Class, keys: &[Value]) -> Vec<Typed> {
    let each = class.work.reductions().into_iter().zip(keys);
    each.map(|(reduction, &key)| result(reduction, key, reduced_type(class))).collect()
}

/// Combines one value into each of some words, atomically.
fn combine(
    cx: &mut Context,
    reduction: Reduction,
    words: &SendPlan,
    place: Place,
    values: &[Value],
) {
    match reduction {
        Reduction::Sum { .. } => words.add(cx, place, values),
        Reduction::LargestMagnitude | Reduction::LargestPositive | Reduction::LargestNegative => {
            words.raise(cx, place, values)
        }
    }
}

/// For each reduction, the key of the source's element at each point.
fn keys(cx: &mut Context, loaded: &Loaded<'_>) -> Vec<Vec<Value>> {
    let (ty, source) = (loaded.source_type, &loaded.inputs[InputId::SOURCE]);
    let mut of = |reduction| {
        source.iter().map(|&bits| key(&mut cx.builder, reduction, Typed { bits, ty })).collect()
    };
    loaded.class.work.reductions().into_iter().map(&mut of).collect()
}

/// The type of the elements that a class reduces.
fn reduced_type(class: &Class) -> DataType {
    if class.work.prelude().is_some() { class.work.prelude_type() } else { class.src().data_type }
}

/// Combines keys into the accumulators in memory. There is one key for each accumulator and loaded
/// point, and `masks` says which of those points count.
fn accumulate(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    loaded: &Loaded<'_>,
    masks: &[Mask],
    accumulators: &[Accumulator],
    keys: &[Vec<Value>],
) {
    let (dst, src_type) = (&loaded.class.dst, reduced_type(loaded.class));
    for (&Accumulator { reduction, distance }, keys) in accumulators.iter().zip(keys) {
        let b = &mut cx.builder;
        let in_accumulator_type = |&key: &Value| {
            if reduction.accumulator_type() != DataType::F32 {
                return key;
            }
            let key = b.binary_imm(Max, key, 0);
            let number = convert::decode(b, result(reduction, key, src_type), Type::F32);
            let bits = b.convert(Conversion::Bitcast, Type::I32, number);
            // The conversion may give a NaN either sign. Clearing the sign makes it win the
            // maximum.
            b.binary_imm(And, bits, i32::MAX.into())
        };
        let values: Vec<Value> = keys.iter().map(in_accumulator_type).collect();
        let word = |(index, mask): (usize, &Mask)| {
            let element = frame.reachable_element(cx, dst, loaded.located(index), mask.clone());
            Element { offset: element.offset + distance, ..element }
        };
        let words: Vec<Element> = masks.iter().enumerate().map(word).collect();
        let words = SendPlan::new(cx, dst.data_type.bits(), &words);
        combine(cx, reduction, &words, frame.place(dst), &values);
    }
}

/// Combines each element straight into the accumulators in memory, with no local memory. The
/// reference kernel reduces this way.
pub(super) fn accumulate_elements(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    loaded: &mut Loaded<'_>,
    accumulators: &[Accumulator],
) {
    loaded.run_prelude(frame, cx);
    let keys = keys(cx, loaded);
    accumulate(frame, cx, loaded, &loaded.is_live, accumulators, &keys);
}

/// Reduces the box's groups. For a reduce, that is all of the work. For a map that finds inputs, it
/// puts those inputs into `loaded`. It does nothing for work without groups. It has barriers, so
/// all threads of the work-group must get here.
pub(super) fn reduce_groups(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    own_box: &OwnBox<'_>,
    loaded: &mut Loaded<'_>,
) -> Stored {
    let Some(groups) = &own_box.schedule.groups else { return Ok(()) };
    let place = frame.local(cx, groups.bytes());
    let local = LocalGroups { groups, origin: &own_box.origin, place };
    let (class, reductions) = (loaded.class, loaded.class.work.reductions());
    let owned =
        (0..groups.count()).step_by(own_box.schedule.tiling.threads as usize).map(|first| {
            let group = cx.thread() + first;
            Element::at(group.clone(), cx.less(&group, &groups.count().into()))
        });
    let owned: Vec<Element> = owned.collect();
    let sums = groups.first_sum..groups.words;
    for word in (0..reductions.len()).chain(sums) {
        local.words(cx, &owned, word).store(cx, place, &[vec![Bits::Zero; owned.len()]])?;
    }
    cx.builder.barrier();

    let of_points: Vec<Element> =
        loaded.points.iter().map(|point| local.group_of(cx, point)).collect();
    loaded.run_prelude(frame, cx);
    // A point without data has loaded a zero, which changes no reduction. But a prelude can make
    // anything of a zero, and a point that a lookup skips has loaded its element.
    let mut counted = of_points.clone();
    if class.work.prelude().is_some() || !frame.form.lookups.is_empty() {
        counted.iter_mut().zip(&loaded.is_live).for_each(|(own, mask)| own.mask = mask.clone());
    }
    for (word, keys) in keys(cx, loaded).iter().enumerate() {
        combine(cx, reductions[word], &local.words(cx, &counted, word), place, keys);
    }
    cx.builder.barrier();
    if let Some(trials) = class.work.trials() {
        local.sum_errors(frame, cx, loaded, trials, &of_points);
        cx.builder.barrier();
    }

    for Element { offset: group, mask, .. } in &owned {
        frame.only_where(cx, mask, |frame, cx| local.finish(frame, cx, class, group))?;
    }
    if let Some(grouping) = class.work.grouping() {
        cx.builder.barrier();
        for (word, found) in grouping.found.iter().enumerate() {
            loaded.inputs[found.input] = local.words(cx, &of_points, word).load(cx, place);
        }
    }
    Ok(())
}

/// A box's groups, and their words in local memory.
struct LocalGroups<'a> {
    groups: &'a Groups,
    origin: &'a [Expr],
    place: Place,
}

impl LocalGroups<'_> {
    /// The messages that access word number `word` of each of these groups. An entry of `groups`
    /// holds a group's number as its offset.
    fn words(&self, cx: &Context, groups: &[Element], word: usize) -> SendPlan {
        self.words_at(cx, groups, &Expr::from(word as i64))
    }

    /// As [`Self::words`], for a word whose number may be known only when the kernel runs.
    fn words_at(&self, cx: &Context, groups: &[Element], word: &Expr) -> SendPlan {
        let skipped = word * self.groups.count();
        let word =
            |group: &Element| Element::at(group.offset.clone() + &skipped, group.mask.clone());
        SendPlan::new(cx, 32, &groups.iter().map(word).collect::<Vec<_>>())
    }

    /// The number of a point's group.
    fn group_of(&self, cx: &mut Context, point: &Point) -> Element {
        let Groups { sizes, counts, order, .. } = self.groups;
        let mut number = Expr::default();
        for &axis in order.iter().rev().filter(|&&axis| counts[axis] > 1) {
            let in_box = point.at[axis].clone() - &self.origin[axis];
            number = &number * counts[axis] + &cx.div_mod(&in_box, sizes[axis]).0;
        }
        Element::at(number, point.active.clone())
    }

    /// The first point of the group with this number.
    fn first_point(&self, cx: &mut Context, group: &Expr) -> Point {
        let Groups { sizes, counts, order, .. } = self.groups;
        let radices: Vec<Expr> = order.iter().map(|&axis| counts[axis].into()).collect();
        let mut at = self.origin.to_vec();
        for (&axis, digit) in order.iter().zip(unflatten(cx, group, &radices)) {
            at[axis] = &digit * sizes[axis] + &at[axis];
        }
        Point { at, active: Mask::always() }
    }

    /// What the owner of a group does, once all threads have combined their elements.
    fn finish(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        class: &Class,
        group: &Expr,
    ) -> Stored {
        let own = [Element::at(group.clone(), Mask::always())];
        let words: Vec<SendPlan> =
            (0..self.groups.first_sum).map(|word| self.words(cx, &own, word)).collect();
        let point = [self.first_point(cx, group)];
        let loaded = Loaded::new(frame, cx, class, &point, Source::Supplied);
        let key = |word: &SendPlan| word.load(cx, self.place)[0].code(&mut cx.builder, 32);
        let keys: Vec<Value> = words.iter().take(class.work.reductions().len()).map(key).collect();
        match &*class.work {
            Work::Reduce(reduce) => {
                let keys: Vec<Vec<Value>> = keys.into_iter().map(|key| vec![key]).collect();
                accumulate(frame, cx, &loaded, &loaded.has_data, &reduce.accumulators, &keys);
                Ok(())
            }
            Work::Map { grouping: Some(grouping), .. } => {
                let mut reads = loaded.reads(frame, cx, 0);
                reads.reduced = results(class, &keys);
                reads.candidate = grouping.trials.as_ref().map(|_| self.winner(cx, &own));
                self.find(frame, cx, &loaded, grouping, reads, &words)
            }
            Work::Fill | Work::Map { grouping: None, .. } => {
                unreachable!("this work has no groups")
            }
        }
    }

    /// Computes a group's found inputs, and stores each to memory and to one of `words`.
    fn find(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        loaded: &Loaded<'_>,
        grouping: &Grouping,
        mut reads: Reads,
        words: &[SendPlan],
    ) -> Stored {
        for (found, word) in grouping.found.iter().zip(words) {
            let operand = &loaded.class.inputs[found.input];
            let mut code = reads.find(cx, found, operand.data_type);
            if frame.form.pads_by_index() {
                code = loaded.zero_unless_live(cx, 0, code);
            }
            let layers = [vec![Bits::Field(code, 0)]];
            let element = frame.element(cx, operand, loaded.located(0), loaded.has_data[0].clone());
            let element = SendPlan::new(cx, operand.data_type.bits(), &[element]);
            element.store(cx, frame.place(operand), &layers)?;
            word.store(cx, self.place, &layers)?;
        }
        Ok(())
    }
}
