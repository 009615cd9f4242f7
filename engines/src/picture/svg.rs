//! A picture that needs no other tool, font or script.

use kale_page::escape;
use kale_plan::{Control, Plan, Step};
use unicode_width::UnicodeWidthStr;

use super::layout::{Layout, Place};
use super::{Graph, PROVISIONAL, cells};

const MARGIN: f64 = 16.0;
const ROW: f64 = 52.0;
/// How far from a label or a step the branch of a trunk runs.
const BRANCH: f64 = 18.0;
const BOX_HEIGHT: f64 = 44.0;
const LABEL_HEIGHT: f64 = 16.0;
/// The widths of a character in the two sizes of a monospaced font.
const LARGE: f64 = 8.5;
const SMALL: f64 = 6.7;
/// The room around a label's text.
const PADDING: f64 = 8.0;

/// The picture is transparent. Each text has a backing of its own, so any background suits it.
const STYLE: &str = r##"<style>
.kale-graph text { font: 11px ui-monospace, Menlo, Consolas, monospace; text-anchor: middle; fill: #fff }
.kale-graph .name { font-size: 14px; font-weight: 600 }
.kale-graph .backing { fill: #626c78 }
.kale-graph .step { fill: #2a7340; stroke: #5fae77 }
.kale-graph .joined { fill: #8a5d00; stroke: #c9982f }
.kale-graph .arrow { fill: none; stroke: #8c959f; stroke-width: 1.3 }
</style>"##;
const ARROW_HEAD: &str = r##"<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L8 4L0 8z" fill="#8c959f"/></marker>"##;

/// Puts markup around a step's shape.
type Wrap<'a> = &'a dyn Fn(&Step, String) -> String;

pub fn svg(plan: &Plan) -> String {
    draw(plan, STYLE, &|_, shape| shape)
}

/// The plan as an SVG element for a page that styles it.
pub fn unstyled_svg(plan: &Plan, wrap: Wrap<'_>) -> String {
    draw(plan, "", wrap)
}

fn draw(plan: &Plan, style: &str, wrap: Wrap<'_>) -> String {
    let graph = Graph::of(plan);
    let captions: Vec<String> = graph.steps.iter().map(|step| caption(step)).collect();
    let width = |text: &str, size| text.width() as f64 * size;
    let step_widths: Vec<f64> = (graph.steps.iter().zip(&captions))
        .map(|(step, caption)| width(&step.name, LARGE).max(width(caption, SMALL)) + 28.0)
        .collect();
    let label_width = |text: &str| width(text, SMALL) + PADDING;
    let label_widths: Vec<f64> = graph.arrows.iter().map(|it| label_width(&it.label)).collect();
    let layout @ Layout { places, routes } = &Layout::new(&graph, &step_widths, &label_widths);

    let (drawn, footer) = (layout.width(), plan.provisional.then_some(PROVISIONAL));
    let full_width = drawn.max(label_width(footer.unwrap_or_default())) + 2.0 * MARGIN;
    let label = |centre: (f64, f64), content: &str| {
        let backing =
            rectangle(centre, label_width(content), LABEL_HEIGHT, r#"class="backing" rx="4""#);
        backing + &text((centre.0, centre.1 + 4.0), "label", content)
    };
    let point = |place: &Place| {
        let top = MARGIN + BOX_HEIGHT / 2.0;
        (place.centre + (full_width - drawn) / 2.0, top + place.row as f64 * ROW)
    };
    let (mut parts, mut labels) = (Vec::new(), Vec::new());
    for (arrow, route) in graph.arrows.iter().zip(routes) {
        let mut points: Vec<_> = route.places.iter().map(|&at| point(&places[at])).collect();
        let last = points.len() - 1;
        points[0].1 += BOX_HEIGHT / 2.0;
        points[last].1 -= BOX_HEIGHT / 2.0;
        // Arrowheads that end at the same step are spread apart.
        let reach = places[route.places[last]].width / 2.0 - 10.0;
        points[last].0 += ((points[last - 1].0 - points[last].0) / 2.0).clamp(-reach, reach);
        // The branches of several trunks would be drawn over each other, so those stay curves.
        let branch = |(ends, points): (&[usize], &[(f64, f64)])| match [0, 1]
            .map(|it| places[ends[it]].side)
        {
            [Some(_), None] if layout.is_sole_trunk(ends[0]) => Some(points[1].1 - BRANCH),
            [None, Some(_)] if layout.is_sole_trunk(ends[1]) => Some(points[0].1 + BRANCH),
            _ => None,
        };
        let mut branches =
            Vec::from_iter(route.places.windows(2).zip(points.windows(2)).map(branch));
        if arrow.from > arrow.to {
            points.reverse();
            branches.reverse();
        }
        let path = curve(&points, &branches);
        parts.push(format!(r#"<path class="arrow" marker-end="url(#head)" d="{path}"/>"#));
        if !arrow.label.is_empty() {
            labels.push(label(point(&places[route.label]), &arrow.label));
        }
    }
    parts.append(&mut labels);
    for ((step, caption), place) in graph.steps.iter().zip(&captions).zip(places) {
        let (x, y) = point(place);
        let class = if step.joined_with.is_empty() { "step" } else { "step joined" };
        // A `foreach` step is a stack of boxes, and a `when` step has round ends.
        let (shifts, radius) = match step.control {
            None => (&[0.0][..], 8),
            Some(Control::Foreach { .. }) => (&[6.0, 3.0, 0.0][..], 8),
            Some(Control::When) => (&[0.0][..], 22),
        };
        let style = &format!(r#"class="{class}" rx="{radius}""#);
        let boxes =
            shifts.iter().map(|by| rectangle((x + by, y - by), place.width, BOX_HEIGHT, style));
        let texts =
            [text((x, y - 2.0), "name", &step.name), text((x, y + 14.0), "caption", caption)];
        parts.push(wrap(step, Vec::from_iter(boxes.chain(texts)).join("\n")));
    }
    let mut height = places.iter().map(|p| point(p).1).fold(0.0, f64::max) + BOX_HEIGHT / 2.0;
    if let Some(footer) = footer {
        height += 28.0;
        parts.push(label((full_width / 2.0, height), footer));
    }
    let (width, height) = (full_width.ceil(), (height + MARGIN).ceil());
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" role=\"img\" class=\"kale-graph\">\n\
         <title>{}</title>\n{style}\n{ARROW_HEAD}\n{}\n</svg>\n",
        escape(&plan.name),
        parts.join("\n")
    )
}

fn caption(step: &Step) -> String {
    let joined = match step.joined_with.as_slice() {
        [] => None,
        [other] => Some(format!("joined with {other}")),
        others => Some(format!("joined with {} steps", others.len())),
    };
    let parts = [Some(cells(step)), step.control.map(|control| control.to_string()), joined];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// A path that is vertical at each of the points. A segment with a height among `branches` runs
/// horizontally at that height.
fn curve(points: &[(f64, f64)], branches: &[Option<f64>]) -> String {
    let mut path = format!("M{:.1} {:.1}", points[0].0, points[0].1);
    for (pair, branch) in points.windows(2).zip(branches) {
        let ((from_x, from_y), (x, y)) = (pair[0], pair[1]);
        let middle = branch.unwrap_or(from_y.midpoint(y));
        path += &if branch.is_some() {
            let (across, down) = (((x - from_x) / 2.0).clamp(-8.0, 8.0), 8f64.copysign(y - from_y));
            let turn = format!("V{:.1}q0 {down} {across:.1} {down}", middle - down);
            format!("{turn}H{:.1}q{across:.1} 0 {across:.1} {down}V{y:.1}", x - across)
        } else {
            format!("C{from_x:.1} {middle:.1} {x:.1} {middle:.1} {x:.1} {y:.1}")
        };
    }
    path
}

fn rectangle(centre: (f64, f64), width: f64, height: f64, style: &str) -> String {
    let (x, y) = (centre.0 - width / 2.0, centre.1 - height / 2.0);
    format!(r#"<rect {style} x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height}"/>"#)
}

fn text((x, y): (f64, f64), class: &str, content: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{}</text>"#, escape(content))
}
