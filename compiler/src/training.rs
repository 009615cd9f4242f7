//! What the text of a notebook says about its training.

use proc_macro2::{TokenStream, TokenTree};

use crate::flow::Flow;
use crate::notebook::Notebook;
use crate::plan::Plan;

/// Marks the tasks that wait for a job that may produce a model.
pub(crate) fn mark_models(notebook: &Notebook, flow: &Flow, plan: &mut Plan) {
    if !(plan.uses_jobs && flow.says_any(&["distribute", "trained"])) {
        return;
    }
    let waits = |cell: &usize| {
        let mut units = flow.units.iter().filter(|unit| unit.cell == *cell);
        units.any(|unit| calls_wait(&notebook.cell(*cell).source[unit.start..]))
    };
    for task in &mut plan.tasks {
        let steps = plan.steps.iter().filter(|step| task.steps.contains(&step.name));
        task.gives_model = steps.flat_map(|step| &step.cells).any(waits);
    }
}

/// Whether `wait` follows a dot, in macros too.
fn calls_wait(source: &str) -> bool {
    let mut streams = Vec::from_iter(source.parse::<TokenStream>());
    while let Some(stream) = streams.pop() {
        let mut follows_dot = false;
        for token in stream {
            match &token {
                TokenTree::Group(group) => streams.push(group.stream()),
                TokenTree::Ident(name) if follows_dot && name == "wait" => return true,
                _ => {}
            }
            follows_dot = matches!(token, TokenTree::Punct(it) if it.as_char() == '.');
        }
    }
    false
}
