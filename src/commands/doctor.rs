//! `kale-rs doctor`

use std::path::PathBuf;

use kale_engines::setup::{self, Level};
use serde_json::json;

use crate::options::{Scope, SettingFlags};
use crate::output::{self, Exit, Result, counted, headed, style};

#[derive(clap::Args)]
pub struct Args {
    /// The notebook, or the folder, whose settings are checked
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Write the findings as one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    let settings = args.settings.load(&Scope::of(&args.path)?.folder)?;
    if let Some(file) = &settings.file {
        output::status("Reading", file.display());
    }
    let (mut findings, mut faults) = (Vec::new(), 0);
    super::block_on(async {
        setup::examine(&settings, &mut |area, setup::Finding { level, message }| {
            let (colour, word) = match level {
                Level::Ok => (style().green(), "ok"),
                Level::Skipped => (style().dim(), "skipped"),
                Level::Warning => (style().yellow(), "warning"),
                Level::Fault => (style().red(), "fault"),
            };
            say!("{}", headed(colour, word, format_args!("{area}: {message}")));
            faults += usize::from(level == Level::Fault);
            findings.push(json!({"area": area, "level": level, "message": message}));
        })
        .await;
        Ok(())
    })?;
    if args.json {
        output::print_json(&json!({"findings": findings}))?;
    }
    match faults {
        0 => Ok(()),
        _ => Err(Exit::Error(format!("found {}", counted(faults, "fault")))),
    }
}
