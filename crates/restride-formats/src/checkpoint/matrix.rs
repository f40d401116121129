//! A matrix of floats or of codes, which is read in bands of rows that stay in the cache.

use std::borrow::Cow;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;

use restride::{DataType, Engine, MemoryDesc, Output, Reorder, Result, Scale, Stream, ZeroPoint};

const BAND_ELEMENTS: usize = 1 << 15;
/// Packed zero points have this many rows in a word.
const BAND_MULTIPLE: usize = 8;

/// Rows of codes, of scales or of zero points.
#[derive(Clone)]
pub(super) struct Rows<'a> {
    pub(super) data_type: DataType,
    pub(super) tag: &'static str,
    pub(super) bytes: Cow<'a, [u8]>,
}

impl<'a> Rows<'a> {
    pub(super) fn plain(data_type: DataType, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { data_type, tag: "ab", bytes: bytes.into() }
    }

    pub(super) fn desc(&self, dims: [usize; 2]) -> Result<MemoryDesc> {
        MemoryDesc::new(&dims, self.data_type, self.tag)
    }

    fn slicer(&self, columns: usize) -> Result<Slicer<'_>> {
        let first = self.desc([1, columns])?;
        let (height, step) = (first.padded_dims()[0], first.size_in_bytes());
        Ok(Slicer { bytes: &self.bytes, height, step })
    }
}

struct Slicer<'a> {
    bytes: &'a [u8],
    /// How many rows share words, and how many bytes those have.
    height: usize,
    step: usize,
}

impl Slicer<'_> {
    fn slice(&self, rows: &Range<usize>) -> &[u8] {
        &self.bytes
            [rows.start / self.height * self.step..rows.end.div_ceil(self.height) * self.step]
    }
}

/// What turns codes into values.
pub(super) struct Scaling<'a> {
    /// The rows and columns that share a scale.
    pub(super) group: [usize; 2],
    pub(super) scales: Rows<'a>,
    pub(super) zero_points: Option<Rows<'a>>,
    /// The zero point of all groups, if they have none of their own.
    pub(super) offset: i32,
}

pub(super) struct Matrix<'a> {
    pub(super) dims: [usize; 2],
    pub(super) codes: Rows<'a>,
    pub(super) scaling: Option<Scaling<'a>>,
}

impl<'a> Matrix<'a> {
    pub(super) fn plain(dims: [usize; 2], data_type: DataType, bytes: &'a [u8]) -> Self {
        Self { dims, codes: Rows::plain(data_type, bytes), scaling: None }
    }

    fn group(&self) -> [usize; 2] {
        self.scaling.as_ref().map_or([1, 1], |scaling| scaling.group)
    }

    /// Where rows share scales, no band has rows with different ones.
    pub(super) fn bands(&self) -> Vec<Range<usize>> {
        let [rows, columns] = self.dims;
        let height = (BAND_ELEMENTS / columns.max(1)).max(1).next_multiple_of(BAND_MULTIPLE);
        let cut = |whole: Range<usize>, step: usize| {
            whole.clone().step_by(step).map(move |start| start..whole.end.min(start + step))
        };
        let block = if self.group()[0] > 1 { self.group()[0] } else { height };
        cut(0..rows, block).flat_map(|block| cut(block, height)).collect()
    }

    pub(super) fn reader(&self, bands: &[Range<usize>], to: DataType) -> Result<Reader<'_>> {
        let mut reorders = BTreeMap::new();
        for height in bands.iter().map(Range::len) {
            if let Entry::Vacant(entry) = reorders.entry(height) {
                entry.insert(self.reorder(height, to)?);
            }
        }
        let groups = self.dims[1].div_ceil(self.group()[1]);
        let scaling = self.scaling.as_ref();
        let zero_points = scaling.and_then(|scaling| scaling.zero_points.as_ref());
        Ok(Reader {
            reorders,
            stream: Engine::cpu().stream()?,
            group_rows: self.group()[0],
            codes: self.codes.slicer(self.dims[1])?,
            scales: scaling.map(|scaling| scaling.scales.slicer(groups)).transpose()?,
            zero_points: zero_points.map(|rows| rows.slicer(groups)).transpose()?,
        })
    }

    fn reorder(&self, height: usize, to: DataType) -> Result<Reorder> {
        let dims = [height, self.dims[1]];
        let mut builder =
            Reorder::builder(&self.codes.desc(dims)?, &MemoryDesc::row_major(&dims, to)?);
        if let Some(Scaling { group, scales, zero_points, offset }) = &self.scaling {
            let groups = [(0, group[0]), (1, group[1])];
            let counts = [0, 1].map(|dim| dims[dim].div_ceil(group[dim]));
            builder = builder.src_scale(Scale::per_group(&groups).layout(&scales.desc(counts)?));
            if let Some(rows) = zero_points {
                let layout = rows.desc(counts)?;
                builder = builder.src_zero_point(ZeroPoint::per_group(&groups).layout(&layout));
            } else if *offset != 0 {
                builder = builder.src_zero_point(ZeroPoint::value(*offset));
            }
        }
        builder.build(&Engine::cpu())
    }
}

/// Gives a matrix's values in one type.
pub(super) struct Reader<'a> {
    /// One for each height of a band.
    reorders: BTreeMap<usize, Reorder>,
    stream: Stream,
    group_rows: usize,
    codes: Slicer<'a>,
    scales: Option<Slicer<'a>>,
    zero_points: Option<Slicer<'a>>,
}

impl Reader<'_> {
    pub(super) fn read<'a>(
        &'a self,
        band: &Range<usize>,
        into: impl Into<Output<'a>>,
    ) -> Result<()> {
        let mut binding = self.reorders[&band.len()].bind(self.codes.slice(band), into);
        let groups = band.start / self.group_rows..band.end.div_ceil(self.group_rows);
        if let Some(scales) = &self.scales {
            binding = binding.src_scales(scales.slice(&groups));
        }
        if let Some(zero_points) = &self.zero_points {
            binding = binding.src_zero_points(zero_points.slice(&groups));
        }
        binding.run(&self.stream)
    }

    /// Reads a band of another matrix like this plain one, from the start of `bytes`.
    pub(super) fn read_from(&self, bytes: &[u8], height: usize, into: &mut [f32]) -> Result<()> {
        self.reorders[&height].bind(bytes, into).run(&self.stream)
    }
}
