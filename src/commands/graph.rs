//! `kale-rs graph`

use std::path::{Path, PathBuf};

use kale_engines::picture;

use crate::notebook::NotebookArgs;
use crate::output::{self, Exit, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The output format [default: by the file's extension, or else terminal]
    #[arg(short, long)]
    format: Option<Format>,
    /// Write to this file: .svg, .dot, .gv, .mmd or .txt
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    notebook: NotebookArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Terminal,
    Mermaid,
    Dot,
    Svg,
}

pub fn main(args: Args) -> Result {
    let file = args.output.as_deref().filter(|file| !output::is_stdout(file));
    let format = match (args.format, file) {
        (Some(format), _) => format,
        (None, Some(file)) => format_of(file)?,
        (None, None) => Format::Terminal,
    };
    let mut notebook = args.notebook.open();
    notebook.review(Vec::new())?;
    let draw = match format {
        Format::Terminal => picture::terminal,
        Format::Mermaid => picture::mermaid,
        Format::Dot => picture::dot,
        Format::Svg => picture::svg,
    };
    let picture = draw(notebook.pipeline.plan());
    let Some(file) = file else { return output::print(&picture) };
    output::spare_notebook(file, args.notebook.path())?;
    std::fs::write(file, picture).map_err(kale_engines::Error::at(file))?;
    output::status("Wrote", file.display());
    Ok(())
}

fn format_of(file: &Path) -> Result<Format> {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("svg") => Ok(Format::Svg),
        Some("dot" | "gv") => Ok(Format::Dot),
        Some("mmd" | "mermaid") => Ok(Format::Mermaid),
        Some("txt") => Ok(Format::Terminal),
        _ => Err(Exit::Error(format!(
            "{} does not tell the kind of picture; end it in .svg, .dot, .mmd or .txt, \
             or give --format",
            file.display()
        ))),
    }
}
