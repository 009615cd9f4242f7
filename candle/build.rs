//! Embeds the folder `corrections`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new("corrections").canonicalize()?;
    let (mut files, mut folders) = (Vec::new(), vec![root.clone()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|end| end == "rs" || end == "toml") {
                let name = path.strip_prefix(&root).expect("it was found there");
                files.push(format!("({name:?}, include_str!({path:?}))"));
            }
        }
    }
    files.sort();
    println!("cargo::rerun-if-changed=corrections");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("corrections.rs"), format!("&[{}]", files.join(",")))
}
