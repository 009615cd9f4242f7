//! evcxr's `:` commands and `!` lines, which stand above a cell's first line of Rust.

use super::dependencies::Dependencies;
use crate::diagnostic::{Code, Diagnostic, Span, closest};
use crate::notebook::{Cell, Notebook};

/// Something that a cell does before its Rust.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Preamble {
    Shell(String),
    SetVariable(String, String),
}

/// What the commands so far have set.
pub(crate) struct Session {
    pub dependencies: Dependencies,
    /// How a final expression is shown.
    pub format: String,
    /// What `:env` has set since the last `:restart`, which is when evcxr applies it.
    pending_variables: Vec<(Preamble, Span)>,
}

/// The commands of one cell.
#[derive(Default)]
pub(crate) struct Commands {
    /// The byte at which the cell's Rust starts.
    pub end: usize,
    pub preamble: Vec<Preamble>,
    pub forgets_variables: bool,
    pub forgets_items: bool,
}

/// The commands that change what a notebook computes or shows.
const HONOURED: &[&str] = &["dep", "offline", "build_env", "env", "restart", "clear", "fmt"];

/// The other commands, and why a pipeline does without them.
const IGNORED: &[(&[&str], &str)] = &[
    (
        &["opt", "linker", "codegen_backend", "allow_static_linking", "toolchain"],
        "kale-rs builds one optimised program, with the default toolchain",
    ),
    (&["cache", "clear_cache", "sccache"], "kale-rs keeps a build cache of its own"),
    (&["preserve_vars_on_panic", "efmt"], "a step that fails ends the run, with its error"),
    (&["load_config"], "kale-rs reads only the `evcxr.toml` beside the notebook"),
    (&["quit"], "a pipeline runs all its cells; tag those below `skip` to leave them out"),
    (
        &[
            "vars",
            "type",
            "t",
            "types",
            "timing",
            "time_passes",
            "doc",
            "explain",
            "help",
            "version",
            "show_deps",
            "last_compile_dir",
            "last_error_json",
            "internal_debug",
            "kale",
        ],
        "it only shows something in a kernel",
    ),
];

fn names() -> impl Iterator<Item = &'static str> {
    IGNORED.iter().flat_map(|(names, _)| *names).chain(HONOURED).copied()
}

fn split(line: &str) -> Option<(&str, &str)> {
    let command = line.trim().strip_prefix(':').filter(|rest| !rest.starts_with(':'))?;
    let (name, argument) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    Some((name, argument.trim()))
}

/// Whether `line` is one of evcxr's commands.
pub(crate) fn is_known(line: &str) -> bool {
    split(line).is_some_and(|(name, _)| names().any(|known| known == name))
}

impl Session {
    pub fn new(notebook: &Notebook, diagnostics: &mut Vec<Diagnostic>) -> Session {
        let dependencies = Dependencies::beside(notebook.folder(), diagnostics);
        Session { dependencies, format: "{:?}".into(), pending_variables: Vec::new() }
    }

    pub fn read(&mut self, cell: &Cell, diagnostics: &mut Vec<Diagnostic>) -> Commands {
        let mut commands = Commands::default();
        for line in cell.source.split_inclusive('\n') {
            let bytes = commands.end..commands.end + line.trim_end().len();
            let span = Span { cell: cell.number, bytes };
            if line.starts_with('!') {
                commands.preamble.push(Preamble::Shell(line.trim_start_matches('!').trim().into()));
            } else if let Some((name, argument)) = split(line) {
                let outcome = self.obey(name, argument, &span, &mut commands);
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

    fn obey(
        &mut self,
        name: &str,
        argument: &str,
        span: &Span,
        commands: &mut Commands,
    ) -> Result<(), Box<Diagnostic>> {
        let assignment = || {
            let (key, value) = argument.split_once('=').ok_or_else(|| {
                Diagnostic::error(Code::BadCommand, format!("`:{name}` needs a name and a value"))
                    .help(format!("write `:{name} NAME=VALUE`"))
            })?;
            Ok::<_, Box<Diagnostic>>((key.to_string(), value.to_string()))
        };
        match name {
            "dep" => self.dependencies.declare(argument, span)?,
            "offline" => self.dependencies.offline = argument == "1",
            "build_env" => self.dependencies.build_variables.extend([assignment()?]),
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
    pub fn finish(self, diagnostics: &mut Vec<Diagnostic>) -> Dependencies {
        diagnostics.extend(self.pending_variables.iter().map(|(_, span)| {
            Diagnostic::warning(Code::IgnoredCommand, "`:env` has no effect without a `:restart`")
                .at(span)
                .help("call `std::env::set_var` in a cell instead")
        }));
        self.dependencies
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
    if let Some((_, reason)) = IGNORED.iter().find(|(names, _)| names.contains(&name)) {
        let message = format!("`:{name}` is ignored: {reason}");
        return Diagnostic::warning(Code::IgnoredCommand, message);
    }
    let error = Diagnostic::error(Code::BadCommand, format!("evcxr has no command `:{name}`"));
    match closest(name, names()) {
        Some(known) => error.help(format!("did you mean `:{known}`?")),
        None => error.help("remove the line"),
    }
}
