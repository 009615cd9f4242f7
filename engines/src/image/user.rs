//! Finds the UID of a base image's user. With `runAsNonRoot`, the kubelet rejects a user name.

use std::io::{self, Read};
use std::path::Path;

use flate2::read::GzDecoder;

use super::manifest::Base;
use super::registry::Session;
use crate::Result;

/// Replaces the base image's user name with its UID, if the image's `/etc/passwd` lists the user.
pub(super) async fn make_numeric(base: &mut Base, source: &Session) -> Result<()> {
    let Some(field) = base.config.as_mut().and_then(|it| it.get_mut("User")) else { return Ok(()) };
    let user = field.as_str().unwrap_or_default().to_owned();
    let name = user.split(':').next().unwrap_or_default();
    if name == "root" || name.chars().all(|c| c.is_ascii_digit()) {
        return Ok(());
    }
    // Try small layers first: the layer that adds a user is small, and others may be gigabytes.
    let mut layers = Vec::from_iter(&base.layers);
    layers.sort_by_key(|layer| layer.size);
    for layer in layers {
        let file = source.download(layer).await?;
        let passwd = match layer.media_type.ends_with("gzip") {
            true => passwd_in(GzDecoder::new(file)),
            false => passwd_in(file),
        };
        if let Some(id) = passwd.ok().and_then(|passwd| id_of(name, &passwd)) {
            *field = user.replacen(name, &id.to_string(), 1).into();
            break;
        }
    }
    Ok(())
}

fn passwd_in(layer: impl Read) -> io::Result<String> {
    let names = ["etc/passwd", "./etc/passwd"].map(Path::new);
    for entry in tar::Archive::new(layer).entries()? {
        let entry = entry?;
        if entry.path().is_ok_and(|path| names.iter().any(|name| path == *name)) {
            return io::read_to_string(entry);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

fn id_of(name: &str, passwd: &str) -> Option<u32> {
    let line = passwd.lines().find(|line| line.split(':').next() == Some(name))?;
    line.split(':').nth(2)?.parse().ok()
}
