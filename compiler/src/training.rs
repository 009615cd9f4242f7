//! What the text of a notebook says about its training.

use proc_macro2::{TokenStream, TokenTree};

use crate::diagnostic::{Code, Diagnostic, Span};
use crate::flow::Flow;
use crate::notebook::Notebook;
use crate::plan::Plan;

/// A notebook with none of these words computes no gradient.
const TRAINING: &[&str] = &["distribute", "distribute_fn", "backward", "backward_step"];
const POOLING: [&str; 2] = ["max_pool2d", "max_pool2d_with_stride"];

/// Warns of each use of candle's own max pooling in a notebook that trains.
pub(crate) fn warn_of_pooling(notebook: &Notebook, flow: &Flow, diagnostics: &mut Vec<Diagnostic>) {
    let has_candle = flow.says_any(&["candle_core", "candle_nn", "candle", "kale"]);
    if !(has_candle && flow.says_any(TRAINING) && flow.says_any(&POOLING)) {
        return;
    }
    for unit in &flow.units {
        for (name, bytes) in methods(&notebook.cell(unit.cell).source, unit.start, &POOLING) {
            let warning = Diagnostic::warning(
                Code::WrongGradient,
                format!("candle's `{name}` has a wrong gradient"),
            )
            .at(&Span { cell: unit.cell, bytes })
            .note(
                "in candle 0.11, a 2×2 window passes on a quarter of it, and odd sizes lose some",
            );
            diagnostics.push(warning.help(format!(
                "train with `kale::nn::{name}(&input, …)`, which gives the same output"
            )));
        }
    }
}

/// Marks the tasks that wait for a job which may give a model.
pub(crate) fn mark_models(notebook: &Notebook, flow: &Flow, plan: &mut Plan) {
    if !(plan.uses_jobs && flow.says_any(&["distribute", "trained"])) {
        return;
    }
    let waits = |cell: &usize| {
        let mut units = flow.units.iter().filter(|unit| unit.cell == *cell);
        units.any(|unit| !methods(&notebook.cell(*cell).source, unit.start, &["wait"]).is_empty())
    };
    for task in &mut plan.tasks {
        let steps = plan.steps.iter().filter(|step| task.steps.contains(&step.name));
        task.gives_model = steps.flat_map(|step| &step.cells).any(waits);
    }
}

/// The places after the byte `start` where one of `names` follows a dot or `Tensor::`, in macros too.
fn methods(source: &str, start: usize, names: &[&str]) -> Vec<(String, std::ops::Range<usize>)> {
    let mut found = Vec::new();
    let mut streams = Vec::from_iter(source[start..].parse::<TokenStream>());
    while let Some(stream) = streams.pop() {
        for token in stream {
            match token {
                TokenTree::Group(group) => streams.push(group.stream()),
                TokenTree::Ident(name) if names.iter().any(|wanted| name == wanted) => {
                    let bytes = name.span().byte_range();
                    let before = source[..start + bytes.start].trim_end();
                    if before.ends_with('.') || before.ends_with("Tensor::") {
                        found.push((name.to_string(), start + bytes.start..start + bytes.end));
                    }
                }
                _ => {}
            }
        }
    }
    found
}
