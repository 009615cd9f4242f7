//! Creates a schedule as `schedule create` does after its build, so that a test needs no build.

use std::collections::BTreeMap;

use kale_compiler::Pipeline;
use kale_engines::manifest::{Store, Target};
use kale_engines::orchestrator::Submission;
use kale_engines::record::{History, Record};
use kale_engines::schedules::{self, Request, Schedule};
use kale_engines::settings::Settings;
use kale_engines::{Result, block_on};

use super::Project;

/// Text that an orchestrator would expand.
pub const RISKY: &str = "{{workflow.name}} $(HOME) [[Index]]";

pub fn project() -> Project {
    let parameters = ("pipeline-parameters", r#"let n = 1; let text = "plain";"#);
    Project::new(&[parameters, ("step:a", "(n, text)"), ("step:b", "2")])
}

pub fn request(cron: &str, zone: &str) -> Request {
    let [zone, kfp_zone] = [zone, "UTC"].map(|name| name.parse().unwrap());
    let (name, cron) = ("nightly".into(), cron.parse().unwrap());
    Request { name, cron, zone, kfp_zone, may_overlap: false, replaces: None }
}

/// Creates or replaces a schedule of the notebook of [`project`], with the parameter `n`.
pub fn create(
    project: &Project,
    (engine, settings): (&str, &Settings),
    mut request: Request,
    n: u32,
) -> Result<Schedule> {
    let pipeline = Pipeline::open(&project.path("nb.ipynb"));
    let parameters = &BTreeMap::from([("n".into(), n.to_string()), ("text".into(), RISKY.into())]);
    let (plan, history) = (pipeline.plan(), History::of(pipeline.folder()));
    let mut record = Record::new(plan, "nb.ipynb", engine, parameters);
    record.store = settings.store.as_ref().map(ToString::to_string);
    let store = Some(Store::Volume("kale-store".into()));
    let target = &Target { image: "localhost/nb:1".into(), store, ..Target::default() };
    let run = Submission { id: &record.id, plan, target, parameters };
    block_on(schedules::check(engine, &mut request, true, plan, settings))?;
    block_on(schedules::create(&request, &record, &run, &history, settings, &mut drop))
}
