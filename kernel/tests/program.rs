//! Tests of the program outside Jupyter. The Python files in this directory test it in Jupyter.

use std::process::Command;

#[test]
fn without_a_connection_it_says_how_it_is_used() {
    for (args, words) in
        [(&[][..], "kale-rs install"), (&["missing.json"], "cannot read missing.json")]
    {
        let output =
            Command::new(env!("CARGO_BIN_EXE_kale-rs-kernel")).args(args).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(words), "{said}");
    }
}
