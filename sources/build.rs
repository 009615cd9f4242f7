//! Embeds the sources of the runtime and of the agent, which are on no registry.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const SOURCES: [&str; 7] = ["rs", "css", "cu", "md", "sh", "toml", "txt"];

fn main() -> io::Result<()> {
    let root = Path::new("..").canonicalize()?;
    let mut runtime = vec![root.join("Cargo.toml"), root.join("Cargo.lock")];
    add_packages([vec![root.join("plan")], sorted(&root.join("runtime"))?].concat(), &mut runtime)?;
    let mut agent = runtime.clone();
    add_packages(sorted(&root.join("engines"))?, &mut agent)?;

    let mut table = String::from("&[");
    for path in &agent {
        let name = path.strip_prefix(&root).expect("it was found there");
        write!(table, "({name:?}, include_str!({path:?})),").expect("a string takes any text");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("files.rs"), table + "]")?;

    // Cached builds and plans are valid only for the sources that produced them.
    files_in(&root.join("candle/corrections"), &mut runtime)?;
    let mut compiler = runtime.clone();
    files_in(&root.join("compiler/src"), &mut compiler)?;
    for (name, paths) in [("RUNTIME", runtime), ("COMPILER", compiler), ("AGENT", agent)] {
        let mut hash = DefaultHasher::new();
        for path in paths {
            fs::read(&path)?.hash(&mut hash);
            println!("cargo::rerun-if-changed={}", path.display());
        }
        println!("cargo::rustc-env={name}_HASH={:016x}", hash.finish());
    }
    Ok(())
}

fn add_packages(folders: Vec<PathBuf>, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for package in folders.iter().filter(|folder| folder.join("Cargo.toml").exists()) {
        files.push(package.join("Cargo.toml"));
        files.extend(Some(package.join("build.rs")).filter(|script| script.exists()));
        files_in(&package.join("src"), files)?;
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
