//! Which line of a manifest is its header, and how its cells are written.

use super::columns::{Wanted, is_named};

/// Of the lines that are not blank, so many may be a title.
pub(super) const MOST_TITLE_LINES: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    /// With no quoting.
    Tabs,
    /// A spreadsheet's: this separator, and quoting.
    Quoted(u8),
    /// There is no header.
    JsonLines,
}

impl Dialect {
    /// The dialect in which `line` has the most of the names that a header needs, and how many it then lacks.
    pub(super) fn guess(line: &[u8], wanted: Wanted) -> (Self, usize) {
        if line.trim_ascii_start().strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\"")) {
            return (Self::JsonLines, 0);
        }
        let line = String::from_utf8_lossy(line);
        let lacking = |dialect: Self| {
            let cells = dialect.rough_cells(&line);
            let has = |name: &str| cells.iter().any(|cell| is_named(dialect.bare(cell), name));
            (dialect, wanted.required().filter(|name| !has(name)).count())
        };
        // Tabs go with quoting only where the header itself is quoted.
        let all = [Self::Tabs, Self::Quoted(b','), Self::Quoted(b';'), Self::Quoted(b'\t')].map(lacking);
        all.into_iter().min_by_key(|&(_, lacking)| lacking).unwrap_or(all[0])
    }

    /// Whether `line`, taken alone, has the cells that `header` has, and is not just prose with as many commas.
    pub(super) fn could_be_row(self, line: &[u8], header: &[u8]) -> bool {
        let [line, header] = [line, header].map(String::from_utf8_lossy);
        let [cells, names] = [&line, &header].map(|line| self.rough_cells(line));
        let filled = |cells: &[&str]| cells.iter().filter(|cell| !self.bare(cell).is_empty()).count();
        let is_as_wide = |cells: &[&str]| cells.len() >= names.len() && 2 * filled(cells) > filled(&names);
        // Prose has a space after each comma.
        let unspaced: Vec<&str> = cells.iter().copied().filter(|cell| !cell.starts_with(' ')).collect();
        let has_a_clip = cells.iter().any(|cell| is_like_a_clip(self.bare(cell)));
        self != Self::JsonLines && is_as_wide(if has_a_clip { &cells } else { &unspaced })
    }

    /// Cut at every separator, inside quotes too.
    fn rough_cells(self, line: &str) -> Vec<&str> {
        line.split(if let Self::Quoted(mark) = self { char::from(mark) } else { '\t' }).collect()
    }

    fn bare(self, cell: &str) -> &str {
        if self == Self::Tabs { cell.trim() } else { cell.trim().trim_matches('"') }
    }
}

/// It ends in an extension, or in one and an offset.
fn is_like_a_clip(cell: &str) -> bool {
    let path = cell.trim_end_matches(|mark: char| mark.is_ascii_digit() || mark == ':');
    let is_extension = |end: &str| (2..=4).contains(&end.len()) && end.bytes().all(|byte| byte.is_ascii_alphabetic());
    path.rsplit_once('.').is_some_and(|(_, end)| is_extension(end))
}
