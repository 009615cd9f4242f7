//! The diagnostics of a Python notebook.

use kale_python::{Problem, ProblemKind};

use super::Python;
use crate::diagnostic::{Code, Diagnostic, Severity, Span, closest};

impl Python {
    pub fn diagnose(&mut self, diagnostics: &mut Vec<Diagnostic>) {
        let start = diagnostics.len();
        diagnostics.extend(self.analysis.problems.iter().filter_map(describe));
        if self.analysis.steps.is_empty() {
            let error = Diagnostic::error(Code::NothingToRun, "the notebook has no code to run");
            diagnostics.push(error.help("add a code cell, tagged as in `step:train`"));
        }
        for (index, section) in self.outline.sections.iter().enumerate() {
            for &(named, cell) in &section.prev {
                let (name, first) =
                    (&self.outline.sections[named].name, self.outline.sections[named].first_cell);
                let message = match named == index {
                    true => format!("`prev:{name}` names the cell's own step"),
                    false if first > cell => {
                        format!("`prev:{name}` names a step below, in cell {first}")
                    }
                    false => continue,
                };
                let error = Diagnostic::error(Code::Cycle, message).in_cell(cell);
                diagnostics.push(error.help("move that step above this one, or remove the tag"));
            }
        }
        for (control, cell) in self.outline.sections.iter().filter_map(|it| it.control) {
            let error = Diagnostic::error(
                Code::Unsupported,
                format!("`{control}` is not supported in Python"),
            );
            let help = "remove the tag: the cell's own loop or condition then runs in one process";
            diagnostics.push(error.in_cell(cell).help(help));
        }
        self.problems = diagnostics[start..].into();
    }
}

fn describe(Problem { cell, bytes, kind }: &Problem) -> Option<Diagnostic> {
    let diagnostic = match kind {
        ProblemKind::Syntax(cause) => {
            Diagnostic::error(Code::Syntax, format!("this is not Python: {cause}"))
        }
        ProblemKind::TooDeep => Diagnostic::error(Code::TooLarge, "the cell is nested too deeply")
            .help("the limit is 2,000 levels: split the expression"),
        ProblemKind::UnknownName { name, is_fatal, may_be_bound, known, defined_in } => {
            let near = closest(name, known.iter().map(String::as_str));
            let help = match (defined_in, near) {
                // After a `*` import, only a close match suggests a mistake.
                (_, near) if *may_be_bound && (near.is_none() || name.len() < 5) => return None,
                (Some(other), _) if other != cell => {
                    format!("cell {other} defines it; move that cell up")
                }
                (Some(_), _) => "the cell defines it only further down".into(),
                (_, Some(near)) => format!("did you mean `{near}`?"),
                _ => "define or import it above; a cell tagged `skip` defines nothing".into(),
            };
            let severity = if *is_fatal { Severity::Error } else { Severity::Warning };
            Diagnostic::new(
                severity,
                Code::UnknownVariable,
                format!("nothing above defines `{name}`"),
            )
            .help(help)
        }
        ProblemKind::Hoisted { name, reader } => {
            let message =
                format!("as in Kale, this cell runs before cell {reader}, which needs `{name}`");
            Diagnostic::new(Severity::Note, Code::UnknownVariable, message)
        }
        ProblemKind::Joined { first, last, reason } => {
            let message =
                format!("the steps from `{first}` to `{last}` run in one process: {reason}");
            Diagnostic::new(Severity::Note, Code::Joined, message)
        }
    };
    let spans = bytes.iter().map(|bytes| Span { cell: *cell, bytes: bytes.clone() });
    Some(spans.fold(diagnostic.in_cell(*cell), |it, span| it.at(&span)))
}

/// Checks that `text` is a value of a parameter of this type. The error says what was expected.
pub(crate) fn validate(type_name: &str, text: &str) -> Result<(), String> {
    let number = |rust: &str, expected: &str| {
        kale_core::parameter::validate(rust, text).map_err(|_| expected.into())
    };
    let found = || crate::syntax::with_deep_stack(|| kale_python::literal_type(text));
    match type_name {
        "int" => number("i128", "an integer, or make its default a float, as in `1.0`"),
        "float" => number("f64", "a number such as 0.5 or 1e-3"),
        "bool" => number("bool", "`true` or `false`"),
        "str" | "None" => Ok(()),
        _ if found() == Some(type_name) => Ok(()),
        "tuple" | "set" if found() == Some("list") => Ok(()),
        _ => Err(format!("a {type_name} of literals, as Python or JSON writes it")),
    }
}
