//! A pipeline prints what its cells print as one plain program, in whichever legal order its steps run.
//!
//! `KALE_TEST_SEEDS=FIRST..END` chooses the notebooks. There are 12 by default, and 1,000 under
//! `scripts/test full`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use kale_compiler::plan::Plan;
use kale_compiler::{BuildOptions, Pipeline};
use kale_core::context::{RUN_ID_VARIABLE, STORE_VARIABLE};
use kale_core::task::Task;
use kale_tasks::attempt::Attempt;
use kale_tasks::{Event, Stop};
use tempfile::TempDir;

mod generate;

use generate::{PRELUDE, Random};

/// How many plain programs rustc compiles at once.
const BATCH: u64 = 50;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("KALE_TEST_SEEDS") else {
        return 0..if std::env::var_os("KALE_TEST_FULL").is_some() { 1000 } else { 12 };
    };
    let (first, end) = range.split_once("..").expect("KALE_TEST_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn as_script(cells: &[(bool, String)]) -> String {
    let mut script = format!("// %% tags=[\"functions\"]{PRELUDE}");
    for (index, (starts_step, code)) in cells.iter().enumerate() {
        let tags = if *starts_step { &format!(" tags=[\"step:s{index}\"]") } else { "" };
        script += &format!("// %%{tags}\n{code}\n");
    }
    script
}

/// What the cells of each seed print when they are the body of one function.
fn plain_outputs(seeds: Range<u64>) -> Vec<String> {
    let arm = |seed| {
        let cells: Vec<String> =
            generate::notebook(seed).into_iter().map(|(_, code)| code).collect();
        format!("\"{seed}\" => (|| {{ {} }})(),\n", cells.join("\n"))
    };
    let arms: String = seeds.clone().map(arm).collect();
    let main = format!(
        "fn main() {{ match &*std::env::args().nth(1).unwrap() {{ {arms} _ => panic!() }} }}"
    );
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("plain.rs"), format!("#![allow(warnings)]{PRELUDE}{main}"))
        .unwrap();
    let rustc = Command::new("rustc")
        .args(["--edition=2024", "plain.rs"])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(rustc.status.success(), "{}", String::from_utf8_lossy(&rustc.stderr));
    let run = |seed: u64| {
        let (mut plain, own_folder) =
            (Command::new(folder.path().join("plain")), TempDir::new().unwrap());
        let output = plain.arg(seed.to_string()).current_dir(&own_folder).output().unwrap();
        assert!(
            output.status.success(),
            "seed {seed}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    };
    seeds.map(run).collect()
}

/// Runs one task at a time. `choose` picks among those whose needs have run, given their count.
fn pipeline_output(plan: &Plan, program: &Path, choose: &mut dyn FnMut(usize) -> usize) -> String {
    let folder = TempDir::new().unwrap();
    let mut waiting: Vec<usize> = (0..plan.tasks.len()).collect();
    let (printed, failures) =
        (RefCell::new(BTreeMap::<_, String>::new()), RefCell::new(Vec::new()));
    let observer = &|event| match event {
        Event::Printed { step, text, stderr: false } => {
            printed.borrow_mut().entry(step).or_default().push_str(&text);
        }
        Event::Failed { failure, .. } => failures.borrow_mut().push(failure),
        _ => {}
    };
    while !waiting.is_empty() {
        let is_ready =
            |&task: &usize| plan.tasks[task].needs.iter().all(|need| !waiting.contains(need));
        let ready: Vec<usize> = waiting.iter().copied().filter(is_ready).collect();
        let next = ready[choose(ready.len())];
        waiting.retain(|&task| task != next);
        let mut command = Command::new(program);
        command
            .current_dir(&folder)
            .env(RUN_ID_VARIABLE, "run")
            .env(STORE_VARIABLE, folder.path().join("store"));
        let task = Task { actions: plan.tasks[next].actions.clone(), ..Task::default() };
        let attempt = Attempt { task: &task, timeout: None, stop: &Stop::default(), observer };
        if attempt.run(command, drop).is_none() {
            return format!("{:?}", failures.take());
        }
    }
    let mut printed = printed.take();
    plan.steps.iter().filter_map(|step| printed.remove(&step.name)).collect()
}

/// Gives the counts of steps and of processes.
fn compare(seed: u64, expected: &str) -> (usize, usize) {
    let (folder, script) = (TempDir::new().unwrap(), as_script(&generate::notebook(seed)));
    let path = folder.path().join("nb.rs");
    fs::write(&path, &script).unwrap();
    let mut pipeline = Pipeline::open(&path);
    let program = pipeline.build(&BuildOptions::default(), &mut |_| {});
    let program =
        program.unwrap_or_else(|| panic!("seed {seed}:\n{script}\n{:#?}", pipeline.diagnostics()));
    let mut random = Random(seed);
    for order in ["first", "last", "random", "random"] {
        let mut choose = |count| match order {
            "first" => 0,
            "last" => count - 1,
            _ => random.below(count),
        };
        let printed = pipeline_output(pipeline.plan(), &program.executable, &mut choose);
        assert_eq!(
            printed, expected,
            "seed {seed}, taking the {order} step that is ready:\n{script}"
        );
    }
    (pipeline.plan().steps.len(), pipeline.plan().tasks.len())
}

#[test]
fn a_pipeline_prints_what_the_plain_program_prints() {
    let (seeds, mut steps, mut processes) = (seeds(), 0, 0);
    for first in seeds.clone().step_by(BATCH as usize) {
        let batch = first..seeds.end.min(first + BATCH);
        for (seed, expected) in batch.clone().zip(plain_outputs(batch.clone())) {
            let counts = compare(seed, &expected);
            (steps, processes) = (steps + counts.0, processes + counts.1);
        }
        println!(
            "seeds {}..{}: no difference in {steps} steps and {processes} processes",
            seeds.start, batch.end
        );
    }
    // Joining every step would pass the comparison too.
    assert!(processes * 2 > steps, "{steps} steps ran in only {processes} processes");
}
