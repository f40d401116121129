//! A *search* tries several scales for each group, its *candidates*, and keeps the one with the
//! least sum of errors. It runs once the groups have been reduced.
//!
//! Each group has one more word for each candidate. Every thread computes a candidate's scale for
//! its own points, and adds their errors to that word, so the loop over the candidates needs no
//! barrier.

use restride_common::DataType;
use restride_ir::symbolic::{Context, Element};
use restride_ir::{CompareOp, Conversion, Type, Value};
use restride_plan::Trials;

use super::{LocalGroups, results};
use crate::emit::convert::{self, Typed};
use crate::emit::frame::Frame;
use crate::emit::loaded::Loaded;
use crate::emit::program::{self, Reads};

impl LocalGroups<'_> {
    /// Adds the errors of a thread's points to the sums of their groups. `of_points` has the number
    /// of each point's group.
    pub(super) fn sum_errors(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        loaded: &Loaded<'_>,
        trials: &Trials,
        of_points: &[Element],
    ) {
        let class = loaded.class;
        let found = class.work.grouping().iter().flat_map(|own| &own.found).collect::<Vec<_>>();
        let keys: Vec<_> = (0..class.work.reductions().len())
            .map(|word| self.words(cx, of_points, word).load(cx, self.place))
            .collect();
        let (mut counted, mut points) = (Vec::new(), Vec::<Reads>::new());
        for (index, has_data) in loaded.has_data.iter().enumerate().filter(|(_, x)| !x.is_never()) {
            let own: Vec<Value> =
                keys.iter().map(|all| all[index].code(&mut cx.builder, 32)).collect();
            points.push(Reads { reduced: results(class, &own), ..loaded.reads(frame, cx, index) });
            counted.push(Element::at(of_points[index].offset.clone(), has_data.clone()));
        }
        cx.repeat(trials.candidates as i32, &[], |cx, candidate, _| {
            let number = cx.lower(&candidate);
            let number = cx.builder.convert(Conversion::Truncate, Type::I32, number);
            let number =
                cx.builder.convert(Conversion::IntToFloat { signed: true }, Type::F32, number);
            let mut errors = Vec::new();
            // Identical instructions are merged, so a scale is computed only once for the points
            // that are known to share a group.
            for mut reads in points {
                reads.candidate = Some(number);
                for found in &found {
                    reads.find(cx, found, class.inputs[found.input].data_type);
                }
                let error = program::evaluate(cx, &trials.error, &reads, DataType::S32);
                errors.push(convert::round_small(&mut cx.builder, error));
            }
            let word = candidate + self.groups.first_sum as i64;
            self.words_at(cx, &counted, &word).add(cx, self.place, &errors);
            Vec::new()
        });
    }

    /// The number of the candidate that has won in a group, as an `F32`.
    pub(super) fn winner(&self, cx: &mut Context, group: &[Element; 1]) -> Value {
        let sum_of = |cx: &mut Context, word: usize| {
            let bits = self.words(cx, group, word).load(cx, self.place)[0];
            convert::decode(&mut cx.builder, Typed { bits, ty: DataType::S32 }, Type::F32)
        };
        let first = self.groups.first_sum;
        let (mut least, mut winner) = (sum_of(cx, first), cx.builder.float(Type::F32, 0.0));
        for word in first + 1..self.groups.words {
            let (sum, b) = (sum_of(cx, word), &mut cx.builder);
            let (wins, number) =
                (b.compare(CompareOp::Lt, sum, least), b.float(Type::F32, (word - first) as f64));
            (least, winner) = (b.select(wins, sum, least), b.select(wins, number, winner));
        }
        winner
    }
}
