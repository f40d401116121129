//! Lists the rows of a recode, in the order of its destination.

use restride_cpu_kernels::convert::recode::{Parameters, Row};
use restride_cpu_kernels::convert::{BLOCK, CHUNK, GRAIN, Pattern, Stretch};
use restride_cpu_kernels::moves::{Loops, offsets};
use restride_cpu_kernels::{Loop, Pair};

use crate::schedule::image::Image;
use crate::schedule::nest::Few;
use crate::schedule::steps::Spread;
use crate::schedule::tiling::BoxLoops;

/// What a recode may store to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    /// Only its own elements.
    Elements,
    /// Also the gaps between its elements, and a [`BLOCK`] of elements past the last.
    Image,
}

/// The arrays that a recode goes through.
#[derive(Clone, Copy)]
pub(super) struct Traversal<'a> {
    pub(super) loops: &'a BoxLoops,
    pub(super) images: Pair<&'a Image>,
    /// The layout over which the parameters are spread. It has the destination's order.
    pub(super) layout: &'a Image,
    pub(super) room: Room,
}

/// Goes through the stretches of a parameter, in rising order.
struct Reader {
    stretches: std::iter::Peekable<std::vec::IntoIter<Stretch>>,
    pattern: Pattern,
}

impl Reader {
    /// The stretch that holds the element `at`, or else the next one.
    fn stretch_at(&mut self, at: u32) -> Option<Stretch> {
        while self.stretches.next_if(|own| own.start + own.len <= at).is_some() {}
        self.stretches.peek().copied()
    }

    /// The position of an element's value.
    fn value_of(&self, stretch: Stretch, at: u32) -> u32 {
        stretch.from + if self.pattern == Pattern::Same { 0 } else { at - stretch.start }
    }
}

impl Traversal<'_> {
    /// Finds the longest run that both images and the layout of the parameters have in common. It
    /// gives that run's length in elements, and the positions of the loops that repeat the run.
    fn run(&self) -> (usize, Few<usize>) {
        let (Pair { from, to }, extents) = (self.images, &self.loops.extents);
        let mut order: Few<usize> = (0..extents.len()).filter(|&at| extents[at].size > 1).collect();
        order.sort_by_key(|&at| self.layout.strides[at]);
        let mut len = 1;
        while let Some(&at) = order.first()
            && let stride = self.layout.strides[at]
            && [from.strides[at], to.strides[at]] == [stride; 2]
            && (stride == len || self.room == Room::Image && len < BLOCK)
        {
            len += (extents[at].size - 1) * stride;
            order.remove(0);
        }
        (len, order)
    }

    pub(super) fn run_len(&self) -> usize {
        self.run().0
    }

    /// The rows of the recode. None if its stretches are too short for the kernel, which takes a
    /// [`BLOCK`] at a time.
    pub(super) fn rows(&self, spreads: Parameters<&Spread>) -> Option<Vec<Row>> {
        let (len, outer) = self.run();
        let offsets_in = |image: &Image| {
            let of = |&at: &usize| Loop {
                size: self.loops.extents[at].size,
                from: self.layout.strides[at],
                to: image.strides[at],
            };
            offsets(&outer.iter().map(of).collect::<Loops>())
        };
        let [mut scales, mut zero_points] =
            [spreads.scale, spreads.zero_point].map(|spread| Reader {
                stretches: spread.whole_stretches().into_iter().peekable(),
                pattern: spread.pattern(),
            });
        let mut rows = Vec::new();
        for (src, dst) in offsets_in(self.images.from).into_iter().zip(offsets_in(self.images.to)) {
            let (first, end, mut at) = (src.from, src.from + len as u32, src.from);
            while at < end {
                let (scale, zero_point) = (scales.stretch_at(at)?, zero_points.stretch_at(at)?);
                // The stretches need not cover the gaps of an image. So if `at` lies in a gap
                // before the next stretch of either parameter, it skips to the start of that
                // stretch.
                at = at.max(scale.start).max(zero_point.start);
                let past = end.min(scale.start + scale.len).min(zero_point.start + zero_point.len);
                // Long stretches are cut, so that the traffic can advance in between.
                let past = if past as usize >= at as usize + CHUNK + BLOCK {
                    at + CHUNK as u32
                } else {
                    past
                };
                if at < past {
                    let firsts = Parameters {
                        scale: scales.value_of(scale, at),
                        zero_point: zero_points.value_of(zero_point, at),
                    };
                    let starts = Pair { from: src.to + at - first, to: dst.to + at - first };
                    append(
                        &mut rows,
                        Row {
                            starts,
                            len: past - at,
                            count: 1,
                            firsts,
                            strides: Parameters::default(),
                        },
                    );
                    at = past;
                }
            }
        }
        self.in_blocks(rows)
    }

    /// Lengthens each stretch that is too short for the kernel to a [`BLOCK`]. None if there is
    /// such a stretch and the recode may store only its own elements. It is also None if the kernel
    /// would compute more than 1.5 times as many elements as the image has.
    fn in_blocks(&self, rows: Vec<Row>) -> Option<Vec<Row>> {
        let mut all = Vec::with_capacity(rows.len());
        for row in rows {
            if row.has_blocks() {
                all.push(row);
            } else if self.room == Room::Elements {
                return None;
            } else {
                all.extend(
                    (0..row.count).map(|at| Row { len: BLOCK as u32, ..stretch_of(&row, at) }),
                );
            }
        }
        let work = |row: &Row| match row.len as usize {
            ..BLOCK => row.elements(),
            len => len.next_multiple_of(BLOCK) * row.count as usize,
        };
        let points = self.layout.len.next_multiple_of(GRAIN);
        (2 * all.iter().map(work).sum::<usize>() <= 3 * points).then_some(all)
    }
}

/// The stretch at the position `at` of a row, as a row of its own. `at` may be the row's count,
/// which gives the stretch that would continue the row.
fn stretch_of(row: &Row, at: u32) -> Row {
    let Row { starts, len, firsts, strides, .. } = *row;
    Row {
        starts: Pair { from: starts.from + at * len, to: starts.to + at * len },
        count: 1,
        firsts: Parameters {
            scale: firsts.scale + at * strides.scale,
            zero_point: firsts.zero_point + at * strides.zero_point,
        },
        ..*row
    }
}

/// Adds a row that has one stretch. If that stretch continues the last row, it is merged into that
/// row instead.
fn append(rows: &mut Vec<Row>, next: Row) {
    if let Some(last) = rows.last_mut().filter(|last| last.elements() + next.elements() <= CHUNK) {
        let mut strides = last.strides;
        if last.count == 1 {
            strides.scale = next.firsts.scale.saturating_sub(last.firsts.scale);
            strides.zero_point = next.firsts.zero_point.saturating_sub(last.firsts.zero_point);
        }
        let following = stretch_of(&Row { strides, ..*last }, last.count);
        if (following.starts, following.len, following.firsts)
            == (next.starts, next.len, next.firsts)
        {
            return *last = Row { strides, count: last.count + 1, ..*last };
        }
    }
    rows.push(next);
}
