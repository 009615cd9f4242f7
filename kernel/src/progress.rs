//! The line under a cell that follows one helper's build.

use std::time::Instant;

use serde_json::json;

use crate::front::Front;
use crate::jobs::now;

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
        // The line may outlast its kernel, so it has a time and no animation.
        let text = format!("Building {goal}: {doing} (step {steps}, {seconds} s, as of {})", now());
        front.display_or_update(id, json!({"text/plain": text}));
    }

    pub fn end(self, front: &Front, how: &str) {
        let text = format!("{how} {} ({} s)", self.goal, self.since.elapsed().as_secs());
        front.update(&self.id, json!({"text/plain": text}));
    }
}
