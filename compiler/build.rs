//! Embeds the runtime's sources, which are on no registry. Every notebook's program links them.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const SOURCES: [&str; 4] = ["rs", "hbs", "css", "toml"];

fn main() -> io::Result<()> {
    let root = Path::new("..").canonicalize()?;
    let mut runtime = vec![root.join("Cargo.toml"), root.join("Cargo.lock")];
    for package in sorted(&root.join("runtime"))?.into_iter().filter(|path| path.is_dir()) {
        runtime.push(package.join("Cargo.toml"));
        runtime.extend(Some(package.join("build.rs")).filter(|script| script.exists()));
        files_in(&package.join("src"), &mut runtime)?;
    }
    let mut compiler = Vec::new();
    files_in(&root.join("compiler/src"), &mut compiler)?;

    let mut table = String::from("&[");
    for path in &runtime {
        let name = path.strip_prefix(&root).expect("it was found there");
        write!(table, "({name:?}, include_str!({path:?})),").expect("a string takes any text");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("runtime_files.rs"), table + "]")?;

    // Cached programs and plans are valid only for the sources that produced them.
    files_in(&root.join("candle/corrections"), &mut runtime)?;
    let mut hash = DefaultHasher::new();
    for (name, paths) in [("KALE_RUNTIME_HASH", runtime), ("KALE_COMPILER_HASH", compiler)] {
        for path in paths {
            fs::read(path)?.hash(&mut hash);
        }
        println!("cargo::rustc-env={name}={:016x}", hash.finish());
    }
    for watched in ["Cargo.toml", "Cargo.lock", "runtime", "candle/corrections", "compiler/src"] {
        println!("cargo::rerun-if-changed={}", root.join(watched).display());
    }
    Ok(())
}

fn sorted(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn files_in(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for path in sorted(folder)? {
        if path.is_dir() {
            files_in(&path, files)?;
        } else if path.extension().is_some_and(|end| SOURCES.iter().any(|it| end == *it)) {
            files.push(path);
        }
    }
    Ok(())
}
