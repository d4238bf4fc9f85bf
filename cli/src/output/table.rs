//! Tables without borders, a row to a line, so that `grep` and `awk` work on them too.

use std::fmt::{self, Display};
use std::io;

use comfy_table::{ColumnConstraint, ContentArrangement, presets};

use super::text;
use super::tone::{self, Tone};

/// The least room in which the last column is wrapped rather than left to run over.
const WRAP_WIDTH_MIN: u16 = 30;
const GAP: u16 = 2;

/// Harmless text with a tone. An empty one shows as a dash.
pub struct Cell(String, Tone);

impl Cell {
    pub fn toned(content: impl Display, tone: Tone) -> Cell {
        Cell(text::line(&content.to_string()), tone)
    }

    /// A state, an outcome or a role, in its colour.
    pub fn state(state: &str) -> Cell {
        Cell::toned(state, Tone::of(state))
    }

    pub fn maybe(content: Option<impl Display>) -> Cell {
        content.map_or_else(|| "".into(), Cell::from)
    }
}

impl<T: Display> From<T> for Cell {
    fn from(content: T) -> Cell {
        Cell::toned(content, Tone::Plain)
    }
}

pub struct Table {
    header: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A table of the rows, less the columns in which none of them has anything.
    pub fn of<const N: usize>(header: [&'static str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Table {
        let rows: Vec<_> = rows.into_iter().collect();
        let used: [bool; N] = std::array::from_fn(|column| rows.iter().any(|row| !row[column].0.is_empty()));
        fn keep<T, const N: usize>(row: [T; N], used: [bool; N]) -> Vec<T> {
            row.into_iter().zip(used).filter_map(|(cell, used)| used.then_some(cell)).collect()
        }
        Table { header: keep(header, used), rows: rows.into_iter().map(|row| keep(row, used)).collect() }
    }

    /// A label and a value to a line, less the empty values.
    pub fn facts(facts: impl IntoIterator<Item = (&'static str, Cell)>) -> Table {
        let known = facts.into_iter().filter(|(_, value)| !value.0.is_empty());
        let rows = known.map(|(label, value)| vec![Cell::toned(label, Tone::Faint), value]).collect();
        Table { header: Vec::new(), rows }
    }

    /// The table under a heading and after a blank line, or nothing if it has no rows.
    pub fn section(&self, heading: &str) -> String {
        if self.rows.is_empty() {
            String::new()
        } else {
            format!("\n{}\n{self}", Tone::Strong.on_stdout(heading))
        }
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colour = tone::is_wanted(&io::stdout());
        let styled = |Cell(content, tone): &Cell| {
            let cell = comfy_table::Cell::new(if content.is_empty() { "-" } else { content });
            if colour { tone.apply(cell) } else { cell }
        };
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).style_text_only();
        if !self.header.is_empty() {
            table.set_header(self.header.iter().map(|title| styled(&Cell::toned(title, Tone::Strong))));
        }
        table.add_rows(self.rows.iter().map(|row| row.iter().map(styled)));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, GAP)));
        wrap_last_column(&mut table);
        table.lines().try_for_each(|line| writeln!(formatter, "{}", line.trim_end()))
    }
}

/// Free text comes last, and on a terminal it alone is wrapped: a name or a time in two pieces cannot be copied.
fn wrap_last_column(table: &mut comfy_table::Table) {
    let Some(terminal) = table.width() else { return };
    let mut widths = table.column_max_content_widths();
    widths.pop();
    let taken = widths.iter().fold(0_u16, |taken, width| taken.saturating_add(*width).saturating_add(GAP));
    if terminal.saturating_sub(taken) >= WRAP_WIDTH_MIN {
        table.set_content_arrangement(ContentArrangement::Dynamic);
        table.set_constraints(widths.iter().map(|_| ColumnConstraint::ContentWidth));
    }
}
