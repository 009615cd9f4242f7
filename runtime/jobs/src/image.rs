//! Jobs from a ready-made image, which hold none of the notebook's code.

use crate::{Compute, Error, Job, Result, Spec};

/// Describes a job whose pods run `image` unmodified. The job needs a cluster.
pub fn image_job(image: impl Into<String>) -> ImageJob {
    let compute = Compute { image: Some(image.into()), ..Compute::default() };
    ImageJob { spec: Spec { compute, command: Some(vec![]), ..Spec::default() }, problems: vec![] }
}

/// A job from a ready-made image that has not been started. Bad values are reported by `start`.
#[must_use = "nothing runs until `start` is called"]
pub struct ImageJob {
    spec: Spec,
    problems: Vec<String>,
}

impl ImageJob {
    crate::spec_methods!();

    /// The program that each pod runs, with its arguments, instead of the image's default command.
    /// An MPIJob runs the program under `mpirun`.
    pub fn command(mut self, words: impl IntoIterator<Item = impl ToString>) -> Self {
        self.spec.command = Some(words.into_iter().map(|word| word.to_string()).collect());
        self
    }

    /// Creates the job, and returns at once.
    pub fn start(mut self) -> Result<Job> {
        if !self.problems.is_empty() {
            return Err(Error::new(format!("cannot start the job: {}", self.problems.join("; "))));
        }
        // A retried step compares payloads to decide whether it can reuse its earlier job.
        let identity = (&self.spec.compute.image, &self.spec.command);
        self.spec.payload = serde_json::to_vec(&identity).expect("it is plain data");
        crate::start(self.spec)
    }
}
