//! The `kale-rs` command from end to end, on this machine.

#[path = "../behaviour/mod.rs"]
mod behaviour;
#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod bert;
mod candle;
mod commands;
mod compiled;
mod crates;
mod cuda;
mod editors;
mod fine_tuning;
mod formats;
mod history;
mod jobs;
mod jobs_of_a_run;
mod kfp;
mod language_model;
mod lifted;
mod live;
mod local;
mod manual;
mod mlflow;
mod real_work;
mod report;
mod restarts;
mod resumed_jobs;
mod run_faults;
mod schedules;
mod setup;
mod stale;
mod starting;
mod sweeps;
mod training;
mod worker_results;
