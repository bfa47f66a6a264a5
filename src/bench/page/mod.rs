//! The parts of a self-contained HTML page: its frame, charts and text.

mod chart;

pub use chart::{Axis, Chart, Figure, Guide, Line, Scale, colour};

const STYLE: &str = include_str!("page.css");

/// `body` is HTML.
pub fn document(title: &str, body: &str) -> String {
    let title = escape(title);
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>\n{body}\n</html>\n"
    )
}

pub fn escape(text: &str) -> String {
    html_escape::encode_quoted_attribute(text).into_owned()
}

pub fn list<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    let items = items.into_iter().map(|item| format!("<li>{}</li>", escape(item)));
    format!("<ul>{}</ul>", items.collect::<String>())
}

/// A name, after a dot in the colour of its lines.
pub fn label(index: usize, name: &str) -> String {
    format!(
        r#"<span class="label"><b style="color:{}">&#9679;</b> {}</span>"#,
        colour(index),
        escape(name)
    )
}

/// The charts that have anything to draw, below the names of their lines.
pub fn charts<'a>(names: impl Iterator<Item = &'a str>, charts: &[Chart]) -> String {
    let legend: String = names.enumerate().map(|(index, name)| label(index, name)).collect();
    let figure = |chart: &Chart| {
        Some(format!(
            "<figure><figcaption>{}</figcaption>{}</figure>",
            escape(&chart.title),
            chart.svg()?
        ))
    };
    let figures: String = charts.iter().filter_map(figure).collect();
    match figures.is_empty() {
        true => figures,
        false => format!(r#"<p class="legend">{legend}</p><div class="charts">{figures}</div>"#),
    }
}

/// Cells are HTML. A table that is too wide scrolls by itself.
pub fn table(head: &[String], rows: impl Iterator<Item = Vec<String>>) -> String {
    let head: String = head.iter().map(|cell| format!("<th>{cell}</th>")).collect();
    let row = |cells: Vec<String>| {
        let rest: String = cells[1..].iter().map(|cell| format!("<td>{cell}</td>")).collect();
        format!("<tr><th>{}</th>{rest}</tr>", cells[0])
    };
    format!(
        r#"<div class="table"><table><tr>{head}</tr>{}</table></div>"#,
        rows.map(row).collect::<String>()
    )
}

/// Three significant digits, without an exponent.
pub fn number(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 4.0) } else { 0.0 };
    let text = format!("{value:.*}", decimals as usize);
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    } else {
        text
    }
}
