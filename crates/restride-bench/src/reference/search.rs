//! Which scale and zero point a search must keep for one group, straight from the definition.

use restride::Role;

use super::Place;
use super::arithmetic::Arithmetic;
use super::found::{Group, largest, r};
use crate::number::{decode, encode};

/// One scale and zero point, as they are stored.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) scale: f64,
    pub(super) zero_point: f64,
}

struct Element {
    value: f64,
    importance: f64,
}

impl Group<'_> {
    /// The winner for the group that has these sizes and starts at `first`.
    pub(super) fn search(&self, sizes: &[usize], first: &[usize]) -> Candidate {
        let elements = self.elements(sizes, first);
        let dims = &self.reference.ways[0].part.dims;
        let most_points: usize = dims.iter().zip(sizes).map(|(dim, size)| dim.min(size)).product();
        let fits =
            |miss: &f64| miss * miss * most_points.next_power_of_two() as f64 <= 2f64.powi(30);
        let most_miss = (0..=11).rev().map(|bits| 2f64.powi(bits)).find(fits).unwrap_or(1.0);
        let sum = |&candidate: &Candidate| {
            let errors = elements.iter().map(|element| self.error(candidate, element, most_miss));
            r(errors.sum())
        };
        let sums =
            self.candidates(most_points).into_iter().map(|candidate| (sum(&candidate), candidate));
        sums.min_by(|x, y| x.0.total_cmp(&y.0)).expect("the plain formula is a candidate").1
    }

    fn candidates(&self, most_points: usize) -> Vec<Candidate> {
        let (limit, stored) = (self.limit(), self.scale_type());
        let scale_for = |stretch| decode(stored, encode(stored, self.scale(stretch), false, true));
        let code = r(limit / 7.5).min(1.0);
        let is_weighted = self.scheme.search.iter().any(|search| search.importance.is_some());
        let more = if is_weighted { 6 } else { 0 };
        let (count, below, spacing) = match self.integers() {
            None => (15, 10.5, r(limit / 24.0)),
            Some(_) if self.scheme.fractional_zero_points => {
                (6 + more, f64::from(2 + more), r(limit / 50.0).min(r(0.3)))
            }
            Some(_) if self.finds_zero_point() => (12, 2.5, r(r(0.2) * code)),
            Some(_) if limit >= 24.0 && is_weighted && most_points <= 64 => (49, 16.0, 0.5),
            Some(_) if limit >= 24.0 && is_weighted => (23, 16.0, 0.5),
            Some(_) if limit >= 24.0 => (15, 11.0, r(0.3)),
            Some(_) => (15, 4.5, r(0.25 * code)),
        };
        let first = r(limit - r(below * spacing));
        let scales =
            (0..count).map(|at| scale_for(r(limit / r(r(f64::from(at) * spacing) + first))));
        let plain = scale_for(1.0);
        let Some([least, greatest]) = self.integers().filter(|_| self.finds_zero_point()) else {
            let zero_point = self.known(Role::DstZeroPoint).unwrap_or_default();
            return [plain]
                .into_iter()
                .chain(scales)
                .map(|scale| Candidate { scale, zero_point })
                .collect();
        };
        let mut all = vec![Candidate { scale: plain, zero_point: self.zero_point(plain) }];
        let (above, below) = self.reach;
        let shifts = match self.scheme.fractional_zero_points {
            true => [-1.5, -0.5, 0.5, 1.5].map(|steps| r(steps * r(0.2))).to_vec(),
            false => vec![-0.5, 0.5],
        };
        for scale in scales {
            let centring = r(r(r(r(below - above) / 2.0) / scale) + least.midpoint(greatest));
            let zero_points = shifts.iter().map(|shift| self.storable(r(centring + shift), scale));
            all.extend(zero_points.map(|zero_point| Candidate { scale, zero_point }));
        }
        all
    }

    fn elements(&self, sizes: &[usize], first: &[usize]) -> Vec<Element> {
        let way = &self.reference.ways[0];
        let mut points = vec![Vec::new()];
        for ((&dim, &size), &start) in way.part.dims.iter().zip(sizes).zip(first) {
            let own = start..start + size.min(dim - start);
            let longer = |point: &Vec<usize>| {
                Vec::from_iter(own.clone().map(|at| [point, &[at][..]].concat()))
            };
            points = points.iter().flat_map(longer).collect();
        }
        let element = |point: &Vec<usize>| {
            let (ty, place) = (way.src.data_type, Place { moved: point, src: point, dst: point });
            let code = self.reference.inputs.srcs[0]
                .code(ty.bits(), way.src.offset(point.iter().copied()));
            let importance =
                way.parameter(Arithmetic { double: false, error: 0.0 }, Role::Importance, &place);
            Element { value: decode(ty, code), importance: importance.unwrap_or(1.0).abs() }
        };
        let mut elements: Vec<Element> = points.iter().map(element).collect();
        let most = elements.iter().map(|own| own.importance).fold(0.0, f64::max);
        let counts = most >= f32::MIN_POSITIVE.into()
            && elements.iter().all(|own| own.importance.is_finite());
        for own in &mut elements {
            own.importance = if counts { r(own.importance / most) } else { 1.0 };
        }
        elements
    }

    fn error(&self, candidate: Candidate, element: &Element, most_miss: f64) -> f64 {
        let global = self.known(Role::DstGlobalScale).map_or(1.0, r);
        let (step, to) = (r(candidate.scale * global), self.code_type());
        let exact = r(r(element.value * r(1.0 / step)) + candidate.zero_point);
        let (code, spread) = match self.integers() {
            Some([least, greatest]) => {
                (exact.clamp(least, greatest).round_ties_even(), (self.limit() / 4.0).max(1.0))
            }
            None => {
                (decode(to, encode(to, exact.clamp(-largest(to), largest(to)), false, true)), 1.0)
            }
        };
        let miss = r(r(exact - code) * r(r(step / self.size()) * r(most_miss * spread)));
        // The lesser of a NaN and a number is the number.
        r(r(miss * miss) * element.importance).min(most_miss * most_miss).round_ties_even()
    }
}
