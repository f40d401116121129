//! The bytes of a view, as runs that repeat at regular strides.

use std::ops::Range;

use restride_common::{Block, MemoryDesc};
use smallvec::SmallVec;

/// The view that a pattern belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Owner {
    /// Its number in the plan's buffers.
    pub(super) argument: usize,
    pub(super) is_written: bool,
}

/// A loop that makes `count` copies, each `stride` further on than the one before.
#[derive(Clone, Copy)]
struct Repeat {
    count: i64,
    stride: i64,
}

/// A set of bytes: one run, and the copies of that run which some nested loops make.
#[derive(Clone)]
pub(super) struct Pattern {
    pub(super) owner: Owner,
    start: i64,
    /// The length of each run.
    run: i64,
    /// The loops, by rising stride. Each has a positive stride and a count above 1.
    repeats: SmallVec<[Repeat; 4]>,
}

/// The patterns of one view, of which there is usually just one.
type Few = SmallVec<[Pattern; 1]>;

impl Pattern {
    /// Adds the patterns that cover exactly the bytes of a view's elements and padding. A view
    /// needs several patterns if it starts or ends inside a block, or if it has 4-bit elements and
    /// odd strides.
    pub(super) fn add_view(desc: &MemoryDesc, owner: Owner, all: &mut Vec<Self>) {
        // The starts, runs and strides count elements here, and are turned into bytes at the end.
        let origin = Self { owner, start: desc.offset() as i64, run: 1, repeats: SmallVec::new() };
        let mut patterns = Few::from_buf([origin]);
        for dim in 0..desc.rank() {
            let first = desc.starts_in_block()[dim] as i64;
            let coordinates = first..first + desc.padded_dims()[dim] as i64;
            for pattern in std::mem::take(&mut patterns) {
                pattern.add_coordinates(desc.blocks_of(dim), coordinates.clone(), &mut patterns);
            }
        }
        for pattern in patterns {
            match desc.data_type().bits() {
                4 => pattern.merged().add_nibbles_as_bytes(all),
                bits => all.push(pattern.scaled(i64::from(bits / 8)).merged()),
            }
        }
    }

    /// Adds a copy of this pattern for each of these coordinates on one dim. `digits` are that
    /// dim's digits, lowest first.
    fn add_coordinates(self, digits: &[Block], coordinates: Range<i64>, all: &mut Few) {
        let Some((highest, lower)) = digits.split_last() else { return all.push(self) };
        let stride = highest.stride as i64;
        let block: i64 = lower.iter().map(|digit| digit.size as i64).product();
        let mut add_partial_block = |number: i64| {
            let base = number * block;
            let within = (coordinates.start - base).max(0)..(coordinates.end - base).min(block);
            self.clone().moved(number * stride).add_coordinates(lower, within, all);
        };
        let whole_blocks = (coordinates.start + block - 1) / block..coordinates.end / block;
        if coordinates.start % block != 0 {
            add_partial_block(coordinates.start / block);
        }
        if coordinates.end % block != 0 && whole_blocks.start <= whole_blocks.end {
            add_partial_block(whole_blocks.end);
        }
        if !whole_blocks.is_empty() {
            let one_block = lower.iter().fold(self, |pattern, digit| {
                pattern.repeated(0..digit.size as i64, digit.stride as i64)
            });
            all.push(one_block.repeated(whole_blocks, stride));
        }
    }

    /// Adds the bytes that the nibbles of this pattern touch.
    fn add_nibbles_as_bytes(mut self, all: &mut Vec<Self>) {
        if let Some(at) = self.repeats.iter().position(|repeat| repeat.stride % 2 == 1) {
            // Only every second copy lies a whole number of bytes further on.
            let Repeat { count, stride } = self.repeats.remove(at);
            self.clone().repeated(0..(count + 1) / 2, 2 * stride).add_nibbles_as_bytes(all);
            return self.moved(stride).repeated(0..count / 2, 2 * stride).add_nibbles_as_bytes(all);
        }
        self.run = (self.start % 2 + self.run + 1) / 2;
        self.start /= 2;
        self.repeats.iter_mut().for_each(|repeat| repeat.stride /= 2);
        all.push(self.merged());
    }

    fn moved(mut self, distance: i64) -> Self {
        self.start += distance;
        self
    }

    fn scaled(mut self, factor: i64) -> Self {
        self.start *= factor;
        self.run *= factor;
        self.repeats.iter_mut().for_each(|repeat| repeat.stride *= factor);
        self
    }

    /// The pattern that has a copy of this one at each of these multiples of `stride`. The range
    /// must not be empty. Unless `stride` is larger than the pattern's other strides, the caller
    /// must [merge](Self::merged) the result to put its loops in order.
    fn repeated(mut self, multiples: Range<i64>, stride: i64) -> Self {
        let count = multiples.end - multiples.start;
        let lowest = if stride < 0 { multiples.end - 1 } else { multiples.start };
        if count > 1 && stride != 0 {
            self.repeats.push(Repeat { count, stride: stride.abs() });
        }
        self.moved(lowest * stride)
    }

    /// Sorts the loops by stride, and removes those that are not needed. If a loop's copies touch
    /// or overlap the run, the run grows instead. If they continue or overlap the copies of the
    /// loop before it, that loop's count grows instead.
    fn merged(mut self) -> Self {
        let mut repeats = std::mem::take(&mut self.repeats);
        repeats.sort_unstable_by_key(|repeat| repeat.stride);
        for Repeat { count, stride } in repeats {
            match self.repeats.last_mut() {
                None if stride <= self.run => self.run += (count - 1) * stride,
                Some(inner)
                    if stride % inner.stride == 0 && stride / inner.stride <= inner.count =>
                {
                    inner.count += (count - 1) * (stride / inner.stride);
                }
                _ => self.repeats.push(Repeat { count, stride }),
            }
        }
        self
    }

    pub(super) fn first_run(&self) -> Range<i64> {
        self.start..self.start + self.run
    }

    /// The strides of its loops, the outermost last.
    pub(super) fn strides(&self) -> impl Iterator<Item = i64> {
        self.repeats.iter().map(|repeat| repeat.stride)
    }

    /// The byte after its last one.
    pub(super) fn end(&self) -> i64 {
        self.start + self.run + self.repeats.iter().map(Repeat::distance).sum::<i64>()
    }

    /// A range of columns that holds all its bytes, if the buffer is viewed as rows of `row` bytes.
    /// The range may pass the end of a row.
    pub(super) fn columns(&self, row: i64) -> Range<i64> {
        let sideways = self.repeats.iter().filter(|repeat| repeat.stride % row != 0);
        let first = self.start % row;
        first..first + self.run + sideways.map(Repeat::distance).sum::<i64>()
    }

    /// The offset from which the pattern only repeats itself: for each of its bytes from there on,
    /// the byte `period` earlier is in the pattern too.
    pub(super) fn end_of_first_period(&self, period: i64) -> i64 {
        match self.repeats.last() {
            Some(outer) if period % outer.stride == 0 => {
                let later_copies = (outer.count - period / outer.stride).max(0);
                self.end() - later_copies * outer.stride
            }
            _ => self.end(),
        }
    }
}

impl Repeat {
    /// How far the last copy lies from the first.
    fn distance(&self) -> i64 {
        (self.count - 1) * self.stride
    }
}

/// The bytes of some patterns on the two sides of a boundary.
pub(super) struct Halves {
    pub(super) below: Vec<Pattern>,
    pub(super) above: Vec<Pattern>,
}

impl Halves {
    /// Cuts patterns at `boundary`. The byte at that offset goes to `above`.
    pub(super) fn of(patterns: Vec<Pattern>, boundary: i64) -> Self {
        let mut halves = Self { below: Vec::new(), above: Vec::new() };
        patterns.into_iter().for_each(|pattern| halves.add(pattern, boundary));
        halves
    }

    fn add(&mut self, mut pattern: Pattern, boundary: i64) {
        let Range { start, end } = pattern.start..pattern.end();
        if end <= boundary {
            return self.below.push(pattern);
        } else if start >= boundary {
            return self.above.push(pattern);
        }
        let Some(Repeat { count, stride }) = pattern.repeats.pop() else {
            self.below.push(Pattern { run: boundary - start, ..pattern.clone() });
            return self.above.push(Pattern { start: boundary, run: end - boundary, ..pattern });
        };
        // The pattern is now the first copy of its outermost loop.
        let wholly_below = ((boundary - pattern.end()).div_euclid(stride) + 1).max(0);
        let first_above = ((boundary - start + stride - 1) / stride).min(count);
        if wholly_below > 0 {
            self.below.push(pattern.clone().repeated(0..wholly_below, stride));
        }
        for copy in wholly_below..first_above {
            self.add(pattern.clone().moved(copy * stride), boundary);
        }
        if first_above < count {
            self.above.push(pattern.repeated(first_above..count, stride));
        }
    }
}
