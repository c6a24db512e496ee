//! Plain-text tables.

use std::fmt;

/// A column's heading, and the side that its cells keep to.
#[derive(Clone, Copy)]
pub enum Column {
    Left(&'static str),
    Right(&'static str),
}

pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(columns: &[Column]) -> Self {
        let heading =
            |(Column::Left(heading) | Column::Right(heading)): &Column| heading.to_string();
        Self { columns: columns.to_vec(), rows: vec![columns.iter().map(heading).collect()] }
    }

    pub fn without_headings(columns: &[Column]) -> Self {
        Self { columns: columns.to_vec(), rows: Vec::new() }
    }

    pub fn push(&mut self, cells: &[&dyn fmt::Display]) {
        debug_assert_eq!(cells.len(), self.columns.len());
        self.rows.push(cells.iter().map(ToString::to_string).collect());
    }

    fn width(&self, column: usize) -> usize {
        self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<usize> = (0..self.columns.len()).map(|column| self.width(column)).collect();
        for row in &self.rows {
            let cells: Vec<String> = (row.iter().zip(&self.columns).zip(&widths))
                .map(|((cell, column), &width)| match column {
                    Column::Left(_) => format!("{cell:<width$}"),
                    Column::Right(_) => format!("{cell:>width$}"),
                })
                .collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Column::{Left, Right};
    use super::*;

    #[test]
    fn columns_line_up_without_trailing_space() {
        let mut table = Table::new(&[Left("op"), Right("us"), Left("note")]);
        table.push(&[&"add", &1234, &""]);
        table.push(&[&"σ", &5, &"x"]);
        assert_eq!(table.to_string(), "op     us  note\nadd  1234\nσ       5  x\n");
    }
}
