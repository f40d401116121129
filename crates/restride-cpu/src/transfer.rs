//! The runs of a box that go from one memory to another.

use restride_plan::Mapping;

use crate::layout::{Array, Few, Nest, Style, Tiling};
use crate::simd::LINE;

/// The most bytes in a span, and what the ends of one inside a run are aligned to.
pub(crate) const SPAN_BYTES: usize = 1024;

/// How many runs of `len` go in a span of `most`, which is a power of two. Each takes a line or more.
#[inline(always)]
pub(crate) fn runs_in_span(len: usize, most: usize) -> usize {
    (most >> len.next_power_of_two().max(LINE).ilog2()).min(u16::MAX.into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// One of the plan's.
    Buffer(usize),
    /// At this offset in bytes.
    Scratch(usize),
    /// Each element is its own offset, in 64 bits.
    Indices,
}

/// One end of a transfer. All numbers count elements.
#[derive(Clone, Debug)]
pub(crate) struct End {
    pub(crate) place: Place,
    pub(crate) base: i64,
    /// For each loop of the nest, and then each shared one.
    pub(crate) strides: Few<i64>,
}

impl End {
    /// Where the box with these ranges starts. They are of the loops after its `own` ones.
    #[inline(always)]
    pub(crate) fn first(&self, own: usize, ranges: &[(i64, i64)]) -> i64 {
        let steps = self.strides[own..].iter().zip(ranges);
        let steps = steps.filter(|_| !matches!(self.place, Place::Scratch(_)));
        self.base + steps.map(|(stride, range)| stride * range.0).sum::<i64>()
    }

    pub(crate) fn in_nest(nest: &Nest, place: Place, mapping: &Mapping, tiling: &Tiling) -> Self {
        Self {
            place,
            base: mapping.offset(&nest.origin),
            strides: nest.strides(mapping, &tiling.dims),
        }
    }

    pub(crate) fn of(image: &Array) -> Self {
        let strides = image.strides.iter().map(|&stride| stride as i64).collect();
        Self { place: Place::Scratch(image.offset), base: 0, strides }
    }
}

/// A loop of a transfer.
#[derive(Clone, Copy, Debug)]
struct Row {
    size: i64,
    /// The shared loop that it is, which is shorter in a last box.
    shared: Option<usize>,
    strides: [i64; 2],
}

#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) ends: [End; 2],
    pub(crate) bits: u32,
    /// How many of the ends' strides are the nest's own.
    own: usize,
    /// The loops that make a run, and the others.
    run: Few<Row>,
    rows: Few<Row>,
    pub(crate) has_gaps: bool,
    /// Whether elements of 4 bits stay two to a byte in scratch memory. Each run has whole bytes then.
    pub(crate) is_packed: bool,
}

impl Transfer {
    /// `sizes` has `own` loops of the nest, and then the shared ones.
    pub(crate) fn new(
        ends: [End; 2],
        bits: u32,
        (sizes, own): (&[(usize, bool)], usize),
        style: Style,
    ) -> Self {
        let each = sizes.iter().enumerate().map(|(at, &(size, is_whole))| {
            let shared = at.checked_sub(own).filter(|_| !is_whole);
            Row { size: size as i64, shared, strides: [ends[0].strides[at], ends[1].strides[at]] }
        });
        let mut rows: Few<Row> = each.filter(|row| row.size > 1 && row.strides[1] != 0).collect();
        rows.sort_by_key(|row| row.strides[1].unsigned_abs());
        let (mut run, mut len, mut has_gaps) = (Few::<Row>::new(), 1, false);
        while let Some(&Row { size, strides: [from, to], .. }) = rows.first()
            && from == to
            && style.continues(len as usize, from, bits.div_ceil(8) as usize)
            && run.last().is_none_or(|last| last.shared.is_none())
        {
            has_gaps |= from > len;
            len += (size - 1) * from;
            run.push(rows.remove(0));
        }
        Self { ends, bits, own, run, rows, has_gaps, is_packed: false }
    }

    /// The bytes of a full box's runs.
    pub(crate) fn run_bytes(&self) -> usize {
        let len = 1 + self.run.iter().map(|row| (row.size - 1) * row.strides[0]).sum::<i64>();
        (len as usize * self.bits as usize).div_ceil(8)
    }

    pub(crate) fn runs(&self) -> usize {
        self.rows.iter().map(|row| row.size as usize).product()
    }

    /// The bytes of a full box.
    pub(crate) fn bytes(&self) -> usize {
        self.runs() * self.run_bytes()
    }

    /// Whether a full box that starts at this address stores only whole lines.
    pub(crate) fn stores_lines_from(&self, start: *mut u8) -> bool {
        let strides = self.rows.iter().map(|row| row.strides[1] as usize).fold(0, |all, x| all | x);
        (start.addr() | self.run_bytes() | strides.wrapping_mul(self.bits as usize / 8))
            .is_multiple_of(LINE)
    }

    /// The most spans in a box.
    pub(crate) fn spans(&self) -> usize {
        let (bytes, first) = (self.run_bytes(), self.rows.first().map_or(1, |x| x.size as usize));
        match bytes > SPAN_BYTES {
            true => self.runs() * (bytes.div_ceil(SPAN_BYTES) + 1),
            false if self.bits == 4 => self.runs(),
            false => self.runs() / first * first.div_ceil(runs_in_span(bytes, SPAN_BYTES)),
        }
    }

    /// Where the box with these ranges starts at one end.
    #[inline(always)]
    pub(crate) fn first(&self, end: usize, ranges: &[(i64, i64)]) -> i64 {
        self.ends[end].first(self.own, ranges)
    }

    /// The offset of a byte in each line that a box with these counts loads, from its start.
    pub(crate) fn source_lines(&self, counts: &[i64]) -> Vec<u32> {
        let ranges: Few<_> = counts.iter().map(|&count| (0, count)).collect();
        let (first, bytes, mut lines) =
            (self.first(0, &ranges), self.bits as usize / 8, Vec::new());
        self.each_runs(&ranges, |Runs { starts, strides, count, len }| {
            for start in
                (0..count).map(|run| (starts[0] + run * strides[0] - first) as usize * bytes)
            {
                let end = start + len as usize * bytes;
                let last = Some(end - 1).filter(|_| !(start | end).is_multiple_of(LINE));
                lines.extend((start..end).step_by(LINE).chain(last).map(|at| at as u32));
            }
        });
        lines
    }

    /// Gives the runs of the box with these ranges.
    #[inline(always)]
    pub(crate) fn each_runs(&self, ranges: &[(i64, i64)], mut visit: impl FnMut(Runs)) {
        let size = |row: &Row| row.shared.map_or(row.size, |at| ranges[at].1);
        let last: i64 = self.run.iter().map(|row| (size(row) - 1) * row.strides[0]).sum();
        let (count, strides) =
            self.rows.first().map_or((1, [0; 2]), |row| (size(row), row.strides));
        let starts = [self.first(0, ranges), self.first(1, ranges)];
        let mut runs = Runs { starts, strides, count, len: last + 1 };
        // Each loop has two values or more, so no box has as many as these.
        let mut indices = [0; 16];
        'rows: loop {
            visit(runs);
            for (row, index) in self.rows.iter().skip(1).zip(&mut indices) {
                let steps = if *index + 1 < size(row) { 1 } else { -*index };
                *index += steps;
                runs.starts[0] += steps * row.strides[0];
                runs.starts[1] += steps * row.strides[1];
                if steps == 1 {
                    continue 'rows;
                }
            }
            return;
        }
    }
}

/// Runs of `len` elements at equal distances, with a start and a stride for each end.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub(crate) starts: [i64; 2],
    pub(crate) strides: [i64; 2],
    pub(crate) count: i64,
    pub(crate) len: i64,
}
