//! The closure of one cell: it takes its variables from their slots, runs, and puts them back.

use std::ops::Range;

use super::{Generator, Number, Origin, Repair};
use crate::diagnostic::Span;
use crate::flow::Unit;
use crate::syntax::commands::Preamble;

const SUCCESS: &str = "::core::result::Result::Ok::<(), __kale::CellError>(())";

/// Crates that show nothing rich, so that trying `evcxr_display` for them would waste a build.
const PLAIN_CRATES: &[&str] =
    &["anyhow", "candle", "chrono", "csv", "itertools", "rand", "rayon", "regex", "serde", "tokio"];

/// Generated code to put at a byte of the cell.
struct Insertion {
    at: usize,
    code: String,
    span: Span,
}

impl Generator<'_> {
    pub(super) fn unit(&mut self, index: usize) {
        let unit = &self.flow.units[index];
        if !unit.has_code() {
            return self.out.line(format!("__kale_program.no_code({});", unit.cell));
        }
        let (open, close) =
            if unit.is_async { ("__kale_block_on(async move {", "})") } else { ("{", "}") };
        self.out.line(format!("__kale_program.code({}, move || {open}", unit.cell));
        for preamble in &unit.preamble {
            self.out.line(match preamble {
                Preamble::Shell(line) => format!("__kale::shell({line:?})?;"),
                Preamble::SetVariable(key, value) => {
                    format!("unsafe {{ ::std::env::set_var({key:?}, {value:?}) }};")
                }
            });
        }
        unit.uses.keys().for_each(|&id| self.take(index, id));
        let insertions = self.insertions(index);
        for (position, bytes) in unit.statements.iter().enumerate() {
            self.copy_with(unit.cell, bytes.clone(), &insertions);
            if position + 1 == unit.statements.len() {
                self.out.line(";");
            }
        }
        if let Some((bytes, format)) = &unit.result {
            self.result(index, bytes.clone(), format, &insertions);
        }
        self.hand_on(index);
        self.out.line(format!("{SUCCESS} {close});"));
    }

    pub(super) fn setup(&mut self, span: &Span) {
        self.out.line(format!("__kale_program.code({}, move || {{", span.cell));
        self.copy(span.cell, span.bytes.clone());
        self.out.line(format!("; {SUCCESS} }});"));
    }

    fn take(&mut self, unit: usize, id: usize) {
        let variable = &self.flow.variables[id];
        let name = self.notebook.text(&variable.span);
        if self.flow.units[unit].uses[&id].only_drops {
            return self.out.line(format!("let __kale_old_{id} = __kale_{id}.take_if_there();"));
        }
        let line = format!(
            "let {}{name} = __kale_{id}.take();",
            if variable.is_mut { "mut " } else { "" }
        );
        // What rustc says of the name, such as that it needs a `mut`, belongs at its own `let`.
        let at = line.find(" = ").unwrap_or_default() - name.len();
        self.out.text += &line[..at];
        self.out.line_for(Origin::StandsFor(variable.span.clone()), &line[at..]);
        for kind in [Number::Floats, Number::Integers] {
            if self.repairs.contains(&Repair::SettleInputs(unit, kind)) {
                for how in ["variable", "items"] {
                    self.out.line(format!(
                        "__kale::settle::{how}::<__kale::settle::{kind:?}, _>(&{name}).settle();"
                    ));
                }
            }
        }
    }

    fn insertions(&self, index: usize) -> Vec<Insertion> {
        let unit = &self.flow.units[index];
        let mut insertions = Vec::new();
        let mut wrap = |bytes: Range<usize>, code: String| {
            let span = Span { cell: unit.cell, bytes: bytes.clone() };
            insertions.push(Insertion { at: bytes.start, code, span: span.clone() });
            insertions.push(Insertion { at: bytes.end, code: ")".into(), span });
        };
        for id in unit.variables.clone() {
            if let Some((parameter, bytes)) = &self.flow.variables[id].parameter {
                wrap(bytes.clone(), format!("__kale_{id}.parameter({:?},", parameter.name));
            }
        }
        let of_unit = |unit| Repair::SettleReceiver(unit, (0, 0), Number::Floats);
        for repair in self.repairs.range(of_unit(index)..of_unit(index + 1)) {
            if let &Repair::SettleReceiver(_, (start, end), kind) = repair {
                wrap(
                    start..end,
                    format!("__kale::settle::receiver::<__kale::settle::{kind:?}, _>("),
                );
            }
        }
        // Of two wrappers that start together, the longer is the outer one.
        insertions.sort_by_key(|it| (it.at, std::cmp::Reverse(it.span.bytes.end)));
        insertions
    }

    fn copy_with(&mut self, cell: usize, bytes: Range<usize>, insertions: &[Insertion]) {
        let mut start = bytes.start;
        let is_inside =
            |it: &&Insertion| bytes.start <= it.span.bytes.start && it.span.bytes.end <= bytes.end;
        for insertion in insertions.iter().filter(is_inside) {
            self.copy(cell, start..insertion.at);
            self.out.line_for(Origin::StandsFor(insertion.span.clone()), &insertion.code);
            start = insertion.at;
        }
        self.copy(cell, start..bytes.end);
    }

    fn result(
        &mut self,
        index: usize,
        bytes: Range<usize>,
        format: &str,
        insertions: &[Insertion],
    ) {
        let (flow, cell) = (self.flow, self.flow.units[index].cell);
        let origin = Origin::StandsFor(Span { cell, bytes: bytes.clone() });
        let is_plain = |name: &String| PLAIN_CRATES.iter().any(|plain| name.starts_with(plain));
        let may_be_rich =
            flow.says_any(&["evcxr_display"]) || !flow.dependencies.crates.keys().all(is_plain);
        if may_be_rich && !self.repairs.contains(&Repair::PlainDisplay(index)) {
            self.out.line_for(Origin::Guess(Repair::PlainDisplay(index)), "(");
            self.copy_with(cell, bytes, insertions);
            self.guess(Repair::PlainDisplay(index), ").evcxr_display();");
        } else {
            self.out.line_for(origin.clone(), "match &(");
            self.copy_with(cell, bytes, insertions);
            let show = format!(
                "__kale::display(__kale_value, ::core::format_args!({format:?}, __kale_value))"
            );
            self.out.line_for(origin, format!(") {{ __kale_value => {show} }};"));
        }
    }

    /// Puts back the variables that later cells use, and keeps the others from being dropped.
    fn hand_on(&mut self, index: usize) {
        let (flow, unit): (_, &Unit) = (self.flow, &self.flow.units[index]);
        let rebinds = |id: &usize| {
            unit.defines.iter().any(|&new| flow.variables[new].name == flow.variables[*id].name)
        };
        let held =
            unit.uses.keys().copied().filter(|id| !rebinds(id)).chain(unit.defines.iter().copied());
        let mut puts = Vec::new();
        for variable in held.rev() {
            let (found, moved) =
                (&flow.variables[variable], Repair::Moved { unit: index, variable });
            let name = self.notebook.text(&found.span);
            let next = found.users.get(found.users.partition_point(|&user| user <= index));
            let put = format!("__kale_{variable}.put({name});");
            match next.map(|&next| flow.units[next].uses[&variable].only_drops) {
                _ if unit.metrics.contains(&variable) => puts.push((variable, put)),
                Some(false) => puts.push((variable, put)),
                Some(true)
                    if self.repairs.contains(&moved)
                        && found.unit == index
                        && found.parameter.is_none() =>
                {
                    self.out.line(format!("__kale_{variable}.put(());"));
                }
                Some(true) => self.guess(moved, put),
                None => self.guess(moved, format!("__kale::keep({name});")),
            }
        }
        for (variable, put) in puts {
            self.out.line_for(Origin::HandsOn { unit: index, variable }, put);
        }
    }
}
