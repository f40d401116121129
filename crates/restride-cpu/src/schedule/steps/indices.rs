//! For stochastic rounding, each element has an *index*, which is its row-major position in the
//! tensor and decides its random word. This has nothing to do with the index of a gather or a
//! scatter.
//!
//! The indices of an image are listed as *runs*, which are neighbouring elements whose indices are
//! evenly spaced.

use restride_cpu_kernels::convert::{CHUNK, IndexRun};

use crate::schedule::image::Image;
use crate::schedule::nest::Few;
use crate::schedule::tiling::BoxLoops;
use crate::schedule::transfer::End;

#[derive(Debug)]
pub(crate) struct Indices {
    /// Gives the index of a box's first point.
    pub(crate) end: End,
    /// How much the index grows from one element of a run to the next.
    pub(crate) stride: i64,
    /// The runs of each chunk.
    pub(crate) runs: Vec<Vec<IndexRun>>,
}

/// Neighbouring elements of an image whose indices are evenly spaced.
struct Run {
    len: usize,
    stride: i64,
    /// The positions of the loops that repeat it.
    outer: Few<usize>,
}

impl Run {
    fn new(loops: &BoxLoops, end: &End, image: &Image) -> Self {
        let mut outer: Few<usize> =
            (0..loops.extents.len()).filter(|&at| loops.extents[at].size > 1).collect();
        outer.sort_by_key(|&at| image.strides[at]);
        let (stride, mut len) = (outer.first().map_or(1, |&at| end.strides[at]), 1);
        while let Some(&at) = outer.first()
            && image.strides[at] == len
            && end.strides[at] == stride * len as i64
        {
            len *= loops.extents[outer.remove(0)].size;
        }
        Self { len, stride, outer }
    }
}

impl Indices {
    pub(super) fn new(loops: &BoxLoops, end: &End, image: &Image) -> Self {
        let Run { len, stride, outer } = Run::new(loops, end, image);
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
                (element, index) = (element + len, index + len as i64 * stride);
            }
        }
        Self { end: end.clone(), stride, runs }
    }

    /// Whether an image has long runs of consecutive indices. One call of the random generator then
    /// serves four elements.
    pub(super) fn are_consecutive_in(loops: &BoxLoops, end: &End, image: &Image) -> bool {
        let run = Run::new(loops, end, image);
        run.stride == 1 && run.len >= IndexRun::LEAST_SHARING_LEN
    }
}
