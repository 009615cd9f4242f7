//! Enables `cfg(cuda)` in a CUDA build.
//!
//! A Cargo feature cannot be used, because `--all-features` must work without the CUDA toolkit. A
//! build that sets `KALE_BUILD_FOR_CUDA` must also enable candle's `cuda` feature.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(cuda)");
    println!("cargo::rerun-if-env-changed=KALE_BUILD_FOR_CUDA");
    if std::env::var_os("KALE_BUILD_FOR_CUDA").is_some() {
        println!("cargo::rustc-cfg=cuda");
    }
}
