//! `kale-rs jobs create`

use kale_engines::jobs::{self, ReadyMade};
use kale_engines::settings::{self, Amounts, Compute, JobKind, Settings};

use super::Place;
use crate::options::assignment;
use crate::output::{self, Exit, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The job's name
    name: String,
    #[arg(help = format!("The kind of job: {} [default: the cluster's best]", JobKind::CHOICES))]
    #[arg(long, value_parser = |text: &str| expect(text.parse::<JobKind>()))]
    kind: Option<JobKind>,
    /// The image that the pods run
    #[arg(long, value_name = "REF", value_parser = |text: &str| expect(settings::image(text)))]
    image: Option<String>,
    /// The number of workers, in all pods together [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    workers: Option<usize>,
    /// How many workers share a pod: torchrun's processes, or MPI's slots [default: 1]
    #[arg(long, alias = "slots-per-worker", value_name = "N", allow_negative_numbers = true)]
    workers_per_pod: Option<usize>,
    /// The compute profile in kale.toml that supplies defaults for these flags
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The cores of each pod
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    cpu: Option<String>,
    /// The memory of each pod, as in 4Gi
    #[arg(long, value_name = "AMOUNT", allow_hyphen_values = true)]
    memory: Option<String>,
    /// The GPUs of each pod
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    gpus: Option<String>,
    /// The Kueue queue to submit the job to
    #[arg(long, value_name = "NAME", value_parser = |text: &str| expect(settings::object_name(text)))]
    queue: Option<String>,
    /// Set a variable in the pods; may be repeated
    #[arg(short, long = "env", value_name = "NAME=VALUE", value_parser = assignment)]
    environment: Vec<(String, String)>,
    /// Print the manifest, and create nothing; no cluster is contacted
    #[arg(long)]
    dry_run: bool,
    /// Write the job, or with --dry-run its objects, as one JSON document
    #[arg(long)]
    json: bool,
    /// What each pod runs [default: the image's own command]
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    place: Place,
}

fn expect<T>(parsed: std::result::Result<T, &str>) -> std::result::Result<T, String> {
    parsed.map_err(|expected| format!("it must be {expected}"))
}

pub fn main(args: &Args) -> Result {
    let settings = args.place.settings()?;
    let job = args.job(&settings)?;
    if args.dry_run {
        let objects = jobs::manifest(&job, &settings)?;
        return match args.json {
            true => output::print_json(
                &serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}),
            ),
            false => output::print(&jobs::to_yaml(&objects)),
        };
    }
    let job = kale_engines::block_on(jobs::create(&job, &settings))?;
    let workers = output::counted(job.workers, "worker");
    output::status("Created", format_args!("the {} {} with {workers}", job.kind, job.id));
    if args.json { output::print_json(&super::document(&job, &job.status()?)) } else { Ok(()) }
}

impl Args {
    fn job(&self, settings: &Settings) -> Result<ReadyMade> {
        let (cpu, memory, gpus) = (self.cpu.clone(), self.memory.clone(), self.gpus.clone());
        let flags = Compute {
            kind: self.kind,
            workers: self.workers,
            workers_per_pod: self.workers_per_pod,
            resources: Amounts { cpu, memory, gpus }.into(),
            image: self.image.clone(),
            queue: self.queue.clone(),
            ..Compute::default()
        };
        let profile = self.profile.as_ref().map(|name| settings.profiles.get(name).cloned());
        let profile = profile.transpose().map_err(kale_engines::Error::new)?.unwrap_or_default();
        let (kind, service_account) = (settings.job_kind, settings.service_account.clone());
        let compute =
            flags.over(profile).over(Compute { kind, service_account, ..Compute::default() });
        if compute.image.is_none() {
            return Err(Exit::Error(
                "a job needs --image, or a --profile that has an image".into(),
            ));
        }
        compute.check().map_err(kale_engines::Error::new)?;
        Ok(ReadyMade {
            name: self.name.clone(),
            compute,
            command: self.command.clone(),
            variables: self.environment.clone(),
            pull_secrets: settings.pull_secrets.clone(),
            start_timeout: settings.start_timeout,
        })
    }
}
