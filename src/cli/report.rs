//! Each command's result as text.

use indicatif::DecimalBytes;
use serde::Serialize;

use super::recipe::WrittenRecipe;
use crate::error::escaped;
use crate::loader::{Indexing, Inspection, RowCounts, Warming, Written};
use crate::speech::SampleCorpus;
use crate::verify::Verification;

pub(super) trait Report: Serialize {
    fn lines(&self) -> Vec<String>;

    /// Why the command should fail, though it has a result to show.
    fn failure(&self) -> Option<String> {
        None
    }
}

/// The first column is aligned left, and the others right.
pub(super) fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let rows: Vec<Vec<String>> =
        std::iter::once(header.iter().map(|&name| name.into()).collect()).chain(rows).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..header.len()).map(widest).collect();
    let cell = |(column, (text, &width)): (usize, (&String, &usize))| match column {
        0 => format!("{text:<width$}"),
        _ => format!("  {text:>width$}"),
    };
    rows.iter().map(|row| row.iter().zip(&widths).enumerate().map(cell).collect()).collect()
}

impl Report for SampleCorpus {
    fn lines(&self) -> Vec<String> {
        let recipe = self.recipe.display();
        vec![
            format!("wrote {recipe} and {} clips, {:.0} s in all", self.rows, self.audio_seconds),
            format!("next: rankwise inspect {recipe}"),
        ]
    }
}

impl Report for WrittenRecipe {
    fn lines(&self) -> Vec<String> {
        vec![format!("wrote {}", self.recipe.display()), format!("next: rankwise inspect {}", self.recipe.display())]
    }
}

fn reasons(counts: &RowCounts) -> [(&'static str, u64); 9] {
    [
        ("audio too short", counts.audio_too_short),
        ("audio too long", counts.audio_too_long),
        ("text too long", counts.text_too_long),
        ("units too long", counts.units_too_long),
        ("bad cells", counts.bad_cells),
        ("bad language", counts.bad_language),
        ("bad text", counts.bad_text),
        ("bad units", counts.bad_units),
        ("bad audio", counts.bad_audio),
    ]
}

impl Report for Inspection {
    fn lines(&self) -> Vec<String> {
        let totals = reasons(&self.total.counts);
        let occurring: Vec<usize> = (0..totals.len()).filter(|&reason| totals[reason].1 > 0).collect();
        let mut header = vec!["manifest", "rows", "kept", "hours kept"];
        header.extend(occurring.iter().map(|&reason| totals[reason].0));
        let mut lines = table(
            &header,
            self.manifests.iter().chain([&self.total]).map(|report| {
                let dropped = occurring.iter().map(|&reason| reasons(&report.counts)[reason].1.to_string());
                let (rows, kept) = (report.rows.to_string(), report.counts.kept.to_string());
                [escaped(&report.name), rows, kept, format!("{:.3}", report.hours_kept)]
                    .into_iter()
                    .chain(dropped)
                    .collect()
            }),
        );
        let Self { steps, rows_per_epoch, batch_ranks, .. } = self;
        let shares = [("audio", Some(self.audio_padding)), ("text", self.text_padding), ("units", self.unit_padding)];
        let shown = |(kind, share): (&str, Option<f64>)| Some(format!("{kind} {:.1}%", 100.0 * share?));
        lines.extend([
            format!("\nfirst epoch: {steps} steps, {rows_per_epoch} rows, batch_ranks {batch_ranks}"),
            format!("padding: {}\n", shares.into_iter().filter_map(shown).collect::<Vec<_>>().join(", ")),
        ]);
        let tallest = self.histogram.iter().map(|bin| bin.rows).fold(1, u64::max);
        lines.extend(self.histogram.iter().map(|bin| {
            let bar = "#".repeat((40 * bin.rows).div_ceil(tallest) as usize);
            format!("up to {:>6.2} s {bar:40} {}", bin.up_to_seconds, bin.rows)
        }));
        if !self.bad_rows.is_empty() {
            lines.push(format!("\nbad rows ({} of {} shown):", self.bad_rows.len(), self.total.counts.bad()));
            lines.extend(self.bad_rows.iter().cloned());
        }
        if !self.first_rows_that_fail.is_empty() {
            lines.push("\na corpus's first row does not load, so other rows that count as kept may not either:".into());
            lines.extend(self.first_rows_that_fail.iter().cloned());
        }
        if let Some(skipped) = self.skipped.as_ref().filter(|skipped| !skipped.is_empty()) {
            lines.push("\nrows left out:".into());
            lines.extend(
                skipped.iter().map(|row| format!("{}:{}: {}", escaped(row.manifest.display()), row.line, row.reason)),
            );
        }
        if let Some(saved) = &self.saved {
            lines.push("\nsaved:".into());
            lines.extend(saved.iter().map(|path| escaped(path.display())));
        }
        lines
    }

    fn failure(&self) -> Option<String> {
        self.refusal.as_ref().map(ToString::to_string)
    }
}

impl Report for Indexing {
    fn lines(&self) -> Vec<String> {
        let Self { folder, tables, counts, seconds } = self;
        vec![
            format!("{} rows ({} bad) in {tables} tables, indexed in {seconds:.2} s", counts.total(), counts.bad()),
            format!("next: set index_dir to {}, or to a copy of it", folder.display()),
        ]
    }
}

impl Report for Warming {
    fn lines(&self) -> Vec<String> {
        let Self { epochs, batch_ranks, steps, written, seconds, timings } = *self;
        let Written { steps_written, rows, failed_rows, audio_hours, bytes, write_seconds } = written;
        let kept = steps - steps_written;
        let mut lines = vec![format!(
            "epochs 1 to {epochs}, batch_ranks {batch_ranks}: {steps_written} steps written, {kept} kept"
        )];
        if steps_written > 0 {
            lines.push(format!(
                "{rows} rows ({failed_rows} failed), {audio_hours:.2} hours, {} in {seconds:.2} s: {:.0}× real time",
                DecimalBytes(bytes),
                audio_hours * 3600.0 / seconds,
            ));
            lines.push(format!("on all threads: write {write_seconds:.2} s, {timings}"));
        }
        lines
    }
}

impl Report for Verification {
    fn lines(&self) -> Vec<String> {
        let Self { epochs, files, items, bytes, seconds, .. } = *self;
        let mut lines = self.problems.clone();
        lines.extend(self.unfinished_epochs.iter().map(|epoch| format!("epoch {epoch} is unfinished")));
        if self.steps_with_failed_rows > 0 {
            lines.push(format!(
                "{} steps hold rows that failed to load; warm tries them again",
                self.steps_with_failed_rows
            ));
        }
        let epochs = if epochs > 0 { format!(" of {epochs} epochs") } else { String::new() };
        lines.push(format!(
            "read {items} items in {files} files{epochs}, {} in {seconds:.2} s: {}/s",
            DecimalBytes(bytes),
            DecimalBytes((bytes as f64 / seconds) as u64),
        ));
        lines
    }

    fn failure(&self) -> Option<String> {
        let advice =
            if self.epochs > 0 { "; if `rankwise warm` wrote this cache, `warm --overwrite` repairs it" } else { "" };
        (!self.problems.is_empty())
            .then(|| format!("damaged or missing files and items: {}{advice}", self.problems.len()))
    }
}
