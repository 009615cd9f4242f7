//! evcxr's `:` commands and `!` lines, which precede a cell's first line of Rust.

use super::dependencies::Dependencies;
use crate::diagnostic::{Code, Diagnostic, Span, closest};
use crate::dialect::{names, split, why_ignored};
use crate::notebook::Cell;

/// An action that a cell performs before its Rust code.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Preamble {
    Shell(String),
    SetVariable(String, String),
}

/// What the commands so far have set, apart from the dependencies.
pub(crate) struct CommandState {
    /// How a final expression is shown.
    pub format: String,
    /// What `:env` has set since the last `:restart`. evcxr applies these at the next `:restart`.
    pending_variables: Vec<(Preamble, Span)>,
}

#[derive(Default)]
pub(crate) struct Commands {
    /// The byte at which the cell's Rust starts.
    pub end: usize,
    pub preamble: Vec<Preamble>,
    pub forgets_variables: bool,
    pub forgets_items: bool,
}

impl CommandState {
    pub fn new() -> CommandState {
        CommandState { format: "{:?}".into(), pending_variables: Vec::new() }
    }

    pub fn read(
        &mut self,
        cell: &Cell,
        dependencies: &mut Dependencies,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Commands {
        let mut commands = Commands::default();
        for line in cell.source.split_inclusive('\n') {
            let bytes = commands.end..commands.end + line.trim_end().len();
            let span = Span { cell: cell.number, bytes };
            if line.starts_with('!') {
                commands.preamble.push(Preamble::Shell(line.trim_start_matches('!').trim().into()));
            } else if let Some((name, argument)) = split(line) {
                let outcome =
                    self.execute_command(name, argument, &span, &mut commands, dependencies);
                diagnostics.extend(outcome.err().map(|diagnostic| diagnostic.at(&span)));
            } else if line.starts_with("///") && !has_commands(&cell.source[commands.end..]) {
                // A doc comment belongs to the item below it.
                break;
            } else if !is_filler(line) {
                break;
            }
            commands.end += line.len();
        }
        commands
    }

    fn execute_command(
        &mut self,
        name: &str,
        argument: &str,
        span: &Span,
        commands: &mut Commands,
        dependencies: &mut Dependencies,
    ) -> Result<(), Box<Diagnostic>> {
        let assignment = || {
            let (key, value) = argument.split_once('=').ok_or_else(|| {
                Diagnostic::error(Code::BadCommand, format!("`:{name}` needs a name and a value"))
                    .help(format!("write `:{name} NAME=VALUE`"))
            })?;
            Ok::<_, Box<Diagnostic>>((key.to_string(), value.to_string()))
        };
        match name {
            "dep" => dependencies.declare(argument, span)?,
            "offline" => dependencies.offline = argument == "1",
            "build_env" => dependencies.build_variables.extend([assignment()?]),
            "env" => {
                let (key, value) = assignment()?;
                self.pending_variables.push((Preamble::SetVariable(key, value), span.clone()));
            }
            "restart" => {
                commands.preamble.extend(self.pending_variables.drain(..).map(|(set, _)| set));
                commands.forgets_variables = true;
            }
            "clear" => (commands.forgets_variables, commands.forgets_items) = (true, true),
            "fmt" => self.format = if argument.is_empty() { "{:?}" } else { argument }.into(),
            _ => return Err(not_honoured(name).into()),
        }
        Ok(())
    }

    /// Warns of each `:env` that never took effect.
    pub fn finish(self, diagnostics: &mut Vec<Diagnostic>) {
        diagnostics.extend(self.pending_variables.iter().map(|(_, span)| {
            Diagnostic::warning(Code::IgnoredCommand, "`:env` has no effect without a `:restart`")
                .at(span)
                .help("call `std::env::set_var` in a cell instead")
        }));
    }
}

fn is_filler(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with("//")
}

fn has_commands(source: &str) -> bool {
    let first = source.lines().find(|line| !is_filler(line));
    first.is_some_and(|line| line.starts_with('!') || split(line).is_some())
}

fn not_honoured(name: &str) -> Diagnostic {
    if let Some(reason) = why_ignored(name) {
        let message = format!("`:{name}` is ignored: {reason}");
        return Diagnostic::warning(Code::IgnoredCommand, message);
    }
    let error = Diagnostic::error(Code::BadCommand, format!("evcxr has no command `:{name}`"));
    match closest(name, names()) {
        Some(known) => error.help(format!("did you mean `:{known}`?")),
        None => error.help("remove the line"),
    }
}
