use super::*;

fn curve(job: &str, name: &str, points: impl IntoIterator<Item = (u64, Option<f64>)>) -> Curve {
    let points = points.into_iter().map(|(step, value)| (step, value, 0.0).into()).collect();
    Curve { job: Some(job.into()), name: name.into(), points }
}

fn chart(points: impl IntoIterator<Item = (u64, Option<f64>)>) -> String {
    charts(&[curve("fit", "loss", points)]).into_string()
}

fn labels(chart: &str) -> Vec<&str> {
    chart.split("</text>").filter_map(|it| Some(it.rsplit_once('>')?.1)).collect()
}

#[test]
fn a_curve_is_drawn_to_scale_with_gaps() {
    let chart = chart((0..).zip([Some(1.0), Some(0.5), None, Some(0.0)]));
    assert!(chart.contains("d='M62.0 10.0L182.7 98.0M424.0 186.0'"), "{chart}");
}

#[test]
fn a_long_curve_is_thinned_but_keeps_its_spike_and_its_gap() {
    let mut values = vec![Some(0.0); 10_000];
    (values[3_001], values[7_001]) = (Some(1.0), None);
    let chart = chart((0..).zip(values));
    let path = chart.split("d='").find(|rest| rest.starts_with("M62.0 186.0L")).unwrap();
    let path = path.split('\'').next().unwrap();
    assert!(path.contains("L169.6 10.0L") && path.ends_with("L420.5 186.0"), "{path}");
    assert_eq!(path.matches('M').count(), 2);
    assert!(path.matches('L').count() < 800);
}

#[test]
fn no_stroke_returns_to_an_earlier_step() {
    for length in [3, 5_000] {
        let chart = chart((0..length).chain(0..length).map(|step| (step, Some(step as f64))));
        let path = chart.split("</title><path d='").nth(1).unwrap().split('\'').next().unwrap();
        assert_eq!(path.matches("M62.0 186.0L").count(), 2, "{path}");
        assert_eq!(path.matches('M').count(), 2);
    }
}

#[test]
fn any_values_give_a_chart() {
    let cases: [&[f64]; 7] = [
        &[],
        &[0.0],
        &[0.001, 0.001],
        &[-1e308, 1e308],
        &[5e-324, 1e-323],
        &[1e20, 1.000000000000001e20],
        &[-3.0, -3.0],
    ];
    for values in cases {
        let chart = chart((0..).zip(values.iter().copied().map(Some)));
        let ticks = chart.matches("H424'").count();
        assert!((2..=8).contains(&ticks) && !chart.contains("NaN"), "{values:?}: {ticks}");
    }
}

#[test]
fn labels_are_short_but_tell_their_ticks_apart() {
    let wide = chart([(0, Some(0.0)), (4, Some(4e8))]);
    assert_eq!(labels(&wide)[..5], ["0", "1e8", "2e8", "3e8", "4e8"]);
    let narrow = chart([(0, Some(123_456_789.0)), (4, Some(123_456_791.0))]);
    assert_eq!(labels(&narrow)[..2], ["123456789", "123456789.5"]);
    assert!(narrow.contains("<path d='M87 186.0H424'"), "{narrow}");
}

#[test]
fn each_of_many_curves_is_drawn_and_listed() {
    let element = |index: u64| {
        let points = || (0..500).map(|step| (step, Some((index + step % 7) as f64)));
        ["loss", "validation_loss"].map(|name| curve(&format!("fit[{index}]"), name, points()))
    };
    let few = charts(&Vec::from_iter((0..4).flat_map(element))).into_string();
    assert_eq!(few.matches("<figure").count(), 1);
    assert!(few.contains("fit[3]: validation_loss, last"), "{few}");

    let many = charts(&Vec::from_iter((0..1000).flat_map(element))).into_string();
    assert_eq!((many.matches("<figure").count(), many.matches("'curve'").count()), (2, 2000));
    assert_eq!((many.matches(", last <b>").count(), many.matches('●').count()), (2000, 6));
    let keys = ["fit[0] (lowest)", "fit[500] (median)", "fit[999] (highest)", "997 more, in grey"];
    assert!(keys.iter().all(|key| many.contains(key)) && many.len() < 2 << 20);
}

#[test]
fn a_parameter_has_a_linear_a_logarithmic_or_a_named_axis() {
    let axis = |values: &[&str]| {
        let dot = |&parameter| Dot { parameter, metric: 1.0, target: "t", outcome: Outcome::Best };
        let figure = Figure::of_dots("p", "m", &Vec::from_iter(values.iter().map(dot)));
        labels(&figure.drawing.into_string())[3..].join(" ").trim().to_owned()
    };
    assert_eq!(axis(&["3", "1"]), "1 2 3 p");
    assert_eq!(axis(&["0.1", "1e-3"]), "0.001 0.01 0.1 p (log scale)");
    assert_eq!(axis(&["[128]", "[64]", "[128]"]), "[64] [128] p");
}
