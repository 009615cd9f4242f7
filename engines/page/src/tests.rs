use kale_plan::{Failure, Output, Place};

use super::*;

const MARKUP: &str = "<i x='\"'>";

fn shown(mime: &str, data: String) -> Event {
    Event::Displayed { step: "a".into(), output: Output { cell: 2, mime: mime.into(), data } }
}

fn printed(text: &str) -> Event {
    Event::Printed { step: "a".into(), text: text.into(), stderr: false }
}

fn page(events: impl IntoIterator<Item = Event>, training: &Training<'_>) -> String {
    let first = [
        Event::Started { step: "a".into(), at: kale_core::now_millis() },
        Event::Cell { step: "a".into(), cell: 2 },
    ];
    let parameters = [("text".into(), MARKUP.into())].into();
    let sources = [(1, "fn f() {\n    panic!()\n}".into()), (2, MARKUP.into())].into();
    of_task(&parameters, &first.into_iter().chain(events).collect::<Vec<_>>(), &sources, training)
}

#[test]
fn users_text_is_never_markup() {
    let tags = [(MARKUP.into(), MARKUP.into())].into();
    let card = Card { name: MARKUP.into(), tags, ..Card::default() };
    let failure = Failure { step: "a".into(), message: MARKUP.into(), place: None };
    let mimes = ["text/plain", "text/html", "image/png", "image/svg+xml", MARKUP];
    let events = mimes.map(|mime| shown(mime, MARKUP.into())).into_iter().chain([
        printed(MARKUP),
        Event::Metric { name: MARKUP.into(), value: None },
        Event::Failed { failure, seconds: 0.0 },
    ]);
    let curve = Curve { job: None, name: MARKUP.into(), points: vec![(0, Some(1.0), 0.0).into()] };
    let job = JobState { name: MARKUP.into(), note: MARKUP.into(), ..JobState::default() };
    let page = page(events, &Training { curves: &[curve], jobs: &[job], models: &[card] });
    assert!(!page.contains("<i x") && !page.contains("'\"'"), "{page}");
    assert_eq!(page.matches("&lt;i x=&#39;&quot;&#39;&gt;").count(), 18, "{page}");
    assert_eq!(page.matches("<iframe sandbox='' ").count(), 1);
}

#[test]
fn only_the_last_attempt_is_shown_and_long_text_keeps_its_ends() {
    let long = format!("\u{1b}[1;31mfirst\u{1b}[0m {} last", "é".repeat(200_000));
    let again = [
        Event::Started { step: "a".into(), at: kale_core::now_millis() },
        Event::Cell { step: "a".into(), cell: 2 },
    ];
    let events = [printed("earlier")].into_iter().chain(again).chain([printed(&long)]);
    let page = page(events, &Training::default());
    assert!(!page.contains("earlier") && page.len() < 150_000);
    assert!(["\nfirst é", "bytes are left out", "é last"].iter().all(|it| page.contains(it)));
}

#[test]
fn a_failure_links_to_its_line_in_any_cell() {
    let failed = |position| {
        let place = Some(Place { cell: 1, position });
        let failure = Failure { step: "a".into(), message: "panicked".into(), place };
        page([Event::Failed { failure, seconds: 0.0 }], &Training::default())
    };
    let page = failed(Some((2, 5)));
    assert!(page.contains("<a href='#cell-1-2'>a failed at cell 1:2:5</a>"), "{page}");
    assert!(page.contains("<span class='line failed' id='cell-1-2'>    panic!()\n"), "{page}");
    assert!([None, Some((9, 1))].map(failed).iter().all(|it| it.contains("<a href='#cell-1'>")));
}

#[test]
fn figures_are_short() {
    let numbers = [0.1 + 0.2, 1234567.0, 123456.789, 0.00001234567, -2.5e300];
    let expected = ["0.3", "1234567", "123456.8", "1.2346e-5", "-2.5e300"];
    assert_eq!(numbers.map(|it| format_number(Some(it))), expected);
}
