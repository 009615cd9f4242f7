use kale_plan::{Cause, Edge};

use super::layout::Layout;
use super::*;

/// Each step comes with what it reads, as `step:variable`. A variable with a dot is a file.
fn plan(steps: &[(&str, &[&str])]) -> Plan {
    let step = |(at, &(name, reads)): (usize, &(&str, &[&str]))| {
        let edge = |read: &&str| {
            let (from, what) = read.split_once(':').unwrap();
            let cause = if what.contains('.') { Cause::File } else { Cause::Variable };
            Edge { from: from.into(), cause: cause(what.into()) }
        };
        let edges: Vec<Edge> = reads.iter().map(edge).collect();
        let mut needs: Vec<String> = edges.iter().map(|edge| edge.from.clone()).collect();
        needs.dedup();
        Step { name: name.into(), cells: vec![at + 1], needs, edges, ..Step::default() }
    };
    let steps = steps.iter().enumerate().map(step).collect();
    Plan { name: "p".into(), steps, ..Plan::default() }
}

fn diamond() -> Plan {
    plan(&[
        ("load", &[]),
        ("mean", &["load:data", "load:n"]),
        ("spread", &["load:data"]),
        ("report", &["load:out.csv", "mean:mean", "spread:sd"]),
        ("alone", &[]),
    ])
}

#[test]
fn the_terminal_shows_each_edge_with_its_causes() {
    let expected = "\
●     load    cell 1
├─●   mean    cell 2  ← load: data, n
├─│─● spread  cell 3  ← load: data
╰─┴─● report  cell 4  ← load: out.csv  ← mean: mean  ← spread: sd
●     alone   cell 5
";
    assert_eq!(terminal(&diamond()), expected);
}

#[test]
fn every_picture_says_whether_it_is_provisional() {
    for draw in [terminal, mermaid, dot, svg] {
        assert!(!draw(&diamond()).contains(PROVISIONAL));
        assert!(draw(&Plan { provisional: true, ..diamond() }).contains(PROVISIONAL));
        assert!(draw(&Plan { provisional: true, ..Plan::default() }).contains(PROVISIONAL));
    }
}

#[test]
fn a_file_s_name_stays_text() {
    let plan = plan(&[("a", &[]), ("b", &["a:<b>\"\\&\n.x"])]);
    assert!(svg(&plan).contains(">&lt;b&gt;&quot;\\&amp;\u{fffd}.x</text>"));
    assert!(dot(&plan).contains("\"a\" -> \"b\" [label=\"<b>\\\"\\\\&amp;\u{fffd}.x\"];"));
    assert!(mermaid(&plan).contains("s0 -->|\"#60;b#62;#34;#92;#38;#65533;.x\"| s1"));
}

#[test]
fn joined_steps_that_need_each_other_are_drawn() {
    let mut plan = plan(&[("a", &["b:y"]), ("b", &["a:x"])]);
    plan.steps[0].joined_with = vec!["b".into()];
    plan.steps[1].joined_with = vec!["a".into()];
    assert!(terminal(&plan).contains("← b: y  [joined with b]"));
    assert!(dot(&plan).contains(r#"cluster_0 { label="one process"; "a"; "b"; }"#));
    assert_eq!(mermaid(&plan).matches("subgraph").count(), 1);
    assert_eq!(svg(&plan).matches(r#"class="arrow""#).count(), 2);
}

/// Lays out `plan`, checks that nothing in a row overlaps, and returns the width.
fn width(plan: &Plan) -> f64 {
    let graph = Graph::of(plan);
    let layout =
        Layout::new(&graph, &vec![90.0; plan.steps.len()], &vec![140.0; graph.arrows.len()]);
    for (at, a) in layout.places.iter().enumerate() {
        for b in layout.places[..at].iter().filter(|b| b.row == a.row) {
            assert!((a.centre - b.centre).abs() >= a.width.midpoint(b.width));
        }
    }
    for route in &layout.routes {
        let rows = Vec::from_iter(route.places.iter().map(|&at| layout.places[at].row));
        assert!(
            rows.windows(2).all(|it| it[0] + 1 == it[1]) && route.places.contains(&route.label)
        );
    }
    layout.width()
}

#[test]
fn any_number_of_parallel_steps_fits_a_page() {
    assert!(width(&diamond()) < 600.0);
    for count in [7, 30, 200] {
        let names = Vec::from_iter((0..count).map(|index| format!("fit{index}")));
        let scores = Vec::from_iter(names.iter().map(|name| format!("{name}:score")));
        let scores = Vec::from_iter(scores.iter().map(String::as_str));
        let fits = |reads: &'static [&'static str]| names.iter().map(move |name| (&**name, reads));
        let (load, gather) = (("load", &[][..]), ("gather", &scores[..]));
        let shapes = [
            Vec::from_iter(fits(&[])),
            Vec::from_iter([load].into_iter().chain(fits(&["load:x"]))),
            Vec::from_iter([load].into_iter().chain(fits(&["load:x"])).chain([gather])),
        ];
        assert!(shapes.iter().all(|steps| width(&plan(steps)) <= 920.0), "{count}");
    }
}
