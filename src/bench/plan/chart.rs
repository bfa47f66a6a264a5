//! An SVG chart of one figure against the partition count.

use std::fmt::Write;

use super::point::Spread;
use super::verdict::number;

pub const COLOURS: [&str; 6] = ["#0b6bcb", "#c2410c", "#15803d", "#7e22ce", "#a16207", "#be185d"];
const LEFT: f64 = 64.0;
const TOP: f64 = 14.0;
const WIDTH: f64 = 380.0;
const HEIGHT: f64 = 180.0;

pub struct Chart {
    pub unit: &'static str,
    pub series: Vec<Vec<(u32, Spread)>>,
    /// A level that the need sets, and the count that is recommended.
    pub need: Option<f64>,
    pub recommended: Option<u32>,
}

/// The smallest step of 1, 2 or 5 times a power of ten of which five reach `highest`.
fn tick_step(highest: f64) -> f64 {
    let decade = 10_f64.powf((highest / 5.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * decade)
        .into_iter()
        .find(|step| step * 5.0 >= highest)
        .unwrap_or(10.0 * decade)
}

impl Chart {
    /// `None` if there is nothing to draw.
    pub fn svg(&self) -> Option<String> {
        let points = || self.series.iter().flatten();
        let counts = || points().map(|(count, _)| f64::from(*count).log10());
        let low = counts().reduce(f64::min)?.floor();
        let high = counts().reduce(f64::max)?.ceil().max(low + 1.0);
        let highest = points().map(|(_, spread)| spread.max).chain(self.need).fold(1e-3, f64::max);
        let (step, bottom) = (tick_step(highest), TOP + HEIGHT);
        let ticks = (highest / step).ceil();
        let x = |count: f64| LEFT + WIDTH * (count.log10() - low) / (high - low);
        let y = |value: f64| bottom - HEIGHT * value / (ticks * step);

        let mut svg = String::from(r#"<svg viewBox="0 0 470 240" role="img">"#);
        let mut draw = |shape: std::fmt::Arguments<'_>| _ = svg.write_fmt(shape);
        for value in (0..=ticks as u32).map(|tick| f64::from(tick) * step) {
            let (y, label) = (y(value), number(value));
            draw(format_args!(r#"<path class="grid" d="M{LEFT} {y:.1}h{WIDTH}"/>"#));
            draw(format_args!(
                r#"<text class="end" x="{}" y="{:.1}">{label}</text>"#,
                LEFT - 6.0,
                y + 4.0
            ));
        }
        for count in (low as i32..=high as i32).map(|power| 10_f64.powi(power)) {
            let x = x(count);
            draw(format_args!(r#"<path class="grid" d="M{x:.1} {TOP}v{HEIGHT}"/>"#));
            draw(format_args!(r#"<text x="{x:.1}" y="{}">{count}</text>"#, bottom + 16.0));
        }
        draw(format_args!(
            r#"<text x="{}" y="{}">partitions (log scale)</text>"#,
            LEFT + WIDTH / 2.0,
            bottom + 36.0
        ));
        draw(format_args!(
            r#"<text transform="translate(14 {}) rotate(-90)">{}</text>"#,
            TOP + HEIGHT / 2.0,
            self.unit
        ));
        if let Some(y) = self.need.map(y) {
            draw(format_args!(r#"<path class="mark" d="M{LEFT} {y:.1}h{WIDTH}"/>"#));
            draw(format_args!(
                r#"<text class="end" x="{}" y="{:.1}">need</text>"#,
                LEFT + WIDTH - 4.0,
                y - 4.0
            ));
        }
        if let Some(x) = self.recommended.map(|count| x(count.into())) {
            draw(format_args!(
                r#"<path class="mark" d="M{x:.1} {TOP}v{HEIGHT}"/><text x="{x:.1}" y="10">recommended</text>"#
            ));
        }
        for (points, colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            draw_series(&mut draw, points, colour, (x, y));
        }
        Some(svg + "</svg>")
    }
}

/// A line through the medians, with a bar for each spread.
fn draw_series(
    draw: &mut impl FnMut(std::fmt::Arguments<'_>),
    points: &[(u32, Spread)],
    colour: &str,
    (x, y): (impl Fn(f64) -> f64, impl Fn(f64) -> f64),
) {
    let corner = |(count, spread): &(u32, Spread)| {
        format!("{:.1},{:.1}", x((*count).into()), y(spread.median))
    };
    let line = points.iter().map(corner).collect::<Vec<_>>().join(" ");
    draw(format_args!(
        r#"<g stroke="{colour}" fill="{colour}" stroke-width="2"><polyline fill="none" points="{line}"/>"#
    ));
    for (count, spread) in points {
        let x = x((*count).into());
        draw(format_args!(r#"<path d="M{x:.1} {:.1}V{:.1}"/>"#, y(spread.min), y(spread.max)));
        draw(format_args!(r#"<circle cx="{x:.1}" cy="{:.1}" r="3"/>"#, y(spread.median)));
    }
    draw(format_args!("</g>"));
}
