//! Whether this machine can build notebooks, for itself and for a cluster's nodes.

use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::Finding;
use crate::settings::Architecture;

const OLDEST_RUST: &str = env!("CARGO_PKG_RUST_VERSION");

pub(super) async fn check(nodes: Option<Architecture>) -> Vec<Finding> {
    let version = match output(Command::new("cargo").arg("--version")).await {
        Ok(version) => version,
        Err(cause) => {
            let fix = "install Rust from https://rustup.rs, and put cargo on the PATH";
            return vec![Finding::fault(format!("cargo cannot be run ({cause}); {fix}"))];
        }
    };
    if version.split(' ').nth(1).and_then(release) < release(OLDEST_RUST) {
        let message = format!("{version} is older than {OLDEST_RUST}; run `rustup update`");
        return vec![Finding::fault(message)];
    }
    if let Err(cause) = link(&[]).await {
        let fix = "install a C compiler, such as Debian's build-essential";
        return vec![Finding::fault(format!("Rust cannot link a program ({cause}); {fix}"))];
    }
    let mut findings = vec![Finding::ok(version)];
    findings.extend(match nodes {
        Some(nodes) if nodes.is_native() => Some(check_static().await),
        Some(nodes) => Some(check_cross(nodes).await),
        None => None,
    });
    findings.extend(super::capacity::check());
    findings
}

async fn check_static() -> Finding {
    match link(&["-C", "target-feature=+crt-static"]).await {
        Ok(()) => Finding::ok("static programs, which images hold, can be linked"),
        Err(cause) => Finding::fault(format!(
            "static programs, which images hold, cannot be linked ({cause}); \
             install the static C library: libc6-dev on Debian, glibc-static on Fedora"
        )),
    }
}

async fn check_cross(nodes: Architecture) -> Finding {
    let target = nodes.target();
    let libraries =
        output(Command::new("rustc").args(["--print", "target-libdir", "--target", target])).await;
    if !libraries.is_ok_and(|folder| Path::new(&folder).is_dir()) {
        return Finding::fault(format!(
            "Rust's library for the {nodes} nodes is missing; run `rustup target add {target}`"
        ));
    }
    match output(Command::new("cargo-zigbuild").arg("--version")).await {
        Ok(version) => Finding::ok(format!("{version} builds for the {nodes} nodes")),
        Err(_) => Finding::fault(format!(
            "building for the {nodes} nodes needs cargo-zigbuild; run `pip install cargo-zigbuild`"
        )),
    }
}

/// Builds an empty program.
async fn link(flags: &[&str]) -> Result<(), String> {
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let source = folder.path().join("trial.rs");
    std::fs::write(&source, "fn main() {}").map_err(|error| error.to_string())?;
    let mut rustc = Command::new("rustc");
    output(rustc.args(flags).arg(source).arg("--out-dir").arg(folder.path())).await.map(drop)
}

/// The command's standard output, or on failure the first line of its standard error.
async fn output(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().await.map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    Err(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it failed").to_owned())
}

/// The major and minor number of a version such as `1.95.0-nightly`.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::release;

    #[test]
    fn versions_are_compared_as_numbers() {
        assert!(release("1.100.0-nightly") > release("1.95"));
        assert!(release("1.9.0") < release("1.95"));
        assert_eq!(release("1.95.1"), release("1.95"));
    }
}
