//! Rewords what the Rust front end says about variables that come from Python.

use crate::diagnostic::{Code, Diagnostic};
use crate::flow::Flow;
use crate::notebook::Notebook;
use crate::python::Python;

/// rustc's codes for a type that it cannot infer, or that has no size.
const UNKNOWN_TYPE: [&str; 5] = ["E0277", "E0282", "E0283", "E0284", "E0790"];

/// Users never see the code of a border, so a diagnostic about it moves to the variable's first use.
pub(crate) fn reword(
    mut diagnostic: Diagnostic,
    view: &Notebook,
    flow: &Flow,
    python: &Python,
) -> Diagnostic {
    let labels = std::mem::take(&mut diagnostic.labels).into_iter();
    let (generated, own): (Vec<_>, _) =
        labels.partition(|it| view.borders.contains_key(&it.0.cell));
    diagnostic.labels = own;
    let Some((span, _)) = generated.first() else {
        return explain_unknown(diagnostic, view, python);
    };
    let mut above = flow.variables.iter().filter(|it| it.span.cell == span.cell);
    let line = |byte| view.cell(span.cell).position(byte).0;
    let found = above.rfind(|it| line(it.span.bytes.start) <= line(span.bytes.start));
    let Some(variable) = found else { return diagnostic };
    let (name, first) = (&variable.name, variable.users.first().map(|&it| &flow.units[it]));
    let used = first
        .and_then(|unit| unit.uses.iter().find(|it| flow.variables[*it.0].span == variable.span));
    if UNKNOWN_TYPE.contains(&diagnostic.code.as_str()) {
        let message = format!("the type of `{name}`, which comes from Python, cannot be inferred");
        let help = format!("name it above its first use, as in `let {name}: Vec<f64> = {name};`");
        diagnostic = Diagnostic::error(Code::NotPortable, message).help(help);
    } else if diagnostic.is_error() && !diagnostic.has_code(Code::NotPortable) {
        diagnostic.help.retain(|it| !it.contains("let mut"));
        diagnostic = diagnostic
            .note(format!("`{name}` comes from Python; `let mut {name} = {name};` lets it change"));
    }
    match used {
        Some((_, it)) if diagnostic.labels.is_empty() => diagnostic.at(&it.span),
        _ => diagnostic,
    }
}

fn explain_unknown(diagnostic: Diagnostic, view: &Notebook, python: &Python) -> Diagnostic {
    let is_unknown = diagnostic.has_code(Code::UnknownVariable) || diagnostic.code == "E0425";
    let Some((span, _)) = diagnostic.labels.first().filter(|_| is_unknown && diagnostic.is_error())
    else {
        return diagnostic;
    };
    let name = view.cell(span.cell).source.get(span.bytes.clone()).unwrap_or_default();
    let write = python.analysis.writes.iter().rfind(|it| it.name == name && it.cell < span.cell);
    let Some(kind) = write.and_then(|it| it.kind) else { return diagnostic };
    Diagnostic::error(
        Code::NotPortable,
        format!("`{name}` is {kind} in Python, and cannot pass to Rust"),
    )
    .at(span)
    .help("use it in a Python cell, and pass the result")
}
