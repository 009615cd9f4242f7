use fastrand::Rng;
use kale_plan::Event;
use kale_pod::transcript::{Reader, Writer};
use kale_process::rich::{Parser, Piece};

use crate::{cases, mutate_text};

const LOG_TOKENS: &[&str] = &[
    "[kale] ",
    "[kale] end",
    "[kale] transcript 2",
    "[stderr] ",
    "I1225 a.go:1",
    "time= argo=true",
    "{\"argo\":true",
    "\n",
    "\r",
    "é",
    "\0",
];

fn events(rng: &mut Rng) -> Vec<Event> {
    let event = |_| {
        let step = rng.choice(["a", "a", "b"]).unwrap().into();
        let text = mutate_text(rng, "ab", LOG_TOKENS) + rng.choice(["", "\n", "\n"]).unwrap();
        match rng.u8(..5) {
            0 => Event::Started { step, at: rng.u64(..) },
            1 => Event::Metric { name: text, value: Some(f64::from(rng.i32(..)) / 4.0) },
            _ => Event::Printed { step, text, stderr: rng.bool() },
        }
    };
    (0..8).map(event).collect()
}

fn transcript(events: &[Event]) -> String {
    let mut writer = Writer::default();
    let lines = String::from_iter(events.iter().map(|event| writer.line(event) + "\n"));
    format!("{}\n{lines}{}\n", Writer::first_line(), Writer::last_line())
}

#[test]
fn a_transcript_returns_its_events_whatever_a_step_prints() {
    cases(2000, |rng| {
        let (events, mut reader) = (events(rng), Reader::default());
        let log = transcript(&events);
        assert_eq!(Vec::from_iter(log.lines().filter_map(|line| reader.event(line))), events);
        assert!(reader.is_whole());
    });
}

#[test]
fn a_damaged_transcript_is_whole_only_if_it_has_its_last_line() {
    cases(2000, |rng| {
        let (log, mut reader) = (transcript(&events(rng)), Reader::default());
        let log = mutate_text(rng, &log, LOG_TOKENS);
        for line in log.lines() {
            reader.enter_at(line);
            reader.event(line);
        }
        assert!(!reader.is_whole() || log.lines().any(|line| line == Writer::last_line()));
    });
}

#[test]
fn rich_output_does_not_depend_on_how_it_is_split() {
    let parse = |chunks: Vec<String>| {
        let mut parser = Parser::new(&["EXIT"], 1 << 20);
        let pieces = Vec::from_iter(chunks.iter().flat_map(|chunk| parser.push(chunk)));
        String::from_iter(pieces.into_iter().chain(parser.finish()).map(|piece| match piece {
            Piece::Text(text) => text,
            other => format!("{other:?}"),
        }))
    };
    let tokens = ["EVCXR_BEGIN_CONTENT ", "EVCXR_END_CONTENT", "EXIT", "E", "\n", "\r\n", "é"];
    let sample = "a\nEVCXR_BEGIN_CONTENT text/html bar\n<b>\nEVCXR_END_CONTENT\nEXIT 1\nb";
    cases(2000, |rng| {
        let text = mutate_text(rng, sample, &tokens);
        let characters = Vec::from_iter(text.chars());
        let chunks = characters.chunks(rng.usize(1..30)).map(String::from_iter).collect();
        assert_eq!(parse(chunks), parse(vec![text]));
    });
}
