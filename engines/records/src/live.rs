//! The jobs of a run, and the points that were reported while their curves still grew.

use std::collections::BTreeMap;

use kale_core::curves::{Curve, Point};
use kale_plan::live::{JobState, JobStatus, Samples};

use super::Record;

/// Reported points by the name of their curve, in the order in which they were logged.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct LiveCurves(BTreeMap<String, Vec<Point>>);

impl LiveCurves {
    /// Several pods may report one point, and their logs arrive in any order.
    pub fn add(&mut self, samples: &Samples) {
        for (name, samples) in samples {
            let points = self.0.entry(name.clone()).or_default();
            for point in samples.iter().copied().map(Point::from) {
                let index = points.partition_point(|earlier| point.is_after(earlier));
                if points.get(index) != Some(&point) {
                    points.insert(index, point);
                }
            }
        }
    }

    /// Adds the points that are newer than those of `curves`. They belong to `job`, or to a cell.
    pub fn extend(&self, curves: &mut Vec<Curve>, job: Option<&str>) {
        for (name, points) in &self.0 {
            let is_same = |curve: &Curve| curve.name == *name && curve.job.as_deref() == job;
            let index = curves.iter().position(is_same).unwrap_or_else(|| {
                let job = job.map(String::from);
                curves.push(Curve { job, name: name.clone(), points: Vec::new() });
                curves.len() - 1
            });
            let known = &mut curves[index].points;
            let last = known.last().copied();
            for point in points.iter().filter(|it| last.is_none_or(|last| it.is_after(&last))) {
                // Workers that restart from a checkpoint repeat the steps since then.
                while job.is_some() && known.last().is_some_and(|it| it.step >= point.step) {
                    known.pop();
                }
                known.push(*point);
            }
        }
    }
}

impl Record {
    pub(super) fn update_job(&mut self, new: &JobState, samples: &Samples) {
        self.job_curves.entry(new.id.clone()).or_default().add(samples);
        let rank = |job: &JobState| (job.status.has_ended(), job.at);
        match self.jobs.iter_mut().find(|job| job.id == new.id) {
            Some(old) if rank(old) > rank(new) => {}
            Some(old) => old.clone_from(new),
            None => self.jobs.push(new.clone()),
        }
    }

    /// A job never outlives its run, even if no pod was left to report the job's end.
    pub(super) fn end_jobs(&mut self) {
        for job in self.jobs.iter_mut().filter(|job| !job.status.has_ended()) {
            (job.status, job.reason) = (JobStatus::Stopped, Some("its run has ended".into()));
            job.hosts.clear();
        }
    }
}
