//! An SVG chart of one figure against the partition count.

use std::error::Error;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::point::Spread;
use super::verdict::number;

/// A colour for each series, in turn.
pub const COLOURS: [RGBColor; 6] = [
    RGBColor(0x0b, 0x6b, 0xcb),
    RGBColor(0xc2, 0x41, 0x0c),
    RGBColor(0x15, 0x80, 0x3d),
    RGBColor(0x7e, 0x22, 0xce),
    RGBColor(0xa1, 0x62, 0x07),
    RGBColor(0xbe, 0x18, 0x5d),
];
const INK: RGBColor = RGBColor(0x3e, 0x4c, 0x59);
const GRID: RGBColor = RGBColor(0xe4, 0xe7, 0xeb);
const SIZE: (u32, u32) = (470, 240);

/// For each series, a line through its medians and a bar for each spread.
pub struct Chart {
    pub unit: &'static str,
    pub series: Vec<Vec<(u32, Spread)>>,
    /// A level that the need sets, and the count that is recommended.
    pub need: Option<f64>,
    pub recommended: Option<u32>,
}

impl Chart {
    /// `None` if there is nothing to draw.
    pub fn svg(&self) -> Option<String> {
        let counts = || self.series.iter().flatten().map(|(count, _)| f64::from(*count).log10());
        let low = counts().reduce(f64::min)?.floor();
        let high = counts().reduce(f64::max)?.ceil().max(low + 1.0);
        let mut svg = String::new();
        self.draw(&mut svg, 10_f64.powf(low), 10_f64.powf(high)).expect("a string takes any shape");
        Some(svg)
    }

    /// `left` and `right` are the partition counts at the ends of the axis.
    fn draw(&self, svg: &mut String, left: f64, right: f64) -> Result<(), Box<dyn Error>> {
        let values = self.series.iter().flatten().map(|(_, spread)| spread.max).chain(self.need);
        let top = 1.1 * values.filter(|value| value.is_finite()).fold(1e-3, f64::max);
        let font = ("sans-serif", 16).into_font().color(&INK);
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(16)
            .margin_right(44)
            .x_label_area_size(44)
            .y_label_area_size(70)
            .build_cartesian_2d((left..right).log_scale(), 0.0..top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(font.clone())
            .x_desc("partitions (log scale)")
            .x_labels(7)
            .x_label_formatter(&|count| format!("{count:.0}"))
            .y_desc(self.unit)
            .y_labels(6)
            .y_label_formatter(&|value| number(*value))
            .draw()?;

        let need = self.need.map(|y| ("need", [(left, y), (right, y)], HPos::Right));
        let recommended = (self.recommended.map(f64::from))
            .map(|x| ("recommended", [(x, 0.0), (x, top)], HPos::Center));
        for (label, ends, side) in need.into_iter().chain(recommended) {
            chart.draw_series(DashedLineSeries::new(ends, 4, 3, INK.into()))?;
            chart.draw_series([Text::new(
                label,
                ends[1],
                font.pos(Pos::new(side, VPos::Bottom)),
            )])?;
        }
        for (points, colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            let points = || points.iter().map(|&(count, spread)| (f64::from(count), spread));
            let style = colour.filled().stroke_width(2);
            let medians = points().map(|(x, spread)| (x, spread.median));
            chart.draw_series(LineSeries::new(medians, style).point_size(3))?;
            chart.draw_series(
                points().map(|(x, it)| PathElement::new([(x, it.min), (x, it.max)], style)),
            )?;
        }
        Ok(area.present()?)
    }
}
