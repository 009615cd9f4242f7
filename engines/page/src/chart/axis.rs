//! The axes of a chart, and the room that their labels need.

use crate::{Html, html};

pub(super) const WIDTH: f64 = 440.0;
pub(super) const HEIGHT: f64 = 220.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 186.0;
/// Short labels get these margins, so that most charts line up.
const LEAST_MARGINS: (f64, f64) = (62.0, 16.0);
/// The width of a digit in the widest of the usual fonts.
const CHARACTER: f64 = 7.0;
const LONGEST_NAME: usize = 14;

/// A range of values with labelled ticks. `low`, `high` and the ticks' positions count in `unit`s.
pub(super) struct Axis {
    low: f64,
    high: f64,
    /// `None` for a logarithmic axis, which counts in powers of ten.
    unit: Option<f64>,
    ticks: Vec<(f64, String)>,
}

fn range(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    (values.clone().reduce(f64::min).unwrap_or(0.0), values.reduce(f64::max).unwrap_or(1.0))
}

impl Axis {
    /// Ticks are round numbers, at least `finest` apart.
    pub fn linear(values: impl Iterator<Item = f64> + Clone, finest: f64) -> Axis {
        let (low, high) = range(values);
        // Divide each bound first, since the difference of two large numbers may overflow.
        let wanted = match high / 5.0 - low / 5.0 {
            part if part > high.abs() * 1e-11 && part > f64::MIN_POSITIVE => part,
            _ if high.abs() > 1e-300 => high.abs() / 10.0,
            _ => 1.0,
        };
        let power = 10f64.powf(wanted.log10().floor());
        let round = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&it| it >= wanted);
        let unit = round.unwrap_or(10.0 * power).max(finest);
        let (first, last) = ((low / unit).floor(), (high / unit).ceil());
        // A constant is drawn in the middle.
        let middle = (low / unit).round();
        let is_constant = low == high || first == last;
        let (low, high) = if is_constant { (middle - 1.0, middle + 1.0) } else { (first, last) };
        let counts = Vec::from_iter((low as i64..=high as i64).map(|count| count as f64));
        let ticks = counts.iter().copied().zip(labels(counts.iter().map(|count| count * unit)));
        Axis { low, high, unit: Some(unit), ticks: ticks.collect() }
    }

    /// A logarithmic axis, if the values are positive and their ratio is at least `least_ratio`.
    pub fn logarithmic(
        values: impl Iterator<Item = f64> + Clone,
        least_ratio: f64,
    ) -> Option<Axis> {
        let (low, high) = range(values);
        (low > 0.0 && high / low >= least_ratio).then(|| {
            let (low, high) = (low.log10().floor(), high.log10().ceil());
            let stride = ((high - low) / 6.0).ceil();
            let (high, stride) = (low + ((high - low) / stride).ceil() * stride, stride as usize);
            let powers = Vec::from_iter((low as i32..=high as i32).step_by(stride).map(f64::from));
            let ticks = powers.iter().copied().zip(labels(powers.iter().map(|&it| 10f64.powf(it))));
            Axis { low, high, unit: None, ticks: ticks.collect() }
        })
    }

    /// An axis on which the value of each name is its index.
    pub fn of_names(names: &[&str]) -> Axis {
        let tick = |(index, name): (usize, &&str)| match name.chars().count() > LONGEST_NAME {
            true => (index as f64, name.chars().take(LONGEST_NAME - 1).chain(['…']).collect()),
            false => (index as f64, name.to_string()),
        };
        let ticks = names.iter().enumerate().map(tick).collect();
        Axis { low: -0.5, high: names.len() as f64 - 0.5, unit: Some(1.0), ticks }
    }

    /// `name`, with a remark if the axis is logarithmic.
    pub fn caption(&self, name: &str) -> String {
        format!("{name}{}", if self.unit.is_none() { " (log scale)" } else { "" })
    }

    fn position(&self, value: f64) -> f64 {
        self.unit.map_or_else(|| value.log10(), |unit| value / unit)
    }

    fn coordinate(&self, position: f64, from: f64, to: f64) -> f64 {
        from + (position - self.low) / (self.high - self.low) * (to - from)
    }

    fn label_width(&self) -> f64 {
        let lengths = self.ticks.iter().map(|(_, label)| label.chars().count());
        lengths.max().unwrap_or(0) as f64 * CHARACTER
    }
}

/// Formats all ticks in one notation, with every digit in which they differ.
fn labels(values: impl Iterator<Item = f64>) -> Vec<String> {
    const SHORT: usize = 7;
    // Rounding removes the error of multiplying a decimal fraction.
    let values = Vec::from_iter(values.map(|it| format!("{it:.13e}").parse().unwrap_or(it)));
    let plain = Vec::from_iter(values.iter().map(f64::to_string));
    let scientific =
        values.iter().map(|&it| if it == 0.0 { "0".into() } else { format!("{it:e}") });
    let scientific = Vec::from_iter(scientific);
    let longest = |labels: &[String]| labels.iter().map(String::len).max().unwrap_or(0);
    if longest(&plain) <= longest(&scientific).max(SHORT) { plain } else { scientific }
}

/// The area between two axes.
pub(super) struct Plot {
    x: Axis,
    y: Axis,
    left: f64,
    right: f64,
}

impl Plot {
    pub fn new(x: Axis, y: Axis) -> Plot {
        let overhang = x.label_width() / 2.0 + 2.0;
        let left = LEAST_MARGINS.0.max(y.label_width() + 10.0).max(overhang);
        Plot { left, right: WIDTH - LEAST_MARGINS.1.max(overhang), x, y }
    }

    /// The coordinates of a point, as a path has them.
    pub fn place(&self, x: f64, y: f64) -> String {
        let x = self.x.coordinate(self.x.position(x), self.left, self.right);
        format!("{x:.1} {:.1}", self.y.coordinate(self.y.position(y), BOTTOM, TOP))
    }

    /// The grid and its labels, in the colour of the surrounding text.
    pub fn axes(&self, x_name: &str) -> Html {
        let Plot { x, y, left, right } = self;
        let level = |(position, label): &(f64, String)| {
            let at = format!("{:.1}", y.coordinate(*position, BOTTOM, TOP));
            html!(
                "<path d='M{} {}H{}' stroke='currentColor' opacity='0.25'/>\
                 <text x='{}' y='{}' dy='4' text-anchor='end'>{}</text>",
                left,
                at,
                right,
                left - 6.0,
                at,
                label
            )
        };
        let along = |position: f64| x.coordinate(position, *left, *right);
        let mark = |(position, label): &(f64, String)| {
            let at = format!("{:.1}", along(*position));
            html!("<text x='{}' y='{}'>{}</text>", at, BOTTOM + 16.0, label)
        };
        let spacing = match &x.ticks[..] {
            [(first, _), (second, _), ..] => along(*second) - along(*first),
            _ => WIDTH,
        };
        let stride = ((x.label_width() + 8.0) / spacing).ceil().max(1.0) as usize;
        html!(
            "<g fill='currentColor' font-size='11' text-anchor='middle'>\
             {}{}<text x='{}' y='{}'>{}</text></g>",
            y.ticks.iter().map(level).collect::<Html>(),
            x.ticks.iter().step_by(stride).map(mark).collect::<Html>(),
            left.midpoint(*right),
            HEIGHT - 4.0,
            x.caption(x_name)
        )
    }
}
