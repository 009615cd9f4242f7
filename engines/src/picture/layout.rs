//! Places a graph in rows, from the top down.
//!
//! Steps take the even rows. An arrow has its own place in each row that it crosses, and the last
//! such place holds its label, so no label or line overlaps a step.

use super::Graph;

const GAP: f64 = 18.0;
const SWEEPS: usize = 4;

/// A horizontal segment of one row.
pub(super) struct Place {
    pub row: usize,
    pub centre: f64,
    pub width: f64,
    above: Vec<usize>,
    below: Vec<usize>,
}

pub(super) struct Layout {
    /// The first places are those of the graph's steps. The leftmost edge is at 0.
    pub places: Vec<Place>,
    /// For each arrow, the places that it joins, from the upper step to the lower one.
    pub routes: Vec<Vec<usize>>,
}

impl Layout {
    pub fn new(graph: &Graph<'_>, step_widths: &[f64], label_widths: &[f64]) -> Layout {
        let place = |row, width| Place { row, centre: 0.0, width, above: vec![], below: vec![] };
        let mut places: Vec<Place> = step_widths.iter().map(|&width| place(0, width)).collect();
        // Among joined steps an arrow can point upwards. Such an arrow is laid out reversed.
        let ends: Vec<_> =
            graph.arrows.iter().map(|a| (a.from.min(a.to), a.from.max(a.to))).collect();
        let mut in_order = ends.clone();
        in_order.sort_unstable();
        for (upper, lower) in in_order {
            places[lower].row = places[lower].row.max(places[upper].row + 2);
        }
        let mut routes = Vec::new();
        for ((upper, lower), &label_width) in ends.into_iter().zip(label_widths) {
            let (mut route, bottom) = (vec![upper], places[lower].row);
            for row in places[upper].row + 1..bottom {
                route.push(places.len());
                places.push(place(row, if row + 1 == bottom { label_width } else { 0.0 }));
            }
            route.push(lower);
            for pair in route.windows(2) {
                places[pair[0]].below.push(pair[1]);
                places[pair[1]].above.push(pair[0]);
            }
            routes.push(route);
        }
        spread(&mut places);
        Layout { places, routes }
    }
}

/// Moves each place towards its neighbours, in alternating downward and upward sweeps.
fn spread(places: &mut [Place]) {
    let mut rows = vec![Vec::new(); places.iter().map(|place| place.row + 1).max().unwrap_or(0)];
    places.iter().enumerate().for_each(|(at, place)| rows[place.row].push(at));
    for sweep in 0..=SWEEPS {
        for row in &rows {
            let position = |&at: &usize| {
                let place = &places[at];
                let near = if sweep % 2 == 0 { &place.above } else { &place.below };
                let sum: f64 = near.iter().map(|&other| places[other].centre).sum();
                (if near.is_empty() { place.centre } else { sum / near.len() as f64 }, at)
            };
            let mut preferred: Vec<_> = row.iter().map(position).collect();
            preferred.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (mut free_from, mut pushed) = (f64::NEG_INFINITY, 0.0);
            for &(position, at) in &preferred {
                let half = places[at].width / 2.0;
                places[at].centre = position.max(free_from + half);
                free_from = places[at].centre + half + GAP;
                pushed += places[at].centre - position;
            }
            row.iter().for_each(|&at| places[at].centre -= pushed / row.len() as f64);
        }
        rows.reverse();
    }
    let left = places.iter().map(|p| p.centre - p.width / 2.0).fold(f64::INFINITY, f64::min);
    places.iter_mut().for_each(|place| place.centre -= left);
}
