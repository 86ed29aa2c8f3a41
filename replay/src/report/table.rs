//! The one kind of table. It is shown as text, as Markdown, or on a page.

use std::fmt::Display;

use askama::Template;
use comfy_table::{CellAlignment, presets};
use itertools::Itertools;

use super::escape;

/// How many rows a table of processes or pools shows. JSON has them all.
pub(crate) const ROWS_SHOWN: usize = 10;

/// A value, with the title of its column.
pub(crate) struct Cell {
    column: String,
    kind: CellKind,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
enum CellKind {
    Words,
    Figure,
    Site,
}

impl CellKind {
    fn cell(self, column: &str, value: impl Display) -> Cell {
        Cell {
            column: column.to_owned(),
            kind: self,
            text: value.to_string(),
        }
    }
}

/// A cell that is aligned to the left.
pub(crate) fn words(column: &str, value: impl Display) -> Cell {
    CellKind::Words.cell(column, value)
}

/// A cell that is aligned to the right.
pub(crate) fn figure(column: &str, value: impl Display) -> Cell {
    CellKind::Figure.cell(column, value)
}

/// A call site, one frame a line. Those are long, so a terminal has them last.
pub(crate) fn site(column: &str, frames: impl Display) -> Cell {
    CellKind::Site.cell(column, frames)
}

/// A figure, or a dash if it is not known.
pub(crate) fn known(column: &str, value: Option<impl Display>) -> Cell {
    figure(column, value.map_or("-".to_owned(), |it| it.to_string()))
}

/// It displays as HTML.
#[derive(Template)]
#[template(path = "table.html")]
pub(crate) struct Table {
    pub(crate) title: String,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// Every row has the same columns.
    pub(crate) fn new(rows: impl IntoIterator<Item = impl IntoIterator<Item = Cell>>) -> Table {
        Table::titled("", rows)
    }

    pub(crate) fn titled(
        title: impl Display,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = Cell>>,
    ) -> Table {
        let rows = rows.into_iter().map(Vec::from_iter).collect();
        Table {
            title: title.to_string(),
            rows,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn columns(&self) -> &[Cell] {
        self.rows.first().map_or(&[], Vec::as_slice)
    }

    /// Columns without borders. With no rows it is nothing, not even the title.
    pub(crate) fn text(&self) -> String {
        fn in_order(row: &[Cell]) -> impl Iterator<Item = &Cell> {
            row.iter().sorted_by_key(|it| it.kind == CellKind::Site)
        }
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING);
        table.set_header(in_order(self.columns()).map(|it| &it.column));
        for (column, cell) in table.column_iter_mut().zip(in_order(self.columns())) {
            column.set_padding((0, 2));
            if cell.kind == CellKind::Figure {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        for row in &self.rows {
            table.add_row(in_order(row).map(|it| escape::plain(&it.text)));
        }
        match (&*self.title, table.trim_fmt().trim_start_matches('\n')) {
            _ if self.is_empty() => String::new(),
            ("", rows) => rows.to_owned(),
            (title, rows) => format!("{title}:\n{rows}"),
        }
    }

    /// Without the title.
    pub(crate) fn markdown(&self) -> String {
        let cell = |text: &str| {
            text.lines()
                .map(str::trim)
                .map(escape::markdown)
                .join(" ← ")
        };
        let titles = self.columns().iter().map(|it| cell(&it.column)).join(" | ");
        let rule = self.columns().iter().map(|it| match it.kind {
            CellKind::Figure => "--:|",
            _ => "---|",
        });
        let row =
            |row: &Vec<Cell>| format!("| {} |", row.iter().map(|it| cell(&it.text)).join(" | "));
        let rows = self.rows.iter().map(row).join("\n");
        format!("| {titles} |\n|{}\n{rows}", String::from_iter(rule))
    }
}
