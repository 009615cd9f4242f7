//! The program of a Python notebook: one script that holds the runtime and the analysis.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use crate::Analysis;

/// Where an image holds the packages that kale-rs has added to it.
pub const PACKAGES: &str = "/kale/packages";

macro_rules! modules {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../kale_runtime/", $name, ".py")))),*]
    };
}

const MODULES: &[(&str, &str)] = modules!(
    "__init__" "arrays" "definitions" "frames" "generators" "heap" "leftovers" "lessons" "library" "outputs" "packages" "pickling" "plan" "portable" "crossings" "hidden" "sets"
    "session" "settings" "shell" "store" "supervisor" "task" "trace" "values"
);
const BOOT: &str = include_str!("../kale_runtime/boot.py");

/// A digest of the runtime, on which every stored value depends.
pub fn runtime_version() -> String {
    kale_plan::digest::digest(MODULES.iter().map(|(_, source)| source).chain([&BOOT]))
}

/// What runs the tasks of an analysis.
pub struct Program {
    /// Shell code that sets `$python` and its environment.
    preamble: String,
    /// A comment line with the runtime and the analysis, which `boot.py` finds in the executable.
    pub payload: String,
}

impl Program {
    /// On this machine the tasks run under `interpreter`, with the kernel's `variables`. In a pod, whose
    /// working directory is `pod_directory`, or where that interpreter is missing, they use `python3`.
    pub fn new(
        analysis: &Analysis,
        (interpreter, variables): (&Path, &BTreeMap<String, String>),
        pod_directory: &str,
    ) -> Program {
        // Python must take the shell's part for one string.
        let quote = |text: &str| {
            let escape = |c: char| match c {
                '"' | '\\' | '$' | '`' => format!("\\{c}"),
                '\'' => "\"\\'\"".into(),
                _ => c.into(),
            };
            format!("\"{}\"", String::from_iter(text.chars().map(escape)))
        };
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let variables = variables.iter().filter(|(name, _)| is_name(name));
        let exports =
            String::from_iter(variables.map(|(k, v)| format!(" export {k}={};", quote(v))));
        let interpreter = quote(&interpreter.to_string_lossy());
        let modules = BTreeMap::from_iter(MODULES.iter().copied());
        let payload = json!({"modules": modules, "plan": analysis});
        let preamble = format!(
            "python={interpreter}\n\
         if [ \"$PWD\" = {pod_directory} ] || [ ! -x \"$python\" ]; then python=python3; else :;{exports} fi\n\
         [ ! -d {PACKAGES} ] || export PYTHONPATH=\"{PACKAGES}${{PYTHONPATH:+:$PYTHONPATH}}\"\n\
         case $PYTHONHASHSEED in \"\" | random) export PYTHONHASHSEED=0 ;; esac\n"
        );
        Program { preamble, payload: format!("\n# {payload}\n") }
    }

    /// The text of an executable.
    pub fn script(&self) -> String {
        let Program { preamble, payload } = self;
        format!(
            "#!/bin/sh\n\":\" r''':'\n{preamble}exec \"$python\" \"$0\" \"$@\"\n'''\n{BOOT}{payload}"
        )
    }

    /// For an executable that ends in the payload: a shell script that takes that executable as `$0`,
    /// and the script's `$1`.
    pub fn command(&self) -> (String, String) {
        // `-c` would let a file beside the notebook hide a module of the standard library.
        let start = "import sys\ndel sys.argv[0]\nsys.path[:] = filter(None, sys.path)\n";
        (format!("{}exec \"$python\" -c \"$1\" \"$0\"", self.preamble), format!("{start}{BOOT}"))
    }
}
