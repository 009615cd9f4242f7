//! What each cell has printed and shown, in order.

use kale_core::{curves, model};
use kale_plan::{Event, Output, Part};

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// Consecutive lines from one stream.
    Text { text: String, stderr: bool },
    /// A final expression, a plot or a table.
    Rich(Output),
}

/// The outputs of the last attempt at each step, and at each part of a step.
#[derive(Default)]
pub struct Outputs {
    steps: Vec<Step>,
}

#[derive(Default)]
struct Step {
    name: String,
    /// The cell that is running, or 0 before the first.
    cell: usize,
    pieces: Vec<(usize, Piece)>,
}

impl Outputs {
    pub fn add(&mut self, event: &Event) {
        let Some(name) = event.step() else { return };
        let at = self.steps.iter().rposition(|step| step.name == name).unwrap_or_else(|| {
            // Elements start in any order, but are shown in their own.
            let (own, part) = Part::of(name);
            let is_later = |it: &Step| matches!(Part::of(&it.name), (step, other) if step == own && other > part);
            let at = self.steps.iter().position(is_later).unwrap_or(self.steps.len());
            self.steps.insert(at, Step { name: name.into(), ..Step::default() });
            at
        });
        let Step { cell, pieces, .. } = &mut self.steps[at];
        match event {
            Event::Started { .. } | Event::Cached { .. } => (*cell, *pieces) = (0, Vec::new()),
            Event::Cell { cell: number, .. } => *cell = *number,
            Event::Displayed { output, .. } => {
                pieces.push((output.cell.max(*cell), Piece::Rich(output.clone())));
            }
            Event::Printed { text: line, stderr: stream, .. } => match pieces.last_mut() {
                Some((last, Piece::Text { text, stderr })) if last == cell && stderr == stream => {
                    text.push_str(line);
                }
                _ => pieces.push((*cell, Piece::Text { text: line.clone(), stderr: *stream })),
            },
            _ => {}
        }
    }

    /// The outputs of one cell. Outputs that belong to no cell have the number 0.
    pub fn of_cell(&self, number: usize) -> impl Iterator<Item = &Piece> {
        visible(self.steps.iter()).filter(move |(cell, _)| *cell == number).map(|(_, piece)| piece)
    }

    /// The outputs of all parts of one step, each with its cell.
    pub fn of_step(&self, name: &str) -> impl Iterator<Item = &(usize, Piece)> {
        visible(self.steps.iter().filter(move |step| Part::of(&step.name).0 == name))
    }

    /// The last cell that a step has begun, or 0.
    pub fn last_cell(&self, name: &str) -> usize {
        let parts = self.steps.iter().filter(|step| Part::of(&step.name).0 == name);
        parts.map(|part| part.cell).max().unwrap_or(0)
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.name.as_str())
    }
}

/// Omits curves and model cards, which are sent as outputs but have their own sections.
fn visible<'a>(steps: impl Iterator<Item = &'a Step>) -> impl Iterator<Item = &'a (usize, Piece)> {
    steps.flat_map(|step| &step.pieces).filter(|(_, piece)| match piece {
        Piece::Rich(output) => ![curves::MIME, model::MIME].contains(&output.mime.as_str()),
        Piece::Text { .. } => true,
    })
}
