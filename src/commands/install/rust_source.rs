//! The sources of Rust's standard library, without which evcxr cannot infer the type of a `Vec`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::output;
use crate::progress::Spinner;

const LIBRARY: &str = "lib/rustlib/src/rust/library";

fn output_of(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn has_sources(library: &Path) -> bool {
    library.join("core/src/lib.rs").exists()
}

/// Finds or installs the sources, using `home` if necessary. Returns their path unless they are in
/// rustc's sysroot.
pub fn provide(home: &Path) -> Option<PathBuf> {
    let rustc = |flag| output_of(Command::new("rustc").arg(flag));
    let named = env::var_os("RUST_SRC_PATH").and_then(|path| std::path::absolute(path).ok());
    if let Some(named) = named.filter(|path| has_sources(path)) {
        output::status("Found", format_args!("rust-src in {}", named.display()));
        return Some(named);
    }
    let (Some(sysroot), Some(version)) = (rustc("--print=sysroot"), rustc("--version")) else {
        output::warning(
            "the kernel needs Rust, and rustc is not on PATH; install it from https://rustup.rs, then run `kale-rs install` again",
        );
        return None;
    };
    let version = version.split(' ').nth(1).unwrap_or_default();
    let (own, prefix) =
        (Path::new(&sysroot).join(LIBRARY), home.join(format!("rust-src-{version}")));
    let kept = prefix.join(LIBRARY);
    let find = || [&own, &kept].into_iter().find(|library| has_sources(library));

    let mut rustup = Command::new("rustup");
    rustup.args(["component", "add", "rust-src"]);
    let condas = ["micromamba", "mamba", "conda"].map(|program| {
        let mut conda = Command::new(program);
        conda.args([
            "create",
            "--yes",
            "--no-deps",
            "--override-channels",
            "--channel=conda-forge",
        ]);
        conda.arg("--prefix").arg(&prefix).arg(format!("rust-src={version}"));
        conda
    });
    let verb = if find().is_some() { "Found" } else { "Installed" };
    for mut installer in [rustup].into_iter().chain(condas).take_while(|_| find().is_none()) {
        let _spinner = Spinner::new("Fetching");
        output_of(&mut installer);
    }
    match find() {
        Some(library) => output::status(verb, format_args!("rust-src in {}", library.display())),
        None => output::warning(format_args!(
            "rust-src is missing, so most variables in a cell will need their type written out. \
             Run `rustup component add rust-src`; or get the sources of Rust {version} from your \
             distribution or conda-forge, name their `library` folder in RUST_SRC_PATH, and run \
             `kale-rs install` again"
        )),
    }
    find().filter(|library| **library != own).cloned()
}
