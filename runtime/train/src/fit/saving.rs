//! When the training loop takes a checkpoint.
//!
//! The checkpoints that the builder has asked for are always taken. The others, which only let a
//! run be resumed, are limited to a small part of the job's time.

use std::time::{Duration, Instant};

use candle_core::Result;

use super::Training;

/// The time after which a checkpoint is taken within an epoch.
const INTERVAL: Duration = Duration::from_secs(600);
/// The workers compare their clocks only in every so many steps.
const STEPS_PER_CHECK: usize = 16;
/// Checkpoints that were not asked for may take this long, and a twentieth of the job's time.
const ALLOWANCE: Duration = Duration::from_secs(1);

pub(super) struct Clock {
    began: Instant,
    last_checkpoint: Instant,
    spent: Duration,
}

impl Clock {
    pub fn start() -> Clock {
        Clock { began: Instant::now(), last_checkpoint: Instant::now(), spent: Duration::ZERO }
    }

    fn has_time_left(&self) -> bool {
        self.spent <= ALLOWANCE + self.began.elapsed() / 20
    }
}

impl Training<'_> {
    pub(super) fn save_after_step(&mut self) -> Result<()> {
        let step = self.state.step;
        if self.config.checkpoint_every.is_some_and(|every| step.is_multiple_of(every)) {
            self.save_as_asked()
        } else if step.is_multiple_of(STEPS_PER_CHECK) {
            self.save_if(self.clock.last_checkpoint.elapsed() > INTERVAL)
        } else {
            Ok(())
        }
    }

    pub(super) fn save_after_epoch(&mut self) -> Result<()> {
        let has_directory = self.worker.settings.checkpoints.is_some();
        if has_directory || self.worker.may_restart || self.config.checkpoint_every.is_some() {
            self.save_as_asked()
        } else {
            self.save_if(!self.is_finished())
        }
    }

    fn save_as_asked(&mut self) -> Result<()> {
        let is_kept =
            self.worker.stores_checkpoints() || self.worker.settings.checkpoints.is_some();
        if is_kept { self.save_timed(true) } else { Ok(()) }
    }

    /// Rank 0 decides for all workers.
    fn save_if(&mut self, is_due: bool) -> Result<()> {
        let is_due = is_due && self.clock.has_time_left();
        let is_agreed = self.worker.stores_checkpoints()
            && self.worker.gather_values("whether a checkpoint is due", &is_due)?[0];
        if is_agreed { self.save_timed(false) } else { Ok(()) }
    }

    fn save_timed(&mut self, to_directory: bool) -> Result<()> {
        let began = Instant::now();
        self.save(to_directory)?;
        self.clock.spent += began.elapsed();
        self.clock.last_checkpoint = Instant::now();
        Ok(())
    }
}
