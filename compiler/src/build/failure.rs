//! Build errors whose cause is outside the notebook's code.

use std::io;

use crate::diagnostic::{Code, Diagnostic};
use crate::syntax::dependencies::Dependencies;

const MOST_LOG_LINES: usize = 30;

pub(crate) type Failure = Vec<Diagnostic>;

pub(super) fn cannot_build(error: io::Error) -> Failure {
    let error = Diagnostic::error(Code::BuildFailed, format!("cannot build the notebook: {error}"));
    vec![error.help("builds need a folder with free space, which `KALE_CACHE_DIR` can name")]
}

pub(super) fn cannot_correct(error: io::Error) -> Failure {
    if error.kind() == io::ErrorKind::NotFound && error.raw_os_error().is_some() {
        return missing("cargo", error);
    }
    let message = format!("cannot make the corrected copy of candle {}", kale_candle::VERSION);
    let help = "check that `cargo` reaches its registry. If a file there was edited, delete that crate's folder";
    vec![Diagnostic::error(Code::BuildFailed, message).note(error.to_string()).help(help)]
}

pub(super) fn missing(program: &str, error: io::Error) -> Failure {
    if error.kind() != io::ErrorKind::NotFound {
        return cannot_build(error);
    }
    let help = match program {
        "cargo" => "install Rust with rustup, and put `~/.cargo/bin` on `PATH`",
        _ => {
            "a build for another kind of machine needs `pip install cargo-zigbuild`, and `rustup target add`"
        }
    };
    vec![
        Diagnostic::error(
            Code::NoCargo,
            format!("cannot build the notebook: `{program}` is not on `PATH`"),
        )
        .help(help),
    ]
}

pub(super) fn cargo_failed(dependencies: &Dependencies, log: &str) -> Diagnostic {
    if log.contains("(signal: 9, SIGKILL") {
        let message = "the compiler was killed, probably for using too much memory";
        let help =
            "shut down unused kernels, or raise the memory limit; `kale-rs doctor` checks it";
        return Diagnostic::error(Code::BuildFailed, message).help(help);
    }
    let is_ours = |line: &&str| !line.trim().is_empty() && !line.contains("`notebook-");
    let lines: Vec<&str> = log.lines().filter(is_ours).take(MOST_LOG_LINES).collect();
    let error =
        Diagnostic::error(Code::BuildFailed, "cargo cannot build the notebook's dependencies");
    let error = error.note(lines.join("\n"));
    let mut crates = dependencies.crates.iter();
    let culprit = crates
        .find(|(name, _)| log.contains(&format!("`{name}`")) || log.contains(&format!("`{name} ")));
    match culprit.and_then(|(_, dependency)| dependency.span.as_ref()) {
        Some(span) => error.at(span).help("correct the crate's name, version or features"),
        None => {
            error.help("check the `:dep` lines, and that `cargo` works and reaches its registry")
        }
    }
}
