//! A conversion's report for a person, on one screen.

use std::collections::BTreeMap;
use std::path::PathBuf;

use indicatif::DecimalBytes;
use restride_formats::checkpoint::{Converted, Format, LinearWeights, Origin, Reason, Report};

const WORST_SHOWN: usize = 3;
/// A list of names stops at about this many characters.
const TENSOR_LIST_WIDTH: usize = 60;
const FILE_LIST_WIDTH: usize = 240;

/// Whether the files have been written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Run {
    Real,
    Dry,
}

pub(super) fn lines(report: &Report, format: Format, run: Run) -> Vec<String> {
    let mut lines = headline(report, format, run);
    lines.extend(origins(report));
    lines.extend(worst_errors(report));
    lines.extend(not_converted(report));
    lines.extend(files(report, run));
    lines.extend(section("Loaders", report.loaders.iter().map(|x| format!("{x}.")).collect()));
    lines
}

fn headline(report: &Report, format: Format, run: Run) -> Vec<String> {
    let (convert, leave) = match run {
        Run::Real => ("Converted", "left"),
        Run::Dry => ("Would convert", "leave"),
    };
    let mut counts = BTreeMap::<Format, usize>::new();
    report.converted.iter().for_each(|tensor| *counts.entry(tensor.format).or_default() += 1);
    // No tensor has the format of a GGUF file's mix itself.
    let main =
        counts.remove(&format).or(counts.is_empty().then_some(0)).map(|count| (format, count));
    let each = main.into_iter().chain(counts).enumerate().map(|(at, (format, count))| match at {
        0 => format!("{count} tensors to {format}"),
        _ => format!(", {count} to {format}"),
    });
    let mut lines = vec![format!(
        "{convert} {} and {leave} {} alone. Size: {} before, {} after.",
        String::from_iter(each),
        report.left_alone.len(),
        DecimalBytes(report.bytes_before),
        DecimalBytes(report.bytes_after),
    )];
    if let Some(LinearWeights { quantized, all, .. }) = report.linear_weights {
        // It rounds down, so that 100% means all.
        let percent = 100 * quantized.weights / all.weights;
        let groups = report.group_size.map(|size| format!(", with a group size of {size}"));
        lines.push(format!(
            "Quantized: {percent}% of the linear weights ({} of {} tensors){}.",
            quantized.tensors,
            all.tensors,
            groups.unwrap_or_default(),
        ));
    }
    if let Some(size) = report.suggested_group_size {
        lines.push(format!("The group size does not divide them all; try --group-size={size}."));
    }
    lines
}

/// What became of a quantized source's codes, and how far an importance matrix reached.
fn origins(report: &Report) -> Vec<String> {
    let names = |is_wanted: &dyn Fn(&Converted) -> bool| {
        Vec::from_iter(report.converted.iter().filter(|x| is_wanted(x)).map(|x| x.name.as_str()))
    };
    let line = |title: &str, names: Vec<&str>| {
        (!names.is_empty())
            .then(|| format!("{title}: {} tensors, {}", names.len(), tensor_list(&names)))
    };
    let lines = [
        line("Repacked with no loss", names(&|x| x.origin == Origin::Repacked)),
        line(
            "Rounded twice, so the unquantized model would give a better result",
            names(&Converted::is_rounded_twice),
        ),
        line("Given a wider type, whose blocks divide their rows", names(&|x| x.is_fallback)),
        line("Weighed by the importance matrix", names(&|x| x.has_importance)),
    ];
    lines.into_iter().flatten().collect()
}

fn worst_errors(report: &Report) -> Vec<String> {
    let errors = report.converted.iter().filter_map(|x| Some((x.relative_error?, &x.name)));
    let mut errors: Vec<_> = errors.collect();
    errors.sort_by(|(first, _), (second, _)| second.total_cmp(first));
    let worst = errors.iter().take(WORST_SHOWN).map(|(error, name)| {
        // Four places would show a small error as none.
        let is_tiny = 0.0 < *error && *error < 1e-4;
        let error = if is_tiny { format!("{error:.1e}") } else { format!("{error:.4}") };
        format!("{error}  {}", name.escape_debug())
    });
    section("Worst relative errors", worst.collect())
}

fn not_converted(report: &Report) -> Vec<String> {
    let left_alone = report.left_alone.iter().map(|left| (left.reason, left.name.as_str()));
    let cast = report.converted.iter().filter_map(|x| Some((x.not_quantized?, x.name.as_str())));
    let mut lines = section("Left alone", by_reason(left_alone));
    lines.extend(section("Only cast or decoded", by_reason(cast)));
    let dropped: Vec<&str> = report.dropped_tensors.iter().map(String::as_str).collect();
    if !dropped.is_empty() {
        let names = tensor_list(&dropped);
        lines.push(format!("Dropped, since the result has no use for them: {names}"));
    }
    lines
}

fn by_reason<'a>(tensors: impl Iterator<Item = (Reason, &'a str)>) -> Vec<String> {
    let mut groups = BTreeMap::<Reason, Vec<&str>>::new();
    for (reason, name) in tensors {
        groups.entry(reason).or_default().push(name);
    }
    let line = |(reason, names): (Reason, Vec<&str>)| {
        format!("{} ({reason}): {}", names.len(), tensor_list(&names))
    };
    groups.into_iter().map(line).collect()
}

/// Names that differ only in their numbers are shown once, with `*` for those.
fn tensor_list(names: &[&str]) -> String {
    let mut alike = BTreeMap::<String, Vec<&str>>::new();
    for name in names {
        let parts =
            name.split('.').map(|part| if part.parse::<u64>().is_ok() { "*" } else { part });
        alike.entry(parts.collect::<Vec<_>>().join(".")).or_default().push(name);
    }
    let shown = alike.into_iter().map(|(pattern, names)| match names[..] {
        [only] => only.to_owned(),
        _ => pattern,
    });
    list(shown.collect(), TENSOR_LIST_WIDTH)
}

fn files(report: &Report, run: Run) -> Vec<String> {
    let existing = &report.existing_files;
    // A dry run is the last look before files are lost, so it shows every one of those.
    let (replaced, removed, kept, width) = match run {
        Run::Real => ("Replaced", "Removed", "Kept", FILE_LIST_WIDTH),
        Run::Dry => ("Would replace", "Would remove", "Would keep", usize::MAX),
    };
    let line = |title: &str, paths: &[PathBuf], width: usize| {
        let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        (!names.is_empty()).then(|| format!("{title}: {}", list(names, width)))
    };
    let lines = [
        line("Files carried over", &report.carried_files, FILE_LIST_WIDTH),
        line("Files not carried over", &report.skipped_files, FILE_LIST_WIDTH),
        line(replaced, &existing.replaced, width),
        line(removed, &existing.removed, width),
        line(kept, &existing.kept, FILE_LIST_WIDTH),
    ];
    lines.into_iter().flatten().collect()
}

/// As many names as fit in a width, and at least one.
fn list(names: Vec<String>, width: usize) -> String {
    let mut text = String::new();
    for (at, name) in names.iter().enumerate() {
        if at > 0 && text.len() + name.len() > width {
            return format!("{text} and {} more", names.len() - at);
        }
        text += &format!("{}{}", if at > 0 { ", " } else { "" }, name.escape_debug());
    }
    text
}

fn section(title: &str, items: Vec<String>) -> Vec<String> {
    let title = (!items.is_empty()).then(|| format!("{title}:"));
    title.into_iter().chain(items.iter().map(|item| format!("  {item}"))).collect()
}
