//! Buffers a host's log in an unlinked temporary file until the log is stored.

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use kale_core::now_millis;
use kale_jobs::folder::{Blob, Folder};
use kale_jobs::{Result, log};

pub(super) struct Spool {
    file: BufWriter<File>,
    /// Whether to store the log. A replacement host that runs no workers must not hide what remains
    /// of its predecessor's log.
    pub is_kept: bool,
}

impl Spool {
    /// Creates a spool that continues the log of the replaced host, if there is one.
    pub fn new(folder: &Folder, host: usize) -> Result<Spool> {
        let file = tempfile::tempfile().map_err(|error| {
            io::Error::other(format!(
                "cannot keep the log in {}: {error}",
                env::temp_dir().display()
            ))
        })?;
        let (mut file, mut earlier) = (BufWriter::new(file), folder.open(Blob::EarlierLog(host))?);
        match &mut earlier {
            Some(earlier) => _ = io::copy(earlier, &mut file)?,
            None => log::write_header(&mut file)?,
        }
        Ok(Spool { file, is_kept: earlier.is_some() })
    }

    /// Appends a line to the log, and prints the line for the backend to forward.
    pub fn add(&mut self, line: &str) -> io::Result<()> {
        log::write_line(&mut self.file, now_millis(), line)?;
        io::stdout().write_all(format!("{line}\n").as_bytes())
    }

    pub fn store(&mut self, folder: &Folder, blob: Blob) -> Result<()> {
        if !self.is_kept {
            return Ok(());
        }
        folder.fill(blob, &mut |out| {
            self.file.rewind()?;
            io::copy(self.file.get_mut(), out).map(drop)
        })
    }
}
