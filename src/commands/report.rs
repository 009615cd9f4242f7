//! `kale-rs report`

use std::path::PathBuf;

use kale_compiler::Pipeline;
use kale_engines::record::Status;
use kale_engines::report::{Report, RunLog};

use crate::options::SettingFlags;
use crate::output::{self, Result};
use crate::scope::RunChoice;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunChoice,
    /// Write the notebook with its outputs, and not an HTML page
    #[arg(long)]
    ipynb: bool,
    /// The file to write, or - for standard output [default: PIPELINE-RUN.html or .ipynb]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    let (scope, run) = args.run.find()?;
    let mut run_log = RunLog::default();
    let observer = &mut |_: &_, event: &_| run_log.add(event);
    let run = scope.replay(run, &args.settings, false, observer)?;
    if run.status == Status::Running {
        output::note(format_args!("the run {} has not ended; this is its report so far", run.id));
    }

    let is_notebook = |path: &PathBuf| path.extension().is_some_and(|end| end == "ipynb");
    let ipynb = args.ipynb || args.output.as_ref().is_some_and(is_notebook);
    let notebook =
        scope.history.notebook_of(&run).map(|path| Pipeline::open(&path).into_document());
    let report = Report::new(&run, &run_log, notebook);
    let (text, extension) =
        if ipynb { (report.notebook()?, "ipynb") } else { (report.page(), "html") };
    // A record is untrusted input, so its pipeline name must not lead to another directory.
    let name = run.pipeline.replace(|c: char| !c.is_alphanumeric(), "-");
    let file = args.output.unwrap_or_else(|| format!("{name}-{}.{extension}", run.id).into());
    if output::is_stdout(&file) {
        return output::print(&text);
    }
    output::spare_notebook(&file, &scope.folder.join(&run.notebook))?;
    std::fs::write(&file, text).map_err(kale_engines::Error::at(&file))?;
    output::print(&format!("{}\n", file.display()))
}
