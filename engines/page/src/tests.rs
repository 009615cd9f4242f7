use kale_core::curves::{self, Curve};
use kale_core::model::{self, Card};
use kale_plan::{Failure, Output};

use super::*;

const MARKUP: &str = "<i x='\"'>";

fn shown(mime: &str, data: String) -> Event {
    Event::Displayed { step: "a".into(), output: Output { cell: 2, mime: mime.into(), data } }
}

fn printed(text: &str) -> Event {
    Event::Printed { step: "a".into(), text: text.into(), stderr: false }
}

fn curve(name: &str, values: &[Option<f64>]) -> Event {
    let points = (0..).zip(values).map(|(step, &value)| (step, value, 0.0).into()).collect();
    let curve = Curve { job: None, name: name.into(), points };
    shown(curves::MIME, serde_json::to_string(&[curve]).unwrap())
}

fn page(events: impl IntoIterator<Item = Event>) -> String {
    let first = [
        Event::Started { step: "a".into(), at: kale_core::now_millis() },
        Event::Cell { step: "a".into(), cell: 2 },
    ];
    let parameters = [("text".into(), MARKUP.into())].into();
    of_task(
        &parameters,
        &first.into_iter().chain(events).collect::<Vec<_>>(),
        &[(2, MARKUP.into())].into(),
    )
}

#[test]
fn users_text_is_never_markup() {
    let tags = [(MARKUP.into(), MARKUP.into())].into();
    let card = Card { name: MARKUP.into(), tags, ..Card::default() };
    let failure = Failure { step: "a".into(), message: MARKUP.into(), place: None };
    let mimes = ["text/plain", "text/html", "image/png", "image/svg+xml", MARKUP];
    let events = mimes.map(|mime| shown(mime, MARKUP.into())).into_iter().chain([
        printed(MARKUP),
        curve(MARKUP, &[Some(1.0)]),
        shown(model::MIME, serde_json::to_string(&card).unwrap()),
        Event::Metric { name: MARKUP.into(), value: None },
        Event::Failed { failure, seconds: 0.0 },
    ]);
    let page = page(events);
    assert!(!page.contains("<i x") && !page.contains("'\"'"), "{page}");
    assert_eq!(page.matches("&lt;i x=&#39;&quot;&#39;&gt;").count(), 15, "{page}");
    assert_eq!(page.matches("<iframe sandbox='' ").count(), 1);
}

#[test]
fn only_the_last_attempt_is_shown_and_long_text_keeps_its_ends() {
    let long = format!("\u{1b}[1;31mfirst\u{1b}[0m {} last", "é".repeat(200_000));
    let again = [
        Event::Started { step: "a".into(), at: kale_core::now_millis() },
        Event::Cell { step: "a".into(), cell: 2 },
    ];
    let page = page([printed("earlier")].into_iter().chain(again).chain([printed(&long)]));
    assert!(!page.contains("earlier") && page.len() < 150_000);
    assert!(["\nfirst é", "bytes are left out", "é last"].iter().all(|it| page.contains(it)));
}

#[test]
fn a_curve_is_drawn_to_scale_with_gaps() {
    let page = page([curve("loss", &[Some(1.0), Some(0.5), None, Some(0.0)])]);
    assert!(page.contains("d='M62.0 10.0L182.7 98.0M424.0 186.0'"), "{page}");
}

#[test]
fn a_long_curve_is_thinned_but_keeps_its_spike_and_its_gap() {
    let mut values = vec![Some(0.0); 10_000];
    (values[3_001], values[7_001]) = (Some(1.0), None);
    let page = page([curve("loss", &values)]);
    let path = page.split("d='").find(|rest| rest.starts_with("M62.0 186.0L")).unwrap();
    let path = path.split('\'').next().unwrap();
    assert!(path.contains("L170.6 10.0L") && path.ends_with("L424.0 186.0"), "{path}");
    assert_eq!(path.matches('M').count(), 2);
    assert!(path.matches('L').count() < 800);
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
        let page = page([curve("x", &values.iter().copied().map(Some).collect::<Vec<_>>())]);
        let ticks = page.matches("H424'").count();
        assert!((2..=8).contains(&ticks) && !page.contains("NaN"), "{values:?}: {ticks}");
    }
}

#[test]
fn figures_are_short() {
    let numbers = [0.1 + 0.2, 1234567.0, 0.00001234567, -2.5e300].map(|it| format_number(Some(it)));
    assert_eq!(numbers, ["0.3", "1234567", "1.2346e-5", "-2.5e300"]);
}
