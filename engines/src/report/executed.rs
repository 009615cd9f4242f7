//! The report as an executed notebook, in papermill's format.

use std::collections::BTreeMap;
use std::path::Path;

use kale_core::curves::Curve;
use kale_page::{Piece, chart_images, format_number, visible_text};
use kale_plan::{
    Bundle, Cell, Document, Failure, Output, Parameter, ParameterKind, Part, bundle_entry,
};
use serde_json::{Value, json};

use super::{Report, is_script, or_first, prose};
use crate::record::{PlacedCurve, Status, StepStatus};
use crate::{Error, Result};

impl Report<'_> {
    /// The text of an `.ipynb` file. Outputs that the notebook was saved with are replaced.
    pub fn notebook(&self) -> Result<String> {
        let run = self.run;
        let document @ Document { path, .. } = self.notebook.as_ref().ok_or_else(|| {
            Error::new(format!(
                "the record of the run {} has no readable copy of its notebook; \
                 run it again, or write the report as HTML",
                run.id
            ))
        })?;
        if path == Path::new(Bundle::FILE) {
            return Err(Error::new(
                "a compiled pipeline has no notebook; write the report as HTML",
            ));
        }
        let curves = self.curves_by_cell();
        let mut notebook = if is_script(path) { from_script(document) } else { read(path)? };
        let has_ids = notebook["nbformat_minor"].as_u64() >= Some(5);
        let is_python = super::python::is_language_of(&notebook["metadata"]);
        let mut count = 0;
        let mut cells = Vec::new();
        let declaring = document.cells.iter().rfind(|it| it.declares_parameters);
        let saved = notebook["cells"].as_array().cloned().unwrap_or_default();
        for (cell, mut saved) in document.cells.iter().zip(saved) {
            if cell.is_code {
                self.fill(cell, curves.get(&cell.number), &mut saved, &mut count);
            }
            cells.push(saved);
            if declaring.is_some_and(|it| it.number == cell.number) && !run.given.is_empty() {
                count += 1;
                cells.push(self.injected_parameters(document, count, has_ids, is_python));
            }
        }
        notebook["cells"] = cells.into();
        notebook["metadata"]["papermill"] = json!({
            "parameters": run.parameters,
            "input_path": run.notebook,
            "start_time": run.started,
            "end_time": run.ended,
            "duration": run.seconds(),
            "exception": run.status == Status::Failed,
        });
        notebook["metadata"]["kale_run"] = json!({"id": run.id, "engine": run.engine, "status": run.status, "metrics": run.metrics});
        Ok(format!("{notebook:#}\n"))
    }

    fn curves_by_cell(&self) -> BTreeMap<usize, Vec<Curve>> {
        let mut all = BTreeMap::<usize, Vec<Curve>>::new();
        for PlacedCurve { curve, step, cell } in self.run.placed_curves() {
            let is_in_step = self.run.steps.iter().any(|step| step.cells.contains(&cell));
            let own = self.run.part(Part::of(&step).0).filter(|_| !is_in_step);
            all.entry(own.map_or(cell, |step| or_first(step, cell))).or_default().push(curve);
        }
        all
    }

    fn fill(&self, cell: &Cell, curves: Option<&Vec<Curve>>, saved: &mut Value, count: &mut usize) {
        let executed = self.executed(cell);
        *count += usize::from(executed.has_run);
        let last = executed.pieces.len().saturating_sub(1);
        let outputs = executed.pieces.iter().enumerate().map(|(at, piece)| match piece {
            Piece::Text { text, stderr } => {
                let name = if *stderr { "stderr" } else { "stdout" };
                // Not every viewer of notebooks applies carriage returns.
                let text = if text.contains('\r') { &visible_text(text) } else { text };
                json!({"output_type": "stream", "name": name, "text": text})
            }
            Piece::Rich(output) => rich(output, (at == last).then_some(*count)),
        });
        let outputs = outputs.chain(curves.map(|curves| charts(curves)));
        saved["outputs"] = outputs.chain(executed.failure.map(error)).collect();
        saved["execution_count"] = json!(executed.has_run.then_some(*count));
        let status = match executed.stop {
            Some(StepStatus::Failed) => "failed",
            Some(StepStatus::Cancelled) => "cancelled",
            Some(_) => "running",
            None if executed.has_run => "completed",
            None => "pending",
        };
        let exception = executed.failure.is_some();
        saved["metadata"]["papermill"] = json!({"status": status, "exception": exception});
    }

    /// The cell with the run's parameters. A kernel runs this cell, but its `skip` tag keeps it
    /// from overriding `-p` in a later pipeline.
    fn injected_parameters(
        &self,
        document: &Document,
        count: usize,
        has_id: bool,
        is_python: bool,
    ) -> Value {
        let plan = &document.plan;
        let given = plan.parameters.iter().filter(|it| self.run.given.contains(&it.name));
        let lines = given.filter_map(|parameter| {
            let text = self.run.parameters.get(&parameter.name)?;
            Some(if is_python {
                super::python::assignment(parameter, text)
            } else {
                binding(parameter, text, plan.provisional)
            })
        });
        let comment = if is_python { "#" } else { "//" };
        let mut cell = json!({
            "cell_type": "code",
            "execution_count": count,
            "metadata": {"tags": ["injected-parameters", "skip"]},
            "outputs": [],
            "source": format!("{comment} The parameters of this run\n{}", lines.collect::<Vec<_>>().join("\n")),
        });
        if has_id {
            cell["id"] = format!("parameters-{}", self.run.id).into();
        }
        cell
    }
}

/// A `let` statement that binds the parameter to `text`, parsed as `-p` would parse it.
fn binding(
    Parameter { name, type_name, kind, .. }: &Parameter,
    text: &str,
    is_guess: bool,
) -> String {
    let value = match (kind, type_name.as_str()) {
        (ParameterKind::String | ParameterKind::List | ParameterKind::Option, _) => {
            kale_core::parameter::rust_literal(type_name, text).unwrap_or_else(|| text.into())
        }
        (ParameterKind::Float, _) => match text.trim().parse::<f64>() {
            Ok(number) if number.is_finite() => format!("{number:?}"),
            _ => format!("{:?}.parse::<{type_name}>().unwrap()", text.trim()),
        },
        _ => text.trim().trim_start_matches('+').to_lowercase(),
    };
    let is_number = matches!(kind, ParameterKind::Integer | ParameterKind::Float);
    let is_vague = value.contains("None") || value.contains("[]");
    let is_compound = matches!(kind, ParameterKind::List | ParameterKind::Option);
    let may_be_other = is_guess && (type_name.contains("i32") || type_name.contains("f64"));
    if (is_number || is_compound) && (is_vague || !may_be_other) {
        let type_name = type_name.replace("PathBuf", "std::path::PathBuf");
        format!("let {name}: {type_name} = {value};")
    } else {
        format!("let {name} = {value};")
    }
}

/// Converts a rich output. A cell's last output becomes an `execute_result` if it is plain text.
fn rich(Output { mime, data, .. }: &Output, count: Option<usize>) -> Value {
    let bundle = json!({mime: bundle_entry(mime, data)});
    match count.filter(|_| mime == "text/plain") {
        Some(count) => json!({
            "output_type": "execute_result", "data": bundle, "metadata": {}, "execution_count": count,
        }),
        None => json!({"output_type": "display_data", "data": bundle, "metadata": {}}),
    }
}

/// JupyterLab drops SVG from a notebook that it does not trust, unless the SVG is an HTML image.
fn charts(curves: &[Curve]) -> Value {
    let line = |Curve { job, name, points }: &Curve| {
        let job = job.as_ref().map(|job| format!("{job}: ")).unwrap_or_default();
        format!("{job}{name}, last {}\n", format_number(points.last().and_then(|it| it.value)))
    };
    let text = String::from_iter(curves.iter().map(line));
    let data = json!({"text/html": chart_images(curves).into_string(), "text/plain": text});
    json!({"output_type": "display_data", "data": data, "metadata": {}})
}

fn error(Failure { step, message, place }: &Failure) -> Value {
    let line = place.and_then(|place| place.position).map(|(line, _)| format!(" at line {line}"));
    let traceback = [format!("the step `{step}` failed{}: {message}", line.unwrap_or_default())];
    json!({"output_type": "error", "ename": "StepFailed", "evalue": message, "traceback": traceback})
}

/// Reads the notebook as JSON, and checks that it has objects wherever keys will be set.
fn read(path: &Path) -> Result<Value> {
    let text = std::fs::read_to_string(path).map_err(Error::at(path))?;
    let notebook = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok();
    let is_object = |part: &Value| {
        part.is_object() && matches!(part["metadata"], Value::Null | Value::Object(_))
    };
    let cells = |it: &Value| it["cells"].as_array().is_some_and(|all| all.iter().all(is_object));
    let sound = notebook.filter(|notebook| is_object(notebook) && cells(notebook));
    sound.ok_or_else(|| Error::new(format!("{} is no notebook of nbformat 4", path.display())))
}

fn from_script(document: &Document) -> Value {
    let cell = |cell: &Cell| match cell.is_code {
        true => {
            json!({"cell_type": "code", "metadata": {"tags": cell.tags}, "source": cell.source})
        }
        false => json!({"cell_type": "markdown", "metadata": {}, "source": prose(cell, true)}),
    };
    let kernel = json!({"name": "kale-rs", "display_name": "Rust (kale-rs)", "language": "rust"});
    json!({
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": {"kernelspec": kernel, "language_info": {"name": "rust"}},
        "cells": document.cells.iter().map(cell).collect::<Vec<_>>(),
    })
}
