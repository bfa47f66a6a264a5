//! Line charts as SVG. Text and grid take the colour of the page around them.

use std::error::Error;
use std::ops::Range;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::Deserialize;

use super::{escape, number};

/// Each can be read on white and on black.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0x2b, 0x83, 0xe0),
    RGBColor(0xe0, 0x62, 0x1f),
    RGBColor(0x22, 0xa0, 0x55),
    RGBColor(0xa1, 0x5b, 0xe8),
    RGBColor(0xb8, 0x8a, 0x0b),
    RGBColor(0xe0, 0x45, 0x8b),
    RGBColor(0x12, 0xa0, 0xa8),
    RGBColor(0x80, 0x8a, 0x96),
];
/// It stands for the page's own colour.
const INK: RGBColor = RGBColor(0x01, 0x02, 0x03);
const SIZE: (u32, u32) = (470, 250);
/// A line with more points than this has no dots.
const DOTS_MAX: usize = 20;
/// The last percentile that is drawn is 99.999.
const NINES_MAX: f64 = 5.0;

/// The colour of a chart's line, for CSS.
pub fn colour(index: usize) -> String {
    let RGBColor(red, green, blue) = COLOURS[index % COLOURS.len()];
    format!("rgb({red},{green},{blue})")
}

/// How an axis spaces its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scale {
    /// From zero.
    Linear,
    Log,
    /// Quantiles, with a step for each further nine.
    Percentile,
}

/// What an axis shows, and how.
#[derive(Clone, Debug, Deserialize)]
pub struct Axis {
    pub title: String,
    pub scale: Scale,
}

/// Points to join, and upright bars that show spreads, each as x, lowest and highest.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Line {
    pub points: Vec<(f64, f64)>,
    #[serde(default)]
    pub bars: Vec<(f64, f64, f64)>,
}

/// A dashed line across a chart, with its label.
#[derive(Clone, Debug)]
pub enum Guide {
    AtX(&'static str, f64),
    AtY(&'static str, f64),
}

/// Lines on two axes, coloured by their order.
#[derive(Clone, Debug, Deserialize)]
pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub lines: Vec<Line>,
    #[serde(skip)]
    pub guides: Vec<Guide>,
}

/// Charts side by side under one legend, as a file of its own.
#[derive(Deserialize)]
pub struct Figure {
    names: Vec<String>,
    charts: Vec<Chart>,
}

impl Axis {
    pub fn new(title: &str, scale: Scale) -> Self {
        Self { title: title.to_owned(), scale }
    }

    /// Where a value lies, if the axis has a place for it.
    fn place(&self, value: f64) -> Option<f64> {
        let place = match self.scale {
            Scale::Linear => Some(value).filter(|it| (0.0..1e15).contains(it))?,
            Scale::Log => value.log10(),
            Scale::Percentile => {
                Some(-(1.0 - value).log10()).filter(|it| (0.0..=NINES_MAX).contains(it))?
            }
        };
        place.is_finite().then_some(place)
    }

    /// What it must span for these places, and how many labels that takes.
    fn span(&self, places: impl Iterator<Item = f64> + Clone) -> Option<(Range<f64>, usize)> {
        let (low, high) = (places.clone().reduce(f64::min)?.floor(), places.reduce(f64::max)?);
        if self.scale == Scale::Linear {
            return Some((0.0..1.05 * high.max(1e-3), 6));
        }
        let high = high.ceil().max(low + 1.0);
        Some((low..high, ((high - low) as usize + 1).min(8)))
    }

    fn label(&self, place: f64) -> String {
        match self.scale {
            Scale::Linear => number(place),
            Scale::Log => number(10_f64.powf(place)),
            Scale::Percentile => {
                format!(
                    "{:.*}",
                    (place as usize).saturating_sub(2),
                    100.0 - 10_f64.powf(2.0 - place)
                )
            }
        }
    }

    fn caption(&self) -> String {
        format!("{}{}", self.title, if self.scale == Scale::Log { " (log scale)" } else { "" })
    }
}

impl Chart {
    /// `None` if there is nothing to draw.
    pub fn svg(&self) -> Option<String> {
        let tops = self
            .lines
            .iter()
            .flat_map(|line| &line.bars)
            .flat_map(|it| [(it.0, it.1), (it.0, it.2)]);
        let places = self.lines.iter().flat_map(|line| line.points.iter().copied()).chain(tops);
        let places = Vec::from_iter(places.filter_map(|point| self.place(point)));
        let levels = self.guides.iter().filter_map(|guide| match guide {
            Guide::AtY(_, y) => self.y.place(*y),
            Guide::AtX(..) => None,
        });
        let x = self.x.span(places.iter().map(|it| it.0))?;
        let y = self.y.span(places.iter().map(|it| it.1).chain(levels))?;
        let mut svg = String::new();
        self.draw(&mut svg, x, y).expect("a string takes any shape");
        Some(svg.replace("#010203", "currentColor"))
    }

    fn place(&self, (x, y): (f64, f64)) -> Option<(f64, f64)> {
        self.x.place(x).zip(self.y.place(y))
    }

    fn draw(
        &self,
        svg: &mut String,
        (x, x_labels): (Range<f64>, usize),
        (y, y_labels): (Range<f64>, usize),
    ) -> Result<(), Box<dyn Error>> {
        let font = ("sans-serif", 17).into_font().color(&INK);
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(18)
            .margin_right(44)
            .x_label_area_size(46)
            .y_label_area_size(74)
            .build_cartesian_2d(x.clone(), y.clone())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(INK.mix(0.15))
            .axis_style(INK.mix(0.15))
            .label_style(font.clone())
            .x_desc(self.x.caption())
            .x_labels(x_labels)
            .x_label_formatter(&|place| self.x.label(*place))
            .y_desc(self.y.caption())
            .y_labels(y_labels)
            .y_label_formatter(&|place| self.y.label(*place))
            .draw()?;
        let guides = self.guides.iter().filter_map(|guide| match *guide {
            Guide::AtX(label, at) => {
                self.x.place(at).map(|at| (label, [(at, y.start), (at, y.end)], HPos::Center))
            }
            Guide::AtY(label, at) => {
                self.y.place(at).map(|at| (label, [(x.start, at), (x.end, at)], HPos::Right))
            }
        });
        for (label, ends, side) in guides {
            chart.draw_series(DashedLineSeries::new(ends, 4, 3, INK.into()))?;
            chart.draw_series([Text::new(
                label,
                ends[1],
                font.pos(Pos::new(side, VPos::Bottom)),
            )])?;
        }
        for (line, colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            let style = colour.filled().stroke_width(2);
            let points = line.points.iter().filter_map(|&point| self.place(point));
            let dot = if line.points.len() > DOTS_MAX { 0 } else { 3 };
            chart.draw_series(LineSeries::new(points, style).point_size(dot))?;
            let bar = |&(x, low, high)| {
                Some(PathElement::new([self.place((x, low))?, self.place((x, high))?], style))
            };
            chart.draw_series(line.bars.iter().filter_map(bar))?;
        }
        Ok(area.present()?)
    }
}

impl Figure {
    pub fn svg(&self) -> String {
        let (width, top) = (SIZE.0 as usize * self.charts.len(), 60);
        let names = self.names.iter().enumerate().map(|(index, name)| {
            format!(r#"<tspan dx="20" fill="{}">&#9679; {}</tspan>"#, colour(index), escape(name))
        });
        let charts = self.charts.iter().enumerate().map(|(index, chart)| {
            let (left, title) = (SIZE.0 as usize * index, escape(&chart.title));
            let svg = chart.svg().unwrap_or_default();
            format!(r#"<g transform="translate({left},{top})"><text x="20" font-weight="bold">{title}</text>{svg}</g>"#)
        });
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {}\" font-family=\"sans-serif\" \
             font-size=\"14\" color=\"#3e4c59\"><rect width=\"100%\" height=\"100%\" fill=\"white\"/>\
             <text y=\"24\">{}</text>{}</svg>\n",
            top + SIZE.1 + 8,
            names.collect::<String>(),
            charts.collect::<String>()
        )
    }
}
