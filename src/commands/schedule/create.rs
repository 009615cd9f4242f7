//! `kale-rs schedule create`

use std::time::SystemTime;

use kale_engines::cluster::{self, ClusterFacts};
use kale_engines::engine::{Notice, Parameters, Run};
use kale_engines::orchestrator::Submission;
use kale_engines::record::{History, KFP_ENGINE, LOCAL_ENGINE, Record};
use kale_engines::schedules::{self, Cron, LONGEST_NAME, Request, Zone};
use kale_engines::settings::Settings;
use kale_engines::{block_on, jobs, kinds, remote};
use kale_executor::cache::Policy;
use kale_plan::{Bundle, names};
use serde_json::json;

use super::NEXT_STARTS;
use crate::cuda::Destination;
use crate::notebook::NotebookArgs;
use crate::options::{self, SettingFlags, assignment};
use crate::output::{self, Exit, Result};
use crate::progress::Spinner;
use crate::signals;
use crate::source::Source;

#[derive(clap::Args)]
pub struct Args {
    /// When to run: MINUTE HOUR DAY MONTH WEEKDAY, such as "0 2 * * *", or a macro such as @daily
    #[arg(long, value_name = "EXPRESSION")]
    cron: String,
    /// Where to run
    #[arg(long, value_name = "ENGINE", value_parser = options::engine())]
    on: String,
    /// The time zone of --cron, such as Europe/Berlin or UTC [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Set a parameter; may be repeated
    #[arg(short, long = "parameter", value_name = "NAME=VALUE", value_parser = assignment)]
    parameters: Vec<(String, String)>,
    /// The schedule's name [default: the pipeline's]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Replace the schedule of that name, if there is one, as after an edit
    #[arg(long)]
    replace: bool,
    /// Start a run even if the last run has not ended
    #[arg(long)]
    allow_overlap: bool,
    /// Reuse the results of any earlier run, for all steps but those tagged cache:disabled
    #[arg(long)]
    cache: bool,
    /// Ignore the notebook's cache:enabled tags and enable_caching
    #[arg(long, conflicts_with = "cache")]
    no_cache: bool,
    /// Print the next starts and the manifests, and contact no cluster
    #[arg(long)]
    dry_run: bool,
    /// Write the outcome as one JSON document
    #[arg(long)]
    json: bool,
    /// The KFP server's own time zone, if its administrator has changed cronScheduleTimezone
    #[arg(long, value_name = "ZONE", default_value = "UTC", hide_short_help = true)]
    kfp_timezone: String,
    #[command(flatten)]
    notebook: NotebookArgs,
    #[command(flatten)]
    settings: SettingFlags,
}

fn name(text: &str) -> std::result::Result<String, String> {
    match names::label(text, "schedule", LONGEST_NAME) {
        valid if valid == text => Ok(valid),
        valid => Err(format!(
            "a name has at most {LONGEST_NAME} lower-case letters, digits and dashes, and starts \
             with a letter, as `{valid}` does"
        )),
    }
}

pub fn main(args: &Args) -> Result {
    let mut source = None;
    let outcome = create(args, &mut source);
    if let (Err(exit), true) = (&outcome, args.json) {
        let errors = Vec::from_iter(if let Exit::Error(it) = exit { Some(it) } else { None });
        let diagnostics =
            source.as_ref().and_then(Source::notebook).map_or(&[][..], |it| &it.shown);
        output::print_json(&json!({"id": null, "errors": errors, "diagnostics": diagnostics}))?;
    }
    outcome
}

fn create(args: &Args, source: &mut Option<Source>) -> Result {
    if args.on == LOCAL_ENGINE {
        return Err(schedules::needs_a_cluster().into());
    }
    let (cron, kfp_zone): (Cron, Zone) = (args.cron.parse()?, args.kfp_timezone.parse()?);
    let zone = args.timezone.as_deref().map_or_else(Zone::of_this_machine, str::parse)?;
    let source = source.insert(Source::open(&args.notebook)?);
    let given = &Parameters::from_iter(args.parameters.iter().cloned());
    source.check(given)?;
    let plan = source.plan();
    let name = args.name.clone().unwrap_or(names::label(&plan.name, "schedule", LONGEST_NAME));
    let may_overlap = args.allow_overlap;
    let mut request = Request { name, cron, zone, kfp_zone, may_overlap, replaces: None };
    let settings = args.settings.load_for(plan, source.folder())?;
    let cache = (args.cache || args.no_cache).then_some(args.cache);
    let policy = &Policy { cache, profiles: settings.profiles.digest(), ..Policy::default() };
    if args.dry_run {
        return preview(args, source, &request, given, policy, &settings);
    }

    let mut engine = kinds::open(&args.on, settings.clone());
    let nodes = engine.check(plan)?;
    block_on(schedules::check(&args.on, &mut request, args.replace, plan, &settings))?;
    let destination = nodes.map_or(Destination::Here, Destination::Cluster);
    let (bundle, record) = build(args, source, &settings, given, destination)?;
    let spinner = Spinner::new("Pushing");
    let notify = &mut |notice: Notice<'_>| spinner.show(notice);
    engine.deploy(&bundle, given, notify)?;
    let run = Run {
        bundle: &bundle,
        plan: &bundle.plan,
        parameters: given,
        policy,
        history: &History::of(source.folder()),
        parallel: None,
        detach: true,
        // From here on Ctrl-C waits, so that no schedule is left half made.
        interrupt: &signals::interrupt(),
    };
    let parameters = record.parameters.clone();
    let schedule = engine.schedule(&run, record, &request, notify)?;
    drop(spinner);

    let verb = if request.replaces.is_some() { "Replaced" } else { "Created" };
    announce(args, verb, &request);
    schedule.remote.url.iter().for_each(|url| output::status("See", url));
    if schedule.is_paused {
        output::note(format_args!(
            "it stays paused until `kale-rs schedule resume {}`",
            request.name
        ));
    }
    output::note(
        "each run uses the notebook and its files as they are now; after an edit, repeat this \
         command with --replace",
    );
    match args.json {
        true => output::print_json(&super::document(&schedule, Some(parameters))),
        false => Ok(()),
    }
}

fn build(
    args: &Args,
    source: &mut Source,
    settings: &Settings,
    given: &Parameters,
    destination: Destination,
) -> Result<(Bundle, Record)> {
    let (bundle, _) = source.build(settings, &[given], destination)?;
    // Only the build infers the type of a number that has no annotation.
    source.check(given)?;
    let mut record = Record::new(&bundle.plan, &bundle.cache_keys.notebook, &args.on, given);
    record.describe(&bundle, &bundle.plan);
    Ok((bundle, record))
}

/// Shows what the schedule means, and returns its next starts.
fn announce(args: &Args, verb: &str, request: &Request) -> serde_json::Value {
    let Request { name, cron, zone, kfp_zone, .. } = request;
    let whose = if args.timezone.is_none() { ", this machine's time zone" } else { "" };
    let (engine, zone_name) = (&args.on, zone.name);
    output::status(verb, format_args!("`{name}` on {engine}: \"{cron}\" in {zone_name}{whose}"));
    let now = SystemTime::now().try_into().unwrap_or_default();
    let next = Vec::from_iter(cron.after(now, &zone.rules).take(NEXT_STARTS));
    if !request.replaces.as_ref().is_some_and(|old| old.is_paused) {
        output::status("Next", Vec::from_iter(next.iter().map(|&it| zone.show(it))).join(", "));
    }
    cron.clock_warning(now, &zone.rules).into_iter().for_each(output::warning);
    if engine == KFP_ENGINE {
        output::note(format_args!(
            "these times assume that the server's `cronScheduleTimezone` is {}; \
             if it is not, give --kfp-timezone",
            kfp_zone.name
        ));
    }
    json!(next)
}

fn preview(
    args: &Args,
    source: &mut Source,
    request: &Request,
    given: &Parameters,
    policy: &Policy,
    settings: &Settings,
) -> Result {
    let next = announce(args, "Would add", request);
    let facts = ClusterFacts::offline(settings);
    let destination = Destination::Files(facts.architecture);
    let (bundle, record) = build(args, source, settings, given, destination)?;
    let notify = &mut output::notice;
    let target = block_on(cluster::prepare(&bundle, &facts, settings, given, false, notify))?;
    let target = &remote::with_policy(&target, policy);
    let run = Submission { id: &record.id, plan: &bundle.plan, target, parameters: given };
    let manifests = schedules::manifests(request, &record, &run)?;
    if let Err(error) = settings.required_store() {
        output::warning(format_args!("a schedule needs a store, and {error}"));
    }
    match args.json {
        true => output::print_json(&json!({
            "name": request.name, "engine": args.on, "cron": request.cron.to_string(),
            "timezone": request.zone.name, "next": next, "parameters": record.parameters,
            "manifests": manifests,
        })),
        false => output::print(&jobs::to_yaml(&manifests)),
    }
}
