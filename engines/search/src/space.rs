//! The values that swept parameters can take.

use serde::{Deserialize, Serialize};

use crate::Point;

/// A double represents every integer below this bound.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
const FORMS: &str = "write a range as in log(1e-4,0.1), uniform(0,0.5), uniform(0,0.5,0.1) or \
                     int(1,8), with no other value beside it";

/// One swept parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub name: String,
    pub domain: Domain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Domain {
    /// Values in no order. There is at least one.
    List(Vec<String>),
    Range(Range),
}

/// The numbers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    low: f64,
    high: f64,
    /// With a step, only `low`, `low + step` and so on.
    step: Option<f64>,
    /// Whether each order of magnitude is equally likely.
    is_log: bool,
}

impl Axis {
    /// The name and the value `index` of an axis that has a count. The values repeat.
    pub(crate) fn nth(&self, index: usize) -> (String, String) {
        let index = index % self.domain.count().unwrap_or(1);
        let text = match &self.domain {
            Domain::List(values) => values[index].clone(),
            Domain::Range(range) => range.nth(index),
        };
        (self.name.clone(), text)
    }

    /// This axis with only the ends of its range.
    pub(crate) fn corners(&self) -> Axis {
        let Domain::Range(range) = &self.domain else { return self.clone() };
        let last = range.count().map_or(range.high.to_string(), |count| range.nth(count - 1));
        Axis { name: self.name.clone(), domain: Domain::List(vec![range.low.to_string(), last]) }
    }
}

impl Domain {
    /// The number of values, unless the range is continuous.
    pub fn count(&self) -> Option<usize> {
        match self {
            Domain::List(values) => Some(values.len()),
            Domain::Range(range) => range.count(),
        }
    }
}

/// The number of combinations, or `usize::MAX` if there are more.
pub(crate) fn size(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.domain.count().unwrap_or(usize::MAX)).fold(1, usize::saturating_mul)
}

/// The combination `index` of a grid, whose last parameter changes fastest.
pub(crate) fn nth(axes: &[Axis], mut index: usize) -> Point {
    let value = |axis: &Axis| {
        let value = axis.nth(index);
        index /= axis.domain.count().unwrap_or(1);
        value
    };
    axes.iter().rev().map(value).collect()
}

impl Range {
    /// `is_integer` asks for whole numbers only.
    pub fn new(
        [low, high]: [f64; 2],
        step: Option<f64>,
        is_log: bool,
        is_integer: bool,
    ) -> Result<Range, &'static str> {
        let step = step.or(is_integer.then_some(1.0));
        let (width, largest) = (high - low, low.abs().max(high.abs()));
        let is_whole = |number: f64| number.fract() == 0.0 && number.abs() < EXACT_INTEGERS;
        Err(if !width.is_finite() {
            "its ends must be finite"
        } else if low >= high {
            "its first end must be less than its second"
        } else if is_log && low <= 0.0 {
            "the ends of a logarithmic range must be above 0"
        } else if is_integer && ![low, high].into_iter().chain(step).all(is_whole) {
            "the parameter takes integers, so give integers below 2^53"
        } else if step.is_some_and(|step| !(step > 0.0 && step <= width)) {
            "its step must be above 0, and no larger than the range"
        } else if !is_integer && step.unwrap_or(width) < largest * 1e-10 {
            "its values are too close together"
        } else {
            return Ok(Range { low, high, step, is_log });
        })
    }

    /// Reads `log(LOW,HIGH)`, `uniform(LOW,HIGH)` or `int(LOW,HIGH)`, each with an optional step.
    pub fn parse(text: &str, is_integer: bool) -> Result<Range, &'static str> {
        let call = text.trim().strip_suffix(')').and_then(|text| text.split_once('('));
        let (kind, arguments) = call.ok_or(FORMS)?;
        let numbers = arguments.split(',').map(|text| text.trim().replace('_', "").parse::<f64>());
        let numbers = numbers.collect::<Result<Vec<_>, _>>().map_err(|_| FORMS)?;
        match (kind.trim(), &numbers[..]) {
            (kind @ ("log" | "uniform" | "int"), &[low, high] | &[low, high, _]) => {
                let step = numbers.get(2).copied();
                Range::new([low, high], step, kind == "log", is_integer || kind == "int")
            }
            _ => Err(FORMS),
        }
    }

    fn count(&self) -> Option<usize> {
        // 0.3 / 0.1 is a little less than 3.
        self.step.map(|step| ((self.high - self.low) / step + 1e-9) as usize + 1)
    }

    fn nth(&self, index: usize) -> String {
        let step = self.step.unwrap_or(0.0);
        let decimals = |it: f64| it.to_string().split_once('.').map_or(0, |(_, rest)| rest.len());
        let decimals = decimals(self.low).max(decimals(step));
        self.text(&format!("{:.decimals$}", self.low + index as f64 * step))
    }

    fn text(&self, rounded: &str) -> String {
        let value = rounded.parse().unwrap_or(self.low).clamp(self.low, self.high);
        // Adding 0 turns -0 into 0.
        (value + 0.0).to_string()
    }

    fn scaled(&self, value: f64) -> f64 {
        if self.is_log { value.ln() } else { value }
    }

    /// The scaled ends. With a step, each value owns the interval up to the next value.
    fn span(&self) -> (f64, f64) {
        let end = self.step.zip(self.count()).map(|(step, count)| self.low + step * count as f64);
        (self.scaled(self.low), self.scaled(end.unwrap_or(self.high)))
    }

    /// The value at `position`, which goes from 0 to 1.
    pub(crate) fn at(&self, position: f64) -> String {
        let (start, end) = self.span();
        let value = start + (end - start) * position;
        let value = if self.is_log { value.exp() } else { value };
        if let Some((step, count)) = self.step.zip(self.count()) {
            return self.nth((((value - self.low) / step) as usize).min(count - 1));
        }
        // Four digits are readable, and hide the differences between two machines' `exp`.
        let scale = (self.high - self.low).min(if self.is_log { value } else { f64::MAX });
        let digits = (value.abs().log10().floor() - scale.log10().floor() + 3.0) as usize;
        self.text(&format!("{value:.digits$e}"))
    }

    /// Reverses [`Range::at`]. The result is less than 1.
    pub(crate) fn position(&self, text: &str) -> Option<f64> {
        let value = text.parse::<f64>().ok()? + self.step.unwrap_or(0.0) / 2.0;
        let (start, end) = self.span();
        Some(((self.scaled(value) - start) / (end - start)).clamp(0.0, 1.0 - f64::EPSILON))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str, is_integer: bool, count: usize) -> Vec<String> {
        let range = Range::parse(text, is_integer).unwrap();
        (0..count).map(|index| range.at((index as f64 + 0.5) / count as f64)).collect()
    }

    #[test]
    fn a_range_gives_short_values_between_its_ends() {
        assert_eq!(values("log(1e-4, 1e-1)", false, 3), ["0.0003162", "0.003162", "0.03162"]);
        assert_eq!(values("uniform(0.999,0.9999)", false, 2), ["0.999225", "0.999675"]);
        assert_eq!(values("uniform(-1,1)", false, 3), ["-0.667", "0", "0.667"]);
        assert_eq!(values("uniform(-0.3,0,0.1)", false, 4), ["-0.3", "-0.2", "-0.1", "0"]);
        assert_eq!(values("int(-1,1)", false, 3), ["-1", "0", "1"]);
        assert_eq!(values("int(0,10,4)", true, 3), ["0", "4", "8"]);
        assert_eq!(values("log(1,999)", true, 3), ["3", "31", "316"]);
    }

    #[test]
    fn a_value_is_found_again_at_its_position() {
        for text in ["log(1e-9,5)", "uniform(-3,7)", "int(1,4)", "log(2,4096,2)", "int(0,9e15)"] {
            let range = Range::parse(text, false).unwrap();
            for value in [range.at(0.0), range.at(0.37), range.at(1.0)] {
                let again: f64 = range.at(range.position(&value).unwrap()).parse().unwrap();
                let value: f64 = value.parse().unwrap();
                assert!((range.low..=range.high).contains(&value), "{text}");
                assert!((again - value).abs() <= value.abs() * 1e-15, "{text}: {value} {again}");
            }
        }
    }

    #[test]
    fn a_bad_range_is_refused_with_its_cause() {
        for (text, cause) in [
            ("log(0,1)", "above 0"),
            ("uniform(2,1)", "less than"),
            ("uniform(nan,1)", "finite"),
            ("uniform(-1e308,1e308)", "finite"),
            ("int(1,2.5)", "integers"),
            ("int(0,1e17)", "below 2^53"),
            ("uniform(0,1,0)", "step"),
            ("uniform(0,1,nan)", "step"),
            ("uniform(0,1,1e-300)", "too close"),
            ("normal(0,1)", "write a range as"),
            ("log(1)", "write a range as"),
            ("0,log(1,2)", "no other value"),
        ] {
            assert!(Range::parse(text, false).unwrap_err().contains(cause), "{text}");
        }
    }
}
