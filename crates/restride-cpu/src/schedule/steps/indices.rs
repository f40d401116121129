//! The *indices* of an image's elements, which pick their random words for stochastic rounding.

use restride_cpu_kernels::convert::{CHUNK, IndexRun};

use crate::schedule::image::Image;
use crate::schedule::nest::Few;
use crate::schedule::tiling::BoxLoops;
use crate::schedule::transfer::End;

#[derive(Debug)]
pub(crate) struct Indices {
    /// Gives the index of a box's first point.
    pub(crate) end: End,
    /// How much the index grows along a run.
    pub(crate) step: i64,
    /// The runs of each chunk.
    pub(crate) runs: Vec<Vec<IndexRun>>,
}

/// Neighbouring elements of an image whose indices are evenly spaced.
struct Run {
    len: usize,
    step: i64,
    /// The positions of the loops that repeat it.
    outer: Few<usize>,
}

impl Run {
    fn new(loops: &BoxLoops, end: &End, image: &Image) -> Self {
        let mut outer: Few<usize> =
            (0..loops.extents.len()).filter(|&at| loops.extents[at].size > 1).collect();
        outer.sort_by_key(|&at| image.strides[at]);
        let (step, mut len) = (outer.first().map_or(1, |&at| end.strides[at]), 1);
        while let Some(&at) = outer.first()
            && image.strides[at] == len
            && end.strides[at] == step * len as i64
        {
            len *= loops.extents[outer.remove(0)].size;
        }
        Self { len, step, outer }
    }
}

impl Indices {
    pub(super) fn new(loops: &BoxLoops, end: &End, image: &Image) -> Self {
        let Run { len, step, outer } = Run::new(loops, end, image);
        let mut runs = vec![Vec::new(); image.len.div_ceil(CHUNK)];
        for mut number in 0..outer.iter().map(|&at| loops.extents[at].size).product() {
            let (mut element, mut index) = (0, 0);
            for &at in &outer {
                let size = loops.extents[at].size;
                element += number % size * image.strides[at];
                index += (number % size) as i64 * end.strides[at];
                number /= size;
            }
            let past = element + len;
            while element < past {
                let len = (past - element).min(CHUNK - element % CHUNK);
                let run = IndexRun {
                    start: (element % CHUNK) as u32,
                    len: len as u32,
                    index: index as u64,
                };
                runs[element / CHUNK].push(run);
                (element, index) = (element + len, index + len as i64 * step);
            }
        }
        Self { end: end.clone(), step, runs }
    }

    /// Whether an image has long runs of consecutive indices. Four elements then share each turn of the generator.
    pub(super) fn are_consecutive_in(loops: &BoxLoops, end: &End, image: &Image) -> bool {
        let run = Run::new(loops, end, image);
        run.step == 1 && run.len >= IndexRun::LEAST_SHARING_LEN
    }
}
