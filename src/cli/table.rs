//! Sets cells in columns, by the width that they have on a terminal.

use unicode_width::UnicodeWidthStr;

/// One very long cell does not widen every row.
const COLUMN_WIDTH_MAX: usize = 100;
const GAP: &str = "  ";

/// The side against which every column but the first is set.
#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

/// A line for each row. All rows have the same number of cells.
pub fn lines(rows: &[impl AsRef<[String]>], align: Align) -> impl Iterator<Item = String> {
    let columns = rows.first().map_or(0, |row| row.as_ref().len());
    let widest = |column: usize| rows.iter().map(|row| row.as_ref()[column].width()).max();
    let widths: Vec<_> = (0..columns).filter_map(widest).collect();
    rows.iter().map(move |row| {
        let cells = row.as_ref().iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            let padding = " ".repeat(width.min(COLUMN_WIDTH_MAX).saturating_sub(cell.width()));
            match align {
                Align::Right if column > 0 => padding + cell,
                _ => cell.clone() + &padding,
            }
        });
        cells.collect::<Vec<_>>().join(GAP).trim_end_matches(' ').to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_width_of_a_character() {
        let rows = [["NAME", "N", "LAG"], ["日本語", "12", "3"]].map(|row| row.map(String::from));
        let set = |align| Vec::from_iter(lines(&rows, align));
        assert_eq!(set(Align::Left), ["NAME    N   LAG", "日本語  12  3"]);
        assert_eq!(set(Align::Right), ["NAME     N  LAG", "日本語  12    3"]);
    }
}
