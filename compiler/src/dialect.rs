//! The names of evcxr's `:` commands, which the script reader and the cell parser both need.

/// The commands that change what a notebook computes or shows.
const HONOURED: &[&str] = &["dep", "offline", "build_env", "env", "restart", "clear", "fmt"];

/// The other commands, and why a pipeline ignores them.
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

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    IGNORED.iter().flat_map(|(names, _)| *names).chain(HONOURED).copied()
}

/// The name and the argument, if `line` has the form of a command.
pub(crate) fn split(line: &str) -> Option<(&str, &str)> {
    let command = line.trim().strip_prefix(':').filter(|rest| !rest.starts_with(':'))?;
    let (name, argument) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    Some((name, argument.trim()))
}

pub(crate) fn is_known(line: &str) -> bool {
    split(line).is_some_and(|(name, _)| names().any(|known| known == name))
}

/// Why a pipeline ignores the command `name`. `None` if the command is not ignored.
pub(crate) fn why_ignored(name: &str) -> Option<&'static str> {
    IGNORED.iter().find(|(names, _)| names.contains(&name)).map(|(_, reason)| *reason)
}
