//! Places a graph in rows, from the top down.
//!
//! Steps take every second row. An arrow has its own place in each row that it crosses, and one
//! such place holds its label, so no label or line overlaps a step.
//!
//! A graph that is too wide for that is *wrapped*. Steps then take every third row and continue in
//! the next when a row is full, and the arrows from one step, or to one step, share a *trunk*.

use std::collections::HashMap;

use super::Graph;

const GAP: f64 = 18.0;
const SWEEPS: usize = 4;
/// The width beyond which a graph is wrapped: about that of a report.
const WIDEST: f64 = 920.0;
/// The part of a wrapped row that is left for trunks.
const FOR_TRUNKS: f64 = 80.0;

/// A horizontal segment of one row.
#[derive(Default)]
pub(super) struct Place {
    pub row: usize,
    pub centre: f64,
    pub width: f64,
    /// Where a trunk stays, to be out of the steps' way: -1 for the left edge and 1 for the right.
    pub side: Option<f64>,
    above: Vec<usize>,
    below: Vec<usize>,
}

/// The places of one arrow.
pub(super) struct Route {
    /// From the upper step to the lower one.
    pub places: Vec<usize>,
    pub label: usize,
}

pub(super) struct Layout {
    /// The first places are those of the graph's steps. The leftmost edge is at 0.
    pub places: Vec<Place>,
    pub routes: Vec<Route>,
}

/// An arrow as it is laid out. Among joined steps an arrow can point upwards; it is then reversed.
struct Edge {
    upper: usize,
    lower: usize,
    label_width: f64,
    /// How many arrows share the upper step, and how many share the lower one.
    fan_out: usize,
    fan_in: usize,
}

impl Layout {
    pub fn new(graph: &Graph<'_>, step_widths: &[f64], label_widths: &[f64]) -> Layout {
        let ends = graph.arrows.iter().map(|it| (it.from.min(it.to), it.from.max(it.to)));
        let mut fans = vec![(0, 0); step_widths.len()];
        for (upper, lower) in ends.clone() {
            fans[upper].0 += 1;
            fans[lower].1 += 1;
        }
        let edges = Vec::from_iter(ends.zip(label_widths).map(|((upper, lower), &label_width)| {
            Edge { upper, lower, label_width, fan_out: fans[upper].0, fan_in: fans[lower].1 }
        }));
        let plain = Layout::of(&edges, step_widths, false);
        if plain.width() <= WIDEST {
            return plain;
        }
        let wrapped = Layout::of(&edges, step_widths, true);
        if wrapped.width() < plain.width() { wrapped } else { plain }
    }

    /// Whether the place `at` is the only trunk on its side of its row.
    pub fn is_sole_trunk(&self, at: usize) -> bool {
        let Place { row, side, .. } = self.places[at];
        side.is_some()
            && self.places.iter().filter(|it| (it.row, it.side) == (row, side)).count() == 1
    }

    pub fn width(&self) -> f64 {
        self.places.iter().map(|place| place.centre + place.width / 2.0).fold(0.0, f64::max)
    }

    fn of(edges: &[Edge], step_widths: &[f64], wraps: bool) -> Layout {
        let place = |row, width| Place { row, width, ..Place::default() };
        let rows = rows_of_steps(edges, step_widths, wraps);
        let mut places =
            Vec::from_iter(rows.iter().zip(step_widths).map(|(&row, &it)| place(row, it)));
        let (mut routes, mut trunks) = (Vec::new(), HashMap::new());
        for edge @ &Edge { upper, lower, .. } in edges {
            // The label is at the end of the arrow that is not part of the trunk.
            let (label_row, owner, fan, side) = match wraps && edge.fan_in > edge.fan_out {
                true => (rows[upper] + 1, (lower, true), edge.fan_in, 1.0),
                false => (rows[lower] - 1, (upper, false), edge.fan_out, -1.0),
            };
            let mut route = Route { places: vec![upper], label: 0 };
            for row in rows[upper] + 1..rows[lower] {
                let mut add = |place| {
                    places.push(place);
                    places.len() - 1
                };
                route.places.push(if row == label_row {
                    route.label = add(place(row, edge.label_width));
                    route.label
                } else if wraps && fan > 2 {
                    let trunk = Place { side: Some(side), ..place(row, 0.0) };
                    *trunks.entry((owner, row)).or_insert_with(|| add(trunk))
                } else {
                    add(place(row, 0.0))
                });
            }
            route.places.push(lower);
            for pair in route.places.windows(2) {
                if places[pair[0]].side.is_none() && places[pair[1]].side.is_none() {
                    places[pair[0]].below.push(pair[1]);
                    places[pair[1]].above.push(pair[0]);
                }
            }
            routes.push(route);
        }
        spread(&mut places, wraps);
        Layout { places, routes }
    }
}

/// Gives each step the first row below its dependencies that has room for it and for its labels.
fn rows_of_steps(edges: &[Edge], step_widths: &[f64], wraps: bool) -> Vec<usize> {
    let (stride, room) = if wraps { (3, WIDEST - FOR_TRUNKS) } else { (2, f64::INFINITY) };
    let (mut rows, mut filled) = (Vec::new(), HashMap::<usize, f64>::new());
    for (step, width) in step_widths.iter().enumerate() {
        let incoming = edges.iter().filter(|it| it.lower == step);
        let mut row = incoming.clone().map(|it| rows[it.upper] + stride).max().unwrap_or(0);
        let above = incoming.filter(|it| it.fan_in <= it.fan_out);
        let below = edges.iter().filter(|it| it.upper == step && it.fan_in > it.fan_out);
        let taken = |edge: &Edge| edge.label_width + GAP;
        let needed = (width + GAP).max(above.map(taken).sum()).max(below.map(taken).sum());
        while filled.get(&row).is_some_and(|filled| filled + needed > room) {
            row += stride;
        }
        *filled.entry(row).or_default() += needed;
        rows.push(row);
    }
    rows
}

/// Moves each place towards its neighbours, in alternating downward and upward sweeps. In a wrapped
/// graph, no place moves beyond the widest row.
fn spread(places: &mut [Place], wraps: bool) {
    let mut rows = vec![Vec::new(); places.iter().map(|place| place.row + 1).max().unwrap_or(0)];
    places.iter().enumerate().for_each(|(at, place)| rows[place.row].push(at));
    let width = |row: &Vec<usize>| row.iter().map(|&at| places[at].width + GAP).sum::<f64>();
    let widest = rows.iter().map(width).fold(0.0, f64::max);
    let edge = if wraps { widest / 2.0 + GAP } else { f64::INFINITY };
    for sweep in 0..=SWEEPS {
        for row in &rows {
            let position = |&at: &usize| {
                let place = &places[at];
                let near = if sweep % 2 == 0 { &place.above } else { &place.below };
                let sum: f64 = near.iter().map(|&other| places[other].centre).sum();
                (if near.is_empty() { place.centre } else { sum / near.len() as f64 }, at)
            };
            let free = row.iter().filter(|&&at| places[at].side.is_none());
            let mut preferred: Vec<_> = free.map(position).collect();
            preferred.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (mut free_from, mut pushed) = (f64::NEG_INFINITY, 0.0);
            for &(position, at) in &preferred {
                let half = places[at].width / 2.0;
                places[at].centre = position.max(free_from + half);
                free_from = places[at].centre + half + GAP;
                pushed += places[at].centre - position;
            }
            let order = Vec::from_iter(preferred.iter().map(|&(_, at)| at));
            order.iter().for_each(|&at| places[at].centre -= pushed / order.len() as f64);
            confine(places, row, order.iter().copied(), -1.0, edge);
            confine(places, row, order.iter().rev().copied(), 1.0, edge);
        }
        rows.reverse();
    }
    let left = places.iter().map(|p| p.centre - p.width / 2.0).fold(f64::INFINITY, f64::min);
    places.iter_mut().for_each(|place| place.centre -= left);
}

/// Puts the row's trunks at their `side`, and moves the `others`, which are in order from that side,
/// inwards as far as necessary.
fn confine(
    places: &mut [Place],
    row: &[usize],
    others: impl Iterator<Item = usize>,
    side: f64,
    mut edge: f64,
) {
    let trunks = Vec::from_iter(row.iter().copied().filter(|&at| places[at].side == Some(side)));
    for at in trunks.into_iter().chain(others) {
        let place = &mut places[at];
        let limit = edge - place.width / 2.0;
        let outwards = if place.side.is_some() { limit } else { limit.min(side * place.centre) };
        place.centre = side * outwards;
        edge = outwards - place.width / 2.0 - GAP;
    }
}
