//! The `kale-rs` command.

fn main() {}
