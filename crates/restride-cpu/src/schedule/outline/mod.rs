//! Cuts a stage into the outlines of its regions.
//!
//! Each axis is cut into [segments] on its own, and each combination of one segment from every axis
//! is a region. The *main axis* is the axis along which the pieces are joined, or else the first
//! axis. The main axis is cut first, because its segment decides which pieces the region has.

mod alike;
mod segments;
mod stripes;

use std::collections::HashMap;
use std::ops::Range;

use restride_plan::{Arrangement, AxisId, Stage};

pub(crate) use self::alike::Translation;
use self::alike::{Description, Location};
pub(crate) use self::segments::Neighbours;
use self::segments::{Axis, PieceStripe, Segment};
use self::stripes::Stripe;
use super::nest::{AxisLoop, Few, Nest, Outline, Target};

/// A stage may have this many cells, plus [`CELLS_PER_PIECE`] for each piece. More would take too
/// long to schedule.
const MOST_CELLS: usize = 1 << 14;
const CELLS_PER_PIECE: usize = 32;

/// The outlines of a stage's regions, and each place where one is used.
#[derive(Default)]
pub(crate) struct Outlines {
    /// The regions that differ in more than their place.
    pub(crate) distinct: Vec<Outline>,
    pub(crate) placements: Vec<Placement>,
}

/// A *placement* is one use of a region. The parts of a concat or a split that are alike all use
/// the same regions, each with a [`Translation`] of its own.
#[derive(Debug)]
pub(crate) struct Placement {
    /// The region's position among the distinct ones.
    pub(crate) region: usize,
    pub(crate) translation: Translation,
}

/// The first segment of the main axis that has some [shape](alike::Shape). Later segments of that
/// shape use its regions.
struct Original {
    location: Location,
    regions: Range<usize>,
}

/// The regions of a stage, or None if they have too many cells.
pub(crate) fn outlines(stage: &Stage, neighbours: Neighbours) -> Option<Outlines> {
    let count = stage.pieces().len();
    let axis = match stage.arrangement() {
        Arrangement::Joined(join) => join.axis,
        Arrangement::Single => AxisId::new(0),
    };
    let (mut all, mut originals) = (Outlines::default(), HashMap::<_, Original>::new());
    let mut cells_left = MOST_CELLS + CELLS_PER_PIECE * count;
    let main = Axis { stage, axis, pieces: 0..count, neighbours };
    for segment in main.segments()? {
        let description = (count > 1).then(|| Description::of(stage, axis, &segment));
        let (regions, translation) = if let Some(own) = &description
            && let Some(original) = originals.get(&own.shape)
        {
            (original.regions.clone(), Translation::between(&original.location, &own.location))
        } else {
            let first_region = all.distinct.len();
            all.distinct.append(&mut outlines_of(&segment, &main, cells_left)?);
            let regions = first_region..all.distinct.len();
            if let Some(Description { shape, location }) = description {
                originals.insert(shape, Original { location, regions: regions.clone() });
            }
            (regions, Translation::default())
        };
        cells_left = cells_left.checked_sub(cell_count(&all.distinct[regions.clone()]))?;
        let place = |region| Placement { region, translation: translation.clone() };
        all.placements.extend(regions.map(place));
    }
    Some(all)
}

/// How many cells these outlines have. A target that is all padding counts as one cell, because it
/// takes as long to schedule.
fn cell_count(outlines: &[Outline]) -> usize {
    outlines.iter().flat_map(|own| &own.targets).map(|target| target.cells.len().max(1)).sum()
}

/// The regions of a segment of the main axis, or None if they have more than `most_cells`.
fn outlines_of(segment: &Segment, main: &Axis<'_>, most_cells: usize) -> Option<Vec<Outline>> {
    let rank = main.stage.rank();
    let origin = Nest { piece: 0, origin: smallvec::smallvec![0; rank], loops: Few::new() };
    let target = Target { bounds: origin.clone(), cells: vec![origin] };
    let point = Outline { shared: Few::new(), targets: vec![target] };
    let mut outlines = vec![extended(&point, main.axis, segment, |_, stripe| stripe.piece)];
    for axis in AxisId::all(rank).filter(|&axis| axis != main.axis) {
        let others = Axis { axis, pieces: segment.pieces.clone(), ..*main }.segments()?;
        let targets = others.iter().flat_map(|other| &other.targets);
        let cells: usize = targets.map(|target| target.cells.len().max(1)).sum();
        if cells * cell_count(&outlines) > most_cells {
            return None;
        }
        let with_each = |outline| {
            others.iter().map(move |other| extended(outline, axis, other, |nest, _| nest.piece))
        };
        outlines = outlines.iter().flat_map(with_each).collect();
    }
    Some(outlines)
}

/// Extends an outline to one more axis, on which it covers this segment. `piece_of` says which
/// piece each new nest lies in.
fn extended(
    outline: &Outline,
    axis: AxisId,
    segment: &Segment,
    piece_of: fn(&Nest, &PieceStripe) -> usize,
) -> Outline {
    let loops = |stripe: &Stripe| -> Few<AxisLoop> {
        stripe
            .repeats
            .iter()
            .map(|own| AxisLoop { axis, weight: own.weight, size: own.size })
            .collect()
    };
    let extend = |nest: &Nest, own: &PieceStripe| {
        let mut nest = Nest { piece: piece_of(nest, own), ..nest.clone() };
        nest.origin[axis] = own.stripe.range.start;
        nest.loops.extend(loops(&own.stripe));
        nest
    };
    let mut targets = Vec::new();
    for target in &outline.targets {
        for own in &segment.targets {
            let cells = target
                .cells
                .iter()
                .flat_map(|cell| own.cells.iter().map(|stripe| extend(cell, stripe)));
            targets.push(Target {
                bounds: extend(&target.bounds, &own.bounds),
                cells: cells.collect(),
            });
        }
    }
    Outline {
        shared: outline.shared.iter().copied().chain(loops(&segment.shared)).collect(),
        targets,
    }
}
