//! Turns on `cfg(cuda)` in a CUDA build.
//!
//! A feature would not do: `--all-features` must work without a toolkit. Whoever sets the variable
//! also gives candle its feature `cuda`.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(cuda)");
    println!("cargo::rerun-if-env-changed=KALE_BUILD_FOR_CUDA");
    if std::env::var_os("KALE_BUILD_FOR_CUDA").is_some() {
        println!("cargo::rustc-cfg=cuda");
    }
}
