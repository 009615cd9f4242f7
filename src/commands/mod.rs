//! One module for each command.

pub mod agent;
pub mod cancel;
pub mod check;
pub mod clean;
pub mod compile;
pub mod completions;
pub mod doctor;
pub mod engines;
pub mod graph;
pub mod init;
pub mod install;
pub mod jobs;
pub mod kernel;
pub mod logs;
pub mod new;
pub mod report;
pub mod run;
pub mod runs;
pub mod schedule;
