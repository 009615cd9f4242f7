//! The tests that need no build. The tests that run a notebook are in `tests/cases`.

use std::path::Path;

use crate::Pipeline;
use crate::notebook::Notebook;

mod cuda_calls;
mod data_flow;
mod diagnostics;
mod files;
mod keys;
mod layers;
mod steps;

fn open_text(name: &str, text: &str) -> Pipeline {
    let mut notebook = Notebook::at(&Path::new("/nowhere").join(name));
    notebook.label = name.into();
    notebook.parse(text).unwrap_or_else(|error| panic!("{error:?}"));
    Pipeline::analyse(notebook, |_| None)
}

/// Each cell is its tags, with spaces between them, and its source.
fn open(cells: &[(&str, &str)]) -> Pipeline {
    let cells = cells.iter().map(|(tags, source)| {
        let tags: Vec<&str> = tags.split_whitespace().collect();
        serde_json::json!({"cell_type": "code", "metadata": {"tags": tags}, "source": source})
    });
    let cells: Vec<_> = cells.collect();
    open_text("nb.ipynb", &serde_json::json!({"nbformat": 4, "cells": cells}).to_string())
}

/// Every diagnostic as `location: message`, with its help.
fn messages(pipeline: &Pipeline) -> Vec<String> {
    let lines = pipeline.diagnostics().iter();
    lines.map(|it| format!("{}: {} ({})", it.location, it.message, it.help.join("; "))).collect()
}

/// Every edge as `from>to:cause`, for untagged cells, which are named by their numbers.
#[track_caller]
fn edges(sources: &[&str]) -> String {
    let pipeline = open(&sources.iter().map(|&source| ("", source)).collect::<Vec<_>>());
    assert!(!pipeline.has_errors(), "{:?}", messages(&pipeline));
    let of_step = |step: &kale_plan::Step| {
        let edges =
            step.edges.iter().map(|edge| format!("{}>{}:{}", edge.from, step.name, edge.cause));
        edges.collect::<Vec<_>>()
    };
    pipeline
        .plan()
        .steps
        .iter()
        .flat_map(of_step)
        .collect::<Vec<_>>()
        .join(" ")
        .replace("cell_", "")
}
