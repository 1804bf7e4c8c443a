//! Line charts as inline SVG. The page's style sheet colours them, and they need no script.

use maud::{Html, html};

use super::format::{format_milliseconds, format_number};

const LEFT: f64 = 58.0;
const RIGHT: f64 = 22.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 24.0;
pub const COLOURS: usize = 6;

pub struct Curve {
    pub target: usize,
    pub label: String,
    pub is_dashed: bool,
    /// A non-finite point leaves a gap in the line.
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Seconds,
    Count,
    /// Milliseconds, on a logarithmic scale.
    Latency,
    /// Quantiles, on a logarithmic scale of `1 - quantile`.
    Quantile,
}

struct Axis {
    scale: Scale,
    low: f64,
    high: f64,
    ticks: Vec<(f64, String)>,
}

impl Scale {
    fn to_position(self, value: f64) -> f64 {
        match self {
            Self::Seconds | Self::Count => value,
            Self::Latency => value.log10(),
            Self::Quantile => -(1.0 - value).log10(),
        }
    }

    fn format_label(self, value: f64) -> String {
        match self {
            Self::Seconds => format!("{} s", format_number(value)),
            Self::Count => format_number(value),
            Self::Latency => format_milliseconds(value),
            Self::Quantile => format!("p{}", (value * 1e6).round() / 1e4),
        }
    }
}

impl Axis {
    fn fit(scale: Scale, values: impl Iterator<Item = f64>) -> Self {
        let positions =
            values.map(|value| scale.to_position(value)).filter(|position| position.is_finite());
        let (min, max) = positions.fold((f64::MAX, f64::MIN), |(low, high), position| {
            (low.min(position), high.max(position))
        });
        let (min, max) = if min > max { (0.0, 1.0) } else { (min, max) };
        let (low, high, values): (_, _, Vec<_>) = match scale {
            Scale::Seconds | Scale::Count => {
                let max = if max > 0.0 { max } else { 1.0 };
                let magnitude = 10f64.powf((max / 5.0).log10().floor());
                let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * magnitude);
                let step = steps.find(|step| max / step <= 5.5).unwrap_or(10.0 * magnitude);
                let high = if scale == Scale::Count { (max / step).ceil() * step } else { max };
                (0.0, high, (0..=6).map(|tick| f64::from(tick) * step).collect())
            }
            Scale::Latency => {
                let (low, high) = (min.floor(), max.ceil().max(min.floor() + 1.0));
                let factors = if high - low > 2.0 { &[1.0][..] } else { &[1.0, 2.0, 5.0] };
                let decades = (low as i32..=high as i32).map(|power| 10f64.powi(power));
                (
                    low,
                    high,
                    decades.flat_map(|decade| factors.iter().map(move |f| f * decade)).collect(),
                )
            }
            Scale::Quantile => (0.0, max.max(1.0), vec![0.5, 0.9, 0.99, 0.999, 0.9999, 0.99999]),
        };
        let ticks = values.into_iter().filter(|&value| scale.to_position(value) <= high + 1e-6);
        Self {
            scale,
            low,
            high,
            ticks: ticks.map(|value| (value, scale.format_label(value))).collect(),
        }
    }

    fn normalize(&self, value: f64) -> f64 {
        (self.scale.to_position(value) - self.low) / (self.high - self.low)
    }
}

pub fn render_chart(
    title: &str,
    (width, height): (f64, f64),
    (x_axis, y_axis): (Scale, Scale),
    curves: &[Curve],
) -> Html {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let x_axis = Axis::fit(x_axis, points().map(|point| point.0));
    let y_axis = Axis::fit(y_axis, points().map(|point| point.1));
    let round = |pixels: f64| (pixels * 10.0).round() / 10.0;
    let x = |value| round(LEFT + x_axis.normalize(value) * (width - LEFT - RIGHT));
    let y = |value| round(height - BOTTOM - y_axis.normalize(value) * (height - BOTTOM - TOP));
    let is_drawn = |point: &(f64, f64)| x(point.0).is_finite() && y(point.1).is_finite();
    let path = |curve: &Curve| -> String {
        let segments =
            curve.points.split(|point| !is_drawn(point)).filter(|segment| !segment.is_empty());
        // Each segment repeats its first point, so that a single point is drawn as a dot.
        segments
            .flat_map(|segment| {
                [('M', &segment[0])].into_iter().chain(segment.iter().map(|point| ('L', point)))
            })
            .map(|(command, point)| format!("{command}{} {}", x(point.0), y(point.1)))
            .collect()
    };
    html! {
        figure {
            figcaption { (title) }
            svg viewBox={ "0 0 " (width) " " (height) } role="img" aria-label=(title) {
                @for (value, label) in &y_axis.ticks {
                    line x1=(LEFT) x2=(width - RIGHT) y1=(y(*value)) y2=(y(*value)) {}
                    text x=(LEFT - 7.0) y=(y(*value) + 4.0) text-anchor="end" { (label) }
                }
                @for (value, label) in &x_axis.ticks {
                    line x1=(x(*value)) x2=(x(*value)) y1=(TOP) y2=(height - BOTTOM) {}
                    text x=(x(*value)) y=(height - 7.0) text-anchor="middle" { (label) }
                }
                @for curve in curves {
                    g class={ "t" (curve.target % COLOURS) } {
                        path.dashed[curve.is_dashed] d=(path(curve)) { title { (curve.label) } }
                        @for point in curve.points.iter().filter(|point| is_drawn(point)) {
                            circle cx=(x(point.0)) cy=(y(point.1)) r="5" {
                                title {
                                    (curve.label) ": " (y_axis.scale.format_label(point.1))
                                    " at " (x_axis.scale.format_label(point.0))
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
