//! Exports a stored value as a file that other tools can read.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kale_core::storage::{Fill, at, write_whole};
use kale_core::value::{self, Decoder, Directory, Store};
use serde::Serialize;

/// Writes the value in `stored` to `path` atomically, and returns the name of the format used. With
/// no `path`, the value goes to standard output.
pub fn export(mut stored: File, path: Option<&Path>, is_raw: bool) -> io::Result<&'static str> {
    let mut type_name = String::new();
    // Reading stops after the type name, so the checksum error that follows is ignored.
    let header = value::inspect(&mut stored, &mut |name, _| {
        type_name = name.into();
        Ok(())
    });
    if type_name.is_empty() {
        header?;
    }
    stored.rewind()?;
    let is = |krate, name| type_name.starts_with(krate) && type_name.ends_with(name);
    let (form, bytes) = match type_name.as_str() {
        _ if is_raw => ("", None),
        _ if is("kale_core::", "::Directory") => {
            let path =
                path.ok_or_else(|| io::Error::other("the value is a folder; name one to write"))?;
            return folder(stored, path).map(|()| "a folder");
        }
        _ if is("kale_train::", "::Trained") || is("candle_core::", "::Tensor") => {
            let mut bytes = Vec::new();
            stored.read_to_end(&mut bytes)?;
            ("safetensors", safetensors_in(&bytes).map(Vec::from))
        }
        "alloc::string::String" | "&str" => {
            ("text", Some(value::read::<String, ()>(&mut stored)?.into_bytes()))
        }
        "alloc::vec::Vec<u8>" => ("bytes", Some(value::read::<Vec<u8>, ()>(&mut stored)?)),
        other => ("JSON", json(other, &mut stored).transpose()?),
    };
    stored.rewind()?;
    match bytes {
        Some(bytes) => write(path, &mut |out| out.write_all(&bytes)).map(|()| form),
        None => write(path, &mut |out| io::copy(&mut stored, out).map(drop))
            .map(|()| "a stored value of kale-rs"),
    }
}

/// Writes a regular file atomically. A link, a pipe or a device such as `/dev/stdout` is written in
/// place, since a rename would replace it.
fn write(path: Option<&Path>, fill: Fill<'_>) -> io::Result<()> {
    let Some(path) = path else {
        return fill(&mut io::stdout()).and_then(|()| io::stdout().flush());
    };
    match fs::symlink_metadata(path) {
        Ok(metadata) if !metadata.is_file() => {
            File::create(path).and_then(|mut file| fill(&mut file)).map_err(|it| at(path, it))
        }
        _ => write_whole(path, fill),
    }
}

fn folder(mut stored: File, path: &Path) -> io::Result<()> {
    let beside = std::path::absolute(path)?;
    let beside = beside.parent().unwrap_or(&beside);
    fs::create_dir_all(beside).map_err(|error| at(beside, error))?;
    let open = fs::Permissions::from_mode(0o755);
    let staging = tempfile::Builder::new().permissions(open).tempdir_in(beside)?;
    let unpack = &mut |_: &str, input: &mut Decoder<'_>| Directory::unpack(input, staging.path());
    value::inspect(&mut stored, unpack)?;
    fs::rename(staging.path(), path).map_err(|error| {
        io::Error::other(format!("{}; name a folder that is new or empty", at(path, error)))
    })
}

/// The first safetensors file within `bytes`: a length, a JSON header of that length, and the data.
fn safetensors_in(bytes: &[u8]) -> Option<&[u8]> {
    (0..bytes.len()).filter(|&at| bytes.get(at + 8) == Some(&b'{')).find_map(|start| {
        let file = &bytes[start..];
        let data =
            usize::try_from(u64::from_le_bytes(*file.first_chunk()?)).ok()?.checked_add(8)?;
        let header: serde_json::Map<_, _> = serde_json::from_slice(file.get(8..data)?).ok()?;
        let length = header.values().filter_map(|it| it["data_offsets"][1].as_u64()).max()?;
        file.get(..data.checked_add(usize::try_from(length).ok()?)?)
    })
}

/// Converts numbers, strings and vectors of them to JSON. Returns `None` for other types, and if
/// JSON would lose a NaN or an infinity.
fn json(type_name: &str, stored: &mut File) -> Option<io::Result<Vec<u8>>> {
    fn of<T: Store<()> + Serialize>(name: &str, stored: &mut File) -> Option<io::Result<Vec<u8>>> {
        let read = || Ok(serde_json::to_vec(&value::read::<T, ()>(stored)?)?);
        (name == std::any::type_name::<T>()).then(read)
    }
    macro_rules! first_of {
        ($($type:ty),*) => {None$(
            .or_else(|| of::<$type>(type_name, stored))
            .or_else(|| of::<Vec<$type>>(type_name, stored))
            .or_else(|| of::<Vec<Vec<$type>>>(type_name, stored))
        )*};
    }
    let found =
        first_of!(bool, String, f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
    let is_float = type_name.contains("f32") || type_name.contains("f64");
    found.filter(|text| !(is_float && text.as_ref().is_ok_and(|text| text.contains(&b'n'))))
}
