//! Chooses the weights to quantize, and says why not the others.

mod group_size;
mod patterns;

use std::collections::BTreeMap;

use restride::DataType::{Bf16, F16, F32};
use restride::{Error, ErrorKind, Result};

use self::group_size::Widths;
pub(crate) use self::patterns::{Patterns, Wish};
use super::layers::fused;
use super::layers::{Layer, Layers};
use super::source::{Model, Tensor};
use super::{Amount, Conversion, Format, LinearWeights, Reason};

/// What becomes of one tensor.
#[derive(Clone, Copy)]
pub(crate) struct Choice<'a> {
    pub(crate) tensor: &'a Tensor,
    pub(crate) layer: Layer,
    pub(crate) wish: Wish,
    /// Why it is not quantized.
    pub(crate) reason: Option<Reason>,
    /// The same, but for a fused layer it is the reason of the member that holds it back.
    cause: Option<Reason>,
}

pub(crate) struct Recipe<'a> {
    /// By the tensors' names.
    pub(crate) choices: BTreeMap<&'a str, Choice<'a>>,
    pub(crate) group_size: Option<usize>,
    pub(crate) suggested_group_size: Option<usize>,
    pub(crate) linear_weights: LinearWeights,
}

/// The weights that are quantized together or not at all. Most sets have one.
type Set<'a> = Vec<Choice<'a>>;

impl<'a> Recipe<'a> {
    /// Refuses to quantize nothing, and to leave most of a model alone unasked.
    pub(crate) fn new(
        conversion: &Conversion,
        model: &'a Model,
        layers: &Layers<'_>,
        patterns: &Patterns,
    ) -> Result<Self> {
        let format = conversion.format;
        let mut sets = sets(model, layers, patterns);
        for choice in sets.iter_mut().flatten() {
            choice.reason = objection(choice, layers, format);
        }
        let widths =
            Widths::of(sets.iter().filter(|set| set.iter().all(|x| x.reason.is_none())), format);
        let group_size = match format.group_size(conversion.group_size)? {
            Some(_) if format == Format::Int4 && conversion.group_size.is_none() => {
                Some(widths.best_size())
            }
            size => size,
        };
        for set in &mut sets {
            for choice in set.iter_mut().filter(|choice| choice.reason.is_none()) {
                let width = group_size::width(choice.tensor, format);
                let is_partial = group_size.is_some_and(|size| !width.is_multiple_of(size));
                choice.reason = is_partial.then_some(Reason::GroupSize);
            }
            hold_back_together(set);
        }
        let choices = sets.into_iter().flatten().map(|choice| (choice.tensor.name(), choice));
        let choices: BTreeMap<_, _> = choices.collect();
        let size_to_better = group_size.filter(|_| format.has_free_group_size());
        let recipe = Self {
            suggested_group_size: size_to_better.and_then(|size| widths.better_size(size)),
            linear_weights: count_linear_weights(choices.values(), layers),
            choices,
            group_size,
        };
        recipe.check_is_enough(model, layers, format)?;
        Ok(recipe)
    }

    fn check_is_enough(&self, model: &Model, layers: &Layers<'_>, format: Format) -> Result<()> {
        let is_skipped = |choice: &&Choice<'_>| {
            is_linear(choice, layers)
                && matches!(
                    choice.cause,
                    Some(Reason::GroupSize | Reason::OtherType | Reason::MergedExperts)
                )
        };
        let skipped: Vec<&Choice<'_>> = self.choices.values().filter(is_skipped).collect();
        let skipped_weights: u64 = skipped.iter().map(|x| x.tensor.element_count()).sum();
        let LinearWeights { quantized, all } = self.linear_weights;
        let (problem, shown) = if quantized.tensors == 0 {
            let matrices = self.choices.values().filter(|x| x.layer != Layer::NoMatrix);
            (format!("has no weight to quantize to {format}"), matrices.collect())
        } else if 2 * skipped_weights > all.weights {
            let percent = 100 * skipped_weights / all.weights;
            (format!("would have {percent}% of its linear weights left alone in {format}"), skipped)
        } else {
            return Ok(());
        };
        let mut by_reason = BTreeMap::<Reason, Vec<&str>>::new();
        for choice in shown {
            if let Some(reason) = choice.reason {
                by_reason.entry(reason).or_default().push(choice.tensor.name());
            }
        }
        let mut fix = match self.suggested_group_size {
            _ if by_reason.contains_key(&Reason::MergedExperts) => {
                "to quantize only the rest, exclude the experts (--exclude='*experts' or '*moe')"
                    .into()
            }
            Some(size) => format!("use a group size of {size} (--group-size={size})"),
            None if by_reason.contains_key(&Reason::GroupSize) => "use int8 or fp8".into(),
            None if by_reason.contains_key(&Reason::OtherType) => "convert it to f32 first".into(),
            None => "include the weights of linear layers by name, if it has any".into(),
        };
        for (reason, names) in by_reason {
            fix += &format!("\n  {} such as {}: {reason}", names.len(), names[0].escape_debug());
        }
        Err(Error::new(ErrorKind::InvalidArgument, model.name(), problem, fix))
    }
}

/// Puts each tensor into its set. A pattern that includes one member includes them all.
fn sets<'a>(model: &'a Model, layers: &Layers<'_>, patterns: &Patterns) -> Vec<Set<'a>> {
    let mut single = BTreeMap::new();
    for (name, tensor) in &model.tensors {
        let (layer, wish) = (layers.layer(tensor), patterns.wish(name));
        single.insert(name.as_str(), Choice { tensor, layer, wish, reason: None, cause: None });
    }
    let mut sets = Vec::new();
    for modules in fused::sets_of_one_format(&fused::matrix_modules(model)) {
        let take = |module: &&str| single.remove(format!("{module}.weight").as_str());
        let mut set: Set<'_> = modules.iter().filter_map(take).collect();
        if set.iter().any(|choice| choice.wish == Wish::Included) {
            let unnamed = set.iter_mut().filter(|choice| choice.wish == Wish::NotIncluded);
            unnamed.for_each(|choice| choice.wish = Wish::Included);
        }
        sets.push(set);
    }
    sets.extend(single.into_values().map(|choice| vec![choice]));
    sets
}

/// Why a tensor is not quantized, whatever the group size.
fn objection(choice: &Choice<'_>, layers: &Layers<'_>, format: Format) -> Option<Reason> {
    let tensor = choice.tensor;
    Some(match (choice.layer, choice.wish) {
        (Layer::NoMatrix, _) => Reason::NoMatrix,
        (Layer::Embedding, _) => Reason::Embedding,
        (Layer::NotLinear, _) => Reason::NotLinear,
        (Layer::CutOnLoad, _) => Reason::CutOnLoad,
        (_, Wish::Excluded | Wish::NotIncluded) => Reason::Pattern,
        (_, Wish::None) if layers.tower(tensor.module()).is_some() => Reason::Tower,
        (Layer::Outside, Wish::None) => Reason::OutsideLayers,
        (Layer::Unknown, Wish::None) => Reason::Unknown,
        (Layer::MergedExperts, _) => Reason::MergedExperts,
        _ if !matches!(tensor.data_type(), Some(F32 | F16 | Bf16)) => Reason::OtherType,
        (_, Wish::None) if layers.stays_wide(tensor, format.float_type()) => Reason::Wide,
        _ => return None,
    })
}

/// Leaves a whole set alone if one of its members is.
fn hold_back_together(set: &mut Set<'_>) {
    let reasons = || set.iter().filter_map(|choice| choice.reason);
    // What the user asked for comes first, since it does not count as skipped.
    let cause = reasons().find(|&reason| reason == Reason::Pattern).or(reasons().next());
    for choice in set {
        choice.cause = cause;
        choice.reason = choice.reason.or(cause.map(|_| Reason::Fused));
    }
}

/// Whether a tensor counts among the linear weights: it is quantized, or it is a linear layer's in
/// the repeated layers and outside the towers.
fn is_linear(choice: &Choice<'_>, layers: &Layers<'_>) -> bool {
    let is_linear_layer =
        matches!(choice.layer, Layer::Linear | Layer::MergedExperts | Layer::CutOnLoad);
    choice.reason.is_none() || is_linear_layer && layers.tower(choice.tensor.module()).is_none()
}

fn count_linear_weights<'a>(
    choices: impl Iterator<Item = &'a Choice<'a>>,
    layers: &Layers<'_>,
) -> LinearWeights {
    let mut counts = LinearWeights::default();
    for choice in choices.filter(|choice| is_linear(choice, layers)) {
        let add = |amount: &mut Amount| {
            amount.tensors += 1;
            amount.weights += choice.tensor.element_count();
        };
        add(&mut counts.all);
        if choice.reason.is_none() {
            add(&mut counts.quantized);
        }
    }
    counts
}
