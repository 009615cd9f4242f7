//! The line under a cell that follows one helper's build.

use std::time::Instant;

use kale_page::html;
use serde_json::json;

use crate::front::Front;

pub struct BuildLine {
    /// The id of the display in which the line was last shown.
    id: String,
    goal: String,
    since: Instant,
    steps: usize,
}

impl BuildLine {
    pub fn new(goal: String) -> BuildLine {
        BuildLine { id: String::new(), goal, since: Instant::now(), steps: 0 }
    }

    /// Shows the build's next step in the display `id`.
    pub fn show(&mut self, front: &Front, id: String, doing: &str) {
        (self.id, self.steps) = (id, self.steps + 1);
        let BuildLine { id, goal, since, steps } = self;
        let seconds = since.elapsed().as_secs();
        let text = format!("Building {goal}: {doing} (step {steps}, {seconds} s)");
        let html = html!("<progress></progress> {}", text).into_string();
        front.display_or_update(id, json!({"text/plain": text, "text/html": html}));
    }

    pub fn end(self, front: &Front, how: &str) {
        let text = format!("{how} {} ({} s)", self.goal, self.since.elapsed().as_secs());
        front.update(&self.id, json!({"text/plain": text}));
    }
}
