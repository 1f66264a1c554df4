//! Plain aligned tables, which paste well into a ticket.

use std::fmt;

use comfy_table::{CellAlignment, presets};

pub struct Table(comfy_table::Table);

impl Table {
    /// A heading that ends in `>` marks a column of numbers, which is aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim_end_matches('>')));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.ends_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        self.0.add_row(cells.iter().map(ToString::to_string));
    }

    pub fn cells(&mut self, cells: Vec<String>) {
        self.0.add_row(cells);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.0.trim_fmt())
    }
}

/// `120,512`.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 cable`, `2 switches`.
pub fn counted(count: usize, noun: &str) -> String {
    let ending = if count == 1 {
        ""
    } else if noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", grouped(count as u64))
}
