//! The number of a base image's user. With `runAsNonRoot`, the kubelet refuses a user's name.

use std::io::{self, Read};
use std::path::Path;

use flate2::read::GzDecoder;

use super::ImageError;
use super::manifest::Base;
use super::registry::Session;

/// Replaces the name of the base's user with its number, if the base's `/etc/passwd` has it.
pub(super) async fn make_numeric(base: &mut Base, source: &Session) -> Result<(), ImageError> {
    let Some(field) = base.config.as_mut().and_then(|it| it.get_mut("User")) else { return Ok(()) };
    let user = field.as_str().unwrap_or_default().to_owned();
    let name = user.split(':').next().unwrap_or_default();
    if name == "root" || name.chars().all(|c| c.is_ascii_digit()) {
        return Ok(());
    }
    // The layer that adds a user is small, and others may have gigabytes.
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
    for entry in tar::Archive::new(layer).entries()? {
        let entry = entry?;
        if ["etc/passwd", "./etc/passwd"]
            .iter()
            .any(|it| entry.path().is_ok_and(|path| path == Path::new(it)))
        {
            return io::read_to_string(entry);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

fn id_of(name: &str, passwd: &str) -> Option<u32> {
    let line = passwd.lines().find(|line| line.split(':').next() == Some(name))?;
    line.split(':').nth(2)?.parse().ok()
}
